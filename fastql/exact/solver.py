"""`solve` and `evaluate`."""

import math

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks as checks
from .. import kernels
from .._threads import Team
from ..kernels.arrays import Floats
from ..models.base import require_model
from ..models.mdp import MDP
from ..results import Solution, greedy
from .bellman import Bellman, SolveError, rows_of_stage
from .discounted import refine, solve_discounted
from .undiscounted import solve_undiscounted

METHODS = ("auto", "value_iteration", "policy_iteration", "modified_policy_iteration")
DEFAULT_TOLERANCE = 1e-8


def _require_table(mdp: MDP) -> None:
    require_model(mdp)
    if not isinstance(mdp, MDP):
        raise TypeError("a Simulator has no table to solve; use learn(model, tolerance=...)")


def backward_induction(mdp: MDP, bellman: Bellman) -> Solution:
    """From the values in `bellman`, which follow the last stage."""
    checks.fits_in_memory(f"a {mdp.shape} table", 24 * math.prod(mdp.shape), "shorten the horizon")
    q, bound = np.empty(mdp.shape), 0.0
    for stage in reversed(range(len(q))):
        if len(mdp._available) > 1:
            bellman.rows = rows_of_stage(mdp, stage)
        bellman.q = q[stage].reshape(-1)
        bellman.improve()
        bellman.accept()
        bound += bellman.noise + mdp._outcomes.reward_rounding
    return Solution(q, *greedy(q), bound, len(q))


def _infinite_horizon(mdp: MDP, bellman: Bellman, aim: float, method: str, warm: bool) -> Solution:
    if mdp.gamma == 1:
        q, chosen, bound = solve_undiscounted(bellman, mdp._outcomes.reward_rounding)
        q = q.reshape(mdp.shape)
        return Solution(q, greedy(q)[0], chosen % mdp.n_actions, bound, bellman.iterations)
    inherent = mdp._outcomes.reward_rounding * mdp.effective_horizon
    aim = max(aim - inherent, aim / 100)
    q, bound = solve_discounted(bellman, aim, method, warm)
    if bound > aim:
        q, bound = refine(bellman, greedy(q.reshape(mdp.shape))[0], aim, method)
    q = q.reshape(mdp.shape)
    return Solution(q, *greedy(q), bound + inherent, bellman.iterations)


def solve(
    mdp: MDP,
    tolerance: float | None = None,
    *,
    method: str = "auto",
    v0: ArrayLike | Solution | None = None,
    backend: str = "auto",
    threads: int | None = None,
) -> Solution:
    """The optimal values and a policy that earns them, with a proven `error_bound`.

    Args:
        tolerance: The largest `error_bound` to accept. The default is 1e-8, or as near to that as
            float64 allows where values are very large.
        method: "auto", "value_iteration", "policy_iteration" or "modified_policy_iteration". A
            horizon is solved by backward induction, and gamma = 1 by policy iteration.
        v0: Values, or an earlier solution, to start from, for gamma < 1 and no horizon.

    Raises:
        SolveError: The values are unbounded, or float64 cannot prove the tolerance.
    """
    _require_table(mdp)
    aim = (
        DEFAULT_TOLERANCE
        if tolerance is None
        else checks.real("tolerance", tolerance, 0, ends="()")
    )
    if method not in METHODS:
        raise ValueError(f"method is {method!r}; choose one of {', '.join(map(repr, METHODS))}")
    if mdp.horizon or mdp.gamma == 1:
        only = "value_iteration" if mdp.horizon else "policy_iteration"
        if method not in ("auto", only) or v0 is not None:
            kind = "a finite horizon" if mdp.horizon else "gamma = 1"
            raise ValueError(
                f"{kind} is solved by {only.replace('_', ' ')} from its own start; "
                f"leave out {'method' if v0 is None else 'v0'}"
            )
    with Team(threads) as team:
        bellman = Bellman.of(mdp, kernels.load(backend), team)
        if v0 is not None:
            start = checks.finite("v0", v0.v if isinstance(v0, Solution) else v0)
            if start.shape not in ((), (mdp.n_states,)):
                raise ValueError(f"v0 has shape {start.shape}; expected ({mdp.n_states},)")
            # No value lies outside this range, and a start far beyond it would cost precision.
            best = bellman.best_rewards() * mdp.effective_horizon
            bellman.values[:] = np.clip(start, min(best.min(), 0), max(best.max(), 0))
        if mdp.horizon:
            solution = backward_induction(mdp, bellman)
        else:
            solution = _infinite_horizon(mdp, bellman, aim, method, v0 is not None)
    if tolerance is not None and not solution.error_bound <= aim:
        raise SolveError(
            f"tolerance is {aim:g}, but with values up to {abs(solution.v).max():.3g}, float64 can "
            f"prove only {solution.error_bound:.2g}; raise the tolerance, or leave it out"
        )
    return solution


def evaluate(
    mdp: MDP,
    policy: ArrayLike,
    tolerance: float | None = None,
    *,
    backend: str = "auto",
    threads: int | None = None,
) -> Floats:
    """The true value of a policy in each state (and stage). See `MDP.with_policy` and `solve`."""
    _require_table(mdp)
    return solve(mdp.with_policy(policy), tolerance, backend=backend, threads=threads).v
