"""The empirical model of a log, the noise in its backups, and a cautious policy for it.

Among many actions, the one that looks best has usually been lucky. So a backup that is above its
state's mean is shrunk towards it, by a factor estimated from the log (empirical Bayes). Every
backup also loses part of its standard error, and the model is solved with those penalties.
"""

from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np

from ..exact.errors import SolveError
from ..exact.graph import Graph
from ..exact.solver import solve_table
from ..kernels.arrays import NO_FLOATS, Floats
from ..kernels.structs import TERMINAL
from ..models.criterion import Criterion, Kind
from ..models.outcomes import Outcomes
from ..models.table import MDP, rows_of_stage
from ..results import Solution
from ..sampling.tally import UNRECORDED, Tally

STATE_PRIOR = 5  # the weight, in samples, of the whole log's variance in each state's estimate
PAIR_PRIOR = 3  # the weight, in samples, of a state's variance in each of its pairs' estimates

CAUTION = 0.5  # standard errors taken off each backup
ROUNDS = 4
SETTLED = 0.1  # a relative change in the penalties that is not worth another solve


class Backups:
    """Statistics of the sampled backups y, each a reward plus a next value. Arrays are (S, A).

    Attributes:
        mean: The mean of y over the pair's samples.
        usual: The share of each action in the state's visits.
        lead: A pair's mean less its state's.
        error: The standard error of `mean`. Variances are pooled with the state's and the log's, so
            a few samples that agree by luck do not make it 0.
    """

    def __init__(self, tally: Tally, y: Floats, n: Floats) -> None:
        """`n` counts each pair's samples that lack no next state, but is at least 1 if tried."""
        self._n, shape = n, n.shape
        self.usual = n / np.maximum(n.sum(axis=1, keepdims=True), 1)
        self.mean = mean = tally.by_row(tally.frequency * y).reshape(shape)
        self.lead = (mean - (self.usual * mean).sum(axis=1, keepdims=True)) * (n > 0)

        spread = tally.spread_of(y).reshape(shape)
        spread[spread <= 1e-12 * abs(mean)] = 0
        unit = max(spread.max(), abs(self.lead).max()) or 1.0  # in which squares stay in range
        squares, freedom = n * (spread / unit) ** 2, np.maximum(n - 1, 0)
        overall = squares.sum() / max(freedom.sum(), 1)
        if not freedom.any():  # no pair was tried twice, so any difference may be noise
            overall += (self.lead[n > 0] / unit).var()
        by_state = (squares.sum(axis=1) + STATE_PRIOR * overall) / (
            freedom.sum(axis=1) + STATE_PRIOR
        )
        variance = (squares + PAIR_PRIOR * by_state[:, None]) / (freedom + PAIR_PRIOR)
        self.error = np.sqrt(variance / np.maximum(n, 1)) * unit * (n > 0)
        self._state_deviation = np.sqrt(by_state[:, None]) * unit

    def trust(self) -> Floats:
        """The shrinkage factor: the share of its lead that each pair keeps, from 0 to 1.

        It comes from the ratio of the variance between a state's actions to that within them, as in
        a random-effects analysis of variance.
        """
        n, tried = self._n, np.count_nonzero(self._n, axis=1)[:, None]
        effective, freedom = (n * (1 - self.usual)).sum(), np.maximum(tried - 1, 0).sum()
        if not (freedom and self.error.any()):
            return np.ones(n.shape)
        between = (n * (self.lead / self._state_deviation) ** 2).sum()
        ratio = max(between - freedom, 0) / effective
        error = np.where(n > 0, self.error, self._state_deviation)
        signal = ratio * (self._state_deviation / error) ** 2
        # A lead that luck cannot explain is kept, however alike the other actions are.
        z, lucky = (self.lead / error) ** 2, 2 * np.log(np.maximum(tried, 1)) + 4
        return np.asarray(np.maximum(signal / (1 + signal), 1 - lucky / np.maximum(z, lucky)))


def _without_gaps(tally: Tally, unknown: int, n_rows: int) -> Tally:
    """Spreads the count of a pair's unrecorded next states over its recorded, non-terminal ones.

    Leaving such lines out would make the end of an episode look likelier than it is. If the pair
    has no such next state, they lead to the state `unknown`.
    """
    start = np.append(tally.start, np.full(n_rows + 1 - len(tally.start), tally.start[-1]))
    missing, times = tally.target == UNRECORDED, tally.times
    lost, known = tally.by_row(times * missing), tally.by_row(times * (tally.target >= 0))
    scale = (1 + lost / np.maximum(known, 1))[tally.row]
    times = np.where(
        missing, times * (known == 0)[tally.row], times * np.where(tally.target >= 0, scale, 1)
    )
    target = np.where(missing, np.int32(unknown), tally.target)
    return Tally(start, target, times, tally.reward, tally.deviation, tally.reward_range)


class LoggedModel:
    """The MDP whose probabilities are a log's frequencies.

    It has one state more than the log, the unknown state, which stands for wherever an unrecorded
    step led. A state with no data has a single action, which ends the episode and earns whatever
    value is assumed for it.
    """

    def __init__(self, tally: Tally, shape: tuple[int, int], criterion: Criterion) -> None:
        from scipy import sparse

        self.criterion, self.shape = criterion, (shape[0] + 1, shape[1])
        blank = tally.by_row(tally.times * (tally.target == UNRECORDED))
        self.tally = tally = _without_gaps(tally, shape[0], self.shape[0] * shape[1])
        self.visits = tally.samples.reshape(self.shape)
        complete = (self.visits - np.append(blank, np.zeros(shape[1])).reshape(self.shape)).round()
        self.complete = np.maximum(complete, self.visits > 0)
        self.unknown: Any = self.visits.sum(axis=1) == 0
        self.available = self.visits > 0
        self.available[self.unknown, self.visits.sum(axis=0).argmax()] = True
        self._assumed = (self.available & self.unknown[:, None]).ravel()

        # Column 0 of P stands for the end of an episode.
        entries = tally.frequency, tally.target + 1, tally.start
        self.P = sparse.csr_array(entries, shape=(self.visits.size, self.shape[0] + 1), copy=True)
        self._divert(self._assumed * 1.0, TERMINAL)
        if criterion.kind is Kind.TOTAL and (tally.mean_reward[tally.samples > 0] == 0).any():
            self._end_idle_loops()
        ends = self.tally.samples @ self.P
        if criterion.kind is Kind.TOTAL and not ends[0]:
            raise ValueError(
                "no episode in the log ends, so with gamma = 1 no total is finite; pass "
                "terminated=, or a gamma below 1"
            )
        # With gamma = 1 nothing limits an episode's length, so a generous guess at it is made.
        self.longest = criterion.effective_horizon
        if criterion.kind is Kind.TOTAL:
            self.longest = (~self.unknown).sum() + 10 * self.tally.samples.sum() / max(ends[0], 1)
        self.plausible_values = self.value_range(self.longest)

    def _divert(self, share: Floats, target: int) -> None:
        """Moves this share of each row's probability to one target."""
        from scipy import sparse

        rows = np.flatnonzero(share)
        added = sparse.csr_array(
            (share[rows], (rows, np.full(len(rows), target + 1))), self.P.shape
        )
        kept = self.P.data * np.repeat(1 - share, np.diff(self.P.indptr))
        self.P = sparse.csr_array((kept, self.P.indices, self.P.indptr), self.P.shape) + added
        self.P.sum_duplicates()

    def _end_idle_loops(self) -> None:
        """Ends the episode in zero-reward loops that reach no end and no positive reward.

        Samples cannot prove that there is no exit, so a pair with n of them leads to the unknown
        state instead with probability 1 / (n + 1).
        """
        graph, reward = Graph(rows_of_stage(self.table(0.0))), self.tally.mean_reward
        has, doubt = self.available.ravel(), 1 / (self.tally.samples + 1)
        ways_on = np.append(0, graph.owner[reward > 0] + 1)
        idle = graph.end_components(has & (reward == 0))[0]
        idle &= ~graph.reaches(ways_on, has)[graph.owner]
        self._divert(idle.astype(np.float64), TERMINAL)
        self._divert(idle * doubt, self.shape[0] - 1)

    def table(self, assumed: Floats | float, penalty: Floats | float = 0.0) -> MDP:
        """The MDP, with `penalty` taken off each reward. States with no data earn `assumed`."""
        reward = np.where(self._assumed, assumed, self.tally.mean_reward - penalty)
        start, target = self.P.indptr.astype(np.int64), self.P.indices.astype(np.int32) - 1
        outcomes = Outcomes(start, target, self.P.data, reward, NO_FLOATS)
        return MDP.from_outcomes(outcomes, self.available, self.criterion)

    def value_range(self, steps: float, whole_range: bool = False) -> tuple[float, float]:
        """The least and the most that rewards can add up to in so many steps.

        Rewards are taken to lie within four standard deviations of an outcome's mean or, with
        `whole_range`, anywhere in the tally's `reward_range`.
        """
        tally, ends, found = self.tally, self.tally.target == TERMINAL, []
        for sign, limit in zip((-1, 1), tally.reward_range or (), strict=True):
            extreme = np.minimum(sign * tally.reward + 4 * tally.deviation, sign * limit)
            if whole_range:
                extreme[:] = sign * limit
            each, last = (float(extreme.max(where=which, initial=0)) for which in (~ends, ends))
            found.append(sign * ((each and each * steps) + last))
        return found[0], found[1]

    def _solve(self, penalty: Floats, v: Floats) -> Solution:
        table = self.table(self.plausible_values[0], penalty)
        if self.criterion.kind is Kind.DISCOUNTED:
            # Digits far below the noise are not worth their time.
            noise, size = penalty.mean(), max(map(abs, self.plausible_values))
            coarse = noise > 1e-9 * size * self.criterion.effective_horizon
            return solve_table(table, noise / 100 if coarse else None, v0=v if v.any() else None)
        with suppress(SolveError):
            return solve_table(table)
        # With few samples, a loop may seem to pay for ever or to have no way out. Each pair in a
        # loop is then given one more sample, which leads to the unknown state.
        endless = Graph(rows_of_stage(self.table(0.0))).end_components(self.available.ravel())[0]
        self._divert(endless / (self.tally.samples + 1), self.shape[0] - 1)
        return solve_table(self.table(self.plausible_values[0], penalty))

    def backups(self, v: Floats) -> Backups:
        y = self.tally.reward + self.criterion.gamma * np.append(v, 0.0)[self.tally.target]
        return Backups(self.tally, y, self.complete)

    def cautious_optimum(self, v: Floats | None = None) -> Solution:
        """Solves the model with each backup lowered by its lucky lead and part of its error.

        Both depend on the values, so it alternates between estimating them and solving, for a few
        rounds. If `v` is given, it is taken to be near the answer, and there is only one round.
        """
        rounds, v, before = (ROUNDS, np.zeros(self.shape[0]), None) if v is None else (1, v, None)
        working = copy(self)  # `_solve` may add to its transitions
        for _ in range(rounds):
            backups = self.backups(v)
            luck = (1 - backups.trust()) * np.maximum(backups.lead, 0)
            penalty = (luck + CAUTION * backups.error).ravel()
            if before is not None and abs(penalty - before).sum() <= SETTLED * penalty.sum():
                break
            solution, before = working._solve(penalty, v), penalty
            v = solution.v
        return solution
