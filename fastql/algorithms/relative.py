"""Relative Q-learning: Abounadi, Bertsekas and Borkar (2001); Devraj and Meyn (2020)."""

from dataclasses import dataclass

import numpy as np

from ..engines.backup import DriftingBackup
from ..engines.engine import Setup
from ..kernels.arrays import Floats
from ..models.criterion import Kind
from .algorithm import Algorithm, Conclusion, LoopSafety
from .schedules import Polynomial, Rate, check_rate, evaluate

ANY_MIXING_TIME = Polynomial(0.6)


@dataclass(frozen=True)
class RelativeQ(Algorithm):
    """Q-learning on the differences between values, for average reward or a discount near 1.

    Those differences settle as fast as the chain mixes, whatever gamma is. The published rule
    subtracts a mean of Q from each target, which only shifts all of Q by a constant. So this runs
    plain Q-learning and shifts Q once, in the estimate. The rate at which Q drifts gives the gain
    or, with a discount, the constant that Q still lacks.

    Args:
        lr: As for `QLearning`, but the default is `Polynomial(0.6)`.
    """

    lr: Rate | None = None

    loop_safety = LoopSafety.ANY  # so that `begin` refuses gamma = 1, with a clearer message

    def __post_init__(self) -> None:
        check_rate(self.lr)

    def begin(self, setup: Setup) -> DriftingBackup:
        if setup.model.criterion.kind not in (Kind.AVERAGE, Kind.DISCOUNTED):
            raise ValueError(
                "RelativeQ is for play that goes on for ever; give the model average=True, or "
                "gamma < 1 and no horizon"
            )
        backup = DriftingBackup(setup)
        self._require_no_end(backup)
        return backup

    def _require_no_end(self, backup: DriftingBackup) -> None:
        if backup.has_terminated and not backup.model.average:
            raise ValueError(
                "this model terminates, so its values have no common constant for RelativeQ to "
                "find; use VarianceReducedQ() or ModelBased()"
            )

    def advance(self, backup: DriftingBackup, n: int) -> None:
        t = backup.upcoming(min(n, backup.until_next_mark))
        backup.drift_on(evaluate(self.lr or ANY_MIXING_TIME, t, backup.model.effective_horizon))
        self._require_no_end(backup)

    def estimate(self, backup: DriftingBackup) -> Floats:
        return self.conclude(backup, final=False).q

    def conclude(self, backup: DriftingBackup, final: bool) -> Conclusion:
        q, gain = backup.copy_of("q"), backup.drift()
        if backup.model.average:
            q -= backup.v.mean(axis=1)[:, None, None]
            return Conclusion(q, gain=gain)
        # A constant is added only if the values of all states are still drifting the same way.
        common = (gain > 0).all(axis=1) | (gain < 0).all(axis=1)
        q += np.where(common, gain.mean(axis=1) * backup.steps_left, 0.0)[:, None, None]
        return Conclusion(q)
