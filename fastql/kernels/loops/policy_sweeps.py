"""Jacobi sweeps of one policy.

Narrow rows are first packed into blocks of BLOCK states, outcome by outcome, and padded with
outcomes of chance 0. A sweep then reads one stream, in whole vectors and without a branch.
"""

from __future__ import annotations

from ..arrays import Floats, Ints, Many
from ..compiler import inline, kernel
from ..primitives import INFINITY, LANES, length, load, look_up, prefetch, store
from ..structs import BLOCK, TERMINAL, Changes, PackedPolicy, Rows
from .exact_sweeps import AHEAD, STREAM, expected, fetch_ahead


@kernel
def lay_out_policy(rows: Rows, start: Ints) -> None:
    """Each block gets space for the widest row of its states."""
    for block in range(length(start) - 1):
        widest: int = 0
        for row in range(rows.first[block * BLOCK], rows.first[(block + 1) * BLOCK]):
            widest = max(widest, rows.start[row + 1] - rows.start[row])
        start[block + 1] = start[block] + BLOCK * widest


@kernel
def pack_policy(rows: Rows, policy: Ints, packed: PackedPolicy, first: int, last: int) -> None:
    """Copies the rows of these blocks that are not `held` already."""
    for state in range(first * BLOCK, last * BLOCK):
        row = policy[state]
        if row != packed.held[state]:
            fetch_ahead(rows, policy, state + AHEAD)
            packed.held[state] = row
            packed.reward[state] = rows.reward[row]
            at = packed.start[state // BLOCK] + state % BLOCK
            for j in range(rows.start[row], rows.start[row + 1]):
                packed.target[at] = rows.target[j]
                packed.p[at] = rows.gamma * rows.p[j]
                at += BLOCK
            for j in range(at, packed.start[state // BLOCK + 1], BLOCK):
                packed.target[j] = TERMINAL
                packed.p[j] = 0.0


@inline
def follow_once(
    rows: Rows, policy: Ints, packed: PackedPolicy, v: Floats, new: Floats, first: int, last: int
) -> None:
    blocks = length(packed.start) - 1
    for block in range(first, min(last, blocks)):
        for lane in range(0, BLOCK, LANES):
            total = load(packed.reward, block * BLOCK + lane)
            for j in range(packed.start[block] + lane, packed.start[block + 1], BLOCK):
                prefetch(packed.p, j + STREAM)
                prefetch(packed.target, j + STREAM)
                total = total + load(packed.p, j) * look_up(v, 1, packed.target, j)
            store(new, block * BLOCK + lane + 1, total)
    for state in range(max(first, blocks) * BLOCK, min(last * BLOCK, length(policy))):
        new[state + 1] = rows.reward[policy[state]] + rows.gamma * expected(rows, policy[state], v)


@kernel
def follow(
    rows: Rows,
    policy: Ints,
    packed: PackedPolicy,
    sweeps: int,
    v: Floats,
    new: Floats,
    summary: Many[Changes],
    first: int,
    last: int,
) -> None:
    """Sweeps of these blocks, from v to new and back in turn. The summary is of the last one.

    States beyond the packed blocks are read where they lie.
    """
    for sweep in range(sweeps):
        if sweep & 1:
            follow_once(rows, policy, packed, new, v, first, last)
        else:
            follow_once(rows, policy, packed, v, new, first, last)
    low = INFINITY
    high = -INFINITY
    for node in range(first * BLOCK + 1, min(last * BLOCK, length(policy)) + 1):
        low = min(low, new[node] - v[node])
        high = max(high, new[node] - v[node])
    summary[0].lowest = low if sweeps & 1 else -high
    summary[0].highest = high if sweeps & 1 else -low
