"""Copies of a backup's tables that its kernel makes in passing, so that records need no pause."""

from ...kernels.arrays import NO_FLOATS, Floats, Ints, aligned_zeros
from ...kernels.structs import Marks
from ...models.model import Model
from ..engine import Snapshots
from .sweeper import BY_PAIR, Sweeper

AT_MOST = 2**16  # numbers in the copies of one chunk, so that they stay in the cache


class BackupSnapshots(Snapshots):
    """The kernel makes them in passing."""

    def __init__(self, sweeper: Sweeper, model: Model) -> None:
        self._sweeper, self.model = sweeper, model
        self._names = [name for name in BY_PAIR if name in sweeper.arrays]
        self.capacity = AT_MOST // (len(self._names) * sweeper.arrays["q"].size)
        self._kept = NO_FLOATS

    def marks(self, done: int, n: int) -> Marks:
        """For a chunk of n iterations."""
        self.begin(done + n)
        arrays = self._sweeper.arrays
        if len(self._kept) < len(self.times):
            self._kept = aligned_zeros(len(self.times), len(self._names), *arrays["q"].shape)
        return Marks(self.times - done, arrays["q"], arrays.get("other", NO_FLOATS), self._kept)

    @property
    def done(self) -> Ints:
        return self.times.reshape(-1, *[1] * (1 + len(self.model.shape)))

    def copy_of(self, name: str) -> Floats:
        sweeper, kept = self._sweeper, self._kept[: len(self.times), self._names.index(name)]
        layout, tables = sweeper.layout, kept.reshape(-1, *kept.shape[2:])
        every = layout.unpack(tables, len(tables) * (1 if layout.by_state else layout.lanes))
        return every.reshape(len(kept), -1, *self.model.shape)[:, : sweeper.replicates]
