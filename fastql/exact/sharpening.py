"""An optimal policy where values are too small for one error bound to tell actions apart.

Far from a reward, values shrink geometrically. So the states whose values are small beside the
bound are solved again as a model of their own, to a bound that suits their size, and so on down.
"""

from functools import partial

import numpy as np

from ..kernels.arrays import Flags, Floats, Ints
from ..kernels.structs import TERMINAL
from ..models.criterion import Kind
from .bellman import UNDERFLOW, Bellman, SolveError
from .graph import Graph
from .optimum import Optimum, in_ordinary_units, optimum

TIE = 1e-9  # actions count as tied if their values differ by less than this fraction
RELATIVE_AIM = 1e-12  # of each new solve
FAINT = 1e-280  # values near underflow, whose order cannot be trusted


def _undecided(bellman: Bellman, found: Optimum) -> Flags | None:
    """The states in which the bound leaves the best action open, or None if there are none."""
    marks = np.empty(bellman.n, np.bool_)
    any_marked = bellman.kernels.mark_undecided(
        bellman.rows, found.q, found.policy, 2 * found.bound, marks
    )
    return marks if any_marked else None


def _settled(bellman: Bellman, v: Floats) -> Flags:
    """Where one more backup changes v so little, for its size, that it is as good as exact."""
    check = bellman.with_reward(bellman.rows.reward)
    check.values[:] = v
    check.improve()
    allowed = TIE / 10 * (1 - bellman.rows.gamma) * abs(v) + UNDERFLOW
    return np.asarray(abs(check.new[1:] - v) <= allowed)


def _nearest_first(bellman: Bellman, small: Flags, v: Floats) -> Ints:
    """The small states, in an order in which one sweep carries the rewards all the way."""
    states = np.flatnonzero(small)
    if len(states) < 50:  # a few more sweeps then cost less than the search
        return states
    part = bellman.restricted(states, v)
    rewarded = np.flatnonzero(part.best_rewards)
    steps = Graph(part.rows).steps_to(rewarded + 1, np.ones(len(part.q), np.bool_))
    return states[np.argsort(steps[1:], kind="stable")]


def _finer(top: Bellman, coarse: Optimum, method: str) -> tuple[Optimum, Flags]:
    """The optimum to nine digits of each undecided value, and where `coarse` chose wrongly."""
    gamma, n_actions = top.rows.gamma, len(coarse.q) // top.n
    total = top.kind is Kind.TOTAL
    q, action = coarse.q.reshape(top.n, -1).copy(), coarse.policy % n_actions
    bellman, found, states, bound = top, coarse, np.arange(top.n), coarse.bound
    inherited = 0.0  # the error that comes from the values of the states left out
    while (undecided := _undecided(bellman, found)) is not None:
        v = found.q[found.policy]
        small = abs(v) * TIE < found.bound
        if not (undecided & small).any():
            break
        if small.all() if total else _settled(bellman, v)[small].all():
            break
        if warm := bool(small.all()):
            bellman = bellman.with_reward(bellman.rows.reward)
            bellman.values[:] = v
            inherited += top.reward_rounding / (1 - gamma)
        else:
            order = _nearest_first(bellman, small, v)
            bellman, states = bellman.restricted(order, v), states[order]
            inherited = gamma * (inherited + found.bound)
        rewards = bellman.reward_size
        aim = RELATIVE_AIM * max(rewards, float(abs(v[small]).max())) + UNDERFLOW
        before = found.bound
        try:
            found = in_ordinary_units(partial(optimum, method=method, warm=warm), bellman, aim)
        except SolveError:  # this part is beyond float64, so the coarser answer stands
            break
        top.iterations += bellman.iterations
        q[states], action[states] = found.q.reshape(bellman.n, -1), found.policy % n_actions
        bound = max(bound, inherited + found.bound)
        if not rewards or found.bound > before / 16:
            break
    fine = Optimum(q.ravel(), top.rows.first[:-1] + action, bound)
    if not total:
        _head_for_rewards(top, fine)
    best = fine.q[fine.policy]
    better = best - fine.q[coarse.policy] > 2 * TIE * abs(best)
    # With gamma = 1, an action that loops can have the best value and still not earn it.
    return fine, (better | (abs(best) < FAINT) | total) & (fine.policy != coarse.policy)


def _head_for_rewards(bellman: Bellman, found: Optimum) -> None:
    """Where values have underflowed, breaks ties towards the nearest state that is worth more."""
    v = found.q[found.policy]
    faint = abs(v) < FAINT
    if faint.any() and ((v >= FAINT) & (v < 1e30 * FAINT)).any():
        graph = Graph(bellman.rows)
        tied = faint[graph.owner] & (found.q > -FAINT)
        steps = graph.steps_to(np.flatnonzero(v >= FAINT) + 1, tied)
        moved = faint & np.isfinite(steps[1:])
        found.policy[moved] = graph.towards(steps, tied)[moved]


def _less_a_constant(bellman: Bellman, found: Optimum, reward: float) -> tuple[Bellman, Optimum]:
    """The same choices, with values measured from that of earning `reward` for ever."""
    rows, for_ever = bellman.rows, reward / (1 - bellman.rows.gamma)
    ending = np.empty(len(found.q))
    bellman.kernels.row_totals(rows.start, rows.p * (rows.target == TERMINAL), ending)
    shifted = bellman.with_reward((rows.reward - reward) - rows.gamma * for_ever * ending)
    return shifted, found._replace(q=found.q - for_ever)


def sharp_optimum(bellman: Bellman, aim: float, method: str, warm: bool) -> Optimum:
    """What `optimum` finds, unless its policy can be improved."""
    found = optimum(bellman, aim, method, warm)
    if (undecided := _undecided(bellman, found)) is None:
        return found
    fine, wrong = _finer(bellman, found, method)
    if wrong.any():
        within = fine.bound <= max(aim, found.bound)
        found = fine if within else found._replace(policy=fine.policy)

    # With a cost for each step, it is the distance from a constant value that shrinks.
    rewards = np.sort(bellman.rows.reward[found.policy[undecided]])
    if bellman.kind is Kind.DISCOUNTED and (usual := float(rewards[len(rewards) // 2])):
        for_ever = usual / (1 - bellman.rows.gamma)
        if (abs(found.q[found.policy[undecided]] - for_ever) < abs(for_ever) / 100).any():
            shifted, start = _less_a_constant(bellman, found, usual)
            fine, wrong = _finer(shifted, start, method)
            bellman.iterations += shifted.iterations
            found = found._replace(policy=np.where(wrong, fine.policy, found.policy))
    return found
