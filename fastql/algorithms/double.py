"""Double Q-learning: van Hasselt (2010), in the synchronous form of Xiong et al. (2020)."""

from dataclasses import dataclass

from ..engines.backup import Backup
from ..engines.engine import Setup
from ..kernels.arrays import Floats
from ..kernels.structs import DOUBLE
from .algorithm import Algorithm, LoopSafety
from .schedules import Rate, RescaledLinear, check_rate, default_rate, evaluate

HALF_SPEED = RescaledLinear(0.5)  # each table has had about t / 2 updates


@dataclass(frozen=True)
class DoubleQ(Algorithm, snapshots=True):
    """X <- X + lr_t * (r + gamma * Y[s', argmax X[s']] - X), where a coin says which table is X.

    The estimate is the mean of the two tables.

    Args:
        lr: As for `QLearning`, but the default is `RescaledLinear(0.5)`. The theory of Xiong et
            al. uses `Polynomial(6 / 7)`.
    """

    lr: Rate | None = None

    loop_safety = LoopSafety.NO_GAINS
    learns_averages = False

    def __post_init__(self) -> None:
        check_rate(self.lr)

    def begin(self, setup: Setup) -> Backup:
        backup = Backup(setup, other=True)
        backup.other = setup.q0
        return backup

    def advance(self, backup: Backup, n: int) -> None:
        horizon = backup.model.effective_horizon
        lr = self.lr or default_rate(backup.model.criterion, HALF_SPEED)
        backup.run(DOUBLE, evaluate(lr, backup.upcoming(n), horizon))

    def estimate(self, backup: Backup) -> Floats:
        total = backup.copy_of("q")
        total += backup.copy_of("other")
        total /= 2
        return total
