"""Policy iteration, with SciPy solving the linear systems."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..kernels.arrays import Floats
from .bellman import Bellman, SolveError


class Evaluator:
    """Finds a policy's values.

    Krylov iteration is quick where the chain mixes well, which is just where factorising fills in.
    Where it fails, the chain is close to a line or a plane, and factorising is cheap.
    """

    def __init__(self) -> None:
        self.krylov = True

    def _solve(self, P: Any, residual: Floats) -> Floats:
        from scipy import sparse
        from scipy.sparse import linalg

        n = len(residual)
        if n <= 200 or (n <= 4000 and P.nnz > n * n / 4 and not self.krylov):
            return np.linalg.solve(np.eye(n) - P.toarray(), residual)
        system = sparse.eye_array(n, format="csr") - P
        if self.krylov:
            # Scaled, because SciPy's tests for breakdown are absolute.
            scale = abs(residual).max()
            with np.errstate(all="ignore"):
                step, _ = linalg.bicgstab(
                    system, residual / scale, rtol=1e-10, maxiter=60 + math.isqrt(n) // 2
                )
                if abs(system @ step - residual / scale).max() < 1e-5:
                    return step * scale
            self.krylov = False
        # The system is diagonally dominant, so it needs no pivoting.
        factors = linalg.splu(system.T.tocsc(), diag_pivot_thresh=0.0)
        return factors.solve(residual, "T")

    def _step(self, b: Bellman) -> Floats | float:
        if b.bandwidth >= 0:
            from scipy.linalg import solve_banded

            band = np.zeros((2 * b.bandwidth + 1, b.n))
            b.kernels.fill_band(b.rows, b.policy, b.bandwidth, band)
            return solve_banded((b.bandwidth,) * 2, band, b.residual(), check_finite=False)
        residual = b.residual()
        return (
            self._solve(b.rows.gamma * b.matrix(b.policy)[:, 1:], residual)
            if residual.any()
            else 0.0
        )

    def __call__(self, bellman: Bellman) -> None:
        """Moves `bellman.v` to the value of `bellman.policy`."""
        try:
            bellman.values[:] += self._step(bellman)
        except (RuntimeError, np.linalg.LinAlgError) as error:
            raise SolveError("episodes last too long for float64 to evaluate a policy") from error


def iterate_policies(
    bellman: Bellman, finished: Callable[[], bool], check: Callable[[], None] = lambda: None
) -> None:
    """From `bellman.policy` on, until `finished`, or until only rounding is left to gain.

    It looks at values and never compares policies, so tied actions cannot make it cycle.
    """
    evaluate = Evaluator()
    best, least, idle = np.full(bellman.n, -np.inf), math.inf, 0
    while True:
        evaluate(bellman)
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
        for sweep in range(2 if 0 <= bellman.bandwidth < 4 else 8):
            bellman.gauss_seidel(sweep % 2 == 0)
        bellman.improve()
        check()
