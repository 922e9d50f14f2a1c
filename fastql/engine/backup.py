"""The tables of a synchronous run, and the one backup that moves them."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np

from .._threads import Team
from ..kernels.arrays import NO_FLOATS, NO_INT32S, NO_INTS, Floats, aligned_zeros
from ..kernels.structs import (
    AVERAGED,
    CENTRED,
    DOUBLE,
    FROZEN,
    GREEDY,
    MOMENTUM,
    Chunk,
    Draws,
    Part,
    Sampler,
    Tables,
)
from ..models.mdp import MDP
from ..models.simulator import Simulator
from .base import Engine, Setup, streams
from .draws import Source, TableSource
from .layout import lanes_are_states, layout_for
from .simulation import SimulatorSource

NEEDS: dict[int, tuple[str, ...]] = {
    GREEDY: (),
    AVERAGED: ("other",),
    MOMENTUM: ("memory",),
    CENTRED: ("other", "memory"),
    FROZEN: (),
    DOUBLE: ("other",),
}
ALONE = Team(1)
NO_DRAWS = Draws(NO_INT32S, NO_FLOATS, 0)
NO_SAMPLER = Sampler(NO_INTS, NO_INT32S, NO_INTS, NO_FLOATS)


class Backup(Engine):
    """`Q += rate * (b + gamma * W[s'] - Q)` for every pair and replicate.

    `q` and `other` hold a number for each pair, and `memory` one for each state, in the kernels'
    layout. Elementwise NumPy works on them as they are; `values` and `unpack` do the rest.
    `q` starts as q0, W and `memory` as its values, and `other` as zero.
    """

    def __init__(self, setup: Setup, *, other: bool = False, memory: bool = False) -> None:
        super().__init__(setup)
        model = setup.model
        self.require_room(8 * (3 + other) * model._stages * model.n_states * (model.n_actions + 1))
        by_state = lanes_are_states(model, self.replicates, self.kernels.lanes)
        needed = ["back_up_states" if by_state else "back_up_replicates"]
        needed += ["draw"] if by_state and isinstance(model, MDP) else []
        self.kernels = self.kernels.serving(*needed)
        self.kernel, lanes = getattr(self.kernels, needed[0]), self.kernels.lanes
        self.layout = layout = layout_for(model, lanes, by_state)
        self.groups = layout.groups(self.replicates)
        grid = layout.grid

        q = layout.pack(setup.q0, self.replicates)
        self.arrays["q"] = q
        self.arrays["w"] = aligned_zeros(self.groups, grid.stages + 1, grid.blocks + 1, lanes)
        values = layout.values(q) if setup.q0.ndim else setup.q0
        if values.ndim or values != 0:
            self.set_w(values)
        if other:
            self.arrays["other"] = layout.pack(np.zeros(()), self.replicates)
        if memory:
            self.arrays["memory"] = aligned_zeros(self.groups, grid.stages, grid.blocks, lanes)
            self.memory[...] = values
        self.tables = Tables(
            q, self.other, self.arrays["w"], self.memory, *streams(setup), model.gamma
        )

        self.sampler = model._outcomes.sampler if isinstance(model, MDP) else NO_SAMPLER
        self.source: Source | None = None
        if isinstance(model, Simulator):
            self.source = SimulatorSource(
                model, layout, self.kernels, self.tables.seed, self.tables.step, self.team
            )
        elif by_state and isinstance(model, MDP):
            self.source = TableSource(model, layout, self.kernels, self.tables)

    @property
    def q(self) -> Floats:
        return self.arrays["q"]

    @property
    def other(self) -> Floats:
        return self.arrays.get("other", NO_FLOATS)

    @property
    def memory(self) -> Floats:
        return self.arrays.get("memory", NO_FLOATS)

    def chunk_size(self, wanted: int) -> int:
        if isinstance(self.source, SimulatorSource):
            return self.source.chunk_size(self.done, wanted, self.replicates)
        return super().chunk_size(wanted)

    def values(self, table: Floats) -> Floats:
        """The maximum over actions, laid out like `memory`."""
        return self.layout.values(table)

    def unpack(self, table: Floats) -> Floats:
        """A table in the user's shape, with replicates in front."""
        return self.layout.unpack(table, self.replicates)

    def set_w(self, values: Floats | float) -> None:
        self._w_copies()[...] = self.model.gamma * values

    def _w_copies(self) -> Floats:
        # With a horizon, the last copy is the zeros beyond it; without, there are two of one stage.
        return self.arrays["w"][:, : self.model.horizon, 1:]

    def run(
        self, rule: int, rate: Floats, weight: Floats = NO_FLOATS, *, on_other: bool = False
    ) -> None:
        """One iteration for each rate, on `q` or `other`. kernels/structs.py lists the rules.

        On `other`, CENTRED leaves W as it is, and so adds rate * gamma * W[s'] each time.
        """
        chunk = self._chunk(rule, rate, weight, on_other)
        rate = chunk.rate
        tables = self.tables._replace(q=self.other) if on_other else self.tables
        team, lanes = self.team, self.layout.lanes
        work = len(rate) * self.groups * self.layout.cells * lanes
        work *= self.source.cost if self.source else 1
        if team.size > self.groups and team.worth(work / len(rate) / self.groups) > self.groups:
            self._advance(tables, chunk, 0, self.groups, team)
        elif self.groups == 1:
            self._advance(tables, chunk, 0, 1, team)
        else:
            team.split(
                self.groups, work, lambda lo, hi: self._advance(tables, chunk, lo, hi, ALONE)
            )
        self.done += len(rate)
        if self.done == self.until and isinstance(self.source, TableSource):
            self.source.let_go()

    def _chunk(self, rule: int, rate: Floats, weight: Floats, on_other: bool) -> Chunk:
        """Users' own algorithms call `run`, and kernels take their arrays on trust."""
        if rule not in NEEDS:
            raise ValueError(f"rule is {rule!r}; choose one of those in fastql.variants")
        for name in NEEDS[rule] + ("other",) * on_other:
            if name not in self.arrays:
                raise ValueError(f"this rule needs Backup(setup, {name}=True)")
        rate, weight = (np.ascontiguousarray(a, np.float64) for a in (rate, weight))
        if rate.ndim != 1 or not len(rate) or (rule == MOMENTUM and weight.shape != rate.shape):
            raise ValueError(
                f"rate has shape {rate.shape} and weight {weight.shape}; give one rate for each "
                "iteration, and with MOMENTUM one weight too"
            )
        return Chunk(rule, self.done, rate, weight, on_other)

    def _advance(self, tables: Tables, chunk: Chunk, first: int, last: int, team: Team) -> None:
        n = len(chunk.rate)
        if self.source is None:
            self._sweep(tables, chunk, NO_DRAWS, (first, last, chunk.done, n), team)
            return
        if self.groups == 1 and isinstance(self.source, TableSource):
            t = chunk.done
            while t < chunk.done + n:
                draws, line, ready = self.source.ahead(t, max(self.until, chunk.done + n), team)
                window: tuple[int, ...] = 0, 1, t, min(ready, chunk.done + n - t)
                self._sweep(tables, chunk, draws, window, team, line)
                t += window[3]
            return
        draws = self.source.borrow(n * (last - first))
        for window in self.source.windows(first, last, chunk.done, n):
            self.source.fill(draws, window, team)
            self._sweep(tables, chunk, draws, window, team)
        self.source.give_back(draws)

    def _sweep(
        self,
        tables: Tables,
        chunk: Chunk,
        draws: Draws,
        window: tuple[int, ...],
        team: Team,
        line: int = 0,
    ) -> None:
        first, last, done, n = window
        grid, i = self.layout.grid, done - chunk.done
        work = self.layout.cells * self.layout.lanes / grid.stages
        if team.worth(work) == 1:
            part = Part(i, n, line, first, last, 0, grid.stages, 0, grid.blocks)
            self.kernel(self.sampler, grid, tables, chunk, draws, part)
            return

        # Each sweep needs all of the one before it, so threads meet after every one.
        def share(part: Part, lo: int, hi: int) -> None:
            part = part._replace(first_block=lo, last_block=hi)
            self.kernel(self.sampler, grid, tables, chunk, draws, part)

        for group, k, stage in product(range(first, last), range(n), range(grid.stages)[::-1]):
            one = Part(
                i + k, 1, line + (group - first) * n + k, group, group + 1, stage, stage + 1, 0, 0
            )
            team.split(grid.blocks, work, partial(share, one))

    def export(self) -> dict[str, Any]:
        w = self._w_copies()
        by_state = {"w": w if self.model.horizon else w[:, self.done % 2, None]}
        if "memory" in self.arrays:
            by_state["memory"] = self.memory
        out = {name: self.layout.unpack_values(v, self.replicates) for name, v in by_state.items()}
        return out | {name: self.unpack(self.arrays[name]) for name in self.arrays.keys() - out}

    def restore(self, arrays: dict[str, Any]) -> None:
        for name, array in (self.arrays | {"w": self._w_copies()}).items():
            if name in ("w", "memory"):
                array[...] = self.layout.pack_values(arrays[name])
            else:
                array[...] = self.layout.pack(arrays[name], self.replicates)
