"""When to take records during a run, and keeping them."""

import bisect
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._util import checks
from ..kernels.arrays import Floats
from ..models.model import Model
from ..results import History, Solution, distance, reference


@dataclass(frozen=True, eq=False)
class Record:
    """What `result.history` holds.

    Give at most one of `at`, `every` and `per_decade`; the default is `per_decade=10`. The last two
    also record the final iteration.

    Args:
        at: The iterations to record; 0 is the start.
        every: Record each multiple of this.
        per_decade: Record at log-spaced iterations, this many for each factor of ten.
        error: A solution, or Q*. Only max |Q - Q*| is then kept, which keeps long runs small.
        tables: Whether to keep the Q-tables. The default is to keep them unless `error` is given.
    """

    at: Any = None
    every: int | None = None
    per_decade: int | None = None
    error: Solution | ArrayLike | None = None
    tables: bool | None = None

    def __post_init__(self) -> None:
        given = [name for name in ("at", "every", "per_decade") if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(f"Record got {' and '.join(given)}; give only one of them")
        if self.at is not None:
            at = self.at if np.ndim(self.at) or not isinstance(self.at, Iterable) else list(self.at)
            value: Any = tuple(np.unique(checks.indices("record", at, checks.MAX_COUNT)).tolist())
            object.__setattr__(self, "at", value)
        elif given:
            object.__setattr__(self, given[0], checks.count(given[0], getattr(self, given[0]), 1))
        else:
            object.__setattr__(self, "per_decade", 10)
        if self.tables is None:
            object.__setattr__(self, "tables", self.error is None)

    def require_within(self, iterations: int) -> None:
        if self.at and self.at[-1] > iterations:
            raise ValueError(
                f"record asks for iteration {self.at[-1]}, but iterations is {iterations}"
            )

    def next_after(self, t: int) -> float:
        """The first iteration after t that is to be recorded."""
        if self.at is not None:
            i = bisect.bisect_right(self.at, t)
            return self.at[i] if i < len(self.at) else math.inf
        t = max(t, 0)
        if self.every is not None:
            return (t // self.every + 1) * self.every
        assert self.per_decade is not None
        k = int(math.log10(max(t, 1)) * self.per_decade)
        while round(10 ** (k / self.per_decade)) <= t:
            k += 1
        return round(10 ** (k / self.per_decade))

    def at_most(self, t: int) -> int:
        """A bound on the number of records in t iterations."""
        if self.at is not None:
            return bisect.bisect_right(self.at, t)
        if self.every is not None:
            return t // self.every + 1
        assert self.per_decade is not None
        return min(t, int(math.log10(t + 1) * self.per_decade) + 1) + 1


Recording: TypeAlias = Record | Solution | Iterable[int] | str | bool | None


def read_record(record: Recording) -> Record | None:
    if record is None or record is False:
        return None
    if isinstance(record, Record):
        return record
    if isinstance(record, Solution):
        return Record(error=record)
    if record is True or (isinstance(record, str) and record == "log"):
        return Record()
    if isinstance(record, str) or not isinstance(record, Iterable):
        raise TypeError(
            f'record is {record!r}; give a list of iterations, "log", a solution to measure the '
            "error against, or a Record such as Record(every=100)"
        )
    return Record(at=record)


class Recorder:
    """Holds the records so far: for each, a dictionary of arrays with replicates in front."""

    def __init__(self, record: Record, model: Model, replicates: int) -> None:
        self.record, self.shape = record, (replicates, *model.shape)
        self.exact = None
        self._relative = model.average
        if record.error is not None:
            self.exact = reference(
                "record's solution", record.error, model.shape, model.names
            ).copy()
        self.taken: list[tuple[int, dict[str, Any]]] = []

    @property
    def due(self) -> float:
        return self.record.next_after(self.taken[-1][0] if self.taken else -1)

    def require_memory(self, until: int) -> None:
        records = self.record.at_most(until)
        each = 8 * (math.prod(self.shape) if self.record.tables else self.shape[0]) + 400
        checks.fits_in_memory(
            f"{records:,} records of {self.shape[0]} replicates",
            (2 * records - len(self.taken)) * each,  # the history is a second copy
            "record less often, or only the error with Record(error=solution)",
        )

    def measure(self, estimate: Callable[[], Floats], totals: dict[str, Any]) -> dict[str, Any]:
        entry = dict(totals)
        if self.record.tables or self.exact is not None:
            q = estimate()
            if self.record.tables:
                entry["q"] = q
            if self.exact is not None:
                entry["error"] = distance(q, self.exact, self._relative)
        return entry

    def history(self, done: int, now: dict[str, Any], samples: int, replicated: bool) -> History:
        """`now` is the entry for iteration `done`, which closes a history of spaced records."""
        taken = self.taken
        if self.record.at is None and done > (taken[-1][0] if taken else 0):
            taken = [*taken, (done, now)]
        columns = self.columns(taken, now)
        if "episodes" in columns:
            episodes, earned = (np.diff(columns.pop(k), prepend=0) for k in ("episodes", "earned"))
            returns = np.divide(
                earned, episodes, out=np.full(earned.shape, np.nan), where=episodes > 0
            )
            columns |= {"episodes": episodes, "returns": returns}
        iterations = np.array([t for t, _ in taken], np.int64)
        shown = {name: column if replicated else column[0] for name, column in columns.items()}
        return History(iterations, iterations * samples, **shown)

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self.record).items() if name != "error"}

    def export(self) -> dict[str, Any]:
        arrays = self.columns(self.taken, self.taken[0][1]) if self.taken else {}
        arrays["iterations"] = np.array([t for t, _ in self.taken], np.int64)
        return arrays if self.exact is None else arrays | {"exact": self.exact}

    def restore(self, arrays: dict[str, Any]) -> None:
        columns = {name: column for name, column in arrays.items() if name != "iterations"}
        self.taken = [
            (t, {name: column[:, i] for name, column in columns.items()})
            for i, t in enumerate(arrays["iterations"].tolist())
        ]

    @staticmethod
    def columns(taken: list[tuple[int, dict[str, Any]]], like: dict[str, Any]) -> dict[str, Any]:
        if not taken:
            return {name: value[:, None][:, :0] for name, value in like.items()}
        return {name: np.stack([entry[name] for _, entry in taken], axis=1) for name in like}
