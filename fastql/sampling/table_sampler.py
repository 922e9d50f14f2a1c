"""The sampler of a table, with its counter of outcomes and its stepper for trajectories."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import kernels
from .._util import checks
from .._util.archives import digest
from .._util.threads import Team
from ..kernels import Kernels
from ..kernels.arrays import NO_INT32S, Floats, Int32s, Ints, aligned_zeros, pin
from ..kernels.structs import DrawTable
from ..kernels.trajectory_structs import (
    BY_STEP,
    BY_VISIT,
    CONSTANT,
    DOUBLE_Q,
    EXPECTED_SARSA,
    Q_LEARNING,
    SARSA,
    TransitionTable,
)
from ..models.outcomes import Outcomes
from ..models.table import MDP
from .allocation import Allocation
from .drawers import Drawer
from .layout import Layout, twins_cost
from .protocols import Counter, Generative, Stepper
from .streams import NARROW, Streams, stride
from .table_draws import InKernel, TableDrawer, draw_table, evened
from .tally import Tally

SCRATCH = 2048  # words for counting, few enough to stay in the first-level cache
FAST_WALKS = {
    Q_LEARNING: "walk_q",
    SARSA: "walk_sarsa",
    EXPECTED_SARSA: "walk_expected",
    DOUBLE_Q: "walk_double",
}
WAIT = 7  # the fewest nanoseconds that a sweep takes, since it must wait for the one before
W_IN_CACHE = 2**15  # numbers


class TableCounter(Counter):
    def __init__(self, model: MDP, table: DrawTable, streams: Streams, team: Team) -> None:
        super().__init__(model, streams, team)
        self._outcomes, self._draw_table = model.outcomes, table
        checks.fits_in_memory(
            f"counts for {self.replicates} replicates of {len(table.entry):,} transitions",
            8 * self.replicates * (len(table.entry) + math.prod(model.shape)),
            "run fewer replicates at a time",
        )
        self._counts = np.zeros((self.replicates, len(table.entry)), np.int64)

    def _count(self, replicates: slice, rows: Any, offset: int, since: Ints, times: Ints) -> None:
        streams, words = self.streams, aligned_zeros(SCRATCH).view(np.int64)
        streams.kernels.count_outcomes(
            self._draw_table, streams.seed[replicates], streams.increment[replicates],
            stride(self.model.n_pairs), offset, since, times, *rows, self._counts[replicates],
            words, words.view(np.int32),
        )  # fmt: skip

    def add(self, n: int) -> None:
        by_replicate = self.replicates >= self.team.size

        def share(lo: int, hi: int) -> None:
            which = slice(lo, hi) if by_replicate else slice(self.replicates)
            rows = (0, self.pairs) if by_replicate else (lo, hi)
            for offset in range(0, self.model.n_pairs, self.pairs):
                self._count(which, rows, offset, np.array([self.done]), np.array([n]))

        work = n * self.replicates * self.model.n_pairs / 2
        self.team.split(self.replicates if by_replicate else self.pairs, work, share)
        self.done += n

    def _samples(self, replicate: int) -> Ints:
        return np.add.reduceat(self._counts[replicate], self._draw_table.start[:-1])

    def add_unevenly(self, allocation: Allocation) -> None:
        """A pair's k-th sample is its draw of iteration k, at the first stage that has it."""
        for r in range(self.replicates):
            draws = self._samples(r), allocation.counts(r)
            self._count(slice(r, r + 1), (0, self.pairs), 0, *draws)
        self.done += len(allocation.iterations)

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
            mean = np.empty(self.pairs)
            share = times / np.repeat(self._samples(replicate), np.diff(table.start))
            self.streams.kernels.row_totals(table.start, share * table.reward, mean)
            # Rewards are averaged, so outcomes that differ only in reward must be merged.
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


def _transitions(model: MDP, table: DrawTable) -> Any:
    by_pair = model.outcomes.mean_reward[model.available_by_stage.ravel()]
    return pin(TransitionTable(table, *evened(table), by_pair))


def _kernel_for(walk: Any) -> str:
    agents, episodes, logs, rates = (part.struct for part in walk[:4])
    plain = not (episodes.horizon or len(episodes.behavior.start) or len(logs.steps))
    plain &= rates.lr_by == BY_VISIT and rates.epsilon_by in (CONSTANT, BY_STEP)
    return FAST_WALKS.get(agents.rule.kind if plain and len(agents.tables.v) else -1, "walk_any")


class TableStepper(Stepper):
    cost = 15

    def __init__(self, model: MDP, table: DrawTable, kernels: Kernels) -> None:
        self._kernels = kernels
        self._transitions = model.cached("transitions", lambda: _transitions(model, table))

    def run(self, walk: Any, lo: int, hi: int) -> None:
        assert self.steering
        for r, steps in enumerate(
            walk.struct.agents.struct.replicates["steps"][lo:hi].tolist(), lo
        ):
            self.steering.walk_table(walk, self._transitions, r, int(walk.struct.until[0]) - steps)

    def runner(self, walk: Any) -> Callable[[int, int], None]:
        if self.steering:
            return super().runner(walk)
        return partial(getattr(self._kernels, _kernel_for(walk.struct)), walk, self._transitions)


class TableSampler(Generative):
    table: MDP
    rewards_are_bounded = True
    draw_kernels = ("draw",)

    def __init__(self, table: MDP) -> None:
        self.table = table

    def _labelled(self, label: Int32s) -> DrawTable:
        rows = self.table.outcomes
        build = partial(draw_table, rows.start, rows.p, label, rows.target, rows.reward)
        return self.table.cached(("draw table", len(label)), build)

    @property
    def by_place(self) -> DrawTable:
        """The table that draws an outcome's place in its row."""
        return self._labelled(NO_INT32S)

    @property
    def draw_table(self) -> DrawTable:
        """The table that draws next states, unless an outcome's reward must be looked up too."""
        rows = self.table.outcomes
        return self.by_place if len(rows.reward) else self._labelled(rows.target)

    def lanes_are_states(self, replicates: int, lanes: int) -> bool:
        """Compares the nanoseconds of an iteration, by a rough fit to timings at each width."""
        model = self.table
        if model.outcomes.widest > NARROW or (replicates == 1 and model.n_states >= lanes):
            return True
        stages = model.criterion.stages
        width = len(model.outcomes.p) / model.available_by_stage.sum()
        vectors = -(-replicates // lanes)
        by_replicate = model.n_pairs * (1.3 + 0.47 * width) * min(vectors, twins_cost(vectors))
        if model.n_states * lanes > W_IN_CACHE:
            by_replicate *= 1.6
        rows = -(-model.n_states // lanes) * model.n_pairs / model.n_states
        if model.n_states <= lanes:
            by_state = max(WAIT * stages, rows * (2 + 0.35 * width))
        else:
            by_state = WAIT * stages + rows * (1.9 + 0.27 * lanes + 0.12 * width)
        return bool(replicates * by_state < by_replicate)

    def layout(self, lanes: int, by_state: bool) -> Layout:
        return Layout.of(self.table, lanes, by_state, self.table.outcomes.mean_reward)

    def drawer(self, layout: Layout, kernels: Kernels, streams: Streams, team: Team) -> Drawer:
        if layout.by_state:
            return TableDrawer(self.table, self.draw_table, layout, kernels, streams)
        return InKernel(self.draw_table)

    def counter(self, streams: Streams, team: Team) -> TableCounter:
        return TableCounter(self.table, self.by_place, streams, team)

    def stepper(self, streams: Streams) -> TableStepper:
        return TableStepper(self.table, self.draw_table, streams.kernels)

    def sample(self, pairs: Ints, seed: int) -> tuple[Int32s, Floats]:
        rows, table = self.table.available_by_stage.cumsum()[pairs] - 1, self.by_place
        words = Streams(kernels.nearest(), seed, range(1)).words(0, 0, len(pairs))
        drawn = np.empty(len(pairs), np.int64)
        kernels.nearest().draw_labels(table, rows, words, drawn)
        drawn += table.start[rows]
        return table.target[drawn], self.table.outcomes.each_reward()[drawn]

    def fingerprint(self) -> dict[str, str]:
        rows = self.table.outcomes
        transitions = digest(rows.start, rows.target, rows.p)
        return {"kind": "MDP", "transitions": transitions, "rewards": digest(rows.each_reward())}
