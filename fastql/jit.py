"""`QTable.update` for your own `@njit` functions. Importing this module imports Numba."""

import numba

from .kernels.arrays import Floats
from .kernels.source.logged import best_value, is_valid, move_towards

__all__ = ["update"]


@numba.njit(nogil=True, forceinline=True)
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
    flat = q.flat
    if not is_valid(flat, n_states, n_actions, state, action, reward, next_state):  # type: ignore[arg-type]
        raise ValueError(
            "update needs states in range, an available action and a finite reward, but got "
            "(state, action, reward, next_state):",
            state, action, reward, next_state,
        )  # fmt: skip
    if not (0 < lr <= 1 and 0 <= gamma <= 1):
        raise ValueError("update needs lr in (0, 1] and gamma in [0, 1], but got:", lr, gamma)
    future = 0.0 if terminated else best_value(flat, next_state * n_actions, n_actions)  # type: ignore[arg-type]
    move_towards(flat, state * n_actions + action, reward, future, lr, gamma)  # type: ignore[arg-type]
