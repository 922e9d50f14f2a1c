"""The arithmetic of step sizes."""

from __future__ import annotations

from ..arrays import Floats
from ..compiler import kernel
from ..primitives import LANES, Vector, Words, bits_of, from_bits, length, load, splat, store

LN_2 = 0.6931471805599453
ROUNDER = 6755399441055744.0  # adding 1.5 * 2^52 leaves the nearest integer in the low bits
ROOT_HALF = 0x3FE6A09E667F3BCD  # the bits of sqrt(1 / 2)


@kernel
def power(x: Floats, exponent: float) -> None:
    """x ** exponent in place, to about 1e-15, for x >= 1 and -1 <= exponent <= 0.

    It uses only additions, multiplications and divisions. NumPy's `power` differs in the last bit
    between processors, and step sizes must not.
    """
    for i in range(0, length(x), LANES):
        # x = 2^e * m with m near 1, and ln m = 2 artanh(s).
        given: Words = bits_of(load(x, i))
        e: Words = (given - ROOT_HALF) >> 52
        m: Vector = from_bits(given - (e << 52))
        s: Vector = (m - 1.0) / (m + 1.0)
        series: Vector = splat(0.0)
        for k in range(10):
            series = series * (s * s) + 2.0 / (19.0 - 2.0 * k)
        y: Vector = (from_bits(bits_of(splat(ROUNDER)) + e) - ROUNDER) * exponent
        rest: Vector = series * s * exponent

        # The result is 2^y * exp(rest) = 2^n * exp(f), with f small.
        n: Vector = y + rest * (1.0 / LN_2) + ROUNDER
        f: Vector = (y - (n - ROUNDER)) * LN_2 + rest
        series = splat(1.0)
        for k in range(13):
            series = series * (f * (1.0 / (13.0 - k))) + 1.0
        store(x, i, from_bits(bits_of(series) + (bits_of(n) << 52)))


@kernel
def line_of(t: Floats, slope: float, offset: float, inverted: bool, out: Floats) -> None:
    """offset + slope * t, or 1 over that, in one pass where NumPy would take three."""
    for i in range(0, length(t) - LANES + 1, LANES):
        x: Vector = load(t, i) * slope + offset
        store(out, i, splat(1.0) / x if inverted else x)
    for i in range(length(t) - length(t) % LANES, length(t)):
        out[i] = 1.0 / (t[i] * slope + offset) if inverted else t[i] * slope + offset


@kernel
def elapse(rate: Floats, leak: float, value: Floats) -> None:
    """Applies Q-learning's update to `value[0]` at each rate in turn, for a reward of 1 a step.

    The result measures elapsed time, in the steps of reward that a table has taken in at these
    rates. `leak` is 1 - gamma.
    """
    total = value[0]
    for i in range(length(rate)):
        total = total * (1.0 - rate[i] * leak) + rate[i]
    value[0] = total
