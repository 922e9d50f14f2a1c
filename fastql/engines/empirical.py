"""Counting outcomes in place of learning from them, and solving the model that they make."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from .._util.undo import Undo
from ..exact.bellman import SolveError, Unbounded, overflow, rows_of_stage
from ..exact.graph import Graph
from ..exact.probing import loops_of, standard_error
from ..exact.solver import solve
from ..kernels.arrays import Flags, Floats
from ..models.criterion import Criterion, Kind
from ..models.outcomes import Outcomes
from ..models.table import MDP
from ..results import Solution
from .engine import Engine, Setup


class Empirical(Engine):
    grain = 16

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.streams, self.counter = setup.streams, setup.sampler.counter(setup.streams, setup.team)

    def add(self, n: int) -> None:
        """Counts n more iterations."""
        self.counter.add(self.done, n)
        self.done += n

    def _table(self, outcomes: Outcomes, criterion: Criterion) -> MDP:
        return MDP.from_outcomes(outcomes, self.model.available_by_stage, criterion)

    def _fair_loops(self, replicate: int, seen: Outcomes) -> Flags:
        """The pairs of loops whose mean rewards may be 0, where noise would add up without bound.

        The threshold shrinks to 0, yet more slowly than noise does, so each pair is judged rightly
        in the end.
        """
        n, fair = self.done, self.model.available_by_stage.flatten()
        mean = seen.mean_reward[fair]
        noise = standard_error(mean * n, self.counter.reward_norms(replicate), n)
        fair[fair] = abs(mean) <= math.sqrt(2 * math.log(n)) * noise
        return Graph(rows_of_stage(self._table(seen, self.model.criterion))).end_components(fair)[0]

    def _solve(self, outcomes: Outcomes, criterion: Criterion) -> Solution:
        # Sweeps alone give the same bits on every machine, which a linear-algebra library may not,
        # but they take too long where the model's gamma is very near 1.
        sweeps = self.model.criterion.kind is Kind.DISCOUNTED and self.model.gamma <= 0.999
        method = "modified_policy_iteration" if sweeps else "auto"
        table = self._table(outcomes, criterion)
        return solve(table, method=method, backend=self.kernels.name, threads=self.team.size)

    def solve(self, replicate: int, bonus: Floats | float, final: bool) -> Solution:
        """The optimum of the counted model, with a bonus on each available pair's reward.

        A `final` answer is refused if the true total reward seems unbounded. A record never is.
        """
        criterion, seen = self.model.criterion, self.counter.frequencies(replicate, self.done)
        reward = seen.mean_reward.copy()
        if not np.isfinite(reward).all():
            raise overflow()
        reward[self.model.available_by_stage.ravel()] += bonus
        if criterion.kind is not Kind.TOTAL:
            return self._solve(replace(seen, mean_reward=reward), criterion)
        reward[self._fair_loops(replicate, seen)] = 0
        try:
            return self._solve(replace(seen, mean_reward=reward), criterion)
        except SolveError as error:
            if final and isinstance(error, Unbounded) and (why := loops_of(self.model).unbounded):
                raise SolveError(why) from None
        return self._solve(replace(seen, mean_reward=reward), Criterion.read(1 - 1 / self.done))

    def chunk_size(self, wanted: int) -> int:
        return self.counter.chunk_size(self.done, wanted)

    def mark(self) -> Undo:
        return self.counter.mark()

    def export(self) -> dict[str, Any]:
        return self.counter.export()

    def restore(self, arrays: dict[str, Any]) -> None:
        self.counter.restore(arrays)
