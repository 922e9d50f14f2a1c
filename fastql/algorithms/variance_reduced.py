"""Variance-reduced Q-learning: Wainwright (2019)."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from .._util import checks
from ..engines.backup import Backup
from ..engines.engine import Setup
from ..kernels.arrays import Floats
from ..kernels.structs import CENTRED, FROZEN, GREEDY
from ..models.criterion import Kind
from .algorithm import Algorithm
from .schedules import RescaledLinear


class Task(Enum):
    WARM_UP = auto()  # plain Q-learning
    RECENTRE = auto()  # B becomes the mean backup of Vbar
    INNER = auto()  # Q is updated from B and backups of V - Vbar
    CARRY_OVER = auto()  # B gains the mean backup of V - Vbar, so that it suits the next Vbar


class Phase(NamedTuple):
    task: Task
    start: int  # the iterations before it
    length: int
    averaged: int = 0  # how many backups are already averaged in B


def _warm_up(horizon: float) -> int:
    """The number of plain Q-learning iterations before the first epoch.

    During them the error falls so fast that a pause to recentre would leave the run far behind.
    """
    return max(math.ceil(8 * horizon - 1e-6), 1024)


def _default_phase(done: int, horizon: float) -> Phase:
    """The phase of the next iteration under the default settings.

    Each task's share of an epoch was tuned by measuring the worst ratio of the error to
    `QLearning`'s, over all points at which a run might stop.
    """
    start = warm_up = _warm_up(horizon)
    if done < warm_up:
        return Phase(Task.WARM_UP, 0, warm_up)
    averaged = 0
    while True:
        epoch = warm_up / 4 + (start - warm_up) / 2
        for task, share in (Task.RECENTRE, 0.75), (Task.INNER, 0.2), (Task.CARRY_OVER, 0.05):
            length = math.ceil(share * epoch)
            if done < start + length:
                return Phase(task, start, length, averaged)
            start += length
            averaged += length if task is Task.RECENTRE else 0


@dataclass(frozen=True)
class VarianceReducedQ(Algorithm, snapshots=True):
    """Epochs of two phases, each iteration of which takes one sample a pair.

    Recentring fixes Vbar, the current values, and averages N backups of it into B. The inner phase
    takes K steps of Q <- Q + (B + gamma * (V - Vbar)[s'] - Q) / (1 + k / H), whose noise shrinks
    with V - Vbar.

    With no settings, the estimate is good wherever the run stops. It begins as Q-learning, its
    epochs grow, and B keeps the samples of earlier epochs. With any setting, the epochs are
    Wainwright's: Q moves only in inner phases, so stop at the end of one.

    Args:
        recentring: N in the first epoch. It is 3 K if left out.
        inner: K in the first epoch. It is the first power of two from H on if left out.
        growth: The factor by which N grows each epoch. It is 2 if left out; Wainwright's is 4.
        inner_growth: The same for K. It is `growth` if left out; Wainwright's is 1.
    """

    recentring: int | None = None
    inner: int | None = None
    growth: float | None = None
    inner_growth: float | None = None

    learns_averages = False

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        for name, value in ({"growth": 2} | given if given else {}).items():
            check = checks.real if name.endswith("growth") else checks.count
            object.__setattr__(self, name, check(name, value, 1))

    def begin(self, setup: Setup) -> Backup:
        if setup.model.criterion.kind is Kind.TOTAL:
            raise ValueError(
                "VarianceReducedQ needs gamma < 1 or a horizon: its inner rate scales with "
                "1 / (1 - gamma) and would never decay; use ModelBased()"
            )
        return Backup(setup, other=True, memory=True)

    def _phase(self, done: int, horizon: float) -> Phase:
        """The phase that the next iteration belongs to."""
        if self.growth is None:
            return _default_phase(done, horizon)
        k: float = self.inner or 1 << (math.ceil(horizon - 1e-6) - 1).bit_length()
        n: float = self.recentring or 3 * k
        inner_growth = self.inner_growth or self.growth
        start = done - done % int(n + k) if self.growth == inner_growth == 1 else 0
        while done >= start + int(n) + int(k):
            start += int(n) + int(k)
            n, k = n * self.growth, k * inner_growth
        if done < start + int(n):
            return Phase(Task.RECENTRE, start, int(n))
        return Phase(Task.INNER, start + int(n), int(k))

    def advance(self, backup: Backup, n: int) -> None:
        horizon = backup.model.effective_horizon
        task, start, length, averaged = self._phase(backup.done, horizon)
        begins = backup.done == start
        k = backup.upcoming(min(n, start + length - backup.done))
        k -= start - (averaged if task is Task.RECENTRE else 0)
        if task is Task.WARM_UP:
            # From iteration 8 H on, the rate falls half as fast. That gains a lead on `QLearning`
            # before recentring first pauses the updates of Q.
            k = np.minimum(k, 4 * horizon + k / 2, out=k)
            backup.run(GREEDY, RescaledLinear().rates(k, horizon))
        elif task is Task.RECENTRE:
            if begins and start:
                backup.memory = v = backup.v
                backup.set_w(v)
                if not averaged:
                    backup.other = 0
            backup.run(FROZEN, np.divide(1, k, out=k), on_other=True)
        elif task is Task.INNER:
            if begins:
                backup.set_w(0.0)
            rate = RescaledLinear().rates(k, horizon)
            if self.growth is None:  # cap the rate, as an early B is too noisy to follow fully
                np.minimum(rate, 4 * horizon / _warm_up(horizon), out=rate)
            backup.run(CENTRED, rate)
        else:
            if begins:
                backup.set_w(backup.v - backup.copy_of("memory"))
            k[:] = 1 / length
            backup.run(CENTRED, k, on_other=True)

    def estimate(self, backup: Backup) -> Floats:
        """Before the first inner phase, B is the only table that has seen a sample."""
        first = self._phase(0, backup.model.effective_horizon)
        untouched = first.task is Task.RECENTRE and 0 < np.max(backup.done) <= first.length
        return backup.copy_of("other" if untouched else "q")
