"""A generative model: a function in place of a table."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._util import checks
from .criterion import Criterion
from .model import Model, read_available
from .policies import read_policy


class SimulatorError(ValueError):
    """A simulator raised an exception, which is then the cause, or returned something invalid."""

    def __reduce__(self) -> Any:
        """What `learn` attaches is left out, since it may not pickle."""
        return type(self), self.args


class Simulator(Model):
    """An MDP given as `step(state, action, rng) -> (next_state, reward, terminated)`.

    `rng` is a NumPy `Generator`. A seed fixes the result if `step` takes all of its randomness from
    `rng` and keeps no state of its own.

    Args:
        step: An `@njit` function, which is called inside a compiled loop, or a Python function.
        gamma, horizon, available, start: As for `MDP`.
        vectorized: `step` takes arrays of states and actions, and returns three arrays.
        reward_range: (lowest, highest). Certificates need it, and every reward is held to it.
    """

    __slots__ = ("_reward_range", "_step", "_vectorized")

    def __init__(
        self,
        step: Callable[..., Any],
        n_states: int,
        n_actions: int,
        gamma: float | None = None,
        *,
        horizon: int | None = None,
        available: ArrayLike | None = None,
        start: ArrayLike | None = None,
        vectorized: bool = False,
        reward_range: tuple[float, float] | None = None,
    ) -> None:
        if not callable(step):
            raise TypeError(f"step must be a function of (state, action, rng), not {step!r}")
        sizes = checks.count("n_states", n_states, 1), checks.count("n_actions", n_actions, 1)
        super().__init__(
            read_available(available, *sizes)[None], Criterion.read(gamma, horizon), start
        )
        self._step, self._vectorized = step, bool(vectorized)
        self._reward_range = None
        if reward_range is not None:
            self._reward_range = checks.interval("reward_range", reward_range)

    @property
    def step(self) -> Callable[..., Any]:
        return self._step

    @property
    def vectorized(self) -> bool:
        return self._vectorized

    @property
    def reward_range(self) -> tuple[float, float] | None:
        return self._reward_range

    @property
    def compiled(self) -> bool:
        """Whether `step` is called inside a compiled loop."""
        return hasattr(self._step, "py_func") and not self._vectorized

    def with_policy(self, policy: ArrayLike) -> "Simulator":
        """The process that a policy, (S,) or (S, A), induces: learning on it is TD(0)."""
        weights = read_policy(self.available_by_stage, self.shape, policy)
        if len(weights) > 1:
            raise ValueError(
                "policy varies by stage, which a simulator's step cannot see; give one for all"
            )
        # Dividing by the total makes the last cut exactly 1, which no draw reaches.
        cumulative = weights[0].cumsum(axis=1)
        cumulative /= cumulative[:, -1:]
        step = self._step

        def one(state: int, _: int, rng: np.random.Generator) -> Any:
            return step(state, np.searchsorted(cumulative[state], rng.random(), side="right"), rng)

        def many(state: Any, _: Any, rng: np.random.Generator) -> Any:
            return step(state, (cumulative[state] <= rng.random((len(state), 1))).sum(axis=1), rng)

        following: Any = many if self._vectorized else one
        if self.compiled:
            import numba

            following = numba.njit(one)
        return Simulator(
            following, self.n_states, 1, self.criterion.stated_gamma, horizon=self.horizon,
            start=self.start, vectorized=self._vectorized, reward_range=self._reward_range,
        )  # fmt: skip
