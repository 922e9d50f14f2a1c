"""Learning from transitions that the user supplies, on a flat (S, A) table."""

from __future__ import annotations

from ...arrays import Flags, Floats, Ints
from ...compiler import inline, kernel
from ...primitives import (
    INFINITY,
    as_float,
    as_int,
    length,
)
from ...structs import LARGEST_REWARD, TERMINAL, Batch
from ...trajectory_structs import (
    NO_PAIR,
    Q_LEARNING,
    SARSA,
    SCANNED,
    Tables,
    Transition,
    Walk,
)
from ..greedy import (
    LARGEST_FLOAT,
    best_allowed,
    count_candidates,
    ranked_candidate,
)
from .steps import begin_turn, count_visit, end_episode
from .td_rules import learn_step
from .walking import fresh_turn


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
def learn_supplied(walk: Walk, seen: Transition, truncated: bool, lr: float) -> float:
    """An `lr` of 0 stands for the table's own, and a `next_pair` makes the update SARSA's."""
    turn = fresh_turn(walk, walk.agents.rule.kind if seen.next_pair == NO_PAIR else SARSA, 0, 0)
    own_rate = count_visit(walk, turn, seen.node, seen.pair)
    # Traces belong to one trajectory, so a transition that does not continue it clears them.
    if seen.node != turn.walker.node and turn.walker.age > 0:
        turn.walker.traced = 0
        turn.replicate.open_ended = 1
    error = learn_step(walk, turn, seen, lr if lr > 0.0 else own_rate)
    turn.replicate.steps += 1
    turn.walker.node = seen.following
    turn.walker.age += 1
    if seen.following == TERMINAL or truncated:
        end_episode(walk, turn, seen.pair, seen.following == TERMINAL)
    return error


@inline
def transition_of(
    n_actions: int, state: int, action: int, reward: float, following: int, next_action: int
) -> Transition:
    """`following` may be TERMINAL, and `next_action` NO_PAIR."""
    next_pair = NO_PAIR if next_action == NO_PAIR else max(following, 0) * n_actions + next_action
    return Transition(state, state * n_actions + action, reward, following, next_pair)


@inline
def are_flags(mask: Flags) -> bool:
    """Whether each byte is 0 or 1. Python passes on any array of bytes as a mask, unread."""
    largest = 0
    for i in range(length(mask)):
        largest |= mask[i]
    return largest <= 1


@inline
def take_mask(tables: Tables, state: int, mask: Flags, at: int) -> None:
    """Stores a state's mask, if the table keeps masks. An empty one allows every action again."""
    if length(tables.allowed) == 0:
        return
    for action in range(tables.actions):
        tables.allowed[state * tables.actions + action] = mask[at + action] if length(mask) else 1


@kernel
def update_one(
    walk: Walk, state: int, action: int, reward: float, following: int, terminated: bool,
    truncated: bool, next_action: int, lr: float, mask: Flags,
) -> float:  # fmt: skip
    """Learns from one transition, and returns the TD error.

    It returns infinity, with nothing changed, if the transition is invalid or the tables of rates
    do not reach this step yet.
    """
    tables = walk.agents.tables
    if walk.agents.replicates[0].steps >= walk.until[0]:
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
    if terminated:
        following = TERMINAL
    else:
        take_mask(tables, following, mask, 0)
    seen = transition_of(tables.actions, state, action, reward, following, next_action)
    error = learn_supplied(walk, seen, truncated, lr)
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
        following = TERMINAL if batch.terminated[i] else batch.following[i]
        if following != TERMINAL:
            take_mask(tables, following, batch.mask, i * tables.actions)
        seen = transition_of(
            tables.actions, batch.state[i], batch.action[i], batch.reward[i], following, next_action
        )
        truncated = length(batch.truncated) > 0 and batch.truncated[i] > 0
        error = learn_supplied(walk, seen, truncated, batch.lr[i] if length(batch.lr) > 0 else 0.0)
        errors[i] = error


@kernel
def update_plainly(walk: Walk, batch: Batch, errors: Floats) -> None:
    """`update_many` for Q-learning with none of its options, which is up to 2.6 times as fast."""
    n_actions = walk.agents.tables.actions
    # The rates are indexed by visit and not by step, so one turn serves the whole batch.
    turn = begin_turn(walk, Q_LEARNING, SCANNED, 0, 0, 0)
    for i in range(length(errors)):
        following = TERMINAL if batch.terminated[i] else batch.following[i]
        seen = transition_of(
            n_actions, batch.state[i], batch.action[i], batch.reward[i], following, NO_PAIR
        )
        lr = count_visit(walk, turn, seen.node, seen.pair)
        error = learn_step(walk, turn, seen, lr)
        errors[i] = error
    turn.replicate.steps += length(errors)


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
    return ranked_candidate(q, lo, n_actions, mask, at, explores, best, rank)


@kernel
def act_one(q: Floats, n_actions: int, state: int, mask: Flags, epsilon: float, u: float) -> int:
    return pick(q, n_actions, state, mask, 0, epsilon, u) if are_flags(mask) else -1


@kernel
def act_many(
    q: Floats, n_actions: int, state: Ints, mask: Flags, epsilon: float, u: Floats, out: Ints
) -> None:
    for i in range(length(state)):
        out[i] = pick(q, n_actions, state[i], mask, i * n_actions, epsilon, u[i])
