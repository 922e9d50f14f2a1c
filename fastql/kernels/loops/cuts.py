"""Turning probabilities into the cuts and alias tables that outcome_draws.py reads."""

from __future__ import annotations

from ..arrays import Floats, Ints
from ..compiler import inline, kernel
from ..primitives import as_float, as_int, length
from ..structs import NARROW
from .outcome_draws import TWO_TO_32

HIGH_ONE = 0x100000000
SIGN = 0x80000000


@inline
def build_alias(p: Floats, lo: int, width: int, cut: Ints, mass: Floats, stack: Ints) -> None:
    """Vose's method. Light columns stack up from the bottom of `stack`, heavy ones from the top."""
    light = 0
    heavy = width
    for k in range(width):
        mass[k] = p[lo + k] * as_float(width)
        cut[lo + k] = k << 32
        is_light = 1 if mass[k] < 1.0 else 0
        stack[light] = k
        stack[heavy - 1] = k
        light += is_light
        heavy -= 1 - is_light
    while light > 0 and heavy < width:
        light -= 1
        small = stack[light]
        large = stack[heavy]
        cut[lo + small] = (large << 32) | as_int(mass[small] * TWO_TO_32)
        mass[large] = (mass[large] + mass[small]) - 1.0
        if mass[large] < 1.0:
            stack[light] = large
            light += 1
            heavy += 1


@kernel
def build_cuts(start: Ints, p: Floats, cut: Ints, mass: Floats, stack: Ints) -> None:
    for pair in range(length(start) - 1):
        lo = start[pair]
        width = start[pair + 1] - lo
        if width > NARROW:
            build_alias(p, lo, width, cut, mass, stack)
        else:
            total = 0.0
            for j in range(lo, lo + width):
                total += p[j]
                cut[j] = (as_int(min(total * TWO_TO_32 + 0.5, TWO_TO_32 - 1.0)) - SIGN) * HIGH_ONE
