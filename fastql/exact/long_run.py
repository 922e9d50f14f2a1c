"""`stationary`: where a policy spends its time."""

from typing import Any

import numpy as np

from .._util.threads import Team
from ..kernels.arrays import Floats, Ints
from ..kernels.structs import TERMINAL, Rows
from ..models.model import require_model
from ..models.table import MDP, as_table, rows_of_stage
from ..models.validation import read_start
from .equations import Equations
from .errors import SolveError
from .graph import Graph

ROUGH_DISCOUNT = 1 - 2.0**-20


def _visits(rows: Rows, team: Team, *starts: Any) -> list[Floats]:
    """The expected visits to each state before play ends, from each of these distributions."""
    n, found = len(rows.reward), []
    equations = Equations(rows, np.arange(n), 0, n, np.zeros(n + 1), team)
    for start in starts:
        found.append(np.maximum(equations.solve(start, transposed=True), 0))
        if rows.gamma == 1 and not (equations.converged and np.isfinite(found[-1]).all()):
            raise SolveError("this chain mixes too slowly for float64 to find its distribution")
    return found


def _restarting(rows: Rows, start: Floats) -> Rows:
    """With one more state, to which terminations lead, and from which play starts again."""
    n, first = len(start), np.flatnonzero(start)
    target = np.append(np.where(rows.target == TERMINAL, n, rows.target), first).astype(np.int32)
    offsets, p = np.append(rows.start, len(target)), np.append(rows.p, start[first])
    return Rows(np.arange(n + 2), offsets, target, p, np.zeros(n + 1), 1.0, -1)


def _long_run(rows: Rows, start: Floats | None, team: Team) -> Floats:
    """The long-run share of each state, from the expected visits in one regeneration cycle.

    Each recurrent class gets a hub state, and its distribution is proportional to the visits
    between two returns to the hub. Several classes are weighted by the chance of reaching each from
    `start`.
    """
    n = len(rows.reward)
    recurrent, label = Graph(rows).end_components(np.ones(n, np.bool_))
    # Returns to a rare state are too infrequent to count well, so each hub is the most visited
    # state of its class, by a rough discounted count.
    (usual,) = _visits(rows._replace(gamma=ROUGH_DISCOUNT), team, recurrent * 1.0)
    ranked = np.flatnonzero(recurrent)[np.argsort(-usual[recurrent], kind="stable")]
    hubs: Ints = ranked[np.unique(label[ranked], return_index=True)[1]]
    if len(hubs) > 1 and start is None:
        raise ValueError(
            "under this policy, where play settles depends on where it starts; give start="
        )
    is_hub = np.zeros(n, np.bool_)
    is_hub[hubs] = True
    returns = is_hub[rows.target]
    cut = rows._replace(target=np.where(returns, np.int32(TERMINAL), rows.target))
    cycle, *onset = _visits(cut, team, is_hub * 1.0, *[start] * (len(hubs) > 1))
    share = cycle * recurrent / np.maximum(np.bincount(label, cycle * recurrent), 1)[label]
    if onset:
        flow = np.repeat(onset[0], np.diff(rows.start)) * rows.p
        share *= np.bincount(label[rows.target[returns]], flow[returns], n)[label]
    return np.asarray(share)


def stationary(mdp: MDP, policy: Any, *, start: Any = None) -> Floats:
    """The share of its steps that a policy spends in each state, in the long run.

    An episode that terminates is followed by a new one. The discount plays no part.

    Args:
        policy: As for `MDP.with_policy`.
        start: A state or a distribution, in place of the model's. One is needed if the model
            terminates, or if the policy can settle in several sets of states.
    """
    require_model(mdp)
    if as_table(mdp).horizon:
        raise ValueError(
            "a model with a horizon has no long run; simulate it, or leave the horizon out"
        )
    chain, n = mdp.with_policy(policy), mdp.n_states
    first = mdp.start if start is None else read_start(start, mdp.names)
    rows, team = rows_of_stage(chain)._replace(gamma=1.0), Team(1)
    if chain.outcomes.terminates:
        if first is None:
            raise ValueError("this model terminates, so give start= to say where play begins again")
        rows, first = _restarting(rows, first), np.append(first, 0.0)
    share = team.run(lambda: _long_run(rows, first, team), len(rows.p))
    # The added restart state is not a real step, so its share goes to the rest of its component.
    if len(share) > n:
        own = Graph(rows).components().label[1:]
        again = own == own[n]
        share[again] *= share[again].sum() / (share[again].sum() - share[n] or 1)
    return np.asarray(share[:n] / share[:n].sum())
