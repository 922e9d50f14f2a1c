"""Optimal total reward: gamma = 1, with terminations or absorbing states.

Where an agent can wander for ever at no reward, Bellman's equation has many solutions, and a
greedy policy may loop without earning its value. So each such region (a maximal end component of
the zero-reward actions) becomes one state, with all of the region's other actions and a "stay"
worth 0. In what remains, a finite problem has an optimal policy that ends with probability 1.
"""

from typing import Any

import numpy as np

from ..kernels.arrays import Flags, Floats, Ints
from ..kernels.structs import TERMINAL, Rows
from ..models.outcomes import positions, rows_of, starts
from .bellman import EPS, UNDERFLOW, Bellman, SolveError
from .policy_iteration import evaluate_policy, iterate_policies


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

    def free_regions(self, kernels: Any) -> tuple[Flags, Ints]:
        """The rows that move within a region at no reward, and a label for each state's region."""
        from scipy.sparse import csgraph

        # Waiting in place joins no two states, and would keep `prune` from passing through one.
        waits = (self.rows.reward == 0) & ~self.any_outcome(self.head != self.tail)
        free = (self.rows.reward == 0) & ~waits
        order = np.argsort(self.head, kind="stable")
        into = starts(np.bincount(self.head, minlength=self.n + 1))[1:], self.row[order]
        while True:
            _, label = csgraph.connected_components(self.reversed(free), connection="strong")
            leaving = free & self.any_outcome(label[self.head] != label[self.tail])
            if not leaving.any():
                return free | waits, np.unique(label[1:], return_inverse=True)[1]
            free &= ~leaving
            left = np.bincount(self.owner[free], minlength=self.n)
            kernels.prune(*into, self.owner, free, left, np.empty(self.n, np.int64))


def _collapse(graph: Graph, free: Flags, region: Ints) -> tuple[Rows, Ints]:
    """The model of regions, and where each of its rows came from: -1 for "stay"."""
    rows, stays = graph.rows, np.unique(region[graph.owner[free]])
    origin = np.append(np.flatnonzero(~free & (rows.reward > -np.inf)), np.full(len(stays), -1))
    owner = np.append(region[graph.owner[origin[origin >= 0]]], stays)
    origin = origin[np.argsort(owner, kind="stable")]
    with_stay = np.append(rows.start, rows.start[-1] + 1)
    start, at = positions(with_stay, np.where(origin < 0, len(free), origin))
    target = np.append(region, TERMINAL)[np.append(rows.target, TERMINAL)[at]].astype(np.int32)
    p, reward = np.append(rows.p, 1.0)[at], np.append(rows.reward, 0.0)[origin]
    return Rows(starts(np.bincount(owner)), start, target, p, reward, 1.0, -1), origin


def solve_undiscounted(bellman: Bellman, reward_rounding: float) -> tuple[Floats, Ints, float]:
    """Q by row, the rows of a policy that earns it, and a bound on the error."""
    graph = Graph(bellman.rows)
    free, region = graph.free_regions(bellman.kernels)
    rows, origin = _collapse(graph, free, region)
    small = Graph(rows)

    def first_stranded(kept: Flags) -> tuple[Floats, int | None]:
        steps = small.steps_to(0, kept)
        stranded = np.isinf(steps[1:])[region]
        return steps, int(stranded.argmax()) if stranded.any() else None

    def require_an_end(searcher: Bellman) -> None:
        chosen = np.zeros(len(origin), np.bool_)
        chosen[searcher.policy] = True
        if (state := first_stranded(chosen)[1]) is not None:
            raise SolveError(
                f"with gamma = 1, the total reward from state {state} is unbounded or never "
                "settles: a cycle can be repeated for ever at no loss; use gamma < 1 or a horizon"
            )

    every = np.ones(len(origin), np.bool_)
    steps, state = first_stranded(every)
    if state is not None:
        raise SolveError(
            f"with gamma = 1, the total reward from state {state} is unbounded or never settles: "
            "no policy terminates from it or comes to rest at reward 0; use gamma < 1 or a horizon"
        )
    main = Bellman(rows, bellman.widest, True, bellman.kernels, bellman.team)
    main.policy = small.towards(steps, every)
    iterate_policies(main, lambda: False, lambda: require_an_end(main))
    require_an_end(main)

    # The proof. With a bonus on each step, the optimal correction to v bounds V* from above; with
    # a fine, the value of one policy bounds it from below. Both must exceed their own residuals.
    advantage, rounding = main.advantages()
    margin = rounding + reward_rounding + 100 * UNDERFLOW + 1e-6 * abs(advantage[main.policy]).max()
    upper, lower = (main.with_reward(advantage + sign * 3 * margin) for sign in (1, -1))
    upper.policy = main.policy.copy()
    iterate_policies(upper, lambda: upper.high <= margin / 2, lambda: require_an_end(upper))
    require_an_end(upper)
    policy = lower.policy = upper.policy.copy()
    evaluate_policy(lower)
    lower.policy = policy.copy()
    lower.improve()
    shortfall = (lower.values - lower.q[policy]).max()
    if max(upper.high + upper.noise, shortfall + lower.noise) > 2 * margin:
        raise SolveError("episodes can last too long for float64 to bound the error; use gamma < 1")

    bellman.values[:] = (main.values + (upper.values + lower.values) / 2)[region]
    bellman.improve()
    bellman.iterations += main.iterations + upper.iterations
    bound = float((upper.values - lower.values).max()) + bellman.noise + EPS * bellman.size

    # Each region leaves by one row. Its other states walk to that row's state, for free.
    leaving = origin[policy]
    exits = leaving[leaving >= 0]
    chosen = graph.towards(graph.steps_to(np.append(graph.owner[exits] + 1, 0), free), free)
    resting = leaving[region] < 0
    chosen[resting] = np.lexsort((~free, graph.owner))[bellman.rows.first[:-1]][resting]
    chosen[graph.owner[exits]] = exits
    return bellman.q, chosen, bound
