"""The backup that all synchronous algorithms share: `Q += eta * (b + gamma * W[s'] - Q)`.

A sweep visits blocks, and in each block a row of lanes for each action, so that the maximum over
actions is a maximum of vectors. There are two meanings of a lane:

- Replicates. A block is one state. All lanes share the row's few outcomes, so a draw is a compare
  and a select between whole vectors of W, made on the spot.
- States. A block is `LANES` states of one replicate. Outcomes were drawn beforehand, by the table
  or by a simulator, and W is looked up. Padding holds NaN, which no maximum picks.

`rule` and `source` reach `sweep` as constants, so each pairing compiles to its own tight loop.
"""

from __future__ import annotations

from ..compiler import inline, kernel
from ..primitives import (
    INFINITY,
    LANES,
    Vector,
    Words,
    if_below,
    if_greater,
    length,
    load,
    load_words,
    look_up,
    maximum,
    prefetch,
    splat,
    splat_word,
    store,
)
from ..structs import (
    AVERAGED,
    CENTRED,
    DOUBLE,
    FROZEN,
    GREEDY,
    MOMENTUM,
    Chunk,
    Draws,
    Grid,
    Part,
    Sampler,
    Tables,
)
from .bits import mix, position

LOOK_AHEAD = 256  # numbers
ROWS_AHEAD = 12
W_IN_CACHE = 100000  # states

# The bits of `source`.
DRAWN = 1  # lanes are states
VARYING = 2  # the reward depends on the outcome


@inline
def outcome_value(sampler: Sampler, tables: Tables, w: int, j: int, paid: bool) -> Vector:
    future: Vector = load(tables.w, w + sampler.target[j] * LANES)
    return future + sampler.reward[j] if paid else future


@inline
def sample(sampler: Sampler, tables: Tables, w: int, pair: int, z: Words, paid: bool) -> Vector:
    """gamma * W[s'] for a fresh draw in each replicate, with the outcome's reward if `paid`."""
    lo = sampler.start[pair]
    hi = sampler.start[pair + 1]
    value: Vector = outcome_value(sampler, tables, w, lo, paid)
    if hi - lo == 1:
        return value
    word: Words = mix(z)
    later: Vector = outcome_value(sampler, tables, w, lo + 1, paid)
    value = if_below(word, splat_word(sampler.cut[lo]), value, later)
    for j in range(lo + 2, hi):
        later = outcome_value(sampler, tables, w, j, paid)
        value = if_below(word, splat_word(sampler.cut[j - 1]), value, later)
    return value


@inline
def sweep(
    rule: int,
    source: int,
    sampler: Sampler,
    grid: Grid,
    tables: Tables,
    chunk: Chunk,
    draws: Draws,
    group: int,
    i: int,
    stage: int,
    line: int,
    first_block: int,
    last_block: int,
) -> None:
    """Iteration i of the chunk, for some blocks of one stage of one group."""
    t = chunk.done + i
    lap = stage if grid.laps > 1 else 0
    blocks = (stage - lap) * grid.blocks
    cells = (group * grid.laps + lap) * grid.rows * LANES
    states = (group * grid.stages + stage) * grid.blocks * LANES
    drawn = line * draws.pitch + lap * grid.rows * LANES

    # A stage reads the W that the next stage has just written. Otherwise two copies alternate.
    copies = group * (grid.stages + 1)
    read = stage + 1 if grid.finite else t & 1
    write = stage if grid.finite else 1 - read
    w_in = ((copies + read) * (grid.blocks + 1) + 1) * LANES
    w_out = ((copies + write) * (grid.blocks + 1) + 1) * LANES

    seed: Words = splat_word(0)
    step: Words = seed
    if source & DRAWN:
        seed = splat_word(tables.seed[group])
        step = splat_word(tables.step[group])
    else:
        seed = load_words(tables.seed, group * LANES)
        step = load_words(tables.step, group * LANES)
    row = grid.first[blocks + first_block]
    z: Words = position(seed, step, t * grid.stride + lap * grid.pairs + row)

    # An iteration's last word is its coin. W is made for the iteration that will read it.
    zero: Words = splat_word(0)
    coin: Words = mix(position(seed, step, (t + 1) * grid.stride - 1))
    reader: Words = coin if grid.finite else mix(position(seed, step, (t + 2) * grid.stride - 1))

    paid: bool = (source & VARYING) != 0 and rule != CENTRED
    eta: Vector = splat(chunk.rate[i])
    for block in range(first_block, last_block):
        best: Vector = splat(-INFINITY)
        w: Vector = best
        end = grid.first[blocks + block + 1]
        while row < end:
            cell = cells + row * LANES
            target: Vector = eta
            if source & DRAWN:
                # Amid random reads of W, the hardware prefetcher falls behind on a large model.
                prefetch(draws.target, drawn + row * LANES + 2 * LOOK_AHEAD)
                prefetch(tables.q, cell + LOOK_AHEAD)
                prefetch(grid.reward, row * LANES + LOOK_AHEAD)
                if grid.blocks * LANES > W_IN_CACHE:
                    ahead = drawn + min(row + ROWS_AHEAD, grid.rows - 1) * LANES
                    for lane in range(LANES):
                        prefetch(tables.w, w_in + draws.target[ahead + lane])
                target = look_up(tables.w, w_in, draws.target, drawn + row * LANES)
                if paid:
                    target = target + load(draws.reward, drawn + row * LANES)
                elif rule != CENTRED:
                    target = target + load(grid.reward, row * LANES)
            else:
                target = sample(sampler, tables, w_in, row, z, paid)
                z = z + step
                if not paid and rule != CENTRED:
                    target = target + grid.reward[row]
            if rule == CENTRED:
                target = target + load(tables.other, cell)

            q: Vector = load(tables.q, cell)
            other: Vector = q
            if rule == DOUBLE:
                other = load(tables.other, cell)
                new: Vector = if_below(coin, zero, other, q)
                new = new + eta * (target - new)
                q = if_below(coin, zero, q, new)
                other = if_below(coin, zero, new, other)
                store(tables.other, cell, other)
                chooser: Vector = if_below(reader, zero, other, q)
                w = if_greater(chooser, best, if_below(reader, zero, q, other), w)
                best = maximum(chooser, best)
            else:
                q = q + eta * (target - q)
                best = maximum(q, best)
            store(tables.q, cell, q)
            if rule == AVERAGED:
                store(tables.other, cell, load(tables.other, cell) + q)
            row += 1

        if rule == MOMENTUM:
            w = best + (best - load(tables.memory, states + block * LANES)) * chunk.weight[i]
            store(tables.memory, states + block * LANES, best)
        elif rule == CENTRED:
            w = best - load(tables.memory, states + block * LANES)
        elif rule != DOUBLE:
            w = best
        if rule != FROZEN and not (rule == CENTRED and chunk.holds_w):
            store(tables.w, w_out + block * LANES, w * tables.gamma)


@inline
def iterate(
    rule: int,
    source: int,
    sampler: Sampler,
    grid: Grid,
    tables: Tables,
    chunk: Chunk,
    draws: Draws,
    part: Part,
) -> None:
    for group in range(part.first_group, part.last_group):
        line = (group - part.first_group) * part.n + part.line
        if grid.finite:
            for i in range(part.n):
                for back in range(part.last_stage - part.first_stage):
                    sweep(
                        rule, source, sampler, grid, tables, chunk, draws, group, part.i + i,
                        part.last_stage - 1 - back, line + i, part.first_block, part.last_block,
                    )  # fmt: skip
        else:
            for i in range(part.n):
                sweep(
                    rule, source, sampler, grid, tables, chunk, draws, group, part.i + i,
                    0, line + i, part.first_block, part.last_block,
                )  # fmt: skip


@inline
def by_rule(
    source: int,
    sampler: Sampler,
    grid: Grid,
    tables: Tables,
    chunk: Chunk,
    draws: Draws,
    part: Part,
) -> None:
    if chunk.rule == GREEDY:
        iterate(GREEDY, source, sampler, grid, tables, chunk, draws, part)
    elif chunk.rule == AVERAGED:
        iterate(AVERAGED, source, sampler, grid, tables, chunk, draws, part)
    elif chunk.rule == MOMENTUM:
        iterate(MOMENTUM, source, sampler, grid, tables, chunk, draws, part)
    elif chunk.rule == CENTRED:
        iterate(CENTRED, source, sampler, grid, tables, chunk, draws, part)
    elif chunk.rule == FROZEN:
        iterate(FROZEN, source, sampler, grid, tables, chunk, draws, part)
    else:
        iterate(DOUBLE, source, sampler, grid, tables, chunk, draws, part)


@kernel
def back_up_replicates(
    sampler: Sampler, grid: Grid, tables: Tables, chunk: Chunk, draws: Draws, part: Part
) -> None:
    if length(sampler.reward) > 0:
        by_rule(VARYING, sampler, grid, tables, chunk, draws, part)
    else:
        by_rule(0, sampler, grid, tables, chunk, draws, part)


@kernel
def back_up_states(
    sampler: Sampler, grid: Grid, tables: Tables, chunk: Chunk, draws: Draws, part: Part
) -> None:
    if length(draws.reward) > 0:
        by_rule(DRAWN | VARYING, sampler, grid, tables, chunk, draws, part)
    else:
        by_rule(DRAWN, sampler, grid, tables, chunk, draws, part)
