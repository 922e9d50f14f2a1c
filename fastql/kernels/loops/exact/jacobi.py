"""Exact Jacobi sweeps, of Bellman's equation or of one policy, and checks on rows and values.

Sums keep one order, so results do not depend on the back end.

For sweeps of one policy, narrow rows are first packed into blocks of BLOCK states, outcome by
outcome, and padded with outcomes of chance 0. A sweep then reads memory in order, in whole vectors
and without a branch.
"""

from __future__ import annotations

from ...arrays import Flags, Floats, Ints, Many
from ...compiler import inline, kernel
from ...primitives import (
    INFINITY,
    LANES,
    exponential,
    length,
    load,
    logarithm,
    look_up,
    prefetch,
    store,
)
from ...structs import BLOCK, TERMINAL, Changes, Mixture, PackedPolicy, Rows
from ..greedy import best_value

STREAM = 384  # outcomes to prefetch ahead; amid random reads of v, the hardware falls behind


@inline
def expected(rows: Rows, row: int, v: Floats) -> float:
    """E[v]. Separate running sums hide the latency of an addition."""
    lo = rows.start[row]
    hi = rows.start[row + 1]
    a = b = c = d = -0.0  # compilers drop an addition to -0.0, but must keep one to 0.0
    j = lo
    if hi - lo == rows.full:
        while j + 4 <= hi:
            prefetch(rows.p, j + STREAM)
            a += rows.p[j] * v[j - lo + 1]
            b += rows.p[j + 1] * v[j - lo + 2]
            c += rows.p[j + 2] * v[j - lo + 3]
            d += rows.p[j + 3] * v[j - lo + 4]
            j += 4
    while j + 4 <= hi:
        prefetch(rows.p, j + STREAM)
        prefetch(rows.target, j + STREAM)
        a += rows.p[j] * v[rows.target[j] + 1]
        b += rows.p[j + 1] * v[rows.target[j + 1] + 1]
        c += rows.p[j + 2] * v[rows.target[j + 2] + 1]
        d += rows.p[j + 3] * v[rows.target[j + 3] + 1]
        j += 4
    if j < hi:
        a += rows.p[j] * v[rows.target[j] + 1]
        if j + 1 < hi:
            b += rows.p[j + 1] * v[rows.target[j + 1] + 1]
            if j + 2 < hi:
                c += rows.p[j + 2] * v[rows.target[j + 2] + 1]
    return (a + b) + (c + d)


@kernel
def improve(
    rows: Rows,
    v: Floats,
    new: Floats,
    q: Floats,
    policy: Ints,
    summary: Many[Changes],
    first: int,
    last: int,
) -> None:
    """One Bellman backup of v into `q`, with each state's best value in `new`.

    `policy` gets the row of that value.
    """
    low = INFINITY
    high = -INFINITY
    size = 0.0
    for state in range(first, last):
        best = -INFINITY
        choice = rows.first[state]
        for row in range(rows.first[state], rows.first[state + 1]):
            value = rows.reward[row] + rows.gamma * expected(rows, row, v)
            q[row] = value
            choice = row if value > best else choice
            best = value if value > best else best
        new[state + 1] = best
        policy[state] = choice
        low = min(low, best - v[state + 1])
        high = max(high, best - v[state + 1])
        size = max(size, max(best, -best))
    summary[0].lowest = low
    summary[0].highest = high
    summary[0].size = size


@inline
def soft_maximum(q: Floats, lo: int, hi: int, best: float, mixture: Mixture) -> float:
    """The log-sum-exp of q[lo:hi], whose maximum is `best`. The weights become their softmax."""
    total = 0.0
    for row in range(lo, hi):
        mixture.weights[row] = exponential((q[row] - best) / mixture.temperature)
        total += mixture.weights[row]
    for row in range(lo, hi):
        mixture.weights[row] /= total
    return best + mixture.temperature * logarithm(total)


@kernel
def mix_actions(
    rows: Rows,
    v: Floats,
    new: Floats,
    q: Floats,
    policy: Ints,
    mixture: Mixture,
    summary: Many[Changes],
    first: int,
    last: int,
) -> None:
    """As `improve`, with a soft maximum, or at temperature 0 the weighted mean, for the maximum.

    A row that the mean leaves out gets -inf. The size covers the terms of each sum, which may be
    larger than its result.
    """
    low = INFINITY
    high = -INFINITY
    size = 0.0
    for state in range(first, last):
        lo = rows.first[state]
        hi = rows.first[state + 1]
        best = -INFINITY
        value = terms = 0.0
        for row in range(lo, hi):
            q[row] = -INFINITY
            if mixture.temperature > 0.0 or mixture.weights[row] > 0.0:
                q[row] = rows.reward[row] + rows.gamma * expected(rows, row, v)
                value += mixture.weights[row] * q[row]
                terms += mixture.weights[row] * max(q[row], -q[row])
            policy[state] = row if q[row] > best else policy[state]
            best = max(best, q[row])
        if mixture.temperature > 0.0:
            value = soft_maximum(q, lo, hi, best, mixture)
            terms = max(value, -value) + mixture.temperature * (hi - lo)
        new[state + 1] = value
        low = min(low, value - v[state + 1])
        high = max(high, value - v[state + 1])
        size = max(size, terms) if terms < INFINITY else INFINITY
    summary[0].lowest = low
    summary[0].highest = high
    summary[0].size = size


@kernel
def largest_best(first: Ints, reward: Floats) -> float:
    """The largest absolute value of any state's best reward."""
    size = 0.0
    for state in range(length(first) - 1):
        best = best_value(reward, first[state], first[state + 1] - first[state])
        size = max(size, max(best, -best))
    return size


@kernel
def moves_are_short(rows: Rows, limit: int) -> bool:
    """Whether every move changes the state's number by at most `limit`, as in a queue.

    Each row's targets must be sorted.
    """
    for state in range(length(rows.first) - 1):
        for row in range(rows.first[state], rows.first[state + 1]):
            lo = rows.start[row]
            hi = rows.start[row + 1]
            if hi > lo and max(state - rows.target[lo], rows.target[hi - 1] - state) > limit:
                return False
    return True


@kernel
def has_absorbing_state(rows: Rows) -> bool:
    """Whether some state cannot be left. Rows must be sorted."""
    for state in range(length(rows.first) - 1):
        absorbs = 1
        for row in range(rows.first[state], rows.first[state + 1]):
            lo = rows.start[row]
            hi = rows.start[row + 1]
            if absorbs and hi > lo and (rows.target[lo] != state or rows.target[hi - 1] != state):
                absorbs = 0
        if absorbs:
            return True
    return False


@inline
def same_row(rows: Rows, one: int, other: int) -> bool:
    width = rows.start[one + 1] - rows.start[one]
    if rows.reward[one] != rows.reward[other] or rows.start[other + 1] - rows.start[other] != width:
        return False
    for k in range(width):
        i = rows.start[one] + k
        j = rows.start[other] + k
        if rows.target[i] != rows.target[j] or rows.p[i] != rows.p[j]:
            return False
    return True


@kernel
def mark_undecided(rows: Rows, q: Floats, policy: Ints, slack: float, out: Flags) -> int:
    """Marks and counts the states where another action's q is within `slack` of the policy's.

    An action whose row is identical to the policy's does not count.
    """
    count = 0
    for state in range(length(policy)):
        out[state] = 0
        least = q[policy[state]] - slack
        for row in range(rows.first[state], rows.first[state + 1]):
            if q[row] >= least and row != policy[state] and not same_row(rows, row, policy[state]):
                out[state] = 1
        count += 1 if out[state] else 0
    return count


@kernel
def rescale_advantages(first: Ints, v: Floats, unit: float, least: float, q: Floats) -> None:
    """Replaces each q by max(1 + (q - v) / unit, least), where v is the value of its state."""
    for state in range(length(first) - 1):
        for row in range(first[state], first[state + 1]):
            q[row] = max(1.0 + (q[row] - v[state + 1]) / unit, least)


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
    """Sweeps the policy over these blocks, alternating between v and `new` as the output.

    `summary` describes the last sweep. States beyond the packed blocks are read from `rows`.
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
