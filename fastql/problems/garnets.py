"""Random models."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._util import checks
from ..kernels.arrays import Ints
from ..models.table import MDP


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
