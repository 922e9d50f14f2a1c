"""The backup's kernels: they choose the sweep for a rule, repeat it, and take snapshots."""

from __future__ import annotations

from ...arrays import Floats
from ...compiler import inline, kernel
from ...primitives import LANES, Vector, length, load, store
from ...structs import AVERAGED, CENTRED, DOUBLE, FROZEN, GREEDY, MOMENTUM, Marks, Sweeps
from .backup_rules import HELD, STATES, TWINS, VARYING, lanes_of, stage_of
from .stage_sweeps import keeps_words, mix_first_words, sweep


@inline
def iterate(rule: int, mode: int, job: Sweeps, group: int, lo: int, hi: int) -> None:
    """Iterations lo to hi of the chunk, for one group. Only mode HELD reads `w`."""
    if not job.placement.finite:  # apart from the other loop, so that its stage is a constant
        w: Vector = load(stage_of(mode, job, group, lo, 0).w_in, LANES)
        for i in range(lo, hi):
            w = sweep(rule, mode, job, group, i, 0, w)
        return
    last = job.part.last_stage - 1
    for i in range(lo, hi):
        w = load(stage_of(mode, job, group, i, last).w_in, LANES)
        for back in range(job.part.last_stage - job.part.first_stage):
            w = sweep(rule, mode, job, group, i, last - back, w)


@inline
def by_rule(mode: int, job: Sweeps, group: int, lo: int, hi: int) -> None:
    if job.chunk.rule == GREEDY:
        iterate(GREEDY, mode, job, group, lo, hi)
    elif job.chunk.rule == AVERAGED:
        iterate(AVERAGED, mode, job, group, lo, hi)
    elif job.chunk.rule == MOMENTUM:
        iterate(MOMENTUM, mode, job, group, lo, hi)
    elif job.chunk.rule == CENTRED:
        iterate(CENTRED, mode, job, group, lo, hi)
    elif job.chunk.rule == FROZEN:
        iterate(FROZEN, mode, job, group, lo, hi)
    else:
        iterate(DOUBLE, mode, job, group, lo, hi)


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
def back_up(mode: int, varying: bool, job: Sweeps) -> None:
    part = job.part
    marks = job.chunk.marks
    size = job.placement.repeats * job.placement.rows * lanes_of(mode)
    end = part.i + part.n
    for group in range(part.first_group, part.last_group):
        if keeps_words(mode):
            mix_first_words(mode, job, group)
        lo = part.i
        mark = part.first_mark
        while lo < end:
            due = marks.at[mark] if mark < length(marks.at) else end + 1
            hi = min(due, end)
            if varying:
                by_rule(mode | VARYING, job, group, lo, hi)
            else:
                by_rule(mode, job, group, lo, hi)
            if hi == due:
                keep(marks, mark, group * size, (group + 1) * size)
                mark += 1
            lo = hi


@kernel
def back_up_replicates(job: Sweeps) -> None:
    back_up(0, length(job.table.reward) > 0, job)


@kernel
def back_up_twins(job: Sweeps) -> None:
    back_up(TWINS, length(job.table.reward) > 0, job)


@kernel
def back_up_states(job: Sweeps) -> None:
    back_up(STATES, length(job.draws.reward) > 0, job)


@kernel
def back_up_few_states(job: Sweeps) -> None:
    back_up(STATES | HELD, length(job.table.reward) > 0, job)
