"""The backup that all synchronous algorithms share: `Q += eta * (b + gamma * W[s'] - Q)`.

A sweep visits blocks, and in each block a row of lanes for each action, so that the maximum over
actions is a maximum of vectors. There are two meanings of a lane:

- Replicates. A block is one state. All lanes share the row's few outcomes, so a draw is a compare
  and a select between whole vectors of W, made on the spot.
- States. A block is `LANES` states of one replicate. Outcomes were drawn beforehand, by the table
  or by a simulator, and W is looked up. Padding holds NaN, which no maximum picks.

`rule` and `mode` reach `sweep` as constants, so each pairing compiles to its own tight loop.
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
    BackupArrays,
    Chunk,
    Draws,
    DrawTable,
    Part,
    Placement,
)
from .outcome_draws import draw_future
from .splitmix import mix, position

LOOK_AHEAD = 256  # numbers
ROWS_AHEAD = 12
W_IN_CACHE = 100000  # states

# The bits of `mode`.
DRAWN = 1  # lanes are states
VARYING = 2  # the reward depends on the outcome


@inline
def sweep(
    rule: int,
    mode: int,
    table: DrawTable,
    placement: Placement,
    arrays: BackupArrays,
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
    repeat = stage if placement.repeats > 1 else 0
    blocks = (stage - repeat) * placement.blocks
    cells = (group * placement.repeats + repeat) * placement.rows * LANES
    states = (group * placement.stages + stage) * placement.blocks * LANES
    drawn = line * draws.pitch + repeat * placement.rows * LANES

    # A stage reads the W that the next stage has just written. Otherwise two copies alternate.
    copies = group * (placement.stages + 1)
    read = stage + 1 if placement.finite else t & 1
    write = stage if placement.finite else 1 - read
    w_in = ((copies + read) * (placement.blocks + 1) + 1) * LANES
    w_out = ((copies + write) * (placement.blocks + 1) + 1) * LANES

    seed: Words = splat_word(0)
    increment: Words = seed
    if mode & DRAWN:
        seed = splat_word(arrays.seed[group])
        increment = splat_word(arrays.increment[group])
    else:
        seed = load_words(arrays.seed, group * LANES)
        increment = load_words(arrays.increment, group * LANES)
    row = placement.first[blocks + first_block]
    z: Words = position(seed, increment, t * placement.stride + repeat * placement.pairs + row)

    # The last word of an iteration is the coin of double Q-learning. W must suit the coin of the
    # iteration that will read it, which without a horizon is the next one.
    zero: Words = splat_word(0)
    coin: Words = mix(position(seed, increment, (t + 1) * placement.stride - 1))
    reader: Words = (
        coin if placement.finite else mix(position(seed, increment, (t + 2) * placement.stride - 1))
    )

    with_reward: bool = (mode & VARYING) != 0 and rule != CENTRED
    eta: Vector = splat(chunk.rate[i])
    for block in range(first_block, last_block):
        best: Vector = splat(-INFINITY)
        w: Vector = best
        end = placement.first[blocks + block + 1]
        while row < end:
            cell = cells + row * LANES
            target: Vector = eta
            if mode & DRAWN:
                # Amid random reads of W, the hardware prefetcher falls behind on a large model.
                prefetch(draws.target, drawn + row * LANES + 2 * LOOK_AHEAD)
                prefetch(arrays.q, cell + LOOK_AHEAD)
                prefetch(placement.reward, row * LANES + LOOK_AHEAD)
                if placement.blocks * LANES > W_IN_CACHE:
                    ahead = drawn + min(row + ROWS_AHEAD, placement.rows - 1) * LANES
                    for lane in range(LANES):
                        prefetch(arrays.w, w_in + draws.target[ahead + lane])
                target = look_up(arrays.w, w_in, draws.target, drawn + row * LANES)
                if with_reward:
                    target = target + load(draws.reward, drawn + row * LANES)
                elif rule != CENTRED:
                    target = target + load(placement.reward, row * LANES)
            else:
                target = draw_future(table, arrays.w, w_in, row, z, with_reward)
                z = z + increment
                if not with_reward and rule != CENTRED:
                    target = target + placement.reward[row]
            if rule == CENTRED:
                target = target + load(arrays.auxiliary, cell)

            q: Vector = load(arrays.q, cell)
            auxiliary: Vector = q
            if rule == DOUBLE:
                auxiliary = load(arrays.auxiliary, cell)
                new: Vector = if_below(coin, zero, auxiliary, q)
                new = new + eta * (target - new)
                q = if_below(coin, zero, q, new)
                auxiliary = if_below(coin, zero, new, auxiliary)
                store(arrays.auxiliary, cell, auxiliary)
                chooser: Vector = if_below(reader, zero, auxiliary, q)
                w = if_greater(chooser, best, if_below(reader, zero, q, auxiliary), w)
                best = maximum(chooser, best)
            else:
                q = q + eta * (target - q)
                best = maximum(q, best)
            store(arrays.q, cell, q)
            if rule == AVERAGED:
                store(arrays.auxiliary, cell, load(arrays.auxiliary, cell) + q)
            row += 1

        if rule == MOMENTUM:
            w = best + (best - load(arrays.baseline, states + block * LANES)) * chunk.weight[i]
            store(arrays.baseline, states + block * LANES, best)
        elif rule == CENTRED:
            w = best - load(arrays.baseline, states + block * LANES)
        elif rule != DOUBLE:
            w = best
        if rule != FROZEN and not (rule == CENTRED and chunk.holds_w):
            store(arrays.w, w_out + block * LANES, w * arrays.gamma)


@inline
def iterate(
    rule: int,
    mode: int,
    table: DrawTable,
    placement: Placement,
    arrays: BackupArrays,
    chunk: Chunk,
    draws: Draws,
    part: Part,
) -> None:
    for group in range(part.first_group, part.last_group):
        line = (group - part.first_group) * part.n + part.line
        if placement.finite:
            for i in range(part.n):
                for back in range(part.last_stage - part.first_stage):
                    sweep(
                        rule, mode, table, placement, arrays, chunk, draws, group, part.i + i,
                        part.last_stage - 1 - back, line + i, part.first_block, part.last_block,
                    )  # fmt: skip
        else:
            for i in range(part.n):
                sweep(
                    rule, mode, table, placement, arrays, chunk, draws, group, part.i + i,
                    0, line + i, part.first_block, part.last_block,
                )  # fmt: skip


@inline
def by_rule(
    mode: int,
    table: DrawTable,
    placement: Placement,
    arrays: BackupArrays,
    chunk: Chunk,
    draws: Draws,
    part: Part,
) -> None:
    if chunk.rule == GREEDY:
        iterate(GREEDY, mode, table, placement, arrays, chunk, draws, part)
    elif chunk.rule == AVERAGED:
        iterate(AVERAGED, mode, table, placement, arrays, chunk, draws, part)
    elif chunk.rule == MOMENTUM:
        iterate(MOMENTUM, mode, table, placement, arrays, chunk, draws, part)
    elif chunk.rule == CENTRED:
        iterate(CENTRED, mode, table, placement, arrays, chunk, draws, part)
    elif chunk.rule == FROZEN:
        iterate(FROZEN, mode, table, placement, arrays, chunk, draws, part)
    else:
        iterate(DOUBLE, mode, table, placement, arrays, chunk, draws, part)


@kernel
def back_up_replicates(
    table: DrawTable,
    placement: Placement,
    arrays: BackupArrays,
    chunk: Chunk,
    draws: Draws,
    part: Part,
) -> None:
    if length(table.reward) > 0:
        by_rule(VARYING, table, placement, arrays, chunk, draws, part)
    else:
        by_rule(0, table, placement, arrays, chunk, draws, part)


@kernel
def back_up_states(
    table: DrawTable,
    placement: Placement,
    arrays: BackupArrays,
    chunk: Chunk,
    draws: Draws,
    part: Part,
) -> None:
    if length(draws.reward) > 0:
        by_rule(DRAWN | VARYING, table, placement, arrays, chunk, draws, part)
    else:
        by_rule(DRAWN, table, placement, arrays, chunk, draws, part)
