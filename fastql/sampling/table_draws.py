"""The forms of a table from which kernels draw, and the drawers that use them."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from .. import kernels
from .._util.threads import Team
from ..kernels import Kernels
from ..kernels.arrays import (
    MAX_LANES,
    NO_FLAGS,
    NO_FLOATS,
    NO_INT32S,
    NO_INTS,
    Flags,
    Floats,
    Int32s,
    Ints,
    aligned_zeros,
)
from ..kernels.structs import PIECE, Draws, DrawTable, Window
from ..models.outcomes import starts
from ..models.table import MDP
from .drawers import MOST_DRAWS, NO_DRAW_TABLE, Buffered, Drawer, whole_chunk
from .layout import Layout
from .streams import NARROW, Streams, widest_narrow

MOST_PADDING = 2.5  # the most by which `evened` may multiply the number of entries
IN_CACHE = 2**18  # the number of draws that are taken to fit in the cache
PIPELINED = 2**20  # the size of a window that other threads fill in advance, in draws
# Filling windows in advance pays only if the rest of the run makes this many, each of which is
# enough work for another thread.
LEAST_WINDOWS = 2
NO_DRAWS = Draws(NO_INT32S, NO_FLOATS, 0)


def draw_table(
    start: Ints, p: Floats, label: Int32s, target: Int32s = NO_INT32S, reward: Floats = NO_FLOATS
) -> DrawTable:
    """Builds a table. Empty rows are left out, so rows are numbered like the available pairs."""
    width = np.diff(start)
    start, narrow = start[np.append(width > 0, True)], widest_narrow(width[width > 0])
    table = DrawTable(start, np.empty(len(p), np.int64), label, narrow, target, reward)
    kernels.nearest().build_entries(table, p, *np.empty((2, width.max()), np.int64))
    return table


def evened(table: DrawTable) -> tuple[Ints, int]:
    """The entries, with all rows padded to one width by repeating their last, and that width.

    A few more comparisons cost less than a mispredicted branch on the width. If a row is wide, or
    there would be too much padding, there are no entries and the width is 0.
    """
    width = np.diff(table.start)
    if (widest := int(width.max())) > NARROW or widest > MOST_PADDING * width.mean():
        return NO_INTS, 0
    if widest == width.min():
        return table.entry, widest
    within = np.minimum(np.arange(widest), width[:, None] - 1)
    return table.entry[table.start[:-1, None] + within], widest


def choice_table(weights: Floats, labels: Ints) -> DrawTable:
    """A table whose row i draws `labels[i, j]` with probability `weights[i, j]`."""
    possible = weights > 0
    chosen = labels[possible].astype(np.int32)
    return draw_table(starts(possible.sum(axis=1)), weights[possible], chosen)


def panels_of(table: DrawTable, layout: Layout) -> tuple[DrawTable, Flags]:
    """The panels of the narrow rows, and by row of the layout, whether it has a wide lane too."""
    if table.narrow == 1:
        return NO_DRAW_TABLE, NO_FLAGS
    placement, lanes = layout.placement, layout.lanes
    width = np.append(np.minimum(np.diff(table.start), NARROW + 1), 1).astype(np.uint8)
    by_lane = width[placement.pair].reshape(-1, lanes).T.copy()
    wide = by_lane > NARROW
    start = starts(np.where(wide, 1, by_lane).max(axis=0))
    entry = aligned_zeros(start[-1] * lanes).view(np.int64)
    reward = aligned_zeros(len(entry)) if len(table.reward) else NO_FLOATS
    panels = DrawTable(start, entry, NO_INT32S, NARROW, NO_INT32S, reward)
    kernels.nearest().build_panels(table, placement, panels, lanes)
    return panels, wide.max(axis=0)


class InKernel(Drawer):
    """Stores no draws, since the backup kernel makes each one as it needs it.

    It serves where lanes are replicates, or where all the states fit in one vector.
    """

    def __init__(self, table: DrawTable) -> None:
        self.table = table

    def filled(self, chunk: Window, until: int, team: Team) -> Iterator[tuple[Draws, Window]]:
        yield NO_DRAWS, chunk

    def abreast(self, done: int, n: int, team: Team) -> Iterator[tuple[Draws, Window]]:
        raise TypeError("draws are stored only where lanes are states")


class TableDrawer(Buffered):
    def __init__(
        self, model: MDP, table: DrawTable, layout: Layout, kernels: Kernels, streams: Streams
    ) -> None:
        super().__init__(layout, streams, with_rewards=len(table.reward) > 0)
        self._draw = kernels.draw
        self._held = range(0)  # the iterations that a single replicate's buffer holds
        # The iterations that other threads are drawing, and a function that finishes them.
        self._ahead: tuple[range, Callable[[], None] | None] = range(0), None
        panels = model.cached(("panels", layout.lanes), lambda: panels_of(table, layout))
        self._inputs = table, *panels, layout.placement, streams.seed, streams.increment

        # A window should be long enough to amortise reading each row of the table, and short enough
        # to fit in the cache.
        width = len(table.entry) * layout.placement.repeats / model.n_pairs
        wanted = max(IN_CACHE // self.slots, min(512, int(4 * width)), 32)
        lines = min(wanted, MOST_DRAWS // self.slots)
        self.lines = lines // MAX_LANES * MAX_LANES or max(lines, 1)

    def in_kernel(self) -> Drawer:
        return InKernel(self._inputs[1])

    def _draw_rows(self, draws: Draws, window: Window, lo: int, hi: int) -> None:
        scratch = np.empty((2, PIECE * MAX_LANES), np.int64)
        self._draw(*self._inputs, draws, *scratch, window, lo, hi)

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
            self.fill(draws, Window(0, 1, t, len(ahead), 0), team)
            self._spare = [draws]
        self._held, left = ahead, until - ahead.stop
        if team.worth(self.slots * left // LEAST_WINDOWS) > team.worth(self.slots):
            n = min(left, max(self.lines, whole_chunk(PIPELINED // self.slots)))
            held = self._spare.pop(0)
            draws = self._borrow(n)
            job = partial(self._draw_rows, draws, Window(0, 1, ahead.stop, n, 0))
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
        large = size > self.lines * self.pitch or (size >= MOST_DRAWS // 2 and self.lines > 1)
        if end == until and (large or len(self._spare) > 1) and not self._ahead[1]:
            self._spare, self._held = [], range(0)
