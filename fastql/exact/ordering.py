"""A model renumbered so that values flow from each state to later ones, as far as they can.

With gamma = 1, a region in which play can wander for ever at no reward gives Bellman's equation
many solutions, and a greedy policy may loop there without earning its value. So each such region
(a maximal end component of the zero-reward actions) becomes one state, with the region's other
actions and a stop worth 0.
"""

from typing import NamedTuple

import numpy as np

from .. import kernels
from ..kernels.arrays import NO_INTS, Flags, Floats, Int32s, Ints
from ..kernels.structs import TERMINAL, Rows
from ..models.outcomes import positions
from .errors import endless_cycle, stranded
from .graph import Graph


class Ordered(NamedTuple):
    rows: Rows  # the available ones
    origin: Ints  # by row, the given model's
    number: Int32s  # by given state
    boost: Floats
    bounds: Int32s  # of the strongly connected components
    two_way: Flags  # by component
    way_out: Ints = NO_INTS

    def given_state(self, state: int) -> int:
        return int((self.number == state).argmax())


def _gathered(model: Ordered | Rows, members: Int32s, place: Int32s, bounds: Int32s) -> Ordered:
    """The model in which state members[i] has the number place[i]."""
    rows = model.rows if isinstance(model, Ordered) else model
    number = np.full(len(members) + 1, TERMINAL, np.int32)
    number[1:][members] = place
    most, first = len(rows.reward), np.zeros(bounds[-1] + 1, np.int64)
    start, target, p = np.empty(most + 1, np.int64), *map(np.empty_like, (rows.target, rows.p))
    reward, boost, origin = np.empty(most), np.empty(most), np.empty(most, np.int64)
    start[0] = 0
    out = Rows(first, start, target, p, reward, rows.gamma, -1)
    paying = kernels.nearest().gather_rows(rows, members, number, out, origin, boost)
    if paying >= 0:
        raise endless_cycle(model.given_state(paying) if isinstance(model, Ordered) else paying)
    count = first[-1]
    origin, number, filled = origin[:count], number[1:], start[count]
    out = Rows(first, start[: count + 1], target[:filled], p[:filled], reward[:count], *out[-2:])
    if isinstance(model, Ordered):
        origin, number = model.origin[origin], number[model.number]
    return Ordered(out, origin, number, boost[:count], bounds, np.zeros(len(bounds), np.bool_))


def _inner_graph(model: Ordered, components: Ints) -> Graph:
    """The moves inside these components."""
    states = positions(model.bounds, components)[1].astype(np.int32)
    label = np.full(model.bounds[-1] + 1, TERMINAL, np.int32)
    label[1:][states] = np.repeat(components, np.diff(model.bounds)[components])
    return Graph(model.rows, states, label)


def _collapsed(model: Ordered, graph: Graph) -> Ordered:
    region = graph.end_components(model.rows.reward == 0)[1]
    if region.max() + 1 == graph.n:
        return model
    leader = np.unique(region, return_index=True)[1][region]
    place = np.append(0, np.cumsum(leader == np.arange(graph.n))).astype(np.int32)
    members = np.argsort(leader, kind="stable").astype(np.int32)
    return _gathered(model, members, place[leader[members]], place[model.bounds])


def _survey(model: Ordered, cyclic: Ints) -> tuple[Ints, Ints, Ints]:
    """The nodes that are exits, those that are sources, and the components that are tangled."""
    exits, sources = np.zeros((2, model.bounds[-1]), np.bool_)
    tangled = np.empty(len(cyclic), np.bool_)
    kernels.nearest().survey_components(model.rows, model.bounds, cyclic, exits, sources, model.two_way, tangled)
    return np.flatnonzero(exits) + 1, np.flatnonzero(sources) + 1, cyclic[tangled]


def _cyclic(model: Ordered) -> Ints:
    return np.flatnonzero(model.bounds[1:] - model.bounds[:-1] > 1)


def _with_way_out(model: Ordered, graph: Graph, exits: Ints) -> Ordered:
    first = model.rows.first
    way_out, ends = first[:-1].copy(), first[1:] > first[:-1]
    ends[graph.states] = graph.head_for(exits, way_out)[graph.states]
    if not ends.all():
        raise stranded(int(ends[model.number].argmin()))
    return model._replace(way_out=way_out)


def _nearest_first(model: Ordered, graph: Graph, sources: Ints, tangled: Ints) -> Ordered:
    """Orders each tangled component by its states' distance from the sources of its values."""
    met = graph.search_back(sources)[1] - 1
    places, same = positions(model.bounds, tangled)[1], np.arange(graph.n, dtype=np.int32)
    if len(met) < len(places):  # only unavailable actions hold some component together
        return model
    members = same.copy()
    members[places] = met if len(tangled) == 1 else met[np.argsort(graph.label[met + 1], stable=True)]
    moved = _gathered(model, members, same, model.bounds)._replace(two_way=model.two_way)
    if not len(model.way_out):
        return moved
    action = model.way_out - model.rows.first[:-1]
    return moved._replace(way_out=moved.rows.first[:-1] + action[members])


def in_solving_order(rows: Rows) -> Ordered:
    """Raises `Unbounded` if gamma = 1 and the graph alone shows that some value is not finite."""
    _, order, bounds = Graph(rows).components()
    model = _gathered(rows, order, np.arange(len(order), dtype=np.int32), bounds)
    cyclic, graph = _cyclic(model), None
    if rows.gamma == 1:
        graph = _inner_graph(model, cyclic)
        if len(cyclic) and (merged := _collapsed(model, graph)) is not model:
            model, cyclic = merged, _cyclic(merged)
            graph = _inner_graph(model, cyclic)
    exits, sources, tangled = _survey(model, cyclic)
    if graph is not None:
        model = _with_way_out(model, graph, exits)
    if not len(tangled):
        return model
    return _nearest_first(model, graph or _inner_graph(model, tangled), sources, tangled)
