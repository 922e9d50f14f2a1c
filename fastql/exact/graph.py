"""What can be told of a model from which transitions are possible."""

from typing import Any

import numpy as np

from .. import kernels
from ..kernels.arrays import Flags, Floats, Ints
from ..kernels.structs import Rows
from ..models.outcomes import rows_of, starts


class Graph:
    """A model's outcomes as edges. States are numbered one up, with TERMINAL as 0."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.n = rows, len(rows.first) - 1
        self.owner, self.row = rows_of(rows.first), rows_of(rows.start)
        self.tail, self.head = self.owner[self.row] + 1, rows.target.astype(np.int64) + 1

    def reversed(self, kept: Flags) -> Any:
        from scipy import sparse

        edges = kept[self.row]
        ends = self.head[edges], self.tail[edges]
        return sparse.csr_array((np.ones(len(ends[0])), ends), shape=(self.n + 1,) * 2)

    def any_outcome(self, holds: Flags) -> Flags:
        return np.bincount(self.row[holds], minlength=len(self.owner)) > 0

    def steps_to(self, goals: Any, kept: Flags) -> Floats:
        from scipy.sparse import csgraph

        return np.asarray(
            csgraph.dijkstra(self.reversed(kept), indices=goals, unweighted=True, min_only=True)
        )

    def towards(self, steps: Floats, kept: Flags) -> Ints:
        """For each state, of the kept rows that may get closer, the one that does so on average."""
        closer = kept & self.any_outcome(steps[self.head] < steps[self.tail])
        far = np.minimum(steps, self.n)[self.head]
        mean = np.bincount(self.row, self.rows.p * far, minlength=len(kept))
        return np.lexsort((mean, ~closer, self.owner))[self.rows.first[:-1]]

    def reached_from(self, states: Ints) -> Flags:
        """The states to which some policy may lead from these, which are included."""
        from scipy.sparse import csgraph

        forward = self.reversed(np.ones(len(self.owner), np.bool_)).T
        steps = csgraph.dijkstra(forward, indices=states + 1, unweighted=True, min_only=True)
        return np.asarray(np.isfinite(steps[1:]))

    def end_components(self, allowed: Flags) -> tuple[Flags, Ints]:
        """The allowed rows that can be taken for ever, and a label for each state's component.

        An end component is a set of states among which play can circulate without leaving. A state
        that is in none gets a label of its own.
        """
        from scipy.sparse import csgraph

        # Waiting in place joins no two states, and would keep `prune` from passing through one.
        waits = allowed & ~self.any_outcome(self.head != self.tail)
        inner = allowed & ~waits & ~self.any_outcome(self.head == 0)
        if not inner.any():
            return waits, np.arange(self.n)
        edges = np.flatnonzero(inner[self.row])
        edges = edges[np.argsort(self.head[edges], kind="stable")]
        into = starts(np.bincount(self.head[edges], minlength=self.n + 1))[1:], self.row[edges]
        while True:
            _, label = csgraph.connected_components(self.reversed(inner), connection="strong")
            leaving = inner & self.any_outcome(label[self.head] != label[self.tail])
            if not leaving.any():
                return inner | waits, np.unique(label[1:], return_inverse=True)[1]
            inner &= ~leaving
            left = np.bincount(self.owner[inner], minlength=self.n)
            kernels.nearest().prune(*into, self.owner, inner, left, np.empty(self.n, np.int64))
