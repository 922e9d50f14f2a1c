"""The update that all synchronous algorithms share: `Q += eta * (b + gamma * W[s'] - Q)`.

structs.py lists the rules. `rule` and `mode` reach these helpers as constants, so each pairing
compiles to its own tight loop.
"""

from __future__ import annotations

from typing import NamedTuple

from ...arrays import Floats, Ints
from ...compiler import inline
from ...primitives import (
    LANES,
    Vector,
    Words,
    floats_from,
    if_below,
    if_greater,
    ints_from,
    load,
    load_words,
    maximum,
    splat_word,
    store,
)
from ...structs import AVERAGED, CENTRED, DOUBLE, FROZEN, MOMENTUM, BackupArrays, Chunk, Sweeps
from ..splitmix import mix, position

# The bits of `mode`.
TWINS = 1  # lanes are replicates, and a row is two vectors of them
STATES = 2  # lanes are states
HELD = 4  # and one vector holds them all; `table` holds the panels
VARYING = 8  # the reward depends on the outcome


class Stage(NamedTuple):
    """The arrays of one stage of one group, each from where that begins."""

    repeat: int  # its number among the stages that share its rows
    first: Ints  # the rows of block b are first[b]:first[b + 1]
    q: Floats
    auxiliary: Floats
    baseline: Floats
    w_in: Floats  # the W that it reads. Like the one that it writes, it begins with TERMINAL's
    w_out: Floats
    words: Ints


class Coins(NamedTuple):
    """Double Q-learning's coins, as signs. Each picks the table that its iteration updates."""

    now: Words
    reader: Words  # of the iteration that will read the W that this one writes


class Best(NamedTuple):
    """The greedy action among a block's rows so far."""

    value: Vector
    other: Vector  # under DOUBLE, its value in the other table; otherwise the last row's Q


@inline
def lanes_of(mode: int) -> int:
    return 2 * LANES if mode & TWINS else LANES


@inline
def stage_of(mode: int, job: Sweeps, group: int, i: int, stage: int) -> Stage:
    placement = job.placement
    arrays = job.arrays
    lanes = lanes_of(mode)
    repeat = stage if placement.repeats > 1 else 0
    cells = (group * placement.repeats + repeat) * placement.rows * lanes
    # A stage reads the W that the next stage has just written. Otherwise two copies alternate.
    read = stage + 1 if placement.finite else (job.chunk.done + i) & 1
    write = stage if placement.finite else 1 - read
    copies = group * (placement.stages + 1)
    # The part's groups take turns, so they can all keep their words in the space of the first.
    words = (job.part.first_group * placement.repeats + repeat) * placement.rows * lanes
    return Stage(
        repeat,
        ints_from(placement.first, (stage - repeat) * placement.blocks),
        floats_from(arrays.q, cells),
        floats_from(arrays.auxiliary, cells),
        floats_from(arrays.baseline, (group * placement.stages + stage) * placement.blocks * lanes),
        floats_from(arrays.w, (copies + read) * (placement.blocks + 1) * lanes),
        floats_from(arrays.w, (copies + write) * (placement.blocks + 1) * lanes),
        ints_from(arrays.words, 2 * words if mode & HELD else words),
    )


@inline
def keeps_w(rule: int, chunk: Chunk) -> bool:
    return rule == FROZEN or (rule == CENTRED and chunk.holds_w)


@inline
def position_in(mode: int, arrays: BackupArrays, r: int, n: int) -> Words:
    """The position of word n in each lane's stream, for a vector that begins with replicate r."""
    if mode & STATES:
        return position(splat_word(arrays.seed[r]), splat_word(arrays.increment[r]), n)
    return position(load_words(arrays.seed, r), load_words(arrays.increment, r), n)


@inline
def coins_of(mode: int, job: Sweeps, r: int, t: int) -> Coins:
    now: Words = mix(position_in(mode, job.arrays, r, (t + 1) * job.placement.stride - 1))
    if job.placement.finite:
        return Coins(now, now)
    return Coins(now, mix(position_in(mode, job.arrays, r, (t + 2) * job.placement.stride - 1)))


@inline
def update(
    rule: int, at: Stage, cell: int, target: Vector, eta: Vector, coins: Coins, best: Best
) -> Best:
    """Moves one vector of Q towards its target."""
    q: Vector = load(at.q, cell)
    if rule != DOUBLE:
        q = q + eta * ((target + load(at.auxiliary, cell) if rule == CENTRED else target) - q)
        store(at.q, cell, q)
        if rule == AVERAGED:
            store(at.auxiliary, cell, load(at.auxiliary, cell) + q)
        return Best(maximum(q, best.value), q)
    zero: Words = splat_word(0)
    auxiliary: Vector = load(at.auxiliary, cell)
    new: Vector = if_below(coins.now, zero, auxiliary, q)
    new = new + eta * (target - new)
    q = if_below(coins.now, zero, q, new)
    auxiliary = if_below(coins.now, zero, new, auxiliary)
    store(at.q, cell, q)
    store(at.auxiliary, cell, auxiliary)
    chooser: Vector = if_below(coins.reader, zero, auxiliary, q)
    other: Vector = if_below(coins.reader, zero, q, auxiliary)
    return Best(maximum(chooser, best.value), if_greater(chooser, best.value, other, best.other))


@inline
def write_w(rule: int, mode: int, job: Sweeps, i: int, at: Stage, state: int, best: Best) -> Vector:
    """Stores gamma * W for the vector that lies `state` numbers into the stage, and returns it."""
    w: Vector = best.other if rule == DOUBLE else best.value
    if rule == MOMENTUM:
        w = w + (w - load(at.baseline, state)) * job.chunk.weight[i]
        store(at.baseline, state, best.value)
    elif rule == CENTRED:
        w = w - load(at.baseline, state)
    w = w * job.arrays.gamma
    if not keeps_w(rule, job.chunk):
        store(at.w_out, lanes_of(mode) + state, w)
    return w
