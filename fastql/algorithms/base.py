"""What the learner asks of an algorithm."""

from abc import ABC, abstractmethod
from typing import Any

from ..engine.base import Engine, Setup
from ..kernels.arrays import Floats


class Algorithm(ABC):
    """Settings only, as a frozen dataclass. All that changes during a run lives in the engine."""

    @abstractmethod
    def begin(self, setup: Setup) -> Engine:
        """The state before the first iteration. Refuses a model that the algorithm cannot learn."""

    @abstractmethod
    def advance(self, engine: Any, n: int) -> None:
        """At least one more iteration and at most n. The outcome may not depend on n."""

    @abstractmethod
    def estimate(self, engine: Any) -> Floats:
        """New Q-tables, with replicates in front."""
