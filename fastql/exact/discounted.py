"""Optimal values for gamma < 1: the choice of a search, Jacobi sweeps, and the error bound.

Whatever the method, the proof is one backup. If T v - v lies in [low, high] in every state, then
V* - v lies in [low, high] / (1 - gamma) (MacQueen 1966), so V* is within
gamma (high - low) / (2 (1 - gamma)) of T v, once that is moved to the middle of the interval.

Models in which play goes on for ever usually get Jacobi sweeps first. The part of the error that
shrinks most slowly is then the same in every state, and moving to the middle removes it. The rest
shrinks as fast as the chain mixes, whatever gamma is, so the sweeps may finish sooner than the
model's graph could be searched. If they do not, `descend` takes over.

A small model gets plain policy iteration instead, which spares it the search of its graph. With a
soft maximum the same loop is Newton's method (Rust 1987), and serves models of any size.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ..kernels.structs import BLOCK, PackedPolicy, Rows
from ..results import greedy
from .bellman import EPS, Bellman
from .descent import descend
from .errors import SolveError, overflow
from .ordering import Ordered

QUEUE_MOVE = 4  # a model in which no move spans more states than this mixes slowly, like a queue
SHORT_LINE = 100  # outcomes; a model this small is never treated as a queue

SMALL = 128  # states; up to here, policy iteration on a dense matrix beats the general search
DENSE = 256  # up to here, one dense elimination beats a search for a policy's values

MOST_STEPS = 2 * DENSE  # along a corridor, policy iteration may take a step for each state
MOST_IMPROVEMENTS = 60
SLOW_POLICIES = 4  # after this many slow policies in succession, the model is taken to mix slowly
WIDEST_PACKED = 64  # mean outcomes per row; packing wider rows would not make sweeps faster


def has_sinks(bellman: Bellman) -> bool:
    return bellman.terminates or bool(bellman.kernels.has_absorbing_state(bellman.rows))


def is_queue_like(bellman: Bellman) -> bool:
    return bellman.entries > SHORT_LINE and bool(
        bellman.kernels.moves_are_short(bellman.rows, QUEUE_MOVE)
    )


class Search:
    """Moves `bellman.v` until one backup of it proves the tolerance, or rounding prevents that."""

    def __init__(self, bellman: Bellman, tolerance: float, method: str) -> None:
        self.bellman, self.tolerance = bellman, tolerance
        self.level = 0.0  # what `newton` has subtracted from the values
        self.gamma = bellman.rows.gamma
        self.horizon = 1 / (1 - self.gamma)
        self.goal = tolerance / self.horizon  # about the residual that would do
        self.method = method

    def shift(self) -> float:
        """The constant that moves the last backup to the middle of MacQueen's interval."""
        b = self.bellman
        plain = self.gamma * max(b.high, -b.low) + b.noise
        if b.terminates or plain * self.horizon <= self.tolerance:
            return 0.0  # no shift is needed, and one would spoil values that are exact
        return self.gamma * self.horizon * (b.low + b.high) / 2

    def bound(self, shifted: bool = True) -> float:
        b, shift = self.bellman, self.shift() if shifted else 0.0
        width = (b.high - b.low) / 2 if shift else max(b.high, -b.low)
        rounding = 4 * EPS * (abs(shift) + abs(self.level))
        return (self.gamma * width + b.noise) * self.horizon + rounding

    def finished(self) -> bool:
        b = self.bellman
        span = b.high - b.low
        is_near = self.gamma * span <= 2 * self.goal  # which is quicker to test than the bound
        return span <= b.noise or (is_near and self.bound() <= self.tolerance)

    def descend(self, warm: bool, goal: float, relative: float = 0.0) -> None:
        b, model = self.bellman, self.bellman.ordered
        v0 = None
        if warm:
            v0 = np.zeros(b.n + 1)
            v0[1:][model.number] = b.values
        found = descend(
            model, b.rows.reward[model.origin], b.team, self.method, goal, relative, v0=v0
        )
        if found.too_large:
            raise overflow()
        np.take(found.v[1:], model.number, out=b.values, mode="clip")
        b.improve()
        b.iterations += found.sweeps

    def _centres(self, given: Rows) -> bool:
        """Subtracts a constant from all values, if its rounding would spoil the bound."""
        b = self.bellman
        if b.noise * self.horizon <= self.tolerance / 4:
            return False
        # A level that is only the rounding error of the last one could be subtracted for ever.
        least = max(b.size / 2, 1e-6 * abs(self.level))
        if abs(level := float(b.new[1])) <= least or has_sinks(b):
            return False
        self.level += level
        b.rows = given._replace(reward=given.reward - (1 - self.gamma) * self.level)
        b.v[1:] -= level
        b.new[1:] -= level
        return True

    def newton(self) -> bool:
        """Evaluates the policy of each backup in turn. A backup must just have been made.

        With gamma very near 1, rounding can make it cycle among tied policies. It then returns
        False, and leaves values that are of no use.
        """
        b, given, before, share = self.bellman, self.bellman.rows, math.inf, 1e-3
        for _ in range(MOST_STEPS):
            # Rounding may keep the residual a little above `noise`, which covers only a backup.
            stalled = before / 2 <= (residual := max(b.high, -b.low)) < 64 * b.noise
            if not self._centres(given) and (stalled or self.finished()):
                b.rows = given
                return True
            if b.n <= DENSE:
                b.evaluate_densely()
            else:  # an early policy will change, so only a late one is evaluated to the end
                chain = _chain_of_residuals(b)
                wanted = max(self.goal / 4, share * residual) * self.horizon
                solve_discounted(chain, wanted, "auto", warm=True)
                b.values[:] += chain.new[1:]
            b.improve()
            before, share = residual, share / 10
        if b.mixes:
            raise SolveError("rounding keeps these values from settling; use a lower gamma")
        b.rows, self.level = given, 0.0
        return False

    def run(self, warm: bool) -> None:
        b = self.bellman
        if b.n <= (DENSE if b.mixes else SMALL) and self.method in ("auto", "policy_iteration"):
            if b.mixes and not b.mixture.temperature:  # the policy is given
                b.evaluate_densely()
            b.improve()
            if self.newton():
                return
            warm = False
        sinks, began_warm = has_sinks(b), warm
        if warm or b.mixes or not self.gamma:
            b.improve()
            if self.finished():
                return
        if not sinks and is_queue_like(b):
            b.ordered = Ordered(b.rows, {}, line=True)
        elif not sinks and self.method != "policy_iteration":
            follows = self.method != "value_iteration" and not b.mixes
            sweep_while_mixing(b, self.goal, self.finished, follows, warm or b.mixes)
            if self.finished():
                return
            if not b.mixes:
                b.values[:] = b.new[1:] + self.shift()
                warm = True
        if not b.mixes:
            self.descend(warm, self.goal / 2)
            return
        # Each of Newton's steps may carry news of a distant reward only a little further. The
        # ordinary optimum has it everywhere.
        if not began_warm:
            self.descend(False, b.mixture.temperature / self.horizon / 10)
        self.newton()


def _chain_of_residuals(b: Bellman) -> Bellman:
    """The mixture's Markov chain. Its rewards are the last backup's changes."""
    rows = b.rows
    p = rows.p * np.repeat(b.mixture.weights, np.diff(rows.start))
    start, reward = rows.start[rows.first], b.new[1:] - b.values
    chain = Rows(np.arange(b.n + 1), start, rows.target, p, reward, rows.gamma, -1)
    other = Bellman(chain, b.kind, b.widest * len(b.q) // b.n, b.terminates, b.kernels, b.team)
    other.orders = b.orders.setdefault("of all actions at once", {})
    return other


def solve_discounted(bellman: Bellman, tolerance: float, method: str, warm: bool) -> float:
    """Leaves the answer in `bellman`'s `q`, `new` and `policy`. Returns a bound on its error.

    Rounding may keep that above the tolerance.
    """
    search = Search(bellman, tolerance, method)
    search.run(warm)
    if search.level:
        bellman.v[1:] += search.level
    if shift := search.shift() + search.level:
        bellman.q += shift
        bellman.new[1:] += shift
    return search.bound()


def refine(bellman: Bellman, tolerance: float, method: str) -> float:
    """Iterative refinement: solves for the error of `solve_discounted`'s answer, and corrects it.

    It is for large values and long horizons, where rounding keeps the bound above the tolerance.
    """
    bellman.accept()
    advantage, rounding = bellman.advantages()
    correction, v = bellman.with_reward(advantage), bellman.values
    if "ordered" in vars(bellman):
        correction.ordered = bellman.ordered
    correction.orders = bellman.orders
    bound = solve_discounted(correction, tolerance / 4, method, warm=True)
    bellman.iterations += correction.iterations
    bellman.q = (correction.q.reshape(bellman.n, -1) + v[:, None]).ravel()
    bellman.new, bellman.policy = correction.new + bellman.v, correction.policy
    return bound + rounding / (1 - bellman.rows.gamma) + EPS * float(abs(v).max())


class Follower:
    """Evaluates `bellman.policy` by Jacobi sweeps, as in modified policy iteration."""

    def __init__(self, bellman: Bellman) -> None:
        self.bellman = b = bellman
        self.work = b.entries * b.n / len(b.q) + b.n
        self.blocks = b.n // BLOCK if b.entries < WIDEST_PACKED * len(b.q) else 0
        start, lanes = np.zeros(self.blocks + 1, np.int64), self.blocks * BLOCK
        b.kernels.lay_out_policy(b.rows, start)
        outcomes = np.empty(start[-1], np.int32), np.empty(start[-1])
        self.packed = PackedPolicy(start, *outcomes, np.empty(lanes), np.full(lanes, -1))
        # Ordering a model and sweeping it in place costs about this many of these sweeps.
        self.allowance = 400 + 40 * len(b.q) / b.n + 1e5 / b.entries

    def adopt(self) -> None:
        """Copies the rows of the current `bellman.policy` into the packed layout."""
        b = self.bellman
        b.team.split(
            self.blocks, self.work, partial(b.kernels.pack_policy, b.rows, b.policy, self.packed)
        )

    def sweep(self, times: int) -> float:
        """Sweeps `times` times, which must be even. Returns the span of the last change."""
        b, blocks = self.bellman, -(-self.bellman.n // BLOCK)
        together = times if b.team.worth(self.work) == 1 and self.work * times < 1e8 else 1
        for _ in range(times // together):
            arguments = b.rows, b.policy, self.packed, together, b.v, b.new
            low, high, _size = b.summarised(b.kernels.follow, arguments, blocks, self.work)
            if together == 1:
                b.accept()
        return high - low

    def settle(self, span: float, wanted: float, goal: float) -> bool:
        """Sweeps until the span of the changes has fallen to `wanted`.

        Gives up and returns False if, at the current rate, `allowance` sweeps would miss `goal`.
        """
        self.adopt()
        times, total = 2 if self.work > 30_000 else 8, 0
        while span > wanted:
            before, span = span, self.sweep(times)
            total += times
            if span > before / 4:
                if total >= 14 and span * min(span / before, 1) ** (self.allowance / times) > goal:
                    return False
                times = min(2 * times, 16)
        return True


def sweep_while_mixing(
    bellman: Bellman, goal: float, finished: Callable[[], bool], follows: bool, warm: bool
) -> None:
    """Sweeps until `finished()`, or until the model turns out to mix slowly.

    The last sweep is always a backup over all actions, so the caller can take a bound from it.

    Args:
        goal: Roughly the span of the changes at which the tolerance is met.
        follows: Whether to evaluate each greedy policy by sweeps of its own.
        warm: Whether a backup has just been made. Otherwise the values start from zero.
    """
    b, follower = bellman, Follower(bellman) if follows else None
    if not warm:  # the backup of zero needs no transitions
        b.new[1:], action = greedy(b.rows.reward.reshape(b.n, -1))
        b.policy[:] = b.rows.first[:-1] + action
        b.low, b.high = float(b.new[1:].min()), float(b.new[1:].max())
    first_span, slow = b.high - b.low, 0
    for _ in range(MOST_IMPROVEMENTS):
        span, floor = b.high - b.low, max(goal, b.noise)
        b.accept()
        if follower and span > floor:
            # An early policy will change, so only a late one is worth evaluating to the end.
            wanted = max(floor, span * min(0.1, span / first_span))
            slow = 0 if follower.settle(span, wanted, floor) else slow + 1
        b.improve()
        if finished() or slow == SLOW_POLICIES:
            return
