"""Standard problems."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._util import checks
from .kernels.arrays import Flags, Floats, Ints
from .models.criterion import Criterion
from .models.labels import Grid, Names
from .models.table import MDP

__all__ = [
    "car_rental", "deep_sea", "forest", "gambler", "garnet", "gridworld", "hard", "river_swim",
    "wainwright", "windy_gridworld",
]  # fmt: skip

DIRECTIONS = "up", "right", "down", "left"
DOWN, RIGHT = np.array([-1, 0, 1, 0]), np.array([0, 1, 0, -1])


def _stay(gamma: float, least: float) -> float:
    gamma = checks.real("gamma", gamma, least, 1, "[)")
    return (4 * gamma - 1) / (3 * gamma)


def hard(gamma: float) -> MDP:
    """The hard instance of Li et al. (2021), equation 26, for gamma >= 3/4.

    State 0 absorbs with reward 0, and state 3 with reward 1. States 1 and 2 pay 1, and stay with
    probability (4 gamma - 1) / (3 gamma) or else fall to state 0. They differ only in that state 1
    has that action twice, which is what makes Q-learning over-estimate it.
    V* = (0, 3/4, 3/4, 1) / (1 - gamma).
    """
    p = _stay(gamma, 0.75)
    P = np.zeros((4, 2, 4))
    P[0, 0, 0] = P[3, 0, 3] = 1
    P[1, :, 1] = P[2, 0, 2] = p
    P[1, :, 0] = P[2, 0, 0] = 1 - p
    return MDP(P, [0, 1, 1, 1], gamma, available=P.any(axis=2))


def wainwright(gamma: float) -> MDP:
    """The five-state instance of Wainwright (2019), for gamma >= 1/4.

    State 0's actions lead to states 1 and 2. Under either action, these pay 1 and stay as in
    `hard`, or else fall to states 3 and 4, which absorb with reward 0.
    """
    p = _stay(gamma, 0.25)
    P = np.zeros((5, 2, 5))
    P[0, 0, 1] = P[0, 1, 2] = P[3, :, 3] = P[4, :, 4] = 1
    P[1, :, 1] = P[2, :, 2] = p
    P[1, :, 3] = P[2, :, 4] = 1 - p
    return MDP(P, [0, 1, 1, 0, 0], gamma)


def _subsets(rng: np.random.Generator, rows: int, n: int, k: int) -> Ints:
    """Sorted uniform k-subsets of range(n)."""
    if 4 * k > n:
        return np.sort(rng.random((rows, n)).argpartition(k - 1, axis=1)[:, :k], axis=1)
    chosen = np.sort(rng.integers(n, size=(rows, k)), axis=1)
    todo = np.arange(rows)
    while len(todo):
        part = chosen[todo]
        repeated = part[:, 1:] == part[:, :-1]
        part[:, 1:][repeated] = rng.integers(n, size=repeated.sum())
        todo = todo[again := repeated.any(axis=1)]
        chosen[todo] = np.sort(part[again], axis=1)
    return chosen


def garnet(
    n_states: int,
    n_actions: int,
    branching: int,
    gamma: float | None = None,
    *,
    horizon: int | None = None,
    terminal: ArrayLike | None = None,
    average: bool = False,
    rng: Any = None,
) -> MDP:
    """A random MDP: each pair has `branching` distinct successors, chosen uniformly.

    Probabilities are uniform on the simplex, and rewards uniform on [0, 1).
    """
    from scipy import sparse

    n_states = checks.count("n_states", n_states, 1)
    pairs = n_states * checks.count("n_actions", n_actions, 1)
    branching = checks.count("branching", branching, 1)
    if branching > n_states:
        raise ValueError(f"branching is {branching}; it cannot exceed n_states, {n_states}")
    checks.fits_in_memory(
        f"{pairs * branching:,} transitions", 48 * pairs * branching, "ask for fewer"
    )
    rng = np.random.default_rng(rng)
    target = _subsets(rng, pairs, n_states, branching).ravel()
    p = rng.dirichlet(np.ones(branching), pairs).ravel()
    P = sparse.csr_array((p, target, np.arange(pairs + 1) * branching), shape=(pairs, n_states))
    return MDP(
        P,
        rng.random(pairs).reshape(n_states, -1),
        gamma,
        horizon=horizon,
        terminal=terminal,
        average=average,
    )


def forest_arrays(n_states: int, r1: float, r2: float, p: float) -> tuple[Ints, Floats, Floats]:
    """The forest's next ages, their probabilities, and the rewards r[s, a].

    The first two have an entry for each outcome: a fire, a year of growth, and a cut.
    """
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


def _read_map(text: str | Iterable[str]) -> tuple[Flags, Flags, Flags]:
    """The walls, the starts and the goals."""
    given = text.splitlines() if isinstance(text, str) else text
    lines = [list("".join(line.split())) for line in given if line.strip()]
    if len(set(map(len, lines))) != 1:
        raise ValueError(
            f"the map's rows have {[*map(len, lines)]} cells; make them equal, with . if open"
        )
    cells = np.array(lines)
    if not (known := np.isin(cells, list("#.SG"))).all():
        raise ValueError(
            f"{checks.place('map', known.argmin(), cells.shape)} is "
            f"{cells.flat[known.argmin()]!s}; "
            "use # for a wall, . for an open cell, S for a start and G for a goal"
        )
    if "G" not in cells:
        raise ValueError("the map has no goal; mark one with G")
    return cells == "#", cells == "S" if "S" in cells else cells == ".", cells == "G"


def _open_field(height: int, width: int | None) -> tuple[Flags, Flags, Flags]:
    height = checks.count("height", height, 1)
    width = height if width is None else checks.count("width", width, 1)
    checks.fits_in_memory(
        f"a {height} x {width} grid", 1200 * height * width, "ask for a smaller one"
    )
    blocked, first, goal = np.zeros((3, height, width), np.bool_)
    first[0, 0] = goal[-1, -1] = True
    return blocked, first, goal


def gridworld(
    height: int | str | Iterable[str],
    width: int | None = None,
    gamma: float | None = None,
    *,
    slip: float = 0.2,
    walls: Iterable[tuple[int, int]] = (),
    horizon: int | None = None,
    terminal: Any = None,
    average: bool = False,
) -> MDP:
    """A walk from the top left corner to the bottom right, at a reward of -1 a step.

    State `row * width + column` has the actions up, right, down and left. With probability `slip`
    a move goes to one side instead. Edges and `walls`, given as (row, column), block it. The goal
    and the walls absorb with reward 0.

    In place of the sizes, give a map in text: `#` is a wall, `.` an open cell, `S` a start and `G`
    a goal. States are then labelled (row, column), and actions by their names. Without a
    horizon or `average`, reaching a goal terminates.
    """
    drawn: Any = height
    names = None
    if isinstance(height, str | list | tuple):
        if width is not None:
            raise ValueError(
                f"a map has its own width, so leave out {width}; give a discount as gamma="
            )
        blocked, first, goal = _read_map(height)
        names = Names.read(None, None, Grid(row=len(goal), column=len(goal.T)), DIRECTIONS)
    else:
        blocked, first, goal = _open_field(drawn, width)
    (rows, columns), slip = goal.shape, checks.real("slip", slip, 0, 1)
    for row, column in walls:
        blocked[
            checks.indices("a wall's row", row, rows),
            checks.indices("a wall's column", column, columns),
        ] = True

    state, action, turn = (a.ravel() for a in np.indices((goal.size, 4, 3)))
    move = (action + turn - 1) % 4
    row = np.clip(state // columns + DOWN[move], 0, rows - 1)
    column = np.clip(state % columns + RIGHT[move], 0, columns - 1)
    rests = (blocked | goal).ravel()[state]
    following = np.where(rests | blocked[row, column], state, row * columns + column)
    p = np.array([slip / 2, 1 - slip, slip / 2])[turn]
    reward, start = np.where(rests, 0.0, -1.0), (first if first.any() else goal).ravel()
    ends = goal.ravel()[following] & bool(names and not (horizon or average))
    table = MDP.from_transitions(state, action, following, p, reward, ends)
    criterion = Criterion.read(gamma, horizon, terminal, average)
    return MDP.from_outcomes(table.outcomes, table.available, criterion, start / start.sum(), names)


def windy_gridworld(gamma: float = 1, **criterion: Any) -> MDP:
    """Example 6.5 of Sutton and Barto (2018): reach (3, 7) from (3, 0), at -1 a step.

    In the middle columns a wind adds one or two cells upwards to each move. The best path has 15
    steps. `horizon` and `terminal` are as for `MDP`.
    """
    wind = 0, 0, 0, 1, 1, 1, 2, 2, 1, 0

    def outcomes(cell: tuple[int, int], action: str) -> Any:
        (row, column), move = cell, DIRECTIONS.index(action)
        following = (
            min(max(row + DOWN[move] - wind[column], 0), 6),
            min(max(column + RIGHT[move], 0), 9),
        )
        return [(1, following, -(cell != (3, 7)), (3, 7) in (cell, following))]

    return MDP.from_function(
        outcomes, (3, 0), DIRECTIONS, gamma, states=Grid(row=7, column=10), **criterion
    )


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


def gambler(goal: int = 100, p: float = 0.4, gamma: float = 1, **criterion: Any) -> MDP:
    """Example 4.3 of Sutton and Barto (2018): bet on coin flips, to reach the goal before ruin.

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
    """One lot's transition matrix from morning to night, and the mean number of cars rented.

    Both are indexed by the number of cars in the morning.
    """
    from scipy.special import gammaln, xlogy

    def capped(mean: float, most: int) -> Floats:
        """Poisson probabilities of 0 to `most`, where `most` also takes the whole upper tail."""
        k = np.arange(most)
        chances = np.exp(xlogy(k, mean) - mean - gammaln(k + 1))
        return np.append(chances, max(1 - chances.sum(), 0))

    renting, returning = np.zeros((2, cars + 1, cars + 1))
    for n in range(cars + 1):
        renting[n, : n + 1], returning[n, n:] = capped(requests, n)[::-1], capped(returns, cars - n)
    return renting @ returning, np.arange(cars + 1) - renting @ np.arange(cars + 1)


def car_rental(cars: int = 20, moves: int = 5, gamma: float | None = None, **criterion: Any) -> MDP:
    """Example 4.2 of Sutton and Barto (2018): Jack's car rental.

    The state is the cars at each of two lots. The action moves some overnight from the first to the
    second, or back if it is negative, at a cost of 2 each. Each car rented pays 10. Requests are
    Poisson with means 3 and 4, and returns with means 3 and 2. Rewards are the expected ones.
    The discount is 0.9, unless another criterion is given.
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
