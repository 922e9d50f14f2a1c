"""The plug-in estimator: Azar et al. (2013), Agarwal et al. (2020); perturbed: Li et al. (2020)."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from .. import _checks as checks
from ..engine.base import Setup
from ..engine.counts import Counts, counts_for
from ..exact.bellman import SolveError
from ..exact.solver import solve
from ..kernels.arrays import Floats
from .base import Algorithm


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
        model = counts.model
        q = np.empty((counts.replicates, *model.shape))
        if not counts.done:
            q[...] = np.where(model.available, 0.0, -np.inf)
            return q
        # Sweeps alone give the same bits on every machine, which a linear-algebra library may not,
        # but they take too long where gamma is very near 1.
        method = "auto" if model.horizon or model.gamma > 0.999 else "modified_policy_iteration"
        optimum = partial(
            solve, method=method, backend=counts.kernels.name, threads=counts.team.size
        )
        for replicate in range(counts.replicates):
            bonus = self.perturbation * counts.uniform(replicate) if self.perturbation else 0.0
            try:
                q[replicate] = optimum(counts.empirical(replicate, bonus, model.gamma)).q
            except SolveError:
                if model.effective_horizon < math.inf:
                    raise
                q[replicate] = optimum(counts.empirical(replicate, bonus, 1 - 1 / counts.done)).q
        return q
