"""What a `QTable` hands to its kernels: an agent's arrays, and rates for the updates to come."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .. import kernels
from .._util import checks
from ..algorithms.rate_tables import RateTable, RateTables
from ..algorithms.schedules import Rate
from ..algorithms.trajectory_algorithm import TrajectoryAlgorithm
from ..engines.trajectory.agents import AgentArrays
from ..engines.trajectory.episodes import NO_EPISODES, NO_LOGS
from ..kernels.arrays import Floats
from ..kernels.pinning import pin
from ..kernels.trajectory_structs import CONSTANT, Walk
from ..models.criterion import Criterion
from ..sampling.streams import Streams

T = TypeVar("T")
AHEAD = 1024  # updates whose rates are worked out at a time
ENDLESS = checks.MAX_COUNT  # episodes
_NEITHER = pin(NO_EPISODES), pin(NO_LOGS)


def _looking_ahead(make: Callable[[int], T], n: int, ahead: int) -> tuple[T, int]:
    """A schedule need be valid only for the updates that are made."""
    try:
        return make(max(n, ahead)), max(n, ahead)
    except ValueError:
        return make(n), n


class TableAgent:
    """`walk` serves the updates up to number `ready`; `prepare` moves that on."""

    def __init__(
        self, q: Floats, algorithm: TrajectoryAlgorithm, criterion: Criterion, root: int
    ) -> None:
        """It learns in `q` itself."""
        self.algorithm, self.criterion, self.root = algorithm, criterion, root
        first, streams = (
            np.arange(len(q) + 1) * q.shape[1],
            Streams(kernels.nearest(), root, range(1)),
        )
        self.arrays = AgentArrays(algorithm.rule(criterion, None), first, q.reshape(1, -1), streams)
        self.acting = self.arrays.struct.tables.q.reshape(q.shape)
        self.visits = self.arrays.struct.tables.visits.reshape(q.shape)
        self.updates = self.ready = 0
        self._epsilons: tuple[Any, int, list[float]] = (
            None,
            0,
            [],
        )  # of a schedule, from an update on

    def use_lr(self, lr: Rate) -> None:
        algorithm, horizon = self.algorithm, self.criterion.effective_horizon
        table = RateTable("lr", lr, algorithm.rate_by, horizon)
        table.at(np.ones(2))  # so that a faulty schedule is refused now
        self.rates, self.ready = RateTables(table, algorithm.rates(self.criterion).epsilon), 0

    def prepare(self, n: int) -> None:
        done, rates = self.updates, self.rates
        steady = (
            rates.lr.by == rates.epsilon.by == CONSTANT and not self.arrays.struct.rule.planning
        )
        ended = int(self.arrays.finished[0])
        found, n = _looking_ahead(
            lambda n: rates.covering(done, done + n, ended + n), n, 2**40 if steady else AHEAD
        )
        self.arrays.make_room(n)
        self.arrays.steps[0], self.ready = done, done + n
        agents, scratch, (episodes, logs) = self.arrays.pinned, self.arrays.scratch(), _NEITHER
        self.walk = pin(Walk(agents, episodes, logs, found, done, self.ready, ENDLESS, scratch))

    def take_masks(self) -> None:
        if not self.arrays.struct.tables.allowed.size:
            self.arrays.take_masks()
            self.ready = 0

    def epsilon(self, schedule: Rate, by_episode: bool = False) -> float:
        """Its value for the next update, or for the episode under way."""
        done = int(self.arrays.finished[0]) if by_episode else self.updates
        known, first, values = self._epsilons
        if known is not schedule or not 0 <= done - first < len(values):
            table = RateTable("epsilon", schedule, "step", self.criterion.effective_horizon)
            ahead = AHEAD if known is schedule else 1  # a new function may come with each call
            found, _ = _looking_ahead(lambda n: table.covering(done, done + n, 0), 1, ahead)
            self._epsilons = _, first, values = schedule, done, found.tolist()
        return values[done - first]

    def export(self) -> dict[str, Any]:
        self.arrays.steps[0] = self.updates
        return self.arrays.export()

    def restore(self, arrays: dict[str, Any]) -> None:
        """Whatever is not among these stays as it is."""
        self.arrays.restore(self.export() | arrays)
        self.updates, self.ready = int(self.arrays.steps[0]), 0
