"""Q-learning's backup, with a measure of how fast its values drift."""

from typing import Any

import numpy as np

from ..._util.undo import Undo, remember
from ...kernels.arrays import Floats
from ...kernels.structs import GREEDY
from ..engine import Setup
from .backup import Backup


class DriftingBackup(Backup):
    """It keeps the values at the last two powers of two: in `memory`, and before that in `other`.

    So drift is measured over the latest half to three quarters of the run, wherever that stops.
    Time is counted as the value that the same rates would have given to a reward of 1 a step.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, other=True, memory=True)
        self.other = self.v[..., None] + np.zeros(self.model.n_actions)
        self._now, self._times = np.zeros(1), np.zeros(2)  # of `memory`, and of `other`
        self._table_ends = bool(setup.sampler.table and setup.sampler.table.outcomes.terminates)
        self._elapse = self.kernels.elapse

    @property
    def has_terminated(self) -> bool:
        return self._table_ends or self._sweeper.drawer.has_terminated

    @property
    def until_next_mark(self) -> int:
        return (1 << self.done.bit_length()) - self.done

    @property
    def steps_left(self) -> float:
        """With a discount, how much longer the drift would go on at its present rate."""
        return float(self.model.effective_horizon - self._now[0])

    def drift_on(self, rate: Floats) -> None:
        """One iteration for each rate, up to the next mark at most."""
        self.run(GREEDY, rate)
        self._elapse(rate, 1 - self.model.gamma, self._now)
        if self.done & (self.done - 1) == 0:
            self.other = self.copy_of("memory")[..., None] + np.zeros(self.model.n_actions)
            self.memory = self.v
            self._times[:] = self._now[0], self._times[0]

    def drift(self) -> Floats:
        """By replicate and state, the reward per step that explains the latest change in value."""
        elapsed, change = self._now[0] - self._times[1], self.v - self.values(self.copy_of("other"))
        return change / elapsed if elapsed > 1e-9 * self._now[0] else np.zeros_like(change)

    def mark(self) -> Undo:
        undo_tables, undo_times = super().mark(), remember([self._now, self._times])

        def undo() -> None:
            undo_tables()
            undo_times()

        return undo

    def export(self) -> dict[str, Any]:
        return super().export() | {"now": self._now, "times": self._times}

    def restore(self, arrays: dict[str, Any]) -> None:
        super().restore(arrays)
        self._now[:], self._times[:] = arrays["now"], arrays["times"]
