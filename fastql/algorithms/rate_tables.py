"""The rates of a trajectory, as tables that a kernel can index.

Counts of visits and of episodes are rounded down to 11 significant bits: exact up to 2,048, and
within 0.1% beyond. A table of 1,024 rates for each doubling then serves any schedule in memory that
does not grow with the counts, and a kernel indexes it with the bits of the count as a float.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..engines.trajectory.agents import AgentArrays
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

    def covering(
        self, done: int, n: int, least: int, count: Callable[[], Any]
    ) -> tuple[Floats, int]:
        """The table for up to n steps after `done`, and how many of them it serves.

        A schedule need be valid only as far as the run goes, so it is refused only if it fails
        within the `least` steps. `count` gives the most visits or episodes so far. It may be slow,
        so at first the steps stand in for it.
        """
        if self.by == CONSTANT:
            return self._table, n
        try:
            return self._from(done, n), n
        except ValueError as error:
            if "count" not in vars(error):
                raise
            reached = done if self.by == BY_STEP else int(count())
            n = max(least, min(n, vars(error)["count"] - 1 - reached))
        return self._from(reached, n), n

    def _from(self, reached: int, n: int) -> Floats:
        if self.by == BY_STEP:
            return self.at(np.arange(reached + 1.0, reached + n + 1))
        return self._up_to(reached + n)


class RateTables:
    def __init__(self, lr: RateTable, epsilon: RateTable, *default: float) -> None:
        """`default` are the last fields of `Rates`, which say how a default lr falls."""
        self.lr, self.epsilon, self._default = lr, epsilon, default
        self.vary_by_step = BY_STEP in (lr.by, epsilon.by)

    def covering(
        self, agents: AgentArrays, done: int, n: int, goal: int, least: int = 1
    ) -> tuple[Rates, int]:
        """As for one table, where no replicate plays more than `goal` episodes."""
        found = []
        for table in self.lr, self.epsilon:
            counts = agents.struct.tables.visits
            if table.by == BY_EPISODE and goal < done + n:  # so no replicate gets further
                rates, _ = table.covering(0, goal, goal, int)
            else:
                counts = agents.finished if table.by == BY_EPISODE else counts
                rates, n = table.covering(done, n, least, counts.max)
            found.append(rates)
        return Rates(found[0], self.lr.by, found[1], self.epsilon.by, *self._default), n
