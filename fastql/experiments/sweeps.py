"""Running every algorithm on every model, in many replicates, locally or on an executor."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._util import checks
from .._util.interactive import Progress
from .._util.threads import read_executor
from ..algorithms.algorithm import Algorithm
from ..exact.evaluation import losses
from ..exact.solver import solve
from ..models.labelled import by_state
from ..models.model import Model, require_model
from ..models.table import MDP
from ..results import Result, Solution, greedy, reference
from ..run.learner import Learner
from ..run.records import EachEpisode, Record, read_record
from ..sampling import sampler_for
from ..sampling.streams import Root, root_seed

Metric = Callable[[Result, Solution], ArrayLike]
COLUMNS = ("model", "horizon", "algorithm", "replicate", "iterations", "samples", "error")
SHARD_SAMPLES = 2 * 10**9  # about a second
SHARD_PAIRS = 2**24


@dataclass(frozen=True, eq=False)
class Shard:
    """Some replicates of one algorithm on one model.

    Its result depends only on these fields, so it can be run again anywhere.
    """

    model: Model
    exact: Solution
    algorithm: Algorithm
    stops: list[int]
    metrics: dict[str, Metric]
    options: dict[str, Any]


def run_shard(shard: Shard) -> pd.DataFrame:
    learner, parts = Learner(shard.model, shard.algorithm, progress=False, **shard.options), []
    for stop in shard.stops:
        result = learner.run(stop - learner.iterations).result()
        columns = {
            "iterations": stop,
            "samples": result.samples,
            "error": result.error(shard.exact),
        }
        columns |= {name: metric(result, shard.exact) for name, metric in shard.metrics.items()}
        parts.append(pd.DataFrame({"replicate": shard.options["replicates"], **columns}))
    return pd.concat(parts).sort_values("replicate", kind="stable")


def policy_loss(table: MDP, result: Result, exact: Solution) -> Any:
    best = exact.v if exact.gain is None else exact.gain
    return losses(table, result, best).reshape(len(result.q), -1).max(axis=1)


def _read_metrics(metrics: Any) -> dict[str, Any]:
    listed = [metrics] if isinstance(metrics, str) else metrics or {}
    named = dict(listed) if isinstance(listed, Mapping) else {name: name for name in listed}
    for metric in named.values():
        if not callable(metric) and metric != "policy_loss":
            raise ValueError(f"metrics has {metric!r}; give a function, or 'policy_loss'")
    return named


def _for_model(metric: Metric | str, name: Any, model: Model) -> Metric:
    if callable(metric):
        return metric
    if not (table := sampler_for(model).table):
        raise ValueError(
            f"policy_loss needs a table to evaluate on, and model {name!r} is a simulator"
        )
    return partial(policy_loss, table)


def _named(what: str, things: Any) -> dict[Any, Any]:
    if not isinstance(things, Mapping):
        listed = list(things) if isinstance(things, Iterable) else [things]
        names = [repr(thing) for thing in listed]
        names = [f"{name} #{i}" if names.count(name) > 1 else name for i, name in enumerate(names)]
        things = dict(zip(names, listed, strict=True))
    if not things:
        raise ValueError(f"{what} is empty; give at least one")
    return dict(things)


def _stops(record: Any, iterations: int) -> list[int]:
    wanted = read_record(record) or Record(at=[])
    if isinstance(wanted, EachEpisode):
        raise ValueError('a sweep measures at iterations; for record="episodes", call learn')
    if wanted.error is not None:
        raise ValueError("record says only when to measure in a sweep; give solutions as exact=")
    wanted.require_within(iterations)
    stops, t = [], wanted.next_after(-1)
    while t < iterations:
        stops.append(int(t))
        t = wanted.next_after(int(t))
    return [*stops, iterations]


def _solution(name: Any, model: Model, given: Any, backend: str) -> Solution:
    if given is None:
        if not (table := sampler_for(model).table):
            raise ValueError(
                f"model {name!r} is a simulator; give its Q* as exact={{{name!r}: ...}}"
            )
        return solve(table, backend=backend)
    if model.average and not isinstance(given, Solution):
        raise ValueError(f"model {name!r} has average=True, so exact[{name!r}] must be a solution")
    q = reference(f"exact[{name!r}]", given, model.shape, model.names)
    if isinstance(given, Solution) and q is given.q:
        return given
    gain = by_state("exact", given, model.names, "gain") if model.average else None
    return Solution(q, *greedy(q), getattr(given, "error_bound", np.nan), 0, gain, model.names)


def _run(
    shards: list[Shard], executor: Executor | None, progress: bool | None
) -> list[pd.DataFrame]:
    with Progress(progress, len(shards), "shard") as bar:
        if executor is None:
            frames = []
            for shard in shards:
                frames.append(run_shard(shard))
                bar.reach(len(frames))
            return frames
        futures = [executor.submit(run_shard, shard) for shard in shards]
        try:
            for done, future in enumerate(as_completed(futures), 1):
                future.result()
                bar.reach(done)
        except BaseException:
            for future in futures:
                future.cancel()
            raise
        return [future.result() for future in futures]


def sweep(
    models: Any,
    algorithms: Any,
    iterations: int,
    *,
    replicates: int = 32,
    rng: Any = None,
    record: Any = "log",
    exact: Mapping[Any, Solution | ArrayLike] | None = None,
    metrics: Mapping[str, Metric | str] | Iterable[str] | None = None,
    executor: Any = None,
    block: int | None = None,
    backend: str = "auto",
    progress: bool | None = None,
) -> pd.DataFrame:
    """Runs every algorithm on every model, with the same draws, and measures the error.

    Args:
        models: A dictionary by name, a list, or one model.
        algorithms: Likewise. An entry may be a function from the model to an algorithm.
        record: When to measure, as for `learn`. The last iteration is always measured.
        exact: Solutions by model name. Tables are solved if need be; simulators cannot be.
        metrics: More columns: functions of (result, solution) with a value for each replicate.
            "policy_loss" is built in, for tables: max(V* - the values of the result's policy).
        executor: Where to run the shards: a `concurrent.futures.Executor` or a Dask `Client`. The
            result does not depend on it, or on `block`.
        block: The replicates in a shard. By default, a shard takes about a second.

    Returns:
        A row for each model, algorithm, replicate and record. `horizon` is the effective horizon,
        and `error` is max |Q - Q*|.
    """
    models, algorithms = _named("models", models), _named("algorithms", algorithms)
    iterations = checks.count("iterations", iterations)
    replicates = checks.count("replicates", replicates, 1)
    exact, measures, stops = exact or {}, _read_metrics(metrics), _stops(record, iterations)
    if unknown := exact.keys() - models.keys():
        raise ValueError(f"exact names {unknown.pop()!r}, which is not among the models")
    if taken := measures.keys() & COLUMNS:
        raise ValueError(f"metrics names {taken.pop()!r}, which is a column already")
    rows = len(models) * len(algorithms) * replicates * len(stops)
    checks.fits_in_memory(f"{rows:,} rows", 300 * rows, "record less often")
    executor = read_executor(executor)
    options = {"rng": Root(root_seed(rng)), "backend": backend, "threads": 1 if executor else None}

    labels, shards = [], []
    for name, model in models.items():
        require_model(model)
        solution = _solution(name, model, exact.get(name), backend)
        bound = {key: _for_model(metric, name, model) for key, metric in measures.items()}
        fitting = max(16, SHARD_SAMPLES // (model.n_pairs * max(iterations, 1)) // 16 * 16)
        size = (
            min(fitting, max(1, SHARD_PAIRS // model.n_pairs))
            if block is None
            else checks.count("block", block, 1)
        )
        for label, entry in algorithms.items():
            algorithm = entry(model) if callable(entry) and not isinstance(entry, type) else entry
            # Making a learner refuses an unsuitable algorithm before any shard is run.
            Learner(model, algorithm, backend=backend)
            for first in range(0, replicates, size):
                own = options | {"replicates": range(first, min(first + size, replicates))}
                shards.append(Shard(model, solution, algorithm, stops, bound, own))
                labels.append((name, round(float(model.effective_horizon), 6), label))
    frames = _run(shards, executor, progress)
    cells = pd.DataFrame(labels, columns=COLUMNS[:3]).take(
        np.repeat(range(len(frames)), list(map(len, frames)))
    )
    return pd.concat([cells.reset_index(drop=True), pd.concat(frames, ignore_index=True)], axis=1)
