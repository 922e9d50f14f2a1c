"""Variance-reduced Q-learning: Wainwright (2019)."""

import math
from dataclasses import dataclass

import numpy as np

from .. import _checks as checks
from ..engine.backup import Backup
from ..engine.base import Setup
from ..kernels.arrays import Floats
from ..kernels.structs import CENTRED, FROZEN
from .base import Algorithm
from .schedules import RescaledLinear


@dataclass(frozen=True)
class VarianceReducedQ(Algorithm):
    """Epochs of two phases, each iteration of which takes one sample a pair.

    Recentring fixes Vbar, the current values, and averages N backups of it into B. The inner phase
    takes K steps of Q <- Q + (B + gamma * (V - Vbar)[s'] - Q) / (1 + k / H), whose noise shrinks
    with V - Vbar. Epochs grow, so the estimate is good wherever the run stops.

    Args:
        recentring: N in the first epoch. The default is 3 K.
        inner: K in the first epoch. The default is the first power of two that is at least H.
        growth: The factor by which N grows from one epoch to the next. Wainwright's is 4.
        inner_growth: The same for K; the default is `growth`. Wainwright's is 1.
    """

    recentring: int | None = None
    inner: int | None = None
    growth: float = 2.0
    inner_growth: float | None = None

    def __post_init__(self) -> None:
        for name in ("recentring", "inner"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, checks.count(name, getattr(self, name), 1))
        object.__setattr__(self, "growth", checks.real("growth", self.growth, 1))
        if self.inner_growth is not None:
            object.__setattr__(
                self, "inner_growth", checks.real("inner_growth", self.inner_growth, 1)
            )

    def begin(self, setup: Setup) -> Backup:
        if setup.model.effective_horizon == math.inf:
            raise ValueError(
                "VarianceReducedQ needs gamma < 1 or a horizon: its inner rate scales with "
                "1 / (1 - gamma) and would never decay; use QLearning or ModelBased"
            )
        return Backup(setup, other=True, memory=True)

    def _phase(self, done: int, horizon: float) -> tuple[bool, int, int]:
        """Whether the next iteration recentres, and how much of its phase is behind and ahead."""
        k: float = self.inner or 1 << (math.ceil(horizon - 1e-6) - 1).bit_length()
        n: float = self.recentring or 3 * k
        inner_growth = self.inner_growth or self.growth
        if self.growth == inner_growth == 1:
            done %= int(n + k)
        while done >= int(n) + int(k):
            done -= int(n) + int(k)
            n, k = n * self.growth, k * inner_growth
        if done < int(n):
            return True, done, int(n) - done
        return False, done - int(n), int(n) + int(k) - done

    def advance(self, backup: Backup, n: int) -> None:
        horizon = backup.model.effective_horizon
        recentring, behind, ahead = self._phase(backup.done, horizon)
        k = backup.upcoming(min(n, ahead))
        k -= backup.done - behind
        if recentring:
            if behind == 0 and backup.done:
                backup.memory[...] = backup.values(backup.q)
                backup.set_w(backup.memory)
                backup.other[...] = 0
            backup.run(FROZEN, np.divide(1, k, out=k), on_other=True)
        else:
            if behind == 0:
                backup.set_w(0.0)
            backup.run(CENTRED, RescaledLinear().rates(k, horizon))

    def estimate(self, backup: Backup) -> Floats:
        return backup.unpack(backup.q)
