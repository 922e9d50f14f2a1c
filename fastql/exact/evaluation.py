"""`evaluate`: the values of a given policy."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from .. import kernels
from .._util import checks
from .._util.threads import Team
from ..kernels.arrays import Floats
from ..models.labelled import is_answer
from ..models.model import require_model
from ..models.policies import as_array
from ..models.table import MDP, as_table
from .average import optimal_gain
from .bellman import EPS, Bellman
from .errors import Unbounded, unbounded
from .graph import Graph
from .optimum import in_ordinary_units, optimum
from .solver import aim_for, require_within, solve


def _never_settles(state: int) -> Unbounded:
    return unbounded(
        "with gamma = 1, this policy's total reward from state {state} never settles: it goes on "
        "for ever, with gains and losses that cancel on average; use gamma < 1 or a horizon",
        state,
    )


def _signs_of_gain(chain: Bellman) -> Floats:
    """By state, the sign of the long-run reward per step. It is 0 where the rewards die out."""
    graph, reward = Graph(chain.rows), chain.rows.reward
    endless, _ = graph.end_components(np.ones(chain.n, np.bool_))
    rises, falls = (
        graph.reaches(np.flatnonzero(endless & (sign * reward > 0)) + 1) for sign in (1, -1)
    )
    if not (mixed := rises & falls).any():
        return np.asarray(rises * 1.0 - falls)
    gain, bound = optimal_gain(chain, EPS * chain.reward_size)
    if (balanced := mixed & (abs(gain) <= bound)).any():
        raise _never_settles(int((balanced * (1 + endless)).argmax()))
    return np.where(mixed, np.sign(gain), rises * 1.0 - falls)


def _gains(chain: Bellman, tolerance: float | None) -> Floats:
    gain, bound = optimal_gain(chain, aim_for(tolerance, chain))
    require_within(tolerance, bound, gain)
    return gain


def _with_infinities(chain: Bellman, tolerance: float | None) -> Floats:
    signs = _signs_of_gain(chain)
    v = np.where(signs > 0, np.inf, -np.inf)
    if len(finite := np.flatnonzero(signs == 0)):
        part = chain.restricted(finite)
        v[finite], _, bound, _ = in_ordinary_units(optimum, part, aim_for(tolerance, part))
        require_within(tolerance, bound, v[finite])
    return v


def _values(chain: MDP, tolerance: float | None, backend: str, threads: int | None) -> Floats:
    if not chain.average:
        with suppress(Unbounded):
            return solve(chain, tolerance, backend=backend, threads=threads).v
    bellman = Bellman.of(chain, kernels.for_solving(backend), team := Team(threads))
    job = partial(_gains if chain.average else _with_infinities, bellman, tolerance)
    with chain.names.in_errors():
        return team.run(job, bellman.entries)


def _is_replicated(mdp: MDP, policy: Any) -> bool:
    """Whether the first axis of this array counts policies."""
    if policy.shape[1:] == mdp.shape:
        return True
    if policy.shape[1:] != mdp.shape[:-1]:
        return False
    if policy.shape != mdp.shape:
        return True

    # With as many replicates as states and actions, the shape is also that of probabilities.
    if policy.dtype.kind not in "iu":
        return False
    if mdp.n_actions > 1 and ((policy >= 0).all() and (policy.sum(axis=-1) == 1).all()):
        raise ValueError(
            f"policy has shape {policy.shape} and could be one policy's probabilities or the "
            "actions of several; pass probabilities as floats, or the result that holds the actions"
        )
    return bool(mdp.n_actions > 1 or not policy.any())


def evaluate(
    mdp: MDP,
    policy: Any,
    tolerance: float | None = None,
    *,
    backend: str = "auto",
    threads: int | None = None,
) -> Floats:
    """The true value of a policy in each state (and stage).

    With `average=True` it is the gain, the reward per step in the long run.
    With gamma = 1 it is -inf or inf in the states whose total reward is unbounded.
    `mdp.start_value` turns the values into the one that is expected from the start.

    Args:
        policy: Actions or probabilities, as for `MDP.with_policy`, or a solution or a result. With
            replicates in front, the values have them in front too.
        tolerance: As for `solve`.

    Raises:
        SolveError: With gamma = 1, gains and losses go on for ever and cancel on average.
    """
    require_model(mdp)
    mdp = as_table(mdp)
    if tolerance is not None:
        tolerance = checks.real("tolerance", tolerance, 0, ends="()")
    given = np.asarray(read := as_array(policy, mdp.available_by_stage, mdp.shape, mdp.names))
    if is_answer(policy):
        replicated = given.ndim == len(mdp.shape)
    else:
        replicated = read is policy and _is_replicated(mdp, given)
    if not replicated:
        return _values(mdp.with_policy(given), tolerance, backend, threads)
    checks.count("the number of policies", len(given), 1)
    known: dict[bytes, Floats] = {}  # replicates often agree
    for each in given:
        if each.tobytes() not in known:
            known[each.tobytes()] = _values(mdp.with_policy(each), tolerance, backend, threads)
    return np.array([known[each.tobytes()] for each in given])


def losses(table: MDP, policies: Any, best: Floats) -> Floats:
    """Each policy's loss in each state: how far its value falls below the optimal values `best`."""
    return np.maximum(best - evaluate(table, policies, threads=1), 0)
