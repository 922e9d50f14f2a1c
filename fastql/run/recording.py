"""Taking records during a run, and turning them into its history."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._util import checks
from ..engines.engine import Engine
from ..exact.evaluation import losses
from ..kernels.arrays import Floats
from ..models.model import Model
from ..results import History, distance, greedy, reference
from ..sampling.sampler import sampler_for
from .records import EachEpisode, Record


def _mean(total: Any, count: Any) -> Floats:
    return np.divide(total, count, out=np.full(total.shape, np.nan), where=count > 0)


def _joined(blocks: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: np.concatenate([block[name] for block in blocks], axis=1) for name in blocks[-1]}


def _history(iterations: Any, samples: int, columns: dict[str, Any], replicated: bool) -> History:
    shown = {name: column if replicated else column[0] for name, column in columns.items()}
    iterations = iterations if replicated or iterations.ndim == 1 else iterations[0]
    return History(iterations, iterations * samples, **shown)


class Recorder:
    """Holds the records so far in blocks: dictionaries of arrays, by replicate and then record."""

    def __init__(self, record: Record, model: Model, replicates: int) -> None:
        self.record, self._model, self.shape = record, model, (replicates, *model.shape)
        self.exact = None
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
        if (visits := source.visits()) is not None:
            gaps = np.where(exact > -np.inf, exact.max(axis=-1, keepdims=True) - exact, 0)
            entry["regret"] = (visits * gaps).reshape(by_replicate).sum(axis=1)
        if self.record.policy_loss:
            loss = losses(model.as_table(), greedy(q)[1], exact.max(axis=-1))
            entry["policy_loss"] = loss.reshape(by_replicate).max(axis=1)
            if model.start is not None:
                entry["start_loss"] = model.start_value(loss)
        return entry

    def _measure(self, estimate: Callable[[], Floats], source: Any, n: int = 1) -> dict[str, Any]:
        """`estimate` gives the tables of n records, one record's replicates after another's."""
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
        """`source` is the engine, or its snapshots."""
        self._add(times, self._measure(estimate, source, len(times)))

    def history(self, q: Floats, replicated: bool) -> History:
        """`q` is the present estimate, which closes a history of spaced records."""
        engine, times, now = self._engine, self._times, self._measure(lambda: q, self._engine)
        if self.record.at is None and engine.clock > (times[-1] if times else 0):
            times = [*times, engine.clock]
        else:
            now = {name: column[:, :0] for name, column in now.items()}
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
    """The engine holds the episodes, and saves them with its state."""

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
