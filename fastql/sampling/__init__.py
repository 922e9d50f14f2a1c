"""Drawing outcomes from tables, simulators and environments, through the same protocols."""

from typing import Any

from .._util.threads import Team
from ..models.environment import Environment
from ..models.model import Model
from ..models.simulator import Simulator
from ..models.table import as_table
from .environment_sampler import EnvironmentSampler
from .protocols import Sampler
from .simulator_sampler import SimulatorSampler
from .table_sampler import TableSampler
from .unlisted_sampler import UnlistedSampler


def sampler_for(model: Model) -> Sampler:
    """Picks the sampler by the model's type. No other code needs to test that type."""
    if isinstance(model, Simulator):
        return SimulatorSampler(model) if model.lists_states else UnlistedSampler(model)
    if isinstance(model, Environment):
        return EnvironmentSampler(model)
    return TableSampler(as_table(model))


def team_for(sampler: Sampler, threads: int | None, executor: Any = None) -> Team:
    """The threads for a run. Python code may not be thread-safe, so by default it gets one."""
    return Team(1 if threads is None and sampler.runs_python else threads, executor)
