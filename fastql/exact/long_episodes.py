"""Total reward where nearly optimal play can last too long for floats to bound the error.

On a large FrozenLake map a policy can avoid the holes for 10^40 steps. A proof must then know each
advantage to better than 10^-48. So values are kept as whole multiples of a tiny unit, in Python's
integers, and advantages are exact. Floats only suggest each correction.

With a bonus on every step, the optimal values bound V* from above. With a fine in its place, the
values of the same policy bound it from below. The bonus shrinks until the two are close.
"""

import math
from typing import Any

import numpy as np

from .._util import checks
from ..kernels.arrays import Floats, Ints
from ..models.outcomes import positions, rows_of
from .bellman import EPS, Bellman
from .equations import MOST_FILL, Equations
from .errors import SolveError, endless_cycle
from .ordering import Ordered

FIRST_BONUS = 2.0**-70  # as a share of the largest value
LEAST_BONUS = 2.0**-700
GUARD = 2.0**-40  # the unit of the values, as a share of the bonus
MOST_CORRECTIONS = 100  # to one policy's values; each gains about twelve digits
BYTES_PER_OUTCOME = 600


def _whole(x: Floats, exponent: int) -> Any:
    """x / 2**exponent, rounded down to Python integers."""
    fraction, power = np.frexp(x)
    digits, shift = (fraction * 2.0**53).astype(np.int64).astype(object), power - 53 - exponent
    return (digits << np.maximum(shift, 0).astype(object)) >> np.maximum(-shift, 0).astype(object)


def _beyond_reach(why: str) -> SolveError:
    return SolveError(f"with gamma = 1 the error cannot be bounded: {why}; use gamma < 1")


class WholeValues:
    """Values `v`, by node, in units of 2**exponent, under a bonus on each step."""

    def __init__(self, model: Ordered, main: Bellman) -> None:
        self.model, self.main, rows = model, main, model.rows
        self.owner = rows_of(rows.first)
        self.p = _whole(rows.p, int(np.frexp(rows.p.min())[1]) - 53)
        self.total = np.add.reduceat(self.p, rows.start[:-1])
        self.v: Any = None
        self.exponent, self.bonus = 0, 0.0

    def set_bonus(self, bonus: float) -> None:
        """It may only shrink. The part of each mean reward that is in doubt goes with it."""
        main, before = self.main, self.exponent
        self.bonus, self.exponent = bonus, math.frexp(bonus * GUARD)[1]
        self.v = _whole(main.v, self.exponent) if self.v is None else self.v << before - self.exponent
        self.reward = _whole(main.rows.reward, self.exponent)
        doubt = np.zeros(len(self.reward))
        if len(main.reward_remainder):
            self.reward += _whole(main.reward_remainder, self.exponent)
            doubt = (main.widest + 16) ** 2 * EPS * (abs(main.reward_remainder) + EPS * abs(main.rows.reward))
        self.extra = _whole(doubt + bonus, self.exponent)

    def advantages(self, rows: Ints, sign: int) -> Floats:
        """With the bonus (1) or the fine (-1), as multiples of it."""
        start, at = positions(self.model.rows.start, rows)
        weighted = np.add.reduceat(self.p[at] * self.v[self.model.rows.target[at] + 1], start[:-1])
        gain = self.reward[rows] + sign * self.extra[rows] - self.v[self.owner[rows] + 1]
        whole = weighted // self.total[rows] + gain
        return np.asarray(whole.astype(np.float64) * (2.0**self.exponent / self.bonus))

    def evaluate(self, equations: Equations, policy: Ints, sign: int) -> None:
        """Makes the policy's advantages less than a quarter of the bonus in size."""
        for _ in range(MOST_CORRECTIONS):
            self.main.team.check()
            residual = self.advantages(policy, sign)
            if abs(residual).max() < 0.25:
                return
            # Over so many steps, a sum that is all rounding would grow into a large false move.
            carried, size = equations.carried(residual), equations.carried(abs(residual))
            carried[abs(carried) < 256 * EPS * size] = 0
            correction = equations.substituted(carried) * self.bonus
            if not np.isfinite(correction).all():
                break
            self.v[1:] += _whole(correction, self.exponent)
        raise _beyond_reach("the equations of a nearly optimal policy are too ill-conditioned")

    def floats(self) -> Floats:
        return np.asarray(self.v[1:].astype(np.float64) * 2.0**self.exponent)


def _equations(model: Ordered, main: Bellman, policy: Ints) -> Equations:
    equations = Equations(model.rows, policy, 0, main.n, main.v, main.team, MOST_FILL)
    equations.remove_states()
    if not equations.complete:
        raise _beyond_reach(
            "episodes can last over 1e13 steps, and the states are too densely linked to be "
            "eliminated exactly"
        )
    return equations


def solve_in_integers(model: Ordered, main: Bellman, aim: float) -> tuple[Floats, Ints, float]:
    """The values, a policy that earns them, and the bound, by policy iteration from `main`."""
    checks.fits_in_memory(
        "proving the values of episodes that can last over 1e13 steps",
        BYTES_PER_OUTCOME * main.entries,
        "use gamma < 1",
    )
    size = max(main.size, aim)
    aim, values, every = max(aim, EPS * size), WholeValues(model, main), np.arange(len(main.q))
    values.set_bonus(min(FIRST_BONUS * size, aim / 1e6))
    policy, proper = main.policy.copy(), model.way_out
    while True:
        equations = _equations(model, main, policy)
        endless = equations.endless
        if len(endless):
            if (gains := equations.carried(equations.b)[endless] >= 0).any():
                raise endless_cycle(model.given_state(int(endless[gains.argmax()])))
            trapped = np.isinf(equations.solve(np.zeros(main.n)))
            policy[trapped], wanted = proper[trapped], values.bonus * FIRST_BONUS
        else:
            wanted = aim / 8 / equations.solve(np.ones(main.n)).max()
        if wanted < values.bonus:
            if not wanted > LEAST_BONUS * size:
                raise _beyond_reach("nearly optimal play can last over 1e200 steps")
            values.set_bonus(wanted / 2**20)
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
