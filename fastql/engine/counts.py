"""Counting outcomes instead of learning from them, on the very draws that the backup would see."""

from abc import abstractmethod

import numpy as np

from .. import _checks as checks
from ..kernels.arrays import NO_FLOATS, Floats, Ints
from ..kernels.structs import TERMINAL
from ..models.mdp import MDP
from ..models.outcomes import Outcomes, starts
from ..models.simulator import Simulator
from .base import MAX_LANES, Engine, Setup, streams, stride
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
        words = np.empty(-(-self.pairs // MAX_LANES) * MAX_LANES, np.int64)
        self.kernels.words(int(self.seed[replicate]), int(self.step[replicate]), -len(words), words)
        return (words[: self.pairs].view(np.uint64) >> 11) * 2.0**-53

    def empirical(self, replicate: int, bonus: Floats | float) -> MDP:
        """The model whose probabilities are the observed frequencies."""
        model, available = self.model, self.model._available.ravel()
        width, target, count, mean = self._seen(replicate)
        widths, reward = np.zeros(len(available), np.int64), np.zeros(len(available))
        widths[available], reward[available] = width, mean + bonus
        p = count / (self.done * self.laps)
        outcomes = Outcomes(starts(widths), target.astype(np.int32), p, reward, NO_FLOATS)
        return MDP._from_outcomes(outcomes, model._available, model.gamma, model.horizon)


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
        seen = count > 0
        width = np.add.reduceat(seen, sampler.start[:-1], dtype=np.int64)
        if len(sampler.reward):
            mean = np.empty(self.pairs)
            self.kernels.row_totals(
                sampler.start, count / (self.done * self.laps) * sampler.reward, mean
            )
        else:
            mean = self.outcomes.mean_reward[self.model._available.ravel()]
        return width, sampler.target[seen], count[seen], mean


class SimulatorCounts(Counts):
    """Keeps the distinct (replicate, pair, next state) so far as sorted keys, with their counts."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        model = self.model
        assert isinstance(model, Simulator)
        self.base = model.n_states + 1
        if self.replicates * self.pairs * self.base >= 2**63:
            raise ValueError("replicates x pairs x states exceeds 2**63; run fewer replicates")
        self.layout = layout = layout_for(model, self.kernels.lanes, by_state=True)
        checks.fits_in_memory(
            f"{self.replicates} replicates of a {model.shape} table",
            64 * self.replicates * model._stages * model._available.size,
            "run fewer replicates at a time",
        )
        self.source = SimulatorSource(model, layout, self.kernels, self.seed, self.step)
        self.arrays["keys"], self.arrays["counts"] = np.zeros((2, 0), np.int64)
        self.arrays["earned"] = np.zeros((self.replicates, self.laps, self.pairs))

    def add(self, n: int) -> None:
        source, found = self.source, [(self.arrays["keys"], self.arrays["counts"])]
        for (first, last, _, _), target, reward in source.samples(
            self.replicates, self.done, n, self.team
        ):
            # One iteration after another, so that the sum does not depend on where chunks end.
            reward[:, 0] += self.arrays["earned"][first:last]
            self.arrays["earned"][first:last] = np.add.accumulate(reward, axis=1, out=reward)[:, -1]
            pair = np.arange(first * self.pairs, last * self.pairs).reshape(-1, 1, 1, self.pairs)
            found.append(np.unique(pair * self.base - TERMINAL + target, return_counts=True))
        keys, counts = (np.concatenate(column) for column in zip(*found, strict=True))
        order = np.argsort(keys, kind="stable")  # a merge, as each part is sorted
        keys = keys[order]
        head = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        self.arrays["keys"], self.arrays["counts"] = (
            keys[head],
            np.add.reduceat(counts[order], head),
        )
        self.done += n

    def _seen(self, replicate: int) -> tuple[Ints, Ints, Ints, Floats]:
        keys = self.arrays["keys"]
        lo, hi = keys.searchsorted(np.array([replicate, replicate + 1]) * self.pairs * self.base)
        pair, target = np.divmod(keys[lo:hi], self.base)
        mean = self.arrays["earned"][replicate].sum(axis=0) / (self.done * self.laps)
        width = np.bincount(pair - replicate * self.pairs, minlength=self.pairs)
        return width, target + TERMINAL, self.arrays["counts"][lo:hi], mean

    def restore(self, arrays: dict[str, Floats]) -> None:
        self.arrays = dict(arrays)


def counts_for(setup: Setup) -> Counts:
    return TableCounts(setup) if isinstance(setup.model, MDP) else SimulatorCounts(setup)
