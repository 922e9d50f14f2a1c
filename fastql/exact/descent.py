"""The search for optimal values, one strongly connected component after another."""

from typing import Any, NamedTuple

import numpy as np

from .. import kernels
from .._util.threads import Team
from ..kernels import structs
from ..kernels.arrays import NO_INTS, Floats, Ints
from ..kernels.structs import Descent, Rows
from .bellman import EPS
from .equations import Equations
from .ordering import Ordered

LARGEST = 1e300
PAUSE = 3e7  # the work between two chances to answer Ctrl-C


class Found(NamedTuple):
    v: Floats  # by node
    policy: Ints
    sweeps: int  # the most improving sweeps that any one component took
    cycle: int | None = None  # a state from which play can go on for ever at no loss
    too_large: bool = False


def _evaluate(model: Ordered, rows: Rows, plan: Descent, found: Found, team: Team) -> int | None:
    """Solves for the policy's values on the current component.

    Returns a state from which the policy goes on for ever at no loss, or None if it finds none.
    """
    progress, v = plan.progress[:][0], found.v
    component = int(progress["component"])
    lo, hi = plan.bounds[component : component + 2].tolist()
    equations = Equations(rows, found.policy, lo, hi, v, team, model.fill.get(component, 1.0))
    if progress["switches"]:  # this policy is unlikely to be the last
        equations.accuracy = 1e-5
    own = v[lo + 1 : hi + 1]
    own[:] = equations.solve(equations.b, np.where(own > -np.inf, own, 0.0))
    model.fill[component] = equations.fill
    # If Krylov iteration was needed, the price must not fall, or the kernel would retry
    # elimination.
    least = 0 if equations.complete else progress["price"]
    progress["price"] = max(equations.work, least)
    progress["exact"] = equations.complete or len(equations.endless) > 0
    cycle = equations.cycle_at_no_loss()
    return None if cycle is None else lo + cycle


def descend(
    model: Ordered,
    reward: Floats,
    team: Team,
    method: str,
    goal: float,
    relative: float = 0.0,
    ceiling: float = LARGEST,
    v0: Floats | None = None,
    policy: Ints | None = None,
) -> Found:
    """Values that a backup changes by at most `goal` plus `relative` times their size.

    Rounding may prevent that. The search gives up once an absolute value exceeds `ceiling`.
    `v0` is by node, and is overwritten.
    """
    rows, bounds = model.rows._replace(reward=reward), model.bounds
    v = np.zeros(len(rows.first)) if v0 is None else v0
    found = Found(v, (rows.first[:-1] if policy is None else policy).copy(), 0)
    evaluates = method in ("auto", "policy_iteration")
    patience = 4 if evaluates else 50 + 20 / (1 - rows.gamma)
    follows = method in ("auto", "modified_policy_iteration")
    progress, relative = structs.Progress.zeros(1), max(relative, 16 * EPS)
    settings: Any = goal, relative, ceiling, float(patience), v0 is not None, follows, evaluates
    plan = Descent(
        bounds,
        model.first_price,
        model.boost,
        NO_INTS,
        *model.scratch,
        progress,
        *settings,
    )
    while True:
        team.check()
        status = kernels.nearest().descend(rows, plan, model.workspace, v, found.policy, PAUSE)
        if status == structs.EVALUATE:
            if (cycle := _evaluate(model, rows, plan, found, team)) is not None:
                return found._replace(cycle=cycle)
        elif status == structs.TRAPPED:
            plan = plan._replace(way_out=model.way_out)
        elif status != structs.PAUSED:
            break
    return found._replace(
        sweeps=max(1, int(progress["most_sweeps"][0])),
        cycle=int(progress["cycling"][0]) if status == structs.CYCLE else None,
        too_large=status == structs.TOO_LARGE,
    )
