"""Reading a policy, and folding it into a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._util import checks
from ..kernels.arrays import Flags, Floats
from .alignment import aligned_policy
from .labels import Names, about, is_numbered, is_series, keyed, number_of
from .model import SUM_TOLERANCE, read_distributions
from .outcomes import Outcomes, positions


def _weights(policy: Any, available: Flags, names: Names, name: str) -> Floats:
    """From a dictionary or a function, which gives each state an action or actions' chances."""
    given = (
        policy.items() if isinstance(policy, Mapping) else ((s, policy(s)) for s in names.states)
    )
    weights = np.zeros(available.shape[-2:])
    for state, choice in given:
        row = weights[number_of(names.states, f"a state in {name}", state)]
        for action, p in choice.items() if isinstance(choice, Mapping) else [(choice, 1)]:
            row[number_of(names.actions, f"{name}'s action in state {state!r}", action)] = p
    has = available.any(axis=0)
    weights += has * (~weights.any(axis=1) & (has.sum(axis=1) == 1))[:, None]  # there is no choice
    if (
        wrong := ~(abs(weights.sum(axis=1) - 1) <= SUM_TOLERANCE) | (weights < 0).any(axis=1)
    ).any():
        fault = (
            "has chances that are no distribution"
            if weights[wrong.argmax()].any()
            else "has no action"
        )
        raise ValueError(f"{name} {fault} for state {names.states[wrong.argmax()]!r}")
    return weights


def is_answer(given: Any) -> bool:
    """Whether it is a solution, a result, a fit or a `QTable`."""
    return hasattr(given, "policy") and hasattr(given, "q")


def as_array(policy: Any, available: Flags, names: Names, name: str = "policy") -> Any:
    """Arrays and lists of numbers are kept as they are, so those never mean labels."""
    if is_answer(policy):
        return aligned_policy(name, policy, names, available)
    if is_series(policy := keyed(policy, names.states)) and not is_numbered(names.actions):
        policy = dict(zip(names.states, policy.sort_index(), strict=True))
    if isinstance(policy, Mapping) or callable(policy):
        return _weights(policy, available, names, name)
    if isinstance(policy, list | tuple) and policy and isinstance(policy[0], Mapping):
        return np.array([_weights(each, available, names, name) for each in policy])
    if np.asarray(policy).dtype.kind == "U":
        raise ValueError(f"{name} holds text; give labels as a dictionary from states to actions")
    return policy


def read_policy(
    available: Flags, shape: tuple[int, ...], names: Names, policy: Any, name: str = "policy"
) -> Floats:
    """Action probabilities, as (1, S, A), or as (H, S, A) if the policy varies by stage."""
    given = np.asarray(as_array(policy, available, names, name))
    by_pair = list(dict.fromkeys([shape[-2:], shape]))
    by_state = [each[:-1] for each in by_pair]
    # Where (H, S) equals (S, A), integers are actions and floats are probabilities.
    if given.shape in by_state and (given.shape not in by_pair or given.dtype.kind in "iu"):
        chosen = checks.indices(name, given, shape[-1])
        weights = (chosen[..., None] == np.arange(shape[-1])).astype(np.float64)
    elif given.shape in by_pair:
        weights = read_distributions(name, given)
    else:
        raise ValueError(
            f"{name} has shape {given.shape}; expected actions of shape "
            f"{' or '.join(map(str, by_state))}, or probabilities of shape "
            f"{' or '.join(map(str, by_pair))}"
        )
    weights = weights.reshape(-1, *shape[-2:])
    if (wrong := (weights > 0) & ~available).any():
        _, state, action = np.argwhere(wrong)[0]
        with names.in_errors():
            message = f"{name} takes action {{action}} in state {{state}}, where it is unavailable"
            raise about(ValueError, message, state, action)
    return weights


def follow(outcomes: Outcomes, weights: Floats) -> Outcomes:
    """One row a state: the mixture of its actions' outcomes, each with its own reward."""
    chosen = np.flatnonzero(weights)
    start, at = positions(outcomes.start, chosen % len(outcomes.mean_reward))
    width = np.diff(start)
    return Outcomes.from_list(
        np.repeat(chosen // weights.shape[-1], width),
        outcomes.target[at],
        outcomes.p[at] * np.repeat(weights.ravel()[chosen], width),
        outcomes.each_reward()[at],
        np.ones(weights.shape[:-1], np.bool_),
    )
