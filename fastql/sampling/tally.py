"""Counted outcomes, whether they came from a table, a simulator or a log."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..kernels.arrays import Flags, Floats, Int32s, Ints
from ..models.outcomes import rows_of

UNRECORDED = -2  # in a log, the target of a step whose next state is missing


@dataclass(frozen=True, eq=False)
class Tally:
    """The outcomes of every pair, with their counts.

    Row `s * A + a` holds the outcomes `start[row]:start[row + 1]`. Stages follow one another.

    Attributes:
        times: How often each outcome was seen.
        reward, deviation: The mean and the standard deviation of the rewards that came with it.
        reward_range: Where every reward lies, if that is known.
        zero_mean: For a table, the rows whose mean reward is 0. A table lists every outcome that
            is possible, seen or not. Any other tally has None here, and may lack some.
    """

    start: Ints
    target: Int32s
    times: Floats
    reward: Floats
    deviation: Floats
    reward_range: tuple[float, float] | None
    zero_mean: Flags | None = None

    @property
    def complete(self) -> bool:
        return self.zero_mean is not None

    @cached_property
    def row(self) -> Ints:
        """The row that each outcome belongs to."""
        return rows_of(self.start)

    def by_row(self, amounts: Floats) -> Floats:
        """Sums an array with an entry for each outcome over each row."""
        return np.asarray(np.bincount(self.row, amounts, len(self.start) - 1), np.float64)

    @cached_property
    def samples(self) -> Floats:
        return self.by_row(self.times)

    @cached_property
    def frequency(self) -> Floats:
        return np.asarray(self.times / np.maximum(self.samples, 1)[self.row])

    @cached_property
    def mean_reward(self) -> Floats:
        return self.by_row(self.frequency * self.reward)

    def spread_of(self, y: Floats) -> Floats:
        """By row, the standard deviation of y, which is each outcome's mean reward plus any term.

        The variance of the rewards within each outcome is included.
        """
        offset = y - self.by_row(self.frequency * y)[self.row]
        # Values are scaled first, so that their squares neither overflow nor underflow.
        unit = max(abs(offset).max(initial=0), self.deviation.max(initial=0)) or 1.0
        squares = (offset / unit) ** 2 + (self.deviation / unit) ** 2
        return np.asarray(np.sqrt(self.by_row(self.frequency * squares)) * unit)
