"""`solve`: the choice of a method for each criterion."""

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
from ..results import Solution
from .average import average_optimum
from .bellman import Bellman
from .dead_ends import around_dead_ends, doomed_pairs
from .errors import SolveError, Stranded
from .horizon import backward_induction
from .optimum import in_ordinary_units, optimum, sharp_optimum

METHODS = ("auto", "value_iteration", "policy_iteration", "modified_policy_iteration")
DEFAULT_TOLERANCE = 1e-8
ONLY_METHOD = {
    Kind.HORIZON: ("a finite horizon", "value_iteration"),
    Kind.TOTAL: ("gamma = 1", "policy_iteration"),
    Kind.AVERAGE: ("average reward", "policy_iteration"),
}


def aim_for(tolerance: float | None, bellman: Bellman) -> float:
    """The tolerance or its default, made smaller where all of the rewards are small."""
    tolerance = float(tolerance or DEFAULT_TOLERANCE)
    return min(tolerance, max(tolerance, DEFAULT_TOLERANCE) * 64 * bellman.reward_size or tolerance)


def solve(
    mdp: MDP,
    tolerance: float | None = None,
    *,
    temperature: float = 0.0,
    method: str = "auto",
    v0: ArrayLike | Solution | None = None,
    backend: str = "auto",
    threads: int | None = None,
) -> Solution:
    """The optimal values and a policy that earns them, with a proven `error_bound`.

    With `average=True` the bound is on `gain`, and the values are the bias. With gamma = 1,
    a state from which every policy risks endless loss is worth -inf.

    Args:
        tolerance: The largest `error_bound` to accept. The default is 1e-8, or as near to that as
            float64 allows where values are very large. At 1e-8 or less the policy is optimal even
            in states whose values are far below the tolerance.
        temperature: Adds this times the policy's entropy to each reward, which is logit choice.
            `v` and `q` are then the soft values. It needs gamma < 1 or a horizon.
        method: "auto", "value_iteration", "policy_iteration" or "modified_policy_iteration". A
            horizon takes only the second, and gamma = 1 and average reward only the third.
        v0: Values, or an earlier solution, to start from, for gamma < 1 and no horizon.

    Raises:
        SolveError: The values are unbounded, or float64 cannot prove the tolerance.
    """
    if tolerance is not None:
        tolerance = checks.real("tolerance", tolerance, 0, ends="()")
    temperature = checks.real("temperature", temperature, 0)
    options = tolerance, temperature, method, v0, backend, threads
    try:
        return solve_table(mdp, *options)
    except Stranded:
        bellman = Bellman.of(mdp, kernels.nearest(), team := Team(threads))
        with mdp.names.in_errors():
            doomed = team.run(partial(doomed_pairs, bellman), bellman.entries)
        if doomed.sum() == mdp.n_pairs:  # there is no answer, and probably a mistake
            raise
    return around_dead_ends(mdp, doomed, lambda safe: solve_table(safe, *options))


def solve_table(
    mdp: MDP,
    tolerance: float | None = None,
    temperature: float = 0.0,
    method: str = "auto",
    v0: ArrayLike | Solution | None = None,
    backend: str = "auto",
    threads: int | None = None,
    insists: bool = True,
) -> Solution:
    """`solve`, except that a dead end raises `Stranded`.

    Args:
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
    if temperature:
        _require_soft(kind, method)
        bellman.mix(temperature=temperature)
    if v0 is not None:
        # No value is larger than this, and a start far beyond it would cost precision.
        most = bellman.reward_size + temperature * math.log(mdp.n_actions)
        most *= mdp.effective_horizon
        np.minimum(np.maximum(read_v0(v0, mdp), -most), most, out=bellman.values)

    def without_horizon() -> Solution:
        # An optimal policy takes more work than one that is only greedy to the tolerance.
        sharp = (tolerance or 0) <= DEFAULT_TOLERANCE and mdp.n_actions > 1 and not temperature
        solver: Any = partial(
            sharp_optimum if sharp else optimum, method=method, warm=v0 is not None
        )
        if kind is Kind.AVERAGE:
            solver = partial(average_optimum, method=method)
        q, policy, v, bound, gain = in_ordinary_units(solver, bellman, aim_for(tolerance, bellman))
        return Solution(
            q.reshape(mdp.shape), v, policy - bellman.rows.first[:-1], float(bound),
            bellman.iterations, gain, mdp.names, mdp.gamma, temperature,
        )  # fmt: skip

    job = partial(backward_induction, mdp, bellman) if kind is Kind.HORIZON else without_horizon
    with mdp.names.in_errors():
        solution = team.run(job, 4 * bellman.entries)  # an elimination is a long step
    require_within(tolerance if insists else None, solution.error_bound, solution.v)
    return solution


def _require_soft(kind: Kind, method: str) -> None:
    if kind in (Kind.TOTAL, Kind.AVERAGE):
        raise ValueError(
            f"temperature needs gamma < 1 or a horizon, and this model has {ONLY_METHOD[kind][0]}; "
            "use a gamma near 1"
        )
    if kind is Kind.DISCOUNTED and method not in ("auto", "policy_iteration"):
        raise ValueError("a temperature is solved for by policy iteration; leave out method")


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
