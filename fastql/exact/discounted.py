"""Optimal values for gamma < 1: the choice of a search, Jacobi sweeps, and the error bound.

Whatever the method, the proof is one backup. If T v - v lies in [low, high] in every state, then
V* - v lies in [low, high] / (1 - gamma) (MacQueen 1966), so V* is within
gamma (high - low) / (2 (1 - gamma)) of T v, once that is moved to the middle of the interval.

Models in which play goes on for ever usually get Jacobi sweeps first. The part of the error that
shrinks most slowly is then the same in every state, and moving to the middle removes it. The rest
shrinks as fast as the chain mixes, whatever gamma is, so the sweeps may finish sooner than the
model's graph could be searched. If they do not, `descend` takes over.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..kernels.arrays import Floats
from ..kernels.structs import BLOCK, PackedPolicy
from ..results import greedy
from .bellman import EPS, Bellman
from .descent import descend
from .errors import overflow
from .ordering import Ordered

QUEUE_MOVE = 4  # a model in which no move spans more states than this mixes slowly, like a queue
SHORT_LINE = 100  # outcomes; a model this small is never treated as a queue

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
        return (self.gamma * width + b.noise) * self.horizon + 4 * EPS * abs(shift)

    def finished(self) -> bool:
        b = self.bellman
        return self.bound() <= self.tolerance or b.high - b.low <= b.noise

    def descend(self, warm: bool, goal: float, relative: float = 0.0) -> None:
        b, model = self.bellman, self.bellman.ordered
        v0 = None
        if warm:
            v0 = np.empty(b.n)
            v0[model.number] = b.values
        found = descend(
            model, b.rows.reward[model.origin], b.team, self.method, goal, relative, v0=v0
        )
        if found.too_large:
            raise overflow()
        np.take(found.v[1:], model.number, out=b.values, mode="clip")
        b.improve()
        b.iterations += found.sweeps

    def run(self, warm: bool) -> None:
        b = self.bellman
        sinks = has_sinks(b)
        if warm or not self.gamma:
            b.improve()
            if self.finished():
                return
        if not sinks and is_queue_like(b):
            b.ordered = Ordered(b.rows, line=True)
        elif not sinks and self.method != "policy_iteration":
            sweep_while_mixing(b, self.goal, self.finished, self.method != "value_iteration", warm)
            if self.finished():
                return
            b.values[:] = b.new[1:] + self.shift()
            warm = True
        self.descend(warm, self.goal / 2)


def solve_discounted(
    bellman: Bellman, tolerance: float, method: str, warm: bool
) -> tuple[Floats, float]:
    """Q by row, and a bound on the error, which rounding may keep above the tolerance."""
    search = Search(bellman, tolerance, method)
    search.run(warm)
    if shift := search.shift():
        bellman.q += shift
    return bellman.q, search.bound()


def refine(bellman: Bellman, v: Floats, tolerance: float, method: str) -> tuple[Floats, float]:
    """Iterative refinement: solves for the error of v, and returns the corrected Q and its bound.

    It is for large values and long horizons, where rounding keeps the bound above the tolerance.
    """
    bellman.values[:] = v
    advantage, rounding = bellman.advantages()
    correction = bellman.with_reward(advantage)
    correction.ordered = bellman.ordered
    q, bound = solve_discounted(correction, tolerance / 4, method, warm=True)
    bellman.iterations += correction.iterations
    q += np.repeat(v, np.diff(bellman.rows.first))
    return q, bound + rounding / (1 - bellman.rows.gamma) + EPS * float(abs(v).max())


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
