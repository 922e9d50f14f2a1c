"""Drawing many iterations ahead where lanes are states, and storing and reading such draws.

Draws do not depend on Q, so a row of the table can serve a whole window of iterations while it is
in the cache. Its words are mixed a piece at a time, in a loop of their own, and then turned into
outcomes in one of two ways:

- Narrow rows are stored as panels: vector k holds entry k of each lane's pair. Short rows repeat
  their last entry. A wide row among them is left out of its panel, and is drawn a word at a time.
- If every row is an alias table, a vector of columns is worked out and their entries are gathered.
"""

from __future__ import annotations

from typing import NamedTuple

from ...arrays import Flags, Floats, Int32s, Ints
from ...compiler import inline, kernel
from ...primitives import (
    LANES,
    Vector,
    Words,
    bits_of,
    from_bits,
    gather,
    gather_int32,
    gather_words,
    half_if_below,
    high_halves,
    if_below,
    length,
    load,
    load_words,
    low_halves,
    prefetch,
    rarely,
    splat_word,
    store,
    store_int32,
    store_words,
)
from ...structs import PIECE, TERMINAL, Draws, DrawTable, Placement, Window
from ..outcome_draws import HIGH_ONE, LOW_HALF, Twins, columns_of, draw_label
from ..splitmix import mix_along, moved_on, shared_word

PANEL_AHEAD = 512  # entries; on a large model the hardware prefetcher falls behind
LINE_AHEAD = 48  # draws
TABLE_IN_CACHE = 65536  # entries


class Piece(NamedTuple):
    """Iterations lo to hi of a row's window. If the window begins with an odd one, lo can be -1."""

    words: Ints  # a vector for each two iterations, from lo on
    lo: int
    hi: int
    draws: Draws
    at: int  # where the row lies in the window's first line


@kernel
def build_panels(table: DrawTable, placement: Placement, panels: DrawTable, lanes: int) -> None:
    for row in range(placement.rows):
        for lane in range(lanes):
            pair = placement.pair[row * lanes + lane]
            if pair < 0 or table.start[pair + 1] - table.start[pair] > table.narrow:
                continue
            for k in range(panels.start[row + 1] - panels.start[row]):
                j = min(table.start[pair] + k, table.start[pair + 1] - 1)
                at = (panels.start[row] + k) * lanes + lane
                panels.entry[at] = (table.entry[j] & -HIGH_ONE) | (table.target[j] & LOW_HALF)
                if length(panels.reward) > 0:
                    panels.reward[at] = table.reward[j]


@inline
def put(piece: Piece, i: int, targets: Words, rewards: Vector, with_reward: bool) -> None:
    at = piece.at + i * piece.draws.pitch
    prefetch(piece.draws.target, at + LINE_AHEAD)  # the hardware cannot follow so many lines
    store_int32(piece.draws.target, at, targets)
    if with_reward:
        prefetch(piece.draws.reward, at + LINE_AHEAD)
        store(piece.draws.reward, at, rewards)


@inline
def put_two(piece: Piece, i: int, targets: Words, rewards: Twins, with_reward: bool) -> None:
    """Stores the low halves and the first rewards for iteration i, and the rest for the next."""
    if 0 <= i < piece.hi:
        put(piece, i, targets, rewards.first, with_reward)
    if i + 1 < piece.hi:
        put(piece, i + 1, targets >> 32, rewards.second, with_reward)


@inline
def rewards_after(words: Words, cut: Words, before: Twins, reward: Vector) -> Twins:
    """For the two iterations of these words, the rewards once this outcome is considered too."""
    even: Vector = if_below(words << 32, cut, before.first, reward)
    return Twins(even, if_below(words, cut, before.second, reward))


@inline
def draw_narrow(panels: DrawTable, row: int, piece: Piece, with_reward: bool) -> None:
    """Compares in 32-bit lanes, four iterations at a time, which share the loads and the loop."""
    lo = panels.start[row] * LANES
    hi = panels.start[row + 1] * LANES
    k = 0
    for i in range(piece.lo, piece.hi, 4):
        words: Words = load_words(piece.words, k)
        later_words: Words = load_words(piece.words, k + LANES)
        k += 2 * LANES
        targets = later_targets = low_halves(load_words(panels.entry, lo))
        reward: Vector = load(panels.reward, lo) if with_reward else from_bits(targets)
        rewards = later_rewards = Twins(reward, reward)
        for j in range(lo + LANES, hi, LANES):
            cut: Words = high_halves(load_words(panels.entry, j))
            label: Words = low_halves(load_words(panels.entry, j))
            targets = half_if_below(words, cut, targets, label)
            later_targets = half_if_below(later_words, cut, later_targets, label)
            if with_reward:
                reward = load(panels.reward, j)
                rewards = rewards_after(words, cut, rewards, reward)
                later_rewards = rewards_after(later_words, cut, later_rewards, reward)
        put_two(piece, i, targets, rewards, with_reward)
        put_two(piece, i + 2, later_targets, later_rewards, with_reward)


@inline
def draw_lane(table: DrawTable, pair: int, lane: int, piece: Piece) -> None:
    for i in range(max(piece.lo, 0), piece.hi):
        word = piece.words[((i - piece.lo) >> 1) * LANES + lane]
        label = draw_label(table, pair, word if (i - piece.lo) & 1 else word << 32)
        at = piece.at + i * piece.draws.pitch + lane
        if length(table.reward) > 0:
            piece.draws.reward[at] = table.reward[table.start[pair] + label]
            label = table.target[table.start[pair] + label]
        piece.draws.target[at] = label


@inline
def gather_outcomes(
    table: DrawTable, lo: Words, words: Words, index: Ints, k: int, piece: Piece, i: int
) -> None:
    """Draws iteration i from the columns `index[k:]` of the alias tables that begin at `lo`."""
    entry: Words = gather_words(table.entry, index, k)
    if rarely(length(table.reward) > 0):
        own: Vector = from_bits(load_words(index, k))
        alias: Vector = from_bits(lo + (entry & LOW_HALF))
        store_words(index, k, bits_of(if_below(words, entry, own, alias)))
        put(piece, i, gather_int32(table.target, index, k), gather(table.reward, index, k), True)
    else:
        own = from_bits(gather_int32(table.target, index, k))
        put(piece, i, bits_of(if_below(words, entry, own, from_bits(entry))), own, False)


@inline
def draw_wide(table: DrawTable, pairs: Words, piece: Piece, index: Ints) -> None:
    """Draws from an alias table in each lane. `index` has room for a vector for each iteration."""
    store_words(index, 0, pairs)
    for lane in range(LANES):
        index[lane] = max(index[lane], 0)  # padding draws from pair 0
        index[LANES + lane] = index[lane] + 1
    # The hardware cannot foresee the next row's random reads, so each piece fetches some of it.
    for lane in range(LANES if length(table.entry) > TABLE_IN_CACHE else 0):
        end = table.start[index[lane] + 1]
        for j in range(end + piece.lo, end + min(piece.hi, end - table.start[index[lane]]), 8):
            prefetch(table.entry, j)
            prefetch(table.target, j)
    lo: Words = gather_words(table.start, index, 0)
    width: Words = gather_words(table.start, index, LANES) - lo
    for k in range(0, ((piece.hi - piece.lo + 1) >> 1) * LANES, LANES):
        columns: Words = columns_of(load_words(piece.words, k), width)
        store_words(index, 2 * k, lo + (columns & LOW_HALF))
        store_words(index, 2 * k + LANES, lo + (columns >> 32))
    k = 0
    for i in range(piece.lo, piece.hi, 2):
        words = load_words(piece.words, k)
        if i >= 0:
            gather_outcomes(table, lo, words << 32, index, 2 * k, piece, i)
        if i + 1 < piece.hi:
            gather_outcomes(table, lo, words, index, 2 * k + LANES, piece, i + 1)
        k += LANES


@kernel
def draw(
    table: DrawTable, panels: DrawTable, mixed: Flags, placement: Placement, seeds: Ints,
    increments: Ints, draws: Draws, words: Ints, index: Ints, window: Window, first_row: int,
    last_row: int,
) -> None:  # fmt: skip
    """Draws a window of some rows into the lines of `draws`. `words` and `index` are scratch space.

    `mixed` says which rows have wide lanes among narrow ones.
    """
    for row in range(first_row, last_row):
        pairs: Words = load_words(placement.pair, row * LANES)
        for r in range(window.first_group, window.last_group):
            leap: Words = splat_word(moved_on(0, increments[r], placement.stride))
            for repeat in range(placement.repeats):
                at = (r - window.first_group) * window.n * draws.pitch
                at += (repeat * placement.rows + row) * LANES
                word = shared_word(window.done, placement.stride) + repeat * placement.pairs
                z: Words = pairs * increments[r] + moved_on(seeds[r], increments[r], word + 1)
                for lo in range(-(window.done & 1), window.n, PIECE):
                    piece = Piece(words, lo, min(lo + PIECE, window.n), draws, at)
                    if table.narrow == 1:
                        z = mix_along(z, leap, ((piece.hi - lo + 1) >> 1) * LANES, words)
                        draw_wide(table, pairs, piece, index)
                        continue
                    if mixed[row] or panels.start[row + 1] - panels.start[row] > 1:
                        z = mix_along(z, leap, ((piece.hi - lo + 1) >> 1) * LANES, words)
                    for j in range(panels.start[row] * LANES, panels.start[row + 1] * LANES, 8):
                        prefetch(panels.entry, j + PANEL_AHEAD)
                    if length(panels.reward) > 0:
                        draw_narrow(panels, row, piece, True)
                    else:
                        draw_narrow(panels, row, piece, False)
                    for lane in range(LANES if mixed[row] else 0):
                        pair = placement.pair[row * LANES + lane]
                        if pair >= 0 and table.start[pair + 1] - table.start[pair] > table.narrow:
                            draw_lane(table, pair, lane, piece)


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
