"""An algorithm of the user's own that follows a trajectory."""

from abc import abstractmethod
from typing import Any, ClassVar

from ..engines.agent_engine import AgentEngine
from ..engines.agent_steps import Step
from ..engines.engine import Setup
from ..kernels.arrays import Floats
from .algorithm import Algorithm
from .trajectory_algorithm import with_episodes


class Agent(Algorithm):
    """Subclass this as a frozen dataclass, and write `act` and `update`. Numba compiles them.

    In those two, `self` has the fields that are numbers or arrays, and the arrays from `start`.
    `q` is one replicate's table, (S, A), with -inf for unavailable actions. With a horizon it has
    a row for each stage and state, numbered stage * S + state. Take all randomness from `rng`.

    A field named `time_limit` is the most steps in an episode, as for `AsyncQ`.
    """

    boundscheck: ClassVar[bool] = True  # without it, a bad index can crash the process

    def start(self, q: Floats) -> dict[str, Any]:
        """The arrays that a replicate keeps, by name. It is plain Python, and may write into q."""
        return {}

    @abstractmethod
    def act(self, q: Floats, state: int, rng: Any) -> int:
        """The number of the action to take."""

    @abstractmethod
    def update(self, q: Floats, step: Step, rng: Any) -> None:
        """Learns from a step, by writing into `q` and the arrays of `self`."""

    def begin(self, setup: Setup) -> AgentEngine:
        setup, settings = with_episodes(setup, None, None, getattr(self, "time_limit", "auto"))
        return AgentEngine(setup, self, settings)

    def advance(self, engine: AgentEngine, n: int) -> None:
        engine.play(n)

    def estimate(self, engine: AgentEngine) -> Floats:
        return engine.tables()
