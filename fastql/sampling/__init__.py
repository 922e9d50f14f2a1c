"""Drawing outcomes from tables, simulators and environments, through the same protocols."""

from .._util.threads import Team
from ..models.environment import Environment
from ..models.model import Model
from ..models.simulator import Simulator
from ..models.table import as_table
from .environment_sampler import EnvironmentSampler
from .protocols import Sampler
from .simulator_sampler import SimulatorSampler
from .table_sampler import TableSampler


def sampler_for(model: Model) -> Sampler:
    """This is the only place that asks which kind a model is."""
    if isinstance(model, Simulator):
        return SimulatorSampler(model)
    if isinstance(model, Environment):
        return EnvironmentSampler(model)
    return TableSampler(as_table(model))


def team_for(sampler: Sampler, threads: int | None) -> Team:
    """Python code gets more than one thread only on request."""
    return Team(1 if threads is None and sampler.runs_python else threads)
