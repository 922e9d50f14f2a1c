"""Drawing every pair's outcome ahead of the backup, a window of iterations at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from .._util.threads import Team
from ..kernels.arrays import (
    MAX_LANES,
    NO_FLOATS,
    NO_INT32S,
    NO_INTS,
    aligned_zeros,
)
from ..kernels.structs import Draws, DrawTable
from .layout import Layout
from .streams import Streams

NO_DRAW_TABLE = DrawTable(NO_INTS, NO_INT32S, NO_INTS, NO_FLOATS)


AT_MOST = 2**24


class Window(NamedTuple):
    """Some iterations of some groups. Its draws hold a line for each, group after group."""

    first_group: int
    last_group: int
    done: int  # the iterations before it
    n: int
    line: int = 0  # where it begins in the draws


def whole_chunk(wanted: int) -> int:
    """About `wanted` iterations, in whole vectors."""
    return wanted - wanted % MAX_LANES if wanted > MAX_LANES else wanted


class Drawer(ABC):
    table = NO_DRAW_TABLE  # for a kernel that draws by itself
    cost = 1  # of a sample, in updates

    has_terminated = False  # whether a simulator has ended an episode in any draw

    @abstractmethod
    def filled(self, chunk: Window, until: int, team: Team) -> Iterator[tuple[Draws, Window]]:
        """Windows that cover a chunk, each with draws that last until the next is asked for.

        The run goes on to iteration `until`, so it pays to draw that far ahead.
        """

    @abstractmethod
    def abreast(self, done: int, n: int, team: Team) -> Iterator[tuple[Draws, Window]]:
        """The same, but every window holds all the replicates."""

    def in_kernel(self) -> "Drawer":
        """One that leaves the same draws to the backup. Only a table's narrow rows allow that."""
        raise NotImplementedError

    def forget_before(self, done: int) -> None:  # noqa: B027
        """Tells a drawer that keeps answers that these iterations will not be asked for again."""

    def chunk_size(self, done: int, wanted: int) -> int:
        """About `wanted` iterations, in a number that wastes no draws and idles no thread."""
        return whole_chunk(wanted)


class Buffered(Drawer):
    """Where lanes are states, draws go into buffers, and a group is a replicate."""

    lines: int  # in a full buffer
    _least = 1  # iterations in a window that holds every replicate

    def __init__(self, layout: Layout, streams: Streams, with_rewards: bool) -> None:
        self.layout, self.streams, self.with_rewards = layout, streams, with_rewards
        self.slots = layout.cells * layout.lanes
        # An odd number of cache lines, so that a column spreads over every set of the cache.
        self.pitch = (-(-self.slots // 16) | 1) * 16 if self.slots > 64 else self.slots
        self._spare: list[Draws] = []

    @abstractmethod
    def fill(self, draws: Draws, window: Window, team: Team) -> None: ...

    def lengthen(self, iterations: int) -> None:
        """Lets later windows hold this many iterations."""
        self.lines, self._least = max(self.lines, iterations), max(self._least, iterations)

    def _borrow(self, lines: int) -> Draws:
        """A buffer for one thread. Those put back in `_spare` are reused, as new pages are slow."""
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
                window = Window(group, min(group + together, last), t, min(length, done + n - t))
                self.fill(draws, window, team)
                yield draws, window
        self._spare.append(draws)

    def abreast(self, done: int, n: int, team: Team) -> Iterator[tuple[Draws, Window]]:
        replicates, end = len(self.streams), done + n
        wanted = max(
            self.lines // replicates,
            min(MAX_LANES, AT_MOST // self.slots // replicates),
            self._least,
        )
        while done < end:
            window = Window(0, replicates, done, min(self.chunk_size(done, wanted), end - done))
            draws = self._borrow(replicates * window.n)
            self.fill(draws, window, team)
            yield draws, window
            self._spare.append(draws)
            done += window.n
