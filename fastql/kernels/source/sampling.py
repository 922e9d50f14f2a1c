"""The one map from a random word to an outcome, and the tables behind it.

A narrow row stores its cumulative probabilities, rounded to 32 bits, in the high half of a signed
word. The outcome is the number of these cuts that the word reaches: comparisons only, no gather.

A wide row stores Walker's alias table. The word, read as a fraction and multiplied by the width,
gives a column and a remainder. The column's cut holds the threshold for that remainder in its low
half and the alias in its high half.
"""

from __future__ import annotations

from ..arrays import Floats, Ints
from ..compiler import inline, kernel
from ..primitives import (
    LANES,
    Words,
    as_float,
    as_int,
    int_if_below,
    lane_numbers,
    length,
    load_words,
    splat_word,
    store_words,
    sum_words,
    word_if_below,
)
from ..structs import NARROW, Sampler
from .bits import mix, spaced

LOW_HALF = 0xFFFFFFFF
TWO_TO_32 = 4294967296.0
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


@inline
def alias_place(width: Words, word: Words) -> Words:
    """The column, in the high half, and the remainder."""
    return (word >> 32) * width + (((word & LOW_HALF) * width) >> 32)


@inline
def alias_outcome(cut: Ints, lo: int, place: int) -> int:
    column = place >> 32
    entry = cut[lo + column]
    return int_if_below(place & LOW_HALF, entry & LOW_HALF, column, entry >> 32)


@inline
def count_pair(
    cut: Ints, lo: int, width: int, z: Words, leap: Words, n: int, counts: Ints, at: int, room: Ints
) -> None:
    if width > NARROW:
        for i in range(0, n, LANES):
            store_words(room, i, alias_place(splat_word(width), mix(z)))
            z = z + leap
        for i in range(n):
            counts[at + lo + alias_outcome(cut, lo, room[i])] += 1
        return
    last = (n - 1) // LANES * LANES
    for i in range(0, n, LANES):
        store_words(room, i, mix(z))
        z = z + leap
    # Lanes past the end get the largest word, which is below no cut.
    largest: Words = splat_word(-1) >> 1
    tail: Words = load_words(room, last)
    store_words(room, last, word_if_below(lane_numbers(), splat_word(n - last), tail, largest))
    before = 0
    for j in range(lo, lo + width - 1):
        limit: Words = splat_word(cut[j])
        below: Words = splat_word(0)
        for i in range(0, n, LANES):
            below = word_if_below(load_words(room, i), limit, below + 1, below)
        total = sum_words(below)
        counts[at + j] += total - before
        before = total
    counts[at + lo + width - 1] += n - before


@kernel
def count_outcomes(
    sampler: Sampler,
    seed: Ints,
    step: Ints,
    stride: int,
    offset: int,
    done: int,
    n: int,
    first_pair: int,
    last_pair: int,
    counts: Ints,
    room: Ints,
) -> None:
    """Adds n iterations' draws to counts[replicate, outcome]; pair i takes word offset + i."""
    for pair in range(first_pair, last_pair):
        lo = sampler.start[pair]
        width = sampler.start[pair + 1] - lo
        for r in range(length(seed)):
            at = r * length(sampler.target)
            if width == 1:
                counts[at + lo] += n
            else:
                leap: Words = splat_word(step[r]) * (stride * LANES)
                i = 0
                while i < n:
                    z: Words = spaced(seed[r], step[r], (done + i) * stride + offset + pair, stride)
                    part = min(n - i, length(room))
                    count_pair(sampler.cut, lo, width, z, leap, part, counts, at, room)
                    i += part
