"""The linear equations of one policy, x = b + gamma P x, in bounded memory.

Removing states (Gaussian elimination) is cheap where the chain's graph is like a line, a tree or a
grid. Krylov iteration is quick where the chain mixes well, which is just where elimination makes
the matrix dense. A chain may have parts of both kinds. So states are removed while the matrix stays
sparse, and BiCGSTAB is tried on the rest. If that fails, both get a larger budget and try again.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import kernels
from .._util.limits import free_memory
from .._util.threads import Team
from ..kernels.arrays import Floats, Int32s, Ints
from ..kernels.structs import (
    Additions,
    Elimination,
    EliminationCounts,
    Rows,
)

BYTES_PER_ENTRY = 56  # for each entry of capacity; only pages that are touched take real memory
MOST_FILL = 64  # the capacity, as a multiple of the chain's own size
LEAST_CAPACITY = 2**22
DENSE_STATES = 200  # times `fill`; this few states are removed however dense their matrix is
NO_BUDGET = 2**62
FIRST_ITERATIONS = 100


class Triangle(NamedTuple):
    """The triangular system after elimination. Each state's row refers only to later `states`."""

    states: Int32s
    start: Ints
    target: Int32s
    p: Floats
    leak: Floats  # by state, the probability of leaving without reaching a later state
    scale: Floats  # by state, the factor by which its entry of `Equations.carried` is multiplied


def workspace(n: int, capacity: int) -> Elimination:
    """For chains of up to n states."""
    short, whole = np.empty((5, n + 1), np.int32), np.empty((3, n + 1), np.int64)
    places, weights = np.empty((6, capacity), np.int32), np.empty((4, capacity))
    forward, back = (Additions(places[2 * k], places[2 * k + 1], weights[k + 1]) for k in (1, 2))
    parts: Any = *short, *whole, *np.empty((3, n)), places[:2], weights[:2], forward, back
    return Elimination(EliminationCounts.zeros(1), *parts)


class Equations:
    """A policy's equations on the states lo:hi, given the values `v` of all other states.

    Attributes:
        b: The right-hand side: each reward, plus the discounted value of the moves out of lo:hi.
        fill: By what factor elimination may grow the matrix before Krylov iteration is tried.
        accuracy: The factor by which Krylov iteration aims to shrink the residual.
        converged: Whether the last `solve` was exact, or its iteration converged.
        work: The cost so far, in matrix entries read.
    """

    def __init__(
        self, rows: Rows, policy: Ints, lo: int, hi: int, v: Floats, team: Team, fill: float = 1.0
    ) -> None:
        self.n, self.fill, self.work = hi - lo, fill, 0.0
        self.accuracy, self.converged = 1e-10, True
        self._kernels, self._team = kernels.nearest(), team
        chosen = policy[lo:hi]
        self._size = int((rows.start[chosen + 1] - rows.start[chosen]).sum()) + self.n
        capacity = min(MOST_FILL * self._size + LEAST_CAPACITY, 4 * self.n**2)
        if capacity > 2**24:
            capacity = min(capacity, int(free_memory() / 2 / BYTES_PER_ENTRY))
        self._capacity = max(capacity, 2 * self._size)
        self._system, self.b = workspace(self.n, self._capacity), np.empty(self.n)
        self._counts: Any = self._system.counts[0]
        self._load = partial(
            self._kernels.load_equations, self._system, rows, policy, lo, hi, v, self.b
        )
        self._load()
        self._least_bulk = np.inf
        self._most = np.inf  # the states that may be removed before the space runs out
        self._core: tuple[Any, Any, Floats] | None = None

    @property
    def complete(self) -> bool:
        return not self._counts["remaining"]

    @property
    def endless(self) -> Ints:
        """One state of each class that is never left, among the states removed so far."""
        removed = self._system.removed[: self._counts["removed"]]
        return np.asarray(removed[self._system.scale[removed] == 0], np.int64)

    def cycle_at_no_loss(self) -> int | None:
        """An `endless` state whose expected reward between two visits is at least 0, or None."""
        endless = self.endless
        gaining = endless[self.carried(self.b)[endless] >= 0] if len(endless) else endless
        return int(gaining[0]) if len(gaining) else None

    def _pass(self, widest: int) -> bool:
        job = partial(self._kernels.remove_narrow_rows, self._system, widest, NO_BUDGET)
        return bool(self._team.run(job, self._counts["nonzeros"] * abs(widest)))

    def remove_states(self) -> bool:
        """Eliminates states as far as `fill` allows. Returns False if the workspace ran out."""
        count, self._core = self._counts, None
        began, safe = count["effort"], count["removed"]
        while count["remaining"] and count["removed"] < self._most:
            self._team.check()
            widest = int(count["widest"])
            # Removing states adds entries to the other rows, which is called fill-in. In a
            # grid-shaped graph, states times entries falls all the same. In a random graph it soon
            # rises, and then iteration is the cheaper way.
            bulk = float(count["remaining"]) * float(count["nonzeros"])
            self._least_bulk = min(self._least_bulk, bulk)
            crowded = bulk > max(1.25, self.fill / 4) * self._least_bulk
            if crowded and count["remaining"] > DENSE_STATES * self.fill and self.fill < MOST_FILL:
                break
            before = count["removed"]
            if self._pass(widest):
                safe = before
            else:
                self._most = safe
                self._load()
        if count["remaining"] and not self._pass(-1):
            self._most = count["removed"] // 2
            self._load()
            return self.remove_states()
        self.work += 2 * max(count["effort"] - began, 0)
        return bool(count["removed"] < self._most)

    def _remaining(self) -> tuple[Any, Any, Floats]:
        """The states that are left, their moves to one another, and their chances of moving on."""
        from scipy import sparse

        if self._core is None:
            system = self._system
            states = system.remaining[: self._counts["remaining"]].astype(np.int64)
            start = np.append(system.begin[states], system.end[states[-1]])
            stored = slice(start[0], start[-1])
            number = np.empty(self.n, np.int32)
            number[states] = np.arange(len(states))
            entries = (
                system.p.ravel()[stored],
                number[system.target.ravel()[stored]],
                start - start[0],
            )
            moves = sparse.csr_array(entries, shape=(len(states),) * 2)
            self._core = states, moves, np.maximum(moves.sum(axis=1) + system.leak[states], 1e-300)
        return self._core

    def _iterate(self, x: Floats, guess: Floats, transposed: bool) -> bool:
        """Solves for the remaining states, in place. False if it has not converged."""
        from scipy.sparse import linalg

        states, moves, total = self._remaining()
        moves = moves.T if transposed else moves

        def product(y: Floats) -> Any:
            self._team.check()
            self.work += moves.nnz + 8 * len(y)
            return y - (moves @ y) / total

        x[states], residual = guess[states], x[states] / total - product(guess[states])
        if not (scale := abs(residual).max()):
            return True
        residual /= scale  # SciPy's tests for breakdown are absolute
        operator = linalg.LinearOperator(moves.shape, product, dtype=np.float64)
        most = int(FIRST_ITERATIONS * self.fill)
        with np.errstate(all="ignore"):
            correction, _ = linalg.bicgstab(operator, residual, rtol=self.accuracy, maxiter=most)
            left = abs(product(correction) - residual).max()
        if left < 1:
            x[states] += correction * scale
        return bool(left < math.sqrt(self.accuracy))

    def carried(self, b: Floats) -> Floats:
        """Forward substitution: b with each removed state's entry passed on to its predecessors."""
        x, count = b.copy(), int(self._counts["forward_steps"])
        self._kernels.apply_additions(self._system.forward, count, False, x)
        return x

    def triangle(self) -> Triangle:
        system = self._system
        size = system.row_start[self.n]
        moves = system.row_start[: self.n + 1], system.back.of[:size], system.back.times[:size]
        return Triangle(system.removed[: self.n], *moves, system.leak, system.scale)

    def _substituted(self, x: Floats) -> Floats:
        """Back substitution, in place. x is from `carried`, with the remaining states solved."""
        system, count = self._system, self._counts["removed"]
        removed = system.removed[:count]
        with np.errstate(over="ignore", invalid="ignore"):
            scale = system.scale[removed]
            x[removed] = np.where(scale > 0, x[removed] * scale, -np.inf)
        self._kernels.apply_additions(system.back, int(system.row_start[count]), True, x)
        return x

    def _attempt(self, b: Floats, guess: Floats, transposed: bool) -> tuple[Floats, bool]:
        system = self._system
        if not transposed:
            x = self.carried(b)
            converged = self.complete or self._iterate(x, guess, False)
            return self._substituted(x), converged
        x, removed = b.copy(), system.removed[: self._counts["removed"]]
        forward, back = (Additions(a.of, a.into, a.times) for a in (system.forward, system.back))
        self._kernels.apply_additions(back, int(system.row_start[len(removed)]), False, x)
        converged = self.complete or self._iterate(x, guess, True)
        x[removed] *= system.scale[removed]
        self._kernels.apply_additions(forward, int(self._counts["forward_steps"]), True, x)
        return x, converged

    def solve(self, b: Floats, guess: Floats | None = None, transposed: bool = False) -> Floats:
        """Exact if `complete`, and otherwise as near as the iteration comes."""
        x = np.zeros(self.n) if guess is None else guess
        room = self._core is not None or self.remove_states()
        while True:
            x, self.converged = self._attempt(b, x, transposed)
            if self.converged or len(self.endless) or self.fill >= MOST_FILL:
                return x
            self.fill *= 2
            room = room and self.remove_states()
