"""One update of every pair of a stage, in each layout.

A sweep visits blocks, and in each block a row of lanes for each action, so that the maximum over
actions is a maximum of vectors. There are two meanings of a lane:

- Replicates. A block is one state. All lanes share the row's few outcomes, so a draw is a compare
  and a select between whole vectors of W, made on the spot. With enough replicates a row is two
  vectors, or twins, which share the work of reading its outcomes.
- States. A block is `LANES` states of one replicate. Outcomes were drawn beforehand, by the table
  or by a simulator, and W is looked up. Padding holds NaN, which no maximum picks.

If all states fit in one vector, the speed is limited by latency, as each sweep needs the result of
the one before. W then stays in a register, a look-up is a permutation of it, and the processor
makes the draws while it waits.
"""

from __future__ import annotations

from ...arrays import Int32s
from ...compiler import inline
from ...primitives import (
    INFINITY,
    LANES,
    Vector,
    Words,
    floats_from,
    hidden,
    int32s_from,
    length,
    load,
    load_words,
    look_up,
    prefetch,
    rarely,
    splat,
    splat_word,
    store_words,
)
from ...structs import CENTRED, DOUBLE, Sweeps
from ..outcome_draws import Twins, draw_futures, draw_held
from ..splitmix import mix, moved_on, shared_word
from .backup_rules import (
    HELD,
    STATES,
    TWINS,
    VARYING,
    Best,
    Stage,
    coins_of,
    keeps_w,
    lanes_of,
    position_in,
    stage_of,
    update,
    write_w,
)

LOOK_AHEAD = 256  # how many floats ahead to prefetch
READS_AHEAD = 96  # how many draws ahead to prefetch W
DRAWS_IN_CACHE = 500000  # with more stored than this, the backup prefetches what it reads in order
W_IN_CACHE = 100000  # and with more states than this, W too


@inline
def keeps_words(mode: int) -> bool:
    """Whether each word is mixed once and stored for its two iterations.

    AVX-512 multiplies whole words, so for a row of one vector it is quicker to mix each twice.
    """
    return (mode & (HELD | TWINS)) != 0 or (LANES < 8 and not mode & STATES)


@inline
def mix_first_words(mode: int, job: Sweeps, group: int) -> None:
    """Stores the words of the part's first iteration.

    In mode HELD each vector of them is followed by its pairs' distances from pair 0's position.
    """
    placement = job.placement
    part = job.part
    lanes = lanes_of(mode)
    for stage in range(part.first_stage, part.last_stage):
        at = stage_of(mode, job, group, part.i, stage)
        first = shared_word(job.chunk.done + part.i, placement.stride) + at.repeat * placement.pairs
        lo = at.first[part.first_block]
        for row in range(lo, at.first[part.last_block]):
            cell = row * lanes
            if mode & HELD:
                apart: Words = load_words(placement.pair, row * LANES) * job.arrays.increment[group]
                z: Words = position_in(mode, job.arrays, group, first) + apart
                store_words(at.words, 2 * cell, mix(z))
                store_words(at.words, 2 * cell + LANES, apart)
                continue
            for lane in range(0, lanes, LANES):
                z = position_in(mode, job.arrays, group * lanes + lane, first + row)
                store_words(at.words, cell + lane, mix(z))


@inline
def prefetch_rows(job: Sweeps, lo: int, hi: int, at: Stage, drawn: Int32s) -> None:
    """Asks for what rows after lo to hi will read, where lanes are states."""
    for slot in range(lo * LANES, hi * LANES, LANES):
        # Amid random reads of W, the hardware prefetcher falls behind on the rest too.
        prefetch(drawn, slot + 2 * LOOK_AHEAD)
        prefetch(at.q, slot + LOOK_AHEAD)
        prefetch(job.placement.reward, slot + LOOK_AHEAD)
        ahead = min(slot + READS_AHEAD, (job.placement.rows - 1) * LANES)
        if job.placement.blocks * LANES > W_IN_CACHE:
            for lane in range(LANES):
                prefetch(at.w_in, LANES + drawn[ahead + lane])


@inline
def sweep_states(rule: int, mode: int, job: Sweeps, group: int, i: int, stage: int) -> None:
    """Does iteration i of the chunk, for the part's blocks of one stage of one replicate."""
    placement = job.placement
    part = job.part
    at = stage_of(mode, job, group, i, stage)
    line = (group - part.first_group) * part.n + part.line + i - part.i
    slots = line * job.draws.pitch + at.repeat * placement.rows * LANES
    drawn = int32s_from(job.draws.target, slots)
    reward = floats_from(job.draws.reward, slots) if mode & VARYING else placement.reward
    eta: Vector = splat(job.chunk.rate[i])
    coins = coins_of(mode, job, group, job.chunk.done + i)
    row = at.first[part.first_block]
    for block in range(part.first_block, part.last_block):
        best = Best(splat(-INFINITY), eta)
        end = at.first[block + 1]
        if rarely(length(job.draws.target) > DRAWS_IN_CACHE):
            prefetch_rows(job, row, end, at, drawn)
        while True:
            slot = row * LANES
            target: Vector = look_up(at.w_in, LANES, drawn, slot)
            if rule != CENTRED:
                target = target + load(reward, slot)
            best = update(rule, at, slot, target, eta, coins, best)
            row = hidden(row + 1)
            if row == end:
                break
        write_w(rule, mode, job, i, at, block * LANES, best)


@inline
def sweep_held(
    rule: int, mode: int, job: Sweeps, group: int, i: int, stage: int, w: Vector
) -> Vector:
    """The same where the vector `w` is all of gamma * W. The result is its new value."""
    placement = job.placement
    t = job.chunk.done + i
    at = stage_of(mode, job, group, i, stage)
    word = shared_word(t + 1, placement.stride) + at.repeat * placement.pairs
    z = moved_on(job.arrays.seed[group], job.arrays.increment[group], word + 1)
    with_reward: bool = (mode & VARYING) != 0 and rule != CENTRED
    eta: Vector = splat(job.chunk.rate[i])
    coins = coins_of(mode, job, group, t)
    best = Best(splat(-INFINITY), eta)
    first = row = at.first[0]
    end = at.first[1]
    hi = job.table.start[row]
    while True:
        kept = 2 * row * LANES
        bits: Words = load_words(at.words, kept)
        if t & 1:
            store_words(at.words, kept, mix(load_words(at.words, kept + LANES) + z))
        else:
            bits = bits << 32
        lo = hi
        hi = job.table.start[row + 1]
        target: Vector = draw_held(job.table, lo, hi, bits, w, with_reward)
        if rule != CENTRED and not with_reward:
            target = target + load(placement.reward, row * LANES)
        best = update(rule, at, row * LANES, target, eta, coins, best)
        if rule != DOUBLE and row == first:  # a maximum with -inf would delay the next sweep
            best = Best(best.other, best.other)
        row += 1
        if row == end:
            break
    return write_w(rule, mode, job, i, at, 0, best)


@inline
def sweep_replicates(rule: int, mode: int, job: Sweeps, group: int, i: int, stage: int) -> None:
    """The same for one group of replicates.

    An odd iteration mixes the words of the next two, so that no update has to wait for its word.
    """
    placement = job.placement
    arrays = job.arrays
    t = job.chunk.done + i
    at = stage_of(mode, job, group, i, stage)
    lanes = lanes_of(mode)
    twin = lanes - LANES  # the distance to a vector's twin, or 0 if it has none
    r = group * lanes
    row = at.first[job.part.first_block]
    hi = job.table.start[row]
    z = increment = load_words(arrays.increment, r)
    twin_z = twin_increment = load_words(arrays.increment, r + twin)
    if t & 1 or not keeps_words(mode):
        word = shared_word(t + 1 if keeps_words(mode) else t, placement.stride)
        word += at.repeat * placement.pairs + row
        z = position_in(mode, arrays, r, word)
        twin_z = position_in(mode, arrays, r + twin, word)
    with_reward: bool = (mode & VARYING) != 0 and rule != CENTRED
    eta: Vector = splat(job.chunk.rate[i])
    coins = coins_of(mode, job, r, t)
    twin_coins = coins_of(mode, job, r + twin, t)
    for block in range(job.part.first_block, job.part.last_block):
        best = twin_best = Best(splat(-INFINITY), eta)
        end = at.first[block + 1]
        while True:
            cell = row * lanes
            lo = hi
            hi = job.table.start[row + 1]
            words: Words = load_words(at.words, cell)
            twin_words: Words = load_words(at.words, cell + twin)
            if not keeps_words(mode):
                words = z if rarely(hi - lo == 1) else mix(z) << splat_word(0 if t & 1 else 32)
            elif t & 1 == 0:
                words = words << 32
                twin_words = twin_words << 32
            elif not rarely(hi - lo == 1):  # a row of one outcome needs no words
                store_words(at.words, cell, mix(z))
                if mode & TWINS:
                    store_words(at.words, cell + twin, mix(twin_z))
            z = z + increment
            twin_z = twin_z + twin_increment
            targets = draw_futures(
                job.table, lo, hi, words, twin_words, at.w_in, lanes, with_reward
            )
            if rule != CENTRED and not with_reward:
                reward = placement.reward[row]
                targets = Twins(targets.first + reward, targets.second + reward)
            best = update(rule, at, cell, targets.first, eta, coins, best)
            if mode & TWINS:
                twin_best = update(
                    rule, at, cell + twin, targets.second, eta, twin_coins, twin_best
                )
            row += 1
            if row == end:
                break
        write_w(rule, mode, job, i, at, block * lanes, best)
        if mode & TWINS:
            write_w(rule, mode, job, i, at, block * lanes + twin, twin_best)


@inline
def sweep(rule: int, mode: int, job: Sweeps, group: int, i: int, stage: int, w: Vector) -> Vector:
    if mode & HELD:
        if keeps_w(rule, job.chunk):
            w = load(stage_of(mode, job, group, i, stage).w_in, LANES)
        return sweep_held(rule, mode, job, group, i, stage, w)
    if mode & STATES:
        sweep_states(rule, mode, job, group, i, stage)
    else:
        sweep_replicates(rule, mode, job, group, i, stage)
    return w
