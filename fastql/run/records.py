"""What to record during a run and when, and turning the records into its history."""

import bisect
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._util import checks
from ..engines.engine import Engine
from ..exact.evaluation import losses
from ..kernels.arrays import Floats, Ints
from ..models.model import Model
from ..models.table import as_table
from ..results import History, Solution, greedy
from ..results.learned import distance, reference
from ..sampling import sampler_for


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
        """The iterations to record after t and up to `until`, but no more than `most` of them."""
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
    """`record="episodes"`. The kernel logs each episode itself, so the run never pauses for it."""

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


def _mean(total: Any, count: Any) -> Floats:
    return np.divide(total, count, out=np.full(total.shape, np.nan), where=count > 0)


def _joined(blocks: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: np.concatenate([block[name] for block in blocks], axis=1) for name in blocks[-1]}


def _history(iterations: Any, samples: int, columns: dict[str, Any], replicated: bool) -> History:
    shown = {name: column if replicated else column[0] for name, column in columns.items()}
    iterations = iterations if replicated or iterations.ndim == 1 else iterations[0]
    return History(iterations, iterations * samples, **shown)


class Recorder:
    """Takes a run's records. It keeps them in blocks: dicts of (replicate, record, ...) arrays."""

    def __init__(self, record: Record, model: Model, replicates: int) -> None:
        self.record, self._model, self.shape = record, model, (replicates, *model.shape)
        self.exact = None
        if not model.lists_states:
            if record.error is not None:
                raise ValueError("a record's error is over all states, so it needs them listed")
            self.record = record = replace(record, tables=False)  # they have no one shape
        if record.error is not None:
            self.exact = reference(
                "record's solution", record.error, model.shape, model.names
            ).copy()
        if record.policy_loss and (model.average or not sampler_for(model).table):
            raise ValueError(
                "policy_loss is recorded only on a table, without average=True; record the tables, "
                "and simulate or evaluate their policies"
            )
        self._times: list[int] = []
        self._blocks: list[dict[str, Any]] = []
        self.due = record.next_after(-1)

    def attach(self, engine: Engine) -> None:
        self._engine = engine

    def require_memory(self, until: int) -> None:
        records = self.record.at_most(until)
        each = 8 * (math.prod(self.shape) if self.record.tables else self.shape[0]) + 400
        checks.fits_in_memory(
            f"{records:,} records of {self.shape[0]} replicates",
            (2 * records - len(self._times)) * each,  # the history is a second copy
            "record less often, or only the error with Record(error=solution)",
        )

    def _against(self, q: Floats, exact: Floats, source: Any) -> dict[str, Any]:
        model, by_replicate = self._model, (len(q), -1)
        entry = {"error": distance(q, exact, model.average)}
        if source.statistics():  # it plays
            visits = source.visits()
            gaps = np.where(exact > -np.inf, exact.max(axis=-1, keepdims=True) - exact, 0)
            entry["regret"] = (visits * gaps).reshape(by_replicate).sum(axis=1)
        if self.record.policy_loss:
            loss = losses(as_table(model), greedy(q)[1], exact.max(axis=-1))
            entry["policy_loss"] = loss.reshape(by_replicate).max(axis=1)
            if model.start is not None:
                entry["start_loss"] = model.start_value(loss)
        return entry

    def _measure(self, estimate: Callable[[], Floats], source: Any, n: int = 1) -> dict[str, Any]:
        """A block of n records. `estimate` stacks their tables by record, and then by replicate."""
        entry: dict[str, Any] = source.statistics()
        if self.record.tables or self.exact is not None:
            q = estimate()
            if self.record.tables:
                entry["q"] = q
            if self.exact is not None:
                entry |= self._against(q, self.exact, source)
        return {name: a.reshape(n, -1, *a.shape[1:]).swapaxes(0, 1) for name, a in entry.items()}

    def _add(self, times: list[int], block: dict[str, Any]) -> None:
        if times:
            self._times += times
            self._blocks.append(block)
            self.due = self.record.next_after(times[-1])

    def take(self, times: list[int], estimate: Callable[[], Floats], source: Any) -> None:
        """Adds records for these times. `source` is the engine, or its snapshots."""
        self._add(times, self._measure(estimate, source, len(times)))

    def history(self, q: Floats, replicated: bool) -> History:
        """The records so far. Unless `at` fixed their times, the last is of the current `q`."""
        engine, times, now = self._engine, self._times, self._measure(lambda: q, self._engine)
        if self.record.at is None and engine.clock > (times[-1] if times else 0):
            times = [*times, engine.clock]
        else:
            now = {name: column[:, :0] for name, column in now.items()}
        if len(self._blocks) > 1:  # so that a result at every record does not join them all again
            self._blocks = [_joined(self._blocks)]
        columns, iterations = _joined([*self._blocks, now]), np.array(times, np.int64)
        if "episodes" in columns:
            iterations = columns["steps"] if engine.counts_episodes else iterations
            steps, rewards, episodes, lengths, earned = (
                np.diff(columns.pop(name), prepend=0)
                for name in ("steps", "rewards", "episodes", "lengths", "earned")
            )
            columns |= {"episodes": episodes, "rewards": _mean(rewards, steps)}
            columns |= {"returns": _mean(earned, episodes), "lengths": _mean(lengths, episodes)}
        return _history(iterations, engine.samples_per_iteration, columns, replicated)

    def settings(self) -> Any:
        return {name: value for name, value in vars(self.record).items() if name != "error"}

    def export(self) -> dict[str, Any]:
        arrays = _joined(self._blocks) if self._blocks else {}
        arrays["iterations"] = np.array(self._times, np.int64)
        return arrays if self.exact is None else arrays | {"exact": self.exact}

    def restore(self, arrays: dict[str, Any]) -> None:
        times = arrays.pop("iterations").tolist()
        if any(column.shape[:2] != (self.shape[0], len(times)) for column in arrays.values()):
            raise ValueError("the records and their times disagree")
        self._add(times, arrays)


class EpisodeRecorder(Recorder):
    """The recorder for `record="episodes"`. The engine holds the log, and checkpoints it."""

    _engine: Any

    def attach(self, engine: Engine) -> None:
        super().attach(engine)
        engine.keep_episodes()

    def require_memory(self, until: int) -> None:
        if self._engine.counts_episodes:
            what = f"{until:,} episodes of {self.shape[0]} replicates"
            checks.fits_in_memory(what, 72 * until * self.shape[0], "use Record(every=1000)")

    def history(self, q: Floats, replicated: bool) -> History:
        returns, lengths = self._engine.episode_log()
        ended = (lengths > 0).astype(np.int64)
        columns = {"episodes": ended, "returns": _mean(returns, ended)}
        columns |= {"lengths": _mean(lengths, ended), "rewards": _mean(returns, lengths)}
        return _history(lengths.cumsum(axis=1), 1, columns, replicated)

    def settings(self) -> Any:
        return "episodes"


def recorder_for(record: Record | None, model: Model, replicates: int) -> Recorder | None:
    kind = EpisodeRecorder if isinstance(record, EachEpisode) else Recorder
    return None if record is None else kind(record, model, replicates)
