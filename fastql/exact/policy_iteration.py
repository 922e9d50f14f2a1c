"""Policy iteration, with SciPy solving the linear systems."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..kernels.arrays import Floats
from .bellman import Bellman, SolveError


def solve_linear(b: Bellman, residual: Floats, transposed: bool = False) -> Any:
    """Solves (I - gamma P) x = residual, where P is the policy's matrix or its transpose.

    Krylov iteration is quick where the chain mixes well, which is just where factorising fills in.
    Where it fails, the chain is close to a line or a plane, and factorising is cheap.
    """
    from scipy import sparse
    from scipy.sparse import linalg

    P = b.rows.gamma * b.matrix(b.policy)[:, 1:]
    P = P.T.tocsr() if transposed else P
    if b.n <= 200 or (P.nnz > b.n * b.n / 4 and not b.krylov):
        return np.linalg.solve(np.eye(b.n) - P.toarray(), residual)
    system = sparse.eye_array(b.n, format="csr") - P
    if b.krylov:
        scale = abs(residual).max() or 1.0  # SciPy's tests for breakdown are absolute
        with np.errstate(all="ignore"):
            most = 60 + math.isqrt(b.n) // 2
            correction, _ = linalg.bicgstab(system, residual / scale, rtol=1e-10, maxiter=most)
            if abs(system @ correction - residual / scale).max() < 1e-5:
                return correction * scale
        b.krylov = False
    # The system is diagonally dominant, so it needs no pivoting.
    return linalg.splu(system.T.tocsc(), diag_pivot_thresh=0.0).solve(residual, "T")


def _banded_correction(b: Bellman, residual: Floats) -> Any:
    from scipy.linalg import solve_banded

    band = np.zeros((2 * b.bandwidth + 1, b.n))
    b.kernels.fill_band(b.rows, b.policy, b.bandwidth, band)
    return solve_banded((b.bandwidth,) * 2, band, residual, check_finite=False)


def evaluate_policy(b: Bellman) -> None:
    """Moves `b.v` to the value of `b.policy`."""
    residual = b.residual()
    if residual.any():
        try:
            b.values[:] += (_banded_correction if b.bandwidth >= 0 else solve_linear)(b, residual)
        except (RuntimeError, np.linalg.LinAlgError) as error:
            raise SolveError("episodes last too long for float64 to evaluate a policy") from error


def iterate_policies(
    bellman: Bellman, finished: Callable[[], bool], check: Callable[[], None] = lambda: None
) -> None:
    """From `bellman.policy` on, until `finished`, or until only rounding is left to gain.

    It looks at values and never compares policies, so tied actions cannot make it cycle.
    """
    best, least, idle = np.full(bellman.n, -np.inf), math.inf, 0
    while True:
        evaluate_policy(bellman)
        bellman.improve()
        residual = max(bellman.high, -bellman.low)
        if finished() or residual <= bellman.noise:
            return
        gained = (bellman.values - best).max() > 1000 * bellman.noise or residual < least / 2
        idle = 0 if gained else idle + 1
        if idle == 4:
            return
        best, least = np.maximum(best, bellman.values), min(least, residual)
        # Sweeps cost little beside a linear solve, and carry an improvement a long way.
        sweeps = 8 if bellman.krylov else 8 + math.isqrt(bellman.n)
        for sweep in range(2 if 0 <= bellman.bandwidth < 4 else sweeps):
            if bellman.gauss_seidel(sweep % 2 == 0) <= bellman.noise:
                break
        bellman.improve()
        check()
