"""Searches of a model's graph. Arrays by node have TERMINAL first, and then the states."""

from __future__ import annotations

from ...arrays import Flags, Int32s, Ints
from ...compiler import inline, kernel
from ...primitives import INFINITY, length
from ...structs import TERMINAL, UNREACHED, Inward, Rows


@kernel
def list_edges(rows: Rows, kept: Flags, start: Ints, target: Int32s) -> None:
    """The next states of each state's kept rows."""
    count = 0
    for state in range(length(start) - 1):
        for row in range(rows.first[state], rows.first[state + 1]):
            if kept[row]:
                for j in range(rows.start[row], rows.start[row + 1]):
                    target[count] = rows.target[j]
                    count += 1
        start[state + 1] = count


@kernel
def strong_components(
    start: Ints, target: Int32s, label: Int32s, order: Int32s, bounds: Int32s, path: Ints
) -> int:
    """Tarjan's search in the form of Pearce (2016). Returns the number of components.

    Component c is order[bounds[c]:bounds[c + 1]], in the order in which the search left its
    states, and leads only to earlier ones. `label`, by node, must start as zeros. It holds a
    state's low link until its component is complete, and then n less the component's number.
    """
    n = length(order)
    label[0] = n + 1
    count = done = depth = 0
    waiting = n  # the states that were left but have no component yet fill `order` from its end
    visit = 1
    for root in range(n):
        if label[root + 1]:
            continue
        state = root
        j = start[state]
        own = low = label[state + 1] = visit
        visit += 1
        while True:
            end = start[state + 1]
            while j < end and label[target[j] + 1]:
                low = min(low, label[target[j] + 1])
                j += 1
            label[state + 1] = low
            if j < end:
                path[depth] = j
                path[depth + 1] = (own << 32) | state
                depth += 2
                state = target[j]
                j = start[state]
                own = low = label[state + 1] = visit
                visit += 1
                continue
            waiting -= 1
            order[waiting] = state
            if low == own:
                last = waiting
                while last < n and label[order[last] + 1] >= own:
                    label[order[last] + 1] = n - count
                    last += 1
                size = last - waiting
                for k in range(size // 2):
                    other = order[waiting + k]
                    order[waiting + k] = order[last - 1 - k]
                    order[last - 1 - k] = other
                for k in range(size):
                    order[done + k] = order[waiting + k]
                waiting = last
                visit -= size
                done += size
                count += 1
                bounds[count] = done
            if depth == 0:
                break
            depth -= 2
            j = path[depth]
            own = path[depth + 1] >> 32
            state = path[depth + 1] & 4294967295
            low = label[state + 1]
    for node in range(n + 1):
        label[node] = n - label[node]
    return count


@inline
def together(label: Int32s, state: int, other: int) -> bool:
    """Whether two states share a label. With no labels, all do."""
    return length(label) == 0 or label[state + 1] == label[other + 1]


@kernel
def list_inward(rows: Rows, states: Int32s, label: Int32s, inward: Inward) -> None:
    """The available moves from these states to others of their label. `inward.start` is zeros."""
    for i in range(length(states)):
        state = states[i]
        for row in range(rows.first[state], rows.first[state + 1]):
            if rows.reward[row] == -INFINITY:
                continue
            for j in range(rows.start[row], rows.start[row + 1]):
                if rows.target[j] != state and together(label, state, rows.target[j]):
                    inward.start[rows.target[j] + 3] += 1
    for node in range(2, length(inward.start)):
        inward.start[node] += inward.start[node - 1]
    for i in range(length(states)):
        state = states[i]
        for row in range(rows.first[state], rows.first[state + 1]):
            if rows.reward[row] == -INFINITY:
                continue
            for j in range(rows.start[row], rows.start[row + 1]):
                if rows.target[j] != state and together(label, state, rows.target[j]):
                    at = inward.start[rows.target[j] + 2]
                    inward.start[rows.target[j] + 2] = at + 1
                    inward.row[at] = row
                    inward.source[at] = state


@kernel
def search_back(inward: Inward, kept: Flags, steps: Int32s, queue: Int32s, goals: int) -> int:
    """Breadth first from the nodes queue[:goals], which have their `steps`. Counts those met."""
    tail = goals
    head = 0
    while head < tail:
        node = queue[head]
        head += 1
        for j in range(inward.start[node], inward.start[node + 1]):
            source = inward.source[j] + 1
            if steps[source] == UNREACHED and (length(kept) == 0 or kept[inward.row[j]]):
                steps[source] = steps[node] + 1
                queue[tail] = source
                tail += 1
    return tail


@kernel
def choose_towards(rows: Rows, kept: Flags, steps: Int32s, policy: Ints) -> None:
    """Of the kept rows that may get closer, the one that does so most on average."""
    for state in range(length(policy)):
        least = INFINITY
        for row in range(rows.first[state], rows.first[state + 1]):
            mean = 0.0
            nearest: int = UNREACHED
            for j in range(rows.start[row], rows.start[row + 1]):
                nearest = min(nearest, steps[rows.target[j] + 1])
                mean += rows.p[j] * min(steps[rows.target[j] + 1], length(steps))
            if nearest < steps[state + 1] and mean < least and (length(kept) == 0 or kept[row]):
                least = mean
                policy[state] = row


@kernel
def confine(
    rows: Rows, states: Int32s, label: Int32s, kept: Flags, left: Int32s, pending: Flags
) -> int:
    """Drops and counts the kept rows that may leave their label, and marks their states pending.

    `left` counts each state's kept rows that may move it.
    """
    dropped = 0
    for i in range(length(states)):
        state = states[i]
        moving = 0
        for row in range(rows.first[state], rows.first[state + 1]):
            if kept[row]:
                moves = leaves = 0
                for j in range(rows.start[row], rows.start[row + 1]):
                    moves |= 1 if rows.target[j] != state else 0
                    leaves |= 1 if label[rows.target[j] + 1] != label[state + 1] else 0
                kept[row] = 1 - leaves
                pending[state] |= leaves
                dropped += leaves
                moving += moves - leaves
        left[state] = moving
    return dropped


@inline
def closed_set(
    rows: Rows, kept: Flags, state: int, reach: int, inside: Flags, found: Int32s
) -> int:
    """Lists, marks and counts where the kept rows lead from a state; 0 if that takes too long."""
    found[0] = state
    inside[state] = 1
    size = 1
    head = 0
    while head < size and reach > 0:
        for row in range(rows.first[found[head]], rows.first[found[head] + 1]):
            reach -= 1
            if kept[row] and reach > 0:
                reach -= rows.start[row + 1] - rows.start[row]
                for j in range(rows.start[row], rows.start[row + 1]):
                    if rows.target[j] != TERMINAL and not inside[rows.target[j]]:
                        inside[rows.target[j]] = 1
                        found[size] = rows.target[j]
                        size += 1
        head += 1
    if reach > 0:
        return size
    for k in range(size):
        inside[found[k]] = 0
    return 0


@kernel
def prune(
    rows: Rows,
    states: Int32s,
    inward: Inward,
    kept: Flags,
    left: Int32s,
    pending: Flags,
    reach: int,
    sealed: Flags,
    stack: Int32s,
    found: Int32s,
) -> None:
    """Drops the kept rows that may enter a set with no way back, until none is found.

    Such a set is a state with no rows `left`, or what a search of `reach` steps finds around a
    state that has lost one (Chatterjee and Henzinger 2011). `sealed` starts as zeros.
    """
    top = 0
    for i in range(length(states)):
        pending[states[i]] = 1 if left[states[i]] == 0 or (reach and pending[states[i]]) else 0
        stack[top] = states[i]
        top += pending[states[i]]
    while top > 0:
        top -= 1
        state = stack[top]
        pending[state] = 0
        if sealed[state]:
            continue
        size = 1
        if left[state]:
            size = closed_set(rows, kept, state, reach, sealed, found)
        else:
            found[0] = state
            sealed[state] = 1
        for k in range(size):
            for j in range(inward.start[found[k] + 1], inward.start[found[k] + 2]):
                source = inward.source[j]
                if kept[inward.row[j]] and not sealed[source]:
                    kept[inward.row[j]] = 0
                    left[source] -= 1
                    if not pending[source] and (reach or left[source] == 0):
                        pending[source] = 1
                        stack[top] = source
                        top += 1
