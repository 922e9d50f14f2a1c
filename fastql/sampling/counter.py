"""Counting outcomes, on the very draws that the backup would see."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from .._util.threads import Team
from ..kernels.arrays import NO_FLOATS, Floats, Ints
from ..models.model import Model
from ..models.outcomes import Outcomes, starts
from .drawers import whole_chunk
from .streams import Streams
from .tally import Tally


class Counter(ABC):
    """The stages of a time-invariant model pool their samples.

    Whatever happens while drawing, the counts are those of exactly `done` iterations.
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

    def listen(self) -> None:  # noqa: B027
        """From now on another engine draws from these streams, and no draw may be made twice.

        A table's draws are cheap to make again, so it has nothing to do.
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
        """Spreads an array over the available pairs out over all, with zeros between."""
        available = self.model.available_by_stage.ravel()
        spread = np.zeros(len(available), by_pair.dtype)
        spread[available] = by_pair
        return spread

    def _table(self, width: Ints, target: Any, times: Any, mean_reward: Floats) -> Outcomes:
        p, start = times / (self.done * self.repeats), starts(self._by_row(width))
        return Outcomes(start, target.astype(np.int32), p, self._by_row(mean_reward), NO_FLOATS)

    @abstractmethod
    def export(self) -> dict[str, Any]: ...

    @abstractmethod
    def restore(self, arrays: dict[str, Any]) -> None: ...
