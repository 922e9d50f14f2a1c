"""`simulate`: playing a fixed policy, on the kernel of the trajectory algorithms."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import kernels
from .._util import checks
from .._util.interactive import Progress
from .._util.threads import Team
from ..engines.engine import Setup
from ..engines.trajectories import NO_RATES, EpisodeSettings, Trajectories
from ..exact.graph import Graph
from ..kernels.arrays import NO_FLAGS, NO_FLOATS, Flags, Floats, Ints
from ..kernels.structs import TERMINAL
from ..kernels.trajectory_structs import NO_LEARNING, Total, UpdateRule
from ..models.criterion import Criterion, Kind
from ..models.labelled import is_answer
from ..models.labels import labels_at
from ..models.model import Model, require_model
from ..models.outcomes import Outcomes, positions, starts
from ..models.policies import as_array, as_chances, read_choices, state_by_state
from ..models.table import MDP, rests_of, rows_of_stage
from ..models.validation import read_start
from ..results import Answer, Solution
from ..results.answers import label_columns
from ..sampling import sampler_for
from ..sampling.streams import SIMULATION_STREAMS, Streams, root_seed

CHUNK = 2**15  # steps
NEGLIGIBLE = 1e-8  # the discount at which an episode is cut short
PATIENCE = 10**5  # the least time limit for discounted episodes that are known to end
LONGEST_EPISODE = 10**7  # the steps after which an episode is an error, if gamma = 1 with no limit
BATCHES = 30  # the number of batches of steps whose means give a standard error


@dataclass(frozen=True, eq=False)
class Simulation:
    """What a policy earned. The arrays have an entry for each episode.

    Attributes:
        returns: Discounted by the model's gamma, so that their mean estimates `evaluate`.
        totals: Not discounted, with any terminal value. NaN if the episode was cut short once its
            discount was negligible.
        truncated: Whether the time limit or the last step cut the episode short.
        mean, standard_error: Of the returns; or, if `steps` was given, of the reward per step.
    """

    returns: Floats
    totals: Floats
    lengths: Ints
    truncated: Flags
    mean: float
    standard_error: float
    _model: Model
    _steps: Callable[[], list[Any]]  # gives `LoggedStep` records, chunk by chunk

    def __repr__(self) -> str:
        return (
            f"Simulation(episodes={len(self.returns)}, steps={self.lengths.sum()}, "
            f"mean={self.mean:.6g}, standard_error={self.standard_error:.2g})"
        )

    def to_frame(self) -> Any:
        """A pandas frame with a row for each step, whose columns `fit` takes."""
        import pandas as pd

        model, lengths = self._model, self.lengths
        checks.fits_in_memory(
            f"{lengths.sum():,} steps", 150 * int(lengths.sum()), "simulate fewer"
        )
        chunks = self._steps()
        pair, target, reward = (
            np.concatenate([c[k] for c in chunks]) for k in ("pair", "target", "reward")
        )
        pairs = np.flatnonzero(model.available) % (model.n_states * model.n_actions)
        state, action = np.divmod(pairs[pair % len(pairs)], model.n_actions)
        episode, ended = np.repeat(np.arange(len(lengths)), lengths), target == TERMINAL
        step = np.arange(len(pair)) - (lengths.cumsum() - lengths)[episode]
        following = labels_at(model.states, np.where(ended, state, target))
        if model.horizon:  # as in `to_gymnasium`, the last step ends and pays the terminal value
            final = ~ended & (step == model.horizon - 1)
            terminal = model.gamma * model.criterion.final_values(model.n_states)
            reward[final] += terminal[target[final]]
            ended |= final
        last = {"reward": reward, "next_state": following, "terminated": ended}
        columns = {"episode": episode, "step": step}
        columns |= label_columns("state", model.states, state, [*columns, "action", *last])
        columns |= label_columns("action", model.actions, action, [*columns, *last])
        return pd.DataFrame(columns | last)


class Play(NamedTuple):
    """Everything that determines a simulation's steps, so that they can be replayed."""

    model: Model
    policy: Any  # from `read_choices`; or for states that are not listed, a `Stepper.policy`
    start: Floats | None
    time_limit: int
    rests: Flags  # by state, whether entering it ends an episode; or empty
    stops: Flags  # by state, whether the engine stops there: the rests and any idle states
    leaves_rests: bool  # whether a new episode follows a rest; otherwise play is over
    root: int
    backend: str

    def engine(self) -> Trajectories:
        model, streams = self.model, Streams(kernels.load(self.backend), self.root, range(1))
        settings = EpisodeSettings(self.start, None, self.time_limit, stops=self.stops)
        table, policy = sampler_for(model).table, self.policy
        if table and table.horizon and len(table.available_by_stage) == 1 and policy.ndim == 2:
            # An engine has arrays for every stage. This way it needs them for only one.
            criterion = Criterion.read(table.gamma)
            model = MDP.from_outcomes(table.outcomes, table.available, criterion)
            limit = min(self.time_limit or table.horizon, table.horizon)
            script = np.ascontiguousarray(np.broadcast_to(policy, table.shape[:-1]))
            settings = settings._replace(time_limit=limit, script=script)
        elif model.lists_states:
            settings = settings._replace(behavior=as_chances(policy, model.n_actions))
        setup = Setup(model, sampler_for(model), streams, Team(1), np.zeros(()))
        engine = Trajectories(setup, UpdateRule(NO_LEARNING, model.gamma), settings, CHUNK)
        if not model.lists_states:
            engine.keep_to(policy)
        return engine

    def chunks(self, engine: Trajectories, sizes: Iterator[int]) -> Iterator[Any]:
        """Arrays of `LoggedStep` records. Each is overwritten by the next."""
        for size in sizes:
            engine.run(NO_RATES, size)
            steps = engine.steps(size)
            target = steps["target"]
            if len(self.rests) and (resting := self.rests[target] & (target >= 0)).any():
                target[resting] = TERMINAL
                if not self.leaves_rests:
                    yield steps[: resting.argmax() + 1]
                    return
            yield steps

    def again(self, steps: int) -> list[Any]:
        sizes = (min(CHUNK, steps - done) for done in range(0, steps, CHUNK))
        return [chunk.copy() for chunk in self.chunks(self.engine(), sizes)]


def _frozen(policy: Any) -> Any:
    """A `QTable` as a plain answer, since its own `act` would draw numbers and add states."""
    if not is_answer(policy) or isinstance(policy, Answer):
        return policy
    return Solution(policy.q, policy.v, policy.policy, math.inf, 0, names=policy.names)


def _as_played(table: MDP, choices: Any) -> MDP:
    """The table restricted to the actions that the policy takes, which may be far smaller."""
    used = np.zeros(table.available_by_stage.shape, np.bool_)
    if choices.ndim == 2:
        np.put_along_axis(used, choices[..., None], True, axis=2)
    else:
        used |= (choices > 0).any(axis=0) if len(used) == 1 else choices > 0
    outcomes, rows = table.outcomes, used.ravel()
    _, at = positions(outcomes.start, np.flatnonzero(rows))
    start = starts(np.diff(outcomes.start) * rows)
    reward = outcomes.reward[at] if len(outcomes.reward) else NO_FLOATS
    outcomes = Outcomes(start, outcomes.target[at], outcomes.p[at], outcomes.mean_reward, reward)
    return MDP.from_outcomes(outcomes, used, table.criterion, None, table.names)


def _prospects(played: MDP, rests: Flags, start: Floats | None) -> tuple[Flags, bool]:
    """The idle states, and whether every episode is sure to end or to reach one of them.

    A state is idle if play from it can neither end nor meet a nonzero reward.
    """
    graph, outcomes = Graph(rows_of_stage(played)), played.outcomes
    size = np.empty(len(outcomes.mean_reward))
    graph.kernels.row_totals(outcomes.start, abs(outcomes.each_reward()), size)
    ends = np.append(0, np.flatnonzero(rests) + 1)
    if (size[played.available.ravel()] > 0).all() and not outcomes.terminates:
        return np.zeros_like(rests), False
    idle = ~graph.reaches(np.append(ends, graph.owner[size > 0] + 1))
    endless = ~graph.reaches(np.append(ends, np.flatnonzero(idle) + 1))
    if start is not None and endless.any() and not endless.all():
        endless &= graph.reached_from(np.flatnonzero(start))
    return idle, not endless.any()


def _default_limit(model: Model, surely_stops: bool) -> int:
    """The time limit if none is given.

    A discounted episode is cut short once its return no longer changes. One that is sure to stop
    is allowed at least PATIENCE steps.
    """
    if model.average:
        raise ValueError("with average=True, episodes need not end; give steps=, or a time_limit")
    if model.criterion.kind is not Kind.DISCOUNTED:
        return model.horizon or LONGEST_EPISODE
    needed = math.ceil(math.log(NEGLIGIBLE) / math.log(model.gamma)) if model.gamma else 1
    return max(needed, PATIENCE * surely_stops)


class Accounts:
    """A simulation's running totals. It also sizes the chunks, to waste few simulator calls."""

    def __init__(self, play: Play, episodes: int | None, steps: int | None) -> None:
        self._play, self._episodes, self._steps = play, episodes, steps
        self._terminal = play.model.criterion.final_values(play.model.n_states)
        self.episodes = self.steps = 0
        self.totals = Total.zeros(1)  # the last is for the episode under way
        self._edges = np.unique(np.arange(BATCHES + 1) * (steps or 0) // BATCHES)
        self._batches = np.zeros(len(self._edges) - 1)

    def sizes(self, frugal: bool) -> Iterator[int]:
        while self._steps and self.steps < self._steps:
            yield min(CHUNK, int(self._edges[self._edges > self.steps][0]) - self.steps)
        while self._episodes and (left := self._episodes - self.episodes):
            usual = (self.steps + 1) / (self.episodes + 1)
            yield min(
                CHUNK, max(left, int(left * usual / 4)) if frugal else int(left * usual) + 256
            )

    def add(self, chunk: Any) -> int:
        """Adds a chunk to the totals, up to the last episode wanted. Returns the steps used."""
        model, size = self._play.model, len(self.totals)
        if (needed := (self._episodes or self.episodes + len(chunk)) + 1) > size:
            checks.fits_in_memory(f"{needed:,} episodes", 100 * needed, "simulate fewer")
            kept, self.totals = (
                self.totals,
                Total.zeros(needed if self._episodes else max(needed, 2 * size)),
            )
            self.totals[:size] = kept
        ending = model.gamma, model.horizon or 0, self._terminal
        used: int = kernels.nearest().total_episodes(chunk, *ending, self.totals, self.episodes)
        self.episodes = int(chunk["finished"][used - 1])
        if self._steps:
            self._batches[self._edges.searchsorted(self.steps, "right") - 1] += chunk[
                "reward"
            ].sum()
        self.steps += used
        return used

    def by_episode(self) -> list[Any]:
        """The returns, totals, lengths and truncations. An episode under way is truncated."""
        begun = self.totals[: self.episodes + bool(self.totals["length"][self.episodes])]
        numbers = [begun[name].copy() for name in ("discounted", "plain", "length")]
        return [*numbers, begun["truncated"] > 0]

    def estimate(self) -> tuple[float, float]:
        """The mean and its standard error.

        Successive steps are correlated, so with `steps=` the error comes from the means of long
        batches of them, which are nearly independent (the method of batch means).
        """
        if self._steps:
            samples = self._batches / np.diff(self._edges)
            mean = self.totals["plain"].sum() / self._steps
        else:
            mean = (samples := self.totals["discounted"][: self.episodes]).mean()
        error = samples.std(ddof=1) / math.sqrt(len(samples)) if len(samples) > 1 else math.nan
        return float(mean), float(error)


def simulate(
    model: Model,
    policy: Any,
    episodes: int | None = None,
    *,
    steps: int | None = None,
    start: Any = None,
    time_limit: int | None = None,
    rng: Any = None,
    backend: str = "auto",
    progress: bool | None = None,
) -> Simulation:
    """Plays a policy on a table, a simulator or an environment. A seed fixes the result.

    Args:
        policy: As for `MDP.with_policy`: a solution, a result, an array, a dict or a function.
        episodes: How many to play. Without a time limit, a discounted one that may never end is
            cut short once the discount is below 1e-8, and its total is then NaN.
        steps: Instead, how many steps to take, over any number of episodes. Without a time limit,
            play stops in an absorbing state of reward 0, and the remaining steps earn 0.
        start: A state or a distribution. The default is the model's, or else uniform.
        time_limit: The most steps in an episode.
    """
    require_model(model)
    if (episodes is None) == (steps is None):
        raise ValueError("give either episodes= or steps=")
    if getattr(policy, "replicates", None) is not None:
        raise ValueError("policy is a result with replicates; pass one, as result.policy[0]")
    episodes = None if episodes is None else checks.count("episodes", episodes, 1)
    steps = None if steps is None else checks.count("steps", steps, 1)
    limit = 0 if time_limit is None else checks.count("time_limit", time_limit, 1)
    if model.lists_states:
        layout = model.available_by_stage, model.shape, model.names
        choices: Any = read_choices(*layout, np.asarray(as_array(policy, *layout)))
    else:
        choices = state_by_state(_frozen(policy), model.actions)
    sampler = sampler_for(model)
    first = model.start if start is None else read_start(start, model.names)
    if getattr(model, "is_vector", False):
        raise ValueError("simulate plays one episode after another; give it a single environment")
    rests = stops = NO_FLAGS
    default_limit, surely_stops = (
        bool(episodes and not limit),
        getattr(model, "has_time_limit", False),
    )
    if table := sampler.table:
        model, rests = _as_played(table, choices), rests_of(table)
        stops = rests
        if default_limit and not table.horizon:
            idle, surely_stops = _prospects(model, rests, first)
            stops = rests | idle
    limit = _default_limit(model, surely_stops) if default_limit else limit
    root = root_seed(rng) ^ SIMULATION_STREAMS
    play = Play(
        model, choices, first, limit, rests if rests.any() else NO_FLAGS, stops, bool(limit), root,
        backend,
    )  # fmt: skip

    # `to_frame` needs the steps. Compiled ones are replayed from the seed, which is quicker than
    # storing them. Those of Python code are stored, since it may not repeat itself.
    engine, accounts, kept = play.engine(), Accounts(play, episodes, steps), []
    endless = default_limit and model.criterion.kind is Kind.TOTAL
    with Progress(progress, episodes or steps or 0, "episode" if episodes else "step") as bar:
        for chunk in play.chunks(engine, accounts.sizes(sampler.runs_python)):
            before, used = accounts.episodes, accounts.add(chunk)
            if sampler.runs_python:
                kept.append(chunk[:used].copy())
            ended = accounts.totals[before : accounts.episodes]
            if endless and ended["truncated"][ended["length"] == limit].any():
                raise ValueError(
                    f"an episode has lasted {limit:,} steps, so the policy may never end; "
                    "give a time_limit, steps=, or a start= from which it does"
                )
            bar.reach(accounts.episodes if episodes else accounts.steps)
    returns, totals, lengths, truncated = accounts.by_episode()
    if default_limit:
        totals[truncated & (lengths == limit)] = np.nan
    replay = kept.copy if kept else partial(play.again, accounts.steps)
    listed = model if model.lists_states else engine.listed_model()
    return Simulation(returns, totals, lengths, truncated, *accounts.estimate(), listed, replay)
