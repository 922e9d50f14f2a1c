"""The one interface through which everything samples a model."""

from typing import Protocol

from .._util.threads import Team
from ..kernels import Kernels
from ..kernels.arrays import Floats, Int32s, Ints
from ..models.environment import Environment
from ..models.model import Model
from ..models.simulator import Simulator
from ..models.table import MDP
from .counter import Counter
from .drawers import Drawer
from .environment_sampler import EnvironmentSampler
from .layout import Layout
from .simulator_sampler import Probe, SimulatorSampler
from .steppers import Stepper
from .streams import Streams
from .table_sampler import TableSampler


class Sampler(Protocol):
    """It holds nothing of any run, so one serves them all."""

    @property
    def table(self) -> MDP | None:
        """The model, if its transitions can be read as well as sampled."""

    @property
    def runs_user_code(self) -> bool:
        """If so, a draw may fail or be slow."""

    @property
    def runs_python(self) -> bool:
        """If so, draws hold the GIL and may not be thread-safe."""

    @property
    def is_live(self) -> bool:
        """If so, it has a state of its own, and can be stepped but not sampled at will."""

    @property
    def rewards_are_bounded(self) -> bool:
        """Whether a range that holds every reward is known."""

    @property
    def draw_kernels(self) -> tuple[str, ...]:
        """The kernels that must come from the same back end as a layout whose lanes are states."""

    def lanes_are_states(self, replicates: int, lanes: int) -> bool:
        """Picks the faster layout. Both give the same bits."""

    def layout(self, lanes: int, by_state: bool) -> Layout: ...

    def drawer(self, layout: Layout, kernels: Kernels, streams: Streams, team: Team) -> Drawer:
        """For drawing every pair's outcome in each iteration."""

    def counter(self, streams: Streams, team: Team) -> Counter:
        """For counting those same draws."""

    def stepper(self, streams: Streams) -> Stepper:
        """For following trajectories."""

    def sample(self, pairs: Ints, seed: int) -> tuple[Int32s, Floats]:
        """One next state, or TERMINAL, and one reward for each `state * n_actions + action`."""

    def fingerprint(self) -> dict[str, str]:
        """The kind of model, and hashes of what can be read of the transitions."""

    def probe(self) -> Probe | None:
        """Answers to fixed calls, or None if the fingerprint tells all."""


def sampler_for(model: Model) -> Sampler:
    """This is the only place that asks which kind a model is."""
    if isinstance(model, Simulator):
        return SimulatorSampler(model)
    if isinstance(model, Environment):
        return EnvironmentSampler(model)
    return TableSampler(model.as_table())


def team_for(sampler: Sampler, threads: int | None) -> Team:
    """Python code gets more than one thread only on request."""
    return Team(1 if threads is None and sampler.runs_python else threads)
