"""Small models, as (P, R) with actions first."""

from typing import Any

import numpy as np

from ...problems import forest_arrays
from ._arguments import count, real, require


def forest(
    S: int = 3, r1: float = 4, r2: float = 2, p: float = 0.1, is_sparse: bool = False
) -> tuple[Any, Any]:
    """The model of `fastql.problems.forest`."""
    following, chance, R = forest_arrays(count("S", S, 2), r1, r2, real("p", p, 0, 1))
    S = len(R)
    if not is_sparse:
        P = np.zeros((2, S, S))
        P[[0, 0, 1], np.arange(S)[:, None], following] = chance
        return P, R
    from scipy.sparse import csr_matrix

    wait = np.tile(chance[:2], S), following[:, :2].ravel(), np.arange(0, 2 * S + 1, 2)
    cut = np.ones(S), following[:, 2].copy(), np.arange(S + 1)
    return [csr_matrix(rows, (S, S)) for rows in (wait, cut)], R


def _dense(mask: Any) -> Any:
    """The mask as a dense array. It may be a sparse matrix, or have one for each action."""
    if hasattr(mask, "toarray"):
        return mask.toarray()
    return np.array([each.toarray() if hasattr(each, "toarray") else each for each in mask])


def rand(S: int, A: int, is_sparse: bool = False, mask: Any = None) -> tuple[Any, Any]:
    """Random transitions where `mask` is not 0, each with a reward in [-1, 1).

    The draws come from NumPy's global generator, so `np.random.seed` repeats them.
    """
    S, A = count("S", S, 2), count("A", A, 2)
    if mask is not None:
        mask = _dense(mask) != 0
        require(
            mask.shape in [(S, S), (A, S, S)],
            f"mask has shape {mask.shape}; expected (S, S) or (A, S, S)",
        )
        mask = np.broadcast_to(mask, (A, S, S))
    rng = np.random.default_rng(np.random.randint(2**31, size=4))

    def one_action(action: int) -> tuple[Any, Any]:
        density = rng.random((S, 1)) / (3 if is_sparse else 1)
        possible = rng.random((S, S), np.float32) < density if mask is None else mask[action].copy()
        empty = np.flatnonzero(~possible.any(axis=1))
        possible[empty, rng.integers(S, size=len(empty))] = True
        P = (1 - rng.random((S, S))) * possible
        P /= P.sum(axis=1, keepdims=True)
        return P, rng.uniform(-1, 1, (S, S)) * possible

    if not is_sparse:
        P, R = np.empty((2, A, S, S))
        for action in range(A):
            P[action], R[action] = one_action(action)
        return P, R
    from scipy.sparse import csr_matrix

    pairs = [[csr_matrix(matrix) for matrix in one_action(action)] for action in range(A)]
    return [P for P, _ in pairs], [R for _, R in pairs]


def small() -> tuple[Any, Any]:
    """Two states and two actions."""
    return np.array([[[0.5, 0.5], [0.8, 0.2]], [[0, 1], [0.1, 0.9]]]), np.array([[5, 10], [-1, 2]])
