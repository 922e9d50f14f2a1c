"""What every kind of run holds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _checks as checks
from .._threads import Team
from ..kernels import Kernels
from ..kernels.arrays import NO_FLOATS, Floats, Ints
from ..models.base import Model
from ..models.mdp import MDP

MAX_LANES = 8


def whole_vectors(n: int) -> int:
    """n, rounded up to what a kernel that writes whole vectors needs on any back end."""
    return -(-n // MAX_LANES) * MAX_LANES


@dataclass(frozen=True)
class Setup:
    model: Model
    kernels: Kernels
    team: Team
    root: int  # the seed of all the replicates' streams
    replicates: range
    q0: Floats


class Root(int):
    """A root seed that was drawn before, and is to be used as it is."""


def root_seed(rng: Any) -> int:
    """One word from the user's generator, from which every draw of a run follows."""
    if isinstance(rng, Root):
        return int(rng)
    return int(np.random.default_rng(rng).integers(-(2**63), 2**63))


def streams(setup: Setup) -> tuple[Ints, Ints]:
    """Each replicate's seed and step, rounded up to whole vectors."""
    seed, step = np.empty((2, whole_vectors(len(setup.replicates))), np.int64)
    setup.kernels.split(setup.root, setup.replicates.start, seed, step)
    return seed, step


def stride(model: Model) -> int:
    """The words that an iteration takes: one for each available pair of each stage, then a coin.

    It is odd so that one pair's successive positions differ in every bit, the lowest included.
    """
    return (model.n_pairs + 1) | 1


class Engine:
    """A run after `done` iterations, held in `arrays`."""

    grain = 8  # fewer iterations than this in a chunk would not pay for reading a table

    def __init__(self, setup: Setup) -> None:
        self.model, self.kernels, self.team = setup.model, setup.kernels, setup.team
        self.replicates = len(setup.replicates)
        self.done = 0
        self.until = 0  # where this call of the driver ends: how far it pays to draw ahead
        self.arrays: dict[str, Any] = {}
        self.samples_per_iteration = setup.model.n_pairs
        self._counting = self._upcoming = NO_FLOATS

    def require_room(self, each: int) -> None:
        """Refuses the run if `each` bytes for every replicate would not fit in memory."""
        checks.fits_in_memory(
            f"{self.replicates} replicates of a {self.model.shape} table",
            self.replicates * each,
            "run fewer replicates at a time",
        )

    def chunk_size(self, wanted: int) -> int:
        """About `wanted` iterations, in a number that wastes no draws and idles no thread."""
        return wanted - wanted % MAX_LANES if wanted > MAX_LANES else wanted

    def upcoming(self, n: int) -> Floats:
        """The numbers of the next n iterations, counted from 1. The next call overwrites them."""
        # The buffer is kept: on a tiny model, fresh pages for each chunk cost more than updates.
        if len(self._counting) < n:
            self._counting, self._upcoming = np.arange(1.0, n + 1), np.empty(n)
        return np.add(self._counting[:n], self.done, out=self._upcoming[:n])

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Undoes a chunk in which a user's simulator failed. A table cannot fail midway."""
        if isinstance(self.model, MDP):
            yield
            return
        done, undo = self.done, self._mark()
        try:
            yield
        except BaseException:
            undo()
            self.done = done
            raise

    def _mark(self) -> Callable[[], None]:
        """What brings back the present state. It may cost no more than an iteration does."""
        saved = [(array, array.copy()) for array in self.arrays.values()]

        def undo() -> None:
            for array, contents in saved:
                array[...] = contents

        return undo

    def export(self) -> dict[str, Any]:
        """The arrays, in a form that does not depend on the back end or the machine."""
        return self.arrays

    def restore(self, arrays: dict[str, Any]) -> None:
        """The inverse of `export`, once `done` is set."""
        for name, array in self.export().items():
            array[...] = arrays[name]

    def statistics(self) -> dict[str, Any]:
        """Running totals for the history, with one entry a replicate."""
        return {}
