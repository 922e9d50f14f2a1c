"""Analysis of a model's transition graph: reachability, components and end components."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .. import kernels
from ..kernels.arrays import NO_FLAGS, NO_INT32S, Flags, Int32s, Ints
from ..kernels.structs import UNREACHED, Inward, Rows
from ..models.outcomes import rows_of


class Components(NamedTuple):
    """Strongly connected components. Each leads only to itself and to earlier ones."""

    label: Int32s  # by node; TERMINAL has -1
    order: Int32s  # component c is the states order[bounds[c]:bounds[c + 1]]
    bounds: Int32s


class Graph:
    """A model's outcomes as edges between nodes: TERMINAL is node 0, and state s is node s + 1.

    Args:
        states, label: If given, searches follow only the moves from these states to nodes of the
            same label.
    """

    def __init__(self, rows: Rows, states: Int32s | None = None, label: Int32s = NO_INT32S) -> None:
        self.rows, self.n, self.kernels = rows, len(rows.first) - 1, kernels.nearest()
        self.states = np.arange(self.n, dtype=np.int32) if states is None else states
        self.label = label

    @cached_property
    def owner(self) -> Ints:
        """The state of each row."""
        return rows_of(self.rows.first)

    @cached_property
    def _inward(self) -> Inward:
        most = len(self.rows.target)
        inward = Inward(
            np.zeros(self.n + 3, np.int64), np.empty(most, np.int64), np.empty(most, np.int32)
        )
        self.kernels.list_inward(self.rows, self.states, self.label, inward)
        return inward

    def components(self, kept: Flags | None = None) -> Components:
        rows, n = self.rows, self.n
        if kept is None:
            start, target = rows.start[rows.first], rows.target
        else:
            start, target = np.zeros(n + 1, np.int64), np.empty_like(rows.target)
            self.kernels.list_edges(rows, kept, start, target)
        label, bounds = np.zeros(n + 1, np.int32), np.zeros(n + 1, np.int32)
        order, path = np.empty(n, np.int32), np.empty(2 * n, np.int64)
        count = self.kernels.strong_components(start, target, label, order, bounds, path)
        return Components(label, order, bounds[: count + 1])

    def search_back(self, goals: Any, kept: Flags = NO_FLAGS) -> tuple[Int32s, Int32s]:
        """Breadth-first search backwards from the nodes `goals`, along the kept rows or else all.

        Returns, by node, 1 + the steps to a goal or UNREACHED; and the nodes found, nearest first.
        """
        steps, queue = np.full(self.n + 1, UNREACHED, np.int32), np.empty(self.n + 1, np.int32)
        steps[goals] = 1
        distinct = np.flatnonzero(steps == 1)
        queue[: len(distinct)] = distinct
        met = self.kernels.search_back(self._inward, kept, steps, queue, len(distinct))
        return steps, queue[:met]

    def reaches(self, goals: Any, kept: Flags = NO_FLAGS) -> Flags:
        """The states from which the kept rows, or else any, may lead to one of these nodes."""
        return np.asarray(self.search_back(goals, kept)[0][1:] != UNREACHED)

    def head_for(self, goals: Any, policy: Ints, kept: Flags = NO_FLAGS) -> None:
        """Makes the policy approach these nodes wherever the kept rows, or else any, can."""
        self.kernels.choose_towards(self.rows, kept, self.search_back(goals, kept)[0], policy)

    def reached_from(self, states: Ints) -> Flags:
        """The states to which some policy may lead from these, which are included."""
        from scipy import sparse

        rows = self.rows
        edges = np.ones(len(rows.target)), rows.target + 1, np.append(0, rows.start[rows.first])
        forward = sparse.csr_array(edges, shape=(self.n + 1,) * 2)
        steps = sparse.csgraph.dijkstra(forward, indices=states + 1, unweighted=True, min_only=True)
        return np.asarray(np.isfinite(steps[1:]))

    def end_components(self, allowed: Flags) -> tuple[Flags, Int32s]:
        """The allowed rows that can be taken for ever, and a label for each state's component.

        An end component is a set of states among which play can circulate without leaving. A state
        that is in none gets a label of its own.
        """
        rows, states, n, kept = self.rows, self.states, self.n, allowed.copy()
        label = self.label if len(self.label) else self.components(kept).label
        left, pending = np.zeros(n, np.int32), np.zeros(n, np.bool_)
        stack, found = np.empty(n + 1, np.int32), np.empty(n, np.int32)
        # Labels that the caller gave ignore `allowed`, so they must be recomputed at least once.
        trusted, rounds = not len(self.label), 0
        while self.kernels.confine(rows, states, label, kept, left, pending) or not trusted:
            if left.any():
                # Local searches for closed sets pay only if components split off one at a time, so
                # they begin in the third round and go further in each.
                reach = min(4**rounds, math.isqrt(len(rows.target)) + 64) if rounds > 1 else 0
                work = reach, np.zeros(n, np.bool_), stack, found
                self.kernels.prune(rows, states, self._inward, kept, left, pending, *work)
            if not left.any():
                return kept, np.arange(n, dtype=np.int32)
            label, trusted, rounds = self.components(kept).label, True, rounds + 1
        return kept, label[1:]
