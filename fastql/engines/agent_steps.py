"""The steps of a user's `Agent`, written once for Numba and for plain Python."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..kernels.arrays import Flags, Floats, Ints
from ..kernels.structs import TERMINAL
from ..kernels.trajectory_structs import NO_PAIR
from ..sampling.protocols import Steering

# The places in `Mind.notes`, which say what the agent was doing if it fails.
BUSY, NODE, ACTION, TARGET, REWARD, TIME, ENDED = range(7)
ACTING, CHOSE_WRONGLY, UPDATING = 1, 2, 3


class Step(NamedTuple):
    """What an agent learns from."""

    state: int
    action: int
    reward: float
    next_state: int  # on termination it is `state`, so that it can still be used as an index
    discount: float  # gamma, or 0 on termination
    terminated: bool
    truncated: bool
    time: int  # the episode's steps before this one


class Mind(NamedTuple):
    """All that one replicate's agent works on."""

    own: Any  # the `self` of its methods: a named tuple of its fields and its arrays
    q: Floats  # by node and action
    rng: Any
    notes: Floats
    hidden: Floats  # the values that a mask has replaced by -inf; empty if there can be no masks
    allowed: Flags  # as the latest masks have it
    pair_of: Ints  # by node and action, or NO_PAIR
    walkers: Any
    pairs: int
    gamma: float
    horizon: int  # 0 if there is none
    stage_size: int
    terminal: Floats


def step_of(
    mind: Mind, node: int, action: int, target: int, reward: float, time: int, ended: bool
) -> Step:
    is_last = time + 1 == mind.horizon
    if is_last and target != TERMINAL and len(mind.terminal):
        reward += mind.gamma * mind.terminal[target]
    if is_last or target == TERMINAL:
        return Step(node, action, reward, node, 0.0, True, False, time)
    following = target + (time + 1) * mind.stage_size
    return Step(node, action, reward, following, mind.gamma, False, ended, time)


def show_mask(mind: Mind, node: int) -> None:
    q, hidden = mind.q, mind.hidden
    for a in range(q.shape[1]):
        if mind.allowed[node, a]:
            if q[node, a] == -np.inf:
                q[node, a] = hidden[node, a]
        elif q[node, a] != -np.inf:
            hidden[node, a], q[node, a] = q[node, a], -np.inf


def steering(
    act: Any, update: Any, mind_of: Any, kernel: Callable[[str], Any], jit: Callable[[Any], Any]
) -> Steering:
    """The functions that a stepper calls.

    In place of a walk, each takes the pair of it and of what `mind_of` finds a replicate's mind in.
    """
    present_node, draw_outcome, take_step = map(
        kernel, ("present_node", "draw_outcome", "take_step")
    )
    # Numba cannot type the result of a call that is assigned with :=, so that is not used below.
    as_step, with_mask = jit(step_of), jit(show_mask)

    @jit
    def choose(mind: Mind, node: int) -> int:
        notes = mind.notes
        notes[BUSY], notes[NODE] = ACTING, node
        given = act(mind.own, mind.q, node, mind.rng)
        action = int(given) if 0 <= given < mind.q.shape[1] else -1
        if (
            action < 0
            or action != given
            or mind.pair_of[node, action] == NO_PAIR
            or (len(mind.hidden) > 0 and not mind.allowed[node, action])
        ):
            notes[BUSY], notes[ACTION] = CHOSE_WRONGLY, given
            raise ValueError
        notes[BUSY] = 0
        return action

    @jit
    def learn(
        walk: Any, mind: Mind, r: int, node: int, action: int, target: int, reward: float,
        truncated: bool,
    ) -> bool:  # fmt: skip
        """Returns whether the episode has ended."""
        time = mind.walkers[r]["age"]
        ended = take_step(walk, r, mind.pair_of[node, action], target, reward, truncated) != 0
        notes = mind.notes
        notes[BUSY], notes[NODE], notes[ACTION], notes[TARGET] = UPDATING, node, action, target
        notes[REWARD], notes[TIME], notes[ENDED] = reward, time, ended
        step = as_step(mind, node, action, target, reward, time, ended)
        if update(mind.own, mind.q, step, mind.rng) is not None:
            raise TypeError("an Agent's update must write into q, and return nothing")
        notes[BUSY] = 0
        return bool(ended)

    @jit
    def commit(mind: Mind, r: int, node: int) -> int:
        """Chooses an action that waits for the user's model to answer."""
        action = choose(mind, node)
        mind.walkers[r]["node"] = r * len(mind.q) + node
        mind.walkers[r]["chosen"] = r * mind.pairs + mind.pair_of[node, action]
        return action

    @jit
    def learn_committed(
        walk: Any, mind: Mind, r: int, target: int, reward: float, cut: bool
    ) -> Any:
        node, action = mind.walkers[r]["node"] - r * len(mind.q), 0
        while mind.pair_of[node, action] != mind.walkers[r]["chosen"] - r * mind.pairs:
            action += 1
        return learn(walk, mind, r, node, action, target, reward, cut)

    def next_pair(both: Any, r: int) -> Any:
        mind = mind_of(both[1], r)
        node = present_node(both[0], r)
        if node == NO_PAIR:
            return NO_PAIR
        if mind.walkers[r]["chosen"] == NO_PAIR:  # or else a failed call is being made again
            commit(mind, r, node)
        return mind.walkers[r]["chosen"] - r * mind.pairs

    def learn_from(both: Any, r: int, target: int, reward: float) -> None:
        learn_committed(both[0], mind_of(both[1], r), r, target, reward, False)

    def after_reset(both: Any, r: int, _: int, state: int) -> Any:
        mind = mind_of(both[1], r)
        with_mask(mind, state)
        return commit(mind, r, state)

    def after_step(both: Any, r: int, _: int, target: int, reward: float, truncated: bool) -> Any:
        mind = mind_of(both[1], r)
        if target != TERMINAL:
            with_mask(mind, target)
        if learn_committed(both[0], mind, r, target, reward, truncated):
            return NO_PAIR
        return commit(mind, r, target)

    def walk_table(both: Any, table: Any, r: int, n: int) -> None:
        walk, mind = both[0], mind_of(both[1], r)
        for _ in range(n):
            node = present_node(walk, r)
            if node == NO_PAIR:
                return
            action = choose(mind, node)
            target = draw_outcome(walk, table, r, mind.pair_of[node, action])
            learn(walk, mind, r, node, action, target, mind.walkers[r]["reward"], False)

    return Steering(*map(jit, (next_pair, learn_from, after_reset, after_step, walk_table)))
