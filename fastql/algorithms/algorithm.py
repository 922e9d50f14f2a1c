"""What the learner asks of an algorithm."""

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

from ..engines.engine import Engine, Setup
from ..kernels.arrays import Floats, Ints
from .descriptions import BUILT_IN, describe


class LoopSafety(Enum):
    """With gamma = 1, which loops of zero reward an algorithm learns, by what may follow them."""

    NO_REWARDS = auto()  # only rewards of zero, as in an absorbing state
    NO_GAINS = auto()  # losses too, if each estimate is a mean of its start and its targets
    ANY = auto()


class Conclusion(NamedTuple):
    """Each has replicates in front."""

    q: Floats
    policy: Ints | None = None  # if it is not simply the greedy one
    gain: Floats | None = None  # with average=True


class Algorithm(ABC):
    """Settings only, as a frozen dataclass. All that changes during a run lives in the engine."""

    loop_safety: ClassVar[LoopSafety] = LoopSafety.NO_REWARDS
    learns_averages: ClassVar[bool] = True  # a user's own algorithm is taken on trust
    __reads_snapshots: ClassVar[bool]  # private, since checkpoints take public ones for settings

    def __init_subclass__(cls, snapshots: bool = False) -> None:
        """`snapshots` says that `estimate` also works on `Snapshots`.

        It is not inherited, since a subclass may read more of the engine than they hold.
        """
        cls.__reads_snapshots = snapshots
        if cls.__module__.startswith("fastql.algorithms."):
            BUILT_IN[cls.__name__] = cls

    @property
    def reads_snapshots(self) -> bool:
        return self.__reads_snapshots

    def described(self) -> Any:
        """As JSON, for saved files."""
        return describe(self)

    @abstractmethod
    def begin(self, setup: Setup) -> Engine:
        """The state before the first iteration. Refuses a model that the algorithm cannot learn."""

    @abstractmethod
    def advance(self, engine: Any, n: int) -> None:
        """At least one more iteration and at most n. The outcome may not depend on n."""

    @abstractmethod
    def estimate(self, engine: Any) -> Floats:
        """New Q-tables, with replicates in front."""

    def conclude(self, engine: Any, final: bool) -> Conclusion:
        """A `final` one goes to the user as an answer, so it may be refused."""
        return Conclusion(self.estimate(engine))
