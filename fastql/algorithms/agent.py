"""An algorithm of the user's own that follows a trajectory."""

import dis
import random
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from .._util.user_code import globals_read
from ..engines.agent_engine import AgentEngine
from ..engines.agent_steps import Step
from ..engines.engine import Setup
from ..kernels.arrays import Floats
from .algorithm import Algorithm
from .trajectory_algorithm import with_episodes


def _refuse_mistakes(method: Any) -> None:
    """Finds two that Numba would report with no line, or not at all."""
    function = getattr(method, "py_func", method)
    code, name = function.__code__, function.__qualname__
    for each in dis.get_instructions(code):
        if each.opname == "STORE_ATTR" and each.positions:
            raise TypeError(
                f"{name} assigns to .{each.argval} ({code.co_filename}, line "
                f"{each.positions.lineno}); have `start` return it as an array, and write into "
                f"that, as in self.{each.argval}[:] *= 0.9"
            )
    if any(module in (random, np.random) for module, _ in globals_read(code, function.__globals__)):
        raise TypeError(f"{name} uses a global generator, which no seed would fix; use its rng")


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
        _refuse_mistakes(type(self).act)
        _refuse_mistakes(type(self).update)
        setup, settings = with_episodes(setup, None, None, getattr(self, "time_limit", "auto"))
        return AgentEngine(setup, self, settings)

    def advance(self, engine: AgentEngine, n: int) -> None:
        engine.play(n)

    def estimate(self, engine: AgentEngine) -> Floats:
        return engine.tables()
