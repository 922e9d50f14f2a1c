"""Drawing every pair's outcome ahead of the backup, a window of iterations at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from .._util.threads import Team
from ..kernels import Kernels
from ..kernels.arrays import MAX_LANES, NO_FLOATS, NO_INT32S, aligned_zeros
from ..kernels.structs import NARROW, Draws, DrawTable, Panels
from ..models.outcomes import starts
from ..models.table import MDP
from .draw_tables import NO_DRAW_TABLE
from .layout import Layout
from .streams import Streams

IN_CACHE = 2**17  # draws
AT_MOST = 2**24
NO_DRAWS = Draws(NO_INT32S, NO_FLOATS, 0)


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

    def forget_before(self, done: int) -> None:  # noqa: B027
        """Tells a drawer that keeps answers that these iterations will not be asked for again."""

    def chunk_size(self, done: int, wanted: int) -> int:
        """About `wanted` iterations, in a number that wastes no draws and idles no thread."""
        return whole_chunk(wanted)


class InKernel(Drawer):
    """Where lanes are replicates, the backup draws each outcome as it needs it."""

    def __init__(self, table: DrawTable) -> None:
        self.table = table

    def filled(self, chunk: Window, until: int, team: Team) -> Iterator[tuple[Draws, Window]]:
        yield NO_DRAWS, chunk

    def abreast(self, done: int, n: int, team: Team) -> Iterator[tuple[Draws, Window]]:
        raise TypeError("draws are stored only where lanes are states")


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


def _panels(table: DrawTable, layout: Layout, kernels: Kernels) -> Panels:
    placement, lanes = layout.placement, layout.lanes
    width = np.append(np.minimum(np.diff(table.start), NARROW + 1), 1).astype(np.uint8)
    by_lane = width[placement.pair].reshape(-1, lanes).T.copy()
    wide = by_lane > NARROW
    start = starts(np.where(wide, 1, by_lane).max(axis=0))
    entry = aligned_zeros(start[-1] * lanes).view(np.int64)
    reward = aligned_zeros(len(entry)) if len(table.reward) else NO_FLOATS
    panels = Panels(start, entry, reward, wide.max(axis=0))
    kernels.build_panels(table, placement, panels, lanes)
    return panels


class TableDrawer(Buffered):
    def __init__(
        self, model: MDP, table: DrawTable, layout: Layout, kernels: Kernels, streams: Streams
    ) -> None:
        super().__init__(layout, streams, with_rewards=len(table.reward) > 0)
        self._draw = kernels.draw
        self._held = range(0)  # the iterations that a single replicate's buffer holds
        panels = model.cached(("panels", layout.lanes), lambda: _panels(table, layout, kernels))
        self._inputs = table, panels, layout.placement, streams.seed, streams.increment

        # A window must be long enough to pay for reading each row, and should fit in the cache.
        width = len(table.cut) * layout.placement.repeats / model.n_pairs
        wanted = max(IN_CACHE // self.slots, min(512, int(4 * width)), 32)
        lines = min(wanted, 4096, AT_MOST // self.slots)
        self.lines = lines // MAX_LANES * MAX_LANES or max(lines, 1)

    def fill(self, draws: Draws, window: Window, team: Team) -> None:
        first, last, done, n, _ = window

        def share(lo: int, hi: int) -> None:
            scratch = np.empty(n + MAX_LANES, np.int64)
            self._draw(*self._inputs, draws, scratch, first, last, done, n, lo, hi)

        team.split(self.layout.placement.rows, self.slots * n * (last - first), share)

    def filled(self, chunk: Window, until: int, team: Team) -> Iterator[tuple[Draws, Window]]:
        if len(self.streams) > 1:
            yield from super().filled(chunk, until, team)
            return
        # A single replicate keeps its window from chunk to chunk, so short chunks cost no more.
        t, end = chunk.done, chunk.done + chunk.n
        while t < end:
            if t not in self._held:
                n, self._held = min(self.lines, max(until, end) - t), range(0)
                draws = self._borrow(n)
                self.fill(draws, Window(0, 1, t, n), team)
                self._spare, self._held = [draws], range(t, t + n)
            n = min(self._held.stop, end) - t
            yield self._spare[0], Window(0, 1, t, n, t - self._held.start)
            t += n
        # At the end of a run a large buffer is freed, so that the result can reuse its pages.
        if end == until and len(self._spare[0].target) >= AT_MOST // 2 and self.lines > 1:
            self._spare, self._held = [], range(0)
