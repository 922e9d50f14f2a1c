"""The plug-in estimator: Azar et al. (2013), Agarwal et al. (2020); perturbed: Li et al. (2020)."""

from dataclasses import dataclass

import numpy as np

from .._util import checks
from ..engines.empirical import Empirical, counted_optimum
from ..engines.engine import Setup
from ..kernels.arrays import Floats
from .algorithm import Algorithm, Conclusion, LoopSafety


@dataclass(frozen=True)
class ModelBased(Algorithm):
    """Counts the outcomes of every pair's samples, and solves that model exactly.

    The stages of a time-invariant model pool their samples. Each record costs a solve. With
    gamma = 1, the model from n samples may have episodes that cannot end yet, and it is then solved
    at gamma = 1 - 1/n.

    Args:
        perturbation: Adds Uniform(0, perturbation) to each pair's reward, once, to separate tied
            actions. For accuracy eps, Li et al. take about (1 - gamma) * eps / model.n_pairs.
    """

    perturbation: float = 0.0

    loop_safety = LoopSafety.ANY

    def __post_init__(self) -> None:
        object.__setattr__(self, "perturbation", checks.real("perturbation", self.perturbation, 0))

    def _refuse_q0(self, setup: Setup) -> None:
        if setup.q0.any():
            name = type(self).__name__
            raise ValueError(f"{name} solves its model afresh and has no use for q0; leave it out")

    def begin(self, setup: Setup) -> Empirical:
        self._refuse_q0(setup)
        return Empirical(setup)

    def advance(self, counts: Empirical, n: int) -> None:
        counts.counter.add(n)

    def estimate(self, counts: Empirical) -> Floats:
        return self.conclude(counts, final=False).q

    def conclude(self, counts: Empirical, final: bool) -> Conclusion:
        q = np.empty((counts.replicates, *counts.model.shape))
        gain = np.zeros(q.shape[:-1]) if counts.model.average else None
        if not counts.done:
            q[...] = np.where(counts.model.available, 0.0, -np.inf)
            return Conclusion(q, gain=gain)
        policy = np.empty(q.shape[:-1], np.int64)
        for replicate in range(counts.replicates):
            bonus = self.perturbation and self.perturbation * counts.counter.streams.uniform(
                replicate, counts.counter.pairs
            )
            solution = counted_optimum(counts.counter, replicate, bonus, final)
            q[replicate], policy[replicate] = solution.q, solution.policy
            if gain is not None:
                gain[replicate] = solution.gain
        return Conclusion(q, policy, gain)
