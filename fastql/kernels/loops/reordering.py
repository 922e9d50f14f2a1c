"""Copying a model into the order in which it is solved."""

from __future__ import annotations

from ..arrays import Flags, Floats, Int32s, Ints
from ..compiler import kernel
from ..primitives import INFINITY, length, prefetch
from ..structs import TERMINAL, Rows

NEAR = 8  # states; sweeps in both directions suit a model whose moves back are no longer than this


@kernel
def gather_rows(
    rows: Rows, members: Int32s, number: Int32s, out: Rows, origin: Ints, boost: Floats
) -> int:
    """Copies the available rows of `members` to the states that `number` gives them, by node.

    `boost` is 1 / (1 - gamma * the chance of staying). With gamma = 1, a row that stays for sure is
    left out if it costs something, and is the same as stopping if it is free. If it pays, the
    state is returned. Otherwise the result is -1.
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
def survey_components(
    rows: Rows, bounds: Int32s, cyclic: Ints, exits: Flags, sources: Flags, two_way: Flags, tangled: Flags
) -> None:
    """Marks the states that can leave their component, and those from which its values spread.

    The second are the states with the best reward if those are few, or else the first. A
    component is `two_way` if many moves go against its order, and `tangled` if they go so far that
    another order would do better. Moves to its last state, as in a restart, do not count.
    """
    for c in range(length(cyclic)):
        lo = bounds[cyclic[c]]
        hi = bounds[cyclic[c] + 1]
        best = -INFINITY
        against = far_against = leaving = richest = 0
        for state in range(lo, hi):
            leaves = 0
            for j in range(rows.start[rows.first[state]], rows.start[rows.first[state + 1]]):
                leaves |= 1 if rows.target[j] < lo else 0
                against += 1 if state < rows.target[j] < hi - 1 else 0
                far_against += 1 if state + NEAR < rows.target[j] < hi - 1 else 0
            exits[state] = leaves
            leaving += leaves
        moves = rows.start[rows.first[hi]] - rows.start[rows.first[lo]]
        two_way[cyclic[c]] = 1 if 8 * against > moves else 0
        tangled[c] = 1 if 6 * far_against > moves else 0
        if not tangled[c]:
            continue
        for row in range(rows.first[lo], rows.first[hi]):
            best = max(best, rows.reward[row])
        for state in range(lo, hi):
            for row in range(rows.first[state], rows.first[state + 1]):
                sources[state] |= 1 if rows.reward[row] == best else 0
            richest += sources[state]
        if leaving and 2 * richest > hi - lo:
            for state in range(lo, hi):
                sources[state] = exits[state]
