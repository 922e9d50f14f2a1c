"""The backup that all synchronous algorithms share: `Q += eta * (b + gamma * W[s'] - Q)`.

A sweep visits blocks, and in each block a row of lanes for each action, so that the maximum over
actions is a maximum of vectors. There are two meanings of a lane:

- Replicates. A block is one state. All lanes share the row's few outcomes, so a draw is a compare
  and a select between whole vectors of W, made on the spot.
- States. A block is `LANES` states of one replicate. Outcomes were drawn beforehand, by the table
  or by a simulator, and W is looked up. Padding holds NaN, which no maximum picks.

If all states fit in one vector, the speed is limited by latency, as each sweep needs the result of
the one before. W then stays in a register, a look-up is a permutation of it, and the processor
makes the draws while it waits.

`rule` and `mode` reach `sweep` as constants, so each pairing compiles to its own tight loop.
"""

from __future__ import annotations

from ...arrays import Floats
from ...compiler import inline, kernel
from ...primitives import (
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
from ...structs import (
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
    Marks,
    Part,
    Placement,
)
from ..outcome_draws import draw_future, draw_held
from ..splitmix import mix, position

LOOK_AHEAD = 256  # how many floats ahead to prefetch
ROWS_AHEAD = 12
W_IN_CACHE = 100000  # with more states than this, reads of W are prefetched too

# The bits of `mode`.
STATES = 1  # lanes are states
VARYING = 2  # the reward depends on the outcome
HELD = 4  # one vector holds all the states, and `table` holds the panels


@inline
def start_of_w(placement: Placement, group: int, copy: int) -> int:
    return ((group * (placement.stages + 1) + copy) * (placement.blocks + 1) + 1) * LANES


@inline
def keeps_w(rule: int, chunk: Chunk) -> bool:
    return rule == FROZEN or (rule == CENTRED and chunk.holds_w)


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
    held: Vector,
) -> Vector:
    """Does iteration i of the chunk, for some blocks of one stage of one group.

    In mode HELD, `held` is the vector of gamma * W to read, and the result is its new value.
    """
    t = chunk.done + i
    repeat = stage if placement.repeats > 1 else 0
    blocks = (stage - repeat) * placement.blocks
    cells = (group * placement.repeats + repeat) * placement.rows * LANES
    states = (group * placement.stages + stage) * placement.blocks * LANES
    drawn = line * draws.pitch + repeat * placement.rows * LANES

    # A stage reads the W that the next stage has just written. Otherwise two copies alternate.
    read = stage + 1 if placement.finite else t & 1
    write = stage if placement.finite else 1 - read
    w_in = start_of_w(placement, group, read)
    w_out = start_of_w(placement, group, write)

    seed: Words = splat_word(0)
    increment: Words = seed
    if mode & STATES:
        seed = splat_word(arrays.seed[group])
        increment = splat_word(arrays.increment[group])
    else:
        seed = load_words(arrays.seed, group * LANES)
        increment = load_words(arrays.increment, group * LANES)
    first_row = row = placement.first[blocks + first_block]
    first_word: Words = position(seed, increment, t * placement.stride + repeat * placement.pairs)
    z: Words = position(seed, increment, t * placement.stride + repeat * placement.pairs + row)

    # The last word of an iteration is double Q-learning's coin, which picks the table to update. W
    # depends on the coin of the iteration that will read it, `reader`: with a horizon that is this
    # iteration, and without one it is the next.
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
            if mode & HELD:
                pairs: Words = load_words(placement.pair, row * LANES)
                target = draw_held(table, held, row, first_word + increment * pairs, with_reward)
            elif mode & STATES:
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
            else:
                target = draw_future(table, arrays.w, w_in, row, z, with_reward)
                z = z + increment
            if rule == CENTRED:
                target = target + load(arrays.auxiliary, cell)
            elif not with_reward and mode & STATES:
                target = target + load(placement.reward, row * LANES)
            elif not with_reward:
                target = target + placement.reward[row]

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
                best = q if mode & HELD and row == first_row else maximum(q, best)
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
        if not keeps_w(rule, chunk):
            held = w * arrays.gamma
            store(arrays.w, w_out + block * LANES, held)
    return held


@inline
def iterate(
    rule: int, mode: int, table: DrawTable, placement: Placement, arrays: BackupArrays,
    chunk: Chunk, draws: Draws, part: Part, group: int, lo: int, hi: int,
) -> None:  # fmt: skip
    """Iterations lo to hi of the part, for one group."""
    line = (group - part.first_group) * part.n + part.line
    first_block = 0 if mode & HELD else part.first_block
    last_block = 1 if mode & HELD else part.last_block
    if placement.finite:
        for i in range(lo, hi):
            w: Vector = load(arrays.w, start_of_w(placement, group, part.last_stage))
            for back in range(part.last_stage - part.first_stage):
                stage = part.last_stage - 1 - back
                if keeps_w(rule, chunk):
                    w = load(arrays.w, start_of_w(placement, group, stage + 1))
                w = sweep(
                    rule, mode, table, placement, arrays, chunk, draws, group, part.i + i, stage,
                    line + i, first_block, last_block, w,
                )  # fmt: skip
    else:
        w = load(arrays.w, start_of_w(placement, group, (chunk.done + part.i + lo) & 1))
        for i in range(lo, hi):
            if keeps_w(rule, chunk):
                w = load(arrays.w, start_of_w(placement, group, (chunk.done + part.i + i) & 1))
            w = sweep(
                rule, mode, table, placement, arrays, chunk, draws, group, part.i + i, 0,
                line + i, first_block, last_block, w,
            )  # fmt: skip


@inline
def by_rule(
    mode: int, table: DrawTable, placement: Placement, arrays: BackupArrays, chunk: Chunk,
    draws: Draws, part: Part, group: int, lo: int, hi: int,
) -> None:  # fmt: skip
    if chunk.rule == GREEDY:
        iterate(GREEDY, mode, table, placement, arrays, chunk, draws, part, group, lo, hi)
    elif chunk.rule == AVERAGED:
        iterate(AVERAGED, mode, table, placement, arrays, chunk, draws, part, group, lo, hi)
    elif chunk.rule == MOMENTUM:
        iterate(MOMENTUM, mode, table, placement, arrays, chunk, draws, part, group, lo, hi)
    elif chunk.rule == CENTRED:
        iterate(CENTRED, mode, table, placement, arrays, chunk, draws, part, group, lo, hi)
    elif chunk.rule == FROZEN:
        iterate(FROZEN, mode, table, placement, arrays, chunk, draws, part, group, lo, hi)
    else:
        iterate(DOUBLE, mode, table, placement, arrays, chunk, draws, part, group, lo, hi)


@inline
def copy_cells(source: Floats, lo: int, hi: int, out: Floats, at: int) -> None:
    for cell in range(lo, min(hi, length(source)), LANES):
        store(out, at + cell, load(source, cell))


@inline
def keep(marks: Marks, mark: int, lo: int, hi: int) -> None:
    at = mark * (length(marks.q) + length(marks.auxiliary))
    copy_cells(marks.q, lo, hi, marks.kept, at)
    copy_cells(marks.auxiliary, lo, hi, marks.kept, at + length(marks.q))


@inline
def back_up(
    mode: int, varying: bool, table: DrawTable, placement: Placement, arrays: BackupArrays,
    chunk: Chunk, draws: Draws, part: Part,
) -> None:  # fmt: skip
    size = placement.repeats * placement.rows * LANES
    for group in range(part.first_group, part.last_group):
        lo = 0
        mark = part.first_mark
        while lo < part.n:
            due = chunk.marks.at[mark] - part.i if mark < length(chunk.marks.at) else part.n + 1
            hi = min(due, part.n)
            if varying:
                by_rule(mode | VARYING, table, placement, arrays, chunk, draws, part, group, lo, hi)
            else:
                by_rule(mode, table, placement, arrays, chunk, draws, part, group, lo, hi)
            if hi == due:
                keep(chunk.marks, mark, group * size, (group + 1) * size)
                mark += 1
            lo = hi


@kernel
def back_up_replicates(
    table: DrawTable, placement: Placement, arrays: BackupArrays, chunk: Chunk, draws: Draws,
    part: Part,
) -> None:  # fmt: skip
    back_up(0, length(table.reward) > 0, table, placement, arrays, chunk, draws, part)


@kernel
def back_up_states(
    table: DrawTable, placement: Placement, arrays: BackupArrays, chunk: Chunk, draws: Draws,
    part: Part,
) -> None:  # fmt: skip
    back_up(STATES, length(draws.reward) > 0, table, placement, arrays, chunk, draws, part)


@kernel
def back_up_few_states(
    table: DrawTable, placement: Placement, arrays: BackupArrays, chunk: Chunk, draws: Draws,
    part: Part,
) -> None:  # fmt: skip
    back_up(STATES | HELD, length(table.reward) > 0, table, placement, arrays, chunk, draws, part)
