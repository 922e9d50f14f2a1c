"""Counting outcomes without storing the draws.

A table's outcomes are known beforehand, so `count_outcomes` has a counter for each. A simulator's
are not, so `tally_draws` lists them as they appear. `tally_rewards` sums the rewards of a log.
"""

from __future__ import annotations

from ...arrays import Floats, Int32s, Ints
from ...compiler import inline, kernel
from ...primitives import (
    LANES,
    Words,
    as_int,
    gather_words,
    half_if_below,
    high_halves,
    ints_from,
    length,
    load_words,
    splat_word,
    store_words,
    sum_words,
)
from ...structs import TERMINAL, Draws, DrawTable, Seen, SeenOutcome
from ..outcome_draws import HIGH_ONE, LOW_HALF, SIGN, columns_of
from ..splitmix import mix_along, moved_on, shared_word, spaced

# A pair gets a larger unit once its rewards differ by this many units, so that their squares do not
# overflow.
OUTGROWN = 1e30


@inline
def draw_in_place(entries: Ints, width: int, words: Ints, size: int) -> None:
    """Replaces each half of `words[:size]` by its draw from an alias table. The rest is scratch."""
    index = ints_from(words, size)
    for i in range(0, size, LANES):
        columns: Words = columns_of(load_words(words, i), splat_word(width))
        store_words(index, 2 * i, columns & LOW_HALF)
        store_words(index, 2 * i + LANES, columns >> 32)
    for i in range(0, size, LANES):
        even: Words = gather_words(entries, index, 2 * i)
        odd: Words = gather_words(entries, index, 2 * i + LANES)
        columns = load_words(index, 2 * i) | (load_words(index, 2 * i + LANES) << 32)
        cuts: Words = (even >> 32) | (odd & -HIGH_ONE)
        aliases: Words = (even & LOW_HALF) | (odd << 32)
        store_words(words, i, half_if_below(load_words(words, i), cuts, columns, aliases))


@inline
def count_row(
    table: DrawTable, row: int, words: Ints, halves: Int32s, first: int, last: int, counts: Ints,
) -> None:  # fmt: skip
    """Adds the draws of `halves[first:last]` to `counts`, which is by outcome of the row."""
    lo = table.start[row]
    width = table.start[row + 1] - lo
    size = (last + 2 * LANES - 1) // (2 * LANES) * LANES  # in words
    if width > table.narrow:
        draw_in_place(ints_from(table.entry, lo), width, words, size)
        for i in range(first, last):
            counts[halves[i]] += 1
        return
    # Whole vectors are read, so the halves at either end get a value that is below no cut.
    for i in range(first):
        halves[i] = SIGN - 1
    for i in range(last, 2 * size):
        halves[i] = SIGN - 1
    ones: Words = splat_word(HIGH_ONE + 1)
    before = 0
    for k in range(width - 1):
        cut: Words = high_halves(splat_word(table.entry[lo + k + 1]))
        below: Words = splat_word(0)  # a count in each half
        for i in range(0, size, LANES):
            below = below + half_if_below(load_words(words, i), cut, ones, splat_word(0))
        total = sum_words(below)
        total = (total >> 32) + (total & LOW_HALF)
        counts[k] += total - before
        before = total
    counts[width - 1] += last - first - before


@kernel
def count_outcomes(
    table: DrawTable, seed: Ints, increment: Ints, stride: int, offset: int, since: Ints,
    times: Ints, first_row: int, last_row: int, counts: Ints, words: Ints, halves: Int32s,
) -> None:  # fmt: skip
    """Adds `times` iterations' draws, from `since` on, to counts[replicate, outcome].

    Each of those has an entry for every row, or one for all. Row i is the pair offset + i.
    The table's labels must be places in a row. `words` and `halves` view the same scratch space.
    Lanes are iterations, so the halves are in order of time.
    """
    for row in range(first_row, last_row):
        done = since[min(row, length(since) - 1)]
        n = times[min(row, length(times) - 1)]
        for r in range(length(seed) if n > 0 else 0):
            own = ints_from(counts, r * length(table.entry) + table.start[row])
            if table.start[row + 1] - table.start[row] == 1:
                own[0] += n
                continue
            z: Words = spaced(
                seed[r], increment[r], shared_word(done, stride) + offset + row, stride
            )
            leap: Words = splat_word(moved_on(0, increment[r], stride * LANES))
            t = done & -2
            while t < done + n:
                last = min(done + n - t, length(words) // 2)  # the rest of the space is for columns
                z = mix_along(z, leap, (last + 1) >> 1, words)
                count_row(table, row, words, halves, max(done - t, 0), last, own)
                t += last


@inline
def fill_outcome(
    entry: SeenOutcome, target: int, times: int, first_reward: float, total: float, squares: float
) -> None:
    entry.target = target
    entry.times = times
    entry.first_reward = first_reward
    entry.total = total
    entry.squares = squares


@kernel
def tally_draws(
    old: Seen, new: Seen, draws: Draws, first_line: int, n: int, slots: Ints, unit: Floats,
    earned: Floats, place: Ints, listed: Ints,
) -> None:  # fmt: skip
    """Writes to `new` the counts of `old` plus those of n lines of one replicate's draws.

    Each pair's outcomes lie side by side. They are copied to `new` a pair at a time and that pair's
    draws are counted at once, so that memory is read in order and a new outcome can be appended.
    Samples are taken in the order drawn, so that no sum depends on where a chunk ends.

    Unless `listed` is empty, the draws are not lines, and pair i's are listed[i]:listed[i + 1].
    `place` is scratch space, by next state.
    """
    pairs = length(unit)
    repeats = length(slots) // pairs
    for target in range(length(place)):
        place[target] = -1
    end = 0
    for pair in range(pairs):
        begin = end
        for i in range(old.start[pair], old.start[pair + 1]):
            kept = old.entries[i]
            place[kept.target - TERMINAL] = end
            fill_outcome(
                new.entries[end],
                kept.target,
                kept.times,
                kept.first_reward,
                kept.total,
                kept.squares,
            )
            end += 1
        scale = unit[pair]
        line = first_line * draws.pitch
        repeat = 0
        for i in range(listed[pair + 1] - listed[pair] if length(listed) > 0 else n * repeats):
            column = repeat * pairs + pair
            drawn = listed[pair] + i if length(listed) > 0 else line + slots[column]
            target = draws.target[drawn]
            reward = draws.reward[drawn]
            at = place[target - TERMINAL]
            if at < begin:  # this pair has no entry for the target yet
                at = place[target - TERMINAL] = end
                fill_outcome(new.entries[at], target, 0, reward, 0.0, 0.0)
                end += 1
            entry = new.entries[at]
            entry.times += 1
            earned[column] += reward
            offset = reward - entry.first_reward
            if offset != 0.0:
                size = max(offset, -offset)
                if size > scale * OUTGROWN:  # set the pair's first unit, or a larger one
                    for k in range(begin, end):
                        new.entries[k].total *= scale / size
                        new.entries[k].squares *= (scale / size) * (scale / size)
                    scale = size
                offset = offset / scale
                entry.total += offset
                entry.squares += offset * offset
            repeat += 1
            if repeat == repeats:
                repeat = 0
                line += draws.pitch
        unit[pair] = scale
        new.start[pair + 1] = end


@kernel
def tally_rewards(
    outcome: Ints, reward: Floats, unit: float, extremes: Floats, sums: Ints, offset: Floats
) -> None:
    """Finds the range and two moments of each outcome's rewards in a log.

    `extremes` and `sums` have two entries for each outcome. `offset` is where each line's reward
    lies between its outcome's extremes, from 0 to 1. The offsets and their squares are summed in
    fixed point, as integers scaled by `unit`. Sums of floats would depend on the order of the
    lines, and so could tip a tie between actions.
    """
    for i in range(length(outcome)):
        at = 2 * outcome[i]
        extremes[at] = min(extremes[at], reward[i])
        extremes[at + 1] = max(extremes[at + 1], reward[i])
    for i in range(length(outcome)):
        at = 2 * outcome[i]
        width = extremes[at + 1] - extremes[at]
        offset[i] = (reward[i] - extremes[at]) / (width if width > 0.0 else 1.0)
    for i in range(length(outcome)):
        sums[2 * outcome[i]] += as_int(offset[i] * unit)
        sums[2 * outcome[i] + 1] += as_int(offset[i] * offset[i] * unit)
