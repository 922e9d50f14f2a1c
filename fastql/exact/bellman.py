"""A model's Bellman operator, with the working arrays that every exact method shares."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._util.threads import Team
from ..kernels import Kernels
from ..kernels.arrays import NO_FLOATS, Floats, Ints, aligned_zeros, whole_vectors
from ..kernels.structs import TERMINAL, Changes, Mixture, Rows
from ..models.criterion import Kind
from ..models.outcomes import ROW_ROUNDING, positions, rows_of
from ..models.table import MDP, rows_of_stage
from .errors import overflow
from .ordering import Ordered

EPS = float(np.finfo(np.float64).eps)
UNDERFLOW = 1e-300
GREEDY = Mixture(NO_FLOATS, 0.0)


class Bellman:
    """After `improve`: `q` and `new` are one backup of `v`, and `policy` holds the greedy rows.

    `v` and `new` have the zero of TERMINAL in front; `values` is `v` without it. Unless `mixture`
    is GREEDY, it takes the place of the maximum over actions.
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
        self.noise = 0.0  # bounds the backup's rounding error, and that of rows' sums
        self.iterations = 0
        self.reward_remainder = NO_FLOATS  # by row, the true mean reward less the stored one
        self.reward_rounding = 0.0  # the most by which a remainder exceeds EPS times its reward
        self.mixture = GREEDY
        self.orders: dict[Any, Any] = {}  # see `Ordered`
        self.scale: float | None = None  # see `reward_size`
        self._summary = Changes.zeros(1)

    @classmethod
    def of(cls, mdp: MDP, kernels: Kernels, team: Team) -> Self:
        table = mdp.outcomes
        bellman = cls(
            rows_of_stage(mdp), mdp.criterion.kind, table.widest, table.terminates, kernels, team
        )
        bellman.orders = table.orders
        if len(remainder := table.reward_remainder):
            bellman.reward_remainder = remainder
            beyond = abs(remainder) - EPS * abs(table.mean_reward)
            bellman.reward_rounding = float(beyond.max(initial=0))
        return bellman

    def mix(self, weights: Floats | None = None, temperature: float = 0.0) -> None:
        """From now on, backs up the policy with these weights, or else the soft maximum."""
        self.mixture = Mixture(np.empty(len(self.q)) if weights is None else weights, temperature)

    @property
    def mixes(self) -> bool:
        return len(self.mixture.weights) > 0

    def with_reward(self, reward: Floats) -> Self:
        rows = self.rows._replace(reward=reward)
        other = type(self)(rows, self.kind, self.widest, self.terminates, self.kernels, self.team)
        other.mixture = self.mixture
        return other

    def in_units(self, unit: float) -> Self:
        """The same model and values, divided by a power of two, which rounds nothing."""
        with np.errstate(over="ignore"):
            other = self.with_reward(self.rows.reward / unit)
            other.reward_remainder = self.reward_remainder / unit
        other.v[:], other.reward_rounding = self.v / unit, self.reward_rounding / unit
        other.mixture = self.mixture._replace(temperature=self.mixture.temperature / unit)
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
        return Ordered(self.rows, self.orders)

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
        arguments: Any = self.rows, self.v, self.new, self.q, self.policy
        kernel, work = self.kernels.improve, self.entries + 4 * len(self.q)
        if self.mixes:
            kernel, arguments = self.kernels.mix_actions, (*arguments, self.mixture)
            work += 20 * len(self.q)
        self.low, self.high, size = self.summarised(kernel, arguments, self.n, work)
        self.size = size + max(self.high, -self.low)
        self.iterations += 1
        if not math.isfinite(self.size):
            raise overflow()
        relative = (self.widest / 8 + 6 + len(self.mixture.weights) / self.n) * EPS + ROW_ROUNDING
        self.noise = relative * self.size + self.reward_rounding + UNDERFLOW

    @property
    def reward_size(self) -> float:
        """The values' scale: the temperature, or the largest size of a state's best reward."""
        if self.scale is None:
            self.scale = self.kernels.largest_best(self.rows.first, self.rows.reward)
        return max(self.scale, self.mixture.temperature)

    def accept(self) -> None:
        self.v, self.new = self.new, self.v

    def evaluate_densely(self) -> bool:
        """Sets `values` to those of the mixture, or of `policy`. False if it may never end."""
        # Aligning the rows takes a microsecond, which only a larger matrix repays.
        matrix = (aligned_zeros if self.n > 40 else np.zeros)(self.n * whole_vectors(self.n))
        arguments = self.rows, self.policy, self.mixture, matrix, np.empty(self.n), self.values
        return bool(self.kernels.evaluate_densely(*arguments))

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
