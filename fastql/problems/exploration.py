"""Problems in which acting at random almost never finds the best reward."""

from typing import Any

import numpy as np

from .._util import checks
from ..models.labels import Grid
from ..models.table import MDP


def river_swim(n_states: int = 6, gamma: float | None = None, **criterion: Any) -> MDP:
    """RiverSwim, in the form of Osband, Russo and Van Roy (2013). Play starts in state 0.

    Action 0 drifts left, and pays 0.005 at that bank. Action 1 swims right against the current,
    gaining a state with probability 0.35 and losing one with 0.05; at the far bank it pays 1.
    """
    last = checks.count("n_states", n_states, 2) - 1

    def outcomes(state: int, action: int) -> Any:
        if action == 0:
            return [(1, max(state - 1, 0), 0.005 * (state == 0))]
        if state == 0:
            return [(0.4, 0, 0), (0.6, 1, 0)]
        if state == last:
            return [(0.6, state, 1), (0.4, state - 1, 1)]
        return [(0.05, state - 1, 0), (0.6, state, 0), (0.35, state + 1, 0)]

    return MDP.from_function(outcomes, 0, 2, gamma, states=last + 1, **criterion)


def deep_sea(size: int = 10, gamma: float = 1, *, rng: Any = 0) -> MDP:
    """DeepSea, of Osband et al. (2020). The best return is 0.99.

    A diver sinks one row a step from (0, 0), and goes left or right. Going right costs 0.01 / size,
    and going right every time finds a treasure of 1. Which of the two actions goes right is drawn
    for each cell from `rng`, so that no fixed preference finds it.
    """
    size = checks.count("size", size, 1)
    cells = Grid(row=size, column=size)
    goes_right = np.random.default_rng(rng).integers(2, size=cells.shape).tolist()

    def outcomes(cell: tuple[int, int], action: int) -> Any:
        row, column = cell
        right = action == goes_right[row][column]
        following = row + 1, min(max(column + (1 if right else -1), 0), size - 1)
        return [
            (1, following, right * ((row == column == size - 1) - 0.01 / size), row == size - 1)
        ]

    return MDP.from_function(outcomes, (0, 0), 2, gamma, states=cells)
