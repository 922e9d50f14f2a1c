"""The state behind a `QTable`: the arrays that its kernels update, and precomputed rates."""

from typing import Any

import numpy as np

from .. import kernels
from .._util import checks
from ..algorithms.schedules import Rate
from ..algorithms.trajectory_algorithm import (
    RateTable,
    RateTables,
    TrajectoryAlgorithm,
    is_scheduled,
)
from ..engines.agents import AgentArrays
from ..engines.trajectories import NO_EPISODES, NO_LOGS
from ..kernels.arrays import Floats, pin
from ..kernels.trajectory_structs import CONSTANT, DOUBLE_Q, TRIAL_PERIOD, Walk
from ..models.criterion import Criterion
from ..sampling.streams import Streams

AHEAD = 1024  # how many updates' rates are computed at a time
ENDLESS = checks.MAX_COUNT  # an episode limit that is never reached
_NEITHER = pin(NO_EPISODES), pin(NO_LOGS)


class TableAgent:
    """Holds `walk`, the pinned struct that a `QTable` passes to its kernels.

    Only the kernels count the updates, so an interrupt cannot leave a count in Python out of step.
    """

    rates: RateTables
    _until: int  # `walk` has rates until this many updates are done

    def __init__(
        self, q: Floats, algorithm: TrajectoryAlgorithm, criterion: Criterion, root: int
    ) -> None:
        """Updates change `q` in place."""
        self.algorithm, self.criterion, self.root = algorithm, criterion, root
        first = np.arange(len(q) + 1) * q.shape[1]
        streams = Streams(kernels.nearest(), root, range(1))
        self.arrays = AgentArrays(algorithm.rule(criterion, None), first, q.reshape(1, -1), streams)
        self._estimate, self._acting = q, self.arrays.struct.tables.q.reshape(q.shape)
        self.visits = self.arrays.struct.tables.visits.reshape(q.shape)
        self.walk: Any = None  # None until `prepare` builds it
        # A cache for `epsilon`: a schedule, a count, and the schedule's values from that count on.
        self._epsilons: tuple[Any, int, list[float]] = None, 0, []

    @property
    def updates(self) -> int:
        return int(self.arrays.steps[0])

    def table_to_act_on(self) -> Floats:
        """UCBQ acts on its optimistic table, but on its estimate in one episode of TRIAL_PERIOD.

        For the other algorithms the two tables are the same.
        """
        trial = self.arrays.finished[0] % TRIAL_PERIOD == TRIAL_PERIOD - 1
        return self._estimate if trial else self._acting

    def use_lr(self, lr: Rate | None) -> None:
        """Sets the learning rate. None selects the algorithm's own."""
        if self.walk and self.rates.lr.by == CONSTANT and not is_scheduled(lr):
            # A constant rate is overwritten in place, since a program may set it at every step.
            self.walk.struct.rates.lr[0] = lr
            return
        rates = self.algorithm.rates(self.criterion, lr)
        rates.lr.at(np.ones(2))  # so that a faulty schedule is refused now
        self.rates, self.walk = rates, None

    def prepare(self, n: int) -> None:
        """Rebuilds `walk` unless it already has rates and room for n more updates."""
        done, rates, arrays = self.updates, self.rates, self.arrays
        if self.walk and done + n <= self._until:
            return
        steady = rates.lr.by == rates.epsilon.by == CONSTANT and not arrays.struct.rule.planning
        self.walk, wanted = None, max(n, 2**40 if steady else AHEAD)
        found, n = rates.covering(arrays, done, wanted, ENDLESS, least=n)
        arrays.make_room(n)
        self._until, until = done + n, np.array([done + n])
        self.walk = pin(Walk(arrays.pinned, *_NEITHER, found, done, until, ENDLESS))

    def take_masks(self) -> None:
        if not self.arrays.struct.tables.allowed.size:
            self.walk = None
            self.arrays.take_masks()

    def forget_second_table(self) -> None:
        """Resets both of double Q-learning's tables to their mean, which is the estimate."""
        if self.arrays.struct.rule.kind == DOUBLE_Q:
            self.arrays.struct.tables.second[...] = 0

    def epsilon(self, schedule: Rate, by_episode: bool = False) -> float:
        """The schedule's value for the next update, or with `by_episode` for this episode."""
        done = int(self.arrays.finished[0]) if by_episode else self.updates
        known, first, values = self._epsilons
        if known is not schedule or not 0 <= done - first < len(values):
            table = RateTable("epsilon", schedule, "step", self.criterion.effective_horizon)
            # The caller may pass a new function each time, so look ahead only for one seen before.
            ahead = AHEAD if known is schedule else 1
            found, _ = table.covering(done, ahead, 1, int)
            self._epsilons = _, first, values = schedule, done, found.tolist()
        return values[done - first]

    def export(self) -> dict[str, Any]:
        return self.arrays.export()

    def restore(self, arrays: dict[str, Any]) -> None:
        """Restores these arrays, and leaves any others as they are."""
        self.arrays.restore(self.export() | arrays)
        self.walk = None
