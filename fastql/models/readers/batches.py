"""A function's outcomes, some rows at a time."""

from typing import NamedTuple

import numpy as np

from ... import kernels
from ..._util import checks
from ...kernels.arrays import Floats, Int32s, Ints
from ...kernels.structs import MOST_REWARDS

MOST_OUTCOMES = 2**20  # of one pair


class Batch(NamedTuple):
    """Outcomes that are possible, by row, in any order and with repeats."""

    start: Ints
    target: Int32s
    p: Floats
    reward: Floats


def thinned(batch: Batch, n_states: int) -> Batch:
    """In place. Very many outcomes with one next state become two, of like mean and spread."""
    if np.diff(batch.start).max(initial=0) <= MOST_REWARDS:
        return batch
    space = np.zeros(n_states + 1, np.int32), np.empty(n_states + 1, np.int64)
    kept = kernels.nearest().thin_rewards(*batch, *space, np.empty(len(batch.p), np.int64))
    return Batch(batch.start, batch.target[:kept], batch.p[:kept], batch.reward[:kept])


def require_memory(outcomes: int, copies: int) -> None:
    """For putting together the outcomes that are held so far."""
    checks.fits_in_memory(
        f"over {outcomes:,} outcomes", 20 * copies * outcomes, "use fewer states, or a Simulator"
    )
