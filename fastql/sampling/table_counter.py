"""Counting the draws from a table, with one count for each of its outcomes."""

import math
from typing import Any

import numpy as np

from .._util import checks
from .._util.threads import Team
from ..kernels.structs import DrawTable
from ..models.outcomes import Outcomes
from ..models.table import MDP
from .counter import Counter
from .streams import Streams, stride
from .tally import Tally

SCRATCH = 1024  # words drawn at a time, which stay in the first-level cache


class TableCounter(Counter):
    def __init__(self, model: MDP, table: DrawTable, streams: Streams, team: Team) -> None:
        super().__init__(model, streams, team)
        self._outcomes, self._draw_table = model.outcomes, table
        checks.fits_in_memory(
            f"counts for {self.replicates} replicates of {len(table.cut):,} transitions",
            8 * self.replicates * (len(table.cut) + math.prod(model.shape)),
            "run fewer replicates at a time",
        )
        self._counts = np.zeros((self.replicates, len(table.cut)), np.int64)

    def add(self, n: int) -> None:
        by_replicate, streams = self.replicates >= self.team.size, self.streams
        kernel = streams.kernels.count_outcomes

        def share(lo: int, hi: int) -> None:
            which = slice(lo, hi) if by_replicate else slice(self.replicates)
            pairs = (0, self.pairs) if by_replicate else (lo, hi)
            stream = streams.seed[which], streams.increment[which], stride(self.model.n_pairs)
            scratch, counts = np.empty(SCRATCH, np.int64), self._counts[which]
            for offset in range(0, self.model.n_pairs, self.pairs):
                kernel(self._draw_table, *stream, offset, self.done, n, *pairs, counts, scratch)

        work = n * self.replicates * self.model.n_pairs / 2
        self.team.split(self.replicates if by_replicate else self.pairs, work, share)
        self.done += n

    def tally(self, replicate: int) -> Tally:
        rows, times = self._outcomes, self._counts[replicate].astype(np.float64)
        reward = rows.each_reward()
        zero_mean = (rows.mean_reward == 0) & self.model.available_by_stage.ravel()
        limits = float(reward.min()), float(reward.max())
        return Tally(
            rows.start, rows.target, times, reward, np.zeros(len(times)), limits, zero_mean
        )

    def frequencies(self, replicate: int) -> Outcomes:
        times, table = self._counts[replicate], self._draw_table
        start, target = table.start[:-1], table.target
        if len(table.reward):
            mean, share = np.empty(self.pairs), times / (self.done * self.repeats)
            self.streams.kernels.row_totals(table.start, share * table.reward, mean)
            # Outcomes that differed only in reward are now the same, and must be listed once.
            new = np.append(True, target[1:] != target[:-1])
            new[start] = True
            heads = np.flatnonzero(new)
            start, target = heads.searchsorted(start), target[heads]
            times = np.add.reduceat(times, heads)
        else:
            mean = self._outcomes.mean_reward[self.model.available_by_stage.ravel()]
        drawn = times > 0
        width = np.add.reduceat(drawn, start, dtype=np.int64)
        return self._table(width, target[drawn], times[drawn], mean)

    def export(self) -> dict[str, Any]:
        return {"counts": self._counts}

    def restore(self, arrays: dict[str, Any]) -> None:
        self._counts[...] = arrays["counts"]
