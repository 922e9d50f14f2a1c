"""The map from a random word to an outcome: its tables, a reference form, and fast forms.

A narrow row stores its cumulative probabilities, rounded to 32 bits, in the high half of a signed
word. The outcome is the number of these cuts that the word reaches: comparisons only, no gather.

A wide row stores Walker's alias table. The word, read as a fraction and multiplied by the width,
gives a column and a remainder. The column's cut holds the threshold for that remainder in its low
half and the alias in its high half.

`draw_outcome` is the reference. Each other form gives the same outcome for the same word:

- `draw_label` for one word along a trajectory;
- `draw_future` for one pair in several replicates, and `draw_held` for several pairs;
- `draw_narrow` for several pairs over many iterations, and `draw_wide` for one;
- `count_pair` for the totals of one pair over many iterations.
"""

from __future__ import annotations

from ..arrays import Floats, Ints
from ..compiler import inline, kernel
from ..primitives import (
    LANES,
    Vector,
    Words,
    as_float,
    as_int,
    from_bits,
    if_below,
    int_if_below,
    lane_numbers,
    length,
    load,
    load_words,
    pick_lanes,
    prefetch,
    rarely,
    splat_word,
    store,
    store_int32,
    store_words,
    sum_words,
    word_if_below,
)
from ..structs import NARROW, Draws, DrawTable, Panels
from .splitmix import mix

LOW_HALF = 0xFFFFFFFF
TWO_TO_32 = 4294967296.0
HIGH_ONE = 0x100000000
SIGN = 0x80000000


@inline
def alias_outcome(cut: Ints, lo: int, place: int) -> int:
    column = place >> 32
    entry = cut[lo + column]
    return int_if_below(place & LOW_HALF, entry & LOW_HALF, column, entry >> 32)


@inline
def draw_outcome(table: DrawTable, row: int, word: int) -> int:
    """The index of the outcome that this word draws in this row."""
    j = table.start[row]
    width = table.start[row + 1] - j
    if width > NARROW:
        # The column is the high half of `place`, and the remainder its low half.
        place = ((word >> 32) & LOW_HALF) * width + (((word & LOW_HALF) * width) >> 32)
        return j + alias_outcome(table.cut, j, place)
    while j + 1 < table.start[row + 1] and word >= table.cut[j]:
        j += 1
    return j


@kernel
def draw_outcomes(table: DrawTable, rows: Ints, words: Ints, out: Ints) -> None:
    for i in range(length(out)):
        out[i] = draw_outcome(table, rows[i], words[i])


@inline
def narrow_label(cut: Ints, j: int, width: int, word: int) -> int:
    """The label of the outcome that a word draws in the narrow row that begins at `cut[j]`.

    As in a panel, each entry holds an outcome's lower cut in its high half and its label in the low
    half, so that one load fetches both.
    """
    word |= LOW_HALF
    entry = cut[j]
    # This is unrolled by hand, because the compilers' own set-up for a loop costs more than a
    # short row does.
    if width > 1:
        entry = int_if_below(word, cut[j + 1], entry, cut[j + 1])
        if width > 2:
            entry = int_if_below(word, cut[j + 2], entry, cut[j + 2])
            if width > 3:
                entry = int_if_below(word, cut[j + 3], entry, cut[j + 3])
                if width > 4:
                    entry = int_if_below(word, cut[j + 4], entry, cut[j + 4])
    while rarely(width > 5):
        width -= 1
        j += 1
        entry = int_if_below(word, cut[j + 4], entry, cut[j + 4])
    return entry & LOW_HALF


@inline
def draw_label(labelled: DrawTable, row: int, word: int) -> int:
    j = labelled.start[row]
    width = labelled.start[row + 1] - j
    if width > NARROW:
        return labelled.target[draw_outcome(labelled, row, word)]
    return narrow_label(labelled.cut, j, width, word)


@inline
def outcome_value(table: DrawTable, w: Floats, at: int, j: int, with_reward: bool) -> Vector:
    future: Vector = load(w, at + table.target[j] * LANES)
    return future + table.reward[j] if with_reward else future


@inline
def draw_future(
    table: DrawTable, w: Floats, at: int, pair: int, z: Words, with_reward: bool
) -> Vector:
    """gamma * W[s'] for a fresh draw in each replicate, and on request the outcome's reward."""
    lo = table.start[pair]
    hi = table.start[pair + 1]
    value: Vector = outcome_value(table, w, at, lo, with_reward)
    if hi - lo == 1:
        return value
    word: Words = mix(z)
    later: Vector = outcome_value(table, w, at, lo + 1, with_reward)
    value = if_below(word, splat_word(table.cut[lo]), value, later)
    for j in range(lo + 2, hi):
        later = outcome_value(table, w, at, j, with_reward)
        value = if_below(word, splat_word(table.cut[j - 1]), value, later)
    return value


@inline
def draw_held(panels: DrawTable, w: Vector, row: int, z: Words, with_reward: bool) -> Vector:
    """`draw_future` where lanes are states, and the one vector `w` holds all their values.

    `panels` is a `Panels` passed as a `DrawTable`, with its `entry` in the place of `cut`.
    """
    lo = panels.start[row] * LANES
    word: Words = mix(z) | LOW_HALF
    target: Words = load_words(panels.cut, lo)
    reward: Vector = load(panels.reward, lo) if with_reward else w
    j = lo + LANES
    while j < panels.start[row + 1] * LANES:
        entry: Words = load_words(panels.cut, j)
        target = word_if_below(word, entry, target, entry)
        if with_reward:
            reward = if_below(word, entry, reward, load(panels.reward, j))
        j += LANES
    future: Vector = pick_lanes(w, target)
    return future + reward if with_reward else future


@inline
def draw_narrow(
    panels: Panels,
    row: int,
    z: Words,
    leap: Words,
    n: int,
    draws: Draws,
    at: int,
    with_reward: bool,
) -> None:
    """Draws n iterations of one row of panels, two at a time to share the loads and the loop."""
    lo = panels.start[row] * LANES
    hi = panels.start[row + 1] * LANES
    lowest: Words = load_words(panels.entry, lo)
    base: Vector = load(panels.reward, lo) if with_reward else from_bits(lowest)
    if hi - lo == LANES:
        for i in range(n):
            store_int32(draws.target, at + i * draws.pitch, lowest)
            if with_reward:
                store(draws.reward, at + i * draws.pitch, base)
        return
    for i in range((n + 1) >> 1):
        # With the low half set, a comparison depends on the cut alone.
        word: Words = mix(z) | LOW_HALF
        second: Words = mix(z + leap) | LOW_HALF
        z = z + leap + leap
        target: Words = lowest
        second_target: Words = lowest
        reward: Vector = base
        second_reward: Vector = base
        for j in range(lo + LANES, hi, LANES):
            entry: Words = load_words(panels.entry, j)
            target = word_if_below(word, entry, target, entry)
            second_target = word_if_below(second, entry, second_target, entry)
            if with_reward:
                reward = if_below(word, entry, reward, load(panels.reward, j))
                second_reward = if_below(second, entry, second_reward, load(panels.reward, j))
        store_int32(draws.target, at, target)
        if with_reward:
            store(draws.reward, at, reward)
        at += draws.pitch
        if 2 * i + 1 < n:
            store_int32(draws.target, at, second_target)
            if with_reward:
                store(draws.reward, at, second_reward)
        at += draws.pitch


@inline
def alias_place(width: Words, word: Words) -> Words:
    """The `place` of `draw_outcome`, for a vector of words."""
    return (word >> 32) * width + (((word & LOW_HALF) * width) >> 32)


@inline
def draw_wide(
    table: DrawTable, pair: int, z: Words, leap: Words, n: int, draws: Draws, at: int, scratch: Ints
) -> None:
    """Draws n iterations of one pair. Lanes are iterations, so only one row need be in cache."""
    lo = table.start[pair]
    width = table.start[pair + 1] - lo
    for i in range(0, n, LANES):
        store_words(scratch, i, alias_place(splat_word(width), mix(z)))
        z = z + leap
        if i < width:  # prefetch the next row, whose random reads the hardware cannot foresee
            prefetch(table.cut, lo + width + i)
            prefetch(table.target, lo + width + i)
    for i in range(n):
        j = lo + alias_outcome(table.cut, lo, scratch[i])
        draws.target[at + i * draws.pitch] = table.target[j]
        if length(table.reward) > 0:
            draws.reward[at + i * draws.pitch] = table.reward[j]


@inline
def count_pair(
    cut: Ints,
    lo: int,
    width: int,
    z: Words,
    leap: Words,
    n: int,
    counts: Ints,
    at: int,
    scratch: Ints,
) -> None:
    if width > NARROW:
        for i in range(0, n, LANES):
            store_words(scratch, i, alias_place(splat_word(width), mix(z)))
            z = z + leap
        for i in range(n):
            counts[at + lo + alias_outcome(cut, lo, scratch[i])] += 1
        return
    last = (n - 1) // LANES * LANES
    for i in range(0, n, LANES):
        store_words(scratch, i, mix(z))
        z = z + leap
    # Lanes past the end get the largest word, which is below no cut.
    largest: Words = splat_word(-1) >> 1
    tail: Words = load_words(scratch, last)
    store_words(scratch, last, word_if_below(lane_numbers(), splat_word(n - last), tail, largest))
    before = 0
    for j in range(lo, lo + width - 1):
        limit: Words = splat_word(cut[j])
        below: Words = splat_word(0)
        for i in range(0, n, LANES):
            below = word_if_below(load_words(scratch, i), limit, below + 1, below)
        total = sum_words(below)
        counts[at + j] += total - before
        before = total
    counts[at + lo + width - 1] += n - before


@inline
def build_alias(p: Floats, lo: int, width: int, cut: Ints, mass: Floats, stack: Ints) -> None:
    """Vose's method. Light columns stack up from the bottom of `stack`, heavy ones from the top."""
    light = 0
    heavy = width
    for k in range(width):
        mass[k] = p[lo + k] * as_float(width)
        cut[lo + k] = k << 32
        # The column is written on both stacks, and only one of them grows. A branch cannot be
        # predicted here, and makes preparing wide rows take 1.7 times as long.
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
