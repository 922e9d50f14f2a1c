"""Where each replicate, stage, state and action lies in a table of vectors.

A table is (groups, cells, lanes). Groups are independent of each other. Cells are rows, repeated
for each stage of a time-invariant model, and only available actions get one. The rows of a block
are the actions of its states, in order.

If lanes are replicates, a group is `lanes` replicates and a block is a state. If lanes are states,
a group is a replicate and a block is `lanes` states, padded to the one with the most actions.
"""

import numpy as np

from ..kernels.arrays import NO_FLOATS, Floats, Ints, aligned_zeros
from ..kernels.structs import NARROW, Grid
from ..models.base import Model
from ..models.mdp import MDP
from ..models.outcomes import starts
from .base import stride


class Layout:
    def __init__(self, model: Model, lanes: int, by_state: bool) -> None:
        self.lanes, self.by_state = lanes, by_state
        self.shape = model.shape
        self.n_states = model.n_states
        available = model._available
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

        self.slot: Ints = np.zeros(available.size + 1, np.int64)  # the inverse of `pair`
        self.slot[pair] = np.arange(len(pair))
        self.slot = self.slot[:-1]
        self.padding = np.flatnonzero(pair < 0)
        self.unavailable = np.flatnonzero(~available)
        reward = model._outcomes.mean_reward[pair] if isinstance(model, MDP) else NO_FLOATS
        laps = model._stages // tables
        if self.masked:
            pair = np.append(np.cumsum(available) - 1, -1)[pair]
        self.grid = Grid(
            first, pair, reward, blocks, model._stages, model.horizon is not None, laps,
            len(by_row), model.n_pairs // laps, stride(model),
        )  # fmt: skip
        self.cells = laps * len(by_row)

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

    def pack(self, q: Floats, replicates: int) -> Floats:
        """A new table from a number, or from Q-tables in the user's shape."""
        grid, groups = self.grid, self.groups(replicates)
        table = aligned_zeros(groups, self.cells, self.lanes)
        if q.ndim:
            q = np.broadcast_to(q, np.broadcast_shapes(q.shape, self.shape))
            listed = q.reshape(-1, grid.laps, len(self.slot)).take(self.entry, axis=2)
            if self.by_state:
                table[...] = listed.reshape(-1, self.cells, self.lanes)
            else:
                self._to_lanes(listed.reshape(-1, self.cells), table)
        elif q != 0:
            table[...] = q
        if len(self.padding):
            table.reshape(groups, grid.laps, -1)[:, :, self.padding] = np.nan
        return table

    def unpack(self, table: Floats, replicates: int) -> Floats:
        """New Q-tables in the user's shape, with replicates in front."""
        listed = self._from_lanes(
            table.reshape(len(table), self.grid.laps, -1, self.lanes), replicates
        )
        q = listed.take(self.slot, axis=2)
        if self.masked:
            q[:, :, self.unavailable] = -np.inf
        return q.reshape(replicates, *self.shape)

    def values(self, table: Floats) -> Floats:
        """The maximum over actions, as (groups, stages, blocks, lanes)."""
        grid = self.grid
        rows = table.reshape(len(table), grid.laps, grid.rows, self.lanes)
        best = np.fmax.reduceat(rows, grid.first[:-1], axis=2)
        return best.reshape(len(table), grid.stages, grid.blocks, self.lanes)

    def pack_values(self, v: Floats) -> Floats:
        """From (replicates, stages, states) to the shape of `values`."""
        out = np.zeros((self.groups(len(v)), self.grid.stages, self.grid.blocks, self.lanes))
        if self.by_state:
            out.reshape(*v.shape[:2], -1)[:, :, : self.n_states] = v
        else:
            self._to_lanes(v, out)
        return out

    def unpack_values(self, values: Floats, replicates: int) -> Floats:
        return self._from_lanes(values, replicates)[:, :, : self.n_states].copy()


def _costs(model: MDP) -> tuple[float, float]:
    """Rough cycles for an average pair: a vector of replicates, and one sample drawn ahead."""
    width = np.diff(model._outcomes.start)
    width = width[width > 0]
    vector = np.where(width > 1, 6.0 + 1.2 * width, 4.0)
    return float(vector.mean()), float(np.where(width > 1, 0.6 + 0.1 * width, 0.2).mean())


def lanes_are_states(model: Model, replicates: int, lanes: int) -> bool:
    """Picks the faster layout. Both give the same bits."""
    if not isinstance(model, MDP) or model._outcomes.widest > NARROW:
        return True
    if replicates == 1 and model.n_states >= lanes:
        return True
    vector, drawn = model._derived("costs", lambda: _costs(model))
    if model.n_states * lanes > 2**17:  # W has left the cache
        vector *= 2.5
    padding = -(-model.n_states // lanes) * lanes / model.n_states
    return (
        replicates * ((drawn + 1.3) * padding + 20 / model.n_pairs)
        < 20 / model.n_pairs + -(-replicates // lanes) * vector
    )


def layout_for(model: Model, lanes: int, by_state: bool) -> Layout:
    return model._derived(("layout", lanes, by_state), lambda: Layout(model, lanes, by_state))
