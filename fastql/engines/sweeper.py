"""The tables of a synchronous run in the kernels' layout, and sharing sweeps among threads."""

from functools import partial
from itertools import product

import numpy as np

from .._util.threads import Team
from ..kernels.arrays import NO_FLOATS, Floats, aligned_zeros
from ..kernels.structs import CENTRED, BackupArrays, Chunk, Draws, Part, Sweeps, Window
from ..sampling.layout import twins_cost
from ..sampling.streams import NARROW
from .engine import Setup

ALONE = Team(1)
BY_PAIR = ("q", "other")


def _kernels_for(setup: Setup, by_state: bool, lanes: int) -> tuple[str, ...]:
    """The name of the backup kernel, then any others that must come from the same back end."""
    if not by_state:
        vectors = -(-len(setup.streams) // (lanes * setup.team.size))  # for each thread
        return ("back_up_twins" if twins_cost(vectors) < vectors else "back_up_replicates",)
    table = setup.generative.table
    if table and table.n_states <= lanes and table.outcomes.widest <= NARROW:
        return ("back_up_few_states",)
    return "back_up_states", *setup.generative.draw_kernels


class Sweeper:
    """Runs the backup kernel on tables in its own layout.

    `arrays` holds "q" and "w", and on request "other" (by pair) and "memory" (by state).
    """

    def __init__(self, setup: Setup, other: bool, memory: bool) -> None:
        sampler, streams, self.criterion = setup.generative, setup.streams, setup.model.criterion
        self.replicates, self.team = len(streams), setup.team
        by_state = sampler.lanes_are_states(self.replicates, streams.kernels.lanes)
        kernels = streams.kernels.serving(*_kernels_for(setup, by_state, streams.kernels.lanes))
        name = _kernels_for(setup, by_state, kernels.lanes)[0]  # a fallback may have fewer lanes
        self.kernels, self.kernel = kernels, getattr(kernels, name)
        lanes = kernels.lanes * (2 if name == "back_up_twins" else 1)
        self.layout = layout = sampler.layout(lanes, by_state)
        self.groups = layout.groups(self.replicates)
        self.drawer = sampler.drawer(layout, kernels, streams, self.team)
        if name == "back_up_few_states":
            self.drawer = self.drawer.in_kernel()

        stages, blocks = layout.placement.stages, layout.placement.blocks
        q = layout.pack(setup.q0, self.replicates)
        self.arrays = {
            "q": q,
            "w": aligned_zeros(self.groups, stages + 1, blocks + 1, layout.lanes),
        }
        values = layout.values(q) if setup.q0.ndim else setup.q0
        if values.ndim or values != 0:
            self.w[...] = self.criterion.gamma * values
        if other:
            self.arrays["other"] = layout.pack(np.zeros(()), self.replicates)
        if memory:
            self.arrays["memory"] = aligned_zeros(self.groups, stages, blocks, layout.lanes)
            self.arrays["memory"][...] = values
        self._final = None  # gamma * the terminal values
        if (terminal := setup.model.terminal) is not None:
            by_replicate = np.broadcast_to(terminal, (1, stages, len(terminal)))
            self._final = self.criterion.gamma * layout.pack_values(by_replicate)[0, 0]
        words = aligned_zeros(q.size * {"back_up_states": 0, "back_up_few_states": 2}.get(name, 1))
        self._for_kernel = BackupArrays(
            q, self.arrays.get("other", NO_FLOATS), self.arrays["w"],
            self.arrays.get("memory", NO_FLOATS), words.view(np.int64), streams.seed,
            streams.increment, self.criterion.gamma,
        )  # fmt: skip

    @property
    def w(self) -> Floats:
        """The copies of gamma * W: one for each stage of a horizon, or else two that alternate."""
        return self.arrays["w"][:, : self.criterion.horizon, 1:]

    def read(self, name: str) -> Floats:
        """A new array: (replicates, *model.shape) by pair, or (replicates, stages, S) by state."""
        unpack = self.layout.unpack if name in BY_PAIR else self.layout.unpack_values
        return unpack(self.arrays[name], self.replicates)

    def write(self, name: str, values: Floats) -> None:
        """Takes what `read` gives, or a number. For "w" that is gamma * W."""
        array = self.w if name == "w" else self.arrays[name]
        if name in BY_PAIR:
            self.layout.pack(values, self.replicates, out=array)
        else:
            array[...] = self.layout.pack_values(values) if values.ndim else values

    def run(self, chunk: Chunk, on_other: bool, until: int) -> None:
        arrays, team = self._for_kernel, self.team
        arrays = arrays._replace(q=arrays.auxiliary) if on_other else arrays
        # Under CENTRED, W holds changes in value, and the terminal values never change.
        if self._final is not None:
            self.arrays["w"][:, -1, 1:] = 0 if chunk.rule == CENTRED else self._final

        def advance(team: Team, first: int, last: int) -> None:
            whole = Window(first, last, chunk.done, len(chunk.rate), 0)
            for draws, window in self.drawer.filled(whole, until, team):
                self._sweep(arrays, chunk, draws, window, team)

        # Threads take whole groups, unless there are too few groups and each sweep is large.
        sweep_work = self.layout.cells * self.layout.lanes * self.drawer.cost
        if self.groups == 1 or (team.size > self.groups and team.worth(sweep_work) > self.groups):
            advance(team, 0, self.groups)
        else:
            work = sweep_work * self.groups * len(chunk.rate)
            team.split(self.groups, work, partial(advance, ALONE))

    def _sweep(
        self, arrays: BackupArrays, chunk: Chunk, draws: Draws, window: Window, team: Team
    ) -> None:
        first, last, done, n, line = window
        placement, i = self.layout.placement, done - chunk.done
        work = self.layout.cells * self.layout.lanes / placement.stages
        if team.worth(work) == 1 or placement.blocks == 1 or len(chunk.marks.at):
            mark = int(chunk.marks.at.searchsorted(i, "right")) if len(chunk.marks.at) else 0
            part = Part(i, n, line, first, last, 0, placement.stages, 0, placement.blocks, mark)
            self.kernel(Sweeps(self.drawer.table, placement, arrays, chunk, draws, part))
            return

        # Each sweep reads the whole result of the one before, so threads synchronise after each.
        def share(part: Part, lo: int, hi: int) -> None:
            part = part._replace(first_block=lo, last_block=hi)
            self.kernel(Sweeps(self.drawer.table, placement, arrays, chunk, draws, part))

        for group, k, stage in product(range(first, last), range(n), range(placement.stages)[::-1]):
            own_line = line + (group - first) * n + k
            one = Part(i + k, 1, own_line, group, group + 1, stage, stage + 1, 0, 0, 0)
            team.split(placement.blocks, work, partial(share, one))
