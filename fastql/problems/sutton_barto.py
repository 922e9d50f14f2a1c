"""Examples from chapter 4 of Sutton and Barto (2018)."""

from typing import Any

import numpy as np

from .._util import checks
from ..kernels.arrays import Floats
from ..models.labels import Grid
from ..models.table import MDP


def gambler(goal: int = 100, p: float = 0.4, gamma: float = 1, **criterion: Any) -> MDP:
    """Example 4.3: stake part of the capital on a coin, to reach the goal before ruin.

    The state is the capital, and the action the stake, from 1 to what the goal needs. A state's
    value is the chance of winning, which is 0 once play is over. Play starts halfway.
    """
    goal, p = checks.count("goal", goal, 2), checks.real("p", p, 0, 1)
    checks.fits_in_memory(f"a goal of {goal}", 100 * goal**2, "ask for a smaller one")
    capital = np.arange(goal + 1)[:, None]
    stakes = np.arange(goal // 2 + 1)
    state, stake = np.repeat(
        np.nonzero((stakes > 0) & (stakes <= np.minimum(capital, goal - capital))), 2, axis=1
    )
    wins = np.arange(len(state)) % 2 == 0
    following = np.where(wins, state + stake, state - stake)
    outcomes = following, np.where(wins, p, 1 - p), following == goal, following % goal == 0
    return MDP.from_transitions(state, stake, *outcomes, gamma, start=goal // 2, **criterion)


def _one_lot(cars: int, requests: float, returns: float) -> tuple[Floats, Floats]:
    """By the cars in the morning: the chances of each number at night, and the mean rented."""
    from scipy.special import gammaln, xlogy

    def capped(mean: float, most: int) -> Floats:
        """Poisson chances, with all beyond the most counted as that."""
        k = np.arange(most)
        chances = np.exp(xlogy(k, mean) - mean - gammaln(k + 1))
        return np.append(chances, max(1 - chances.sum(), 0))

    renting, returning = np.zeros((2, cars + 1, cars + 1))
    for n in range(cars + 1):
        renting[n, : n + 1], returning[n, n:] = capped(requests, n)[::-1], capped(returns, cars - n)
    return renting @ returning, np.arange(cars + 1) - renting @ np.arange(cars + 1)


def car_rental(cars: int = 20, moves: int = 5, gamma: float | None = None, **criterion: Any) -> MDP:
    """Example 4.2, Jack's car rental. The discount is 0.9, unless another criterion is given.

    The state is the cars at each of two lots. The action moves some overnight from the first to the
    second, or back if it is negative, at a cost of 2 each. Each car rented pays 10. Requests are
    Poisson with means 3 and 4, and returns with means 3 and 2. Rewards are the expected ones.
    """
    cars, moves = checks.count("cars", cars, 1), checks.count("moves", moves)
    checks.fits_in_memory(f"{cars} cars", 24 * (cars + 1) ** 4 * (2 * moves + 1), "ask for fewer")
    (first, rented_first), (second, rented_second) = _one_lot(cars, 3, 3), _one_lot(cars, 4, 2)
    one, other, moved = np.indices((cars + 1, cars + 1, 2 * moves + 1)).reshape(
        3, -1, 2 * moves + 1
    )
    moved -= moves
    available = (moved <= one) & (-moved <= other)
    one, other = np.clip(one - moved, 0, cars), np.clip(other + moved, 0, cars)
    P = (first[one][..., None] * second[other][..., None, :]).reshape(*moved.shape, -1)
    r = 10 * (rented_first[one] + rented_second[other]) - 2 * abs(moved)
    return MDP(
        P,
        r,
        0.9 if gamma is None and not any(map(criterion.get, ("horizon", "average"))) else gamma,
        available=available,
        states=Grid(first=cars + 1, second=cars + 1),
        actions=range(-moves, moves + 1),
        **criterion,
    )
