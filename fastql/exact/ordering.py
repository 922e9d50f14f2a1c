"""A model renumbered so that, as far as possible, each state's value depends on earlier states.

With gamma = 1, a region in which play can wander for ever at no reward gives Bellman's equation
many solutions, and a greedy policy may loop there without earning its value. So each such region
(a maximal end component of the zero-reward actions) becomes one state, with the region's other
actions and a stop worth 0.
"""

from functools import cached_property
from typing import Any

import numpy as np

from .. import kernels
from ..kernels.arrays import Floats, Int32s, Ints
from ..kernels.structs import TERMINAL, Elimination, Rows, Survey
from .equations import workspace
from .errors import endless_cycle, stranded
from .graph import Components, Graph

# Guesses at what evaluating a policy costs, in sweeps of it.
LINE_PRICE = 4.0
TREE_PRICE = 12.0
KRYLOV_PRICE = 256.0

FILL = 16  # the space for elimination, as a multiple of one policy's outcomes


def _components(rows: Rows) -> Components:
    """The components of the available rows. If the others are empty, they need no filtering out."""
    graph = Graph(rows)
    tidy = graph.kernels.unavailable_rows_are_empty(rows)
    return graph.components(None if tidy else rows.reward > -np.inf)


class Ordered:
    """A model's available rows, with each strongly connected component's states consecutive.

    Attributes:
        origin: For each row here, its index in the given model.
        number: For each state of the given model, its number here.
        bounds, boost, first_price: See `Descent`.

    Raises:
        Unbounded: With gamma = 1, the graph alone shows that some value is not finite.
    """

    def __init__(self, given: Rows, known: dict[Any, Any], line: bool = False) -> None:
        """`known` keeps the order for models with the same graph.

        `line` uses the given order instead, as one component, which suits a discounted queue.
        """
        place = np.arange(len(given.first) - 1, dtype=np.int32)
        self.fill: dict[int, float] = {}  # by component, the last `Equations.fill` that was needed
        if line:
            self.bounds = np.array([0, len(place)], np.int32)
            self.first_price = np.full(1, LINE_PRICE)
            self._gather(given, place, place)
            return
        (label, order, self.bounds), prices = known.get("order") or (_components(given), None)
        sizes = self.bounds[1:] - self.bounds[:-1]
        self.first_price = np.empty(len(sizes)) if prices is None else prices.copy()
        graph = None
        if len(sizes) < len(order) and (prices is None or given.gamma == 1):
            cyclic = sizes > 1
            graph = Graph(given, np.flatnonzero(cyclic[label[1:]]).astype(np.int32), label)
            if prices is None:
                self._arrange(graph, order, place, sizes, np.flatnonzero(cyclic))
        known.setdefault("order", ((label, order, self.bounds), self.first_price.copy()))
        if graph and given.gamma == 1:
            order, place = self._merge_regions(graph, order, place)
        self._gather(given, order, place)
        if given.gamma == 1:
            self._require_exits()

    def _arrange(
        self, graph: Graph, order: Int32s, place: Int32s, sizes: Int32s, cyclic: Ints
    ) -> None:
        """Estimates each component's cost of evaluation, and reorders those whose order is poor.

        The depth-first order is poor if many moves lead to much later states, as on a grid. Such a
        component is sorted into layers, by distance from where its values come from: the states
        with the best reward if they are few, or else the exits.
        """
        position = np.full(graph.n + 1, TERMINAL, np.int32)
        position[1:][order] = place
        counts = np.zeros((4, len(sizes)), np.int64)
        survey = Survey._make([*counts, np.zeros(graph.n, np.bool_)])
        graph.kernels.survey_moves(
            graph.rows, graph.states, graph.label, position, self.bounds, survey
        )
        pairs, moves, against, far = counts[:, cyclic]
        is_line = 8 * (against - far) > moves + 8 * far
        self.first_price[cyclic] = np.where(is_line, LINE_PRICE, TREE_PRICE)
        if (tangled := (6 * against > moves) & (far > np.minimum(moves / 10, 500))).any():
            chosen, sources = cyclic[tangled], np.zeros(graph.n, np.bool_)
            graph.kernels.mark_sources(
                graph.rows, order, self.bounds, chosen, survey.exits, sources
            )
            steps, met = graph.search_back(np.flatnonzero(sources) + 1)
            graph.kernels.deal_states(met, graph.label, self.bounds[:-1].copy(), order)
            # Elimination links each state to the rest of its layer, unless moves are deterministic.
            # Krylov iteration must carry values through all of the layers.
            layers, size = steps[order[self.bounds[chosen + 1] - 1] + 1], sizes[chosen]
            width = (moves / pairs)[tangled]
            links = np.minimum(width - 1, 2) * np.minimum(size / layers, np.sqrt(size) / 2)
            self.first_price[chosen] = np.minimum(
                TREE_PRICE + links**2 / (4 * width), KRYLOV_PRICE + 8 * layers
            )

    def _merge_regions(self, graph: Graph, order: Int32s, place: Int32s) -> tuple[Int32s, Int32s]:
        """Merges each zero-reward end component into one state, at the place of its first."""
        region = graph.end_components(graph.rows.reward == 0)[1]
        if region.max() + 1 == graph.n:
            return order, place
        leader = np.unique(region[order], return_index=True)[1][region[order]]
        before = np.append(0, np.cumsum(leader == place)).astype(np.int32)
        self.bounds, by_leader = before[self.bounds], np.argsort(leader, kind="stable")
        return order[by_leader], before[leader[by_leader]]

    def _gather(self, rows: Rows, order: Int32s, place: Int32s) -> None:
        number = np.full(len(order) + 1, TERMINAL, np.int32)
        number[1:][order] = place
        most, first = len(rows.reward), np.zeros(self.bounds[-1] + 1, np.int64)
        start, origin = np.empty(most + 1, np.int64), np.empty(most, np.int64)
        target, p = np.empty_like(rows.target), np.empty_like(rows.p)
        reward, boost, start[0] = np.empty(most), np.empty(most), 0
        space = Rows(first, start, target, p, reward, rows.gamma, -1)
        if (
            paying := kernels.nearest().gather_rows(rows, order, number, space, origin, boost)
        ) >= 0:
            raise endless_cycle(paying)
        count, filled = first[-1], start[first[-1]]
        used = start[: count + 1], target[:filled], p[:filled], reward[:count]
        self.rows = Rows(first, *used, rows.gamma, -1)
        self.number: Int32s = number[1:]
        self.origin: Ints = origin[:count]
        self.boost: Floats = boost[:count]
        self.scratch = np.empty(len(first), np.int32), np.empty(len(first))  # see `Descent`

    def _require_exits(self) -> None:
        closed = kernels.nearest().closed_component(self.rows, self.bounds)
        if closed >= 0:
            raise stranded(self.given_state(self.bounds[closed]))

    @cached_property
    def workspace(self) -> Elimination:
        """Space for eliminating any one component. Only the pages that are used take memory."""
        rows, cyclic = self.rows, np.flatnonzero(self.bounds[1:] - self.bounds[:-1] > 1)
        lo, hi = self.bounds[cyclic], self.bounds[cyclic + 1]
        largest = int((hi - lo).max(initial=1))
        space = min(FILL * largest * (len(rows.p) // len(rows.reward) + 2), 4 * largest**2)
        # A row may list a state many times, so the space must hold all outcomes of a component.
        outcomes = rows.start[rows.first[hi]] - rows.start[rows.first[lo]]
        return workspace(largest, max(space, int(outcomes.max(initial=0)) + largest))

    @cached_property
    def way_out(self) -> Ints:
        """With gamma = 1, a policy that ends."""
        policy = self.rows.first[:-1].copy()
        Graph(self.rows).head_for(0, policy)
        return policy

    def given_state(self, state: int) -> int:
        return int((self.number == state).argmax())
