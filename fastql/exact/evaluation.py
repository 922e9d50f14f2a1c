"""`evaluate`: the values of a given policy."""

from typing import Any

import numpy as np

from .. import kernels
from .._util import checks
from .._util.threads import Team
from ..kernels.arrays import Floats
from ..kernels.structs import TERMINAL
from ..models.model import require_model
from ..models.table import MDP
from .bellman import Bellman
from .errors import Unbounded
from .graph import Graph
from .optimum import Optimum, in_ordinary_units, optimum
from .solver import DEFAULT_TOLERANCE, require_within, solve


def _total(chain: Bellman, reward: Floats | None = None) -> Optimum:
    """The total reward of a chain with gamma = 1 whose episodes all end or come to rest."""
    bellman = chain if reward is None else chain.with_reward(reward)
    return in_ordinary_units(optimum, bellman, DEFAULT_TOLERANCE)


def _never_settles(state: int) -> Unbounded:
    return Unbounded(
        f"with gamma = 1, this policy's total reward from state {state} never settles: it goes on "
        "for ever, with gains and losses that cancel on average; use gamma < 1 or a horizon"
    )


def _signs_of_gain(chain: Bellman) -> Floats:
    """By state, the sign of the reward per step in the long run, which is 0 if that dies away."""
    graph, reward = Graph(chain.rows), chain.rows.reward
    every = np.ones(chain.n, np.bool_)
    endless, label = graph.end_components(every)

    def reaches(amount: Floats) -> Any:
        """Whether each state can get to an endless one with a positive, and a negative, amount."""
        goals = (np.flatnonzero(endless & (sign * amount > 0)) + 1 for sign in (1, -1))
        return (graph.reaches(each) for each in goals)

    rises, falls = reaches(reward)
    if not (mixed := rises & falls).any():
        return np.asarray(rises * 1.0 - falls)

    # A closed class gains what one round trip earns, over how long that takes. Every trip is made
    # to end at the first state of its class.
    first = np.flatnonzero(endless)[np.unique(label[endless], return_index=True)[1]]
    returns = np.isin(chain.rows.target, first)
    rows = chain.rows._replace(target=np.where(returns, np.int32(TERMINAL), chain.rows.target))
    trips = Bellman(
        rows._replace(full=-1), chain.kind, chain.widest, True, chain.kernels, chain.team
    )
    earned, length = _total(trips, reward * endless), _total(trips, endless.astype(np.float64))
    if (balanced := mixed[first] & (abs(earned.q[first]) <= earned.bound)).any():
        raise _never_settles(first[balanced.argmax()])
    gain = np.zeros(chain.n)
    gain[first] = earned.q[first] / length.q[first]
    rises, falls = reaches(np.where(mixed, gain, reward))

    # A state that can end in classes of either sign has the mean of their gains.
    on_return = np.empty(chain.n)
    chain.kernels.row_totals(rows.start, rows.p * gain[chain.rows.target] * returns, on_return)
    mean = _total(trips, on_return)
    doubt = mean.bound + earned.bound + length.bound * abs(gain).max()
    if (balanced := rises & falls & (abs(mean.q) <= doubt)).any():
        raise _never_settles(int(balanced.argmax()))
    return np.where(rises & falls, np.sign(mean.q), rises * 1.0 - falls)


def _values(chain: MDP, tolerance: float | None, backend: str, threads: int | None) -> Floats:
    try:
        return solve(chain, tolerance, backend=backend, threads=threads).v
    except Unbounded:
        pass
    with Team(threads) as team:
        bellman = Bellman.of(chain, kernels.load(backend), team)
        signs = _signs_of_gain(bellman)
        v = np.where(signs > 0, np.inf, -np.inf)
        if len(finite := np.flatnonzero(signs == 0)):
            v[finite], _, bound = _total(bellman.restricted(finite, np.zeros(len(v))))
            require_within(tolerance, bound, v[finite])
    return v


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
    mdp = mdp.as_table()
    if hasattr(policy, "policy") and hasattr(policy, "q"):
        given = np.asarray(policy.policy)
        replicated = given.ndim == len(mdp.shape)
    else:
        given = np.asarray(policy)
        replicated = _is_replicated(mdp, given)
    if not replicated:
        return _values(mdp.with_policy(given), tolerance, backend, threads)
    checks.count("the number of policies", len(given), 1)
    known: dict[bytes, Floats] = {}  # replicates often agree
    for each in given:
        if each.tobytes() not in known:
            known[each.tobytes()] = _values(mdp.with_policy(each), tolerance, backend, threads)
    return np.array([known[each.tobytes()] for each in given])
