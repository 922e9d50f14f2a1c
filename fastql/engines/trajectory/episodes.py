"""How a model's episodes start, go on and end, in the form that kernels read."""

from typing import NamedTuple

import numpy as np

from ...exact.bellman import rows_of_stage
from ...exact.graph import Graph
from ...kernels.arrays import NO_FLAGS, NO_FLOATS, NO_INTS, Flags, Floats
from ...kernels.trajectory_structs import Episodes, LoggedStep, Logs
from ...models.endings import absorbing
from ...models.model import Model
from ...models.table import MDP
from ...sampling.draw_tables import NO_DRAW_TABLE, choice_table
from ...sampling.sampler import Sampler

NO_EPISODES = Episodes(NO_DRAW_TABLE, NO_DRAW_TABLE, NO_FLOATS, 0, 0, 0, NO_FLAGS, 0, 0, NO_FLOATS)
NO_LOGS = Logs(0, NO_FLOATS, NO_INTS, LoggedStep.zeros(0))
TIME_LIMIT = 1000


class EpisodeSettings(NamedTuple):
    start: Floats | None  # by state; None for the model's own, or else uniform
    behavior: Floats | None  # the chances of the actions; None for epsilon-greedy play
    time_limit: int  # 0 for none
    limit_grows: bool = False
    stops: Flags = NO_FLAGS  # by state, whether entering it cuts an episode short


def _always_ends(table: MDP) -> bool:
    """Whether its episodes end under every policy."""
    return not Graph(rows_of_stage(table)).end_components(table.available.ravel())[0].any()


def with_default_limit(model: Model, sampler: Sampler, given: EpisodeSettings) -> EpisodeSettings:
    """A limit gets a trajectory out of a trap, and spreads it over the first states.

    It must not hide a state or cut short an episode that would end, so mostly it is one that grows.
    """
    table = sampler.table
    if model.horizon or sampler.is_live:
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


def episodes_of(model: Model, settings: EpisodeSettings, with_chances: bool) -> Episodes:
    start = model.start if settings.start is None else settings.start
    if start is None:
        start = np.full(model.n_states, 1 / model.n_states)
    behavior, chance = NO_DRAW_TABLE, NO_FLOATS
    if settings.behavior is not None:
        shape = model.criterion.stages, *model.shape[-2:]
        has = np.broadcast_to(model.available, shape).reshape(-1, model.n_actions)
        weights = np.broadcast_to(settings.behavior, shape).reshape(has.shape)
        behavior = choice_table(weights, has.cumsum().reshape(has.shape) - 1)
        chance = weights[has] if with_chances else NO_FLOATS
    horizon, stages_differ = model.horizon or 0, len(model.available_by_stage) > 1
    return Episodes(
        start=choice_table(start[None], np.arange(model.n_states)[None]),
        behavior=behavior,
        chance=chance,
        horizon=horizon,
        time_limit=settings.time_limit,
        limit_grows=int(settings.limit_grows),
        stops=settings.stops,
        stage_size=model.n_states if horizon else 0,
        shared_pairs=model.n_pairs // horizon if horizon and not stages_differ else 0,
        terminal=NO_FLOATS if model.terminal is None else model.terminal.copy(),
    )
