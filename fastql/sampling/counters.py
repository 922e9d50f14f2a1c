"""Counting outcomes, on the very draws that the backup would see."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from .._util import checks
from .._util.threads import Team
from .._util.undo import Undo, remember
from ..kernels.arrays import NO_FLOATS, NO_INTS, Floats, Ints
from ..kernels.structs import TERMINAL, DrawTable
from ..models.criterion import Kind
from ..models.model import Model
from ..models.outcomes import Outcomes, starts
from ..models.table import MDP
from .drawers import Window, whole_chunk
from .simulator_calls import limits_of
from .simulator_drawer import SimulatorDrawer
from .streams import Streams, stride

SCRATCH = 1024  # words drawn at a time, which stay in the first-level cache


class Seen(NamedTuple):
    """One replicate's counts, over the available pairs."""

    width: Ints  # by pair, how many next states it has led to
    target: Ints
    times: Ints
    mean_reward: Floats  # by pair


class Moments(NamedTuple):
    """Of reward + gamma * V(s') - Q, by stage and available pair."""

    mean: Floats
    deviation: Floats
    spread: Floats  # the width of its range


class Counter(ABC):
    """The stages of a time-invariant model pool their samples."""

    def __init__(self, model: Model, streams: Streams, team: Team) -> None:
        self.model, self.streams, self.team, self.replicates = model, streams, team, len(streams)
        self.repeats = model.criterion.stages // len(model.available_by_stage)
        self.pairs = model.n_pairs // self.repeats
        self.arrays: dict[str, Any] = {}

    @abstractmethod
    def add(self, done: int, n: int) -> None:
        """Counts the n iterations after the first `done`."""

    @abstractmethod
    def seen(self, replicate: int, done: int) -> Seen: ...

    @abstractmethod
    def reward_norms(self, replicate: int) -> Floats:
        """For the total reward criterion, the Euclidean norm of each available pair's rewards."""

    @abstractmethod
    def moments(self, q: Floats, future: Floats, n: int) -> Moments:
        """For a counter of one replicate that has counted nothing, from n samples of each pair.

        `q` lists the available pairs, and `future[stage, s' + 1]` is gamma * V(s').
        """

    def frequencies(self, replicate: int, done: int) -> Outcomes:
        """The table whose probabilities are the observed frequencies."""
        available, seen = self.model.available_by_stage.ravel(), self.seen(replicate, done)
        width, reward = np.zeros(len(available), np.int64), np.zeros(len(available))
        width[available], reward[available] = seen.width, seen.mean_reward
        p = seen.times / (done * self.repeats)
        return Outcomes(starts(width), seen.target.astype(np.int32), p, reward, NO_FLOATS)

    def chunk_size(self, done: int, wanted: int) -> int:
        return whole_chunk(wanted)

    def mark(self) -> Undo:
        return remember(self.arrays.values())

    def export(self) -> dict[str, Any]:
        return self.arrays

    def restore(self, arrays: dict[str, Any]) -> None:
        for name, array in self.arrays.items():
            array[...] = arrays[name]


class TableCounter(Counter):
    def __init__(self, model: MDP, table: DrawTable, streams: Streams, team: Team) -> None:
        super().__init__(model, streams, team)
        self.outcomes, self.table = model.outcomes, table
        checks.fits_in_memory(
            f"counts for {self.replicates} replicates of {len(table.cut):,} transitions",
            8 * self.replicates * (len(table.cut) + np.prod(model.shape, dtype=float)),
            "run fewer replicates at a time",
        )
        self.arrays["counts"] = np.zeros((self.replicates, len(table.cut)), np.int64)

    def add(self, done: int, n: int) -> None:
        self.count(range(self.repeats), done, n)

    def count(self, repeats: range, done: int, n: int) -> None:
        by_replicate, streams = self.replicates >= self.team.size, self.streams
        kernel, counts = streams.kernels.count_outcomes, self.arrays["counts"]

        def share(lo: int, hi: int) -> None:
            which = slice(lo, hi) if by_replicate else slice(self.replicates)
            pairs = (0, self.pairs) if by_replicate else (lo, hi)
            stream = streams.seed[which], streams.increment[which], stride(self.model.n_pairs)
            scratch = np.empty(SCRATCH, np.int64)
            for repeat in repeats:
                offset = repeat * self.pairs
                kernel(self.table, *stream, offset, done, n, *pairs, counts[which], scratch)

        work = n * self.replicates * self.pairs * len(repeats) / 2
        self.team.split(self.replicates if by_replicate else self.pairs, work, share)

    def seen(self, replicate: int, done: int) -> Seen:
        count, table = self.arrays["counts"][replicate], self.table
        start, target = table.start[:-1], table.target
        if len(table.reward):
            mean, share = np.empty(self.pairs), count / (done * self.repeats)
            self.streams.kernels.row_totals(table.start, share * table.reward, mean)
            # Outcomes that differed only in reward are now the same, and must be listed once.
            new = np.append(True, target[1:] != target[:-1])
            new[start] = True
            heads = np.flatnonzero(new)
            start, target = heads.searchsorted(start), target[heads]
            count = np.add.reduceat(count, heads)
        else:
            mean = self.outcomes.mean_reward[self.model.available_by_stage.ravel()]
        drawn = count > 0
        return Seen(
            np.add.reduceat(drawn, start, dtype=np.int64), target[drawn], count[drawn], mean
        )

    def reward_norms(self, replicate: int) -> Floats:
        each = np.sqrt(self.arrays["counts"][replicate]) * abs(self.outcomes.each_reward())
        return np.hypot.reduceat(each, self.table.start[:-1])

    def moments(self, q: Floats, future: Floats, n: int) -> Moments:
        table, counts, model = self.table, self.arrays["counts"][0], self.model
        heads, width = table.start[:-1], np.diff(table.start)
        stage = np.flatnonzero(model.available_by_stage) // (model.n_states * model.n_actions)
        reward, found, part = self.outcomes.each_reward(), [], max(8, 50_000_000 // self.pairs)
        for repeat in range(self.repeats):
            counts[...] = 0
            for done in range(0, n, part):
                self.count(range(repeat, repeat + 1), done, min(part, n - done))
            y = reward + future[np.repeat(stage, width) + repeat, table.target + 1]
            mean = np.add.reduceat(counts / n * y, heads)
            spread = np.maximum.reduceat(y, heads) - np.minimum.reduceat(y, heads)
            # Squares are taken in units of the spread, where they neither overflow nor vanish.
            offset = (y - np.repeat(mean, width)) / np.repeat(np.where(spread, spread, 1), width)
            variance = np.add.reduceat(counts * offset**2, heads) / (n - 1)
            found.append((mean, spread * np.sqrt(variance), spread))
        mean, deviation, spread = (np.concatenate(column) for column in zip(*found, strict=True))
        return Moments(mean - q, deviation, spread)


class SimulatorCounter(Counter):
    """Keeps the distinct (replicate, pair, next state) so far as sorted keys, with their counts."""

    def __init__(self, drawer: SimulatorDrawer, team: Team) -> None:
        model = drawer.model
        super().__init__(model, drawer.streams, team)
        self.drawer, self.base = drawer, model.n_states + 1
        if self.replicates * self.pairs * self.base >= 2**63:
            raise ValueError("replicates x pairs x states exceeds 2**63; run fewer replicates")
        checks.fits_in_memory(
            f"counts for {self.replicates} replicates of {model.n_pairs:,} pairs",
            64 * self.replicates * model.n_pairs,
            "run fewer replicates at a time",
        )
        self.parts: tuple[tuple[Ints, Ints], ...] = ((NO_INTS, NO_INTS),)  # never changed in place
        self.arrays["earned"] = np.zeros((self.replicates, self.repeats, self.pairs))
        if model.criterion.kind is Kind.TOTAL:
            self.arrays["norm"] = np.zeros((self.replicates, self.repeats, self.pairs))

    def chunk_size(self, done: int, wanted: int) -> int:
        return self.drawer.chunk_size(done, wanted)

    @np.errstate(over="ignore", invalid="ignore")  # the estimate reports an overflow
    def add(self, done: int, n: int) -> None:
        chunk = Window(0, self.replicates, done, n)
        for draws, window in self.drawer.filled(chunk, done + n, self.team):
            first, last = window.first_group, window.last_group
            target, reward = (
                array.take(self.drawer.places, axis=2).reshape(
                    last - first, window.n, -1, self.pairs
                )
                for array in self.drawer.by_line(draws, window)
            )
            # One iteration after another, so that the sums do not depend on where chunks end.
            if "norm" in self.arrays:
                norm = self.arrays["norm"][first:last]
                norm[...] = np.hypot.reduce(np.hstack([norm[:, None], reward]), axis=1)
            reward[:, 0] += self.arrays["earned"][first:last]
            self.arrays["earned"][first:last] = np.add.accumulate(reward, axis=1, out=reward)[:, -1]
            pair = np.arange(first * self.pairs, last * self.pairs).reshape(-1, 1, 1, self.pairs)
            self.parts += (np.unique(pair * self.base - TERMINAL + target, return_counts=True),)
            # Merging only once the new parts outweigh the old keeps the total work near linear.
            if sum(len(keys) for keys, _ in self.parts) > 2 * len(self.parts[0][0]):
                self._merged()

    def _merged(self) -> tuple[Ints, Ints]:
        if len(self.parts) > 1:
            keys, counts = (np.concatenate(column) for column in zip(*self.parts, strict=True))
            order = np.argsort(keys, kind="stable")  # a merge, as each part is sorted
            keys = keys[order]
            head = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
            self.parts = ((keys[head], np.add.reduceat(counts[order], head)),)
        return self.parts[0]

    def mark(self) -> Undo:
        parts, undo_arrays = self.parts, super().mark()

        def undo() -> None:
            self.parts = parts
            undo_arrays()

        return undo

    def seen(self, replicate: int, done: int) -> Seen:
        keys, counts = self._merged()
        lo, hi = keys.searchsorted(np.array([replicate, replicate + 1]) * self.pairs * self.base)
        pair, target = np.divmod(keys[lo:hi], self.base)
        mean = self.arrays["earned"][replicate].sum(axis=0) / (done * self.repeats)
        width = np.bincount(pair - replicate * self.pairs, minlength=self.pairs)
        return Seen(width, target + TERMINAL, counts[lo:hi], mean)

    def reward_norms(self, replicate: int) -> Floats:
        return np.asarray(self.arrays["norm"][replicate, 0])

    def moments(self, q: Floats, future: Floats, n: int) -> Moments:
        total, squares = np.zeros((2, len(q)))
        _, low, high = limits_of(self.drawer.model)
        spread = high - low + np.ptp(future, axis=1)
        unit = float(spread.max() + abs(q).max() + abs(low)) or 1.0
        for draws, window in self.drawer.filled(Window(0, 1, 0, n), n, self.team):
            self.streams.kernels.add_moments(
                draws,
                window.n,
                self.drawer.places,
                future,
                len(future),
                q,
                1 / unit,
                total,
                squares,
            )
        deviation = np.sqrt(np.maximum(squares - total * total / n, 0) / (n - 1))
        return Moments(total / n * unit, deviation * unit, np.repeat(spread, len(q) // len(future)))

    def export(self) -> dict[str, Any]:
        keys, counts = self._merged()
        return self.arrays | {"keys": keys, "counts": counts}

    def restore(self, arrays: dict[str, Any]) -> None:
        keys = checks.indices("keys", arrays["keys"], self.replicates * self.pairs * self.base)
        if keys.shape != arrays["counts"].shape or (keys[1:] <= keys[:-1]).any():
            raise ValueError("the counts' keys are out of order")
        super().restore(arrays)
        self.parts = ((keys, arrays["counts"]),)
