"""Optimal values and policies without a horizon, for rewards and values of any size.

`in_ordinary_units` rescales extreme rewards, and `optimum` solves to one absolute error bound. Far
from a reward, discounted values shrink geometrically, and may be too small for that bound to tell
actions apart. So `sharp_optimum` goes on until each value is accurate relative to its own size.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..kernels.arrays import Flags, Floats, Ints
from ..models.criterion import Kind
from .bellman import EPS, UNDERFLOW, Bellman
from .discounted import Search, refine, solve_discounted
from .errors import overflow
from .graph import Graph
from .total import solve_total

ORDINARY = 2.0**200  # within this factor of 1, no step of a solver overflows or underflows

TIE = 1e-9  # actions count as tied if their values differ by less than this fraction
FAINT = 1e-280  # values near underflow, whose order cannot be trusted


class Optimum(NamedTuple):
    q: Floats  # by row
    policy: Ints  # the row chosen in each state
    v: Floats
    bound: float
    gain: Floats | None = None  # by state, with average reward


def power_of_two_below(size: float) -> float:
    """The largest power of two that is at most `size`. Dividing by it rounds nothing."""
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
    q, policy, v, bound, gain = solver(scaled, aim / unit)
    bellman.iterations += scaled.iterations
    with np.errstate(over="ignore"):
        q, v = q * unit, v * unit
    if not np.isfinite(v).all():
        raise overflow()
    return Optimum(q, policy, v, bound * unit + math.ulp(0), None if gain is None else gain * unit)


def optimum(bellman: Bellman, aim: float, method: str = "auto", warm: bool = False) -> Optimum:
    """The bound is at most `aim` if float64 allows. `warm` starts from `bellman.values`."""
    if bellman.kind is Kind.TOTAL:
        return Optimum(*solve_total(bellman, aim, method, sharp=False))
    bound, before = solve_discounted(bellman, aim, method, warm), math.inf
    while aim < bound < before / 4:
        before, bound = bound, refine(bellman, aim, method)
        if bound < 4 * EPS * bellman.size:
            break
    return Optimum(bellman.q, bellman.policy.copy(), bellman.new[1:].copy(), bound)


def _undecided(bellman: Bellman, found: Optimum) -> Flags | None:
    """The states in which the bound leaves the best action open, or None if there are none."""
    marks = np.empty(bellman.n, np.bool_)
    any_marked = bellman.kernels.mark_undecided(
        bellman.rows, found.q, found.policy, 2 * found.bound, marks
    )
    return marks if any_marked else None


def _finer(
    bellman: Bellman, coarse: Optimum, undecided: Flags, method: str
) -> tuple[Optimum, Flags]:
    """Solves again to nine digits of each value, if some undecided state's value is small.

    Returns that optimum, and the states in which its action should replace that of `coarse`.
    """
    v = coarse.v
    small = abs(v) * TIE < coarse.bound
    if not (undecided & small).any():
        return coarse, np.zeros(bellman.n, np.bool_)
    search = Search(bellman, 0.0, method)
    bellman.q = np.empty_like(coarse.q)
    # A value within the bound of 0 may be all error, which sweeps would be slow to remove.
    bellman.values[:] = np.where(abs(v) <= coarse.bound, 0.0, v)
    search.descend(True, UNDERFLOW, TIE / 10 * (1 - bellman.rows.gamma))
    policy = bellman.policy.copy()
    fine = Optimum(bellman.q, policy, bellman.q[policy], search.bound(shifted=False))
    _head_for_rewards(bellman, fine)
    best = fine.v
    better = best - fine.q[coarse.policy] > 2 * TIE * abs(best)
    return fine, (better | (abs(best) < FAINT)) & (fine.policy != coarse.policy)


def _head_for_rewards(bellman: Bellman, found: Optimum) -> None:
    """Where values have underflowed, breaks ties towards the nearest state that is worth more."""
    v = found.v
    faint = abs(v) < FAINT
    if faint.any() and ((v >= FAINT) & (v < 1e30 * FAINT)).any():
        graph = Graph(bellman.rows)
        tied = faint[graph.owner] & (found.q > -FAINT)
        graph.head_for(np.flatnonzero(v >= FAINT) + 1, found.policy, tied)


def _less_a_constant(bellman: Bellman, found: Optimum, reward: float) -> tuple[Bellman, Optimum]:
    """An equivalent model and optimum, with the value of earning `reward` for ever subtracted."""
    rows, for_ever = bellman.rows, reward / (1 - bellman.rows.gamma)
    ending = bellman.chances_of_ending()
    shifted = bellman.with_reward((rows.reward - reward) - rows.gamma * for_ever * ending)
    shifted.ordered = bellman.ordered
    return shifted, found._replace(q=found.q - for_ever, v=found.v - for_ever)


def sharp_optimum(bellman: Bellman, aim: float, method: str, warm: bool) -> Optimum:
    """As `optimum`, but the policy is optimal even where the bound cannot tell actions apart."""
    if bellman.kind is Kind.TOTAL:
        return Optimum(*solve_total(bellman, aim, method, sharp=True))
    found = optimum(bellman, aim, method, warm)
    if (undecided := _undecided(bellman, found)) is None:
        return found
    fine, wrong = _finer(bellman, found, undecided, method)
    if wrong.any():
        within = fine.bound <= max(aim, found.bound)
        found = fine if within else found._replace(policy=fine.policy)

    # If most steps have the same reward, such as a cost, values far from a goal approach that of
    # earning it for ever, rather than 0. So that constant is subtracted, and the search repeated.
    rewards = np.sort(bellman.rows.reward[found.policy[undecided]])
    if usual := float(rewards[len(rewards) // 2]):
        for_ever = usual / (1 - bellman.rows.gamma)
        if (abs(found.v[undecided] - for_ever) < abs(for_ever) / 100).any():
            shifted, start = _less_a_constant(bellman, found, usual)
            fine, wrong = _finer(shifted, start, undecided, method)
            bellman.iterations += shifted.iterations
            found = found._replace(policy=np.where(wrong, fine.policy, found.policy))
    return found
