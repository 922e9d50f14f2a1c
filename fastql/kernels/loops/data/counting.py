"""Counting outcomes without storing the draws.

A table's outcomes are known beforehand, so `count_outcomes` has a counter for each. A simulator's
are not, so `tally_draws` lists them as they appear. `tally_rewards` sums the rewards of a log.
"""

from __future__ import annotations

from ...arrays import Floats, Ints
from ...compiler import inline, kernel
from ...primitives import LANES, Words, as_int, length, splat_word
from ...structs import TERMINAL, Draws, DrawTable, Seen, SeenOutcome
from ..outcome_draws import count_pair
from ..splitmix import spaced

# A pair gets a larger unit once its rewards differ by this many units, so that their squares do not
# overflow.
OUTGROWN = 1e30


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
    earned: Floats, place: Ints,
) -> None:  # fmt: skip
    """Writes to `new` the counts of `old` plus those of n lines of one replicate's draws.

    Each pair's outcomes lie side by side. They are copied to `new` a pair at a time and that pair's
    draws are counted at once, so that memory is read in order and a new outcome can be appended.
    Samples are taken in the order drawn, so that no sum depends on where a chunk ends.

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
        for _ in range(n * repeats):
            column = repeat * pairs + pair
            target = draws.target[line + slots[column]]
            reward = draws.reward[line + slots[column]]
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
