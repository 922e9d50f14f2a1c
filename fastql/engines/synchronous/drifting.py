"""Q-learning's backup, with a measure of how fast its values drift."""

from typing import Any

import numpy as np

from ..._util.undo import Undo, remember
from ...kernels.arrays import Floats
from ...kernels.structs import GREEDY
from ..engine import Setup
from .backup import Backup


class DriftingBackup(Backup):
    """It keeps gamma * V, which the kernel has at hand, from the last two powers of two.

    So drift is measured over the latest half to three quarters of the run, wherever that stops.
    Time is counted as the value that the same rates would have given to a reward of 1 a step.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._sweeper.arrays.update(newer=self._w.copy(), older=self._w.copy())
        self._now, self._times = np.zeros(1), np.zeros(2)  # of those two
        self._table_ends = bool(setup.sampler.table and setup.sampler.table.outcomes.terminates)
        self._elapse = self.kernels.elapse

    @property
    def _w(self) -> Floats:
        return self._sweeper.w[:, self.done % 2, None]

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
            arrays = self._sweeper.arrays
            arrays["older"][...], arrays["newer"][...] = arrays["newer"], self._w
            self._times[:] = self._now[0], self._times[0]

    def drift(self) -> Floats:
        """By replicate and state, the reward per step that explains the latest change in value."""
        moved = self._sweeper.layout.unpack_values(
            self._w - self._sweeper.arrays["older"], self.replicates
        )
        elapsed, change = self._now[0] - self._times[1], moved[:, 0] / (self.model.gamma or 1)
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
