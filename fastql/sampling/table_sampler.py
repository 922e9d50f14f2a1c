"""Sampling a model whose table is known. sampler.py describes the methods."""

import numpy as np

from .. import kernels
from .._util.hashing import digest
from .._util.threads import Team
from ..kernels import Kernels
from ..kernels.arrays import Floats, Int32s, Ints
from ..kernels.structs import NARROW, DrawTable
from ..models.table import MDP
from .draw_tables import draw_table
from .drawers import Drawer, InKernel, TableDrawer
from .layout import Layout
from .steppers import TableStepper
from .streams import Streams
from .table_counter import TableCounter

WAIT = 30  # cycles from one sweep to the next, at the least


class TableSampler:
    runs_user_code = runs_python = is_live = False
    rewards_are_bounded = True
    draw_kernels = ("draw",)

    def __init__(self, table: MDP) -> None:
        self.table = table

    @property
    def draw_table(self) -> DrawTable:
        rows = self.table.outcomes
        return self.table.cached(
            "draw table", lambda: draw_table(rows.start, rows.target, rows.p, rows.reward)
        )

    def _cycles(self) -> tuple[float, float]:
        """Rough costs of an average pair: for a vector of replicates, and for one draw ahead."""
        width = np.diff(self.table.outcomes.start)
        width = width[width > 0]
        vector = np.where(width > 1, 6.0 + 1.2 * width, 4.0)
        return float(vector.mean()), float(np.where(width > 1, 0.6 + 0.1 * width, 0.2).mean())

    def lanes_are_states(self, replicates: int, lanes: int) -> bool:
        model = self.table
        if model.outcomes.widest > NARROW or (replicates == 1 and model.n_states >= lanes):
            return True
        vector, ahead = model.cached("cycles", self._cycles)
        if model.n_states * lanes > 2**17:  # W no longer fits in the cache
            vector *= 2.5
        padding = -(-model.n_states // lanes) * lanes / model.n_states
        overhead = 20 / model.n_pairs  # of a sweep
        by_state = replicates * ((ahead + 1.3) * padding + overhead)
        if model.n_states <= lanes:  # W stays in a register, and only the wait for it is left
            rows = model.n_actions * model.criterion.stages
            by_state = (
                replicates * max(WAIT * model.criterion.stages, rows * vector) / model.n_pairs
            )
        return by_state < overhead + -(-replicates // lanes) * vector

    def layout(self, lanes: int, by_state: bool) -> Layout:
        return Layout.of(self.table, lanes, by_state, self.table.outcomes.mean_reward)

    def drawer(self, layout: Layout, kernels: Kernels, streams: Streams, team: Team) -> Drawer:
        if layout.by_state:
            return TableDrawer(self.table, self.draw_table, layout, kernels, streams)
        return InKernel(self.draw_table)

    def counter(self, streams: Streams, team: Team) -> TableCounter:
        return TableCounter(self.table, self.draw_table, streams, team)

    def stepper(self, streams: Streams) -> TableStepper:
        return TableStepper(self.table, self.draw_table, streams.kernels)

    def sample(self, pairs: Ints, seed: int) -> tuple[Int32s, Floats]:
        rows, table = self.table.available_by_stage.cumsum()[pairs] - 1, self.draw_table
        words = Streams(kernels.nearest(), seed, range(1)).words(0, 0, len(pairs))
        drawn = np.empty(len(pairs), np.int64)
        kernels.nearest().draw_outcomes(table, rows, words, drawn)
        return table.target[drawn], self.table.outcomes.each_reward()[drawn]

    def fingerprint(self) -> dict[str, str]:
        rows = self.table.outcomes
        transitions = digest(rows.start, rows.target, rows.p)
        return {"kind": "MDP", "transitions": transitions, "rewards": digest(rows.each_reward())}

    def probe(self) -> None:
        return None
