"""Upper confidence bounds on the means of backups. docs/proof.md derives them.

A bet of size lambda rules out every mean mu at which the average of g(lambda (mu - y)) over the
samples y exceeds a threshold. Here g(x) = x (6 + 5 x) / (2 (1 + x) (3 + x)), which lies just below
log(1 + x) and needs no library function, so the bits are the same everywhere.
"""

from __future__ import annotations

from ...arrays import Floats, Ints
from ...compiler import inline, kernel
from ...primitives import INFINITY, float_bits, length
from ...structs import Bets, Rows

ROOT_PRECISION = 1e-7
FLAT = 1e-13
LARGEST_THRESHOLD = 2.4  # g stays below 2.5


@inline
def value_of(rows: Rows, bets: Bets, v: Floats, j: int) -> float:
    return bets.sign * (rows.reward[j] + rows.gamma * v[rows.target[j] + 1])


@inline
def slope_of_g(x: float) -> float:
    return 0.25 / ((1.0 + x) * (1.0 + x)) + 6.75 / ((3.0 + x) * (3.0 + x))


@inline
def excess_for_bet(
    p: Floats, y: Floats, lo: int, hi: int, bet: float, threshold: float, variance: float,
    top: float, top_seen: float,
) -> float:  # fmt: skip
    """How far the true mean may exceed the sample mean, according to a bet of this size.

    `y` holds the outcomes' values less the sample mean. `top` is the highest possible y, and
    `top_seen` the highest that was sampled. A bet is valid only if it cannot lose more than its
    stake, so the answer is never below top - 1 / bet. Newton's method solves for t = bet * excess.
    """
    if threshold > LARGEST_THRESHOLD:
        return top
    pole = bet * top_seen - 1.0
    aim = threshold * (1.0 + 2.0 * ROOT_PRECISION)
    t = max(aim + 0.5 * bet * bet * variance, pole + 0.1)
    for _ in range(60):
        total = slope = 0.0
        for j in range(lo, hi):
            if p[j] > 0.0:
                x = t - bet * y[j]
                inverse = 1.0 / ((1.0 + x) * (3.0 + x))
                total += p[j] * (x * (3.0 + 2.5 * x) * inverse)
                slope += p[j] * ((9.0 + x * (15.0 + 7.0 * x)) * inverse * inverse)
        t = max(t + (aim - total) / slope, pole + 0.125 * (t - pole))
        if max(aim - total, total - aim) <= ROOT_PRECISION * threshold:
            return min(top, max(t / bet, top - 1.0 / bet))
    return top


@inline
def exponent_of(x: float) -> int:
    return (float_bits(x) >> 52) - 1023


@kernel
def optimistic_backup(
    rows: Rows, bets: Bets, v: Floats, free: bool, level: Ints, q: Floats, weight: Floats,
    first: int, last: int,
) -> None:  # fmt: skip
    """Bounds each row's E[reward + gamma v], from above if `bets.sign` is 1 and else from below.

    `rows` has observed frequencies for p, and a reward for each outcome. `weight` gets the
    derivative of the bound with respect to each outcome's value. `level` holds each row's bet, as
    an index into `bets.size`. Unless `free`, it may only fall, so that repeated backups settle
    down.
    """
    for row in range(first, last):
        lo = rows.start[row]
        hi = rows.start[row + 1]
        mean = 0.0
        highest = top_seen = -INFINITY
        best = lo
        for j in range(lo, hi):
            weight[j] = value_of(rows, bets, v, j)  # `weight` holds the values until the end
            mean += rows.p[j] * weight[j]
            best = j if weight[j] > highest else best
            highest = max(highest, weight[j])
        variance = 0.0
        for j in range(lo, hi):
            weight[j] -= mean
            variance += rows.p[j] * weight[j] * weight[j]
            top_seen = max(top_seen, weight[j]) if rows.p[j] > 0.0 else top_seen
        top = excess = highest - mean
        n = bets.samples[row]
        k = level[row]
        # If the highest outcome equals the mean up to rounding, it is the bound, and no bet is
        # needed.
        flat: bool = top <= FLAT * max(mean, -mean)
        if n > 0.0 and not flat:
            # The best bet is near sqrt(2 price / (n variance)), unless `top` keeps it lower.
            gaussian = exponent_of(2.0 * (bets.price[row] + 3.0) / (n * variance + 1e-300)) >> 1
            k = min(gaussian + 1, exponent_of(1.0 / top)) + 1 - exponent_of(bets.size[0])
            k = max(0, min(k, length(bets.size) - 1 if free else level[row]))
            # Smaller bets are tried for as long as they do better. Since g(x) <= x, a bet's excess
            # is at least its threshold divided by its size, which rules out all below some size.
            trial = k
            while trial >= 0 and bets.price[row] < n * bets.size[trial] * excess:
                threshold = (bets.price[row] + bets.surcharge[trial]) / n
                found = excess_for_bet(
                    rows.p, weight, lo, hi, bets.size[trial], threshold, variance, top, top_seen
                )
                if found > excess:
                    break
                k = trial if found < excess else k
                excess = found
                trial -= 1
            level[row] = k
        q[row] = bets.sign * (mean + excess) if hi > lo else -INFINITY

        bet = 0.0 if flat else bets.size[k]
        on_best = 0.0 if flat and n > 0.0 else 1.0
        if not flat and excess < top and excess > top - 1.0 / bet:
            # `on_best` is the share of the derivative that goes to the highest outcome. If that was
            # never seen but caps the size of the bet, it still moves the bound, through the bet.
            # With few samples this effect is too strong for the caller's search to ignore.
            strong: bool = rows.gamma < 1.0 and excess > 0.3 * (1.0 - rows.gamma) * top
            limited: bool = bet * top > 0.45 and top > top_seen
            on_best = excess / top if limited and (free or strong) else 0.0
        total = 0.0
        for j in range(lo, hi):
            counts: bool = rows.p[j] > 0.0 and on_best < 1.0
            weight[j] = rows.p[j] * slope_of_g(bet * (excess - weight[j])) if counts else 0.0
            total += weight[j]
        for j in range(lo, hi):
            weight[j] = weight[j] * (1.0 - on_best) / total if total > 0.0 else 0.0
            weight[j] += on_best if j == best else 0.0
