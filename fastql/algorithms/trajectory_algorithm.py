"""What the algorithms that follow a trajectory have in common."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from .._util import checks
from ..engines.engine import Setup
from ..engines.trajectory.episodes import EpisodeSettings
from ..engines.trajectory.trajectories import Trajectories
from ..kernels.arrays import Floats
from ..kernels.trajectory_structs import UpdateRule
from ..models.criterion import Criterion
from ..models.endings import is_continuing
from ..models.model import Model, read_start
from ..models.policies import read_policy
from .algorithm import Algorithm
from .rate_tables import RateTable, RateTables, is_scheduled
from .schedules import Constant, Rate, RescaledLinear, check_rate, default_rate

TIME_LIMIT = 1000
LONGEST_CHUNK = 2**22  # steps, where no rate has to be listed for each


class ScheduledTrajectories(Trajectories):
    def __init__(
        self, setup: Setup, rule: UpdateRule, settings: EpisodeSettings, rates: RateTables
    ) -> None:
        super().__init__(setup, rule, settings)
        self.rates = rates
        if not rates.vary_by_step:
            self.longest_chunk = LONGEST_CHUNK


class TrajectoryAlgorithm(Algorithm):
    """A subclass is a dataclass with these settings, or with constants in place of some."""

    lr: Rate | None
    epsilon: Rate | None
    behavior: Any
    rate_by: str
    epsilon_by: str
    start: Any
    time_limit: int | str | None

    default_epsilon: ClassVar[float]
    learns_averages = False

    def __post_init__(self) -> None:
        check_rate(self.lr)
        if self.epsilon is not None:
            if self.behavior is not None:
                raise ValueError("epsilon and behavior each say how to act; give only one")
            if not is_scheduled(self.epsilon):
                checks.real("epsilon", self.epsilon, 0, 1)
        if self.rate_by not in ("visit", "step", "episode"):
            raise ValueError(f"rate_by is {self.rate_by!r}; choose 'visit', 'step' or 'episode'")
        if self.epsilon_by not in ("step", "episode"):
            raise ValueError(f"epsilon_by is {self.epsilon_by!r}; choose 'step' or 'episode'")
        if self.time_limit not in ("auto", None):
            self._store("time_limit", checks.count("time_limit", self.time_limit, 1))
        for name in ("behavior", "start"):
            if isinstance(given := getattr(self, name), list | np.ndarray):
                self._store(name, np.array(given))

    def _store(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    @abstractmethod
    def rule(self, criterion: Criterion, setup: Setup | None) -> UpdateRule:
        """`setup` is None for a `QTable`, which has no model."""

    def default_lr(self, criterion: Criterion) -> Rate:
        return default_rate(criterion, RescaledLinear())

    def rates(self, criterion: Criterion) -> RateTables:
        epsilon = self.default_epsilon if self.epsilon is None else self.epsilon
        horizon = criterion.effective_horizon
        lr, by = self.lr or self.default_lr(criterion), self.rate_by
        if not is_scheduled(lr):  # the quickest kernels know only a table by visit
            lr, by = Constant(lr), "visit"  # type: ignore[arg-type]
        return RateTables(
            RateTable("lr", lr, by, horizon),
            RateTable("epsilon", epsilon, self.epsilon_by, horizon),
        )

    def _time_limit(self, setup: Setup) -> int:
        if not isinstance(self.time_limit, str):
            return self.time_limit or 0
        table = setup.sampler.table
        unbroken = self.behavior is not None and table is not None and is_continuing(table)
        return 0 if unbroken or setup.sampler.is_live else setup.model.horizon or TIME_LIMIT

    def _behavior(self, model: Model) -> Floats | None:
        if self.behavior is None:
            return None
        return read_policy(
            model.available_by_stage, model.shape, model.names, self.behavior, "behavior"
        )

    def begin(self, setup: Setup) -> ScheduledTrajectories:
        model = setup.model
        start = None if self.start is None else read_start(self.start, model.names)
        settings = EpisodeSettings(start, self._behavior(model), self._time_limit(setup))
        rule, rates = self.rule(model.criterion, setup), self.rates(model.criterion)
        return ScheduledTrajectories(setup, rule, settings, rates)

    def advance(self, engine: ScheduledTrajectories, n: int) -> None:
        engine.run(*engine.rates.covering(engine.agents, engine.done, n, engine.goal))

    def estimate(self, engine: Trajectories) -> Floats:
        return engine.tables()
