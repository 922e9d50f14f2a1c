"""The optimal values without a horizon, for rewards of any size."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..kernels.arrays import Floats, Ints
from ..models.criterion import Kind
from ..results import greedy
from .bellman import EPS, Bellman
from .discounted import refine, solve_discounted
from .errors import overflow
from .total import solve_total

ORDINARY = 2.0**200  # within this factor of 1, no step of a solver overflows or underflows


class Optimum(NamedTuple):
    q: Floats  # by row
    policy: Ints  # the row chosen in each state
    bound: float
    gain: Floats | None = None  # by state, with average reward


def power_of_two_below(size: float) -> float:
    """The largest that is at most `size`. As a unit, it rescales numbers without rounding them."""
    return math.ldexp(0.5, math.frexp(size)[1])


def ordinary_unit(bellman: Bellman) -> float:
    size = bellman.reward_size
    return 1.0 if not size or 1 / ORDINARY < size < ORDINARY else power_of_two_below(size)


def in_ordinary_units(
    solver: Callable[[Bellman, float], Optimum], bellman: Bellman, aim: float
) -> Optimum:
    """`solver(bellman, aim)`, on rescaled rewards if they are extremely large or small."""
    if (unit := ordinary_unit(bellman)) == 1:
        return solver(bellman, aim)
    scaled = bellman.in_units(unit)
    q, policy, bound, gain = solver(scaled, aim / unit)
    bellman.iterations += scaled.iterations
    with np.errstate(over="ignore"):
        q *= unit
    if not np.isfinite(q[policy]).all():
        raise overflow()
    return Optimum(q, policy, bound * unit + math.ulp(0), None if gain is None else gain * unit)


def optimum(bellman: Bellman, aim: float, method: str = "auto", warm: bool = False) -> Optimum:
    """The bound is at most `aim` if float64 allows. `warm` starts from `bellman.values`."""
    if bellman.kind is Kind.TOTAL:
        return Optimum(*solve_total(bellman, aim, method, sharp=False))
    q, bound = solve_discounted(bellman, aim, method, warm)
    before = math.inf
    while aim < bound < before / 4:
        before = bound
        q, bound = refine(bellman, greedy(q.reshape(bellman.n, -1))[0], aim, method)
        if bound < 4 * EPS * bellman.size:
            break
    return Optimum(q, bellman.rows.first[:-1] + greedy(q.reshape(bellman.n, -1))[1], bound)
