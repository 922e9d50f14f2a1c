"""Synchronous Q-learning: Algorithm 1 of Li, Cai, Chen, Gu, Wei and Chi (2021)."""

from dataclasses import dataclass

import numpy as np

from ..engines.backup import Backup
from ..engines.engine import Setup
from ..kernels.arrays import Floats
from ..kernels.structs import AVERAGED, GREEDY
from .algorithm import Algorithm, LoopSafety
from .schedules import Rate, RescaledLinear, RescaledPolynomial, check_rate, default_rate, evaluate


@dataclass(frozen=True)
class QLearning(Algorithm, snapshots=True):
    """Q <- Q + lr_t * (r + gamma * max Q[s'] - Q), for all pairs at once.

    With one action it is TD(0). With a horizon, stages go from last to first in each iteration.

    Args:
        lr: A schedule, a number, or a function from an array of t = 1, 2, ... to rates. The default
            is `RescaledLinear()`; `RescaledPolynomial()` when averaging; and `Polynomial(0.6)` with
            gamma = 1 and no horizon.
        average: Return the mean of Q_1, ..., Q_T (Polyak-Ruppert) in place of Q_T.
    """

    lr: Rate | None = None
    average: bool = False

    loop_safety = LoopSafety.NO_GAINS
    learns_averages = False

    def __post_init__(self) -> None:
        check_rate(self.lr)

    def begin(self, setup: Setup) -> Backup:
        return Backup(setup, other=self.average)

    def advance(self, backup: Backup, n: int) -> None:
        horizon = backup.model.effective_horizon
        lr = self.lr or default_rate(
            backup.model.criterion, RescaledPolynomial() if self.average else RescaledLinear()
        )
        backup.run(AVERAGED if self.average else GREEDY, evaluate(lr, backup.upcoming(n), horizon))

    def estimate(self, backup: Backup) -> Floats:
        if not (self.average and np.any(backup.done)):
            return backup.copy_of("q")
        total = backup.copy_of("other")
        total /= backup.done
        return total
