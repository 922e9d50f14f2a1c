"""Drawing many iterations ahead, where lanes are states.

Draws do not depend on Q, so a row of the table can serve a whole window of iterations while it is
in the cache. Narrow rows are stored as panels: vector k holds outcome k of each lane's pair, as one
word that is both the cut to compare with and the next state to select. Short rows repeat their
last outcome, and a wide row stays out of the panel, so it pads nothing.
"""

from __future__ import annotations

from ..arrays import Flags, Floats, Int32s, Ints
from ..compiler import inline, kernel
from ..primitives import (
    LANES,
    Vector,
    Words,
    from_bits,
    if_below,
    length,
    load,
    load_words,
    prefetch,
    splat_word,
    store,
    store_int32,
    store_words,
    word_if_below,
)
from ..structs import NARROW, TERMINAL, Draws, Grid, Panels, Sampler, Tables
from .bits import mix, position, spaced
from .sampling import LOW_HALF, alias_outcome, alias_place

PANEL_AHEAD = 512  # entries; on a large model the hardware prefetcher falls behind


@kernel
def build_panels(sampler: Sampler, grid: Grid, panels: Panels, lanes: int) -> None:
    for row in range(grid.rows):
        for lane in range(lanes):
            pair = grid.pair[row * lanes + lane]
            if pair < 0 or sampler.start[pair + 1] - sampler.start[pair] > NARROW:
                continue
            lo = sampler.start[pair]
            for k in range(panels.start[row + 1] - panels.start[row]):
                j = min(lo + k, sampler.start[pair + 1] - 1)
                at = (panels.start[row] + k) * lanes + lane
                cut: int = sampler.cut[j - 1] if j > lo else 0
                panels.entry[at] = cut | (sampler.target[j] & LOW_HALF)
                if length(panels.reward) > 0:
                    panels.reward[at] = sampler.reward[j]


@inline
def draw_narrow(
    panels: Panels, row: int, z: Words, leap: Words, n: int, draws: Draws, at: int, paid: bool
) -> None:
    """Two iterations at a time, so that they share the loads and the loop."""
    lo = panels.start[row] * LANES
    hi = panels.start[row + 1] * LANES
    lowest: Words = load_words(panels.entry, lo)
    base: Vector = load(panels.reward, lo) if paid else from_bits(lowest)
    if hi - lo == LANES:
        for i in range(n):
            store_int32(draws.target, at + i * draws.pitch, lowest)
            if paid:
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
            if paid:
                reward = if_below(word, entry, reward, load(panels.reward, j))
                second_reward = if_below(second, entry, second_reward, load(panels.reward, j))
        store_int32(draws.target, at, target)
        if paid:
            store(draws.reward, at, reward)
        at += draws.pitch
        if 2 * i + 1 < n:
            store_int32(draws.target, at, second_target)
            if paid:
                store(draws.reward, at, second_reward)
        at += draws.pitch


@inline
def draw_wide(
    sampler: Sampler, pair: int, z: Words, leap: Words, n: int, draws: Draws, at: int, room: Ints
) -> None:
    """One pair, with lanes as iterations, so that only its own row need be in the cache."""
    lo = sampler.start[pair]
    width = sampler.start[pair + 1] - lo
    for i in range(0, n, LANES):
        store_words(room, i, alias_place(splat_word(width), mix(z)))
        z = z + leap
        if i < width:  # the next row, whose random reads no hardware prefetcher could foresee
            prefetch(sampler.cut, lo + width + i)
            prefetch(sampler.target, lo + width + i)
    for i in range(n):
        j = lo + alias_outcome(sampler.cut, lo, room[i])
        draws.target[at + i * draws.pitch] = sampler.target[j]
        if length(sampler.reward) > 0:
            draws.reward[at + i * draws.pitch] = sampler.reward[j]


@kernel
def draw(
    sampler: Sampler,
    panels: Panels,
    grid: Grid,
    tables: Tables,
    draws: Draws,
    room: Ints,
    first_replicate: int,
    last_replicate: int,
    done: int,
    n: int,
    first_row: int,
    last_row: int,
) -> None:
    """Iterations done to done + n of each replicate in turn, into the lines of `draws`."""
    for row in range(first_row, last_row):
        pairs: Words = load_words(grid.pair, row * LANES)
        for j in range(panels.start[row] * LANES, panels.start[row + 1] * LANES, LANES):
            prefetch(panels.entry, j + PANEL_AHEAD)
        for r in range(first_replicate, last_replicate):
            step: Words = splat_word(tables.step[r])
            leap: Words = step * grid.stride
            for lap in range(grid.laps):
                word = done * grid.stride + lap * grid.pairs
                at = (r - first_replicate) * n * draws.pitch + (lap * grid.rows + row) * LANES
                z: Words = position(splat_word(tables.seed[r]), step, word) + step * pairs
                if length(panels.reward) > 0:
                    draw_narrow(panels, row, z, leap, n, draws, at, True)
                else:
                    draw_narrow(panels, row, z, leap, n, draws, at, False)
                if panels.wide[row]:
                    for lane in range(LANES):
                        pair = grid.pair[row * LANES + lane]
                        if pair >= 0 and sampler.start[pair + 1] - sampler.start[pair] > NARROW:
                            z = spaced(tables.seed[r], tables.step[r], word + pair, grid.stride)
                            draw_wide(sampler, pair, z, leap * LANES, n, draws, at + lane, room)


@kernel
def add_moments(
    draws: Draws,
    n: int,
    places: Ints,
    future: Floats,
    stages: int,
    q: Floats,
    scale: float,
    total: Floats,
    squares: Floats,
) -> None:
    """Sums scale * (reward + future[stage, next state + 1] - q) and its square over n lines."""
    pairs = length(q) // stages
    for line in range(n):
        for stage in range(stages):
            base = stage * (length(future) // stages) + 1
            for i in range(stage * pairs, (stage + 1) * pairs):
                at = line * draws.pitch + places[i]
                y = (draws.reward[at] + future[base + draws.target[at]] - q[i]) * scale
                total[i] += y
                squares[i] += y * y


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
    """Lays a vectorized simulator's answers, an iteration after another, into lines of draws."""
    for line in range(length(following) // length(places)):
        for pair in range(length(places)):
            i = line * length(places) + pair
            target[line * pitch + places[pair]] = TERMINAL if ended[i] else following[i]
            reward[line * pitch + places[pair]] = earned[i]
