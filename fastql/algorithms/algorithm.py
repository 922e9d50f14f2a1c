"""What the learner asks of an algorithm."""

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

from ..engines.engine import Engine, Setup
from ..kernels.arrays import Floats, Ints
from .descriptions import BUILT_IN, describe


class LoopSafety(Enum):
    """With gamma = 1, the loops of zero reward whose values an algorithm learns correctly.

    Loops are classed by the rewards that can be earned after leaving them.
    """

    NO_REWARDS = auto()  # only rewards of zero, as in an absorbing state
    NO_GAINS = auto()  # losses too; for estimates that are weighted means of q0 and their targets
    ANY = auto()


class Conclusion(NamedTuple):
    """What an algorithm reports. The first axis of each array is the replicates."""

    q: Floats
    policy: Ints | None = None  # if it is not simply the greedy one
    gain: Floats | None = None  # with average=True


class Algorithm(ABC):
    """Settings only, as a frozen dataclass. All that changes during a run lives in the engine."""

    loop_safety: ClassVar[LoopSafety] = LoopSafety.NO_REWARDS
    learns_averages: ClassVar[bool] = True  # with average=True; assumed of a user's own algorithm
    # It is private, since checkpoints treat public class attributes as settings.
    __reads_snapshots: ClassVar[bool]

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
        """Runs at least one iteration and at most n. How a run is split must not affect results."""

    @abstractmethod
    def estimate(self, engine: Any) -> Floats:
        """New Q-tables, with replicates in front."""

    def conclude(self, engine: Any, final: bool) -> Conclusion:
        """The estimate, with any policy and gain. If `final`, it may raise rather than mislead.

        A final conclusion is the user's answer. The others serve records and stopping rules.
        """
        return Conclusion(self.estimate(engine))
