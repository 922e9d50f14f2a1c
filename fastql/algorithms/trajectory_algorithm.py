"""What the algorithms that follow a trajectory have in common."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from .._util import checks
from ..engines.engine import Setup
from ..engines.trajectory.episodes import EpisodeSettings, with_default_limit
from ..engines.trajectory.trajectories import Trajectories
from ..kernels.arrays import Floats
from ..kernels.trajectory_structs import UpdateRule
from ..models.criterion import Criterion
from ..models.endings import rests_of, with_rests_as_ends
from ..models.model import Model, read_start
from ..models.policies import read_policy
from ..sampling.sampler import sampler_for
from .algorithm import Algorithm
from .rate_tables import RateTable, RateTables, is_scheduled
from .schedules import Constant, Rate, RescaledLinear, check_rate, default_rate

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
    # How far a pair's own terminations lower its default rate. Rules whose targets follow their own
    # changing policy or optimism must go on forgetting, and measure worse with any weight.
    ending_weight = 0.0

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

    def __eq__(self, other: Any) -> bool:
        """A dataclass would compare an array among the settings entry by entry."""
        return type(other) is type(self) and all(
            ours is theirs or np.array_equal(ours, theirs)
            for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)
        )

    def __hash__(self) -> int:
        return hash(type(self))

    def _store(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    @abstractmethod
    def rule(self, criterion: Criterion, setup: Setup | None) -> UpdateRule:
        """`setup` is None for a `QTable`, which has no model."""

    @property
    def pace(self) -> float:
        """How fast the default rate falls: the c of `RescaledLinear`."""
        return 1.0

    def default_lr(self, criterion: Criterion) -> Rate:
        return default_rate(criterion, RescaledLinear(self.pace))

    def rates(self, criterion: Criterion, lr: Rate | None = None) -> RateTables:
        """`lr` takes the place of the algorithm's own."""
        epsilon = self.default_epsilon if self.epsilon is None else self.epsilon
        horizon, by = criterion.effective_horizon, self.rate_by
        is_default = lr is None and self.lr is None and by == "visit"
        if lr is None:
            lr = self.lr or self.default_lr(criterion)
            if not is_scheduled(lr):  # the quickest kernels know only a table by visit
                lr, by = Constant(lr), "visit"  # type: ignore[arg-type]
        return RateTables(
            RateTable("lr", lr, by, horizon),
            RateTable("epsilon", epsilon, self.epsilon_by, horizon),
            self.pace * is_default,
            1 / horizon,
            self.ending_weight * (1 - 1 / horizon),
        )

    def _behavior(self, model: Model) -> Floats | None:
        if self.behavior is None:
            return None
        return read_policy(
            model.available_by_stage, model.shape, model.names, self.behavior, "behavior"
        )

    def begin(self, setup: Setup) -> ScheduledTrajectories:
        model = setup.model
        if (table := setup.sampler.table) and (rests := rests_of(table)).any():
            # No step is taken from a rest, so its value must be right from the start.
            q0 = np.where(rests[:, None], 0.0, setup.q0)
            setup = replace(setup, sampler=sampler_for(with_rests_as_ends(table)), q0=q0)
        start = None if self.start is None else read_start(self.start, model.names)
        limit = self.time_limit if isinstance(self.time_limit, int) else 0
        settings = EpisodeSettings(start, self._behavior(model), limit)
        if self.time_limit == "auto":
            settings = with_default_limit(model, setup.sampler, settings)
        rule, rates = self.rule(model.criterion, setup), self.rates(model.criterion)
        return ScheduledTrajectories(setup, rule, settings, rates)

    def advance(self, engine: ScheduledTrajectories, n: int) -> None:
        engine.run(*engine.rates.covering(engine.agents, engine.done, n, engine.goal))

    def estimate(self, engine: Trajectories) -> Floats:
        return engine.tables()
