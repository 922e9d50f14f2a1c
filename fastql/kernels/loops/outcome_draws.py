"""The map from 32 random bits to an outcome: its table, a reference form, and forms for the backup.

Cumulative probabilities are rounded to multiples of 2^-32, so that each outcome owns a whole number
of the values that the bits can take. The bits count as a signed number. Where a function takes a
word, they are its high half.

A table has an entry for each outcome, with a cut in its high half and a label in its low half, so
that one load fetches both.

- A narrow row is a list. The draw is the label of the last entry whose cut the bits reach, which
  takes comparisons only, and no gather.
- A wide row is Walker's alias table. The bits, read as a fraction and multiplied by the width, give
  a column. Below that entry's cut they draw the column's own outcome, and otherwise its label.

`draw_label` is the reference. The forms below it, and those in synchronous/draw_ahead.py and
data/counting.py, give the same outcome for the same bits.
"""

from __future__ import annotations

from typing import NamedTuple

from ..arrays import Floats, Ints
from ..compiler import inline, kernel
from ..primitives import (
    LANES,
    Vector,
    Words,
    as_int,
    bits_of,
    from_bits,
    hidden,
    if_below,
    int_if_below,
    length,
    load,
    load_words,
    low_product,
    pick_lanes,
    rarely,
    splat_word,
)
from ..structs import TERMINAL, DrawTable

LOW_HALF = 0xFFFFFFFF
TWO_TO_32 = 4294967296.0
HIGH_ONE = 0x100000000
SIGN = 0x80000000
BOTH_SIGNS = 0x8000000080000000


class Twins(NamedTuple):
    first: Vector
    second: Vector


@inline
def label_in(entry: int) -> int:
    return (entry << 32) >> 32  # the sign is extended, since TERMINAL is negative


@inline
def own_label(table: DrawTable, lo: int, k: int) -> int:
    """The label of outcome k of the row that begins at `lo`."""
    return table.label[lo + k] if length(table.label) > 0 else k


@inline
def narrow_label(entries: Ints, j: int, width: int, word: int) -> int:
    """The label that a word draws in the narrow row that begins at `entries[j]`."""
    word |= LOW_HALF  # so that a comparison depends on the cut alone
    entry = entries[j]
    # This is unrolled by hand, because the compilers' own set-up for a loop costs more than a
    # short row does.
    if width > 1:
        entry = int_if_below(word, entries[j + 1], entry, entries[j + 1])
        if width > 2:
            entry = int_if_below(word, entries[j + 2], entry, entries[j + 2])
            if width > 3:
                entry = int_if_below(word, entries[j + 3], entry, entries[j + 3])
                if width > 4:
                    entry = int_if_below(word, entries[j + 4], entry, entries[j + 4])
    while rarely(width > 5):
        width -= 1
        j += 1
        entry = int_if_below(word, entries[j + 4], entry, entries[j + 4])
    return label_in(entry)


@inline
def columns_of(words: Words, width: Words) -> Words:
    """In each half, the column of an alias table that the bits of that half fall in."""
    unsigned: Words = words ^ BOTH_SIGNS
    return (low_product(unsigned, width) >> 32) | (low_product(unsigned >> 32, width) & -HIGH_ONE)


@inline
def draw_label(table: DrawTable, row: int, word: int) -> int:
    lo = table.start[row]
    width = table.start[row + 1] - lo
    if width > table.narrow:
        bits = word >> 32
        column = ((bits + SIGN) * width) >> 32
        entry = table.entry[lo + column]
        return int_if_below(bits, entry >> 32, own_label(table, lo, column), label_in(entry))
    return narrow_label(table.entry, lo, width, word)


@kernel
def draw_labels(table: DrawTable, rows: Ints, words: Ints, out: Ints) -> None:
    for i in range(length(out)):
        out[i] = draw_label(table, rows[i], words[i])


@inline
def futures_of(table: DrawTable, j: int, w: Floats, lanes: int, with_reward: bool) -> Twins:
    at = (table.target[j] - TERMINAL) * lanes
    futures = Twins(load(w, at), load(w, at + lanes - LANES))
    if with_reward:
        return Twins(futures.first + table.reward[j], futures.second + table.reward[j])
    return futures


@inline
def draw_futures(
    table: DrawTable, j: int, end: int, words: Words, twin_words: Words, w: Floats, lanes: int,
    with_reward: bool,
) -> Twins:  # fmt: skip
    """gamma * W[s'] for each replicate's draw among outcomes j to `end`, and on request its reward.

    `w` has `lanes` numbers for TERMINAL and then for each state, which are one vector or twins.
    """
    drawn = futures_of(table, j, w, lanes, with_reward)
    while j + 1 < end:
        j = hidden(j + 1)
        later = futures_of(table, j, w, lanes, with_reward)
        cut: Words = splat_word(table.entry[j])
        drawn = Twins(
            if_below(words, cut, drawn.first, later.first),
            if_below(twin_words, cut, drawn.second, later.second),
        )
    return drawn


@inline
def draw_held(
    panels: DrawTable, j: int, end: int, words: Words, w: Vector, with_reward: bool
) -> Vector:
    """The same for a panel, where lanes are states and the vector `w` holds all their values."""
    entry: Vector = from_bits(load_words(panels.entry, j * LANES))
    reward: Vector = load(panels.reward, j * LANES) if with_reward else entry
    while j + 1 < end:
        j = hidden(j + 1)
        later: Words = load_words(panels.entry, j * LANES)
        entry = if_below(words, later, entry, from_bits(later))
        if with_reward:
            reward = if_below(words, later, reward, load(panels.reward, j * LANES))
    future: Vector = pick_lanes(w, bits_of(entry))
    return future + reward if with_reward else future


@inline
def in_32_bits(total: float) -> int:
    return as_int(min(total * TWO_TO_32 + 0.5, TWO_TO_32))


@inline
def entry_of(cut: int, label: int) -> int:
    """An entry for a cut from 0 to 2^32 - 1."""
    return (cut - SIGN) * HIGH_ONE + (label & LOW_HALF)


@inline
def build_alias(
    table: DrawTable, p: Floats, lo: int, width: int, excess: Ints, stack: Ints
) -> None:
    """Vose's method, in integers, so that each outcome gets exactly its share of the 2^32 values.

    Column k holds the values u for which `(u * width) >> 32` is k, and its entry starts as the end
    of that range. `excess` is how many more values its outcome needs. Columns that have too many
    stack up from the bottom of `stack`, and the others from the top.
    """
    light = owned = end = 0
    heavy = width
    total = 0.0
    for k in range(width):
        total += p[lo + k]
        before = owned - end
        owned = in_32_bits(total) if k + 1 < width else HIGH_ONE
        end = table.entry[lo + k] = ((k + 1) * HIGH_ONE + width - 1) // width
        excess[k] = owned - end - before
        # The column is written on both stacks, and only one of them grows. A branch cannot be
        # predicted here, and makes preparing wide rows take 1.7 times as long.
        is_light = 1 if excess[k] < 0 else 0
        stack[light] = k
        stack[heavy - 1] = k
        light += is_light
        heavy -= 1 - is_light
    while light > 0:  # the excesses sum to 0, so there is a heavy column too
        light -= 1
        small = stack[light]
        large = stack[heavy]
        cut = table.entry[lo + small] + excess[small]
        table.entry[lo + small] = entry_of(cut, own_label(table, lo, large))
        excess[large] += excess[small]
        if excess[large] < 0:
            stack[light] = large
            light += 1
            heavy += 1
    for k in range(heavy, width):  # these columns are full, and are their own aliases
        table.entry[lo + stack[k]] = entry_of(0, own_label(table, lo, stack[k]))


@kernel
def build_entries(table: DrawTable, p: Floats, excess: Ints, stack: Ints) -> None:
    for row in range(length(table.start) - 1):
        lo = table.start[row]
        width = table.start[row + 1] - lo
        if width > table.narrow:
            build_alias(table, p, lo, width, excess, stack)
        else:
            total = 0.0
            for k in range(width):
                cut = min(in_32_bits(total), LOW_HALF)
                table.entry[lo + k] = entry_of(cut, own_label(table, lo, k))
                total += p[lo + k]
