"""What a policy is to maximise."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from .._util import checks

DEFAULT_GAMMA = 0.99


class Kind(Enum):
    DISCOUNTED = auto()  # gamma < 1, for ever
    HORIZON = auto()  # a number of stages, at any gamma
    TOTAL = auto()  # gamma = 1, until the episode ends


@dataclass(frozen=True)
class Criterion:
    kind: Kind
    gamma: float
    horizon: int | None
    stages: int  # the horizon, or 1
    effective_horizon: float  # the horizon, or 1 / (1 - gamma)
    stated_gamma: float | None  # None if gamma was left to its default

    @classmethod
    def read(cls, gamma: float | None, horizon: int | None = None) -> Self:
        """From the arguments that users give."""
        stated = None if gamma is None else checks.real("gamma", gamma, 0, 1)
        if horizon is not None:
            stages = checks.count("horizon", horizon, 1)
            return cls(
                Kind.HORIZON, 1.0 if stated is None else stated, stages, stages, stages, stated
            )
        gamma = DEFAULT_GAMMA if stated is None else stated
        if gamma == 1:
            return cls(Kind.TOTAL, gamma, None, 1, math.inf, stated)
        return cls(Kind.DISCOUNTED, gamma, None, 1, 1 / (1 - gamma), stated)
