"""Copying a caller's transition matrix into a model, and inspecting it in the same pass."""

from __future__ import annotations

from ..arrays import Floats, Int32s, Ints
from ..compiler import inline, kernel
from ..primitives import length


@inline
def row_total(p: Floats, lo: int, hi: int) -> float:
    """Four running sums hide the latency of an addition."""
    a = b = c = d = 0.0
    j = lo
    while j + 4 <= hi:
        a += p[j]
        b += p[j + 1]
        c += p[j + 2]
        d += p[j + 3]
        j += 4
    for k in range(j, hi):
        a += p[k]
    return (a + b) + (c + d)


@kernel
def copy_rows(
    start: Ints,
    given_target: Int32s,
    given_p: Floats,
    n_states: int,
    target: Int32s,
    p: Floats,
    total: Floats,
    first: int,
    last: int,
) -> int:
    """Returns the number of untidy entries: out of order, out of range, or not positive."""
    untidy = 0
    for pair in range(first, last):
        previous: int = -1
        for j in range(start[pair], start[pair + 1]):
            state: int = given_target[j]
            probability = given_p[j]
            target[j] = state
            p[j] = probability
            untidy += 0 if state > previous else 1
            untidy += 0 if probability > 0.0 else 1
            previous = state
        untidy += 0 if previous < n_states else 1
        total[pair] = row_total(p, start[pair], start[pair + 1])
    return untidy


@kernel
def count_entries(
    dense: Floats, origin: Ints, n_states: int, width: Ints, first: int, last: int
) -> None:
    for pair in range(first, last):
        found = 0
        for j in range(origin[pair], origin[pair] + n_states):
            found += 1 if dense[j] != 0.0 else 0
        width[pair] = found


@kernel
def compress_rows(
    start: Ints,
    dense: Floats,
    origin: Ints,
    target: Int32s,
    p: Floats,
    total: Floats,
    first: int,
    last: int,
) -> int:
    """Returns the number of negative and NaN entries."""
    n_states = length(dense) // length(total)
    untidy = 0
    for pair in range(first, last):
        lo = start[pair]
        hi = start[pair + 1]
        at = origin[pair]
        if hi - lo == n_states:
            for state in range(n_states):
                target[lo + state] = state
                p[lo + state] = dense[at + state]
        else:
            j = lo
            for state in range(n_states):
                if j == hi:
                    break
                target[j] = state
                p[j] = dense[at + state]
                j += 1 if p[j] != 0.0 else 0
        for j in range(lo, hi):
            untidy += 0 if p[j] > 0.0 else 1
        total[pair] = row_total(p, lo, hi)
    return untidy


@kernel
def row_totals(start: Ints, p: Floats, total: Floats) -> None:
    for pair in range(length(total)):
        total[pair] = row_total(p, start[pair], start[pair + 1])
