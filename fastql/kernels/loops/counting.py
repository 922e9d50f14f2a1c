"""Counting outcomes without storing the draws."""

from __future__ import annotations

from ..arrays import Ints
from ..compiler import kernel
from ..primitives import LANES, Words, length, splat_word
from ..structs import DrawTable
from .outcome_draws import count_pair
from .splitmix import spaced


@kernel
def count_outcomes(
    table: DrawTable,
    seed: Ints,
    increment: Ints,
    stride: int,
    offset: int,
    done: int,
    n: int,
    first_pair: int,
    last_pair: int,
    counts: Ints,
    scratch: Ints,
) -> None:
    """Adds n iterations' draws to counts[replicate, outcome]; pair i takes word offset + i."""
    for pair in range(first_pair, last_pair):
        lo = table.start[pair]
        width = table.start[pair + 1] - lo
        for r in range(length(seed)):
            at = r * length(table.target)
            if width == 1:
                counts[at + lo] += n
            else:
                leap: Words = splat_word(increment[r]) * (stride * LANES)
                i = 0
                while i < n:
                    z: Words = spaced(
                        seed[r], increment[r], (done + i) * stride + offset + pair, stride
                    )
                    part = min(n - i, length(scratch))
                    count_pair(table.cut, lo, width, z, leap, part, counts, at, scratch)
                    i += part
