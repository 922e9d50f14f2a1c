"""Drawing many iterations ahead where lanes are states, and storing and reading such draws.

Draws do not depend on Q, so a row of the table can serve a whole window of iterations while it is
in the cache. Narrow rows are stored as panels: vector k holds outcome k of each lane's pair, as one
word that is both the cut to compare with and the next state to select. Short rows repeat their last
outcome. A wide row is left out of its panel, so that the other lanes need not be padded to it.
"""

from __future__ import annotations

from ...arrays import Flags, Floats, Int32s, Ints
from ...compiler import inline, kernel
from ...primitives import LANES, Words, length, load_words, prefetch, splat_word
from ...structs import NARROW, TERMINAL, Draws, DrawTable, Panels, Placement
from ..outcome_draws import LOW_HALF, draw_narrow, draw_wide
from ..splitmix import position, spaced

PANEL_AHEAD = 512  # entries; on a large model the hardware prefetcher falls behind


@kernel
def build_panels(table: DrawTable, placement: Placement, panels: Panels, lanes: int) -> None:
    for row in range(placement.rows):
        for lane in range(lanes):
            pair = placement.pair[row * lanes + lane]
            if pair < 0 or table.start[pair + 1] - table.start[pair] > NARROW:
                continue
            lo = table.start[pair]
            for k in range(panels.start[row + 1] - panels.start[row]):
                j = min(lo + k, table.start[pair + 1] - 1)
                at = (panels.start[row] + k) * lanes + lane
                cut: int = table.cut[j - 1] if j > lo else 0
                panels.entry[at] = cut | (table.target[j] & LOW_HALF)
                if length(panels.reward) > 0:
                    panels.reward[at] = table.reward[j]


@kernel
def draw(
    table: DrawTable,
    panels: Panels,
    placement: Placement,
    seed: Ints,
    increments: Ints,
    draws: Draws,
    scratch: Ints,
    first_replicate: int,
    last_replicate: int,
    done: int,
    n: int,
    first_row: int,
    last_row: int,
) -> None:
    """Draws iterations done to done + n of each replicate in turn, into the lines of `draws`.

    `scratch` is working space for n numbers, rounded up to whole vectors.
    """
    for row in range(first_row, last_row):
        pairs: Words = load_words(placement.pair, row * LANES)
        for j in range(panels.start[row] * LANES, panels.start[row + 1] * LANES, LANES):
            prefetch(panels.entry, j + PANEL_AHEAD)
        for r in range(first_replicate, last_replicate):
            increment: Words = splat_word(increments[r])
            leap: Words = increment * placement.stride
            for repeat in range(placement.repeats):
                word = done * placement.stride + repeat * placement.pairs
                at = (r - first_replicate) * n * draws.pitch + (
                    repeat * placement.rows + row
                ) * LANES
                z: Words = position(splat_word(seed[r]), increment, word) + increment * pairs
                if length(panels.reward) > 0:
                    draw_narrow(panels, row, z, leap, n, draws, at, True)
                else:
                    draw_narrow(panels, row, z, leap, n, draws, at, False)
                if panels.wide[row]:
                    for lane in range(LANES):
                        pair = placement.pair[row * LANES + lane]
                        if pair >= 0 and table.start[pair + 1] - table.start[pair] > NARROW:
                            z = spaced(seed[r], increments[r], word + pair, placement.stride)
                            draw_wide(table, pair, z, leap * LANES, n, draws, at + lane, scratch)


@inline
def backed_up(
    draws: Draws, at: int, slot: Ints, mean_reward: Floats, pair: int, v: Floats, replicates: int,
    r: int, gamma: float,
) -> float:  # fmt: skip
    if slot[pair] < 0:
        return 0.0
    target: int = draws.target[at + slot[pair]]
    future = gamma * v[max(target, 0) * replicates + r]
    reward = draws.reward[at + slot[pair]] if length(draws.reward) > 0 else mean_reward[pair]
    return (0.0 if target == TERMINAL else future) + reward


@kernel
def back_up_draws(
    draws: Draws,
    at: int,
    gap: int,
    slot: Ints,
    mean_reward: Floats,
    v: Floats,
    gamma: float,
    out: Floats,
) -> None:
    """reward + gamma * v[s'] for one iteration, with replicates as the last axis of v and out.

    Replicate r's draws begin at `at + r * gap`, and each pair's is `slot` further on. A slot of -1
    marks an unavailable pair, which gets 0.
    """
    replicates = length(out) // length(slot)
    if replicates == 1:
        for pair in range(length(slot)):
            out[pair] = backed_up(draws, at, slot, mean_reward, pair, v, 1, 0, gamma)
        return
    # A few replicates at a time, so that their lines of draws stay in the cache.
    for first in range(0, replicates, 16):
        for pair in range(length(slot)):
            for r in range(first, min(first + 16, replicates)):
                out[pair * replicates + r] = backed_up(
                    draws, at + r * gap, slot, mean_reward, pair, v, replicates, r, gamma
                )


@kernel
def place_draws(
    following: Ints,
    earned: Floats,
    ended: Flags,
    places: Ints,
    pitch: int,
    target: Int32s,
    reward: Floats,
) -> None:
    """Copies a vectorized simulator's answers into `target` and `reward`, a line per iteration."""
    for line in range(length(following) // length(places)):
        for pair in range(length(places)):
            i = line * length(places) + pair
            target[line * pitch + places[pair]] = TERMINAL if ended[i] else following[i]
            reward[line * pitch + places[pair]] = earned[i]
