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
    COMPONENT,
    CYCLE,
    CYCLING,
    EVALUATE,
    EXACT,
    FINISHED,
    MOST_SWEEPS,
    PAUSED,
    PRICE,
    SOLVING,
    EFFORT,
    REMAINING,
    WIDEST,
    TOO_LARGE,
    Descent,
    Elimination,
    Rows,
)
from .elimination import load_rows, removal_pass, substitute
from .exact_sweeps import AHEAD, expected, fetch_ahead

SLICE = 30000000.0  # the work between two returns to Python
REMOVAL_COST = 2.0  # of one entry, in an elimination
KERNEL_BUDGET = 100.0  # sweeps; an elimination that costs more is left to Python
ROUNDING = 2e-13  # relative changes this small may be nothing but rounding

# The entries of `Descent.progress` that Python does not read.
IDLE = 5  # evaluations, or else sweeps, in which only rounding seemed left
SWEEPS = 6  # improving ones, of this component
SPENT = 7  # since the last evaluation
EVALUATIONS = 8
EXCESS = 9  # the largest change of the last sweep, beyond what is small for its state
LEAST_EXCESS = 10
SIZE = 11  # of the largest value
SWITCHES = 12  # of actions, in the last sweep
LAST_SQUARES = 13  # of the changes in the sweep before
CYCLE_WORK = 14  # of the last improving sweep and what followed it


@inline
def own_value(rows: Rows, boost: Floats, row: int, v: Floats) -> float:
    """What solves the row's own equation, if its state's entry in v is 0."""
    return (rows.reward[row] + rows.gamma * expected(rows, row, v)) * boost[row]


@inline
def improve_state(rows: Rows, plan: Descent, v: Floats, policy: Ints, state: int) -> float:
    """The best value. The policy changes only for more than rounding could explain."""
    v[state + 1] = 0.0
    best = held = -INFINITY
    choice = former = policy[state]
    for row in range(rows.first[state], rows.first[state + 1]):
        value = own_value(rows, plan.boost, row, v)
        held = value if row == former else held
        choice = row if value > best else choice
        best = value if value > best else best
    policy[state] = choice if best - held > plan.relative * max(best, -best) else former
    return best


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
    """If one slow mode has made the last two changes, its series is summed at once (Aitken)."""
    excess = size = squares = products = 0.0
    switches = 0
    for i in range(lo, hi):
        state = lo + hi - 1 - i if backward else i
        old = v[state + 1]
        if improving:
            former = policy[state]
            new = improve_state(rows, plan, v, policy, state)
            switches += 1 if policy[state] != former else 0
        else:
            fetch_ahead(rows, policy, state + AHEAD)
            v[state + 1] = 0.0
            new = own_value(rows, plan.boost, policy[state], v)
        v[state + 1] = new
        change = new - old
        squares += change * change
        products += change * plan.change[state - lo]
        plan.change[state - lo] = change
        size = max(size, max(new, -new))
        excess = max(excess, max(change, -change) - plan.relative * max(new, -new))
    progress = plan.progress
    if improving:
        progress[EXCESS] = excess
        progress[SIZE] = size
        progress[SWITCHES] = as_float(switches)
    ratio = products / (progress[LAST_SQUARES] + 1e-300)
    rest = 1.0 - ratio
    progress[LAST_SQUARES] = squares
    if plan.follows and switches == 0 and excess > plan.goal and 1e-6 < rest < 0.7:
        if squares - ratio * products < 0.01 * rest * rest * squares:
            for state in range(lo, hi):
                v[state + 1] += plan.change[state - lo] * (ratio / rest)
                plan.change[state - lo] = 0.0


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
    budget = as_int(2.0 * progress[PRICE] / REMOVAL_COST)
    within = True
    while within and system.count[REMAINING]:
        within = removal_pass(system, system.count[WIDEST], budget)
    if not within:
        progress[PRICE] *= 4.0
        return SOLVING
    progress[PRICE] = REMOVAL_COST * system.count[EFFORT]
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
    """Where the policy is worth -inf it takes the way out. Counts the changes."""
    changed = 0
    for state in range(lo, hi):
        if v[state + 1] == -INFINITY and policy[state] != plan.way_out[state]:
            policy[state] = plan.way_out[state]
            changed += 1
    return changed


@inline
def binary_digits(x: float) -> float:
    """log2(x) plus a constant, roughly."""
    return as_float(float_bits(x)) / 4503599627370496.0


@inline
def is_settled(plan: Descent) -> bool:
    progress = plan.progress
    return (
        progress[EXCESS] <= plan.goal
        or (progress[EXACT] > 0.0 and progress[SWITCHES] == 0.0)
        or progress[IDLE] > plan.patience
    )


@inline
def is_slow(plan: Descent, before: float) -> bool:
    """Whether sweeps, at their latest rate, would cost more than a few evaluations."""
    progress = plan.progress
    wanted = max(plan.goal, plan.relative * progress[SIZE])
    gained = binary_digits(before) - binary_digits(progress[EXCESS])
    left = max(binary_digits(progress[EXCESS]) - binary_digits(wanted), 4.0)
    return left * progress[CYCLE_WORK] > 3.0 * gained * progress[PRICE]


@inline
def advance_component(
    rows: Rows, plan: Descent, system: Elimination, v: Floats, policy: Ints, lo: int, hi: int
) -> int:
    """One improving sweep, and whatever should follow it."""
    progress = plan.progress
    actions = (rows.first[hi] - rows.first[lo]) / (hi - lo)
    work = rows.start[rows.first[hi]] - rows.start[rows.first[lo]] + (2 * actions + 3) * (hi - lo)
    policy_work = (work - 3 * (hi - lo)) / actions + 3 * (hi - lo)
    if progress[SWEEPS] == 0.0:
        progress[PRICE] = 8.0 * policy_work
        progress[EXCESS] = progress[LEAST_EXCESS] = INFINITY
        for state in range(lo, hi):
            plan.change[state - lo] = 0.0
        if not plan.warm:
            start_low(rows, v, lo, hi)

    evaluates = False
    if progress[EXACT] > 0.0 and length(plan.way_out):
        trapped = leave_traps(plan, v, policy, lo, hi)
        evaluates = trapped > 0
    if not evaluates:
        before = progress[EXCESS]
        turn = as_int(progress[SWEEPS])
        backward = (turn + 1) % (2 if progress[EVALUATIONS] > 0.0 else 8) == 0
        sweep_in_place(rows, plan, v, policy, lo, hi, True, backward)
        progress[SWEEPS] += 1.0
        progress[SPENT] += work
        if not progress[SIZE] <= plan.ceiling:
            return TOO_LARGE
        if progress[EXCESS] < 0.5 * progress[LEAST_EXCESS]:
            progress[LEAST_EXCESS] = progress[EXCESS]
            progress[IDLE] = 0.0
        if is_settled(plan):
            return FINISHED
        progress[EXACT] = 0.0
        due = progress[SPENT] >= progress[PRICE]
        if progress[EVALUATIONS] > 0.0:
            due = progress[SPENT] >= max(2.0 * work, progress[PRICE] / 2)
        evaluates = plan.evaluates and (not plan.follows or (due and is_slow(plan, before)))
        if progress[EXCESS] <= ROUNDING * progress[SIZE] and (evaluates or not plan.evaluates):
            progress[IDLE] += 1.0
        progress[CYCLE_WORK] = work
        if not evaluates:
            if plan.follows and actions > 1.5 and progress[EXCESS] > before / 8:
                for _ in range(as_int(min(actions + 1, 8.0))):
                    sweep_in_place(rows, plan, v, policy, lo, hi, False, False)
                    progress[SPENT] += policy_work
                    progress[CYCLE_WORK] += policy_work
            return SOLVING

    progress[LAST_SQUARES] = INFINITY  # the changes are about to be overwritten
    progress[EXACT] = 0.0
    status: int = SOLVING
    while status == SOLVING and progress[EXACT] == 0.0:
        if progress[PRICE] > KERNEL_BUDGET * policy_work:
            status = EVALUATE
        else:
            status = evaluate_exactly(rows, plan, system, v, policy, lo, hi)
            if progress[EXACT] == 0.0 and plan.follows and progress[EVALUATIONS] == 0.0:
                return status
    progress[EVALUATIONS] += 1.0
    progress[SPENT] = 0.0
    return status


@kernel
def descend(rows: Rows, plan: Descent, system: Elimination, v: Floats, policy: Ints) -> int:
    """Goes on from `plan.progress`, and returns why it stopped."""
    progress = plan.progress
    work = 0.0
    for component in range(as_int(progress[COMPONENT]), length(plan.bounds) - 1):
        lo = plan.bounds[component]
        hi = plan.bounds[component + 1]
        if hi == lo + 1:
            best = improve_state(rows, plan, v, policy, lo)
            v[hi] = best
            continue
        progress[COMPONENT] = as_float(component)
        status: int = SOLVING
        while status == SOLVING:
            if work > SLICE:
                return PAUSED
            status = advance_component(rows, plan, system, v, policy, lo, hi)
            work += progress[CYCLE_WORK] + (progress[PRICE] if progress[SPENT] == 0.0 else 0.0)
        if status != FINISHED:
            return status
        progress[MOST_SWEEPS] = max(progress[MOST_SWEEPS], progress[SWEEPS])
        for k in range(PRICE, length(progress)):
            progress[k] = 0.0
    return FINISHED
