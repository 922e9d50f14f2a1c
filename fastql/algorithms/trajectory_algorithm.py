"""The base class of algorithms that follow a trajectory, and the tables of their rates."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from .._util import checks
from ..engines.agents import AgentArrays
from ..engines.engine import Setup
from ..engines.trajectories import LONGEST_CHUNK, EpisodeSettings, Trajectories, with_default_limit
from ..kernels.arrays import NO_FLOATS, Floats
from ..kernels.trajectory_structs import BY_EPISODE, BY_STEP, BY_VISIT, CONSTANT, Rates, UpdateRule
from ..models.criterion import Criterion
from ..models.model import Model
from ..models.policies import read_policy
from ..models.table import rests_of, with_rests_as_ends
from ..models.validation import read_start
from ..sampling import sampler_for
from .algorithm import Algorithm
from .schedules import Constant, Rate, RescaledLinear, Schedule, check_rate, default_rate, evaluate

PER_DOUBLING = 1024  # entries of a `RateTable` for each doubling of the count
COUNTED = {"visit": BY_VISIT, "step": BY_STEP, "episode": BY_EPISODE}


def is_scheduled(rate: Rate | None) -> bool:
    return callable(rate) or isinstance(rate, Schedule)


class RateTable:
    """A schedule as a table for kernels. `name` is "lr" or "epsilon", and `by` is what it counts.

    Counts of visits and of episodes are rounded down to 11 significant bits, which is exact up to
    2,048 and within 0.1% beyond. The table then needs only 1,024 rates for each doubling of the
    count, and a kernel indexes it with the leading bits of the count as a float.
    """

    def __init__(self, name: str, rate: Rate, by: str, horizon: float) -> None:
        self._name, self._rate, self._horizon = name, rate, horizon
        self.by = COUNTED[by] if is_scheduled(rate) else CONSTANT
        self._table = NO_FLOATS if self.by else self._rounded(np.array([rate], np.float64))

    def at(self, counts: Floats) -> Floats:
        explores = self._name == "epsilon"
        return self._rounded(evaluate(self._rate, counts, self._horizon, self._name, explores))

    def _rounded(self, rates: Floats) -> Floats:
        """Rounds epsilon up to a multiple of 2**-32, as kernels compare it with 32 random bits."""
        return np.ceil(rates * 2**32) * 2.0**-32 if self._name == "epsilon" else rates

    def _up_to(self, count: int) -> Floats:
        doublings = count.bit_length() - 1
        size = (doublings - 1) * PER_DOUBLING + (count * PER_DOUBLING >> doublings) + 1
        if size > len(self._table):
            doubling, within = np.divmod(np.arange(len(self._table), size), PER_DOUBLING)
            counts = np.floor(np.ldexp(1 + within / PER_DOUBLING, doubling))
            self._table = np.append(self._table, self.at(counts))
        return self._table

    def covering(
        self, done: int, n: int, least: int, count: Callable[[], Any]
    ) -> tuple[Floats, int]:
        """The table for up to n steps after `done`, and how many of them it serves.

        A schedule may be invalid beyond the end of the run. So an invalid rate only reduces the
        steps served, and raises only if it falls within the first `least`. `count` returns the most
        visits or episodes so far. It may be slow, so `done` is tried first as an upper bound.
        """
        if self.by == CONSTANT:
            return self._table, n
        try:
            return self._from(done, n), n
        except ValueError as error:
            if "count" not in vars(error):
                raise
            reached = done if self.by == BY_STEP else int(count())
            n = max(least, min(n, vars(error)["count"] - 1 - reached))
        return self._from(reached, n), n

    def _from(self, reached: int, n: int) -> Floats:
        if self.by == BY_STEP:
            return self.at(np.arange(reached + 1.0, reached + n + 1))
        return self._up_to(reached + n)


class RateTables:
    def __init__(self, lr: RateTable, epsilon: RateTable, *default: float) -> None:
        """`default` holds `pace`, `leak` and `ending` of `Rates`, which shape the default lr."""
        self.lr, self.epsilon, self._default = lr, epsilon, default
        self.vary_by_step = BY_STEP in (lr.by, epsilon.by)

    def covering(
        self, agents: AgentArrays, done: int, n: int, goal: int, least: int = 1
    ) -> tuple[Rates, int]:
        """`RateTable.covering` for both tables. No replicate plays more than `goal` episodes."""
        found = []
        for table in self.lr, self.epsilon:
            counts = agents.struct.tables.visits
            if table.by == BY_EPISODE and goal < done + n:  # rates up to `goal` are enough
                rates, _ = table.covering(0, goal, goal, int)
            else:
                counts = agents.finished if table.by == BY_EPISODE else counts
                rates, n = table.covering(done, n, least, counts.max)
            found.append(rates)
        return Rates(found[0], self.lr.by, found[1], self.epsilon.by, *self._default), n


class ScheduledTrajectories(Trajectories):
    def __init__(
        self, setup: Setup, rule: UpdateRule, settings: EpisodeSettings, rates: RateTables
    ) -> None:
        super().__init__(setup, rule, settings)
        self.rates = rates
        if not rates.vary_by_step:
            self.longest_chunk = LONGEST_CHUNK


def with_episodes(
    setup: Setup, start: Any, behavior: Floats | None, time_limit: Any
) -> tuple[Setup, EpisodeSettings]:
    """How a run's episodes go, and its setup with the model that ends them."""
    model = setup.model
    if (table := setup.sampler.table) and (rests := rests_of(table)).any():
        # A rest is an absorbing state of zero reward. Entering one ends the episode, so its value
        # is never updated and must start at 0.
        q0 = np.where(rests[:, None], 0.0, setup.q0)
        setup = replace(setup, sampler=sampler_for(with_rests_as_ends(table)), q0=q0)
    start = None if start is None else read_start(start, model.names)
    limit = 0 if time_limit in ("auto", None) else checks.count("time_limit", time_limit, 1)
    settings = EpisodeSettings(start, behavior, limit)
    if time_limit == "auto":
        settings = with_default_limit(model, setup.sampler, settings)
    return setup, settings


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
    # How strongly a pair's own terminations lower its default rate. It is 0 for SARSA and UCBQ,
    # whose targets move with their policy or their optimism. They must keep forgetting old targets,
    # and measure worse with any weight.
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
        """Compares array settings as wholes, where a dataclass would compare entry by entry."""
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
            if not is_scheduled(lr):  # the fastest kernels need a table indexed by visit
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
        setup, settings = with_episodes(setup, self.start, self._behavior(model), self.time_limit)
        rule, rates = self.rule(model.criterion, setup), self.rates(model.criterion)
        return ScheduledTrajectories(setup, rule, settings, rates)

    def advance(self, engine: ScheduledTrajectories, n: int) -> None:
        engine.run(*engine.rates.covering(engine.agents, engine.done, n, engine.goal))

    def estimate(self, engine: Trajectories) -> Floats:
        return engine.tables()
