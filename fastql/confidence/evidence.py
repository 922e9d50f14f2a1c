"""The input of a confidence bound (counted outcomes and a criterion), and its result."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._util.threads import Team
from ..exact.bellman import Bellman
from ..exact.dead_ends import ended
from ..exact.graph import Graph
from ..exact.zero_loops import known_dead_ends
from ..kernels import Kernels
from ..kernels.arrays import Flags, Floats, Int32s, Ints
from ..kernels.structs import TERMINAL, Rows
from ..models.criterion import Criterion, Kind
from ..sampling.protocols import Counter
from ..sampling.tally import Tally


class Bounds(NamedTuple):
    """Lower and upper bounds on Q*, as (stages, S, A), with -inf for unavailable actions."""

    lower: Floats
    upper: Floats

    def error_of(self, q: Floats) -> float:
        """The bound that follows on max |q - Q*|."""
        table = q.reshape(self.upper.shape)
        has = table > -np.inf
        return float(np.maximum(self.upper[has] - table[has], table[has] - self.lower[has]).max())


@dataclass(frozen=True, eq=False)
class Evidence:
    tally: Tally
    criterion: Criterion
    available: Flags  # (1, S, A), or (H, S, A) if the stages differ
    kernels: Kernels
    team: Team

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.criterion.stages, self.available.shape[1], self.available.shape[2]

    @property
    def final_values(self) -> Floats:
        return self.criterion.final_values(self.shape[1])

    def rows_of_stage(self, stage: int) -> slice:
        size, table = self.available[0].size, stage % len(self.available)
        return slice(table * size, (table + 1) * size)

    def outcomes_of_stage(self, stage: int) -> slice:
        rows = self.rows_of_stage(stage)
        return slice(self.tally.start[rows.start], self.tally.start[rows.stop])

    def by_pair(self, stage: int, amounts: Floats) -> Floats:
        """Sums `amounts`, which has an entry for each outcome of the stage, by pair, as (S, A)."""
        rows = self.rows_of_stage(stage)
        pair = self.tally.row[self.outcomes_of_stage(stage)] - rows.start
        sums = np.bincount(pair, amounts, rows.stop - rows.start)
        return np.asarray(sums, np.float64).reshape(self.shape[1:])

    def bellman(self, start: Ints, target: Int32s, p: Floats, reward: Floats) -> Bellman:
        """A model with these transitions, of one stage. Outcomes of probability 0 are left out."""
        if not (possible := p > 0).all():
            start, target, p = np.append(0, possible.cumsum())[start], target[possible], p[possible]
        first = np.arange(0, len(start), self.shape[2])
        rows = Rows(first, start, target, p, reward, self.criterion.gamma, -1)
        widest, ends = int((start[1:] - start[:-1]).max()), bool(target.min() == TERMINAL)
        return Bellman(rows, self.criterion.kind, widest, ends, self.kernels, self.team)

    def counted(self) -> Bellman:
        """The model whose probabilities are the frequencies, if the stages do not differ."""
        tally = self.tally
        reward = np.where(self.available.ravel(), tally.mean_reward, -np.inf)
        return self.bellman(tally.start, tally.target, tally.frequency, reward)

    def fair_loops(self) -> Flags:
        """The pairs of loops whose mean rewards are within noise of 0.

        Noise in such a loop would add up without bound. The threshold shrinks to 0 more slowly than
        the standard error does, so with enough samples every pair is classified correctly.
        """
        tally, n = self.tally, np.maximum(self.tally.samples, 1)
        noise = tally.spread_of(tally.reward) * np.sqrt(2 * np.log(n) / n)
        fair = (abs(tally.mean_reward) <= noise) & self.available.ravel()
        return Graph(self.counted().rows).end_components(fair)[0]


def evidence_of(counter: Counter, replicate: int) -> Evidence:
    model, tally = counter.model, counter.tally(replicate)
    workers = counter.streams.kernels, counter.team
    available = model.available_by_stage
    if (doomed := known_dead_ends(model)) is not None:
        kept, _, ends = ended(doomed, model.available, tally.start, tally.target)
        available, target = kept[None], np.where(ends, np.int32(TERMINAL), tally.target)
        tally = replace(tally, target=target, reward=np.where(ends, 0.0, tally.reward))
    return Evidence(tally, model.criterion, available, *workers)


def solver_method(criterion: Criterion) -> str:
    """The method for solving a counted model: sweeps, unless gamma is too near 1 for them.

    Sweeps give the same bits on every machine, which a linear-algebra library may not.
    """
    sweeps = criterion.kind is Kind.DISCOUNTED and criterion.gamma <= 0.999
    return "modified_policy_iteration" if sweeps else "auto"
