"""Learning from transitions that the user supplies, on a flat (S, A) table."""

from __future__ import annotations

from ..arrays import Flags, Floats, Ints
from ..compiler import inline, kernel
from ..primitives import INFINITY, as_float, as_int, length
from ..structs import LARGEST_REWARD
from .greedy import best_value, epsilon_greedy
from .scalar_update import bucket, updated


@inline
def is_valid(
    q: Floats, n_states: int, n_actions: int, state: int, action: int, reward: float, following: int
) -> bool:
    if state < 0 or state >= n_states or following < 0 or following >= n_states:
        return False
    if action < 0 or action >= n_actions or not -LARGEST_REWARD <= reward <= LARGEST_REWARD:
        return False
    return q[state * n_actions + action] > -INFINITY


@inline
def rate_for(rate: Floats, visits: Ints, pair: int) -> float:
    """Visits are counted under a constant rate too, since a schedule may be assigned later."""
    visits[pair] += 1
    return rate[0] if length(rate) == 1 else rate[bucket(visits[pair])]


@kernel
def update_one(
    q: Floats, visits: Ints, rate: Floats, n_states: int, n_actions: int, gamma: float,
    state: int, action: int, reward: float, following: int, ended: bool,
) -> bool:  # fmt: skip
    """False, with nothing changed, if the transition is not valid."""
    if not is_valid(q, n_states, n_actions, state, action, reward, following):
        return False
    pair = state * n_actions + action
    future = 0.0 if ended else best_value(q, following * n_actions, n_actions)
    eta = rate_for(rate, visits, pair)
    q[pair] = updated(q[pair], reward, future, eta, gamma)
    return True


@kernel
def first_invalid(
    q: Floats,
    n_states: int,
    n_actions: int,
    state: Ints,
    action: Ints,
    reward: Floats,
    following: Ints,
) -> int:
    for i in range(length(state)):
        if not is_valid(q, n_states, n_actions, state[i], action[i], reward[i], following[i]):
            return i
    return -1


@kernel
def update_many(
    q: Floats, visits: Ints, rate: Floats, n_actions: int, gamma: float,
    state: Ints, action: Ints, reward: Floats, following: Ints, ended: Flags, mask: Flags,
) -> None:  # fmt: skip
    for i in range(length(state)):
        lo = following[i] * n_actions
        future = -INFINITY
        if length(mask) == 0:
            future = best_value(q, lo, n_actions)
        else:
            for a in range(n_actions):
                value = q[lo + a] if mask[i * n_actions + a] else -INFINITY
                future = value if value > future else future
        pair = state[i] * n_actions + action[i]
        eta = rate_for(rate, visits, pair)
        q[pair] = updated(q[pair], reward[i], 0.0 if ended[i] else future, eta, gamma)


@inline
def pick(
    q: Floats, n_actions: int, state: int, mask: Flags, at: int, epsilon: float, u: float
) -> int:
    """An epsilon-greedy action from one uniform number, or -1 if none is allowed."""
    lo = state * n_actions
    best = -INFINITY
    allowed = ties = 0
    for action in range(n_actions):
        value = q[lo + action] if length(mask) == 0 or mask[at + action] else -INFINITY
        allowed += 1 if value > -INFINITY else 0
        ties = 1 if value > best else ties + (1 if value == best else 0)
        best = value if value > best else best
    explores: bool = u < epsilon
    among = allowed if explores else ties
    fraction = u / epsilon if explores else (u - epsilon) / (1.0 - epsilon)
    rank = min(among - 1, as_int(fraction * as_float(among)))
    return epsilon_greedy(q, lo, n_actions, mask, at, explores, best, rank)


@kernel
def act_one(q: Floats, n_actions: int, state: int, mask: Flags, epsilon: float, u: float) -> int:
    return pick(q, n_actions, state, mask, 0, epsilon, u)


@kernel
def act_many(
    q: Floats, n_actions: int, state: Ints, mask: Flags, epsilon: float, u: Floats, out: Ints
) -> None:
    for i in range(length(state)):
        out[i] = pick(q, n_actions, state[i], mask, i * n_actions, epsilon, u[i])
