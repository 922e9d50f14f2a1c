"""Drawing every pair's outcome ahead of the backup, a window of iterations at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from .._util.threads import Team
from ..kernels import Kernels
from ..kernels.arrays import MAX_LANES, NO_FLOATS, NO_INT32S, aligned_zeros
from ..kernels.structs import PASS, Draws, DrawTable
from ..models.table import MDP
from .draw_tables import NO_DRAW_TABLE
from .layout import Layout
from .panels import panels_of
from .streams import Streams

IN_CACHE = 2**17  # draws
AT_MOST = 2**24
PIPELINED = 2**20  # draws in a window that goes from one thread to another
LEAST_WINDOWS = 2  # of that size, for the handing over to pay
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

    def in_kernel(self) -> "Drawer":
        """One that leaves the same draws to the backup. Only a table's narrow rows allow that."""
        raise NotImplementedError

    def forget_before(self, done: int) -> None:  # noqa: B027
        """Tells a drawer that keeps answers that these iterations will not be asked for again."""

    def chunk_size(self, done: int, wanted: int) -> int:
        """About `wanted` iterations, in a number that wastes no draws and idles no thread."""
        return whole_chunk(wanted)


class InKernel(Drawer):
    """The backup draws outcomes as it needs them: where lanes are replicates, or all states."""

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


class TableDrawer(Buffered):
    def __init__(
        self, model: MDP, table: DrawTable, layout: Layout, kernels: Kernels, streams: Streams
    ) -> None:
        super().__init__(layout, streams, with_rewards=len(table.reward) > 0)
        self._draw = kernels.draw
        self._held = range(0)  # the iterations that a single replicate's buffer holds
        self._ahead: tuple[range, Callable[[], None] | None] = range(0), None  # those being drawn
        panels = model.cached(("panels", layout.lanes), lambda: panels_of(table, layout))
        self._inputs = table, panels, layout.placement, streams.seed, streams.increment

        # A window must be long enough to pay for reading each row, and should fit in the cache.
        width = len(table.cut) * layout.placement.repeats / model.n_pairs
        wanted = max(IN_CACHE // self.slots, min(512, int(4 * width)), 32)
        lines = min(wanted, 4096, AT_MOST // self.slots)
        self.lines = lines // MAX_LANES * MAX_LANES or max(lines, 1)

    def in_kernel(self) -> Drawer:
        panels = self._inputs[1]
        return InKernel(DrawTable(panels.start, NO_INT32S, panels.entry, panels.reward))

    def _draw_rows(self, draws: Draws, window: Window, lo: int, hi: int) -> None:
        scratch = (np.empty(window.n + PASS * MAX_LANES, kind) for kind in (np.int64, np.int32))
        self._draw(*self._inputs, draws, *scratch, *window[:4], lo, hi)

    def fill(self, draws: Draws, window: Window, team: Team) -> None:
        work = self.slots * window.n * (window.last_group - window.first_group)
        team.split(self.layout.placement.rows, work, partial(self._draw_rows, draws, window))

    def _hold(self, t: int, until: int, team: Team) -> None:
        """Puts a single replicate's next window into `_spare[0]`.

        While the caller applies it, other threads draw the one after, unless they are needed for
        the sweeps themselves.
        """
        (ahead, finish), self._ahead, self._held = self._ahead, (range(0), None), range(0)
        if finish:
            finish()
        if finish and t in ahead:
            self._spare.reverse()
        else:
            ahead = range(t, min(t + self.lines, until))
            draws = self._borrow(len(ahead))
            self.fill(draws, Window(0, 1, t, len(ahead)), team)
            self._spare = [draws]
        self._held, left = ahead, until - ahead.stop
        if team.worth(self.slots * left // LEAST_WINDOWS) > team.worth(self.slots):
            n = min(left, max(self.lines, whole_chunk(PIPELINED // self.slots)))
            held = self._spare.pop(0)
            draws = self._borrow(n)
            job = partial(self._draw_rows, draws, Window(0, 1, ahead.stop, n))
            self._spare = [held, draws]
            self._ahead = (
                range(ahead.stop, ahead.stop + n),
                team.start(self.layout.placement.rows, job),
            )

    def filled(self, chunk: Window, until: int, team: Team) -> Iterator[tuple[Draws, Window]]:
        if len(self.streams) > 1:
            yield from super().filled(chunk, until, team)
            return
        # A single replicate keeps its window from chunk to chunk, so short chunks cost no more.
        t, end = chunk.done, chunk.done + chunk.n
        while t < end:
            if t not in self._held:
                self._hold(t, max(until, end), team)
            n = min(self._held.stop, end) - t
            yield self._spare[0], Window(0, 1, t, n, t - self._held.start)
            t += n
        # At the end of a run a large buffer is freed, so that the result can reuse its pages.
        size = len(self._spare[0].target)
        large = size > self.lines * self.pitch or (size >= AT_MOST // 2 and self.lines > 1)
        if end == until and (large or len(self._spare) > 1) and not self._ahead[1]:
            self._spare, self._held = [], range(0)
