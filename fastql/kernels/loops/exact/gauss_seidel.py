"""Gauss-Seidel sweeps of one component, their extrapolation, and a wavefront of them.

Each new value is used at once, so in a good order of states one sweep carries a change a long way.
"""

from __future__ import annotations

from ...arrays import Floats
from ...compiler import inline
from ...primitives import INFINITY
from ...structs import Component, Descent, Rows
from .jacobi import expected

ROUNDING = 2e-13  # relative changes this small may be nothing but rounding
MOST_VISITS = 64  # a wavefront that needs more updates than this for each state is given up


@inline
def own_value(rows: Rows, boost: Floats, row: int, v: Floats) -> float:
    """The state's value if it always takes this row. The caller has set its entry in v to 0.

    `boost` then accounts for the row's moves back to the state. Each state's value depends on the
    one just computed, so short rows do all other arithmetic before they read v, to shorten that
    wait.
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
def improve_state(rows: Rows, plan: Descent, part: Component, state: int) -> float:
    """Returns the state's best value, and updates its action in the policy.

    A gain within the tolerance does not count as a switch. After an evaluation it does not change
    the action either, since rounding errors could then make policy iteration cycle.
    """
    v = part.v
    policy = part.policy
    v[state + 1] = 0.0
    best = held = -INFINITY
    choice = former = policy[state]
    for row in range(rows.first[state], rows.first[state + 1]):
        value = own_value(rows, plan.boost, row, v)
        held = value if row == former else held
        choice = row if value > best else choice
        best = value if value > best else best
    if best - held > plan.relative * max(best, -best) + 0.5 * plan.goal:
        part.progress.switches += 1
        policy[state] = choice
    elif best > held and part.progress.evaluations == 0:
        policy[state] = choice
    return best


@inline
def extrapolate(plan: Descent, part: Component, squares: float, products: float) -> None:
    """Aitken's extrapolation: if the changes shrink geometrically, adds the rest of the series.

    `squares` and `products` are the inner products of the last sweep's changes with themselves and
    with those of the sweep before. The nearer their ratio is to 1, the more nearly parallel the two
    must be.
    """
    progress = part.progress
    ratio = products / (progress.last_squares + 1e-300)
    mismatch = 1.0 - ratio * products / (squares + 1e-300)
    narrows = 0.0 < mismatch < 0.6 * progress.mismatch
    progress.mismatch = mismatch
    rest = 1.0 - ratio
    if not (1e-7 < rest < 0.7 and mismatch < 0.01 * rest * rest):
        # Near convergence, rounding errors blur the ratio. The one from the last extrapolation is
        # then used, if it still fits.
        shift = ratio - progress.known_ratio
        if narrows or progress.known_ratio == 0.0 or not shift * shift < mismatch < 1e-3:
            return
        ratio = progress.known_ratio
    progress.known_ratio = ratio
    for state in range(part.lo, part.hi):
        part.v[state + 1] += plan.change[state] * (ratio / (1.0 - ratio))
        plan.change[state] = 0.0


@inline
def sweep_in_place(
    rows: Rows, plan: Descent, part: Component, improving: bool, backward: bool
) -> None:
    """One sweep, which takes each state's best action if `improving`, and else the policy's."""
    lo = part.lo
    hi = part.hi
    v = part.v
    excess = beyond_rounding = size = total = squares = products = 0.0
    progress = part.progress
    if improving:
        progress.switches = 0
    for i in range(lo, hi):
        state = lo + hi - 1 - i if backward else i
        old = v[state + 1]
        if improving:
            new = improve_state(rows, plan, part, state)
        else:
            v[state + 1] = 0.0
            new = own_value(rows, plan.boost, part.policy[state], v)
        v[state + 1] = new
        total += new
        change = new - old
        squares += change * change
        products += change * plan.change[state]
        plan.change[state] = change
        size = max(size, max(new, -new))
        excess = max(excess, max(change, -change) - plan.relative * max(new, -new))
        beyond_rounding = max(beyond_rounding, max(change, -change) - ROUNDING * max(new, -new))
    if improving:
        progress.excess = excess
        progress.beyond_rounding = beyond_rounding
        progress.size = size
        progress.total = total
    if improving and progress.switches > 0:
        progress.known_ratio = 0.0
    elif plan.follows and excess > plan.goal:
        extrapolate(plan, part, squares, products)
    progress.last_squares = squares


@inline
def advance_wavefront(rows: Rows, plan: Descent, part: Component) -> int:
    """Moves the wavefront on by two layers of states, and sweeps it. Returns its size.

    On a plane, values settle one layer after another. Those behind that edge need no more updates,
    and those far ahead of it cannot settle yet. So sweeping only the edge takes a few dozen updates
    of each state, where whole sweeps take a number that grows with the plane's side.
    """
    progress = part.progress
    if progress.visits == 0:
        farthest = part.lo  # the last state that this one, or any before it, may move to
        for state in range(part.lo, part.hi):
            for j in range(rows.start[rows.first[state]], rows.start[rows.first[state + 1]]):
                farthest = max(farthest, rows.target[j])
            plan.farthest[state] = farthest
    for _ in range(2):
        read = plan.farthest[max(progress.last - 1, part.lo)] + 1
        progress.last = min(max(read, progress.last + 8), part.hi)
    front = Component(progress.first, progress.last, part.v, part.policy, progress)
    sweep_in_place(rows, plan, front, True, False)
    progress.visits += front.hi - front.lo
    unsettled = front.lo
    while unsettled < front.hi:
        size = max(part.v[unsettled + 1], -part.v[unsettled + 1])
        if max(plan.change[unsettled], -plan.change[unsettled]) > plan.goal + plan.relative * size:
            break
        unsettled += 1
    first = unsettled
    while part.lo < first < part.hi and plan.farthest[first - 1] >= unsettled:
        first -= 1
    is_whole = progress.last == part.hi and 2 * first < part.lo + part.hi
    is_stuck = progress.visits > MOST_VISITS * (progress.last - part.lo)
    progress.first = part.hi if is_whole or is_stuck else first
    return front.hi - front.lo
