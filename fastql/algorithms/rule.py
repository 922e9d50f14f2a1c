"""An algorithm of your own, written as one NumPy update."""

from abc import abstractmethod
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from .._util import checks
from ..engines.engine import Setup
from ..engines.rule_engine import RuleEngine
from ..exact.errors import SolveError
from ..kernels.arrays import Floats
from .algorithm import Algorithm


class Rule(Algorithm):
    """Subclass it as a frozen dataclass, and write `update`.

    A rule sees the same draws as the built-in algorithms. With a horizon it is applied to each
    stage in turn, from the last to the first, and each stage has its own `state`.
    """

    @abstractmethod
    def update(self, q: Floats, draw: Any, t: int, *state: Any) -> Floats:
        """The table after iteration t = 1, 2, ...

        Args:
            q: (replicates, S, A), with -inf for unavailable actions. You may change it in place.
            draw: `draw.backup(v)` is reward + gamma * v[s'] for a fresh s' of every pair.
                `draw.next_state`, `draw.reward` and `draw.terminated` are shaped like q too.
            state: The arrays that `start` gave, as attributes. It is passed only if there are any.
        """

    def start(self, q: Floats) -> dict[str, Any]:
        """Arrays to keep between iterations and in checkpoints, by name, given the first table."""
        return {}

    def output(self, q: Floats, t: int, *state: Any) -> Floats:
        """The table to report after t iterations, if not q. It must have no side effects."""
        return q

    def begin(self, setup: Setup) -> RuleEngine:
        return RuleEngine(setup, self.start)

    def advance(self, engine: RuleEngine, n: int) -> None:
        before = dict(vars(self))
        engine.run(self.update, n)
        for name, value in vars(self).items():
            cached = isinstance(getattr(type(self), name, None), cached_property)
            if value is not before.get(name) and not cached:
                raise ValueError(
                    f"update changed self.{name}, which replicates, stages and checkpoints would "
                    "all get wrong; return such arrays from start, and use them through state"
                )

    def estimate(self, engine: RuleEngine) -> Floats:
        tables = []
        for stage, (q, state) in enumerate(
            zip(engine.q[: len(engine.stages)], engine.states, strict=False)
        ):
            # `output` gets copies, so that if it changes them, recording cannot alter the run.
            own = [copy(state)] if vars(state) else []
            shown = self.output(q.copy("F"), engine.done, *own) if engine.done else q.copy("F")
            tables.append(engine.checked(shown, stage, "output"))
        q = engine.joined(tables)
        if (bad := ~np.isfinite(q) & engine.model.available).any():
            raise SolveError(
                f"after {engine.done} iterations of {type(self).__name__}, "
                f"{checks.place('q', bad.argmax(), q.shape)} is {q.flat[bad.argmax()]}: the rule "
                "diverges or overflows float64, or it mixes in the -inf of an unavailable action"
            )
        return q
