"""A model's Bellman operator, with the working arrays that every exact method shares."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._util.threads import Team
from ..kernels import Kernels
from ..kernels.arrays import NO_FLOATS, Floats, Ints
from ..kernels.structs import TERMINAL, Changes, Rows
from ..models.criterion import Kind
from ..models.outcomes import ROW_ROUNDING, positions, rows_of
from ..models.table import MDP
from ..results import greedy
from .errors import overflow
from .ordering import Ordered

EPS = float(np.finfo(np.float64).eps)
UNDERFLOW = 1e-300


def rows_of_stage(mdp: MDP, stage: int = 0) -> Rows:
    table, pairs = mdp.outcomes, mdp.n_states * mdp.n_actions
    lo = stage * pairs
    reward = table.mean_reward[lo : lo + pairs]
    if not mdp.available_by_stage[stage].all():
        reward = np.where(mdp.available_by_stage[stage].ravel(), reward, -np.inf)
    plain = table.widest == mdp.n_states and not len(table.reward) and not table.terminates
    first = np.arange(0, pairs + 1, mdp.n_actions)
    start = table.start[lo : lo + pairs + 1]
    return Rows(
        first, start, table.target, table.p, reward, mdp.gamma, mdp.n_states if plain else -1
    )


class Bellman:
    """After `improve`: `q` and `new` are one backup of `v`, and `policy` holds the greedy rows.

    `v` and `new` have the zero of TERMINAL in front; `values` is `v` without it.
    """

    def __init__(
        self, rows: Rows, kind: Kind, widest: int, terminates: bool, kernels: Kernels, team: Team
    ) -> None:
        self.kind = kind
        self.rows, self.widest, self.terminates = rows, widest, terminates
        self.kernels, self.team = kernels, team
        self.n = len(rows.first) - 1
        self.entries = int(rows.start[-1] - rows.start[0])
        self.v, self.new = np.zeros(self.n + 1), np.zeros(self.n + 1)
        self.q = np.empty(len(rows.reward))
        self.policy: Ints = np.empty(self.n, np.int64)
        self.low = self.high = self.size = 0.0  # new - v lies in [low, high]; |v|, |new| <= size
        self.iterations = 0
        self.reward_remainder = NO_FLOATS  # by row, the true mean reward less the stored one
        self.reward_rounding = 0.0  # the most by which a remainder exceeds EPS times its reward
        self._summary = Changes.zeros(1)

    @classmethod
    def of(cls, mdp: MDP, kernels: Kernels, team: Team) -> Self:
        table = mdp.outcomes
        bellman = cls(
            rows_of_stage(mdp), mdp.criterion.kind, table.widest, table.terminates, kernels, team
        )
        if len(remainder := table.reward_remainder):
            bellman.reward_remainder = remainder
            beyond = abs(remainder) - EPS * abs(table.mean_reward)
            bellman.reward_rounding = float(beyond.max(initial=0))
        return bellman

    def with_reward(self, reward: Floats) -> Self:
        rows = self.rows._replace(reward=reward)
        return type(self)(rows, self.kind, self.widest, self.terminates, self.kernels, self.team)

    def in_units(self, unit: float) -> Self:
        """The same model and values, divided by a power of two, which rounds nothing."""
        with np.errstate(over="ignore"):
            other = self.with_reward(self.rows.reward / unit)
            other.reward_remainder = self.reward_remainder / unit
        other.v[:], other.reward_rounding = self.v / unit, self.reward_rounding / unit
        return other

    def restricted(self, states: Ints) -> Self:
        """The model of these states alone. Leaving them ends the episode."""
        rows = self.rows
        first, kept = positions(rows.first, states)
        start, at = positions(rows.start, kept)
        number = np.full(self.n + 1, TERMINAL, np.int32)
        number[states + 1] = np.arange(len(states))
        target = number[rows.target[at] + 1]
        return self.derived(
            Rows(first, start, target, rows.p[at], rows.reward[kept], rows.gamma, -1), kept
        )

    def derived(self, rows: Rows, origin: Ints | slice) -> Self:
        """A model of `rows`, which takes its reward remainders from this model's rows `origin`."""
        ends = bool(rows.target.min(initial=0) == TERMINAL)
        other = type(self)(rows, self.kind, self.widest, ends, self.kernels, self.team)
        other.reward_rounding = self.reward_rounding
        if len(self.reward_remainder):
            other.reward_remainder = self.reward_remainder[origin]
        return other

    def following(self, policy: Ints) -> Self:
        """The Markov chain of a policy, which is given as one row for each state."""
        rows = self.rows
        start, at = positions(rows.start, policy)
        entries = start, rows.target[at], rows.p[at], rows.reward[policy]
        return self.derived(Rows(np.arange(self.n + 1), *entries, rows.gamma, rows.full), policy)

    @property
    def values(self) -> Floats:
        return self.v[1:]

    @cached_property
    def ordered(self) -> Ordered:
        return Ordered(self.rows)

    def summarised(
        self, kernel: Any, arguments: tuple[Any, ...], n: int, work: float
    ) -> tuple[float, ...]:
        """Runs a sweep over n items, on several threads if there is enough work.

        Returns the lowest change, the highest change and the largest absolute value.
        """
        self.team.check()
        if self.team.worth(work) == 1:
            kernel(*arguments, self._summary, 0, n)
            low, high, size = self._summary.item()
        else:

            def share(lo: int, hi: int) -> Any:
                kernel(*arguments, own := Changes.zeros(1), lo, hi)
                return own.item()

            lows, highs, sizes = np.transpose(self.team.split(n, work, share))
            low, high, size = float(lows.min()), float(highs.max()), float(sizes.max())
        if self.terminates:  # TERMINAL is a state whose value never changes
            return min(low, 0.0), max(high, 0.0), size
        return low, high, size

    def improve(self) -> None:
        arguments = self.rows, self.v, self.new, self.q, self.policy
        work = self.entries + 4 * len(self.q)
        self.low, self.high, size = self.summarised(self.kernels.improve, arguments, self.n, work)
        self.size = size + max(self.high, -self.low)
        self.iterations += 1
        if not math.isfinite(self.size):
            raise overflow()

    @cached_property
    def reward_size(self) -> float:
        """The largest absolute value in `best_rewards`, which sets the scale of the values."""
        return float(abs(self.best_rewards).max())

    @cached_property
    def best_rewards(self) -> Floats:
        """The best immediate reward in each state, which is one backup of zero values."""
        return greedy(self.rows.reward.reshape(self.n, -1))[0]

    def accept(self) -> None:
        self.v, self.new = self.new, self.v

    @property
    def noise(self) -> float:
        """A bound on one backup's rounding error, allowing for rows that sum only nearly to 1."""
        relative = (self.widest / 8 + 6) * EPS + ROW_ROUNDING
        return relative * self.size + self.reward_rounding + UNDERFLOW

    def chances_of_ending(self) -> Floats:
        """For each row, the probability that it ends the episode."""
        rows, ending = self.rows, np.empty(len(self.q))
        self.kernels.row_totals(rows.start, rows.p * (rows.target == TERMINAL), ending)
        return ending

    def advantages(self) -> tuple[Floats, float]:
        """r + gamma P v - v for each row, to twice the usual digits, and a bound on its rounding.

        With these as rewards, the optimal values are V* - v: a small number, which float64 can
        then find to many more places.
        """
        rows, advantage = self.rows, np.empty(len(self.q))
        following, own = self.v[rows.target + 1], self.values[rows_of(rows.first)]
        self.kernels.precise_means(
            rows.start, rows.p, following, rows.gamma, rows.reward, own, advantage
        )
        if len(self.reward_remainder):
            advantage += self.reward_remainder
        return advantage, ((self.widest + 16) * EPS) ** 2 * float(abs(self.v).max())
