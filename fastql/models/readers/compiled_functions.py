"""Reading a model from an `@njit` function, in a compiled loop on every core."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from ..._util.threads import Team
from ...kernels.arrays import Flags, Floats, Int32s, Ints
from ...kernels.structs import TERMINAL
from ..index import Index
from ..labels import Names
from ..model import require_actions
from ..outcomes import Outcomes, rows_of
from .batches import MOST_OUTCOMES, Batch, require_memory, thinned

FIRST_STATES = 16  # which show how many outcomes a state has
SHARE = 2**19  # outcomes, for one thread at a time


class Faulty(Exception):
    pass


def _collect(
    outcomes: Any, state_of: Any, action_of: Any, number_of: Any, available: Flags, first: int,
    n_states: int, done: Ints, start: Ints, target: Int32s, p: Floats, reward: Floats,
) -> None:  # fmt: skip
    """The rows from state `first` on, counted in `done[0]`, until the arrays are full."""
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
    """Pairs without outcomes are taken out of `available`. `explain` raises for a faulty pair."""
    (state_of, number_of), (action_of, _) = (Index("a label", x).compiled() for x in names)
    n_states, n_actions = available.shape

    def part(lo: int, hi: int, capacity: int) -> tuple[Outcomes, int]:
        """With the number of outcomes before merging."""
        own, done = available[lo:hi], np.zeros(1, np.int64)
        batch = Batch(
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
            Batch(batch.start, batch.target[:count], batch.p[:count], batch.reward[:count]),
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
