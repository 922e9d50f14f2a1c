"""What the learner asks of an algorithm."""

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import Any, ClassVar

from ..engines.engine import Engine, Setup
from ..kernels.arrays import Floats, Ints


class LoopSafety(Enum):
    """With gamma = 1, which loops of zero reward an algorithm learns, by what may follow them."""

    NO_REWARDS = auto()  # only rewards of zero, as in an absorbing state
    NO_GAINS = auto()  # losses too, if each estimate is a mean of its start and its targets
    ANY = auto()


class Algorithm(ABC):
    """Settings only, as a frozen dataclass. All that changes during a run lives in the engine."""

    loop_safety: ClassVar[LoopSafety] = LoopSafety.NO_REWARDS

    @abstractmethod
    def begin(self, setup: Setup) -> Engine:
        """The state before the first iteration. Refuses a model that the algorithm cannot learn."""

    @abstractmethod
    def advance(self, engine: Any, n: int) -> None:
        """At least one more iteration and at most n. The outcome may not depend on n."""

    @abstractmethod
    def estimate(self, engine: Any) -> Floats:
        """New Q-tables, with replicates in front."""

    def conclude(self, engine: Any, final: bool) -> tuple[Floats, Ints | None]:
        """The estimate, and its policies if they are not simply the greedy ones.

        A `final` one goes to the user as an answer, so it may be refused.
        """
        return self.estimate(engine), None
