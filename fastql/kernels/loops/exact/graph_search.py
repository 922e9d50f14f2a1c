"""Searches of a model's graph. Arrays by node have TERMINAL first, and then the states."""

from __future__ import annotations

from ...arrays import Flags, Int32s, Ints
from ...compiler import inline, kernel
from ...primitives import INFINITY, length
from ...structs import TERMINAL, UNREACHED, Inward, Rows
from ..outcome_draws import LOW_HALF


@kernel
def list_edges(rows: Rows, kept: Flags, start: Ints, target: Int32s) -> None:
    """Builds adjacency lists: for each state, the next states of its kept rows."""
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
    """Tarjan's algorithm, in the form of Pearce (2016). Returns the number of components.

    Component c is order[bounds[c]:bounds[c + 1]], with its states in postorder, and leads only to
    earlier components. `label`, by node, must start as zeros, and ends as the component's number.
    During the search it holds a state's low link, and once the component is complete, n minus its
    number.
    """
    n = length(order)
    label[0] = n + 1
    count = done = depth = 0
    waiting = n  # finished states that have no component yet are stacked from the end of `order`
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
            state = path[depth + 1] & LOW_HALF
            low = label[state + 1]
    for node in range(n + 1):
        label[node] = n - label[node]
    return count


@inline
def together(label: Int32s, state: int, other: int) -> bool:
    """Whether two states share a label. With no labels, all do."""
    return length(label) == 0 or label[state + 1] == label[other + 1]


@inline
def place_moves(rows: Rows, states: Int32s, label: Int32s, inward: Inward, counting: bool) -> None:
    for i in range(length(states)):
        state = states[i]
        for row in range(rows.first[state], rows.first[state + 1]):
            if rows.reward[row] == -INFINITY:
                continue
            for j in range(rows.start[row], rows.start[row + 1]):
                if rows.target[j] == state or not together(label, state, rows.target[j]):
                    continue
                if counting:
                    inward.start[rows.target[j] + 3] += 1
                else:
                    at = inward.start[rows.target[j] + 2]
                    inward.start[rows.target[j] + 2] = at + 1
                    inward.row[at] = row
                    inward.source[at] = state


@kernel
def list_inward(rows: Rows, states: Int32s, label: Int32s, inward: Inward) -> None:
    """Fills `inward` with the available moves from these states to other nodes of the same label.

    It is a counting sort by the next state, for which `inward.start` must start as zeros.
    """
    place_moves(rows, states, label, inward, True)
    for node in range(2, length(inward.start)):
        inward.start[node] += inward.start[node - 1]
    place_moves(rows, states, label, inward, False)


@kernel
def search_back(inward: Inward, kept: Flags, steps: Int32s, queue: Int32s, goals: int) -> int:
    """Breadth-first search against the moves. Returns the number of nodes that it reaches.

    It starts from the nodes queue[:goals], whose `steps` the caller has set.
    """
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
    """Points the policy towards the goals of `search_back`, whose distances are `steps`.

    Among a state's kept rows that may move closer, it takes the one of least expected distance.
    """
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
    """Drops the kept rows that may lead to a different label, and returns how many it dropped.

    States that lose a row are marked `pending`. `left` gets each state's number of kept rows that
    may lead to another state.
    """
    dropped = 0
    for i in range(length(states)):
        state = states[i]
        moving = 0
        for row in range(rows.first[state], rows.first[state + 1]):
            if kept[row]:
                moves = leaves = False
                for j in range(rows.start[row], rows.start[row + 1]):
                    moves = moves or rows.target[j] != state
                    leaves = leaves or label[rows.target[j] + 1] != label[state + 1]
                if leaves:
                    kept[row] = 0
                    pending[state] = 1
                    dropped += 1
                elif moves:
                    moving += 1
        left[state] = moving
    return dropped


@inline
def closed_set(
    rows: Rows, kept: Flags, state: int, reach: int, inside: Flags, found: Int32s
) -> int:
    """Finds the states that kept rows can reach from `state`, and returns their number.

    They are listed in `found` and marked `inside`; the search skips states that are marked already.
    If it would read `reach` rows and outcomes or more, it undoes its marks and returns 0.
    """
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
    """Drops the kept rows that may enter a closed set from outside, until no such set is found.

    Play cannot return from a closed set, so those rows are in no end component. The sets tried are
    single states with no rows `left`, and what `closed_set` finds within `reach` from a state that
    has lost a row (Chatterjee and Henzinger 2011). `sealed` must start as zeros.
    """
    top = 0
    for i in range(length(states)):
        pending[states[i]] = 1 if left[states[i]] == 0 or (reach and pending[states[i]]) else 0
        if pending[states[i]]:
            stack[top] = states[i]
            top += 1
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
