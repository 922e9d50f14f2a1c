"""What every kind of run holds."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._util import checks
from .._util.threads import Team
from .._util.undo import Undo
from ..kernels.arrays import NO_FLOATS, Floats
from ..models.model import Model
from ..sampling.drawers import whole_chunk
from ..sampling.sampler import Sampler
from ..sampling.streams import Streams


@dataclass(frozen=True)
class Setup:
    """What an algorithm's `begin` hands on to an engine."""

    model: Model
    sampler: Sampler
    streams: Streams
    team: Team
    q0: Floats


class Engine(ABC):
    """A run after `done` iterations."""

    grain = 8  # fewer iterations than this in a chunk would not pay for reading a table
    samples_every_pair = True

    def __init__(self, setup: Setup) -> None:
        self.model, self.kernels, self.team = setup.model, setup.streams.kernels, setup.team
        self.replicates = len(setup.streams)
        self.runs_user_code = setup.sampler.runs_user_code  # which may fail, or be slow
        self.done = 0
        self.until = 0  # where this call of the driver ends
        self.samples_per_iteration = setup.model.n_pairs
        self._counting = self._upcoming = NO_FLOATS

    def require_memory(self, each: int) -> None:
        """Refuses the run if `each` bytes for every replicate would not fit in memory."""
        checks.fits_in_memory(
            f"{self.replicates} replicates of a {self.model.shape} table",
            self.replicates * each,
            "run fewer replicates at a time",
        )

    def chunk_size(self, wanted: int) -> int:
        """About `wanted` iterations, in a number that wastes no draws and idles no thread."""
        return whole_chunk(wanted)

    def upcoming(self, n: int) -> Floats:
        """The numbers of the next n iterations, counted from 1. The next call overwrites them."""
        # The buffer is kept: on a tiny model, fresh pages for each chunk cost more than updates.
        if len(self._counting) < n:
            self._counting, self._upcoming = np.arange(1.0, n + 1), np.empty(n)
        return np.add(self._counting[:n], self.done, out=self._upcoming[:n])

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Undoes a chunk in which a user's code failed."""
        if not self.runs_user_code:
            yield
            return
        done, undo = self.done, self.mark()
        try:
            yield
        except BaseException:
            undo()
            self.done = done
            raise

    @abstractmethod
    def mark(self) -> Undo:
        """What brings back the present state. It may cost no more than an iteration does."""

    @abstractmethod
    def export(self) -> dict[str, Any]:
        """The state as arrays, in a form that does not depend on the back end or the machine."""

    @abstractmethod
    def restore(self, arrays: dict[str, Any]) -> None:
        """The inverse of `export`, once `done` is set."""

    def detached(self, q: Floats) -> Floats:
        """An algorithm's estimate, copied if it is an array that the engine still uses."""
        return q

    def statistics(self) -> dict[str, Any]:
        """Running totals for the history, with one entry a replicate."""
        return {}
