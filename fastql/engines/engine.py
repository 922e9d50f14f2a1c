"""The base class of engines, what is needed to set one up, and snapshots of its tables."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .._util import checks
from .._util.threads import Team
from ..kernels.arrays import NO_FLOATS, NO_INTS, Floats, Ints
from ..models.model import Model
from ..sampling.drawers import whole_chunk
from ..sampling.protocols import Generative, Sampler, generative
from ..sampling.streams import Streams

Undo: TypeAlias = Callable[[], None]


def remember(arrays: Iterable[Any]) -> Undo:
    """A function that puts the present contents back into these arrays."""
    saved = [(array, array.copy()) for array in arrays]

    def undo() -> None:
        for array, contents in saved:
            array[...] = contents

    return undo


@dataclass(frozen=True)
class Setup:
    """What an algorithm's `begin` hands on to an engine."""

    model: Model
    sampler: Sampler
    streams: Streams
    team: Team
    q0: Floats

    @property
    def generative(self) -> Generative:
        """The sampler, for an engine that samples every pair. An environment is refused."""
        return generative(self.sampler)


class Snapshots:
    """Copies of an engine's tables, made within a chunk, so that frequent records need not end it.

    They stand in for the engine in an algorithm's `estimate` and in the recorder. Their arrays are
    ordered by time, and then by replicate.
    """

    capacity: int  # the most copies in a chunk
    times: Ints = NO_INTS  # the iterations after which copies are wanted

    def begin(self, until: int) -> Ints:
        """Drops the times after `until`, since a chunk may end sooner than the driver planned."""
        self.times = self.times[self.times <= until]
        return self.times

    def visits(self) -> Ints | None:
        return None

    def statistics(self) -> dict[str, Any]:
        return {}


def _no_episodes(what: str) -> ValueError:
    return ValueError(
        f"{what} needs an algorithm that plays episodes, such as UCBVI() or AsyncQ(); the others "
        "sample every pair in each iteration"
    )


class Engine(ABC):
    """The state of a run after `done` iterations."""

    grain = 8  # the fewest iterations in a chunk that amortise reading the model's table
    longest_chunk = 2**16  # iterations, few enough that their rates stay in the cache
    samples_every_pair = True
    takes_executor = False  # whether it can send a simulator's calls to one
    counts_episodes = False  # whether `clock` counts episodes instead of iterations

    def __init__(self, setup: Setup) -> None:
        self.model, self.kernels, self.team = setup.model, setup.streams.kernels, setup.team
        self.replicates = len(setup.streams)
        self.runs_user_code = setup.sampler.runs_user_code  # which may fail, or be slow
        self.done = 0
        self.until = 0  # the `clock` at which the driver's current call ends
        self.samples_per_iteration = self.work_per_iteration = setup.model.n_pairs
        self._counting = self._upcoming = NO_FLOATS

    def require_memory(self, each: int) -> None:
        """Refuses the run if `each` bytes for every replicate would not fit in memory."""
        checks.fits_in_memory(
            f"{self.replicates} replicates of a {self.model.shape} table",
            self.replicates * each,
            "run fewer replicates at a time",
        )

    def listed_model(self) -> Model:
        """The model, with the states of the estimate's rows."""
        return self.model

    @property
    def clock(self) -> int:
        """The iterations, or episodes if the run counts those, that all replicates have done."""
        return self.done

    def aim_at(self, stop: int) -> int:
        """The most iterations that the next chunk may have, if `clock` is not to pass `stop`."""
        return stop - self.done

    @property
    def effort(self) -> int:
        """The iterations that an average replicate has taken, by which chunks are timed."""
        return self.done

    def count_episodes(self) -> None:
        raise _no_episodes("episodes=")

    def keep_episodes(self) -> None:
        raise _no_episodes('record="episodes"')

    def chunk_size(self, wanted: int) -> int:
        """About `wanted` iterations, in a number that wastes no draws and idles no thread."""
        return whole_chunk(wanted)

    def upcoming(self, n: int) -> Floats:
        """The numbers of the next n iterations, counted from 1. The next call overwrites them."""
        # The buffer is reused, because on a tiny model allocating one costs more than the updates.
        if len(self._counting) < n:
            self._counting, self._upcoming = np.arange(1.0, n + 1), np.empty(n)
        return np.add(self._counting[:n], self.done, out=self._upcoming[:n])

    def all_or_nothing(self) -> AbstractContextManager[None]:
        """Undoes a chunk in which a user's code failed."""
        return self._undoing() if self.runs_user_code else nullcontext()

    @contextmanager
    def _undoing(self) -> Iterator[None]:
        done, undo = self.done, self.mark()
        try:
            yield
        except BaseException:
            undo()
            self.done = done
            raise

    def mark(self) -> Undo:
        """Returns a function that restores the present state. It must cost at most an iteration."""
        raise NotImplementedError

    @abstractmethod
    def export(self) -> dict[str, Any]:
        """The state as arrays, in a form that does not depend on the back end or the machine."""

    def expect(self, arrays: dict[str, Any]) -> None:  # noqa: B027
        """Takes on the size of a saved state, if the model alone does not fix it."""

    @abstractmethod
    def restore(self, arrays: dict[str, Any]) -> None:
        """The inverse of `export`, once `done` is set."""

    def take_snapshots(self) -> Snapshots | None:
        """Starts making copies within chunks, at the result's `times`. None if it cannot."""
        return None

    def detached(self, q: Floats) -> Floats:
        """An algorithm's estimate, copied if it is an array that the engine still uses."""
        return q

    @property
    def n_estimates(self) -> int:
        """How many entries of all the replicates' tables must be finite."""
        return self.replicates * self.model.n_pairs

    def visits(self) -> Ints | None:
        """How often each replicate has sampled each pair, or None if that is once an iteration."""
        return None

    def kept_arrays(self, replicated: bool) -> dict[str, Any]:
        """Copies of the arrays of a user's own algorithm, by name."""
        return {}

    def statistics(self) -> dict[str, Any]:
        """Running totals for the history, with one entry a replicate."""
        return {}
