"""The solvers. Each takes the model, and `run()` fills in `V`, `policy`, `iter` and `time`."""

import copy
import math
import time
import warnings
from functools import cached_property
from typing import Any

import numpy as np

import fastql as fq

from ...exact.solver import solve_table
from ...models.criterion import Criterion, Kind
from ...models.readers.matrices import is_sparse
from ._arguments import count, finite, indices, real, require
from ._inputs import assigned_rewards, read_model


class MDP:
    """What the solvers share. The model is always checked: that is part of copying it.

    As in the original, `run` uses the attributes as they are when it is called.
    """

    _default_max_iter: int | None = None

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
        self.verbose = False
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
            self.max_iter = count("max_iter", self.max_iter, 1)

    def _reward(self) -> Any:
        return assigned_rewards(self.R, self.S, self.A)

    def _read_attributes(self) -> None:
        """`P` and `R` are made on first use, so only then can they have been changed."""
        self._check_settings()
        settings = self.discount, self._horizon()
        if vars(self).keys() & {"P", "R"} or settings != self._made_with:
            self._model = read_model(self.P, self._reward(), *settings)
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

    def run(self) -> None:
        began = time.perf_counter()
        self._read_attributes()
        summary = self._solve()
        self.time = time.perf_counter() - began
        if self.max_iter not in (None, self._default_max_iter) and self.iter > self.max_iter:
            warnings.warn(
                f"ran {self.iter} iterations, past max_iter={self.max_iter}, to reach the answer",
                stacklevel=2,
            )
        if self.verbose:
            print(f"{type(self).__name__}: {self.iter} iterations in {self.time:.3g} s; {summary}")

    def _solve(self) -> str:
        raise NotImplementedError("MDP is a base class; use a solver such as ValueIteration")

    def _vector(self, name: str, given: Any) -> Any:
        vector = finite(name, given.toarray() if is_sparse(given) else given)
        require(
            vector.size == self.S or not vector.ndim,
            f"{name} has {vector.size} entries; expected {self.S}",
        )
        return vector.ravel() if vector.ndim else np.full(self.S, vector)

    def _keep(self, v: Any, policy: Any, iterations: int) -> None:
        self.V, self.policy, self.iter = tuple(v.tolist()), tuple(policy.tolist()), iterations

    def _with(self, criterion: Criterion) -> fq.MDP:
        model = self._model
        return fq.MDP.from_outcomes(model.outcomes, model.available_by_stage, criterion)

    def _solve_exactly(self, tolerance: float | None, v0: Any = None, method: str = "auto") -> str:
        if self._model.criterion.kind is Kind.TOTAL:
            v0, method = None, "auto"  # total reward has one method, and it picks its own start
        solution = solve_table(self._model, tolerance, True, method, v0)
        self._keep(solution.v, solution.policy, solution.iterations)
        return f"V is within {solution.error_bound:.2g} of the optimal values"


class _WithinEpsilon(MDP):
    """A solver whose accuracy is set by `epsilon`, or by the threshold that follows from it."""

    @property
    def thresh(self) -> float:
        assert self.epsilon is not None
        return self.epsilon * self._threshold_ratio()

    @thresh.setter
    def thresh(self, thresh: float) -> None:
        self.epsilon = real("thresh", thresh, 0, math.inf, "()") / self._threshold_ratio()

    def _threshold_ratio(self) -> float:
        discount = self.discount or 1
        return (1 - discount) / discount or 1

    def _half_epsilon(self) -> float | None:
        """The original's threshold aims at values within this."""
        return self.epsilon and self.epsilon / 2


class ValueIteration(_WithinEpsilon):
    """Values within `epsilon` of the optimal ones, and an optimal policy."""

    _default_max_iter = 1000

    def __init__(
        self, transitions: Any, reward: Any, discount: float, epsilon: float = 0.01,
        max_iter: int = 1000, initial_value: Any = 0, skip_check: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(transitions, reward, discount, epsilon, max_iter, skip_check)
        self.V = self._vector("initial_value", initial_value)

    def _solve(self) -> str:
        v0 = self._vector("V", self.V)
        return self._solve_exactly(self._half_epsilon(), v0 if v0.any() else None)


class ValueIterationGS(ValueIteration):
    """The same as `ValueIteration`, which sweeps in place wherever that is quicker."""

    _default_max_iter = 10

    def __init__(
        self, transitions: Any, reward: Any, discount: float, epsilon: float = 0.01,
        max_iter: int = 10, initial_value: Any = 0, skip_check: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(
            transitions, reward, discount, epsilon, max_iter, initial_value, skip_check
        )


def _read_eval_type(eval_type: int | str) -> str:
    known = eval_type in (0, 1, "matrix", "iterative")
    require(known, f"eval_type is {eval_type!r}; choose 0 or 'matrix', or 1 or 'iterative'")
    return "matrix" if eval_type in (0, "matrix") else "iterative"


class PolicyIteration(MDP):
    """The optimal policy and its values, to 1e-8 or better."""

    _default_max_iter = 1000

    def __init__(
        self, transitions: Any, reward: Any, discount: float, policy0: Any = None,
        max_iter: int = 1000, eval_type: int | str = 0, skip_check: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(transitions, reward, discount, None, max_iter, skip_check)
        self.eval_type = _read_eval_type(eval_type)
        if policy0 is not None:
            self.policy = indices("policy0", self._vector("policy0", policy0), self.A)

    def _solve(self) -> str:
        model, v0, tolerance = self._model, None, None
        if model.criterion.kind is Kind.DISCOUNTED:
            # Callers expect what a linear solve gives, so go as far as one pass of float64 can.
            near_rounding = 1e-13 * model.outcomes.largest_reward * model.effective_horizon**2
            tolerance = near_rounding if 0 < near_rounding < 1e-8 else None
            v0 = None if self.policy is None else fq.evaluate(model, self.policy)
        iterative = _read_eval_type(self.eval_type) == "iterative"
        method = "modified_policy_iteration" if iterative else "auto"
        return self._solve_exactly(tolerance, v0, method)


class PolicyIterationModified(_WithinEpsilon):
    """The same promise as `ValueIteration`."""

    _default_max_iter = 10

    def __init__(
        self, transitions: Any, reward: Any, discount: float, epsilon: float = 0.01,
        max_iter: int = 10, skip_check: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(transitions, reward, discount, epsilon, max_iter, skip_check)
        self.eval_type = "iterative"

    def _solve(self) -> str:
        return self._solve_exactly(self._half_epsilon())


class RelativeValueIteration(MDP):
    """`average_reward` within `epsilon` of the best. `V` is the bias, ending in that reward."""

    _default_max_iter = 1000

    def __init__(
        self, transitions: Any, reward: Any, epsilon: float = 0.01, max_iter: int = 1000,
        skip_check: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(transitions, reward, 1, epsilon, max_iter, skip_check)
        self.average_reward: float | None = None

    def _solve(self) -> str:
        require(self.discount == 1, f"discount is {self.discount}; an average reward has none")
        assert self.epsilon is not None
        found = fq.solve(self._with(Criterion.read(None, average=True)), self.epsilon / 2)
        assert found.gain is not None
        if np.ptp(found.gain) > self.epsilon:
            raise fq.SolveError(
                "no one average reward fits all states: it depends on where play starts; "
                "fastql.solve(MDP(..., average=True)) gives one for each"
            )
        self.average_reward = gain = (found.gain.min() + found.gain.max()) / 2
        self._keep(found.v - found.v[-1] + gain, found.policy, found.iterations)
        return f"the average reward is {gain:.6g}"


class FiniteHorizon(MDP):
    """Backward induction over N stages. `V` is (S, N + 1), ending in `h`; `policy` is (S, N)."""

    def __init__(
        self, transitions: Any, reward: Any, discount: float, N: int, h: Any = None,
        skip_check: bool = False,
    ) -> None:  # fmt: skip
        self.N = N
        super().__init__(transitions, reward, discount, None, None, skip_check)
        self.V = np.zeros((self.S, self.N + 1))
        if h is not None:
            self.h = h

    @property
    def h(self) -> Any:
        return self.V[:, -1]

    @h.setter
    def h(self, h: Any) -> None:
        self.V[:, -1] = self._vector("h", h)

    def _horizon(self) -> int:
        self.N = count("N", self.N, 1)
        return self.N

    def _solve(self) -> str:
        h = self._vector("V[:, -1]", np.asarray(self.V)[:, -1])
        solution = fq.solve(self._with(Criterion.read(self._model.gamma, self.N, h)))
        self.V = np.column_stack([solution.v.T, h])
        self.policy, self.iter = solution.policy.T, self.N
        return f"the first stage's policy is {solution.policy[0]}"


class QLearning(MDP):
    """`n_iter` synchronous iterations, seeded from NumPy's global generator.

    `mean_discrepancy` holds the mean change in Q over each 100 iterations.
    """

    def __init__(
        self, transitions: Any, reward: Any, discount: float, n_iter: int = 10000,
        skip_check: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(
            transitions, reward, discount, None, count("n_iter", n_iter, 1), skip_check
        )
        self._given_reward = copy.deepcopy(reward)
        self.Q = np.zeros((self.S, self.A))
        self.mean_discrepancy: list[float] = []

    @cached_property
    def R(self) -> Any:
        """This solver alone keeps the rewards as they were given."""
        return self._given_reward

    def _reward(self) -> Any:
        return self.R

    def _solve(self) -> str:
        assert self.max_iter is not None
        seed = np.random.randint(2**31, size=4)
        learner = fq.Learner(self._model, rng=seed, q0=self.Q, progress=False)
        has = self._model.available
        for _ in range(self.max_iter // 100):
            before, self.Q = self.Q, learner.run(100).result().q
            self.mean_discrepancy.append(float(abs(self.Q[has] - before[has]).mean()))
        result = learner.run(self.max_iter % 100).result()
        self.Q = result.q
        self._keep(result.v, result.policy, result.iterations)
        return f"{result.samples:,} samples"
