"""Drawing every pair's outcome ahead of the backup, a window of iterations at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from .._util.threads import Team
from ..kernels.arrays import (
    MAX_LANES,
    NO_FLOATS,
    NO_INT32S,
    NO_INTS,
    aligned_zeros,
)
from ..kernels.structs import Draws, DrawTable, Window
from .layout import Layout
from .streams import Streams

NO_DRAW_TABLE = DrawTable(NO_INTS, NO_INTS, NO_INT32S, 0, NO_INT32S, NO_FLOATS)
MOST_DRAWS = 2**24  # draws in a buffer; a limit that is used in choosing the length of a window


def whole_chunk(wanted: int) -> int:
    """Rounds `wanted` iterations down to a multiple of the widest vector, if it exceeds one."""
    return wanted - wanted % MAX_LANES if wanted > MAX_LANES else wanted


class Drawer(ABC):
    """Supplies the backup with an outcome of every pair in each iteration."""

    table = NO_DRAW_TABLE  # for a kernel that draws by itself
    cost = 1  # of a sample, in updates

    has_terminated = False  # whether a simulator has ended an episode in any draw

    @abstractmethod
    def filled(self, chunk: Window, until: int, team: Team) -> Iterator[tuple[Draws, Window]]:
        """Yields windows that cover a chunk. Each one's draws are valid until the next is yielded.

        The run will go on to iteration `until`, so a drawer may draw that far ahead.
        """

    @abstractmethod
    def abreast(self, done: int, n: int, team: Team) -> Iterator[tuple[Draws, Window]]:
        """Like `filled`, but every window holds all the replicates."""

    def in_kernel(self) -> "Drawer":
        """A drawer that has the backup kernel make the same draws. It needs narrow table rows."""
        raise NotImplementedError

    def forget_before(self, done: int) -> None:  # noqa: B027
        """Lets a drawer drop any answers that it has kept for the first `done` iterations."""

    def chunk_size(self, done: int, wanted: int) -> int:
        """About `wanted` iterations, in a number that wastes no draws and idles no thread."""
        return whole_chunk(wanted)


class Buffered(Drawer):
    """A drawer that stores its draws in buffers. Lanes are states, so a group is one replicate."""

    lines: int  # in a full buffer
    _least = 1  # the fewest iterations that `abreast` aims to put in a window

    def __init__(self, layout: Layout, streams: Streams, with_rewards: bool) -> None:
        self.layout, self.streams, self.with_rewards = layout, streams, with_rewards
        self.slots = layout.cells * layout.lanes
        # A long line of draws takes an odd number of cache lines, so that one pair's draws in
        # successive lines fall in different cache sets and do not evict one another.
        self.pitch = (-(-self.slots // 16) | 1) * 16 if self.slots > 64 else self.slots
        self._spare: list[Draws] = []

    @abstractmethod
    def fill(self, draws: Draws, window: Window, team: Team) -> None: ...

    def lengthen(self, iterations: int) -> None:
        """Lets later windows hold this many iterations."""
        self.lines, self._least = max(self.lines, iterations), max(self._least, iterations)

    def _borrow(self, lines: int) -> Draws:
        """A buffer for one thread. It reuses one from `_spare` if it can, as new pages are slow."""
        size = lines * self.pitch
        with suppress(IndexError):
            if len((draws := self._spare.pop()).target) >= size:
                return draws
        reward = aligned_zeros(size) if self.with_rewards else NO_FLOATS
        return Draws(aligned_zeros(size // 2).view(np.int32), reward, self.pitch)

    def filled(self, chunk: Window, until: int, team: Team) -> Iterator[tuple[Draws, Window]]:
        first, last, done, n, _ = chunk
        draws, length = self._borrow(min(n * (last - first), self.lines)), min(n, self.lines)
        together = self.lines // length
        for group in range(first, last, together):
            for t in range(done, done + n, length):
                window = Window(group, min(group + together, last), t, min(length, done + n - t), 0)
                self.fill(draws, window, team)
                yield draws, window
        self._spare.append(draws)

    def abreast(self, done: int, n: int, team: Team) -> Iterator[tuple[Draws, Window]]:
        replicates, end = len(self.streams), done + n
        wanted = max(
            self.lines // replicates,
            min(MAX_LANES, MOST_DRAWS // self.slots // replicates),
            self._least,
        )
        while done < end:
            window = Window(0, replicates, done, min(self.chunk_size(done, wanted), end - done), 0)
            draws = self._borrow(replicates * window.n)
            self.fill(draws, window, team)
            yield draws, window
            self._spare.append(draws)
            done += window.n
