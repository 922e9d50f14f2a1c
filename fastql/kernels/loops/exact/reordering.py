"""Choosing the order in which a model's states are solved, and copying the model into it."""

from __future__ import annotations

from ...arrays import Flags, Floats, Int32s, Ints
from ...compiler import kernel
from ...primitives import INFINITY, length, prefetch
from ...structs import TERMINAL, Rows, Survey

NEAR = 8  # sweeps in both directions suit a model whose moves against the order are this short


@kernel
def gather_rows(
    rows: Rows, members: Int32s, number: Int32s, out: Rows, origin: Ints, boost: Floats
) -> int:
    """Copies the available rows of `members` to `out`, renumbering each node by `number`.

    `boost` gets 1 / (1 - gamma * the chance of staying). With gamma = 1, a row that is a certain
    self-loop is left out if its reward is negative, and becomes a move to TERMINAL if it is zero.
    If it is positive, the value is unbounded and the state is returned. Otherwise the result is -1.
    """
    count = filled = 0
    stopped: int = -1
    for i in range(length(members)):
        if i + 16 < length(members):
            prefetch(rows.first, members[i + 16])
            prefetch(rows.start, rows.first[members[i + 8]])
            prefetch(rows.reward, rows.first[members[i + 8]])
            prefetch(rows.p, rows.start[rows.first[members[i + 4]]])
            prefetch(rows.target, rows.start[rows.first[members[i + 4]]])
        state = number[members[i] + 1]
        for row in range(rows.first[members[i]], rows.first[members[i] + 1]):
            if rows.reward[row] == -INFINITY:
                continue
            moves = stays = 0.0
            end = filled
            for j in range(rows.start[row], rows.start[row + 1]):
                following = number[rows.target[j] + 1]
                out.target[end] = following
                out.p[end] = rows.p[j]
                moves += rows.p[j] if following != state else 0.0
                stays += rows.p[j] if following == state else 0.0
                end += 1
            leaves = 1.0 if stays == 0.0 else (1.0 - rows.gamma) + rows.gamma * moves
            if leaves == 0.0:
                if rows.reward[row] > 0.0:
                    return members[i]
                if rows.reward[row] < 0.0 or stopped == state:
                    continue
                stopped = state
                out.target[filled] = TERMINAL
                out.p[filled] = leaves = 1.0
                end = filled + 1
            out.reward[count] = rows.reward[row]
            boost[count] = 1.0 / leaves
            origin[count] = row
            filled = end
            count += 1
            out.start[count] = filled
        out.first[state + 1] = count
    return -1


@kernel
def survey_moves(
    rows: Rows, states: Int32s, label: Int32s, position: Int32s, bounds: Int32s, survey: Survey
) -> None:
    """Fills in `survey` for the order of states that `position` gives.

    Moves to a component's last state, as in a restart, do not count as against its order.
    """
    for i in range(length(states)):
        state = states[i]
        component = label[state + 1]
        own = position[state + 1]
        lo = bounds[component]
        last = bounds[component + 1] - 1
        pairs = against = far = leaves = 0
        for row in range(rows.first[state], rows.first[state + 1]):
            pairs += 1 if rows.start[row + 1] > rows.start[row] else 0
        for j in range(rows.start[rows.first[state]], rows.start[rows.first[state + 1]]):
            other = position[rows.target[j] + 1]
            leaves = 1 if other < lo else leaves
            against += 1 if own < other < last else 0
            far += 1 if own + NEAR < other < last else 0
        survey.pairs[component] += pairs
        survey.moves[component] += rows.start[rows.first[state + 1]] - rows.start[rows.first[state]]
        survey.against[component] += against
        survey.far[component] += far
        survey.exits[state] = leaves


@kernel
def mark_sources(
    rows: Rows, order: Int32s, bounds: Int32s, components: Ints, exits: Flags, sources: Flags
) -> None:
    """Marks the states from which values spread through each of these components.

    They are those with its best reward, or its exits if it has any and over half have that reward.
    """
    for c in range(length(components)):
        lo = bounds[components[c]]
        hi = bounds[components[c] + 1]
        best = -INFINITY
        richest = leaving = 0
        for i in range(lo, hi):
            for row in range(rows.first[order[i]], rows.first[order[i] + 1]):
                best = max(best, rows.reward[row])
        for i in range(lo, hi):
            for row in range(rows.first[order[i]], rows.first[order[i] + 1]):
                sources[order[i]] |= 1 if rows.reward[row] == best else 0
            richest += sources[order[i]]
            leaving += exits[order[i]]
        if leaving and 2 * richest > hi - lo:
            for i in range(lo, hi):
                sources[order[i]] = exits[order[i]]


@kernel
def deal_states(nodes: Int32s, label: Int32s, place: Int32s, order: Int32s) -> None:
    """Sorts the nodes' states into `order` by component, keeping their order within each.

    `place` holds each component's next free position.
    """
    for i in range(length(nodes)):
        order[place[label[nodes[i]]]] = nodes[i] - 1
        place[label[nodes[i]]] += 1


@kernel
def closed_component(rows: Rows, bounds: Int32s) -> int:
    """The first component of an ordered model that cannot be left, or -1."""
    for component in range(length(bounds) - 1):
        lo = bounds[component]
        j = rows.start[rows.first[lo]]
        end = rows.start[rows.first[bounds[component + 1]]]
        while j < end and rows.target[j] >= lo:
            j += 1
        if j == end:
            return component
    return -1


@kernel
def unavailable_rows_are_empty(rows: Rows) -> bool:
    outcomes = 0
    for row in range(length(rows.reward)):
        outcomes += rows.start[row + 1] - rows.start[row] if rows.reward[row] == -INFINITY else 0
    return outcomes == 0
