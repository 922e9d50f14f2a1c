"""Learning from transitions that the user supplies, on a flat (S, A) table."""

from __future__ import annotations

from ..arrays import Flags, Floats, Ints
from ..compiler import inline, kernel
from ..primitives import INFINITY, as_float, as_int, length
from ..structs import LARGEST_REWARD, TERMINAL, Batch
from ..trajectory_structs import (
    AGE,
    GENERAL,
    NO_PAIR,
    NODE,
    OPEN_ENDED,
    Q_LEARNING,
    RULE_WORD,
    SARSA,
    SCANNED,
    STEPS,
    TRACED_PAIRS,
    Tables,
    Walk,
)
from .called_steps import draw_words
from .greedy import LARGEST_FLOAT, best_allowed, count_candidates, epsilon_greedy
from .td_rules import learn_step
from .trajectory_steps import count_visit, end_episode, epsilon_now


@inline
def is_valid(
    q: Floats, n_states: int, n_actions: int, state: int, action: int, reward: float, following: int
) -> bool:
    if state < 0 or state >= n_states or following < 0 or following >= n_states:
        return False
    if action < 0 or action >= n_actions or not -LARGEST_REWARD <= reward <= LARGEST_REWARD:
        return False
    return q[state * n_actions + action] > -INFINITY


@inline
def logged_step(
    walk: Walk, kind: int, state: int, action: int, reward: float, following: int,
    terminated: bool, truncated: bool, next_action: int, lr: float, mode: int,
) -> float:  # fmt: skip
    """An `lr` of 0 stands for the table's own."""
    agents = walk.agents
    n_actions = agents.tables.actions
    pair = state * n_actions + action
    i = agents.counts[STEPS] - walk.done
    rate = count_visit(walk, 0, 0, i, state, pair, mode)
    rate = lr if lr > 0.0 else rate
    epsilon = 0.0
    if mode == GENERAL:
        epsilon = epsilon_now(walk, 0, i, mode)
        draw_words(walk, 0)
        # Traces belong to one trajectory, so a transition that does not continue it clears them.
        if state != agents.walkers[NODE] and agents.walkers[AGE] > 0:
            agents.walkers[TRACED_PAIRS] = 0
            agents.counts[OPEN_ENDED] = 1
    error = learn_step(
        agents, walk.episodes, kind, 0, 0, state, pair, reward,
        TERMINAL if terminated else following, following * n_actions + next_action, rate, epsilon,
        walk.scratch, RULE_WORD, mode,
    )  # fmt: skip
    if mode == GENERAL:
        agents.counts[STEPS] += 1
        agents.walkers[NODE] = following
        agents.walkers[AGE] += 1
        if terminated or truncated:
            end_episode(walk, 0, 0, pair, terminated)
    return error


@inline
def kind_of(walk: Walk, next_action: int) -> int:
    return walk.agents.rule.kind if next_action == NO_PAIR else SARSA


@inline
def are_flags(mask: Flags) -> bool:
    """Any array of bytes may come as a mask."""
    largest = 0
    for i in range(length(mask)):
        largest |= mask[i]
    return largest <= 1


@inline
def take_mask(tables: Tables, state: int, mask: Flags, at: int) -> None:
    """An empty one lifts any that an earlier transition into this state had."""
    for action in range(tables.actions if length(tables.allowed) > 0 else 0):
        tables.allowed[state * tables.actions + action] = mask[at + action] if length(mask) else 1


@kernel
def update_one(
    walk: Walk, state: int, action: int, reward: float, following: int, terminated: bool,
    truncated: bool, next_action: int, lr: float, mask: Flags,
) -> float:  # fmt: skip
    """The TD error; or infinity, with nothing changed, if it is invalid or the chunk is over."""
    tables = walk.agents.tables
    if walk.agents.counts[STEPS] >= walk.until[0]:
        return INFINITY
    if not is_valid(tables.q, tables.nodes, tables.actions, state, action, reward, following):
        return INFINITY
    if next_action != NO_PAIR and not is_valid(
        tables.q, tables.nodes, tables.actions, following, next_action, reward, following
    ):
        return INFINITY
    if length(mask) > 0:
        best = best_allowed(tables.q, following * tables.actions, tables.actions, mask, 0)
        forbidden = next_action != NO_PAIR and mask[next_action] == 0
        if length(tables.allowed) == 0 or not are_flags(mask) or best == -INFINITY or forbidden:
            return INFINITY
    if not terminated:
        take_mask(tables, following, mask, 0)
    error = logged_step(
        walk, kind_of(walk, next_action), state, action, reward, following, terminated, truncated,
        next_action, lr, GENERAL,
    )  # fmt: skip
    return LARGEST_FLOAT if error == INFINITY else error


@kernel
def first_invalid(
    q: Floats,
    n_states: int,
    n_actions: int,
    state: Ints,
    action: Ints,
    reward: Floats,
    following: Ints,
) -> int:
    for i in range(length(state)):
        if not is_valid(q, n_states, n_actions, state[i], action[i], reward[i], following[i]):
            return i
    return -1


@kernel
def update_many(walk: Walk, batch: Batch, errors: Floats) -> None:
    tables = walk.agents.tables
    for i in range(length(errors)):
        next_action = batch.next_action[i] if length(batch.next_action) > 0 else NO_PAIR
        if not batch.terminated[i]:
            take_mask(tables, batch.following[i], batch.mask, i * tables.actions)
        error = logged_step(
            walk, kind_of(walk, next_action), batch.state[i], batch.action[i],
            batch.reward[i], batch.following[i], batch.terminated[i] > 0,
            length(batch.truncated) > 0 and batch.truncated[i] > 0, next_action,
            batch.lr[i] if length(batch.lr) > 0 else 0.0, GENERAL,
        )  # fmt: skip
        errors[i] = error


@kernel
def update_plainly(
    walk: Walk, state: Ints, action: Ints, reward: Floats, following: Ints,
    terminated: Flags, errors: Floats,
) -> None:  # fmt: skip
    """`update_many` for Q-learning with none of its options, in fewer instructions."""
    for i in range(length(errors)):
        error = logged_step(
            walk, Q_LEARNING, state[i], action[i], reward[i], following[i],
            terminated[i] > 0, False, 0, 0.0, SCANNED,
        )  # fmt: skip
        errors[i] = error
    walk.agents.counts[STEPS] += length(errors)


@inline
def pick(
    q: Floats, n_actions: int, state: int, mask: Flags, at: int, epsilon: float, u: float
) -> int:
    """An epsilon-greedy action from one uniform number, or -1 if none is allowed."""
    lo = state * n_actions
    best = best_allowed(q, lo, n_actions, mask, at)
    explores: bool = u < epsilon
    among = count_candidates(q, lo, n_actions, mask, at, explores, best)
    fraction = u / epsilon if explores else (u - epsilon) / (1.0 - epsilon)
    rank = max(0, min(among - 1, as_int(fraction * as_float(among))))
    return epsilon_greedy(q, lo, n_actions, mask, at, explores, best, rank)


@kernel
def act_one(q: Floats, n_actions: int, state: int, mask: Flags, epsilon: float, u: float) -> int:
    return pick(q, n_actions, state, mask, 0, epsilon, u) if are_flags(mask) else -1


@kernel
def act_many(
    q: Floats, n_actions: int, state: Ints, mask: Flags, epsilon: float, u: Floats, out: Ints
) -> None:
    for i in range(length(state)):
        out[i] = pick(q, n_actions, state[i], mask, i * n_actions, epsilon, u[i])
