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

ORDERING_COST = 12  # in sweeps over all actions


class Search:
    """Moves `bellman.v` until one backup of it proves the tolerance, or rounding prevents that."""

    def __init__(self, bellman: Bellman, tolerance: float, method: str) -> None:
        self.bellman, self.tolerance = bellman, tolerance
        self.gamma = bellman.rows.gamma
        self.horizon = 1 / (1 - self.gamma)
        self.evaluates = method != "value_iteration"
        self.goal = tolerance / self.horizon  # about the residual that would do
        self.method = method
        self.actions = len(bellman.q) / bellman.n
        self.first_span = 0.0
        self.slow = False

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

    def jacobi(self) -> None:
        """For models in which play goes on for ever, until they prove to mix slowly.

        The error's slowest part is then a constant, which the proof removes for nothing, so the
        rest shrinks as fast as the chain mixes, whatever gamma is.
        """
        b = self.bellman
        while not self.finished() and not self.slow:
            span = b.high - b.low
            b.accept()
            if self.evaluates:
                self._evaluate(span)
            b.improve()
            self.slow |= b.iterations > 60

    def _evaluate(self, span: float) -> None:
        """An early policy will change, so only a late one is worth evaluating to the end."""
        b = self.bellman
        self.first_span = self.first_span or span
        wanted = max(self.goal, span * min(0.03, span / self.first_span), b.noise)
        sweeps, total = 2 if b.entries > 100_000 else 8, 0
        while span > wanted and not self.slow:
            before, span = span, b.follow(sweeps)
            total += sweeps
            if span > before / 2:
                # At this rate, would the sweeps that remain cost more than looking at the graph?
                allowed = ORDERING_COST * self.actions + 200 + 1e5 / b.entries
                left = span * (span / before) ** (allowed / sweeps) if span < before else span
                self.slow = total >= 14 and left > max(self.goal, b.noise)
                sweeps *= 2

    def descend(self, warm: bool, goal: float, relative: float = 0.0) -> None:
        b, model = self.bellman, self.bellman.ordered
        v0 = None
        if warm:
            v0 = np.empty(b.n)
            v0[model.number] = b.values
        found = descend(model, b.rows.reward[model.origin], b.team, self.method, goal, relative, v0=v0)
        if found.too_large:
            raise overflow()
        np.take(found.v[1:], model.number, out=b.values, mode="clip")
        b.improve()
        b.iterations += found.sweeps

    def run(self, warm: bool) -> None:
        b = self.bellman
        sinks = b.terminates or b.kernels.has_absorbing_state(b.rows)
        if warm or not self.gamma:
            b.improve()
            if self.finished():
                return
        if not sinks and self.method != "policy_iteration":
            if not warm:
                b.values[:] = b.best_rewards
                b.improve()
            self.jacobi()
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
