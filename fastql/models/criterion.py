"""What a policy is to maximise."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Self

import numpy as np

from .._util import checks
from ..kernels.arrays import Floats

DEFAULT_GAMMA = 0.99


class Kind(Enum):
    DISCOUNTED = auto()  # gamma < 1, for ever
    HORIZON = auto()  # a number of stages, at any gamma
    TOTAL = auto()  # gamma = 1, until the episode ends
    AVERAGE = auto()  # the reward per step, in the long run


@dataclass(frozen=True, eq=False)
class Criterion:
    kind: Kind
    gamma: float
    horizon: int | None
    stages: int  # the horizon, or 1
    effective_horizon: float  # the horizon, or 1 / (1 - gamma)
    stated_gamma: float | None  # None if gamma was left to its default
    terminal: Floats | None = None  # what each state is worth after the last stage

    @classmethod
    def read(
        cls,
        gamma: float | None,
        horizon: int | None = None,
        terminal: Any = None,
        average: Any = False,
    ) -> Self:
        """Checks the user's arguments. `terminal` is left for the model, which knows the states."""
        stated = None if gamma is None else checks.real("gamma", gamma, 0, 1)
        checks.flag("average", average)
        if terminal is not None and horizon is None:
            raise ValueError(
                "terminal gives the states' values after the last stage, so it needs a horizon; "
                "to end episodes in some states, mark the transitions into them as terminated"
            )
        if average:
            if horizon is not None or stated not in (None, 1):
                given = f"gamma={stated:g}" if horizon is None else f"horizon={horizon}"
                raise ValueError(
                    f"average=True counts every step alike, for ever; leave out {given}"
                )
            return cls(Kind.AVERAGE, 1.0, None, 1, math.inf, stated)
        if horizon is not None:
            stages, gamma = checks.count("horizon", horizon, 1), 1.0 if stated is None else stated
            return cls(Kind.HORIZON, gamma, stages, stages, stages, stated, terminal)
        gamma = DEFAULT_GAMMA if stated is None else stated
        if gamma == 1:
            return cls(Kind.TOTAL, gamma, None, 1, math.inf, stated)
        return cls(Kind.DISCOUNTED, gamma, None, 1, 1 / (1 - gamma), stated)

    def final_values(self, n_states: int) -> Floats:
        """A new array of each state's value after the last stage: `terminal`, or else zeros."""
        return np.full(n_states, 0.0 if self.terminal is None else self.terminal)
