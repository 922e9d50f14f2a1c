"""Where play with gamma = 1 can go on for ever, and what that does to a learner.

Q-learning needs every endless policy to lose without bound (Tsitsiklis 1994). In a loop of zero
reward, the loop's action is always worth what its state is. So the state keeps the highest value
that noise ever gave it, and the greedy policy may stay there.
"""

from typing import NamedTuple

import numpy as np

from ..kernels.arrays import Flags
from ..models.labels import Names
from ..models.table import MDP
from .bellman import Bellman, rows_of_stage
from .errors import SolveError, Unbounded, stranded
from .graph import Graph
from .optimum import in_ordinary_units, optimum


class Loops(NamedTuple):
    """The loops of zero reward. Arrays are by pair, flat, except where noted."""

    unbounded: str | None  # why the model has no finite values, if it has none
    inside: Flags  # the pairs that stay in a loop
    onward: Flags  # the pairs of the states in a loop or reachable from one
    may_gain: Flags  # whether some play from the pair's state can meet a positive reward
    may_lose: Flags


def _require_bounded(bellman: Bellman, graph: Graph, inside: Flags) -> None:
    reward = bellman.rows.reward
    ends = graph.reaches(np.append(0, graph.owner[inside] + 1), reward > -np.inf)
    if not ends.all():
        raise stranded(int(ends.argmin()))
    # Only a cycle that earns something can do more harm, and only solving tells whether it does.
    if (reward[graph.end_components(reward > -np.inf)[0]] > 0).any():
        try:
            in_ordinary_units(optimum, bellman, 1.0)
        except Unbounded:
            raise
        except SolveError:  # a model that is too hard to solve can still be learned
            pass


def find_loops(bellman: Bellman, gains: Flags, losses: Flags, names: Names) -> Loops:
    """`gains` and `losses` mark the pairs that have an outcome with such a reward."""
    graph = Graph(bellman.rows)
    inside, _ = graph.end_components(bellman.rows.reward == 0)
    may_gain, may_lose = (
        graph.reaches(graph.owner[marked] + 1)[graph.owner] for marked in (gains, losses)
    )
    onward = graph.reached_from(graph.owner[inside])[graph.owner]
    try:
        with names.in_errors():
            _require_bounded(bellman, graph, inside)
    except Unbounded as error:
        return Loops(str(error), inside, onward, may_gain, may_lose)
    return Loops(None, inside, onward, may_gain, may_lose)


def has_cheap_loop(table: MDP) -> bool:
    """Whether play can circulate at a cost that is small beside the model's other rewards.

    Q-learning then converges, but an over-estimate wears off only at the rate of that cost, and
    until it has the greedy policy stays in the loop. Noise renews it, so the bar is then higher.
    """
    rows, outcomes = rows_of_stage(table), table.outcomes
    graph = Graph(rows)
    bar = abs(outcomes.each_reward()).max() / (10 if outcomes.widest > 1 else 100)
    cheap = graph.end_components(rows.reward > -bar)[0] & (rows.reward != 0)
    # Gains and losses along a cycle may nearly cancel, however large each is.
    mixed = graph.end_components(rows.reward > -np.inf)[0] & (rows.reward > 0)
    return bool(cheap.any() or mixed.any())
