"""Standard problems."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._util import checks
from .kernels.arrays import Floats, Ints
from .models.table import MDP

__all__ = ["forest", "garnet", "gridworld", "hard", "wainwright"]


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


def gridworld(
    height: int,
    width: int | None = None,
    gamma: float | None = None,
    *,
    slip: float = 0.2,
    walls: Iterable[tuple[int, int]] = (),
    horizon: int | None = None,
    terminal: ArrayLike | None = None,
    average: bool = False,
) -> MDP:
    """A walk from the top left corner to the bottom right, at a reward of -1 a step.

    State `row * width + column` has the actions up, right, down and left. With probability `slip`
    a move goes to one side instead. Edges and `walls`, given as (row, column), block it. The goal
    and the walls absorb with reward 0.
    """
    height = checks.count("height", height, 1)
    width = height if width is None else checks.count("width", width, 1)
    slip = checks.real("slip", slip, 0, 1)
    checks.fits_in_memory(
        f"a {height} x {width} grid", 1200 * height * width, "ask for a smaller one"
    )
    blocked = np.zeros((height, width), np.bool_)
    for row, column in walls:
        blocked[
            checks.indices("a wall's row", row, height),
            checks.indices("a wall's column", column, width),
        ] = True

    state, action, turn = (a.ravel() for a in np.indices((height * width, 4, 3)))
    move = (action + turn - 1) % 4
    row = np.clip(state // width + np.array([-1, 0, 1, 0])[move], 0, height - 1)
    column = np.clip(state % width + np.array([0, 1, 0, -1])[move], 0, width - 1)
    rests = blocked.ravel()[state] | (state == height * width - 1)
    following = np.where(rests | blocked[row, column], state, row * width + column)
    p = np.array([slip / 2, 1 - slip, slip / 2])[turn]
    reward = np.where(rests, 0.0, -1.0)
    return MDP.from_transitions(
        state,
        action,
        following,
        p,
        reward,
        gamma=gamma,
        horizon=horizon,
        terminal=terminal,
        average=average,
        start=0,
    )
