"""`QTable.update` for your own `@njit` functions. Importing this module imports Numba."""

from typing import Any

import numba

from .kernels.arrays import Floats
from .kernels.loops.greedy import best_value
from .kernels.loops.trajectory.supplied import is_valid
from .kernels.loops.trajectory.td_rules import updated

__all__ = ["update"]


@numba.njit(_nrt=True)
def _refuse(
    state: int, action: int, reward: float, next_state: int, lr: float, gamma: float
) -> None:
    raise ValueError(
        "update needs states in range, an available action, a reward within 1e300, lr in (0, 1] "
        "and gamma in [0, 1], but got (state, action, reward, next_state, lr, gamma):",
        state,
        action,
        reward,
        next_state,
        lr,
        gamma,
    )


# `_nrt=False` turns off Numba's reference counting, which would cost several times the update.
@numba.njit(nogil=True, forceinline=True, _nrt=False)
def update(
    q: Floats,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    lr: float,
    gamma: float,
) -> None:
    """Updates `q`, a C-contiguous (S, A) table such as `QTable.q`, exactly as `QTable` would."""
    n_states, n_actions = q.shape
    flat: Any = q.flat
    valid = is_valid(flat, n_states, n_actions, state, action, reward, next_state)
    if not (valid and 0 < lr <= 1 and 0 <= gamma <= 1):
        _refuse(state, action, reward, next_state, lr, gamma)
    future = 0.0 if terminated else best_value(flat, next_state * n_actions, n_actions)
    pair = state * n_actions + action
    flat[pair] = updated(flat[pair], reward, future, lr, gamma)
