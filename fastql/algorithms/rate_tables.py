"""The rates of a trajectory, as tables that a kernel can index.

Counts of visits and of episodes are rounded down to 11 significant bits: exact up to 2,048, and
within 0.1% beyond. A table of 1,024 rates for each doubling then serves any schedule in memory that
does not grow with the counts, and a kernel indexes it with the bits of the count as a float.
"""

import numpy as np

from ..kernels.arrays import NO_FLOATS, Floats
from ..kernels.trajectory_structs import BY_EPISODE, BY_STEP, BY_VISIT, CONSTANT, Rates
from .schedules import Rate, Schedule, evaluate

PER_DOUBLING = 1024
COUNTED = {"visit": BY_VISIT, "step": BY_STEP, "episode": BY_EPISODE}


def is_scheduled(rate: Rate | None) -> bool:
    return callable(rate) or isinstance(rate, Schedule)


class RateTable:
    """`name` is "lr" or "epsilon", and `by` says what a schedule counts."""

    def __init__(self, name: str, rate: Rate, by: str, horizon: float) -> None:
        self._name, self._rate, self._horizon = name, rate, horizon
        self.by = COUNTED[by] if is_scheduled(rate) else CONSTANT
        self._table = NO_FLOATS if self.by else self._rounded(np.array([rate], np.float64))

    def at(self, counts: Floats) -> Floats:
        explores = self._name == "epsilon"
        return self._rounded(evaluate(self._rate, counts, self._horizon, self._name, explores))

    def _rounded(self, rates: Floats) -> Floats:
        """Kernels toss 32 bits to explore, so that chance is rounded up to what they can give."""
        return np.ceil(rates * 2**32) * 2.0**-32 if self._name == "epsilon" else rates

    def _up_to(self, count: int) -> Floats:
        doublings = count.bit_length() - 1
        size = (doublings - 1) * PER_DOUBLING + (count * PER_DOUBLING >> doublings) + 1
        if size > len(self._table):
            doubling, within = np.divmod(np.arange(len(self._table), size), PER_DOUBLING)
            counts = np.floor(np.ldexp(1 + within / PER_DOUBLING, doubling))
            self._table = np.append(self._table, self.at(counts))
        return self._table

    def covering(self, done: int, until: int, episodes: int) -> Floats:
        """For the steps after `done` up to `until`, within this many episodes."""
        if self.by == BY_STEP:
            return self.at(np.arange(done + 1.0, until + 1))
        if self.by == CONSTANT:
            return self._table
        return self._up_to(until if self.by == BY_VISIT else min(until, episodes))


class RateTables:
    def __init__(self, lr: RateTable, epsilon: RateTable) -> None:
        self.lr, self.epsilon = lr, epsilon
        self.vary_by_step = BY_STEP in (lr.by, epsilon.by)

    def covering(self, done: int, until: int, episodes: int) -> Rates:
        lr, epsilon = (table.covering(done, until, episodes) for table in (self.lr, self.epsilon))
        return Rates(lr, self.lr.by, epsilon, self.epsilon.by)
