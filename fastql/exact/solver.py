"""`solve`: the choice of a method for each criterion, and backward induction."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import kernels
from .._util import checks
from .._util.threads import Team
from ..kernels.arrays import Floats
from ..models.criterion import Kind
from ..models.labelled import by_state
from ..models.model import require_model
from ..models.table import MDP, as_table
from ..results import Solution, greedy
from .average import average_optimum
from .bellman import Bellman, rows_of_stage
from .errors import SolveError
from .optimum import in_ordinary_units, optimum, sharp_optimum

METHODS = ("auto", "value_iteration", "policy_iteration", "modified_policy_iteration")
DEFAULT_TOLERANCE = 1e-8
ONLY_METHOD = {
    Kind.HORIZON: ("a finite horizon", "value_iteration"),
    Kind.TOTAL: ("gamma = 1", "policy_iteration"),
    Kind.AVERAGE: ("average reward", "policy_iteration"),
}


def backward_induction(mdp: MDP, bellman: Bellman) -> Solution:
    checks.fits_in_memory(f"a {mdp.shape} table", 24 * math.prod(mdp.shape), "shorten the horizon")
    bellman.values[:] = mdp.criterion.final_values(mdp.n_states)
    q, bound, worst = np.empty(mdp.shape), 0.0, 0.0
    for stage in reversed(range(len(q))):
        if len(mdp.available_by_stage) > 1:
            bellman.rows = rows_of_stage(mdp, stage)
        bellman.q = q[stage].reshape(-1)
        bellman.improve()
        bellman.accept()
        bound = mdp.gamma * bound + bellman.noise
        worst = max(worst, bound)
    return Solution(q, *greedy(q), float(worst), len(q), None, mdp.names)


def aim_for(tolerance: float | None, bellman: Bellman) -> float:
    """The tolerance or its default, made smaller where all of the rewards are small."""
    tolerance = tolerance or DEFAULT_TOLERANCE
    return min(tolerance, max(tolerance, DEFAULT_TOLERANCE) * 64 * bellman.reward_size or tolerance)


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

    With `average=True` the bound is on `gain`, and the values are the bias.

    Args:
        tolerance: The largest `error_bound` to accept. The default is 1e-8, or as near to that as
            float64 allows where values are very large. At 1e-8 or less the policy is optimal even
            in states whose values are far below the tolerance.
        method: "auto", "value_iteration", "policy_iteration" or "modified_policy_iteration". A
            horizon takes only the second, and gamma = 1 and average reward only the third.
        v0: Values, or an earlier solution, to start from, for gamma < 1 and no horizon.

    Raises:
        SolveError: The values are unbounded, or float64 cannot prove the tolerance.
    """
    if tolerance is not None:
        tolerance = checks.real("tolerance", tolerance, 0, ends="()")
    sharp = tolerance is None or tolerance <= DEFAULT_TOLERANCE
    return solve_table(mdp, tolerance, sharp, method, v0, backend, threads)


def solve_table(
    mdp: MDP,
    tolerance: float | None,
    sharp: bool,
    method: str = "auto",
    v0: ArrayLike | Solution | None = None,
    backend: str = "auto",
    threads: int | None = None,
    insists: bool = True,
) -> Solution:
    """`solve`, with two more options.

    Args:
        sharp: Asks for an optimal policy, rather than one that is only greedy to the tolerance.
        insists: Whether a tolerance that float64 cannot prove is an error. Otherwise the result is
            as near to it as possible.
    """
    require_model(mdp)
    kind = as_table(mdp).criterion.kind
    if method not in METHODS:
        raise ValueError(f"method is {method!r}; choose one of {', '.join(map(repr, METHODS))}")
    if kind in ONLY_METHOD:
        name, only = ONLY_METHOD[kind]
        if method not in ("auto", only) or v0 is not None:
            raise ValueError(
                f"{name} is solved by {only.replace('_', ' ')} from its own start; "
                f"leave out {'method' if v0 is None else 'v0'}"
            )
    team = Team(threads)
    bellman = Bellman.of(mdp, kernels.for_solving(backend), team)
    if v0 is not None:
        start = read_v0(v0, mdp)
        # No value lies outside this range, and a start far beyond it would cost precision.
        best = bellman.best_rewards * mdp.effective_horizon
        bellman.values[:] = np.clip(start, min(best.min(), 0), max(best.max(), 0))

    def without_horizon() -> Solution:
        solver: Any = sharp_optimum if sharp and mdp.n_actions > 1 else optimum
        solver = partial(solver, method=method, warm=v0 is not None)
        if kind is Kind.AVERAGE:
            solver = partial(average_optimum, method=method)
        found = in_ordinary_units(solver, bellman, aim_for(tolerance, bellman))
        q, policy = found.q.reshape(mdp.shape), found.policy - bellman.rows.first[:-1]
        return Solution(
            q, greedy(q)[0], policy, float(found.bound), bellman.iterations, found.gain, mdp.names
        )

    job = partial(backward_induction, mdp, bellman) if kind is Kind.HORIZON else without_horizon
    with mdp.names.in_errors():
        solution = team.run(job, bellman.entries)
    require_within(tolerance if insists else None, solution.error_bound, solution.v)
    return solution


def read_v0(v0: ArrayLike | Solution, mdp: MDP) -> Floats:
    start, n_states = checks.finite("v0", by_state("v0", v0, mdp.names)), mdp.n_states
    if start.shape not in ((), (n_states,)):
        raise ValueError(f"v0 has shape {start.shape}; expected ({n_states},)")
    return start


def require_within(tolerance: float | None, bound: float, v: Floats) -> None:
    if tolerance is not None and not bound <= tolerance:
        raise SolveError(
            f"tolerance is {tolerance:g}, but with values up to {abs(v).max():.3g}, float64 can "
            f"prove only {bound:.2g}; raise the tolerance, or leave it out"
        )
