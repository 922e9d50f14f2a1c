"""The unit of a sweep's work, and running many of them here or on an executor."""

import threading
import uuid
from collections import Counter
from collections.abc import Callable, Generator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..algorithms.algorithm import Algorithm
from ..exact.evaluation import losses
from ..models.model import Model
from ..models.table import as_table
from ..results import Result, Solution
from ..run.learner import Learner
from ..run.records import Record

Metric: TypeAlias = Callable[[Result, Any], ArrayLike]
Columns: TypeAlias = dict[str, Any]  # flat arrays, by replicate and then by record
RECORDED = {"return": "returns", "regret": "regret"}  # the metrics that a run's history holds

_RESIDENT: dict[str, dict[int, "Problem"]] = {}  # in a worker, the problems of the latest sweep
_COPYING = threading.Lock()  # copying an environment plays the original, which threads share


class Problem(NamedTuple):
    """The large part of a shard, which is sent to a worker apart from the rest."""

    model: Model
    exact: Solution | None


@dataclass(frozen=True, eq=False)
class Shard:
    """Some replicates of one algorithm on one problem.

    Its result depends only on that problem and these fields, so it can be run again anywhere.
    """

    problem: int  # its number in the sweep
    algorithm: Algorithm
    unit: str  # what the stops count: "iterations" or "episodes"
    stops: list[int]
    metrics: dict[str, Metric | str]
    options: dict[str, Any]  # for the `Learner`


def _measured(metric: Metric | str, problem: Problem, result: Result) -> Any:
    model, exact = problem
    if callable(metric):
        return np.broadcast_to(metric(result, exact), len(result.q))
    assert exact is not None
    best = exact.v if exact.gain is None else exact.gain
    return losses(as_table(model), result, best).reshape(len(result.q), -1).max(axis=1)


def run_shard(problem: Problem, shard: Shard) -> Columns:
    with _COPYING:
        model = problem.model.unshared()
    record = Record(at=shard.stops, error=problem.exact, tables=False)
    learner = Learner(model, shard.algorithm, record=record, progress=False, **shard.options)
    # The run pauses only for metrics that need a whole result, since records are much cheaper.
    paused: dict[str, list[Any]] = {k: [] for k, m in shard.metrics.items() if m not in [*RECORDED]}
    reached = 0
    for stop in shard.stops if paused else shard.stops[-1:]:
        result, reached = learner.run(**{shard.unit: stop - reached}).result(), stop
        for name, values in paused.items():
            values.append(_measured(shard.metrics[name], problem, result))

    history: Any = result.history
    replicates = np.array(shard.options["replicates"])[:, None]
    columns: Columns = {"replicate": replicates, shard.unit: shard.stops}
    columns |= {"iterations": history.iterations, "samples": history.samples}
    columns["error"] = np.nan if problem.exact is None else history.error
    for name, metric in shard.metrics.items():
        columns[name] = (
            np.stack(paused[name], 1) if name in paused else getattr(history, RECORDED[str(metric)])
        )
    shape = len(replicates), len(shard.stops)
    return {name: np.broadcast_to(column, shape).ravel() for name, column in columns.items()}


def _run_if_resident(sweep: str, shard: Shard, problem: Problem | None) -> Columns | None:
    if (problems := _RESIDENT.get(sweep)) is None:
        _RESIDENT.clear()
        problems = _RESIDENT[sweep] = {}
    if problem is not None:
        problems.setdefault(shard.problem, problem)
    return run_shard(problems[shard.problem], shard) if shard.problem in problems else None


def _on_executor(
    executor: Executor, problems: list[Problem], shards: dict[int, Shard]
) -> Generator[tuple[int, Columns | BaseException], None, None]:
    """An executor cannot address its workers, so shards are first sent without their problem.

    A worker that lacks it hands the shard back for the next wave. In wave k, 2^k shards carry the
    problem, until every worker has it or is busy. So it is sent about once for each worker.
    """
    sweep, carried = uuid.uuid4().hex, Counter[tuple[int, int]]()
    pending: dict[Future[Any], tuple[int, int]] = {}
    finished: SimpleQueue[Future[Any]] = SimpleQueue()

    def submit(i: int, wave: int) -> None:
        number = shards[i].problem
        carried[number, wave] += 1
        problem = problems[number] if carried[number, wave] <= 2**wave else None
        future = executor.submit(_run_if_resident, sweep, shards[i], problem)
        pending[future] = i, wave
        future.add_done_callback(finished.put)

    try:
        for i in shards:
            submit(i, 0)
        while pending:
            i, wave = pending.pop(future := finished.get())
            if (answer := future.exception() or future.result()) is None:
                submit(i, wave + 1)
            else:
                yield i, answer
    finally:
        for future in pending:
            future.cancel()
        _RESIDENT.pop(sweep, None)


def run_shards(
    executor: Executor | None, problems: list[Problem], shards: dict[int, Shard]
) -> Generator[tuple[int, Columns | BaseException], None, None]:
    """Yields each shard's key with its columns or its error, as it finishes."""
    if executor is not None:
        yield from _on_executor(executor, problems, shards)
        return
    for i, shard in shards.items():
        try:
            yield i, run_shard(problems[shard.problem], shard)
        except Exception as error:
            yield i, error
