"""Reading lists of transitions, and QuantEcon's models."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks as checks
from ..kernels.arrays import Flags
from ..kernels.structs import TERMINAL
from .base import MAX_STATES, read_available, require_actions
from .outcomes import Outcomes, starts


def read_transitions(
    state: ArrayLike,
    action: ArrayLike,
    next_state: ArrayLike,
    probability: ArrayLike,
    reward: ArrayLike,
    terminated: ArrayLike | None,
    n_states: int | None,
    n_actions: int | None,
) -> tuple[Outcomes, Flags]:
    states = MAX_STATES if n_states is None else checks.count("n_states", n_states, 1)
    actions = MAX_STATES if n_actions is None else checks.count("n_actions", n_actions, 1)
    columns: dict[str, Any] = {
        "state": checks.indices("state", state, states),
        "action": checks.indices("action", action, actions),
        "next_state": checks.indices("next_state", next_state, states),
        "probability": checks.finite("probability", probability),
        "reward": checks.floats("reward", reward),
        "terminated": checks.flags("terminated", False if terminated is None else terminated),
    }
    s, a, following, p, r, ends = checks.columns(columns)
    if not len(s):
        raise ValueError("there are no transitions; a model needs at least one")
    if p.min() < 0:
        raise ValueError(f"probability[{p.argmin()}] is {p.min()}; it must lie in [0, 1]")
    states = n_states or int(max(s.max(), following.max())) + 1
    actions = n_actions or int(a.max()) + 1
    available = read_available(None, int(states), int(actions))
    row = s * available.shape[1] + a
    listed = np.zeros(available.size, np.bool_)
    listed[row] = True
    available &= listed.reshape(available.shape)
    if not np.isfinite(r).all():
        available.flat[row[r == -np.inf]] = False
        checks.finite("reward", np.where(available.ravel()[row] & (p > 0), r, 0.0))

    # A state that is only ever entered as an episode ends needs no rows of its own: it is worth 0.
    final = np.zeros(len(available), np.bool_)
    final[following[ends]] = True
    if final.any():
        final[s] = final[following[~ends & (p > 0)]] = False
        available[final, 0] = True
        following = np.where(ends, TERMINAL, following)
        extra = np.flatnonzero(final) * available.shape[1]
        row, following, p, r = (
            np.append(column, np.broadcast_to(filler, len(extra)))
            for column, filler in [(row, extra), (following, TERMINAL), (p, 1.0), (r, 0.0)]
        )
    require_actions(available)
    return Outcomes.from_list(row, following, p, r, available), available


def read_quantecon(ddp: Any) -> tuple[Any, Any]:
    """P and r, from either form of a `DiscreteDP`."""
    if not all(hasattr(ddp, name) for name in ("R", "Q", "beta", "s_indices", "a_indices")):
        raise TypeError(f"expected a quantecon.markov.DiscreteDP, not {type(ddp).__name__}")
    if ddp.s_indices is None:
        return ddp.Q, ddp.R
    from scipy import sparse

    n_states = ddp.Q.shape[1]
    state = checks.indices("s_indices", ddp.s_indices, n_states)
    action = checks.indices("a_indices", ddp.a_indices, MAX_STATES)
    r = np.where(read_available(None, n_states, int(action.max()) + 1), -np.inf, 0.0)
    row = state * r.shape[1] + action
    listed = sparse.csr_array(ddp.Q)
    if not (row[1:] > row[:-1]).all():
        order = np.argsort(row)
        listed = listed[order]
        if (twice := np.diff(row[order]) == 0).any():
            at = order[twice.argmax()]
            raise ValueError(f"state {state[at]}, action {action[at]} is listed twice")
    r.flat[row] = ddp.R
    width = np.zeros(r.size, np.int64)
    width[np.sort(row)] = np.diff(listed.indptr)
    start = starts(width).astype(listed.indptr.dtype)
    return sparse.csr_array((listed.data, listed.indices, start), (r.size, n_states)), r
