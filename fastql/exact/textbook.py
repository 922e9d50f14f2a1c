"""`iterates`: value iteration and policy iteration as textbooks give them, a step at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import kernels
from .._util import checks
from .._util.archives import digest
from .._util.threads import Team
from ..kernels.arrays import Flags, Floats, Ints
from ..models.criterion import Kind
from ..models.model import require_model
from ..models.policies import read_policy
from ..models.table import MDP, as_table
from ..results import Solution, greedy
from .bellman import Bellman
from .equations import Equations
from .errors import SolveError
from .evaluation import evaluate
from .graph import Graph
from .horizon import stages
from .optimum import TIE
from .solver import aim_for, read_v0, solve_table


@dataclass(frozen=True, eq=False)
class Iterate:
    """One step of `iterates`. The arrays are its own.

    Attributes:
        v: In value iteration, one backup of the values before. In policy iteration, the policy's.
        policy: The actions that gave `v`.
        residual: The largest change that a backup makes: to the values before in value iteration,
            and to `v` in policy iteration.
    """

    v: Floats
    policy: Ints
    residual: float


def _last_backup(bellman: Bellman) -> Iterate:
    actions = bellman.policy - bellman.rows.first[:-1]
    return Iterate(bellman.values.copy(), actions, max(bellman.high, -bellman.low, 0.0))


def _value_iteration(bellman: Bellman, tolerance: float) -> Iterator[Iterate]:
    earlier = bellman.values.copy()
    for step in count(1):
        bellman.improve()
        bellman.accept()
        yield (last := _last_backup(bellman))
        if last.residual <= max(tolerance, bellman.noise):
            return
        if bellman.kind is Kind.TOTAL and abs(last.v - earlier).max() <= min(
            bellman.noise, last.residual * TIE
        ):
            raise SolveError(
                "with gamma = 1, value iteration cycles for ever from this start; use solve"
            )
        if step & (step - 1) == 0:  # at powers of two, which detects any cycle (Brent 1980)
            earlier = last.v


def _resting_or_ending(bellman: Bellman) -> tuple[Ints, Flags]:
    """With gamma = 1, a policy of finite value, and the states where it rests.

    It rests in a loop of zero reward where it can. Elsewhere it heads for such a loop or an end.
    """
    rows = bellman.rows
    graph, policy = Graph(rows), rows.first[:-1].copy()
    free = graph.end_components(rows.reward == 0)[0].reshape(bellman.n, -1)
    rests = np.asarray(free.any(axis=1))
    graph.head_for(np.append(0, np.flatnonzero(rests) + 1), policy)
    return np.where(rests, free.argmax(axis=1), policy - rows.first[:-1]), rests


def _evaluated(mdp: MDP, bellman: Bellman, policy: Any) -> tuple[Floats, Floats]:
    """A policy's values, and each action's backup of them."""
    if bellman.kind is Kind.DISCOUNTED and policy.ndim == 1:
        chosen = bellman.rows.first[:-1] + policy
        equations = Equations(bellman.rows, chosen, 0, bellman.n, bellman.v, bellman.team)
        bellman.values[:] = equations.solve(equations.b, bellman.values.copy())
        if equations.converged:
            bellman.improve()
            return bellman.values.copy(), bellman.q.reshape(mdp.shape)
    v = evaluate(mdp, policy)
    return v, mdp.r + mdp.gamma * (mdp.P @ v).reshape(mdp.shape)


def _policy_iteration(
    mdp: MDP, bellman: Bellman, policy: Any, tolerance: float
) -> Iterator[Iterate]:
    """An action is replaced only by one that is clearly better, so ties cannot make it cycle."""
    safe, rests = np.zeros(bellman.n, np.int64), np.zeros(bellman.n, np.bool_)
    if bellman.kind is Kind.TOTAL:
        safe, rests = _resting_or_ending(bellman)
    if policy is None:
        policy = safe if bellman.kind is Kind.TOTAL else greedy(mdp.r)[1]
    states, seen = np.arange(bellman.n), set()
    while digest(policy) not in seen:
        seen.add(digest(policy))
        v, q = _evaluated(mdp, bellman, policy)
        best, choice = greedy(q)
        gap = np.subtract(best, v, out=np.zeros(len(v)), where=best != v)
        yield Iterate(v.copy(), policy.copy(), residual := float(abs(gap).max()))
        finite = v > -np.inf
        if policy.ndim > 1:  # a first policy of probabilities
            policy = np.where(finite, choice, safe)
            continue
        better = finite & (best - np.where(finite, q[states, policy], 0) > TIE * abs(v))
        # Textbooks assume that every policy ends. Greedy improvement can get stuck on a policy
        # worth -inf, or on one that pays to end where it could rest for free. Such states switch to
        # `safe`.
        stuck = ~finite | (rests & (v < 0) & (not better.any()))
        if residual <= tolerance and not stuck.any():
            return
        policy = np.where(stuck, safe, np.where(better, choice, policy))


def iterates(
    mdp: MDP,
    method: str = "value_iteration",
    tolerance: float | None = None,
    *,
    v0: ArrayLike | Solution | None = None,
    policy0: Any = None,
) -> Iterator[Iterate]:
    """The steps of a textbook method, each with `v`, `policy` and `residual`. `solve` is faster.

    With a horizon, value iteration gives the stages from the last to the first.

    Args:
        method: "value_iteration" or "policy_iteration".
        tolerance: Stop once the residual is at most this. By default that is 1e-8 for value
            iteration, and policy iteration goes on until no action changes.
        v0: Where value iteration starts. The default is 0.
        policy0: Where policy iteration starts: actions or probabilities. The default is the actions
            with the best rewards or, with gamma = 1, ones that end.

    Raises:
        SolveError: With gamma = 1, the values are unbounded, or value iteration cycles.
    """
    require_model(mdp)
    kind = as_table(mdp).criterion.kind
    if method not in ("value_iteration", "policy_iteration"):
        raise ValueError(f"method is {method!r}; choose 'value_iteration' or 'policy_iteration'")
    if kind is Kind.AVERAGE:
        raise ValueError(
            "with average=True the textbook methods need a chain that is neither periodic nor "
            "split into classes; use solve, or iterate on the model with gamma near 1"
        )
    by_values = method == "value_iteration"
    if (policy0 if by_values else v0) is not None:
        own, other = ("v0", "policy0") if by_values else ("policy0", "v0")
        raise ValueError(f"{method} starts from {own}; leave out {other}")
    if tolerance is not None:
        tolerance = checks.real("tolerance", tolerance, 0)
    bellman = Bellman.of(mdp, kernels.nearest(), Team(1))
    if kind is Kind.HORIZON:
        if not by_values or v0 is not None or tolerance is not None:
            raise ValueError(
                "a finite horizon takes one step of value iteration a stage, from the model's "
                "terminal values; give no other method, v0 or tolerance"
            )
        return (_last_backup(bellman) for _ in stages(mdp, bellman))
    if kind is Kind.TOTAL:
        solve_table(mdp)  # which raises if the values are unbounded
    if by_values:
        bellman.values[:] = read_v0(0.0 if v0 is None else v0, mdp)
        return _value_iteration(bellman, aim_for(None, bellman) if tolerance is None else tolerance)
    first = None
    if policy0 is not None:
        weights = read_policy(mdp.available_by_stage, mdp.shape, mdp.names, policy0, "policy0")[0]
        first = weights.argmax(axis=1) if weights.max(axis=1).min() == 1 else weights
    return _policy_iteration(mdp, bellman, first, tolerance or 0.0)
