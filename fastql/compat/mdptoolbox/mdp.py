"""The solvers. Each takes the model, and `run()` fills in `V`, `policy`, `iter` and `time`.

Each runs the method that it is named for, and stops where the original does. The original then
returns its last iterate, which may be far from the optimum. These go on to the optimum itself.
"""

import copy
import math
from functools import cached_property
from typing import Any

import numpy as np

import fastql as fq

from ...exact.discounted import Follower
from ...kernels.arrays import Floats, Ints
from ...models.criterion import Criterion, Kind
from ._arguments import Default, count, indices, real, require
from ._solver import MDP

__all__ = [
    "MDP", "FiniteHorizon", "PolicyIteration", "PolicyIterationModified", "QLearning",
    "RelativeValueIteration", "ValueIteration", "ValueIterationGS",
]  # fmt: skip

THOUSAND, TEN = Default(1000), Default(10)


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

    def _step(self, v: Floats) -> tuple[Ints, Floats]:
        return self._bellmanOperator(v)

    def _between_steps(self, policy: Ints, v: Floats) -> Floats:
        return v

    def _solve(self) -> str:
        assert self.epsilon is not None
        v, own = self._vector("V", self.V), not self._operator_is_overridden()
        total = own and self._model.criterion.kind is Kind.TOTAL
        # Under total reward the loop may never converge. Unless `max_iter` was given, solve first,
        # so that unbounded values raise an error at once.
        optimum = self._optimum(self.epsilon / 2) if total and not self._has_limit() else None
        for _ in self._steps(patient=not total):
            policy, self.V = self._step(v)
            change, v = np.asarray(self.V) - v, np.asarray(self.V)
            # The span of the changes ignores an error common to all states, which `_optimum`
            # removes later. An overridden operator gets no such solve, so it needs the largest
            # change.
            error = float(np.ptp(change) if own else abs(change).max())
            self._note(policy, v, error)
            if error < self.thresh or error <= 1e-15 * abs(v).max():
                break
            v = self._between_steps(policy, v)
        if self._cut_short or not own:
            self._note(policy, v, error, last=True)
            return self._keep(v, policy)
        found = optimum or self._optimum(self.epsilon / 2, v)
        self._note(found.policy, found.v, error, last=True)
        return self._keep(found.v, found.policy, found.error_bound)


class ValueIteration(_WithinEpsilon):
    """Backups until their changes span less than `thresh`. `V` is then within `epsilon` of V*."""

    _uses_operator = True

    def __init__(
        self, transitions: Any, reward: Any, discount: float, epsilon: float = 0.01,
        max_iter: int = THOUSAND, initial_value: Any = 0, skip_check: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(transitions, reward, discount, epsilon, max_iter, skip_check)
        self.V = self._vector("initial_value", initial_value)


class ValueIterationGS(ValueIteration):
    """Gauss-Seidel value iteration, in which each state's new value is used at once."""

    _uses_operator = False

    def __init__(
        self, transitions: Any, reward: Any, discount: float, epsilon: float = 0.01,
        max_iter: int = TEN, initial_value: Any = 0, skip_check: bool = False,
    ) -> None:  # fmt: skip
        ValueIteration.__init__(
            self, transitions, reward, discount, epsilon, max_iter, initial_value, skip_check
        )

    def _step(self, v: Floats) -> tuple[Ints, Floats]:
        return self._backup(v, in_place=True)


def _read_eval_type(eval_type: int | str) -> str:
    known = eval_type in (0, 1, "matrix", "iterative")
    require(known, f"eval_type is {eval_type!r}; choose 0 or 'matrix', or 1 or 'iterative'")
    return "matrix" if eval_type in (0, "matrix") else "iterative"


class PolicyIteration(MDP):
    """Evaluates and improves a policy until it stays the same. `V` is then right to 1e-8."""

    def __init__(
        self, transitions: Any, reward: Any, discount: float, policy0: Any = None,
        max_iter: int = THOUSAND, eval_type: int | str = 0, skip_check: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(transitions, reward, discount, None, max_iter, skip_check)
        self.eval_type, self.V = _read_eval_type(eval_type), np.zeros(self.S)
        self.policy = (
            self._model.r.argmax(axis=1) if policy0 is None else self._actions("policy0", policy0)
        )

    def _actions(self, name: str, given: Any) -> Ints:
        actions: Ints = indices(name, self._vector(name, given), self.A)
        return actions

    def _solve(self) -> str:
        model, _ = self._model, _read_eval_type(self.eval_type)
        with self._advising():
            steps = fq.iterates(
                model, "policy_iteration", policy0=self._actions("policy", self.policy)
            )
        last = following = next(steps)
        for _ in self._steps(patient=True):
            last, following = following, next(steps, following)
            self._note(last.policy, last.v, None)
            if following is last:
                break
        self._note(last.policy, last.v, None, last=True)
        if self._cut_short:
            return self._keep(last.v, last.policy)
        # Callers expect the accuracy of a linear solve, so ask for a tolerance near the rounding
        # error of float64.
        near_rounding = (
            1e-13 * model.outcomes.largest_reward * min(model.effective_horizon, 1e9) ** 2
        )
        found = self._optimum(near_rounding if 0 < near_rounding < 1e-8 else None, last.v)
        return self._keep(found.v, found.policy, found.error_bound)


class PolicyIterationModified(_WithinEpsilon):
    """Backups, with `max_iter` sweeps of the greedy policy after each, rounded up to even."""

    _uses_operator = True

    def __init__(
        self, transitions: Any, reward: Any, discount: float, epsilon: float = 0.01,
        max_iter: int = TEN, skip_check: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(transitions, reward, discount, epsilon, max_iter, skip_check)
        self.eval_type, reward = "iterative", self._model.r
        horizon = self._model.effective_horizon
        self.V = np.full(
            self.S, reward[reward > -np.inf].min() * horizon if horizon < math.inf else 0.0
        )
        self.policy = reward.argmax(axis=1)

    def _has_limit(self) -> bool:
        return False  # here `max_iter` counts only the sweeps, as in the original

    def _between_steps(self, policy: Ints, v: Floats) -> Floats:
        if self._operator_is_overridden():  # sweeps of the model would undo the override's work
            return v
        bellman = self._bellman
        bellman.values[:], bellman.policy[:] = v, bellman.rows.first[:-1] + policy
        follower = Follower(bellman)
        follower.adopt()
        follower.sweep(2 * math.ceil(min(self.max_iter or TEN, 1000) / 2))
        return bellman.values.copy()


class RelativeValueIteration(MDP):
    """Finds `average_reward` to within `epsilon` of the best.

    `V` is the bias, shifted so that its last entry equals the average reward.
    """

    _uses_operator = True

    def __init__(
        self, transitions: Any, reward: Any, epsilon: float = 0.01, max_iter: int = THOUSAND,
        skip_check: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(transitions, reward, 1, epsilon, max_iter, skip_check)
        self.V, self.gain = np.zeros(self.S), 0.0
        self.average_reward: float | None = None

    def _solve(self) -> str:
        require(self.discount == 1, f"discount is {self.discount}; an average reward has none")
        assert self.epsilon is not None
        v = self._vector("V", self.V)
        for _ in self._steps(patient=False):  # on a periodic chain it never converges
            policy, new = self._bellmanOperator(v)
            change = new - v
            self.gain = self.average_reward = (change.min() + change.max()) / 2
            self.V = v = new - new[-1] + self.gain
            if np.ptp(change) < self.epsilon:
                break
        if self._cut_short or self._operator_is_overridden():
            return self._keep(v, policy)
        found = fq.solve(self._with(Criterion.read(None, average=True)))
        assert found.gain is not None
        if np.ptp(found.gain) > max(self.epsilon, 2 * found.error_bound):
            raise fq.SolveError(
                "no one average reward fits all states: it depends on where play starts; "
                "fastql.solve(MDP(..., average=True)) gives one for each"
            )
        self.gain = self.average_reward = (found.gain.min() + found.gain.max()) / 2
        self._keep(found.v - found.v[-1] + self.gain, found.policy)
        return f"the average reward is {self.gain:.6g}"


class FiniteHorizon(MDP):
    """Backward induction over N stages.

    `V` is (S, N + 1), with the terminal values `h` as its last column. `policy` is (S, N).
    """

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
        self.iter = result.iterations
        self._keep(result.v, result.policy)
        return f"{result.samples:,} samples"
