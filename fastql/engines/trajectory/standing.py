"""What records and results read of some agents: as they are, or as they were at several times."""

from typing import Any

import numpy as np

from ...kernels import trajectory_structs as entry
from ...kernels.arrays import Flags, Floats, Ints
from .agents import AgentArrays

AT_MOST = 2**17  # numbers in the copies of one chunk


def _parts(agents: AgentArrays) -> list[Any]:
    struct = agents.struct
    earned = struct.earned.reshape(len(struct.counts), -1, entry.SPACING)
    return [agents.estimate, struct.tables.visits, struct.counts, earned]


class Standing:
    """Each array has a row for each replicate. `mask` marks a table's available pairs."""

    def __init__(self, mask: Flags, parts: list[Any]) -> None:
        self._mask, (self._q, self._visits, self._counts, self._earned) = mask, parts

    @classmethod
    def of(cls, mask: Flags, agents: AgentArrays) -> "Standing":
        return cls(mask, _parts(agents))

    def _spread_out(self, by_pair: Any, missing: Any) -> Any:
        if by_pair.shape[1] == self._mask.size:
            return by_pair.reshape(-1, *self._mask.shape).copy()
        shaped = np.full((len(by_pair), *self._mask.shape), missing, by_pair.dtype)
        shaped[:, self._mask] = by_pair
        return shaped

    def tables(self) -> Floats:
        return self._spread_out(self._q, -np.inf)

    def visits(self) -> Ints:
        return self._spread_out(self._visits, 0)

    def statistics(self) -> dict[str, Any]:
        """Each one's steps and what they earned, and the same of its finished episodes."""
        counts, earned = self._counts, self._earned[..., : entry.TOTAL_RETURN + 1].sum(axis=1)
        return {
            "steps": counts[:, entry.STEPS].copy(),
            "rewards": earned[:, entry.TOTAL_RETURN] + earned[:, entry.EPISODE_RETURN],
            "episodes": counts[:, entry.FINISHED_EPISODES].copy(),
            "lengths": counts[:, entry.FINISHED_STEPS].copy(),
            "earned": earned[:, entry.TOTAL_RETURN],
        }


class TrajectorySnapshots(Standing):
    """Stands in for the engine, with the rows of one time after those of another."""

    def __init__(self, mask: Flags, agents: AgentArrays) -> None:
        self._mask, self._live = mask, _parts(agents)
        self.capacity = AT_MOST // sum(part.size for part in self._live)
        self._kept = [np.empty((self.capacity, *part.shape), part.dtype) for part in self._live]
        self.times: Ints = np.empty(0, np.int64)  # the steps after which copies are wanted

    def begin(self, until: int) -> list[int]:
        """The times in a chunk. It may be shorter than was planned, so later ones lapse."""
        self.times = self.times[self.times <= until]
        rows = [kept[: len(self.times)].reshape(-1, *kept.shape[2:]) for kept in self._kept]
        super().__init__(self._mask, rows)
        return self.times.tolist()

    def copies(self, lo: int, hi: int) -> list[tuple[Any, Any]]:
        """For some replicates, each array's copies by time, and the array itself."""
        return [
            (kept[:, lo:hi], live[lo:hi]) for kept, live in zip(self._kept, self._live, strict=True)
        ]
