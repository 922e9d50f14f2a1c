"""Speedy Q-learning: Azar, Munos, Ghavamzadeh and Kappen (2011)."""

from dataclasses import dataclass

from ..engines.backup import Backup
from ..engines.engine import Setup
from ..kernels.arrays import Floats
from ..kernels.structs import MOMENTUM
from .algorithm import Algorithm


@dataclass(frozen=True)
class SpeedyQ(Algorithm, snapshots=True):
    """Q_(k+1) = Q_k + (k T Q_k - (k - 1) T Q_(k-1) - Q_k) / (k + 1), on one sample of T.

    That is the backup at rate 1/t with W = V_k + (k - 1) (V_k - V_(k-1)). It has nothing to tune.
    With a horizon, each stage extrapolates the values that the next has just reached.
    """

    learns_averages = False

    def begin(self, setup: Setup) -> Backup:
        return Backup(setup, memory=True)

    def advance(self, backup: Backup, n: int) -> None:
        t = backup.upcoming(n)
        rate = 1 / t
        t -= 1
        backup.run(MOMENTUM, rate, weight=t)

    def estimate(self, backup: Backup) -> Floats:
        return backup.copy_of("q")
