"""Where each replicate, stage, state and action lies in a table of vectors.

A table has the shape (groups, cells, lanes), and its groups are independent of each other. A cell
is a row at a stage: a time-invariant model repeats its rows for each stage. The rows of a block are
the available actions of its states, in order.

If lanes are replicates, a group is `lanes` replicates, in one vector or two, and a block is a
state. If lanes are states, a group is a replicate and a block is `lanes` states, padded to the one
with the most actions. docs/internals.md draws both.
"""

import numpy as np

from ..kernels.arrays import NO_FLOATS, Floats, Ints, aligned_zeros
from ..kernels.structs import Placement
from ..models.model import Model
from ..models.outcomes import starts
from .streams import stride


def twins_cost(vectors: int) -> float:
    """What this many vectors of replicates cost in groups of two, where one alone costs 1."""
    return 1.6 * -(-vectors // 2)


class Layout:
    def __init__(self, model: Model, lanes: int, by_state: bool, mean_reward: Floats) -> None:
        self.lanes, self.by_state = lanes, by_state
        self.shape = model.shape
        self.n_states = model.n_states
        available = model.available_by_stage
        tables, n_states, n_actions = available.shape
        width = lanes if by_state else 1  # states in a block
        blocks = -(-n_states // width)

        # ids[block, lane] lists a state's available pairs, and then -1s.
        ids = np.full((tables, blocks * width, n_actions), -1)
        ids[:, :n_states] = np.arange(available.size).reshape(available.shape)
        self.masked = not available.all()
        if self.masked:
            ids[:, :n_states][~available] = -1
            ids = np.take_along_axis(ids, np.argsort(ids < 0, axis=-1, kind="stable"), axis=-1)
        by_row = ids.reshape(-1, width, n_actions).transpose(0, 2, 1).reshape(-1, width)
        if self.masked:
            used = (by_row >= 0).any(axis=1)
            first, by_row = starts(used.reshape(-1, n_actions).sum(axis=1)), by_row[used]
        else:
            first = np.arange(tables * blocks + 1) * n_actions
        self.entry = pair = by_row.ravel()  # by slot: the index into a flat Q-table

        self.slot: Ints = np.zeros(available.size + 1, np.int64)  # the inverse of `entry`
        self.slot[pair] = np.arange(len(pair))
        self.slot = self.slot[:-1]
        self.padding = np.flatnonzero(pair < 0)
        self.unavailable = np.flatnonzero(~available)
        reward = mean_reward[pair] if len(mean_reward) else NO_FLOATS
        repeats = model.criterion.stages // tables
        if self.masked:
            pair = np.append(np.cumsum(available) - 1, -1)[pair]
        self.placement = Placement(
            first, pair, reward, blocks, model.criterion.stages, model.horizon is not None,
            repeats, len(by_row), model.n_pairs // repeats, stride(model.n_pairs),
        )  # fmt: skip
        self.cells = repeats * len(by_row)

    @classmethod
    def of(cls, model: Model, lanes: int, by_state: bool, mean_reward: Floats) -> "Layout":
        key = "layout", lanes, by_state
        return model.cached(key, lambda: cls(model, lanes, by_state, mean_reward))

    def groups(self, replicates: int) -> int:
        return replicates if self.by_state else -(-replicates // self.lanes)

    def _to_lanes(self, by_replicate: Floats, out: Floats) -> None:
        """Writes (replicates or 1, ...) into (groups, ..., lanes), where lanes are replicates."""
        if len(by_replicate) == 1:
            out[...] = by_replicate[..., None]
        else:
            every = np.arange(len(out) * self.lanes).reshape(-1, self.lanes) % len(by_replicate)
            out[...] = np.moveaxis(by_replicate[every], 1, -1)

    def _from_lanes(self, table: Floats, replicates: int) -> Floats:
        if self.by_state:
            return table.reshape(*table.shape[:-2], -1)
        by_replicate = table.transpose(0, 3, 1, 2)
        return by_replicate.reshape(-1, *by_replicate.shape[2:])[:replicates]

    def pack(self, q: Floats, replicates: int, out: Floats | None = None) -> Floats:
        """Converts a number, or Q-tables in the user's shape, to a table in this layout."""
        placement, groups = self.placement, self.groups(replicates)
        table = aligned_zeros(groups, self.cells, self.lanes) if out is None else out
        if q.ndim:
            q = np.broadcast_to(q, np.broadcast_shapes(q.shape, self.shape))
            listed = q.reshape(-1, placement.repeats, len(self.slot)).take(self.entry, axis=2)
            if self.by_state:
                table[...] = listed.reshape(-1, self.cells, self.lanes)
            else:
                self._to_lanes(listed.reshape(-1, self.cells), table)
        elif q != 0 or out is not None:
            table[...] = q
        if len(self.padding):
            table.reshape(groups, placement.repeats, -1)[:, :, self.padding] = np.nan
        return table

    def unpack(self, table: Floats, replicates: int) -> Floats:
        """New Q-tables in the user's shape, with replicates in front."""
        listed = self._from_lanes(
            table.reshape(len(table), self.placement.repeats, -1, self.lanes), replicates
        )
        q = listed.take(self.slot, axis=2)
        if self.masked:
            q[:, :, self.unavailable] = -np.inf
        return q.reshape(replicates, *self.shape)

    def values(self, table: Floats) -> Floats:
        """The maximum over actions, as (groups, stages, blocks, lanes)."""
        placement = self.placement
        rows = table.reshape(len(table), placement.repeats, placement.rows, self.lanes)
        best = np.fmax.reduceat(rows, placement.first[:-1], axis=2)
        return best.reshape(len(table), placement.stages, placement.blocks, self.lanes)

    def pack_values(self, v: Floats) -> Floats:
        """From (replicates, stages, states) to the shape of `values`."""
        out = np.zeros(
            (self.groups(len(v)), self.placement.stages, self.placement.blocks, self.lanes)
        )
        if self.by_state:
            out.reshape(*v.shape[:2], -1)[:, :, : self.n_states] = v
        else:
            self._to_lanes(v, out)
        return out

    def unpack_values(self, values: Floats, replicates: int) -> Floats:
        return self._from_lanes(values, replicates)[:, :, : self.n_states].copy()
