"""SplitMix64 (Steele, Lea and Flood 2014), used as a counter-based generator.

Word n of a stream is `mix(seed + (n + 1) * increment)`, so any draw can be made at any time, in any
order and in any lane.

A draw needs only 32 bits, and mixing a word costs more than an update does. So in a synchronous run
two iterations share each word of a pair: the even one takes its low half, and the odd one its high.
"""

from __future__ import annotations

from ..arrays import Ints
from ..compiler import inline, kernel
from ..primitives import (
    LANES,
    Words,
    lane_numbers,
    length,
    signed_word,
    splat_word,
    store_words,
    unsigned_word,
)

GOLDEN = 0x9E3779B97F4A7C15
MIX_1 = 0xBF58476D1CE4E5B9
MIX_2 = 0x94D049BB133111EB
MURMUR_1 = 0xFF51AFD7ED558CCD
MURMUR_2 = 0xC4CEB9FE1A85EC53
ALTERNATE = -0x5555555555555556
FIRST_SHARED = 0x4000000000000000  # far from the words that anything else takes


@inline
def mix(z: Words) -> Words:
    z = (z ^ (z >> 30)) * MIX_1
    z = (z ^ (z >> 27)) * MIX_2
    return z ^ (z >> 31)


@inline
def position(seed: Words, increment: Words, n: int) -> Words:
    """What `mix` turns into word n."""
    return seed + increment * (n + 1)


@inline
def moved_on(position: int, increment: int, n: int) -> int:
    """The position n words later. The sum is unsigned, because signed overflow is undefined."""
    return signed_word(unsigned_word(position) + unsigned_word(increment) * unsigned_word(n))


@inline
def word_at(position: int) -> int:
    """`mix` for a single word."""
    z = unsigned_word(position)
    z = (z ^ (z >> 30)) * MIX_1
    z = (z ^ (z >> 27)) * MIX_2
    return signed_word(z ^ (z >> 31))


@inline
def shared_word(t: int, stride: int) -> int:
    """The number of pair 0's word in iteration t. The other pairs' words follow it."""
    return FIRST_SHARED + (t >> 1) * stride


@inline
def spaced(seed: int, increment: int, n: int, stride: int) -> Words:
    """The positions of words n, n + stride, n + 2 * stride, ... of one stream."""
    return lane_numbers() * moved_on(0, increment, stride) + moved_on(seed, increment, n + 1)


@inline
def mix_along(z: Words, leap: Words, n: int, out: Ints) -> Words:
    """Writes n words, a vector at a time from the positions z on. Returns the next positions."""
    for i in range(0, n, LANES):
        store_words(out, i, mix(z))
        z = z + leap
    return z


@kernel
def words(seed: int, increment: int, n: int, out: Ints) -> None:
    """Fills `out`, which holds whole vectors, with the words from word n on."""
    mix_along(spaced(seed, increment, n, 1), splat_word(increment) * LANES, length(out), out)


@kernel
def split(root: int, first: int, seed: Ints, increment: Ints) -> None:
    """The streams that SplitMix's `split` gives, from the `first`-th on.

    Each has its own odd increment, so that two streams are never shifted copies of one another.
    """
    for i in range(0, length(seed), LANES):
        z: Words = (lane_numbers() + (first + i)) * 2 * GOLDEN + GOLDEN + root
        store_words(seed, i, mix(z))
        z = z + GOLDEN
        z = (z ^ (z >> 33)) * MURMUR_1
        z = (z ^ (z >> 33)) * MURMUR_2
        store_words(increment, i, z ^ (z >> 33))
    for i in range(length(increment)):
        odd = increment[i] | 1
        changes = 0
        for bit in range(63):
            changes += ((odd >> bit) ^ (odd >> (bit + 1))) & 1
        if odd < 0:
            changes += 1
        # An increment with long runs of equal bits mixes poorly.
        increment[i] = odd ^ ALTERNATE if changes < 24 else odd
