"""Total reward where nearly optimal play can last too long for floats to bound the error.

On a large FrozenLake map a policy can avoid the holes for 10^40 steps. A proof must then know each
advantage to better than 10^-48. So values are kept as whole multiples of a tiny unit, in Python's
integers, and advantages are exact. Floats only suggest each correction.

With a small bonus added to every reward, the optimal values bound V* from above. With the bonus
subtracted instead, the same policy's values bound it from below. It shrinks until they are close.
"""

import math
from itertools import pairwise
from operator import mul
from typing import Any

import numpy as np

from .._util import checks
from ..kernels.arrays import Floats, Ints
from ..models.outcomes import positions, rows_of
from .bellman import EPS, Bellman
from .equations import MOST_FILL, Equations
from .errors import SolveError, endless_cycle
from .ordering import Ordered

FIRST_BITS = 70  # the first bonus is this many bits below the largest value
MOST_BITS = 700
MOST_CORRECTIONS = 100  # to one policy's values; each gains about twelve digits
BYTES_PER_OUTCOME = 600


def _whole(x: Floats, exponent: int) -> Any:
    """x / 2**exponent, rounded down to Python integers."""
    fraction, power = np.frexp(x)
    digits, shift = (fraction * 2.0**53).astype(np.int64).astype(object), power - 53 - exponent
    return (digits << np.maximum(shift, 0).astype(object)) >> np.maximum(-shift, 0).astype(object)


def _last_bit(x: Floats) -> int:
    """An exponent so low that `_whole` represents all of these probabilities exactly."""
    return math.frexp(x.min(where=x > 0, initial=1))[1] - 53


def _beyond_reach(why: str) -> SolveError:
    return SolveError(f"with gamma = 1 the error cannot be bounded: {why}; use gamma < 1")


class WholeValues:
    """Values `v`, by node, in units of 2**unit, under a bonus of 2**bonus on each step."""

    def __init__(self, model: Ordered, main: Bellman, top: int) -> None:
        """No value is much above 2**top."""
        self.model, self.main, self.top, rows = model, main, top, model.rows
        self.owner = rows_of(rows.first)
        self.p = _whole(rows.p, _last_bit(rows.p))
        self.total = np.add.reduceat(self.p, rows.start[:-1])
        self.unit = self.bonus = top - FIRST_BITS
        self.v = _whole(main.v, self.unit)

    def set_bonus(self, bonus: int) -> None:
        """Lowers the bonus to 2**bonus, and makes the unit finer to match. It must never rise.

        Each row's `extra` is the bonus plus a bound on the rounding error of its mean reward.
        """
        main, before = self.main, self.unit
        # With this bonus, episodes can last about 2**(top - bonus) steps. The unit is so small that
        # a rounding error of one unit at every step adds up to no more than the bonus.
        self.bonus, self.unit = bonus, 2 * bonus - self.top
        self.v <<= before - self.unit
        self.reward = _whole(main.rows.reward, self.unit)
        doubt = np.zeros(len(self.reward))
        if len(remainder := main.reward_remainder):
            self.reward += _whole(remainder, self.unit)
            doubt = (main.widest + 16) ** 2 * EPS * (abs(remainder) + EPS * abs(main.rows.reward))
        self.extra = _whole(doubt, self.unit) + (1 << bonus - self.unit)

    def advantages(self, rows: Ints, sign: int) -> Floats:
        """The rows' advantages, in multiples of the bonus, which is added (sign 1) or taken off."""
        start, at = positions(self.model.rows.start, rows)
        weighted = np.add.reduceat(self.p[at] * self.v[self.model.rows.target[at] + 1], start[:-1])
        gain = self.reward[rows] + sign * self.extra[rows] - self.v[self.owner[rows] + 1]
        whole = np.maximum(weighted // self.total[rows] + gain, -1 << self.bonus - self.unit + 1000)
        return np.asarray(whole / (1 << self.bonus - self.unit), np.float64)

    def evaluate(self, equations: Equations, policy: Ints, sign: int) -> None:
        """Corrects `v` until the policy's absolute advantages are below a quarter of the bonus.

        Back substitution is done in integers. Floats would leave small differences between values
        that should be equal, and over such long episodes the rounding errors of correcting those
        would add up to more than the differences themselves.
        """
        states, start, target, p, leak, scale = equations.triangle()
        unit = _last_bit(np.append(p, leak))
        weights, leaks = _whole(p, unit).tolist(), _whole(leak, unit).tolist()
        targets, rows = target.tolist(), []
        for state, (lo, hi) in zip(states.tolist(), pairwise(start.tolist()), strict=True):
            rows.append((state, targets[lo:hi], weights[lo:hi], sum(weights[lo:hi], leaks[state])))
        for _ in range(MOST_CORRECTIONS):
            self.main.team.check()
            residual = self.advantages(policy, sign)
            if abs(residual).max() < 0.25:
                return
            own = equations.carried(residual) * scale
            x = _whole(own, self.unit - self.bonus).tolist()
            for state, following, weight, total in reversed(rows):
                x[state] += sum(map(mul, weight, map(x.__getitem__, following))) // total
            self.v[1:] += np.array(x, object)
        raise _beyond_reach("the equations of a nearly optimal policy are too ill-conditioned")

    def floats(self) -> Floats:
        return np.ldexp(np.asarray(self.v[1:] / (1 << self.top - self.unit), np.float64), self.top)


def _equations(model: Ordered, main: Bellman, policy: Ints) -> Equations:
    equations = Equations(model.rows, policy, 0, main.n, main.v, main.team, MOST_FILL)
    equations.remove_states()
    if not equations.complete:
        raise _beyond_reach(
            "episodes can last over 1e13 steps, and the states are too densely linked to be "
            "eliminated exactly"
        )
    return equations


def solve_in_integers(
    model: Ordered, main: Bellman, policy: Ints, aim: float
) -> tuple[Floats, Ints, float]:
    """The values, a policy that earns them, and the bound, by policy iteration from this one."""
    checks.fits_in_memory(
        "proving the values of episodes that can last over 1e13 steps",
        BYTES_PER_OUTCOME * main.entries,
        "use gamma < 1",
    )
    top, every = math.frexp(max(main.size, aim))[1], np.arange(len(main.q))
    aim, values = max(aim, math.ldexp(EPS, top)), WholeValues(model, main, top)
    values.set_bonus(values.bonus)
    proper = model.way_out
    while True:
        equations = _equations(model, main, policy)
        endless = equations.endless
        if len(endless):
            if (cycle := equations.cycle_at_no_loss()) is not None:
                raise endless_cycle(model.given_state(cycle))
            trapped = np.isinf(equations.solve(np.zeros(main.n)))
            # The bonus made a losing loop look profitable. Go back to rows that end, and lower it.
            policy[trapped], wanted = proper[trapped], values.bonus - 1
        else:
            steps = min(equations.solve(np.ones(main.n)).max(), 1e300)
            wanted = math.frexp(aim)[1] - math.frexp(steps)[1] - 4
        if wanted < values.bonus:
            if wanted < top - MOST_BITS:
                raise _beyond_reach("nearly optimal play can last over 1e190 steps")
            values.set_bonus(wanted - 20)
        if len(endless):
            continue
        values.evaluate(equations, policy, 1)
        proper, advantage = policy, values.advantages(every, 1)
        best = np.lexsort((-advantage, values.owner))[model.rows.first[:-1]]
        if advantage.max() < 0.75:
            break
        policy = np.where(advantage[best] > 0.5, best, policy)
        main.iterations += 1
    upper = values.floats()
    values.evaluate(equations, policy, -1)
    lower = values.floats()
    return (upper + lower) / 2, policy, float((upper - lower).max() + 2 * EPS * abs(upper).max())
