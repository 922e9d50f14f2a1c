"""Reading a policy, and folding it into a table."""

import numpy as np
from numpy.typing import ArrayLike

from .._util import checks
from ..kernels.arrays import Flags, Floats
from .model import read_distributions
from .outcomes import Outcomes, positions


def read_policy(
    available: Flags, shape: tuple[int, ...], policy: ArrayLike, name: str = "policy"
) -> Floats:
    """Action probabilities, as (1, S, A), or as (H, S, A) if the policy varies by stage."""
    given = np.asarray(policy)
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
        raise ValueError(f"{name} takes action {action} in state {state}, where it is unavailable")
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
