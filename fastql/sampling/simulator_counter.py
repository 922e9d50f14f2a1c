"""Counting the draws from a simulator, with a count for each outcome that has been seen."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._util import checks
from .._util.interactive import Interrupts
from .._util.threads import Team
from ..kernels.arrays import Floats, Ints
from ..kernels.structs import (
    TERMINAL,
    Draws,
    Seen,
    SeenOutcome,
)
from ..models.outcomes import Outcomes, rows_of, starts
from ..models.simulator import Simulator
from .counter import Counter
from .drawers import Window
from .layout import Layout
from .simulator_calls import limits_of
from .simulator_drawer import SimulatorDrawer
from .streams import Streams
from .tally import Tally


class Listing(NamedTuple):
    """The outcomes seen. A key is `pair * (S + 1) + next state - TERMINAL`."""

    keys: Ints
    counts: Ints
    first_rewards: Floats
    moments: Floats  # the sums of (reward - first reward) / unit, and of its square


SAMPLES_PER_ENTRY = 4  # in a window, to pay for copying the entries
MANY_ENTRIES = 2**21  # so many that copying them takes a good part of a chunk's time


class SimulatorCounter(Counter):
    runs_user_code = True

    def __init__(self, model: Simulator, layout: Layout, streams: Streams, team: Team) -> None:
        super().__init__(model, streams, team)
        self._simulator, self._layout, self._base = model, layout, model.n_states + 1
        self._keys = self.pairs * self._base  # of one replicate
        if self.replicates * self._keys >= 2**63:
            raise ValueError("replicates x pairs x states exceeds 2**63; run fewer replicates")
        checks.fits_in_memory(
            f"counts for {self.replicates} replicates of {model.n_pairs:,} pairs",
            self.replicates * (100 * model.n_pairs + 1000),
            "run fewer replicates at a time",
        )
        self._earned = np.zeros((self.replicates, self.repeats, self.pairs))
        # Differences between a pair's rewards are measured in a unit that keeps squares in range.
        self._units = np.zeros((self.replicates, self.pairs))
        self._counted = [0] * self.replicates  # iterations; they differ only within a chunk
        self._seen, self._spare = (
            [Seen(np.zeros(self.pairs + 1, np.int64), SeenOutcome.zeros(0)) for _ in self._units]
            for _ in range(2)
        )

    @cached_property
    def _drawer(self) -> SimulatorDrawer:
        return SimulatorDrawer(self._simulator, self._layout, self.streams, self.team)

    def chunk_size(self, wanted: int) -> int:
        entries = int(self._seen[0].start[-1])
        least = entries // self.model.n_pairs if entries * self.replicates > MANY_ENTRIES else 0
        return self._drawer.chunk_size(self.done, max(wanted, least))

    def _reserve(self, r: int, samples: int) -> None:
        needed = min(int(self._seen[r].start[-1]) + samples, self._keys)
        if len(self._spare[r].entries) < needed:
            # Most of this is for outcomes that will not be new, and is never touched.
            checks.fits_in_memory(
                f"the counts of {self._seen[r].start[-1]:,} transitions",
                2 * SeenOutcome.dtype().itemsize * self._seen[r].start[-1],
                "use an algorithm that keeps none, such as VarianceReducedQ(), with iterations=",
            )
            self._spare[r] = self._spare[r]._replace(entries=SeenOutcome.zeros(needed * 5 // 4))

    def _count(self, drawer: SimulatorDrawer, draws: Draws, window: Window, team: Team) -> None:
        first, last, done, n, _ = window
        # Whatever may fail comes first, so that a window is counted wholly or not at all.
        for r in range(first, last):
            self._reserve(r, n * self.model.n_pairs)
        kernel, seen, spare = self.streams.kernels.tally_draws, self._seen, self._spare

        def share(lo: int, hi: int) -> None:
            scratch = np.empty(self._base, np.int64)
            for r in range(first + lo, first + hi):
                # After an error, the engine whose draws are being counted repeats its whole chunk.
                # The iterations that were counted the first time are skipped.
                if (skip := max(self._counted[r] - done, 0)) >= n:
                    continue
                lines, sums = ((r - first) * n + skip, n - skip), (self._units[r], self._earned[r])
                kernel(seen[r], spare[r], draws, *lines, drawer.places, *sums, scratch)
                self._counted[r] = done + n
                seen[r], spare[r] = spare[r], seen[r]

        def count_all() -> None:
            team.split(last - first, 4 * n * (last - first) * self.model.n_pairs, share)
            self.done = max(self.done, done + n)

        with Interrupts(True) as interrupts:
            interrupts.held(count_all)
        drawer.lengthen(SAMPLES_PER_ENTRY * int(seen[first].start[-1]) // self.model.n_pairs)

    def _listing(self, replicate: int) -> Listing:
        start, entries = self._seen[replicate]
        keys = rows_of(start) * self._base + entries["target"][: start[-1]] - TERMINAL
        found = entries[:].take(order := np.argsort(keys))
        moments = np.column_stack([found["total"], found["squares"]])
        return Listing(keys[order], found["times"], found["first_reward"], moments)

    def add(self, n: int) -> None:
        for draws, window in self._drawer.abreast(self.done, n, self.team):
            self._count(self._drawer, draws, window, self.team)
            self._drawer.forget_before(self.done)

    def listen(self) -> None:
        self.streams.listener = self._count

    def tally(self, replicate: int) -> Tally:
        keys, counts, first, moments = self._listing(replicate)
        pair, target = np.divmod(keys, self._base)
        unit, (mean, square) = self._units[replicate, pair], moments.T / counts
        _, low, high = limits_of(self._simulator)
        return Tally(
            starts(self._by_row(np.bincount(pair, minlength=self.pairs))),
            (target + TERMINAL).astype(np.int32),
            counts.astype(np.float64),
            first + unit * mean,
            unit * np.sqrt(np.maximum(square - mean * mean, 0)),
            self._simulator.reward_range and (low, high),
        )

    def frequencies(self, replicate: int) -> Outcomes:
        keys, counts, _, _ = self._listing(replicate)
        pair, target = np.divmod(keys, self._base)
        mean = self._earned[replicate].sum(axis=0) / (self.done * self.repeats)
        return self._table(np.bincount(pair, minlength=self.pairs), target + TERMINAL, counts, mean)

    def export(self) -> dict[str, Any]:
        each = [self._listing(r) for r in range(self.replicates)]
        each = [one._replace(keys=one.keys + r * self._keys) for r, one in enumerate(each)]
        columns: Any = zip(Listing._fields, zip(*each, strict=True), strict=True)
        return {name: np.concatenate(column) for name, column in columns} | {
            "earned": self._earned,
            "units": self._units,
        }

    def restore(self, arrays: dict[str, Any]) -> None:
        whole = Listing(*(arrays[name] for name in Listing._fields))
        keys = checks.indices("keys", whole.keys, self.replicates * self._keys)
        if any(len(column) != len(keys) for column in whole) or (keys[1:] <= keys[:-1]).any():
            raise ValueError("the counts' keys are out of order")
        self._earned[...], self._units[...] = arrays["earned"], arrays["units"]
        edges = keys.searchsorted(np.arange(self.replicates + 1) * self._keys)
        pair, target = np.divmod(keys % self._keys, self._base)
        entries = SeenOutcome.zeros(len(keys))
        entries["target"], entries["times"] = target + TERMINAL, whole.counts
        entries["first_reward"] = whole.first_rewards
        entries["total"], entries["squares"] = whole.moments.T
        for r, own in enumerate(map(slice, edges[:-1], edges[1:])):
            self._seen[r] = Seen(starts(np.bincount(pair[own], minlength=self.pairs)), entries[own])
