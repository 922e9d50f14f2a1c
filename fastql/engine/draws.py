"""Drawing outcomes ahead of the backup, a window of iterations at a time."""

from collections.abc import Iterator

import numpy as np

from .._threads import Team
from ..kernels import Kernels
from ..kernels.arrays import NO_FLOATS, aligned_zeros
from ..kernels.structs import NARROW, Draws, Panels, Tables
from ..models.mdp import MDP
from ..models.outcomes import starts
from .base import MAX_LANES
from .layout import Layout

IN_CACHE = 2**17  # draws
AT_MOST = 2**24


class Source:
    """Fills `Draws`. A line is one iteration of one replicate."""

    lines: int  # in a full window
    varying: bool  # whether draws carry rewards
    cost = 1  # of a sample, in updates

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.slots = layout.cells * layout.lanes
        # An odd number of cache lines, so that a column spreads over every set of the cache.
        self.pitch = (-(-self.slots // 16) | 1) * 16 if self.slots > 64 else self.slots
        self._spare: list[Draws] = []

    def allocate(self, lines: int) -> Draws:
        size = lines * self.pitch
        reward = aligned_zeros(size) if self.varying else NO_FLOATS
        target = aligned_zeros(size // 2).view(np.int32)
        return Draws(target, reward, self.pitch)

    def borrow(self, lines: int) -> Draws:
        """A buffer for one thread. Those given back are used again, as new pages are costly."""
        lines = min(lines, self.lines)
        try:
            draws = self._spare.pop()
        except IndexError:
            return self.allocate(lines)
        return draws if len(draws.target) >= lines * self.pitch else self.allocate(lines)

    def give_back(self, draws: Draws) -> None:
        self._spare.append(draws)

    def windows(self, first: int, last: int, done: int, n: int) -> Iterator[tuple[int, ...]]:
        """(first replicate, last replicate, first iteration, iterations), covering a chunk."""
        length = min(n, self.lines)
        together = self.lines // length
        for replicate in range(first, last, together):
            for t in range(done, done + n, length):
                yield replicate, min(replicate + together, last), t, min(length, done + n - t)

    def fill(self, draws: Draws, window: tuple[int, ...], team: Team) -> None:
        raise NotImplementedError


def _panels(model: MDP, layout: Layout, kernels: Kernels) -> Panels:
    sampler, grid, lanes = model._outcomes.sampler, layout.grid, layout.lanes
    width = np.append(np.minimum(np.diff(sampler.start), NARROW + 1), 1).astype(np.uint8)
    by_lane = width[grid.pair].reshape(-1, lanes).T.copy()
    wide = by_lane > NARROW
    start = starts(np.where(wide, 1, by_lane).max(axis=0))
    entry = aligned_zeros(start[-1] * lanes).view(np.int64)
    reward = aligned_zeros(len(entry)) if len(sampler.reward) else NO_FLOATS
    panels = Panels(start, entry, reward, wide.max(axis=0))
    kernels.build_panels(sampler, grid, panels, lanes)
    return panels


class TableSource(Source):
    def __init__(self, model: MDP, layout: Layout, kernels: Kernels, tables: Tables) -> None:
        super().__init__(layout)
        outcomes = model._outcomes
        self.varying = len(outcomes.reward) > 0
        self.draw = kernels.draw
        self._held = range(0)
        panels = model._derived(("panels", layout.lanes), lambda: _panels(model, layout, kernels))
        self.inputs = outcomes.sampler, panels, layout.grid, tables

        # Long enough to pay for reading each row, and no longer than that or than fits in cache.
        width = len(outcomes.p) * layout.grid.laps / model.n_pairs
        wanted = max(IN_CACHE // self.slots, min(512, int(4 * width)), 32)
        lines = min(wanted, 4096, AT_MOST // self.slots)
        self.lines = lines // MAX_LANES * MAX_LANES or max(lines, 1)

    def fill(self, draws: Draws, window: tuple[int, ...], team: Team) -> None:
        first, last, _, n = window

        def share(lo: int, hi: int) -> None:
            self.draw(*self.inputs, draws, np.empty(n + MAX_LANES, np.int64), *window, lo, hi)

        team.split(self.layout.grid.rows, self.slots * n * (last - first), share)

    def let_go(self) -> None:
        """Frees a large buffer that has paid for itself, so that the result can have its pages."""
        if self._spare and len(self._spare[0].target) >= AT_MOST // 2 and self.lines > 1:
            self._spare, self._held = [], range(0)

    def ahead(self, t: int, until: int, team: Team) -> tuple[Draws, int, int]:
        """For a single replicate: draws, the line of iteration t, and the lines from there on.

        A window outlives the chunk that drew it, so short phases and close records cost nothing.
        """
        if t not in self._held:
            n, self._held = min(self.lines, until - t), range(0)
            draws = self.borrow(n)
            self.fill(draws, (0, 1, t, n), team)
            self.give_back(draws)
            self._held = range(t, t + n)
        return self._spare[0], t - self._held.start, self._held.stop - t
