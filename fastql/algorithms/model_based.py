"""The plug-in estimator: Azar et al. (2013), Agarwal et al. (2020); perturbed: Li et al. (2020)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from .. import _checks as checks
from ..engine.base import Setup
from ..engine.counts import Counts, counts_for
from ..engine.probing import loops_of, standard_error
from ..exact.bellman import SolveError, Unbounded, overflow, rows_of_stage
from ..exact.graph import Graph
from ..exact.solver import solve
from ..kernels.arrays import Flags, Floats, Ints
from ..models.mdp import MDP
from ..models.outcomes import Outcomes
from ..results import Solution, greedy
from .base import Algorithm, LoopSafety


def _fair_loops(counts: Counts, replicate: int, seen: Outcomes) -> Flags:
    """The pairs of loops whose mean rewards may be 0. With gamma = 1, noise in one is unbounded.

    The threshold shrinks to 0, yet more slowly than noise does, so each pair is judged rightly in
    the end.
    """
    n, available = counts.done, counts.model._available
    mean, fair = seen.mean_reward[available.ravel()], available.ravel().copy()
    noise = standard_error(mean * n, counts.reward_norms(replicate), n)
    fair[fair] = abs(mean) <= math.sqrt(2 * math.log(n)) * noise
    return Graph(rows_of_stage(MDP._from_outcomes(seen, available, 1, None))).end_components(fair)[
        0
    ]


@dataclass(frozen=True)
class ModelBased(Algorithm):
    """Counts the outcomes of every pair's samples, and solves that model exactly.

    The stages of a time-invariant model pool their samples. Each record costs a solve. With gamma =
    1, a model of n samples in which some episodes cannot end yet is solved at gamma = 1 - 1/n.

    Args:
        perturbation: Adds Uniform(0, perturbation) to each pair's reward, once, to separate tied
            actions. For accuracy eps, Li et al. take about (1 - gamma) * eps / model.n_pairs.
    """

    perturbation: float = 0.0

    loop_safety = LoopSafety.ANY

    def __post_init__(self) -> None:
        object.__setattr__(self, "perturbation", checks.real("perturbation", self.perturbation, 0))

    def begin(self, setup: Setup) -> Counts:
        if setup.q0.any():
            raise ValueError(
                "ModelBased solves its model afresh and has no use for q0; leave it out"
            )
        return counts_for(setup)

    def advance(self, counts: Counts, n: int) -> None:
        counts.add(n)

    def estimate(self, counts: Counts) -> Floats:
        return self._optima(counts, final=False)[0]

    def conclude(self, counts: Counts) -> tuple[Floats, Ints]:
        return self._optima(counts, final=True)

    def _optima(self, counts: Counts, final: bool) -> tuple[Floats, Ints]:
        q = np.empty((counts.replicates, *counts.model.shape))
        if not counts.done:
            q[...] = np.where(counts.model.available, 0.0, -np.inf)
            return q, greedy(q)[1]
        policy = np.empty(q.shape[:-1], np.int64)
        for replicate in range(counts.replicates):
            solution = self._solve(counts, replicate, final)
            q[replicate], policy[replicate] = solution.q, solution.policy
        return q, policy

    def _solve(self, counts: Counts, replicate: int, final: bool) -> Solution:
        model, seen = counts.model, counts.empirical(replicate)
        reward, undiscounted = seen.mean_reward.copy(), model.effective_horizon == math.inf
        if not np.isfinite(reward).all():
            raise overflow()
        if self.perturbation:
            reward[model._available.ravel()] += self.perturbation * counts.uniform(replicate)
        if undiscounted:
            reward[_fair_loops(counts, replicate, seen)] = 0
        # Sweeps alone give the same bits on every machine, which a linear-algebra library may not,
        # but they take too long where gamma is very near 1.
        method = "auto" if model.horizon or model.gamma > 0.999 else "modified_policy_iteration"

        def solve_at(gamma: float) -> Solution:
            outcomes = replace(seen, mean_reward=reward)
            table = MDP._from_outcomes(outcomes, model._available, gamma, model.horizon)
            return solve(
                table, method=method, backend=counts.kernels.name, threads=counts.team.size
            )

        try:
            return solve_at(model.gamma)
        except SolveError as error:
            if not undiscounted:
                raise
            if final and isinstance(error, Unbounded) and (why := loops_of(model).unbounded):
                raise SolveError(why) from None
        return solve_at(1 - 1 / counts.done)
