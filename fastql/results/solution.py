"""An exact answer, whose Q-table for a long horizon is worked out only when it is read."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from .. import kernels
from .._util import checks
from ..kernels.arrays import Floats, Ints
from ..kernels.structs import TERMINAL, Changes
from ..models.labels import Names
from ..models.outcomes import rows_of
from ..models.policies import one_hot
from ..models.table import rows_of_stage
from .answers import Answer, Saved, gain_shown, gaps, greedy


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Answer, Saved):
    """An exact answer: `q` and `v` lie within `error_bound` of Q* and V*.

    Attributes:
        iterations: Sweeps over all actions. Where a model is solved in parts, it counts those of
            the part that took most. Sweeps and evaluations of one policy are not counted.
        gain: With `average=True`, the reward per step from each state, to which `error_bound`
            then applies. `v` and `q` are then the bias.
        gamma, horizon, average, temperature: What was solved. `gamma` is None if the solution was
            saved before 0.3.0.
    """

    _q: Any = field(repr=False)  # the table, or the model from which it follows
    v: Floats
    policy: Ints
    error_bound: float
    iterations: int
    gain: Floats | None = None
    names: Names | None = None
    gamma: float | None = None
    temperature: float = 0.0

    _knows_actions = True

    @property
    def horizon(self) -> int | None:
        return len(self.v) if self.v.ndim == 2 else None

    @property
    def average(self) -> bool:
        return self.gain is not None

    @cached_property
    def q(self) -> Floats:
        if isinstance(self._q, np.ndarray):
            return self._q
        remedy = (
            "use v, policy and act, or for one stage mdp.r.ravel() + gamma * mdp.P @ v[stage + 1]"
        )
        checks.fits_in_memory(f"q of shape {self._q.shape}", 8 * math.prod(self._q.shape), remedy)
        q = np.empty(self._q.shape)
        for stage in range(len(q)):
            q[stage] = self._q_at(stage)
        return q

    @cached_property
    def probabilities(self) -> Floats:
        """The chance of each action, shaped like `q`. Without a temperature each is 0 or 1."""
        shape = self._q.shape
        checks.fits_in_memory(
            f"{shape} probabilities", 24 * math.prod(shape), "read policy instead"
        )
        return self._softmax(self.q) if self.temperature else one_hot(self.policy, shape[-1])

    def _softmax(self, q: Floats) -> Floats:
        with np.errstate(over="ignore"):
            weights = np.exp((q - greedy(q)[0][..., None]) / self.temperature)
        return np.asarray(weights / weights.sum(axis=-1, keepdims=True))

    def _q_at(self, stage: int) -> Floats:
        """One stage's table, by the same backup that solved it."""
        model, n = self._q, self.v.shape[1]
        after = self.v[stage + 1] if stage + 1 < len(self.v) else model.criterion.final_values(n)
        q = np.empty(model.shape[1:])
        out = np.empty(n + 1), q, np.empty(n, np.int64), Changes.zeros(1)
        kernels.nearest().improve(rows_of_stage(model), np.append(0.0, after), *out, 0, n)
        return q

    def _q_in(self, state: int) -> Any:
        if isinstance(model := self._q, np.ndarray):
            return super()._q_in(state)
        rows, actions = rows_of_stage(model), model.n_actions
        start = rows.start[state * actions : (state + 1) * actions + 1]
        target, p = rows.target[start[0] : start[-1]], rows.p[start[0] : start[-1]]
        last = model.criterion.final_values(model.n_states)[target]
        after = np.vstack([self.v[1:, target], last]) * (p * (target != TERMINAL))
        reward = rows.reward[state * actions : (state + 1) * actions]
        return reward + model.gamma * after @ one_hot(rows_of(start), actions)

    def _columns(self) -> dict[str, Any]:
        if not isinstance(self._q, np.ndarray):
            parts: Any = ((self._q_at(stage), each) for stage, each in enumerate(self.policy))
        else:
            parts = [(self.q, self.policy)]
        gap, chance = [], []
        for q, policy in parts:
            gap.append(gaps(q, policy))
            if self.temperature:
                chance.append(self._softmax(q).max(axis=-1))
        return {"gap": np.array(gap), "probability": np.array(chance) if chance else None}

    def _summary(self) -> str:
        settings = {"gamma": self.gamma, "horizon": self.horizon}
        settings = {"average": True} if self.average else settings
        settings |= {"temperature": self.temperature or None}
        solved = "".join(
            f"{name}={str(x).removesuffix('.0')}, " for name, x in settings.items() if x is not None
        )
        return (
            f"Solution(shape={self._q.shape}, {solved}{gain_shown(self.gain)}"
            f"error_bound={self.error_bound:.2g}, iterations={self.iterations})"
        )
