"""Solving a model's strongly connected components one after another.

A single state has a closed form. A larger component gets Gauss-Seidel sweeps and, once they prove
slower than that, exact evaluations of its policy. None of this is trusted: the caller proves the
result by one more backup. Work is counted in the outcomes that a sweep would read in the same time.
"""

from __future__ import annotations

from ..arrays import Floats, Ints
from ..compiler import inline, kernel
from ..primitives import INFINITY, as_float, as_int, float_bits, length, prefetch
from ..structs import (
    COMPONENT,
    CYCLE,
    CYCLING,
    EFFORT,
    EVALUATE,
    EXACT,
    FINISHED,
    MOST_SWEEPS,
    PAUSED,
    PRICE,
    REMAINING,
    SOLVING,
    SWITCHES,
    TOO_LARGE,
    TRAPPED,
    WIDEST,
    Descent,
    Elimination,
    Rows,
)
from .elimination import load_rows, removal_pass, substitute
from .exact_sweeps import AHEAD, expected, fetch_ahead

REMOVAL_COST = 3.0  # of one entry, in an elimination
KERNEL_PRICE = 200.0  # an evaluation that costs more sweeps of the policy is left to Python
KERNEL_WORK = 2e7  # as is one that would keep Ctrl-C waiting
VALUES_IN_CACHE = 120000
ROUNDING = 2e-13  # relative changes this small may be nothing but rounding

# The entries of `Descent.progress` that Python does not read.
IDLE = 5  # evaluations, or else sweeps, since the last sign of progress
SWEEPS = 6  # improving ones, of this component
SPENT = 7  # since the last evaluation
EVALUATIONS = 8
EXCESS = 9  # the largest change of the last improving sweep, beyond what is small for its state
LEAST_EXCESS = 10
SIZE = 11  # of the largest value
LAST_SQUARES = 13  # of the changes in the last sweep
TOTAL = 14  # of the values
BEST_TOTAL = 15  # after any evaluation
RECENT_WORK = 16  # of sweeps, with older ones counted less
RECENT_DIGITS = 17  # that they gained
KNOWN_RATIO = 21  # of the last extrapolation under this policy
BEYOND_ROUNDING = 20  # the largest change, less ROUNDING times its value
MISMATCH = 18  # the share of the last changes that was no multiple of those before
NARROWING = 19  # positive if that has lately fallen fast, so that an extrapolation is near


@inline
def own_value(rows: Rows, boost: Floats, row: int, v: Floats) -> float:
    """What solves the row's own equation, if its state's entry in v is 0.

    A sweep waits on the value that it has just written, so short rows do little after reading v.
    """
    j = rows.start[row]
    width = rows.start[row + 1] - j
    value = rows.reward[row] * boost[row]
    scale = rows.gamma * boost[row]
    if width > 3:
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


@inline
def start_low(rows: Rows, v: Floats, lo: int, hi: int) -> None:
    """Starting below the optimum makes each maximum prefer the values just updated."""
    outside = reward = INFINITY
    for state in range(lo, hi):
        best = -INFINITY
        for row in range(rows.first[state], rows.first[state + 1]):
            best = max(best, rows.reward[row])
        reward = min(reward, best)
    for j in range(rows.start[rows.first[lo]], rows.start[rows.first[hi]]):
        if rows.target[j] < lo:
            outside = min(outside, v[rows.target[j] + 1])
    leak = 1.0 - rows.gamma
    steps = 4.0 * (hi - lo)
    if outside == INFINITY or leak * steps >= 1.0:
        low = min(outside, reward / leak)
    else:
        low = outside + steps * min(0.0, reward - leak * outside)
    for state in range(lo, hi):
        v[state + 1] = low


@inline
def evaluate_exactly(
    rows: Rows, plan: Descent, system: Elimination, v: Floats, policy: Ints, lo: int, hi: int
) -> int:
    """Within its price, which is raised if that is too little. Returns CYCLE or SOLVING."""
    progress = plan.progress
    load_rows(system, rows, policy, lo, hi, v, plan.change)
    budget = as_int(2.0 * progress[PRICE] / REMOVAL_COST) + 32 * (hi - lo)
    within = True
    while within and system.counts[REMAINING]:
        within = removal_pass(system, system.counts[WIDEST], budget)
    if not within:
        progress[PRICE] *= 4.0
        return SOLVING
    progress[PRICE] = REMOVAL_COST * system.counts[EFFORT]
    endless = substitute(system, hi - lo, plan.change)
    if endless >= 0:
        progress[CYCLING] = as_float(lo + endless)
        return CYCLE
    for state in range(lo, hi):
        v[state + 1] = plan.change[state - lo]
    progress[EXACT] = 1.0
    return SOLVING


@inline
def leave_traps(plan: Descent, v: Floats, policy: Ints, lo: int, hi: int) -> int:
    """Where the policy is worth -inf it takes the way out. Counts changes; -1 if it has none."""
    changed = 0
    for state in range(lo, hi):
        if v[state + 1] == -INFINITY and length(plan.way_out) == 0:
            return -1
        if v[state + 1] == -INFINITY and policy[state] != plan.way_out[state]:
            policy[state] = plan.way_out[state]
            changed += 1
    return changed


@inline
def binary_digits(x: float) -> float:
    """log2(x) plus a constant, roughly."""
    return as_float(float_bits(x)) / 4503599627370496.0


@inline
def improve_component(
    rows: Rows, plan: Descent, v: Floats, policy: Ints, lo: int, hi: int, two_way: int
) -> None:
    """An improving sweep, and what it tells of the progress."""
    progress = plan.progress
    before = progress[EXCESS]
    turn = as_int(progress[SWEEPS]) + 1
    spreading = two_way > 0 and progress[SWITCHES] > 0.0  # better actions may spread either way
    backward = spreading and turn % (2 if progress[EVALUATIONS] > 0.0 else 8) == 0
    sweep_in_place(rows, plan, v, policy, lo, hi, True, backward)
    progress[SWEEPS] += 1.0
    if progress[SPENT] > 0.0:
        progress[RECENT_DIGITS] += binary_digits(before) - binary_digits(progress[EXCESS])
    if progress[EXCESS] < 0.5 * progress[LEAST_EXCESS]:
        progress[LEAST_EXCESS] = progress[EXCESS]
        progress[IDLE] = 0.0
    elif not plan.evaluates:
        progress[IDLE] += 1.0 if progress[EXCESS] <= ROUNDING * progress[SIZE] else 0.0
    elif progress[SPENT] == 0.0:
        # Each policy is better than the last, until rounding hides the difference.
        gained = progress[TOTAL] > progress[BEST_TOTAL] + ROUNDING * progress[SIZE] * (hi - lo)
        progress[IDLE] = 0.0 if gained else progress[IDLE] + 1.0
        progress[BEST_TOTAL] = max(progress[BEST_TOTAL], progress[TOTAL])


@inline
def is_settled(plan: Descent, before: float) -> bool:
    progress = plan.progress
    return (
        progress[EXCESS] <= plan.goal
        or (progress[EXACT] > 0.0 and progress[SWITCHES] == 0.0)
        or (progress[BEYOND_ROUNDING] <= plan.goal and progress[EXCESS] > 0.9 * before)
        or progress[IDLE] > plan.patience
    )


@inline
def evaluation_is_due(plan: Descent, states: int, dear: bool) -> bool:
    """Whether sweeps have cost about as much as one, and at their rate would cost several more."""
    if not (plan.evaluates and plan.follows):
        return plan.evaluates
    progress = plan.progress
    if progress[SPENT] < progress[PRICE] * (0.25 if progress[EVALUATIONS] > 0.0 else 0.75):
        return False
    wanted = max(plan.goal, plan.relative * progress[SIZE])
    left = max(binary_digits(progress[EXCESS]) - binary_digits(wanted), 4.0)
    slow = left * progress[RECENT_WORK] > 3.0 * progress[RECENT_DIGITS] * progress[PRICE]
    if not dear or progress[EVALUATIONS] > 0.0 or progress[SPENT] > 3.0 * progress[PRICE]:
        return slow
    # The first one can wait while an extrapolation is near, or the policy is still taking shape.
    extrapolating = progress[NARROWING] > 0.0 and progress[SWITCHES] == 0.0
    return slow and not extrapolating and progress[SWITCHES] < 0.01 * states + 10.0


@inline
def evaluate_component(
    rows: Rows,
    plan: Descent,
    system: Elimination,
    v: Floats,
    policy: Ints,
    lo: int,
    hi: int,
    limit: float,
) -> int:
    """Unless it proves dearer than was thought, and sweeps deserve another chance."""
    progress = plan.progress
    progress[LAST_SQUARES] = INFINITY  # the changes are about to be overwritten
    progress[EXACT] = 0.0
    status: int = SOLVING
    while status == SOLVING and progress[EXACT] == 0.0:
        if progress[PRICE] > limit:
            status = EVALUATE
        else:
            status = evaluate_exactly(rows, plan, system, v, policy, lo, hi)
            if progress[EXACT] == 0.0 and plan.follows and progress[EVALUATIONS] == 0.0:
                return status
    progress[EVALUATIONS] += 1.0
    progress[SPENT] = 0.0
    return status


@inline
def begin_component(rows: Rows, plan: Descent, v: Floats, lo: int, hi: int, price: float) -> None:
    plan.progress[PRICE] = price
    plan.progress[EXCESS] = plan.progress[LEAST_EXCESS] = INFINITY
    plan.progress[BEST_TOTAL] = -INFINITY
    for i in range(hi - lo):
        plan.change[i] = 0.0
    if not plan.warm:
        start_low(rows, v, lo, hi)


@kernel
def descend(
    rows: Rows, plan: Descent, system: Elimination, v: Floats, policy: Ints, pause: float
) -> int:
    """Goes on from `plan.progress` for about `pause` work, and returns why it stopped."""
    progress = plan.progress
    done = 0.0
    for component in range(as_int(progress[COMPONENT]), length(plan.bounds) - 1):
        lo = plan.bounds[component]
        hi = plan.bounds[component + 1]
        if hi == lo + 1:
            best = improve_state(rows, plan, v, policy, lo)
            v[hi] = best
            continue
        progress[COMPONENT] = as_float(component)
        actions = (rows.first[hi] - rows.first[lo]) / (hi - lo)
        width = (rows.start[rows.first[hi]] - rows.start[rows.first[lo]]) / (actions * (hi - lo))
        improving_work = (actions * (width + 2.0) + 3.0) * (hi - lo)
        policy_work = (width + 5.0) * (hi - lo)
        if progress[SWEEPS] == 0.0 and done <= pause:
            begin_component(rows, plan, v, lo, hi, plan.first_price[component] * policy_work)

        while True:
            if done > pause:
                return PAUSED
            trapped = 0
            if progress[EXACT] > 0.0 and rows.gamma == 1.0:
                trapped = leave_traps(plan, v, policy, lo, hi)
            if trapped < 0:
                return TRAPPED
            if not trapped:
                before = progress[EXCESS]
                improve_component(rows, plan, v, policy, lo, hi, plan.two_way[component])
                if not progress[SIZE] <= plan.ceiling:
                    return TOO_LARGE
                if is_settled(plan, before):
                    break
                progress[EXACT] = 0.0
                dear = progress[PRICE] > 12.0 * policy_work
                if not evaluation_is_due(plan, hi - lo, dear):
                    work = improving_work
                    pays = dear and actions > 2.0 and progress[EXCESS] > before / 8
                    if plan.follows and pays and progress[EVALUATIONS] == 0.0:
                        for _ in range(as_int(min(actions + 1.0, 8.0))):
                            sweep_in_place(rows, plan, v, policy, lo, hi, False, False)
                            work += policy_work
                    progress[RECENT_DIGITS] *= 0.75
                    progress[RECENT_WORK] = 0.75 * progress[RECENT_WORK] + work
                    progress[SPENT] += work
                    done += work
                    continue
            limit = min(KERNEL_PRICE * policy_work, KERNEL_WORK)
            status = evaluate_component(rows, plan, system, v, policy, lo, hi, limit)
            if status != SOLVING:
                return status
            done += progress[PRICE]

        done += improving_work
        plan.first_price[component] = progress[PRICE] / policy_work
        progress[MOST_SWEEPS] = max(progress[MOST_SWEEPS], progress[SWEEPS])
        for k in range(PRICE, length(progress)):
            progress[k] = 0.0
    return FINISHED
