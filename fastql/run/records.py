"""What to record during a run, and when."""

import bisect
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._util import checks
from ..kernels.arrays import Ints
from ..results import Solution


@dataclass(frozen=True, eq=False)
class Record:
    """What `result.history` holds.

    Give at most one of `at`, `every` and `per_decade`; the default is `per_decade=10`. The last two
    also record the final iteration. In a run with `episodes=`, they count episodes.

    Args:
        at: The iterations to record; 0 is the start.
        every: Record each multiple of this.
        per_decade: Record at log-spaced iterations, this many for each factor of ten.
        error: A solution, or Q*. Only max |Q - Q*| is then kept, which keeps long runs small.
        tables: Whether to keep the Q-tables. The default is to keep them unless `error` is given.
        policy_loss: Whether to evaluate the greedy policy at each record, against `error`. The
            model must be a table.
    """

    at: Any = None
    every: int | None = None
    per_decade: int | None = None
    error: Solution | ArrayLike | None = None
    tables: bool | None = None
    policy_loss: bool = False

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
        if self.policy_loss and self.error is None:
            raise ValueError("policy_loss is measured against a solution; give it as error=")

    def require_within(self, count: int, unit: str = "iteration") -> None:
        if self.at and self.at[-1] > count:
            raise ValueError(f"record asks for {unit} {self.at[-1]}, but {unit}s is {count}")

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

    def between(self, t: int, until: int, most: int) -> Ints:
        """The first few of the iterations to be recorded after t, up to `until`."""
        if self.every is not None:
            return np.arange(
                int(self.next_after(t)), min(until, t + most * self.every) + 1, self.every
            )
        times: list[float] = []
        while (
            len(times) < most and (due := self.next_after(int(times[-1]) if times else t)) <= until
        ):
            times.append(due)
        return np.array(times, np.int64)

    def at_most(self, t: int) -> int:
        """A bound on the number of records in t iterations."""
        if self.at is not None:
            return bisect.bisect_right(self.at, t)
        if self.every is not None:
            return t // self.every + 1
        assert self.per_decade is not None
        return min(t, int(math.log10(t + 1) * self.per_decade) + 1) + 1


@dataclass(frozen=True, eq=False)
class EachEpisode(Record):
    """`record="episodes"`, which the kernel keeps without the run ever pausing."""

    at: Any = ()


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
    if isinstance(record, str) and record == "episodes":
        return EachEpisode()
    if isinstance(record, str) or not isinstance(record, Iterable):
        raise TypeError(
            f'record is {record!r}; give a list of iterations, "log", "episodes", a solution to '
            "measure the error against, or a Record such as Record(every=100)"
        )
    return Record(at=record)
