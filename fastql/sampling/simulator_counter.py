"""Counting the draws from a simulator, with a count for each outcome that has been seen."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._util import checks
from .._util.interactive import HeldInterrupt
from .._util.threads import Team
from ..kernels import Kernels
from ..kernels.arrays import NO_FLOATS, NO_INTS, Floats, Ints
from ..kernels.structs import ENTRY, FIRST_REWARD, KEY, TERMINAL, TIMES, Draws, Seen
from ..models.outcomes import Outcomes, starts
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


NOTHING = Listing(NO_INTS, NO_INTS, NO_FLOATS, NO_FLOATS.reshape(0, 2))


class HashTable:
    """One replicate's outcomes. The kernels store each key plus 1, so that 0 marks a free entry."""

    def __init__(self, kernels: Kernels, unit: Floats, possible: int) -> None:
        self._kernels, self._unit, self._possible = kernels, unit, possible
        self.fill(NOTHING, 1)

    def fill(self, listing: Listing, capacity: int) -> None:
        bits = max(capacity - 1, 1).bit_length()
        checks.fits_in_memory(
            f"the counts of {len(listing.keys):,} transitions",
            8 * (ENTRY + 2) << bits,
            "use an algorithm that keeps none, such as VarianceReducedQ(), with iterations=",
        )
        entries, moments = np.zeros((1 << bits, ENTRY)), np.zeros((1 << bits, 2))
        seen, places = (
            Seen(entries, moments, self._unit, 64 - bits, len(entries) - 1),
            listing.keys + 0,
        )
        self._kernels.place_keys(seen, listing.keys + 1, places)
        entries[places, TIMES], entries[places, FIRST_REWARD] = (
            listing.counts,
            listing.first_rewards,
        )
        if self._unit.any():  # otherwise the moments are never touched, and take no memory
            moments[places] = listing.moments
        self.seen, self.size = seen, len(places)

    def listing(self, in_order: bool = True) -> Listing:
        entries = self.seen.entries
        used = np.flatnonzero(entries[:, KEY])
        used = used[np.argsort(entries[used, KEY])] if in_order else used
        moments = self.seen.moments[used] if self._unit.any() else np.zeros((len(used), 2))
        keys, counts = (entries[used, column].astype(np.int64) for column in (KEY, TIMES))
        return Listing(keys - 1, counts, entries[used, FIRST_REWARD], moments)

    def reserve(self, samples: int) -> None:
        """Makes sure that this many more samples fit, and that searches stay short."""
        needed = max(2 * self.size, min(self.size + samples, self._possible) * 5 // 4 + 1)
        if needed > len(self.seen.entries):
            self.fill(self.listing(in_order=False), needed)


class SimulatorCounter(Counter):
    runs_user_code = True

    def __init__(self, model: Simulator, layout: Layout, streams: Streams, team: Team) -> None:
        super().__init__(model, streams, team)
        self._simulator, self._layout, self._base = model, layout, model.n_states + 1
        self._keys = self.pairs * self._base  # of one replicate
        if self.replicates * self._keys >= 2**63 or self._keys >= 2**53:
            raise ValueError("pairs x states is too large to count; use VarianceReducedQ()")
        checks.fits_in_memory(
            f"counts for {self.replicates} replicates of {model.n_pairs:,} pairs",
            self.replicates * (100 * model.n_pairs + 1000),
            "run fewer replicates at a time",
        )
        self._earned = np.zeros((self.replicates, self.repeats, self.pairs))
        self._units = np.zeros((self.replicates, self.pairs))
        self._tables = [HashTable(streams.kernels, unit, self._keys) for unit in self._units]

    @cached_property
    def _drawer(self) -> SimulatorDrawer:
        return SimulatorDrawer(self._simulator, self._layout, self.streams, self.team)

    def chunk_size(self, wanted: int) -> int:
        return self._drawer.chunk_size(self.done, wanted)

    def _count(self, drawer: SimulatorDrawer, draws: Draws, window: Window, team: Team) -> None:
        first, last, done, n, _ = window
        # Whatever may fail comes first, so that a window is counted wholly or not at all.
        for table in self._tables[first:last]:
            table.reserve(n * self.model.n_pairs)
        kernel = self.streams.kernels.tally_draws

        def share(lo: int, hi: int) -> None:
            for i in range(lo, hi):
                table, earned = self._tables[first + i], self._earned[first + i]
                table.size += kernel(table.seen, draws, i * n, n, drawer.places, self._base, earned)

        with HeldInterrupt(True):
            team.split(last - first, 5 * n * (last - first) * self.model.n_pairs, share)
            self.done = max(self.done, done + n)

    def add(self, n: int) -> None:
        for draws, window in self._drawer.abreast(self.done, n, self.team):
            self._count(self._drawer, draws, window, self.team)
            self._drawer.forget_before(self.done)

    def listen(self) -> None:
        self.streams.listener = self._count

    def tally(self, replicate: int) -> Tally:
        keys, counts, first, moments = self._tables[replicate].listing()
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
        keys, counts, _, _ = self._tables[replicate].listing()
        pair, target = np.divmod(keys, self._base)
        mean = self._earned[replicate].sum(axis=0) / (self.done * self.repeats)
        return self._table(np.bincount(pair, minlength=self.pairs), target + TERMINAL, counts, mean)

    def export(self) -> dict[str, Any]:
        each = [table.listing() for table in self._tables]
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
        for r, table in enumerate(self._tables):
            own = Listing._make(column[edges[r] : edges[r + 1]] for column in whole)
            table.fill(own._replace(keys=own.keys - r * self._keys), 2 * len(own.keys) + 1)
