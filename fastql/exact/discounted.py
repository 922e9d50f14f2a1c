"""Optimal values for gamma < 1.

Whatever the method, the proof is one backup. If T v - v lies in [low, high] in every state, then
V* - v lies in [low, high] / (1 - gamma) (MacQueen 1966), so V* is within
gamma (high - low) / (2 (1 - gamma)) of T v, once that is moved to the middle of the interval.
"""

import math

import numpy as np

from ..kernels.arrays import Floats
from .bellman import EPS, Bellman
from .policy_iteration import iterate_policies


class Search:
    """Moves `bellman.v` until one backup of it proves the tolerance, or rounding prevents that."""

    def __init__(self, bellman: Bellman, tolerance: float, method: str) -> None:
        self.bellman, self.tolerance = bellman, tolerance
        self.gamma = bellman.rows.gamma
        self.horizon = 1 / (1 - self.gamma)
        self.evaluates = method != "value_iteration"
        self.goal = tolerance / self.horizon  # about the residual that would do
        self.method = method
        self.spent = 0.0  # in sweeps of one policy
        self.actions = len(bellman.q) / bellman.n
        self.least, self.least_at = math.inf, 0.0
        self.first_span = 0.0

    def shift(self) -> float:
        b = self.bellman
        plain = self.gamma * max(b.high, -b.low) + b.noise
        if b.terminates or plain * self.horizon <= self.tolerance:
            return 0.0  # no shift is needed, and one would spoil values that are exact
        return self.gamma * self.horizon * (b.low + b.high) / 2

    def bound(self) -> float:
        b, shift = self.bellman, self.shift()
        width = (b.high - b.low) / 2 if shift else max(b.high, -b.low)
        return (self.gamma * width + b.noise) * self.horizon + 4 * EPS * abs(shift)

    def finished(self) -> bool:
        b = self.bellman
        return self.bound() <= self.tolerance or b.high - b.low <= b.noise

    def stuck(self, residual: float) -> bool:
        """True once the residual has stopped falling, so that more sweeps would not help."""
        if residual < 0.7 * self.least:
            self.least, self.least_at = residual, self.spent
        patience = (50 + 20 * self.horizon) * self.actions
        return self.spent - self.least_at > patience  # only rounding can hold it up this long

    def over(self, allowance: float) -> bool:
        """True once sweeps have cost about what policy iteration would."""
        if self.method != "auto":
            return False
        b = self.bellman
        if self.spent > 10 + 5e5 / b.entries and b.bandwidth >= 0:  # a solve is then nearly free
            return self.spent > b.bandwidth**2
        return self.spent > allowance + 3e6 / b.entries

    def jacobi(self) -> None:
        """For models in which play goes on for ever.

        The error's slowest part is then a constant, which the proof removes for nothing, so the
        rest shrinks as fast as the chain mixes, whatever gamma is.
        """
        b = self.bellman
        while True:
            span = b.high - b.low
            if self.finished() or self.stuck(span) or self.over(200 + 10 * self.actions):
                return
            b.accept()
            self.spent += self.actions
            if self.evaluates:
                self._evaluate(span)
            b.improve()

    def _evaluate(self, span: float) -> None:
        """An early policy will change, so only a late one is worth evaluating to the end."""
        b = self.bellman
        self.first_span = self.first_span or span
        wanted = max(self.goal, span * min(0.03, span / self.first_span), b.noise)
        sweeps, total = 2 if b.entries > 100_000 else 8, 0
        while span > wanted and total < 30 + 10 * self.actions and not self.over(math.inf):
            before, span = span, b.follow(sweeps)
            total += sweeps
            self.spent += sweeps
            if span > before / 2:
                sweeps *= 2

    def gauss_seidel(self) -> None:
        """For models with terminations or absorbing states, where values spread back from them."""
        b, goal, before, retry = self.bellman, self.goal, math.inf, 0.0
        directions = True, False
        while True:
            b.gauss_seidel(directions[0])
            moved = b.gauss_seidel(directions[1])
            self.spent += 2 * self.actions
            end = self.stuck(moved) or self.over(100 + (20 + math.sqrt(b.n)) * self.actions)
            floor = 64 * EPS * float(abs(b.v).max())
            if moved <= max(goal, floor) or end:
                b.improve()
                if self.finished() or end or moved <= floor:
                    return
                goal = moved / 2
            elif self.evaluates:
                directions = b.directions()
                if moved > before / 30:  # otherwise the improving sweeps converge fast enough alone
                    trips = min(8, math.ceil(self.actions * 0.75))
                    b.follow_in_place(directions * trips)
                    self.spent += 2 * trips
                if moved > before / 2 and self.spent >= retry:
                    retry = self.spent * (1 if self._extrapolate(directions) else 3)
            before = moved

    def _extrapolate(self, directions: tuple[bool, bool]) -> bool:
        """Sums a policy's geometric series at once, if one slow mode dominates it (Aitken)."""
        b, last, mismatch = self.bellman, None, math.inf
        for _ in range(12):
            old = b.v.copy()
            b.follow_in_place(directions)
            self.spent += 2
            change = b.v - old
            if last is not None:
                at = abs(last).argmax()
                if not (last[at] and 0.3 < (ratio := change[at] / last[at]) < 1):
                    return False
                before, mismatch = mismatch, abs(change - ratio * last).max() / abs(change[at])
                if mismatch < 0.1 * (1 - ratio):
                    b.v += change * (ratio / (1 - ratio))
                    return True
                if mismatch > 0.7 * before:
                    return False
            last = change
        return False

    def run(self, warm: bool) -> None:
        b = self.bellman
        sinks = b.terminates or b.kernels.has_absorbing_state(b.rows)
        if self.method == "policy_iteration" or warm or not self.gamma:
            b.improve()
            if self.finished():
                return
        if self.method != "policy_iteration":
            if sinks:
                if not warm:
                    # Starting below V* makes each maximum prefer the values just updated.
                    b.values[:] = min(0.0, b.best_rewards.min()) * self.horizon
                self.gauss_seidel()
            else:
                if not warm:
                    b.values[:] = b.best_rewards
                    b.improve()
                self.jacobi()
        if self.method in ("auto", "policy_iteration") and not self.finished():
            iterate_policies(b, self.finished)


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
    q, bound = solve_discounted(correction, tolerance / 4, method, warm=True)
    bellman.iterations += correction.iterations
    q += np.repeat(v, np.diff(bellman.rows.first))
    return q, bound + rounding / (1 - bellman.rows.gamma) + EPS * float(abs(v).max())
