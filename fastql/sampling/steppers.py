"""What moves agents along their trajectories, and how a table does it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..kernels import Kernels
from ..kernels.arrays import NO_INT32S
from ..kernels.pinning import pin
from ..kernels.structs import TERMINAL, DrawTable
from ..kernels.trajectory_structs import (
    BY_STEP,
    BY_VISIT,
    CONSTANT,
    DOUBLE_Q,
    EXPECTED_SARSA,
    Q_LEARNING,
    SARSA,
    TransitionTable,
)
from ..models.table import MDP
from .draw_tables import evened, labelled

FAST_WALKS = {
    Q_LEARNING: "walk_q",
    SARSA: "walk_sarsa",
    EXPECTED_SARSA: "walk_expected",
    DOUBLE_Q: "walk_double",
}


class Stepper:
    cost: int  # of a step, in updates
    walkers = 1  # the trajectories of a replicate

    def require(self, own_start: bool, time_limit: int) -> None:
        """Refuses a start or a time limit that it cannot impose."""

    def attach(self, agents: Any) -> None:
        """Is told of the engine's `AgentArrays`, before the first step."""

    def run(self, walk: Any, lo: int, hi: int) -> None:
        """Takes replicates lo to hi through a chunk, which is a pinned `Walk`."""
        raise NotImplementedError

    def runner(self, walk: Any) -> Callable[[int, int], None]:
        """`run`, to be called many times."""
        return partial(self.run, walk)

    def export(self) -> dict[str, Any]:
        return {}

    def restore(self, arrays: dict[str, Any]) -> None:
        """The inverse of `export`, once the agents are restored."""


def _transitions(model: MDP, table: DrawTable) -> Any:
    if len(table.cut) >= 2**31:
        raise ValueError(
            f"the model has {len(table.cut):,} transitions; a trajectory takes up to 2**31"
        )
    if len(table.reward):
        labels = np.arange(len(table.cut), dtype=np.int32)
        target = table.target
        reward = table.reward
    else:
        labels, target = table.target - TERMINAL, NO_INT32S
        reward = model.outcomes.mean_reward[model.available_by_stage.ravel()]
    return pin(TransitionTable(*evened(labelled(table, labels)), target, reward))


def _kernel_for(walk: Any) -> str:
    agents, episodes, logs, rates = (part.struct for part in walk[:4])
    plain = not (episodes.horizon or len(episodes.behavior.start) or len(logs.steps))
    plain &= rates.lr_by == BY_VISIT and rates.epsilon_by in (CONSTANT, BY_STEP)
    return FAST_WALKS.get(agents.rule.kind if plain and len(agents.tables.v) else -1, "walk_any")


class TableStepper(Stepper):
    cost = 15

    def __init__(self, model: MDP, table: DrawTable, kernels: Kernels) -> None:
        self._kernels = kernels
        self._transitions = model.cached("transitions", lambda: _transitions(model, table))

    def runner(self, walk: Any) -> Callable[[int, int], None]:
        return partial(getattr(self._kernels, _kernel_for(walk.struct)), walk, self._transitions)
