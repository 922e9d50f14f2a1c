"""A run along trajectories, and how its episodes start, go on and end."""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np

from .. import kernels
from .._util import checks
from ..exact.graph import Graph
from ..kernels.arrays import NO_FLAGS, NO_FLOATS, NO_INTS, Flags, Floats, Ints, pin
from ..kernels.trajectory_structs import (
    CONSTANT,
    DOUBLE_Q,
    EXPECTED_SARSA,
    NO_LEARNING,
    UCB_Q,
    UCB_VI,
    Episodes,
    LoggedStep,
    Logs,
    Rates,
    UpdateRule,
    Walk,
)
from ..models.labels import Names
from ..models.model import Model
from ..models.outcomes import starts
from ..models.stored_labels import classes_in, describe_typed, restore_typed
from ..models.table import MDP, absorbing, rows_of_stage
from ..sampling.drawers import NO_DRAW_TABLE
from ..sampling.protocols import Sampler
from ..sampling.table_draws import choice_table
from .agents import AgentArrays, Standing, TrajectorySnapshots, longest_trace, remembers, widened
from .engine import Engine, Setup

NO_EPISODES = Episodes(
    NO_DRAW_TABLE, NO_DRAW_TABLE, NO_FLOATS, NO_INTS, 0, 0, 0, NO_FLAGS, 0, 0, NO_FLOATS
)
NO_LOGS = Logs(0, NO_FLOATS, NO_INTS, LoggedStep.zeros(0))
NO_RATES = Rates(np.zeros(1), CONSTANT, np.zeros(1), CONSTANT)  # for the rule NO_LEARNING
LONGEST_CHUNK = 2**22  # steps, unless a rate varies by step and so needs an entry for each
TIME_LIMIT = 1000
SPARE_PAIRS = 2**15  # the room that a run begins with, for states that are not listed
SAVED_LIMITS = "time_limit", "limit_grows"  # saved in checkpoints, since their defaults may change


class EpisodeSettings(NamedTuple):
    start: Floats | None  # by state; None for the model's own, or else uniform
    behavior: Floats | None  # the chances of the actions; None for epsilon-greedy play
    time_limit: int  # 0 for none
    limit_grows: bool = False
    stops: Flags = NO_FLAGS  # by state, whether entering it cuts an episode short
    script: Ints = NO_INTS  # in place of `behavior`, the action by step of the episode and by state


def _always_ends(table: MDP) -> bool:
    """Whether its episodes end under every policy."""
    return not Graph(rows_of_stage(table)).end_components(table.available.ravel())[0].any()


def with_default_limit(model: Model, sampler: Sampler, given: EpisodeSettings) -> EpisodeSettings:
    """Adds the default time limit, as tabulated in docs/playing.md.

    A limit frees a trajectory that is stuck, and makes it restart from the other first states. A
    fixed one could keep a state out of reach or cut short an episode that would end, so in most
    cases the limit grows during the run.
    """
    table = sampler.table
    if model.horizon or sampler.ends_own_episodes:
        return given
    start = model.start if given.start is None else given.start
    starts_anywhere = start is None or bool(start.all())
    if table and table.outcomes.terminates:
        if table.cached("always ends", lambda: _always_ends(table)):
            return given
    elif (
        table and given.behavior is not None and (table.n_states == 1 or not absorbing(table).any())
    ):
        return given  # one unbroken trajectory, as in the theory
    elif table and starts_anywhere:
        return given._replace(time_limit=TIME_LIMIT)
    least = TIME_LIMIT if starts_anywhere else max(TIME_LIMIT, 10 * model.n_states)
    return given._replace(time_limit=least, limit_grows=True)


def _require_discoverable(setup: Setup, settings: EpisodeSettings) -> None:
    if len(setup.streams) > 1:
        raise ValueError(
            "this model does not list its states, so each replicate would number them differently; "
            "call learn once for each seed"
        )
    if settings.behavior is not None:
        raise ValueError("behavior is read for every state, so it needs them listed; use epsilon")


def episodes_of(model: Model, settings: EpisodeSettings, with_chances: bool) -> Episodes:
    start = model.start if settings.start is None else settings.start
    if start is None:
        start = np.full(n := max(model.n_states, 1), 1 / n)
    behavior, chance = NO_DRAW_TABLE, NO_FLOATS
    if settings.behavior is not None:
        shape = model.criterion.stages, *model.shape[-2:]
        has = np.broadcast_to(model.available, shape).reshape(-1, model.n_actions)
        weights = np.broadcast_to(settings.behavior, shape).reshape(has.shape)
        behavior = choice_table(weights, has.cumsum().reshape(has.shape) - 1)
        chance = weights[has] if with_chances else NO_FLOATS
    elif len(settings.script):
        pairs = (model.available.cumsum().reshape(model.shape) - 1).T.reshape(-1, 1)
        behavior = choice_table(np.ones(pairs.shape), pairs)
    horizon, stages_differ = model.horizon or 0, len(model.available_by_stage) > 1
    return Episodes(
        start=choice_table(start[None], np.arange(len(start))[None]),
        behavior=behavior,
        chance=chance,
        script=settings.script,
        horizon=horizon,
        time_limit=settings.time_limit,
        limit_grows=int(settings.limit_grows),
        stops=settings.stops,
        stage_size=model.n_states if horizon else 0,
        shared_pairs=model.n_pairs // horizon if horizon and not stages_differ else 0,
        terminal=NO_FLOATS if model.terminal is None else model.terminal.copy(),
    )


class Observer(Protocol):
    """Code that inspects a run at chosen steps within a chunk."""

    def pauses(self, done: int, until: int) -> Sequence[int]:
        """The steps of this chunk after which it wants to look."""

    def on_pause(self, lo: int, hi: int) -> Callable[[int], None]:
        """What to call with each pause's number, in the thread that runs replicates lo to hi."""


class Trajectories(Engine):
    """The engine of the algorithms that follow trajectories.

    Its tables hold only the available pairs, in order, so that choosing an action needs no mask.

    Each replicate counts its own steps. The counts differ if the run counts episodes, or after an
    error in the user's code. `done` is then the lowest count among the unfinished replicates.
    """

    samples_every_pair = False

    def __init__(
        self, setup: Setup, rule: UpdateRule, settings: EpisodeSettings, kept_steps: int = 0
    ) -> None:
        """`kept_steps` logs each chunk for `steps`. No chunk may then have more steps than that."""
        super().__init__(setup)
        model = self.model
        nodes, traced = model.criterion.stages * model.n_states, longest_trace(rule, model.n_pairs)
        by_pair = (
            3 + (rule.kind in (DOUBLE_Q, UCB_Q)) + 4 * remembers(rule) + 4 * (rule.kind == UCB_VI)
        )
        self.require_memory(8 * (nodes * (by_pair * model.n_actions + 4) + 3 * traced + 48))
        self.samples_per_iteration, self._table = 1, setup.sampler.table
        self.work_per_iteration = 1 + rule.planning + traced // 4 + 100 * (rule.kind == UCB_VI)
        self._episodes = pin(
            episodes_of(model, settings, rule.kind == EXPECTED_SARSA or setup.sampler.is_live)
        )
        self._stepper = setup.sampler.stepper(setup.streams)
        self._stepper.require(settings.start is not None, settings.time_limit)

        self._rule, self._setup, self._met = rule, setup, self._stepper.met
        if self._met is not None:
            _require_discoverable(setup, settings)
            rows = len(self._met) + max(256, SPARE_PAIRS // model.n_actions)
            self._hold(np.ones((rows, model.n_actions), np.bool_))
        else:
            self._hold(np.broadcast_to(model.available, model.shape))
        self.agents.struct.replicates["deadline"] = settings.time_limit
        largest = abs(self._episodes.struct.terminal).max(initial=0)
        self.agents.struct.plans.planners["unit"] = largest

        self._logs = pin(NO_LOGS._replace(steps=LoggedStep.zeros(kept_steps)))
        self.keeps_episodes = False
        self.goal = checks.MAX_COUNT  # in episodes
        self._effort = 0
        self.observer: Observer | None = None

    def _hold(self, mask: Flags, before: AgentArrays | None = None) -> None:
        """Makes the agents' arrays for these available pairs, which may extend those `before`."""
        q = np.broadcast_to(self._setup.q0, (self.replicates, *mask.shape))[:, mask]
        first, cached = starts(mask.sum(axis=-1).ravel()), self._rule.kind != NO_LEARNING
        agents = AgentArrays(
            self._rule, first, np.ascontiguousarray(q), self._setup.streams, self._stepper.walkers,
            cached,
        )  # fmt: skip
        if before:
            agents.take_over(before)
        self.agents, self._mask, self._standing = agents, mask, Standing(mask, agents)
        self._stepper.attach(agents)
        self._refresh()

    def _hold_states(self, rows: int) -> None:
        if rows > len(self._mask):
            shape = rows, self.model.n_actions
            checks.fits_in_memory(f"{rows:,} states", 100 * math.prod(shape), "lower max_states")
            self._hold(np.ones(shape, np.bool_), self.agents)

    def keep_to(self, policy: Callable[[Any, Flags], Flags]) -> None:
        """Plays a policy on states that are not listed; see `Stepper.policy`."""
        self._stepper.policy = policy

    def listed_model(self) -> Model:
        if self._met is None:
            return self.model
        available = np.ones((1, len(self._met), self.model.n_actions), np.bool_)
        names = Names(self._met.copy(), self.model.actions)
        return Model(available, self.model.criterion, None, names)

    def _rows_met(self, tables: Any) -> Any:
        return tables if self._met is None else tables[:, : len(self._met)].copy()

    def chunk_size(self, wanted: int) -> int:
        """Each step may meet a new state, so a long chunk would need room for many."""
        most = wanted if self._met is None else max(len(self._mask) // 8, len(self._met) // 4)
        return super().chunk_size(min(wanted, most))

    def _refresh(self) -> None:
        """Works out each node's value and greedy action from `q`."""
        kernels.nearest().refresh_all(pin(self.agents.struct.tables))

    def count_episodes(self) -> None:
        episodes, table = self._episodes.struct, self._table
        if table and not (table.outcomes.terminates or episodes.horizon or episodes.time_limit):
            raise ValueError(
                "this model's episodes never end; give iterations=, or the algorithm a time_limit"
            )
        self.counts_episodes, self.observer = True, None  # snapshots are timed in steps

    def keep_episodes(self) -> None:
        self.keeps_episodes = True
        self._log_episodes(*(np.zeros((self.replicates, 0), kind) for kind in (float, np.int64)))

    def _log_episodes(self, returns: Floats, lengths: Ints) -> None:
        logs = self._logs.struct._replace(returns=returns, lengths=lengths)
        self._logs = pin(logs._replace(capacity=returns.shape[1]))

    def _make_room(self, n: int) -> None:
        if self._met is not None:
            # A step and the reset after it may each meet a state, as may a vector's other walkers.
            needed = len(self._met) + 2 * (n + self._stepper.walkers)
            if needed > len(self._mask):
                self._hold_states(min(needed + len(self._met) // 2, self._met.limit))
        self.agents.make_room(n)
        if not self.keeps_episodes:
            return
        logs, used = self._logs.struct, int(self.agents.finished.max())
        if (needed := min(used + n, self.goal)) > logs.capacity:
            size = needed + used // 2
            checks.fits_in_memory(
                f"{needed:,} episodes of {self.replicates} replicates",
                16 * (size + used) * self.replicates,
                "record less often, as with Record(every=1000)",
            )
            self._log_episodes(widened(logs.returns, used, size), widened(logs.lengths, used, size))

    def episode_log(self) -> tuple[Floats, Ints]:
        """The returns and lengths of finished episodes, and zeros where a replicate has fewer."""
        logs, used = self._logs.struct, self.agents.finished.max()
        return logs.returns[:, :used], logs.lengths[:, :used]

    @property
    def clock(self) -> int:
        return int(self.agents.finished.min()) if self.counts_episodes else self.done

    def aim_at(self, stop: int) -> int:
        if not self.counts_episodes:
            return stop - self.done
        self.goal = stop
        self._find_hindmost()
        return checks.MAX_COUNT

    def _find_hindmost(self) -> None:
        steps = self.agents.steps
        self.done = int(steps.min(where=self.agents.finished < self.goal, initial=steps.max()))

    def run(self, rates: Rates, n: int) -> None:
        """Takes up to n steps from `done` on. `rates` must cover those steps."""
        self._make_room(n)
        parts = self.agents.pinned, self._episodes, self._logs, pin(rates)
        observer, last = self.observer, self.done + n
        pauses = observer.pauses(self.done, last) if observer else ()

        def share(lo: int, hi: int) -> None:
            stop = np.array([last])
            run = self._stepper.runner(pin(Walk(*parts, self.done, stop, self.goal)))
            if observer:
                look = observer.on_pause(lo, hi)
                for k, step in enumerate(pauses):
                    stop[0] = step
                    run(lo, hi)
                    look(k)
            stop[0] = last
            run(lo, hi)

        before, work = self.agents.steps.sum(), self._stepper.cost * self.work_per_iteration * n
        try:
            self.team.split(self.replicates, work * self.replicates, share)
        finally:
            self._find_hindmost()
            self._effort += -int((before - self.agents.steps.sum()) // self.replicates)

    @property
    def effort(self) -> int:
        return self._effort

    def steps(self, n: int) -> Any:
        """The first n `LoggedStep` records of the last chunk. The next chunk overwrites them."""
        return self._logs.struct.steps[:n]

    def _barred(self) -> Any:
        """The pairs that a mask forbids, and that were never taken."""
        tables = self.agents.struct.tables
        return ~tables.allowed & (tables.visits == 0) if tables.allowed.size else False

    def allowed(self) -> Flags:
        """The pairs that are available and not barred, with replicates in front."""
        allowed = np.repeat(self._mask[None], self.replicates, axis=0)
        # Only models whose pairs are all available have masks, so the shapes agree.
        if self.agents.struct.tables.allowed.size:
            allowed &= ~self._barred().reshape(allowed.shape)
        return self._rows_met(allowed)

    def tables(self) -> Floats:
        """New Q-tables, with replicates in front."""
        q = self._rows_met(self._standing.tables())
        if self.agents.struct.tables.allowed.size:
            q[~self.allowed()] = -np.inf
        return q

    @property
    def n_estimates(self) -> int:
        if self.agents.struct.tables.allowed.size:
            return int(np.count_nonzero(self.allowed()))
        return super().n_estimates

    def visits(self) -> Ints:
        return self._rows_met(self._standing.visits())

    def all_or_nothing(self) -> AbstractContextManager[None]:
        """The user's code can fail only between updates, so there is nothing to undo."""
        return nullcontext()

    def statistics(self) -> dict[str, Any]:
        return self._standing.statistics()

    def take_snapshots(self) -> TrajectorySnapshots | None:
        snapshots = TrajectorySnapshots(self._mask, self.agents)
        if snapshots.capacity <= 1:
            return None
        self.observer = snapshots
        return snapshots

    def _classes(self) -> dict[str, Any]:
        """No file may name code to import, so a saved state's classes come from the model."""
        return classes_in([*self.model.states, *self.model.actions])

    def export(self) -> dict[str, Any]:
        arrays = self.agents.export() | self._stepper.export()
        if self.keeps_episodes:
            arrays["returns"], arrays["lengths"] = self.episode_log()
        if self._met is not None:
            classes = self._classes()
            states = [describe_typed(state, classes) for state in self._met]
            text = json.dumps({"met": states, "masked": self._met.masked})
            arrays["states"] = np.frombuffer(text.encode(), np.uint8)
        limit = {name: getattr(self._episodes.struct, name) for name in SAVED_LIMITS}
        return arrays | {name: np.array([value]) for name, value in limit.items()}

    def expect(self, arrays: dict[str, Any]) -> None:
        if self._met is not None:
            saved, classes = json.loads(arrays["states"].tobytes()), self._classes()
            self._met.masked |= bool(saved["masked"])
            for state in saved["met"]:
                self._met.number(restore_typed(state, classes))
            self._hold_states(max(len(self._met), arrays["q"].size // self.model.n_actions))

    def restore(self, arrays: dict[str, Any]) -> None:
        episodes, node, age = self._episodes.struct, arrays["node"], arrays["age"]
        self.agents.restore(arrays, self.model.criterion.stages)
        checks.indices("the episode's age", age, episodes.horizon or checks.MAX_COUNT)
        if episodes.horizon and (np.maximum(node, 0) // episodes.stage_size != age).any():
            raise ValueError("the trajectory's state and stage disagree")
        self._episodes = pin(
            episodes._replace(**{name: int(arrays[name][0]) for name in SAVED_LIMITS})
        )
        if self.keeps_episodes:
            shape = self.replicates, self.agents.finished.max()
            self._log_episodes(*(arrays[k].reshape(shape).copy() for k in ("returns", "lengths")))
        self._stepper.restore(arrays)
        self._find_hindmost()
        self._refresh()
