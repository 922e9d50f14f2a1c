"""`evaluate`: the values of a given policy."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from .. import kernels
from .._util import checks
from .._util.threads import Team
from ..kernels.arrays import Floats
from ..models.criterion import Kind
from ..models.labelled import is_answer
from ..models.model import require_model
from ..models.policies import as_array, as_chances, read_choices
from ..models.table import MDP, as_table, with_rests_as_ends
from .average import optimal_gain
from .bellman import EPS, Bellman
from .discounted import DENSE
from .errors import Unbounded, unbounded
from .graph import Graph
from .horizon import staged_values
from .optimum import in_ordinary_units, optimum, ordinary_unit
from .solver import aim_for, require_within, solve_table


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
        _, _, v[finite], bound, _ = in_ordinary_units(optimum, part, aim_for(tolerance, part))
        require_within(tolerance, bound, v[finite])
    return v


def _ending_values(bellman: Bellman) -> tuple[Floats, float]:
    """With gamma = 1, a small model's values under its mixture, and their bound, which may be inf.

    The error is at most the residual times the length of an episode, which is found the same way.
    """
    length = bellman.with_reward(np.ones(len(bellman.q)))
    if not (bellman.evaluate_densely() and length.evaluate_densely()):
        return bellman.values, math.inf
    for each in bellman, length:
        each.improve()
    least = 1 - length.high - length.noise  # each step shortens what is left by this much
    residual = max(bellman.high, -bellman.low) + bellman.noise
    return bellman.values, residual * length.size / least if least > 0.5 else math.inf


def _small_values(mdp: MDP, bellman: Bellman, choices: Any, tolerance: float | None) -> Any:
    """The values without building the policy's chain, or None if that is needed after all."""
    bellman.mix(as_chances(choices, mdp.n_actions).ravel())
    bellman.scale = mdp.outcomes.largest_reward
    if ordinary_unit(bellman) != 1:
        return None
    aim = aim_for(tolerance, bellman)
    if bellman.kind is Kind.TOTAL:
        v, bound = _ending_values(bellman)
    else:
        _, _, v, bound, _ = optimum(bellman, aim)
    return v if bound <= aim else None


def _values(
    mdp: MDP, given: Any, tolerance: float | None, backend: str, threads: int | None
) -> Floats:
    choices = read_choices(mdp.available_by_stage, mdp.shape, mdp.names, given)
    team, loops, kind = Team(threads), kernels.for_solving(backend), mdp.criterion.kind
    if kind is Kind.HORIZON:
        bellman = Bellman.of(mdp, loops, team)
        v, bound = team.run(partial(staged_values, mdp, bellman, choices), bellman.entries)
        require_within(tolerance, bound, v)
        return v
    if mdp.n_states <= DENSE and kind is not Kind.AVERAGE:
        table = with_rests_as_ends(mdp) if kind is Kind.TOTAL else mdp
        with team:
            v = _small_values(table, Bellman.of(table, loops, team), choices, tolerance)
        if v is not None:
            return v
    chain = mdp.with_policy(choices[0])
    if not chain.average:
        with suppress(Unbounded):
            return solve_table(chain, tolerance, backend=backend, threads=threads).v
    bellman = Bellman.of(chain, loops, team)
    job = partial(_gains if chain.average else _with_infinities, bellman, tolerance)
    with chain.names.in_errors():
        return team.run(job, bellman.entries)


def _is_replicated(mdp: MDP, policy: Any) -> bool:
    """Whether the first axis of this array counts policies."""
    if policy.shape[1:] == mdp.shape:
        return True
    if policy.shape[1:] != mdp.shape[:-1]:
        return False
    if policy.shape != mdp.shape:  # fractions would be probabilities of the wrong shape
        return policy.dtype.kind != "f" or not (policy % 1 > 0).any()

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
        replicated = given.ndim == len(mdp.shape) and given.dtype.kind != "f"
    else:
        replicated = read is policy and _is_replicated(mdp, given)
    if not replicated:
        return _values(mdp, given, tolerance, backend, threads)
    checks.count("the number of policies", len(given), 1)
    known: dict[bytes, Floats] = {}  # replicates often agree
    for each in given:
        if each.tobytes() not in known:
            known[each.tobytes()] = _values(mdp, each, tolerance, backend, threads)
    return np.array([known[each.tobytes()] for each in given])


def losses(table: MDP, policies: Any, best: Floats) -> Floats:
    """Each policy's loss in each state: how far its value falls below the optimal values `best`."""
    v = evaluate(table, policies, threads=1)
    return np.subtract(best, v, out=np.zeros(v.shape), where=best > v)
