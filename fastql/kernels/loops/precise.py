"""Sums to about 32 digits, from pairs of float64 (Dekker 1971; Ogita, Rump and Oishi 2005).

Unlike `np.longdouble`, this is the same on every platform.
"""

from __future__ import annotations

from ..arrays import Floats, Ints
from ..compiler import inline, kernel
from ..primitives import length

SPLITTER = 134217729.0  # 2^27 + 1
HEADROOM = 1073741824.0  # 2^30; dividing by it first keeps the split from overflowing


@inline
def leading_bits(x: float) -> float:
    """x to 26 bits, so that a product of two such numbers is exact."""
    small = x * (1.0 / HEADROOM)
    spread = small * SPLITTER
    return (spread - (spread - small)) * HEADROOM


@inline
def product_error(a: float, b: float) -> float:
    """What rounding takes from a * b."""
    a_high = leading_bits(a)
    b_high = leading_bits(b)
    a_low = a - a_high
    b_low = b - b_high
    return ((a_high * b_high - a * b) + a_high * b_low + a_low * b_high) + a_low * b_low


@inline
def sum_error(a: float, b: float) -> float:
    """What rounding takes from a + b."""
    from_b = (a + b) - a
    return (a - ((a + b) - from_b)) + (b - from_b)


@kernel
def precise_means(
    start: Ints, p: Floats, x: Floats, scale: float, plus: Floats, minus: Floats, out: Floats
) -> None:
    """scale * E[x] + plus - minus, by row. Each p counts as its share of the row's sum."""
    for row in range(length(out)):
        total = error = excess_error = 0.0
        excess = -1.0
        for j in range(start[row], start[row + 1]):
            error += product_error(p[j], x[j]) + sum_error(total, p[j] * x[j])
            total += p[j] * x[j]
            excess_error += sum_error(excess, p[j])
            excess += p[j]
        error -= total * (excess + excess_error)  # which divides by the sum, since that is nearly 1
        error = scale * error + product_error(scale, total) + sum_error(scale * total, -minus[row])
        out[row] = ((scale * total - minus[row]) + plus[row]) + error
