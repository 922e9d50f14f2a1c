"""What records and results read of some agents: as they are, or as they were at several times."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...kernels.arrays import Flags, Floats, Ints
from ...kernels.trajectory_structs import Replicate, Walker
from ..engine import Snapshots
from .agents import AgentArrays

AT_MOST = 2**17  # numbers in the copies of one chunk


class Standing:
    """`mask` marks a table's available pairs."""

    def __init__(self, mask: Flags, agents: AgentArrays) -> None:
        # Each part has a row for each replicate. NumPy copies plain words faster than records.
        self._mask, struct = mask, agents.struct
        records = (a.view(np.int64).reshape(len(agents.steps), -1) for a in struct[-2:])
        self._parts = [agents.estimate, struct.tables.visits, *records]

    def _spread_out(self, by_pair: Any, missing: Any) -> Any:
        if by_pair.shape[1] == self._mask.size:
            return by_pair.reshape(-1, *self._mask.shape).copy()
        shaped = np.full((len(by_pair), *self._mask.shape), missing, by_pair.dtype)
        shaped[:, self._mask] = by_pair
        return shaped

    def tables(self) -> Floats:
        return self._spread_out(self._parts[0], -np.inf)

    def visits(self) -> Ints:
        return self._spread_out(self._parts[1], 0)

    def statistics(self) -> dict[str, Any]:
        """Each one's steps and what they earned, and the same of its finished episodes."""
        replicates = self._parts[2].view(Replicate.dtype())[:, 0]
        walkers = self._parts[3].view(Walker.dtype())
        earned = walkers["total_return"].sum(axis=1)
        return {
            "steps": replicates["steps"].copy(),
            "rewards": earned + walkers["episode_return"].sum(axis=1),
            "episodes": replicates["finished"].copy(),
            "lengths": replicates["finished_steps"].copy(),
            "earned": earned,
        }


class TrajectorySnapshots(Standing, Snapshots):
    """The engine pauses its kernel to make them."""

    def __init__(self, mask: Flags, agents: AgentArrays) -> None:
        super().__init__(mask, agents)
        self._live = self._parts
        self.capacity = AT_MOST // sum(part.size for part in self._live)
        self._kept = [np.empty((self.capacity, *part.shape), part.dtype) for part in self._live]

    def pauses(self, done: int, until: int) -> list[int]:
        times = self.begin(until)
        self._parts = [kept[: len(times)].reshape(-1, *kept.shape[2:]) for kept in self._kept]
        return times.tolist()

    def on_pause(self, lo: int, hi: int) -> Callable[[int], None]:
        pairs = [
            (kept[:, lo:hi], live[lo:hi]) for kept, live in zip(self._kept, self._live, strict=True)
        ]

        def copy(k: int) -> None:
            for kept, live in pairs:
                kept[k] = live

        return copy
