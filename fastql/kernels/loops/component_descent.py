"""Solving a model's strongly connected components one after another.

A single state has a closed form. A larger component gets Gauss-Seidel sweeps and, once they prove
slower than that, exact evaluations of its policy. None of this is trusted: the caller proves the
result by one more backup. Work is counted in the outcomes that a sweep would read in the same time.
"""

from __future__ import annotations

from ..arrays import Floats, Ints
from ..compiler import inline, kernel
from ..primitives import INFINITY, as_float, as_int, float_bits, length
from ..structs import (
    BEST_TOTAL,
    BEYOND_ROUNDING,
    COMPONENT,
    CYCLE,
    CYCLING,
    EFFORT,
    EVALUATE,
    EVALUATIONS,
    EXACT,
    EXCESS,
    FINISHED,
    IDLE,
    LAST_SQUARES,
    LEAST_EXCESS,
    MOST_SWEEPS,
    NARROWING,
    PAUSED,
    PRICE,
    RECENT_DIGITS,
    RECENT_WORK,
    REMAINING,
    SIZE,
    SOLVING,
    SPENT,
    SWEEPS,
    SWITCHES,
    TOO_LARGE,
    TOTAL,
    TRAPPED,
    WIDEST,
    Descent,
    Elimination,
    Rows,
)
from .elimination import load_rows, removal_pass, substitute
from .gauss_seidel import ROUNDING, improve_state, sweep_in_place

REMOVAL_COST = 3.0  # of one entry, in an elimination
KERNEL_PRICE = 200.0  # an evaluation that costs more sweeps of the policy is left to Python
KERNEL_WORK = 2e7  # as is one that would keep Ctrl-C waiting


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
