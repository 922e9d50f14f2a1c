"""The fork's solvers. They are pymdptoolbox's, with `gamma` for `discount`, and with records."""

import time
from typing import Any

import numpy as np

from ....kernels.arrays import Floats, Ints
from ...mdptoolbox import mdp as original
from ...mdptoolbox.mdp import TEN, THOUSAND
from ._q_learning import QLearning
from ._statistics import Gamma, Recorded

__all__ = [
    "MDP", "FiniteHorizon", "PolicyIteration", "PolicyIterationModified", "QLearning",
    "RelativeValueIteration", "ValueIteration", "ValueIterationGS",
]  # fmt: skip


class MDP(Gamma, original.MDP):
    def __init__(
        self, transitions: Any, reward: Any, gamma: float | None, epsilon: float | None,
        max_iter: int | None, skip_check: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(transitions, reward, gamma, epsilon, max_iter, skip_check)


class _Iterating(Recorded, original.MDP):
    def run(self) -> list[dict[str, Any]]:
        self.run_stats, self._began = [], time.perf_counter()
        self.p_cumulative: list[tuple[int, Ints]] = []
        super().run()
        records: list[dict[str, Any]] = self.run_stats
        return records

    def _note(self, policy: Ints, v: Floats, error: float | None, last: bool = False) -> None:
        if self.iter % self.run_stat_frequency and not last:
            return
        if self.run_stats and self.run_stats[-1]["Iteration"] == self.iter:
            self.run_stats.pop()  # the answer takes the place of the last iterate
        if error is None:  # policy iteration, whose error is what a backup would change
            error = float(np.abs(self._backup(v)[1] - v).max())
        record = {"State": None, "Action": None, "Reward": v.max(), "Error": error}
        record["Time"] = time.perf_counter() - self._began
        self.run_stats.append(
            record | {"Max V": v.max(), "Mean V": v.mean(), "Iteration": self.iter}
        )
        if not (self.p_cumulative and np.array_equal(self.p_cumulative[-1][1], policy)):
            self.p_cumulative.append((self.iter, np.array(policy)))


class ValueIteration(_Iterating, original.ValueIteration):
    def __init__(
        self, transitions: Any, reward: Any, gamma: float, epsilon: float = 0.01,
        max_iter: int = THOUSAND, initial_value: Any = 0, skip_check: bool = False,
        run_stat_frequency: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__(transitions, reward, gamma, epsilon, max_iter, initial_value, skip_check)
        self._record_every(run_stat_frequency, 1)


class PolicyIteration(_Iterating, original.PolicyIteration):
    def __init__(
        self, transitions: Any, reward: Any, gamma: float, policy0: Any = None,
        max_iter: int = THOUSAND, eval_type: int | str = 0, skip_check: bool = False,
        run_stat_frequency: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__(transitions, reward, gamma, policy0, max_iter, eval_type, skip_check)
        self._record_every(run_stat_frequency, 1)


class ValueIterationGS(Gamma, original.ValueIterationGS):
    def __init__(
        self, transitions: Any, reward: Any, gamma: float, epsilon: float = 0.01,
        max_iter: int = TEN, initial_value: Any = 0, skip_check: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(transitions, reward, gamma, epsilon, max_iter, initial_value, skip_check)


class PolicyIterationModified(_Iterating, original.PolicyIterationModified):
    def __init__(
        self, transitions: Any, reward: Any, gamma: float, epsilon: float = 0.01,
        max_iter: int = TEN, skip_check: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(transitions, reward, gamma, epsilon, max_iter, skip_check)
        self._record_every(None, 1)


class RelativeValueIteration(Gamma, original.RelativeValueIteration):
    pass


class FiniteHorizon(Gamma, original.FiniteHorizon):
    def __init__(
        self, transitions: Any, reward: Any, gamma: float, N: int, h: Any = None,
        skip_check: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(transitions, reward, gamma, N, h, skip_check)
