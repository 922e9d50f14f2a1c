"""Sweeps of one component in place, which carry a change far, and their extrapolation."""

from __future__ import annotations

from ..arrays import Floats, Ints
from ..compiler import inline
from ..primitives import INFINITY, prefetch
from ..structs import (
    BEYOND_ROUNDING,
    EVALUATIONS,
    EXCESS,
    KNOWN_RATIO,
    LAST_SQUARES,
    MISMATCH,
    NARROWING,
    PRICE,
    SIZE,
    SWITCHES,
    TOTAL,
    Descent,
    Rows,
)
from .exact_sweeps import AHEAD, expected, fetch_ahead

VALUES_IN_CACHE = 120000
ROUNDING = 2e-13  # relative changes this small may be nothing but rounding


@inline
def own_value(rows: Rows, boost: Floats, row: int, v: Floats) -> float:
    """What solves the row's own equation, if its state's entry in v is 0.

    A sweep waits on the value that it has just written, so short rows do little after reading v.
    """
    j = rows.start[row]
    width = rows.start[row + 1] - j
    value = rows.reward[row] * boost[row]
    scale = rows.gamma * boost[row]
    if not 0 < width <= 3:
        return value + scale * expected(rows, row, v)
    value += (scale * rows.p[j]) * v[rows.target[j] + 1]
    if width > 1:
        value += (scale * rows.p[j + 1]) * v[rows.target[j + 1] + 1]
        if width > 2:
            value += (scale * rows.p[j + 2]) * v[rows.target[j + 2] + 1]
    return value


@inline
def improve_state(rows: Rows, plan: Descent, v: Floats, policy: Ints, state: int) -> float:
    """The best value. Only a gain that matters counts as a switch, or upsets an exact policy."""
    v[state + 1] = 0.0
    best = held = -INFINITY
    choice = former = policy[state]
    for row in range(rows.first[state], rows.first[state + 1]):
        value = own_value(rows, plan.boost, row, v)
        held = value if row == former else held
        choice = row if value > best else choice
        best = value if value > best else best
    if best - held > plan.relative * max(best, -best) + 0.5 * plan.goal:
        plan.progress[SWITCHES] += 1.0
        policy[state] = choice
    elif best > held and plan.progress[EVALUATIONS] == 0.0:
        policy[state] = choice
    return best


@inline
def extrapolate(
    plan: Descent, v: Floats, lo: int, hi: int, squares: float, products: float
) -> None:
    """If one slow mode has made the last two changes, sums its series at once (Aitken)."""
    progress = plan.progress
    ratio = products / (progress[LAST_SQUARES] + 1e-300)
    mismatch = 1.0 - ratio * products / (squares + 1e-300)
    narrows = 0.0 < mismatch < 0.6 * progress[MISMATCH]
    progress[NARROWING] = 3.0 if narrows else progress[NARROWING] - 1.0
    progress[MISMATCH] = mismatch
    rest = 1.0 - ratio
    if not (1e-7 < rest < 0.7 and mismatch < 0.01 * rest * rest):
        # Near the end, rounding blurs a ratio that was clear before.
        shift = ratio - progress[KNOWN_RATIO]
        if narrows or progress[KNOWN_RATIO] == 0.0 or not shift * shift < mismatch < 1e-3:
            return
        ratio = progress[KNOWN_RATIO]
    progress[KNOWN_RATIO] = ratio
    for state in range(lo, hi):
        v[state + 1] += plan.change[state - lo] * (ratio / (1.0 - ratio))
        plan.change[state - lo] = 0.0


@inline
def sweep_in_place(
    rows: Rows,
    plan: Descent,
    v: Floats,
    policy: Ints,
    lo: int,
    hi: int,
    improving: bool,
    backward: bool,
) -> None:
    excess = beyond_rounding = size = total = squares = products = 0.0
    progress = plan.progress
    if improving:
        progress[SWITCHES] = 0.0
    # A large component that is dear to eliminate has its moves all over v.
    scattered = improving and not backward and VALUES_IN_CACHE < hi - lo < progress[PRICE] / 1000.0
    for i in range(lo, hi):
        state = lo + hi - 1 - i if backward else i
        old = v[state + 1]
        if scattered and state + AHEAD < hi:
            for j in range(
                rows.start[rows.first[state + AHEAD]], rows.start[rows.first[state + AHEAD + 1]]
            ):
                prefetch(v, rows.target[j] + 1)
        if improving:
            new = improve_state(rows, plan, v, policy, state)
        else:
            fetch_ahead(rows, policy, state + AHEAD)
            v[state + 1] = 0.0
            new = own_value(rows, plan.boost, policy[state], v)
        v[state + 1] = new
        total += new
        change = new - old
        squares += change * change
        products += change * plan.change[state - lo]
        plan.change[state - lo] = change
        size = max(size, max(new, -new))
        excess = max(excess, max(change, -change) - plan.relative * max(new, -new))
        beyond_rounding = max(beyond_rounding, max(change, -change) - ROUNDING * max(new, -new))
    if improving:
        progress[EXCESS] = excess
        progress[BEYOND_ROUNDING] = beyond_rounding
        progress[SIZE] = size
        progress[TOTAL] = total
    if improving and progress[SWITCHES] > 0.0:
        progress[KNOWN_RATIO] = 0.0
    elif plan.follows and excess > plan.goal:
        extrapolate(plan, v, lo, hi, squares, products)
    progress[LAST_SQUARES] = squares
