"""Solving a Markov chain's equations by Gaussian elimination, one state at a time.

A removed state's row is substituted into the rows that lead to it. The pivot, which is the chance
of leaving the state, is summed from its outcomes rather than subtracted from 1 (Grassmann, Taksar
and Heyman 1985), so no digits are lost however long episodes last.

A line or a tree is removed in one pass, in its own order. For other graphs,
each pass brings the remaining rows up to date, and removes those that are narrow enough. That
approximates the minimum-degree order, and needs no list of each state's predecessors. The work
stops when its budget or its space runs out. SciPy's sparse LU can neither stop early nor avoid
subtraction, which is why it is not used.
"""

from __future__ import annotations

from ...arrays import Floats, Int32s, Ints
from ...compiler import inline, kernel
from ...primitives import INFINITY, length
from ...structs import Additions, Component, Descent, Elimination, Rows

REMAINS = -1  # the rank of a state that has not been removed
LONGEST_CHAIN = 48  # the limit on `Elimination.chain`; see `remove_state`
CLIQUE = 16  # wider rows mostly list the same states as their neighbours, so add little fill-in
LEAST_CHANCE = 1e-300  # a floor on probabilities, so that underflow never removes a possible move


@inline
def load_row(
    system: Elimination, rows: Rows, row: int, i: int, lo: int, hi: int, v: Floats, at: int
) -> float:
    """Stores a row from `at` on, as the equation of state lo + i. Returns its right-hand side."""
    system.begin[i] = at
    outside = leak = 0.0
    for j in range(rows.start[row], rows.start[row + 1]):
        other = rows.target[j] - lo
        if other < 0 or other >= hi - lo:
            leak += rows.p[j]
            outside += rows.p[j] * v[rows.target[j] + 1]
        elif other != i:
            system.target[at] = other
            system.p[at] = rows.gamma * rows.p[j]
            at += 1
    system.end[i] = at
    system.leak[i] = (1.0 - rows.gamma) + rows.gamma * leak
    return rows.reward[row] + rows.gamma * outside


@inline
def load_rows(
    system: Elimination, rows: Rows, policy: Ints, lo: int, hi: int, v: Floats, b: Floats
) -> None:
    """The equations of the policy on these states, given the values of all others."""
    filled = 0
    for i in range(hi - lo):
        side = load_row(system, rows, policy[lo + i], i, lo, hi, v, filled)
        b[i] = side
        filled = system.end[i]
        system.remaining[i] = i
        system.rank[i] = REMAINS
        system.weight[i] = 0.0
    counts = system.counts[0]
    counts.removed = counts.forward_steps = counts.effort = 0
    counts.remaining = hi - lo
    counts.nonzeros = filled
    counts.widest = 2
    counts.half = 1
    system.row_start[0] = 0


@inline
def heap_push(heap: Int32s, size: int, rank: int) -> None:
    at = size
    while at > 0 and heap[(at - 1) >> 1] > rank:
        heap[at] = heap[(at - 1) >> 1]
        at = (at - 1) >> 1
    heap[at] = rank


@inline
def heap_drop_least(heap: Int32s, size: int) -> None:
    """Removes the least entry. `size` is the number of entries left afterwards."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += 1 if heap[child + 1] < heap[child] else 0
        if heap[child] >= heap[size]:
            break
        heap[at] = heap[child]
        at = child
    heap[at] = heap[size]


@inline
def enlist(system: Elimination, state: int, end: int, queued: int) -> int:
    """Adds a state that the row being rewritten does not list yet.

    A remaining state is put at the row's `end`, and the result is 1. A removed one is queued for
    substitution, and the result is 0.
    """
    if system.rank[state] == REMAINS:
        system.target[end] = state
        return 1
    heap_push(system.heap, queued, system.rank[state])
    return 0


@inline
def refresh_row(system: Elimination, state: int, at: int) -> int:
    """Rewrites a row from `at` on, in terms of remaining states only. Returns where it ends.

    Removed states are substituted in the order of their removal, so that each is met once.
    """
    counts = system.counts[0]
    end = at
    queued = 0
    system.weight[state] = 1.0  # so that a return to the state is never listed
    for j in range(system.begin[state], system.end[state]):
        other = system.target[j]
        if system.weight[other] == 0.0:
            listed = enlist(system, other, end, queued)
            end += listed
            queued += 1 - listed
        system.weight[other] += max(system.p[j], LEAST_CHANCE)
    effort = system.end[state] - system.begin[state] + 4
    leak = system.leak[state]
    steps = counts.forward_steps
    while queued:
        rank = system.heap[0]
        queued -= 1
        heap_drop_least(system.heap, queued)
        pivot = system.removed[rank]
        chance = system.weight[pivot]
        system.weight[pivot] = 0.0
        if system.leak[pivot] > 0.0:
            leak += max(chance * system.leak[pivot], LEAST_CHANCE)
        system.forward.into[steps] = state
        system.forward.of[steps] = pivot
        system.forward.times[steps] = chance * system.scale[pivot]
        steps += 1
        effort += system.row_start[rank + 1] - system.row_start[rank] + 4
        for j in range(system.row_start[rank], system.row_start[rank + 1]):
            other = system.back.of[j]
            if system.weight[other] == 0.0:
                listed = enlist(system, other, end, queued)
                end += listed
                queued += 1 - listed
            system.weight[other] += max(chance * system.back.times[j], LEAST_CHANCE)
    for j in range(at, end):
        system.p[j] = system.weight[system.target[j]]
        system.weight[system.target[j]] = 0.0
    system.weight[state] = 0.0
    system.begin[state] = at
    system.end[state] = end
    system.leak[state] = leak
    counts.forward_steps = steps
    counts.effort += effort
    return end


@inline
def remove_state(system: Elimination, state: int) -> None:
    """Eliminates a state, whose normalised row is kept in `back` for the back substitution.

    A state that can never be left gets a scale of 0, and counts as an exit for the others.
    """
    counts = system.counts[0]
    total = system.leak[state]
    for j in range(system.begin[state], system.end[state]):
        total += system.p[j]
    scale = 1.0 / total if total > 0.0 else 0.0
    system.scale[state] = scale
    system.leak[state] = system.leak[state] * scale if total > 0.0 else 1.0
    # Substituting a removed row brings in the removed rows that it lists, and so on. If those each
    # list several states, the result is far wider than any of them. So `chain` measures the depth
    # of such substitutions, weighted by `link`, and a state that lies too deep waits for the next
    # pass.
    width = system.end[state] - system.begin[state]
    link = 1 if width == 1 else 2 if width > CLIQUE else LONGEST_CHAIN
    rank = counts.removed
    at = system.row_start[rank]
    for j in range(system.begin[state], system.end[state]):
        other = system.target[j]
        system.back.into[at] = state
        system.back.of[at] = other
        system.back.times[at] = max(system.p[j] * scale, LEAST_CHANCE)
        system.chain[other] = max(system.chain[other], system.chain[state] + link)
        at += 1
    system.row_start[rank + 1] = at
    system.rank[state] = rank
    system.removed[rank] = state
    counts.removed = rank + 1


@inline
def removal_pass(system: Elimination, widest: int, budget: int) -> bool:
    """Brings each remaining row up to date, and removes those of at most `widest` entries.

    Returns False if the budget or the space ran out, after which the system is of no further use.
    """
    counts = system.counts[0]
    capacity = length(system.p) // 2
    first = at = counts.half * capacity
    before = counts.remaining
    kept = 0
    narrowest = before
    for i in range(before):
        system.chain[system.remaining[i]] = 0
    for i in range(before):
        state = system.remaining[i]
        removed = counts.removed
        used = max(at - first, system.row_start[removed])
        if used + before > capacity or counts.forward_steps + removed > capacity:
            return False
        if counts.effort > budget:
            return False
        end = refresh_row(system, state, at)
        if end - at <= widest and system.chain[state] < LONGEST_CHAIN:
            remove_state(system, state)
        else:
            narrowest = min(narrowest, end - at)
            system.remaining[kept] = state
            kept += 1
            at = end
    counts.remaining = kept
    counts.nonzeros = at - first
    counts.half = 1 - counts.half
    if widest >= 0 and 4 * kept > 3 * before:
        usual = (at - first) // kept
        counts.widest = max(narrowest + narrowest // 4 + 1, 5 * usual // 8)
    return True


@inline
def add_in_turn(steps: Additions, count: int, backward: bool, x: Floats) -> None:
    for i in range(count):
        k = count - 1 - i if backward else i
        x[steps.into[k]] += steps.times[k] * x[steps.of[k]]


@inline
def value_of_row(
    system: Elimination, rows: Rows, part: Component, i: int, row: int, b: Floats
) -> float:
    """Makes a row the equation of state i, and returns the value that it gives that state.

    The removed states respond to that value, and the remaining ones keep theirs.
    """
    counts = system.counts[0]
    side = load_row(system, rows, row, i, part.lo, part.hi, part.v, 0)
    b[i] = side
    refresh_row(system, i, system.end[i])
    add_in_turn(system.forward, counts.forward_steps, False, b)
    counts.forward_steps = 0
    value = b[i]
    total = system.leak[i]
    for j in range(system.begin[i], system.end[i]):
        value += system.p[j] * part.v[part.lo + system.target[j] + 1]
        total += system.p[j]
    return value / total if total > 0.0 else -INFINITY


@inline
def pass_in_order(
    system: Elimination, rows: Rows, plan: Descent, part: Component, improving: bool, budget: int
) -> bool:
    """Removes the states in their own order. Returns False if the budget or the space ran out.

    If `improving`, each state first takes its best action, and every other pass runs backwards.
    Plain policy iteration moves a boundary between two actions, such as where to stop a random
    walk, by only a few states a step. Here each choice knows the full effect of those before it,
    so one pass carries the boundary all the way (Brennan and Schwartz 1977).
    """
    counts = system.counts[0]
    n = part.hi - part.lo
    backward = improving and part.progress.evaluations % 2 > 0
    for k in range(n):
        if counts.effort > budget or system.row_start[k] + n > length(system.back.of):
            return False
        i = n - 1 - k if backward else k
        choice = former = part.policy[part.lo + i]
        best = -INFINITY
        for row in range(rows.first[part.lo + i], rows.first[part.lo + i + 1]):
            if improving and row != former:
                value = value_of_row(system, rows, part, i, row, plan.change)
                choice = row if value > best else choice
                best = max(best, value)
        held = value_of_row(system, rows, part, i, former, plan.change)
        if best - held > plan.relative * max(best, -best):
            part.policy[part.lo + i] = choice
            value_of_row(system, rows, part, i, choice, plan.change)
        remove_state(system, i)
    counts.remaining = 0
    return True


@inline
def substitute(system: Elimination, n: int, b: Floats) -> int:
    """Turns b into the solution, once every state is removed.

    States from which play may go on for ever at a loss get -inf. If it can go on for ever at no
    loss, a state on that cycle is returned and b is left unfinished. Otherwise the result is -1.
    """
    add_in_turn(system.forward, system.counts[0].forward_steps, False, b)
    for state in range(n):
        if system.scale[state] == 0.0 and b[state] >= 0.0:
            return state
        b[state] = b[state] * system.scale[state] if system.scale[state] > 0.0 else -INFINITY
    add_in_turn(system.back, system.row_start[n], True, b)
    return -1


@kernel
def load_equations(
    system: Elimination, rows: Rows, policy: Ints, lo: int, hi: int, v: Floats, b: Floats
) -> None:
    load_rows(system, rows, policy, lo, hi, v, b)


@kernel
def remove_narrow_rows(system: Elimination, widest: int, budget: int) -> bool:
    return removal_pass(system, widest, budget)


@kernel
def apply_additions(steps: Additions, count: int, backward: bool, x: Floats) -> None:
    add_in_turn(steps, count, backward, x)
