"""Reading lists of transitions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._util import checks
from ...kernels.arrays import Flags
from ...kernels.structs import TERMINAL
from ..model import MAX_STATES, read_available, require_actions
from ..outcomes import Outcomes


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
