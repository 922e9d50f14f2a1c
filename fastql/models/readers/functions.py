"""Reading a model from a function that lists each pair's outcomes, for `MDP.from_function`.

An `@njit` function is called in a compiled loop, on several threads, if the states are given and
the labels can be compiled. Any other is called from Python, which can also discover the states by a
breadth-first search from the start. If either loop meets a faulty outcome, `explain` calls the
function again to say which one it was.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ... import kernels
from ..._util import checks
from ..._util.threads import Team
from ...kernels.arrays import Flags, Floats, Int32s, Ints
from ...kernels.structs import MOST_REWARDS, TERMINAL
from ..index import Index, compiles
from ..labels import Names, in_order, plain, read_labels
from ..outcomes import Outcomes, rows_of
from ..validation import first_states, read_available, require_actions

MOST_OUTCOMES = 2**20  # of one pair
FIRST_STATES = 16  # read first, to estimate the number of outcomes per state
SHARE = 2**19  # about how many outcomes a thread reads at a time
BATCH = 2**13  # about how many outcomes the Python loop lists before it makes them arrays
ENDS = {True: TERMINAL, False: 0}  # any other value of `terminated` raises KeyError
FORM = "(probability, next_state, reward) or (probability, next_state, reward, terminated)"

Choices = Callable[[Any], Mapping[Any, int]]  # from a state to its actions and their numbers


class RawRows(NamedTuple):
    """Sparse rows of outcomes with positive probability, not yet sorted or merged."""

    start: Ints
    target: Int32s
    p: Floats
    reward: Floats


def thinned(batch: RawRows, n_states: int) -> RawRows:
    """Limits the number of rewards for each pair and next state, in place.

    More than MOST_REWARDS such outcomes are replaced by two, whose rewards have the same mean,
    variance and skewness.
    """
    if np.diff(batch.start).max(initial=0) <= MOST_REWARDS:
        return batch
    space = np.zeros(n_states + 1, np.int32), np.empty(n_states + 1, np.int64)
    kept = kernels.nearest().thin_rewards(*batch, *space, np.empty(len(batch.p), np.int64))
    return RawRows(batch.start, batch.target[:kept], batch.p[:kept], batch.reward[:kept])


def require_memory(outcomes: int, copies: int) -> None:
    """Raises unless there is room for `copies` copies of the outcomes that were read so far."""
    checks.fits_in_memory(
        f"over {outcomes:,} outcomes", 20 * copies * outcomes, "use fewer states, or a Simulator"
    )


class Faulty(Exception):
    pass


def _collect(
    outcomes: Any, state_of: Any, action_of: Any, number_of: Any, available: Flags, first: int,
    n_states: int, done: Ints, start: Ints, target: Int32s, p: Floats, reward: Floats,
) -> None:  # fmt: skip
    """The compiled loop, which writes the rows of the states from `first` on into the arrays.

    It returns early if they fill up. `done[0]` counts the finished rows, so the caller can tell
    where it stopped or failed.
    """
    count = 0
    for s in range(len(available)):
        state = state_of(first + s)
        for a in range(available.shape[1]):
            if available[s, a]:
                for outcome in outcomes(state, action_of(a)):
                    if outcome[0] != 0:
                        if count == len(p):
                            return
                        ended = len(outcome) == 4 and outcome[-1] != 0
                        following = number_of(outcome[1], ended)
                        fits = ended or (0 <= following < n_states and following // 1 == following)
                        if not (
                            fits
                            and outcome[0] > 0
                            and abs(outcome[2]) < np.inf
                            and len(outcome) < 5
                        ):
                            raise Faulty
                        target[count] = TERMINAL if ended else int(following)
                        p[count], reward[count] = outcome[0], outcome[2]
                        count += 1
            done[0] += 1
            start[done[0]] = count


@cache
def _compiled_loop() -> Any:
    import numba

    return numba.njit(nogil=True, error_model="numpy")(_collect)


def read_compiled(
    outcomes: Any, names: Names, available: Flags, explain: Callable[[Any, Any], None]
) -> Outcomes:
    """Reads an `@njit` function, and removes pairs without outcomes from `available`.

    `explain(state, action)` raises the error for a faulty pair.
    """
    (state_of, number_of), (action_of, _) = (Index("a label", x).compiled() for x in names)
    n_states, n_actions = available.shape

    def part(lo: int, hi: int, capacity: int) -> tuple[Outcomes, int]:
        """The table of states lo to hi, and its number of outcomes before duplicates are merged."""
        own, done = available[lo:hi], np.zeros(1, np.int64)
        batch = RawRows(
            np.zeros(own.size + 1, np.int64), np.empty(capacity, np.int32), *np.empty((2, capacity))
        )
        try:
            _compiled_loop()(
                outcomes, state_of, action_of, number_of, own, lo, n_states, done, *batch
            )
        except Exception:
            explain(names.states[lo + done[0] // n_actions], names.actions[done[0] % n_actions])
            raise
        if done[0] < own.size:
            if capacity - batch.start[done[0]] > MOST_OUTCOMES:
                explain(names.states[lo + done[0] // n_actions], names.actions[done[0] % n_actions])
            require_memory(4 * capacity, 1)
            return part(lo, hi, 4 * capacity)
        count = int(batch.start[-1])
        batch = thinned(
            RawRows(batch.start, batch.target[:count], batch.p[:count], batch.reward[:count]),
            n_states,
        )
        own &= np.diff(batch.start).reshape(own.shape) > 0
        with names.in_errors(first_state=lo):
            require_actions(own)
            return Outcomes.from_list(rows_of(batch.start), *batch[1:], own), count

    def after(done: int, lo: int, hi: int) -> tuple[Outcomes, int]:
        return part(done + lo, done + hi, 2 * SHARE)

    first, count = part(0, min(FIRST_STATES, n_states), 2**16)
    parts, done, size = [first], min(FIRST_STATES, n_states), 0
    per_state = count / done
    with Team(None) as team:
        while done < n_states:
            share = min(int(SHARE / per_state) + 1, 8 * done)
            states = min(share * team.size, n_states - done)
            made = team.split(states, 1e9, partial(after, done))
            parts += [table for table, _ in made]
            done, per_state = done + states, sum(count for _, count in made) / states
            require_memory(size := size + sum(len(table.p) for table, _ in made), 1)
    return Outcomes.concatenate(parts)


def _call(state: Any, action: Any) -> str:
    return f"outcomes({plain(state)!r}, {plain(action)!r})"


def _answers(outcomes: Callable[..., Any], state: Any, action: Any) -> list[Any]:
    try:
        listed = list(islice(outcomes(state, action) or (), MOST_OUTCOMES + 1))
    except Exception as error:
        error.add_note(f"This was in {_call(state, action)}.")
        # `from` hides the context, which is this same error from the first call.
        raise error from error.__cause__
    if len(listed) > MOST_OUTCOMES:
        raise ValueError(
            f"{_call(state, action)} yields over {MOST_OUTCOMES:,} outcomes; cut off its tail"
        )
    return listed


def _batch(start: list[int], target: list[int], p: list[Any], reward: list[Any]) -> RawRows:
    """The lists as arrays. A faulty outcome may raise any error; `explain` then identifies it."""
    chances, rewards = (checks.finite(FORM, column).reshape(len(p)) for column in (p, reward))
    if (chances < 0).any():
        raise ValueError(FORM)
    return RawRows(np.array(start, np.int64), np.array(target, np.int32), chances, rewards)


def explain(
    outcomes: Callable[..., Any], numbers: Mapping[Any, int], state: Any, action: Any
) -> None:
    """Raises an error that names the first faulty outcome of this pair, if there is one."""
    for outcome in _answers(outcomes, state, action):
        try:
            if not isinstance(outcome, tuple | list) or len(outcome) not in (3, 4):
                raise TypeError(f"each outcome must be {FORM}")
            if checks.real("the probability", outcome[0], 0):
                checks.finite("the reward", outcome[2]).item()
                if len(outcome) == 3 or not checks.flags("terminated", outcome[3]):
                    numbers[outcome[1]]
        except (TypeError, ValueError) as error:
            raise ValueError(f"{_call(state, action)} gave {plain(outcome)!r}: {error}") from None


def _choices(actions: Any, numbers: Mapping[Any, int], state: Any) -> dict[Any, int]:
    try:
        return {action: numbers[action] for action in actions(state) or ()}
    except Exception as error:
        error.add_note(f"This was in actions({plain(state)!r}).")
        raise


def _explore(
    outcomes: Callable[..., Any],
    states: Index,
    actions: Index,
    choices: Choices,
    limit: int,
) -> Iterator[tuple[Ints, RawRows]]:
    """Yields batches of outcomes, each with the state and the action of its rows.

    If `states` grows, the next states that are discovered along the way are explored too.
    """
    remaining = enumerate(states.labels)  # a list's iterator sees what is appended to it
    while True:
        asked: list[int] = []
        start, target, p, reward = [0], [], [], []
        try:
            for s, state in remaining:
                for action, a in choices(state).items():
                    asked += s, a
                    count = 0
                    for outcome in islice(outcomes(state, action) or (), MOST_OUTCOMES + 1):
                        count += 1
                        if len(outcome) == 3:
                            (chance, following, earned), ended = outcome, False
                        else:
                            chance, following, earned, ended = outcome
                        if chance != 0:
                            target.append(ENDS[ended] or states[following])
                            p.append(chance)
                            reward.append(earned)
                    start.append(len(p))
                    if count > MOST_OUTCOMES:
                        raise ValueError
                if len(p) + len(asked) > BATCH or len(states) > limit:
                    break
            batch = _batch(start, target, p, reward)
        except Exception:
            for s, a in zip(asked[::2], asked[1::2], strict=True):
                explain(outcomes, states, states.labels[s], actions.labels[a])
            raise
        if len(states) > limit:
            raise ValueError(
                f"more than {limit:,} states can be reached, such as {plain(states.labels[-1])!r}; "
                "keep the states within bounds, or raise max_states"
            )
        yield np.array(asked, np.int64).reshape(-1, 2).T, batch
        if s + 1 == len(states.labels):
            return


def _in_order(name: str, found: Index) -> tuple[Sequence[Any], Ints]:
    """The final labels, sorted if they were discovered, and the map from old numbers to new."""
    if not found.grows:
        return found.labels, np.arange(len(found.labels))
    ordered, rank = in_order(found.labels), np.empty(len(found), np.int64)
    rank[list(map(found.__getitem__, ordered))] = np.arange(len(found))
    return read_labels(name, ordered), rank


def _read_plain(
    outcomes: Any, states: Index, actions: Index, choices: Choices, limit: int
) -> tuple[Outcomes, Flags, Names]:
    parts, size = [], 0
    for asked, batch in _explore(outcomes, states, actions, choices, limit):
        batch = thinned(batch, len(states.labels))
        parts.append((*asked[:, rows_of(batch.start)], *batch[1:]))
        require_memory(size := size + len(batch.p), 4)
    s, a, target, p, reward = map(np.concatenate, zip(*parts, strict=True))
    (state_labels, state_rank), (action_labels, action_rank) = (
        _in_order("states", states),
        _in_order("actions", actions),
    )
    names = Names(state_labels, action_labels)
    available = ~read_available(None, len(state_labels), len(action_labels))
    row = state_rank[s] * len(action_labels) + action_rank[a]
    target = np.append(state_rank, TERMINAL)[target]
    available.flat[row] = True
    with names.in_errors():
        require_actions(available)
        return Outcomes.from_list(row, target, p, reward, available), available, names


def _available(states: Sequence[Any], actions: Index, choices: Choices) -> tuple[Flags, Names]:
    """The available pairs and the labels, from `actions` alone, without calling `outcomes`."""
    if not actions.grows:
        return read_available(None, len(states), len(actions.labels)), Names(states, actions.labels)
    pairs = [(s, a) for s, state in enumerate(states) for a in choices(state).values()]
    labels, rank = _in_order("actions", actions)
    available, (s, a) = ~read_available(None, len(states), len(labels)), np.array(pairs).T
    available[s, rank[a]] = True
    return available, Names(states, labels)


def read_function(
    outcomes: Any, start: Any, actions: Any, states: Any, limit: int
) -> tuple[Outcomes, Flags, Names]:
    if not callable(outcomes):
        raise TypeError(f"outcomes must be a function of (state, action), not {outcomes!r}")
    if actions is None or (start is None and states is None):
        raise TypeError("give actions=, and either start= or states=")
    chosen = Index("an action", None if callable(actions) else read_labels("actions", actions))
    every = {action: i for i, action in enumerate(chosen.labels)}

    def choices(state: Any) -> Mapping[Any, int]:
        return every or _choices(actions, chosen, state)

    if states is None:
        limit = checks.count("max_states", limit, 1)
        return _read_plain(outcomes, first_states(start), chosen, choices, limit)
    known = Index("the next state", read_labels("states", states))
    read_available(None, len(known.labels), len(every) or 1)  # refuses a huge table early
    if hasattr(outcomes, "py_func") and compiles(known.labels):
        available, names = _available(known.labels, chosen, choices)
        if compiles(names.actions):
            table = read_compiled(outcomes, names, available, partial(explain, outcomes, known))
            return table, available, names
    return _read_plain(outcomes, known, chosen, choices, len(known.labels))
