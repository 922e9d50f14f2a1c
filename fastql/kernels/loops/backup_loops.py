"""The loops around the backup's sweep: over groups, iterations and stages."""

from __future__ import annotations

from ..arrays import Floats
from ..compiler import inline, kernel
from ..primitives import LANES, Vector, length, load, store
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
    Marks,
    Part,
    Placement,
)
from .sampled_backup import HELD, STATES, VARYING, keeps_w, start_of_w, sweep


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
