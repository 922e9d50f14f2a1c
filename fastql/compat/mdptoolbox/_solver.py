"""What all of the solvers share."""

import math
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

import fastql as fq

from ... import kernels
from ..._util.threads import Team
from ...exact.bellman import Bellman
from ...exact.errors import Unbounded
from ...exact.solver import DEFAULT_TOLERANCE, solve_table
from ...kernels.arrays import Floats, Ints
from ...models.criterion import Criterion, Kind
from ...models.readers.matrices import is_sparse
from ...results import Solution
from ._arguments import Default, finite, real, require, step_limit
from ._inputs import assigned_rewards, read_model


class MDP:
    """The solvers' base class. It ignores `skip_check`, as copying the model also checks it.

    As in the original, `run` uses the attributes as they are when it is called.
    """

    _uses_operator = False  # whether `run` takes its steps through `_bellmanOperator`

    def __init__(
        self, transitions: Any, reward: Any, discount: float | None, epsilon: float | None,
        max_iter: int | None, skip_check: bool = False,
    ) -> None:  # fmt: skip
        self.discount, self.epsilon, self.max_iter = discount, epsilon, max_iter
        self._check_settings()
        self._model = read_model(transitions, reward, self.discount, self._horizon())
        self._made_with = self.discount, self._horizon()
        self.S, self.A = self._model.n_states, self._model.n_actions
        self._sparse = any(is_sparse(transitions[action]) for action in range(self.A))
        self.verbose = self._running = self._cut_short = False
        self.time: float | None = None
        self.iter = 0
        self.V: Any = None
        self.policy: Any = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}(S={self.S}, A={self.A}, discount={self.discount})"

    @cached_property
    def P(self) -> tuple[Any, ...]:
        """Each action's transition matrix."""
        from scipy import sparse

        stacked = self._model.P
        by_action = (stacked[action :: self.A] for action in range(self.A))
        return tuple(sparse.csr_matrix(m) if self._sparse else m.toarray() for m in by_action)

    @cached_property
    def R(self) -> Any:
        """Each action's expected reward in each state."""
        return tuple(self._model.r.T.copy())

    def _horizon(self) -> int | None:
        return None

    def _check_settings(self) -> None:
        if self.discount is not None:
            self.discount = real("discount", self.discount, 0, 1)
        if self.epsilon is not None:
            self.epsilon = real("epsilon", self.epsilon, 0, math.inf, "()")
        if self.max_iter is not None:
            self.max_iter = step_limit(self.max_iter)

    def _reward(self) -> Any:
        return assigned_rewards(self.R, self.S, self.A)

    def _read_attributes(self) -> None:
        """Rebuilds the model if the caller may have changed it through the attributes.

        `P` and `R` are made on first use, so they can have changed only if they are in
        `vars(self)`.
        """
        self._check_settings()
        settings = self.discount, self._horizon()
        if vars(self).keys() & {"P", "R"} or settings != self._made_with:
            self._model = read_model(self.P, self._reward(), *settings)
            vars(self).pop("_bellman", None)
        self._made_with = settings
        sizes = self._model.n_states, self._model.n_actions
        require(
            sizes == (self.S, self.A),
            f"(S, A) is {self.S, self.A}, but P has {sizes}; make a new solver",
        )

    def setVerbose(self) -> None:
        self.verbose = True

    def setSilent(self) -> None:
        self.verbose = False

    def run(self) -> Any:
        began = time.perf_counter()
        if self._operator_is_overridden() and not self._uses_operator:
            raise NotImplementedError(
                f"{type(self).__name__} overrides _bellmanOperator, which its method never calls; "
                "override it on ValueIteration, PolicyIterationModified or RelativeValueIteration"
            )
        self._read_attributes()
        try:
            self._running = True
            summary = self._solve()
        finally:
            self._running = False
        self.time = time.perf_counter() - began
        if self._cut_short:
            message = (
                f"stopped at max_iter={self.max_iter} before converging; V is the last iterate"
            )
            warnings.warn(message, stacklevel=2)
        if self.verbose:
            print(f"{type(self).__name__}: {self.iter} iterations in {self.time:.3g} s; {summary}")

    def _has_limit(self) -> bool:
        return not isinstance(self.max_iter, Default | None)

    def _steps(self, patient: bool) -> Iterator[int]:
        """Yields the iterations' numbers, and keeps `iter` and `_cut_short` up to date.

        A `max_iter` from the caller is the limit. Without one, there is no limit if the discount is
        not 1 and the method is `patient`, meaning sure to converge, or the operator is overridden.
        Otherwise the loop ends after 1,000 iterations, and an exact solve finishes the work unless
        the operator is overridden.
        """
        given = self._has_limit()
        endless = not given and (patient or self._operator_is_overridden()) and self.discount != 1
        limit = self.max_iter if given else math.inf if endless else 1000
        self.iter, self._cut_short = 0, False
        while self.iter < (limit or 0):
            self.iter += 1
            yield self.iter
        self._cut_short = given or self._operator_is_overridden()

    def _note(self, policy: Ints, v: Floats, error: float | None, last: bool = False) -> None:
        """A hook for the statistics of hiive's fork. It gets each iterate, then the answer.

        `last` marks the answer.
        """

    @cached_property
    def _bellman(self) -> Bellman:
        return Bellman.of(self._model, kernels.nearest(), Team(1))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_bellman"}

    def _backup(self, v: Floats, in_place: bool = False) -> tuple[Ints, Floats]:
        bellman = self._bellman
        bellman.values[:] = v
        if in_place:
            bellman.new = bellman.v
        bellman.improve()
        new, bellman.new = bellman.new[1:], np.zeros(self.S + 1)
        return bellman.policy - bellman.rows.first[:-1], new.copy() if in_place else new

    def _bellmanOperator(self, V: Any = None) -> tuple[Ints, Floats]:
        """The greedy actions and one backup of `V`, which by default is the solver's own."""
        if not self._running:
            self._read_attributes()
        return self._backup(self._vector("V", self.V if V is None else V))

    def _operator_is_overridden(self) -> bool:
        return getattr(self._bellmanOperator, "__func__", None) is not _OWN_OPERATOR

    def _solve(self) -> str:
        raise NotImplementedError("MDP is a base class; use a solver such as ValueIteration")

    def _vector(self, name: str, given: Any) -> Any:
        vector = finite(name, given.toarray() if is_sparse(given) else given)
        require(
            vector.size == self.S or not vector.ndim,
            f"{name} has {vector.size} entries; expected {self.S}",
        )
        return vector.ravel() if vector.ndim else np.full(self.S, vector)

    def _keep(self, v: Any, policy: Any, error_bound: float | None = None) -> str:
        self.V, self.policy = tuple(np.ravel(v).tolist()), tuple(np.ravel(policy).tolist())
        if error_bound is None:
            return "V is the last iterate"
        return f"V is within {error_bound:.2g} of the optimal values"

    def _with(self, criterion: Criterion) -> fq.MDP:
        model = self._model
        return fq.MDP.from_outcomes(model.outcomes, model.available_by_stage, criterion)

    @contextmanager
    def _advising(self) -> Iterator[None]:
        try:
            yield
        except Unbounded as error:
            cause = str(error).rpartition(";")[0].replace("gamma =", "discount")
            raise Unbounded(
                f"{cause}; use a discount below 1, or RelativeValueIteration for the average"
            ) from None

    def _optimum(self, tolerance: float | None, near: Floats | None = None) -> Solution:
        """Solves the model to the tolerance, or as near to it as float64 can prove.

        The tolerance is tightened to at most the default. The policy must be optimal, and a loose
        bound would leave the best action undecided in many states.
        """
        tolerance = tolerance and min(tolerance, DEFAULT_TOLERANCE)
        near = None if self._model.criterion.kind is Kind.TOTAL else near
        with self._advising():
            return solve_table(self._model, tolerance, v0=near, insists=False)


_OWN_OPERATOR = vars(MDP)["_bellmanOperator"]  # saved, since a script may patch the class itself
