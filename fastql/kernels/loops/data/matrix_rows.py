"""Passes over the rows of a transition matrix.

These copy a caller's matrix into a model and check it in the same pass, take means in extended
precision, and merge outcomes that differ only in their rewards.
"""

from __future__ import annotations

from ...arrays import Floats, Int32s, Ints
from ...compiler import inline, kernel
from ...primitives import length, square_root
from ...structs import MOST_REWARDS

SPLITTER = 134217729.0  # 2^27 + 1
HEADROOM = 1073741824.0  # 2^30; dividing by it first keeps the split from overflowing


@inline
def row_total(p: Floats, lo: int, hi: int) -> float:
    """The sum of p[lo:hi]. Four running sums hide the latency of an addition."""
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
    """Copies sparse rows, and counts the entries out of order, out of range or not positive."""
    untidy = 0
    for pair in range(first, last):
        previous: int = -1
        for j in range(start[pair], start[pair + 1]):
            state: int = given_target[j]
            probability = given_p[j]
            target[j] = state
            p[j] = probability
            untidy += 0 if state > previous and probability > 0.0 else 1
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
    """Copies the nonzero entries of dense rows, and counts those that are negative or NaN."""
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
                # A zero is written too, and then overwritten. With a branch in place of this, rows
                # that are half zeros take three times as long.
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


@inline
def leading_bits(x: float) -> float:
    """x to 26 bits, so that a product of two such numbers is exact."""
    small = x * (1.0 / HEADROOM)
    spread = small * SPLITTER
    return (spread - (spread - small)) * HEADROOM


@inline
def product_error(a: float, b: float) -> float:
    """The rounding error of a * b: the exact product less the computed one."""
    a_high = leading_bits(a)
    b_high = leading_bits(b)
    a_low = a - a_high
    b_low = b - b_high
    return ((a_high * b_high - a * b) + a_high * b_low + a_low * b_high) + a_low * b_low


@inline
def sum_error(a: float, b: float) -> float:
    """The rounding error of a + b: the exact sum less the computed one."""
    from_b = (a + b) - a
    return (a - ((a + b) - from_b)) + (b - from_b)


@kernel
def precise_means(
    start: Ints, p: Floats, x: Floats, scale: float, plus: Floats, minus: Floats, out: Floats
) -> None:
    """scale * E[x] + plus - minus for each row, with the row's p normalised to sum to 1.

    The sums are compensated: pairs of float64 carry about 32 digits (Dekker 1971; Ogita, Rump and
    Oishi 2005). Unlike `np.longdouble`, this is the same on every platform.
    """
    for row in range(length(out)):
        total = error = excess_error = 0.0
        excess = -1.0
        for j in range(start[row], start[row + 1]):
            error += product_error(p[j], x[j]) + sum_error(total, p[j] * x[j])
            total += p[j] * x[j]
            excess_error += sum_error(excess, p[j])
            excess += p[j]
        # Normalise: the p sum to 1 + e for a tiny e, so dividing by that subtracts total * e.
        error -= total * (excess + excess_error)
        error = scale * error + product_error(scale, total) + sum_error(scale * total, -minus[row])
        out[row] = ((scale * total - minus[row]) + plus[row]) + error


@inline
def two_rewards(head: int, link: Ints, p: Floats, reward: Floats) -> None:
    """Merges the outcomes of the linked list at `head` into two, and gives the others chance 0.

    The two are the Gaussian quadrature of the rewards' distribution. So they keep its first three
    moments, and lie within its range.
    """
    total = mean = 0.0
    least = most = reward[head]
    j = head
    while j >= 0:
        total += p[j]
        mean += p[j] * (reward[j] - reward[head])
        least = min(least, reward[j])
        most = max(most, reward[j])
        j = link[j]
    mean = reward[head] + mean / total
    unit = most - least if most > least else 1.0
    variance = skew = on_least = on_most = 0.0
    between = 0
    j = head
    while j >= 0:
        offset = (reward[j] - mean) / unit
        variance += p[j] / total * offset * offset
        skew += p[j] / total * offset * offset * offset
        on_least += p[j] if reward[j] == least else 0.0
        on_most += p[j] if reward[j] != least else 0.0
        between += 1 if least < reward[j] < most else 0
        p[j] = 0.0
        j = link[j]
    if between and variance > 1e-100:
        centre = 0.5 * skew / variance
        radius = square_root(centre * centre + variance)
        above = centre + radius if centre > 0.0 else variance / (radius - centre)
        below = variance / above
        on_least = total * (above / (above + below))
        on_most = total * (below / (above + below))
        least = mean - unit * below
        most = mean + unit * above
    elif between:
        least = most = mean
    p[head] = on_least
    reward[head] = least
    p[link[head]] = on_most
    reward[link[head]] = most


@kernel
def thin_rewards(
    start: Ints, target: Int32s, p: Floats, reward: Floats, times: Int32s, last: Ints, link: Ints
) -> int:
    """Where over MOST_REWARDS outcomes of a row share a next state, merges them into two.

    Outcomes of chance 0 are then dropped, in place. Returns the number that remain. `times` and
    `last` are scratch space by node, and `times` must start as zeros.
    """
    kept = lo = 0
    for row in range(length(start) - 1):
        hi = start[row + 1]
        if hi - lo > MOST_REWARDS:
            for j in range(lo, hi):
                node = target[j] + 1
                link[j] = last[node] if times[node] else -1
                last[node] = j
                times[node] += 1
            for j in range(lo, hi):
                if times[target[j] + 1] > MOST_REWARDS:
                    two_rewards(last[target[j] + 1], link, p, reward)
                times[target[j] + 1] = 0
        for j in range(lo, hi):
            if p[j] > 0.0:
                target[kept] = target[j]
                p[kept] = p[j]
                reward[kept] = reward[j]
                kept += 1
        start[row + 1] = kept
        lo = hi
    return kept
