"""The optimal values without a horizon, for rewards of any size."""

import math
from typing import NamedTuple

import numpy as np

from ..kernels.arrays import Floats, Ints
from ..results import greedy
from .bellman import Bellman, overflow
from .discounted import refine, solve_discounted
from .undiscounted import solve_undiscounted

ORDINARY = 2.0**200  # within this factor of 1, no step of a solver overflows or underflows


class Optimum(NamedTuple):
    q: Floats  # by row
    policy: Ints  # the row chosen in each state
    bound: float


def optimum(bellman: Bellman, aim: float, method: str = "auto", warm: bool = False) -> Optimum:
    """The bound is at most `aim` if float64 allows. `warm` starts from `bellman.values`."""
    size = float(abs(bellman.best_rewards()).max())
    if size and not 1 / ORDINARY < size < ORDINARY:
        unit = math.ldexp(0.5, math.frexp(size)[1])
        scaled = bellman.in_units(unit)
        q, policy, bound = optimum(scaled, aim / unit, method, warm)
        bellman.iterations += scaled.iterations
        with np.errstate(over="ignore"):
            q *= unit
        if not np.isfinite(q[policy]).all():
            raise overflow()
        return Optimum(q, policy, bound * unit + math.ulp(0))
    if bellman.rows.gamma == 1:
        return Optimum(*solve_undiscounted(bellman))
    q, bound = solve_discounted(bellman, aim, method, warm)
    if bound > aim:
        q, bound = refine(bellman, greedy(q.reshape(bellman.n, -1))[0], aim, method)
    return Optimum(q, bellman.rows.first[:-1] + greedy(q.reshape(bellman.n, -1))[1], bound)
