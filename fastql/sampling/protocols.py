"""The interfaces through which models are sampled.

Every model has a `Sampler`, which makes a `Stepper` for following trajectories. The sampler of a
table or a simulator is `Generative`, and also makes a `Drawer` and a `Counter`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._util.threads import Team
from ..kernels import Kernels
from ..kernels.arrays import NO_FLOATS, Flags, Floats, Int32s, Ints
from ..models.model import Model
from ..models.outcomes import Outcomes, starts
from ..models.table import MDP
from ..models.unlisted import Unlisted
from .allocation import Allocation
from .drawers import Drawer, whole_chunk
from .layout import Layout
from .streams import Streams
from .tally import Tally


class Steering(NamedTuple):
    """A user's agent, as functions that take the place of the kernels with these names."""

    next_pair: Any
    learn_from: Any
    after_reset: Any
    after_step: Any
    walk_table: Any  # of (walk, table, r, n): up to n steps of replicate r


class Stepper:
    """Moves the agents of one run through a model, step by step."""

    cost: int  # of a step, in updates
    steering: Steering | None = None
    walkers = 1  # the trajectories of a replicate
    met: Unlisted | None = None  # the run's states, if the model does not list them
    # For those, a policy to keep to: from a state and its allowed actions, to the one to take.
    policy: Callable[[Any, Flags], Flags] | None = None

    def require(self, own_start: bool, time_limit: int) -> None:
        """Raises if it cannot impose the start distribution or the time limit that was given."""

    def attach(self, agents: Any) -> None:
        """Receives the engine's `AgentArrays`, before the first step and whenever they are new."""

    def steer(self, steering: Steering, compiled: tuple[Steering, int] | None) -> None:
        """Lets an agent choose and learn.

        Args:
            compiled: For calls from compiled code, the same functions and an address. These take
                the pair of a walk and that address in place of the walk.
        """
        self.steering = steering

    def run(self, walk: Any, lo: int, hi: int) -> None:
        """Takes replicates lo to hi through a chunk, which is a pinned `Walk`."""
        raise NotImplementedError

    def runner(self, walk: Any) -> Callable[[int, int], None]:
        """`run` bound to one chunk, so that repeated calls need no further set-up."""
        return partial(self.run, walk)

    def export(self) -> dict[str, Any]:
        return {}

    def restore(self, arrays: dict[str, Any]) -> None:
        """The inverse of `export`, once the agents are restored."""


class Counter(ABC):
    """Draws every pair once in each iteration, and counts the outcomes.

    The stages of a time-invariant model pool their samples. Even after an error or an interrupt
    while drawing, the counts are those of exactly `done` iterations.
    """

    runs_user_code = False

    def __init__(self, model: Model, streams: Streams, team: Team) -> None:
        self.model, self.streams, self.team, self.replicates = model, streams, team, len(streams)
        self.repeats = model.criterion.stages // len(model.available_by_stage)
        self.pairs = model.n_pairs // self.repeats
        self.done = 0

    @abstractmethod
    def add(self, n: int) -> None:
        """Counts n more iterations."""

    @abstractmethod
    def add_unevenly(self, allocation: Allocation) -> None:
        """Counts the next iterations, whose draws are spread over the pairs by this allocation."""

    def uneven_chunk_size(self, wanted: int) -> int:
        return wanted

    def listen(self) -> None:  # noqa: B027
        """Starts counting the draws that another engine makes from the same streams.

        That avoids calling a simulator twice for one sample. A table's draws are cheap to make
        again in `catch_up`, so its counter does nothing here.
        """

    def catch_up(self, done: int) -> None:
        """Counts whichever of the first `done` iterations have not been counted yet."""
        while self.done < done:
            wanted = self.chunk_size(max(8, 50_000_000 // (self.replicates * self.model.n_pairs)))
            self.add(min(wanted, done - self.done))

    def chunk_size(self, wanted: int) -> int:
        return whole_chunk(wanted)

    @abstractmethod
    def tally(self, replicate: int) -> Tally: ...

    @abstractmethod
    def frequencies(self, replicate: int) -> Outcomes:
        """The table whose probabilities are the observed frequencies."""

    def _by_row(self, by_pair: Any) -> Any:
        """Expands an array over the available pairs to all pairs, with 0 for unavailable ones."""
        available = self.model.available_by_stage.ravel()
        spread = np.zeros(len(available), by_pair.dtype)
        spread[available] = by_pair
        return spread

    def _table(self, width: Ints, target: Any, times: Any, mean_reward: Floats) -> Outcomes:
        p = times / np.repeat(np.add.reduceat(times, starts(width)[:-1]), width)
        start = starts(self._by_row(width))
        return Outcomes(start, target.astype(np.int32), p, self._by_row(mean_reward), NO_FLOATS)

    @abstractmethod
    def export(self) -> dict[str, Any]: ...

    @abstractmethod
    def restore(self, arrays: dict[str, Any]) -> None: ...


class Probe(NamedTuple):
    """A simulator's answers to fixed calls. They identify it, since code cannot be compared."""

    answers: Floats  # a row of next state, reward and terminated for each call
    repeatable: bool  # false if the simulator has randomness of its own


class Sampler(ABC):
    """How to sample one model. It holds no state of any run, so runs can share it."""

    table: MDP | None = None  # the model, if its transitions can be read as well as sampled
    runs_python = False  # if so, a sample holds the GIL and may not be thread-safe
    ends_own_episodes = False  # if so, it gets no time limit by default
    why_only_played = ""  # for one that is not `Generative`: the reason, and what to do instead
    rewards_are_bounded = False  # whether a range that holds every reward is known

    @property
    def runs_user_code(self) -> bool:
        """Whether sampling calls the user's code, which may fail or be slow."""
        return self.table is None

    @property
    def is_live(self) -> bool:
        """Whether it can only be played, as an environment or a simulator of unlisted states."""
        return not isinstance(self, Generative)

    @abstractmethod
    def stepper(self, streams: Streams) -> Stepper:
        """For following trajectories."""

    @abstractmethod
    def fingerprint(self) -> dict[str, str]:
        """The kind of model, and hashes of what can be read of the transitions."""

    def probe(self) -> Probe | None:
        """Answers to fixed calls, or None if the model is identified by its fingerprint alone."""
        return None


class Generative(Sampler):
    """A generative model, which gives an outcome of any pair at any time."""

    # The kernels that must come from the same back end as a layout whose lanes are states.
    draw_kernels: tuple[str, ...] = ()

    @abstractmethod
    def lanes_are_states(self, replicates: int, lanes: int) -> bool:
        """Picks the faster layout. Both give the same bits."""

    @abstractmethod
    def layout(self, lanes: int, by_state: bool) -> Layout: ...

    @abstractmethod
    def drawer(self, layout: Layout, kernels: Kernels, streams: Streams, team: Team) -> Drawer:
        """For drawing every pair's outcome in each iteration."""

    @abstractmethod
    def counter(self, streams: Streams, team: Team) -> Counter:
        """For counting those same draws."""

    @abstractmethod
    def sample(self, pairs: Ints, seed: int) -> tuple[Int32s, Floats]:
        """One next state, or TERMINAL, and one reward for each `state * n_actions + action`."""


def generative(sampler: Sampler) -> Generative:
    if not isinstance(sampler, Generative):
        raise ValueError(
            "synchronous algorithms and bounds sample every state at will, but "
            f"{sampler.why_only_played}"
        )
    return sampler
