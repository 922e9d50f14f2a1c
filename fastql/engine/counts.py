"""Counting outcomes instead of learning from them, on the very draws that the backup would see."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _checks as checks
from ..kernels.arrays import NO_FLOATS, NO_INTS, Floats, Ints
from ..kernels.structs import TERMINAL
from ..models.mdp import MDP
from ..models.outcomes import Outcomes, starts
from ..models.simulator import Simulator
from .base import Engine, Setup, streams, stride, whole_vectors
from .layout import layout_for
from .simulation import SimulatorSource

ROOM = 1024  # words drawn at a time, which stay in the first-level cache


class Counts(Engine):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.seed, self.step = streams(setup)
        self.laps = self.model._stages // len(self.model._available)
        self.pairs = self.model.n_pairs // self.laps

    @abstractmethod
    def add(self, n: int) -> None:
        """Counts n more iterations."""

    @abstractmethod
    def _seen(self, replicate: int) -> tuple[Ints, Ints, Ints, Floats]:
        """Over available pairs: the number of distinct outcomes, their next states and counts,
        and the mean reward."""

    def uniform(self, replicate: int) -> Floats:
        """A number in [0, 1) for each pair, from the words before the stream's first."""
        words = np.empty(whole_vectors(self.pairs), np.int64)
        self.kernels.words(int(self.seed[replicate]), int(self.step[replicate]), -len(words), words)
        return (words[: self.pairs].view(np.uint64) >> 11) * 2.0**-53

    @abstractmethod
    def reward_norms(self, replicate: int) -> Floats:
        """With gamma = 1 and no horizon, the Euclidean norm of each available pair's rewards."""

    def empirical(self, replicate: int) -> Outcomes:
        """The table whose probabilities are the observed frequencies."""
        available = self.model._available.ravel()
        width, target, count, mean = self._seen(replicate)
        widths, reward = np.zeros(len(available), np.int64), np.zeros(len(available))
        widths[available], reward[available] = width, mean
        p = count / (self.done * self.laps)
        return Outcomes(starts(widths), target.astype(np.int32), p, reward, NO_FLOATS)


class TableCounts(Counts):
    grain = 16

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert isinstance(self.model, MDP)
        self.outcomes = self.model._outcomes
        shape = self.replicates, len(self.outcomes.p)
        checks.fits_in_memory(
            f"counts for {shape[0]} replicates of {shape[1]:,} transitions",
            8 * shape[0] * (shape[1] + self.model._stages * self.model._available[0].size),
            "run fewer replicates at a time",
        )
        self.arrays["counts"] = np.zeros(shape, np.int64)
        self.sampler, self.kernel = self.outcomes.sampler, self.kernels.count_outcomes

    def add(self, n: int) -> None:
        self.count(self.arrays["counts"], range(self.laps), n)
        self.done += n

    def count(self, counts: Ints, laps: range, n: int) -> None:
        by_replicate = self.replicates >= self.team.size
        step = stride(self.model)

        def share(lo: int, hi: int) -> None:
            which = slice(lo, hi) if by_replicate else slice(self.replicates)
            pairs = (0, self.pairs) if by_replicate else (lo, hi)
            stream, room = (self.seed[which], self.step[which], step), np.empty(ROOM, np.int64)
            for lap in laps:
                offset = lap * self.pairs
                self.kernel(
                    self.sampler, *stream, offset, self.done, n, *pairs, counts[which], room
                )

        work = n * self.replicates * self.pairs * len(laps) / 2
        self.team.split(self.replicates if by_replicate else self.pairs, work, share)

    def _seen(self, replicate: int) -> tuple[Ints, Ints, Ints, Floats]:
        count, sampler = self.arrays["counts"][replicate], self.sampler
        start, target = sampler.start[:-1], sampler.target
        if len(sampler.reward):
            mean = np.empty(self.pairs)
            share = count / (self.done * self.laps)
            self.kernels.row_totals(sampler.start, share * sampler.reward, mean)
            # Outcomes that differed only in reward are now the same, and must be listed once.
            new = np.append(True, target[1:] != target[:-1])
            new[start] = True
            heads = np.flatnonzero(new)
            start, target, count = (
                heads.searchsorted(start),
                target[heads],
                np.add.reduceat(count, heads),
            )
        else:
            mean = self.outcomes.mean_reward[self.model._available.ravel()]
        seen = count > 0
        width = np.add.reduceat(seen, start, dtype=np.int64)
        return width, target[seen], count[seen], mean

    def reward_norms(self, replicate: int) -> Floats:
        each = np.sqrt(self.arrays["counts"][replicate]) * abs(self.outcomes.each_reward())
        return np.hypot.reduceat(each, self.sampler.start[:-1])


class SimulatorCounts(Counts):
    """Keeps the distinct (replicate, pair, next state) so far as sorted keys, with their counts."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        model = self.model
        assert isinstance(model, Simulator)
        self.base = model.n_states + 1
        if self.replicates * self.pairs * self.base >= 2**63:
            raise ValueError("replicates x pairs x states exceeds 2**63; run fewer replicates")
        layout = layout_for(model, self.kernels.lanes, by_state=True)
        self.require_room(64 * model._stages * model._available.size)
        self.source = SimulatorSource(model, layout, self.kernels, self.seed, self.step, self.team)
        self.parts: tuple[tuple[Ints, Ints], ...] = ((NO_INTS, NO_INTS),)  # never changed in place
        self.arrays["earned"] = np.zeros((self.replicates, self.laps, self.pairs))
        if model.effective_horizon == np.inf:
            self.arrays["norm"] = np.zeros((self.replicates, self.laps, self.pairs))

    def chunk_size(self, wanted: int) -> int:
        return self.source.chunk_size(self.done, wanted, self.replicates)

    @np.errstate(over="ignore", invalid="ignore")  # the estimate reports an overflow
    def add(self, n: int) -> None:
        windows = self.source.samples(self.replicates, self.done, n, self.team)
        for (first, last, _, _), target, reward in windows:
            # One iteration after another, so that the sum does not depend on where chunks end.
            if "norm" in self.arrays:
                norm = self.arrays["norm"][first:last]
                norm[...] = np.hypot.reduce(np.hstack([norm[:, None], reward]), axis=1)
            reward[:, 0] += self.arrays["earned"][first:last]
            self.arrays["earned"][first:last] = np.add.accumulate(reward, axis=1, out=reward)[:, -1]
            pair = np.arange(first * self.pairs, last * self.pairs).reshape(-1, 1, 1, self.pairs)
            self.parts += (np.unique(pair * self.base - TERMINAL + target, return_counts=True),)
            # Merging only once the news outweighs the rest keeps the total work near linear.
            if sum(len(keys) for keys, _ in self.parts) > 2 * len(self.parts[0][0]):
                self._merged()
        self.done += n

    def _merged(self) -> tuple[Ints, Ints]:
        if len(self.parts) > 1:
            keys, counts = (np.concatenate(column) for column in zip(*self.parts, strict=True))
            order = np.argsort(keys, kind="stable")  # a merge, as each part is sorted
            keys = keys[order]
            head = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
            self.parts = ((keys[head], np.add.reduceat(counts[order], head)),)
        return self.parts[0]

    def _mark(self) -> Callable[[], None]:
        parts, undo_arrays = self.parts, super()._mark()

        def undo() -> None:
            self.parts = parts
            undo_arrays()

        return undo

    def _seen(self, replicate: int) -> tuple[Ints, Ints, Ints, Floats]:
        keys, counts = self._merged()
        lo, hi = keys.searchsorted(np.array([replicate, replicate + 1]) * self.pairs * self.base)
        pair, target = np.divmod(keys[lo:hi], self.base)
        mean = self.arrays["earned"][replicate].sum(axis=0) / (self.done * self.laps)
        width = np.bincount(pair - replicate * self.pairs, minlength=self.pairs)
        return width, target + TERMINAL, counts[lo:hi], mean

    def reward_norms(self, replicate: int) -> Floats:
        return np.asarray(self.arrays["norm"][replicate, 0])

    def export(self) -> dict[str, Any]:
        keys, counts = self._merged()
        return self.arrays | {"keys": keys, "counts": counts}

    def restore(self, arrays: dict[str, Any]) -> None:
        keys = checks.indices("keys", arrays["keys"], self.replicates * self.pairs * self.base)
        if keys.shape != arrays["counts"].shape or (keys[1:] <= keys[:-1]).any():
            raise ValueError("the counts' keys are out of order")
        for name, array in self.arrays.items():
            array[...] = arrays[name]
        self.parts = ((keys, arrays["counts"]),)


def counts_for(setup: Setup) -> Counts:
    return TableCounts(setup) if isinstance(setup.model, MDP) else SimulatorCounts(setup)
