"""Optimal values for gamma < 1.

Whatever the method, the proof is one backup. If T v - v lies in [low, high] in every state, then
V* - v lies in [low, high] / (1 - gamma) (MacQueen 1966), so V* is within
gamma (high - low) / (2 (1 - gamma)) of T v, once that is moved to the middle of the interval.
"""

import numpy as np

from ..kernels.arrays import Floats
from .bellman import EPS, Bellman
from .descent import descend
from .errors import overflow
from .mixing import sweep_while_mixing
from .ordering import Ordered

QUEUE_MOVE = 4  # states; a model with no longer move mixes slowly
SHORT_LINE = 100  # outcomes; unless it is this small


def has_sinks(bellman: Bellman) -> bool:
    return bellman.terminates or bool(bellman.kernels.has_absorbing_state(bellman.rows))


def is_line(bellman: Bellman) -> bool:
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
        if not sinks and is_line(b):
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
    """Solves for the error of v, where large values and a long horizon have used up float64."""
    bellman.values[:] = v
    advantage, rounding = bellman.advantages()
    correction = bellman.with_reward(advantage)
    correction.ordered = bellman.ordered
    q, bound = solve_discounted(correction, tolerance / 4, method, warm=True)
    bellman.iterations += correction.iterations
    q += np.repeat(v, np.diff(bellman.rows.first))
    return q, bound + rounding / (1 - bellman.rows.gamma) + EPS * float(abs(v).max())
