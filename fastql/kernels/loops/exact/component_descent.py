"""Solving a model's strongly connected components one after another.

A component of one state is solved in closed form. A larger one gets Gauss-Seidel sweeps, and exact
evaluations of its policy once the sweeps prove to be the slower way. None of this is trusted: the
caller proves the result by one more backup.

Work is counted in the outcomes that a sweep would read in the same time.
"""

from __future__ import annotations

from ...arrays import Floats, Ints
from ...compiler import inline, kernel
from ...primitives import INFINITY, as_float, as_int, float_bits, length
from ...structs import (
    BY_WIDTH,
    CYCLE,
    EVALUATE,
    FINISHED,
    IMPROVING,
    IN_ORDER,
    PAUSED,
    SOLVING,
    TOO_LARGE,
    TRAPPED,
    Component,
    Descent,
    Elimination,
    Progress,
    Rows,
)
from .elimination import load_rows, pass_in_order, removal_pass, substitute
from .gauss_seidel import ROUNDING, advance_wavefront, improve_state, sweep_in_place

COSTLY = 12.0  # an evaluation that costs more than this many policy sweeps is worth putting off
TWO_TO_52 = 4503599627370496.0  # the place of the exponent in a float's bits
REMOVAL_COST = 3.0  # the work for each entry that an elimination reads
KERNEL_PRICE = 200.0  # an evaluation that costs more than this many policy sweeps is left to Python
PLAIN_EVALUATIONS = 6  # policy iteration seldom needs more, unless a boundary is creeping along


@inline
def start_low(rows: Rows, v: Floats, lo: int, hi: int) -> None:
    """Sets the component's values to a low first guess.

    Updated values are then higher than the rest, so each state chooses an action that leads to an
    updated state, and one sweep propagates values a long way.
    """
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
def eliminate(rows: Rows, plan: Descent, system: Elimination, part: Component) -> int:
    """Solves for the policy's values, if that costs at most about twice `progress.price`.

    Otherwise it leaves the values, and falls back on the next order or a higher price.
    Returns CYCLE or SOLVING.
    """
    progress = part.progress
    states = part.hi - part.lo
    counts = system.counts[0]
    load_rows(system, rows, part.policy, part.lo, part.hi, part.v, plan.change)
    budget = as_int(2.0 * progress.price / REMOVAL_COST) + 32 * states
    improving = progress.elimination == IMPROVING and progress.evaluations >= PLAIN_EVALUATIONS
    within = True
    if progress.elimination != BY_WIDTH:
        within = pass_in_order(
            system, rows, plan, part, improving, budget * (3 if improving else 1)
        )
    while within and counts.remaining:
        within = removal_pass(system, counts.widest, budget)
    if not within:
        progress.price *= 4.0 if progress.elimination == BY_WIDTH else 1.0
        progress.elimination = IN_ORDER if improving else BY_WIDTH
        return SOLVING
    if not improving:
        progress.price = REMOVAL_COST * counts.effort
    endless = substitute(system, states, plan.change)
    if endless >= 0:
        progress.cycling = part.lo + endless
        return CYCLE
    for i in range(states):
        part.v[part.lo + i + 1] = plan.change[i]
    progress.exact = 1
    return SOLVING


@inline
def leave_traps(plan: Descent, part: Component) -> int:
    """Switches to `plan.way_out` in the states where the policy is worth -inf, as it never ends.

    Returns the number of switches, or -1 if the caller has yet to supply that policy.
    """
    changed = 0
    for state in range(part.lo, part.hi):
        if part.v[state + 1] == -INFINITY and length(plan.way_out) == 0:
            return -1
        if part.v[state + 1] == -INFINITY and part.policy[state] != plan.way_out[state]:
            part.policy[state] = plan.way_out[state]
            part.progress.elimination = min(part.progress.elimination, IN_ORDER)
            changed += 1
    return changed


@inline
def binary_digits(x: float) -> float:
    """log2(x) plus a constant, roughly."""
    return as_float(float_bits(x)) / TWO_TO_52


@inline
def improve_component(rows: Rows, plan: Descent, part: Component) -> None:
    """Does one improving sweep, and updates the statistics of convergence in `part.progress`."""
    progress = part.progress
    before = progress.excess
    # While actions switch, improvements may have to spread against the order of the states, so some
    # sweeps run backwards.
    backward = (
        progress.switches > 0 and (progress.sweeps + 1) % (2 if progress.evaluations else 8) == 0
    )
    sweep_in_place(rows, plan, part, True, backward)
    progress.sweeps += 1
    if progress.spent > 0.0:
        progress.recent_digits += binary_digits(before) - binary_digits(progress.excess)
    if progress.excess < 0.5 * progress.least_excess:
        progress.least_excess = progress.excess
        progress.idle = 0
    elif not plan.evaluates:
        progress.idle += 1 if progress.excess <= ROUNDING * progress.size else 0
    elif progress.spent == 0.0:
        # This sweep follows an evaluation. Policy iteration raises the sum of the values each time,
        # so a rise within the rounding error counts as no progress.
        noise = ROUNDING * progress.size * (part.hi - part.lo)
        progress.idle = 0 if progress.total > progress.best_total + noise else progress.idle + 1
        progress.best_total = max(progress.best_total, progress.total)


@inline
def is_settled(plan: Descent, progress: Progress, excess_before: float) -> bool:
    """Whether to stop: the goal is met, the policy is optimal, or only rounding errors are left."""
    return (
        progress.excess <= plan.goal
        or (progress.exact > 0 and progress.switches == 0)
        or (progress.beyond_rounding <= plan.goal and progress.excess > 0.9 * excess_before)
        or progress.idle > plan.patience
    )


@inline
def evaluation_is_due(plan: Descent, progress: Progress) -> bool:
    """Whether to evaluate the policy exactly, rather than go on sweeping.

    Where the plan allows both, it is due once the sweeps have cost a good part of an evaluation,
    and at their rate of convergence would cost as much as several more.
    """
    if not (plan.evaluates and plan.follows):
        return plan.evaluates
    if progress.spent < progress.price * (0.25 if progress.evaluations else 0.5):
        return False
    wanted = max(plan.goal, plan.relative * progress.size)
    digits_left = max(binary_digits(progress.excess) - binary_digits(wanted), 4.0)
    return digits_left * progress.recent_work > 3.0 * progress.recent_digits * progress.price


@inline
def evaluate_component(
    rows: Rows, plan: Descent, system: Elimination, part: Component, limit: float
) -> int:
    """Evaluates the policy, or returns EVALUATE if the price is above the limit.

    If the first evaluation proves costlier than was thought, sweeps get another chance instead.
    """
    progress = part.progress
    progress.last_squares = INFINITY  # the evaluation is about to overwrite `plan.change`
    progress.exact = 0
    status: int = SOLVING
    while status == SOLVING and not progress.exact:
        if progress.price > limit:
            status = EVALUATE
        else:
            status = eliminate(rows, plan, system, part)
            if not progress.exact and plan.follows and not progress.evaluations:
                return status
    progress.evaluations += 1
    progress.spent = 0.0
    return status


@inline
def begin_component(rows: Rows, plan: Descent, part: Component, price: float) -> None:
    progress = part.progress
    progress.price = price
    progress.exact = progress.evaluations = progress.idle = progress.switches = 0
    progress.spent = progress.recent_work = progress.recent_digits = 0.0
    progress.last_squares = progress.mismatch = progress.known_ratio = 0.0
    progress.elimination = IMPROVING
    progress.first = progress.last = part.lo
    progress.visits = 0
    progress.excess = progress.least_excess = INFINITY
    progress.best_total = -INFINITY
    for state in range(part.lo, part.hi):
        plan.change[state] = 0.0
    if not plan.warm:
        start_low(rows, part.v, part.lo, part.hi)


@kernel
def descend(
    rows: Rows, plan: Descent, system: Elimination, v: Floats, policy: Ints, pause: float
) -> int:
    """Resumes the search from `plan.progress`, for about `pause` work. Returns why it stopped."""
    progress = plan.progress[0]
    done = 0.0
    for component in range(progress.component, length(plan.bounds) - 1):
        lo = plan.bounds[component]
        hi = plan.bounds[component + 1]
        part = Component(lo, hi, v, policy, progress)
        if hi == lo + 1:
            best = improve_state(rows, plan, part, lo)
            v[hi] = best
            if not max(best, -best) <= plan.ceiling:
                return TOO_LARGE
            continue
        progress.component = component
        actions = (rows.first[hi] - rows.first[lo]) / (hi - lo)
        width = (rows.start[rows.first[hi]] - rows.start[rows.first[lo]]) / (actions * (hi - lo))
        improving_work = (actions * (width + 2.0) + 3.0) * (hi - lo)
        policy_work = (width + 5.0) * (hi - lo)
        if progress.sweeps == 0 and done <= pause:
            begin_component(rows, plan, part, plan.first_price[component] * policy_work)

        while True:
            if done > pause:
                return PAUSED
            # Two whole sweeps come first, since they settle most deterministic components.
            is_large = progress.price > KERNEL_PRICE * policy_work and not progress.evaluations
            if is_large and progress.sweeps == 2 and progress.first < hi:
                visits = advance_wavefront(rows, plan, part)
                done += improving_work * visits / (hi - lo)
                continue
            trapped = 0
            if progress.exact and rows.gamma == 1.0:
                trapped = leave_traps(plan, part)
            if trapped < 0:
                return TRAPPED
            if not trapped:
                before = progress.excess
                improve_component(rows, plan, part)
                if not progress.size <= plan.ceiling:
                    return TOO_LARGE
                if is_settled(plan, progress, before):
                    break
                progress.exact = 0
                if not evaluation_is_due(plan, progress):
                    # A sweep of the policy alone reads one action of each state. With many actions
                    # it is the cheap way to go on, unless improving sweeps converge fast anyway.
                    work = improving_work
                    slow = progress.price > COSTLY * policy_work and progress.excess > before / 8
                    if plan.follows and slow and actions > 2.0 and not progress.evaluations:
                        for _ in range(as_int(min(actions + 1.0, 8.0))):
                            sweep_in_place(rows, plan, part, False, False)
                            work += policy_work
                    progress.recent_digits *= 0.75
                    progress.recent_work = 0.75 * progress.recent_work + work
                    progress.spent += work
                    done += work
                    continue
            status = evaluate_component(rows, plan, system, part, KERNEL_PRICE * policy_work)
            if status != SOLVING:
                return status
            done += progress.price

        done += improving_work
        plan.first_price[component] = progress.price / policy_work
        progress.most_sweeps = max(progress.most_sweeps, progress.sweeps)
        progress.sweeps = progress.evaluations = 0
    return FINISHED
