"""Forest management."""

import numpy as np
from numpy.typing import ArrayLike

from .._util import checks
from ..kernels.arrays import Floats, Ints
from ..models.table import MDP


def forest_arrays(n_states: int, r1: float, r2: float, p: float) -> tuple[Ints, Floats, Floats]:
    """By age, where a fire, growth and a cut lead; their probabilities; and r[s, a]."""
    following = np.zeros((n_states, 3), np.int64)
    following[:, 1] = np.arange(1, n_states + 1)
    following[-1, 1] -= 1
    r = np.zeros((n_states, 2))
    r[1:, 1] = 1
    r[-1] = r1, r2
    return following, np.array([p, 1 - p, 1.0]), r


def forest(
    n_states: int = 3,
    gamma: float | None = None,
    *,
    r1: float = 4.0,
    r2: float = 2.0,
    p: float = 0.1,
    horizon: int | None = None,
    terminal: ArrayLike | None = None,
    average: bool = False,
) -> MDP:
    """Forest management. The state is the forest's age; action 0 waits and action 1 cuts.

    A waiting forest burns down with probability `p`. The oldest pays `r1` for waiting and `r2` for
    cutting; cutting a younger one pays 1, or nothing at age 0.
    """
    n_states = checks.count("n_states", n_states, 2)
    following, chance, r = forest_arrays(n_states, r1, r2, checks.real("p", p, 0, 1))
    return MDP.from_transitions(
        np.repeat(np.arange(n_states), 3),
        np.tile([0, 0, 1], n_states),
        following.ravel(),
        np.tile(chance, n_states),
        r[:, [0, 0, 1]].ravel(),
        gamma=gamma,
        horizon=horizon,
        terminal=terminal,
        average=average,
    )
