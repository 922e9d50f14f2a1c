"""Optimal total reward: gamma = 1, with terminations or absorbing states.

Where an agent can wander for ever at no reward, Bellman's equation has many solutions, and a
greedy policy may loop without earning its value. So each such region (a maximal end component of
the zero-reward actions) becomes one state, with all of the region's other actions and a "stay"
worth 0. In what remains, a finite problem has an optimal policy that ends with probability 1.
"""

import numpy as np

from ..kernels.arrays import Flags, Floats, Ints
from ..kernels.structs import TERMINAL, Rows
from ..models.outcomes import positions, starts
from .bellman import EPS, UNDERFLOW, Bellman, SolveError, Unbounded
from .graph import Graph
from .policy_iteration import evaluate_policy, iterate_policies


def stranded(state: int) -> Unbounded:
    return Unbounded(
        f"with gamma = 1, the total reward from state {state} is unbounded or never settles: "
        "no policy terminates from it or comes to rest at reward 0; use gamma < 1 or a horizon"
    )


def _collapse(graph: Graph, free: Flags, region: Ints) -> tuple[Rows, Ints]:
    """The model of regions, and where each of its rows came from: -1 for "stay"."""
    rows, stays = graph.rows, np.unique(region[graph.owner[free]])
    origin = np.append(np.flatnonzero(~free & (rows.reward > -np.inf)), np.full(len(stays), -1))
    owner = np.append(region[graph.owner[origin[origin >= 0]]], stays)
    origin = origin[np.argsort(owner, kind="stable")]
    with_stay = np.append(rows.start, rows.start[-1] + 1)
    start, at = positions(with_stay, np.where(origin < 0, len(free), origin))
    target = np.append(region, TERMINAL)[np.append(rows.target, np.int32(TERMINAL))[at]].astype(
        np.int32
    )
    p, reward = np.append(rows.p, 1.0)[at], np.append(rows.reward, 0.0)[origin]
    return Rows(starts(np.bincount(owner)), start, target, p, reward, 1.0, -1), origin


def solve_total(bellman: Bellman) -> tuple[Floats, Ints, float]:
    """Q by row, the rows of a policy that earns it, and a bound on the error."""
    graph = Graph(bellman.rows)
    free, region = graph.end_components(bellman.rows.reward == 0)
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
            raise Unbounded(
                f"with gamma = 1, the total reward from state {state} is unbounded or never "
                "settles: a cycle can be repeated for ever at no loss; use gamma < 1 or a horizon"
            )

    every = np.ones(len(origin), np.bool_)
    steps, state = first_stranded(every)
    if state is not None:
        raise stranded(state)
    main = Bellman(rows, bellman.kind, bellman.widest, True, bellman.kernels, bellman.team)
    if len(bellman.reward_remainder):
        main.reward_remainder = np.append(bellman.reward_remainder, 0.0)[origin]
    main.policy = small.towards(steps, every)
    iterate_policies(main, lambda: False, lambda: require_an_end(main))
    require_an_end(main)

    # The proof. With a bonus on each step, the optimal correction to v bounds V* from above; with
    # a fine, the value of one policy bounds it from below. Both must exceed their own residuals.
    advantage, rounding = main.advantages()
    # A margin far above the rounding leaves space for the corrections' own, on long episodes.
    margin = rounding + (main.widest + 4) * EPS / 2048 * main.size + 100 * UNDERFLOW
    margin += 1e-6 * abs(advantage[main.policy]).max()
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
