"""Running every algorithm on every model, in many replicates, into a tidy frame."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._util import archives, checks
from .._util.interactive import Progress
from .._util.threads import read_executor
from ..algorithms.algorithm import Algorithm
from ..exact.solver import solve
from ..models.labelled import by_state
from ..models.model import Model, require_model
from ..results import Solution, greedy
from ..results.learned import reference
from ..run.learner import Learner
from ..run.records import EachEpisode, Record, read_record
from ..sampling import sampler_for
from ..sampling.streams import Root, root_seed
from .shards import RECORDED, Columns, Metric, Problem, Shard, run_shards
from .store import Store, cell_key, problem_key

COLUMNS = (
    "model", "horizon", "algorithm", "replicate", "episodes", "iterations", "samples", "error",
    "method",
)  # fmt: skip
SHARD_SAMPLES = 2 * 10**9  # about a second
SHARD_PAIRS = 2**24
# A shard's size is planned with these: what a sample costs in updates, and an episode's steps.
STEP_COST, PYTHON_COST, EPISODE_STEPS = 30, 5000, 100


def _read_metrics(metrics: Any) -> dict[str, Metric | str]:
    listed = [metrics] if isinstance(metrics, str) else metrics or {}
    named = dict(listed) if isinstance(listed, Mapping) else {name: name for name in listed}
    for name, metric in named.items():
        if not callable(metric) and metric not in ("policy_loss", *RECORDED):
            raise ValueError(
                f"metrics has {metric!r}; give a function, 'policy_loss', 'return' or 'regret'"
            )
        if not isinstance(name, str):
            raise TypeError(
                "give each function in metrics a name, as in metrics={'name': function}"
            )
        if name in COLUMNS:
            raise ValueError(f"metrics names {name!r}, which is a column already")
    return named


def _named(what: str, things: Any) -> dict[Any, Any]:
    if not isinstance(things, Mapping):
        listed = list(things) if isinstance(things, Iterable) else [things]
        names = [repr(thing) for thing in listed]
        names = [f"{name} #{i}" if names.count(name) > 1 else name for i, name in enumerate(names)]
        things = dict(zip(names, listed, strict=True))
    if not things:
        raise ValueError(f"{what} is empty; give at least one")
    return dict(things)


def _stops(record: Any, count: int, unit: str) -> list[int]:
    wanted = read_record(record) or Record(at=[])
    if isinstance(wanted, EachEpisode):
        if unit != "episodes":
            raise ValueError('in a sweep, record="episodes" needs episodes= in place of iterations')
        wanted = Record(every=1)
    if wanted.error is not None:
        raise ValueError("record says only when to measure in a sweep; give solutions as exact=")
    wanted.require_within(count, unit[:-1])
    return [*wanted.between(-1, count - 1, count).tolist(), count]


def _solution(name: Any, model: Model, given: Any, metrics: list[Any], backend: str) -> Any:
    """The solution to measure against, or None if the metrics can do without one."""
    table = sampler_for(model).table
    if "policy_loss" in metrics and not table:
        raise ValueError(f"policy_loss needs a table to evaluate on, and model {name!r} is not one")
    if given is None:
        if not table and (not metrics or "regret" in metrics):
            raise ValueError(
                f"model {name!r} has no table to solve; give its Q* as exact={{{name!r}: ...}}, or "
                "ask only for metrics that need none, such as metrics=['return']"
            )
        return solve(table, backend=backend) if table and metrics != ["return"] else None
    if model.average and not isinstance(given, Solution):
        raise ValueError(f"model {name!r} has average=True, so exact[{name!r}] must be a solution")
    q = reference(f"exact[{name!r}]", given, model.shape, model.names)
    if isinstance(given, Solution) and q is given.q:
        return given
    gain = by_state("exact", given, model.names, "gain") if model.average else None
    return Solution(q, *greedy(q), getattr(given, "error_bound", np.nan), 0, gain, model.names)


def _plays(model: Model, shard: Shard) -> bool:
    """Whether its algorithm follows a trajectory. This refuses a cell before any shard is run."""
    record, backend = Record(at=[], tables=False), shard.options["backend"]
    learner = Learner(model, shard.algorithm, record=record, backend=backend)
    history: Any = learner.run(**{shard.unit: 0}).result().history
    if history.returns is None and any(m in [*RECORDED] for m in shard.metrics.values()):
        raise ValueError("'return' and 'regret' need an algorithm that plays, such as AsyncQ()")
    return history.returns is not None


def _block(model: Model, shard: Shard, plays: bool) -> int:
    """The replicates in a shard of about a second."""
    samples = max(shard.stops[-1], 1) * (EPISODE_STEPS if shard.unit == "episodes" else 1)
    if sampler_for(model).runs_python:
        cost, lanes = PYTHON_COST * (1 if plays else model.n_pairs), 1
    else:
        cost, lanes = (STEP_COST, 1) if plays else (model.n_pairs, 16)
    fitting = max(1, SHARD_SAMPLES // (cost * samples * lanes)) * lanes
    return min(fitting, max(1, SHARD_PAIRS // max(model.n_pairs, 1)))


def _settings(algorithms: list[Algorithm], taken: Iterable[str]) -> list[dict[str, Any]]:
    """Each algorithm's class, and those of its settings that any of them has off the default."""
    each: list[dict[Any, Any]] = [
        {f: getattr(own, f.name) for f in fields(own) if f.init} if is_dataclass(own) else {}
        for own in algorithms
    ]
    shown = {f.name for own in each for f, x in own.items() if not np.array_equal(x, f.default)}
    return [
        {"method": type(algorithm).__name__}
        | {
            f"algorithm_{f.name}" if f.name in taken else f.name: _as_entry(value)
            for f, value in own.items()
            if f.name in shown
        }
        for algorithm, own in zip(algorithms, each, strict=True)
    ]


def _as_entry(setting: Any) -> Any:
    if setting is None or np.isscalar(setting):
        return setting
    return getattr(setting, "__name__", None) or repr(setting)


def _frame(labels: list[dict[str, Any]], found: dict[int, Columns]) -> pd.DataFrame:
    """The finished shards in order, whatever order they finished in."""
    if not (order := sorted(found)):
        return pd.DataFrame(columns=COLUMNS)
    cells = pd.DataFrame(labels).take(np.repeat(order, [len(found[i]["error"]) for i in order]))
    measured = {name: np.concatenate([found[i][name] for i in order]) for name in found[order[0]]}
    cells = cells.reset_index(drop=True)
    return pd.concat([cells.iloc[:, :3], pd.DataFrame(measured), cells.iloc[:, 3:]], axis=1)


def _cell(model: Any, algorithm: Any) -> str:
    return f"algorithm {algorithm!r} on model {model!r}"


@contextmanager
def _naming(cell: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"The sweep cannot run {cell}.")
        raise


def _run(
    problems: list[Problem], shards: list[Shard], labels: list[dict[str, Any]],
    paths: dict[int, Path], executor: Any, progress: bool | None,
) -> pd.DataFrame:  # fmt: skip
    """Runs all the shards that are not stored at their `paths`, even if some fail."""
    found = {i: columns for i, path in paths.items() if (columns := Store.read(path))}
    missing = {i: shard for i, shard in enumerate(shards) if i not in found}
    failures: dict[int, BaseException] = {}
    try:
        with (
            Progress(progress, len(missing), "shard") as bar,
            closing(run_shards(executor, problems, missing)) as answers,
        ):
            for done, (i, answer) in enumerate(answers, 1):
                if isinstance(answer, BaseException):
                    failures[i] = answer
                else:
                    found[i] = answer
                    if i in paths:
                        Store.write(paths[i], answer)
                bar.reach(done)
        if failures:
            cells = (_cell(labels[i]["model"], labels[i]["algorithm"]) for i in sorted(failures))
            first, *others = dict.fromkeys(cells)
            failure = failures[min(failures)]
            failure.add_note(f"The sweep failed in {'; and also in '.join([first, *others])}.")
            raise failure
    except BaseException as error:
        error.add_note("This error's .frame holds the rows that were finished.")
        vars(error)["frame"] = _frame(labels, found)
        raise
    return _frame(labels, found)


def sweep(
    models: Any,
    algorithms: Any,
    iterations: int | None = None,
    *,
    episodes: int | None = None,
    replicates: int = 32,
    rng: Any = None,
    record: Any = "log",
    exact: Mapping[Any, Solution | ArrayLike] | None = None,
    metrics: Mapping[str, Metric | str] | Iterable[str] | None = None,
    store: archives.Where | None = None,
    executor: Any = None,
    block: int | None = None,
    backend: str = "auto",
    progress: bool | None = None,
) -> pd.DataFrame:
    """Runs every algorithm on every model, with the same draws, and measures each as it goes.

    If a cell fails, the others still run. The error then names it, and has the rest as `.frame`.

    Args:
        models: A dictionary by name, a list, or one model.
        algorithms: Likewise. An entry may be a function from the model to an algorithm.
        episodes: The length of each run, in place of `iterations`.
        record: When to measure, as for `learn`. The end is always measured.
        exact: Solutions by model name. Tables are solved, unless the only metric is "return".
        metrics: More columns: functions of (result, solution or None) with a value for each
            replicate, or these. "return": the mean of the episodes since the record before.
            "regret": as in a history. "policy_loss": max(V* - the policy's values), on a table.
        store: A folder that keeps each finished shard, so that another call does only the rest.
        executor: Where to run the shards: a `concurrent.futures.Executor` or a Dask `Client`. The
            result does not depend on it, or on `block`.
        block: The replicates in a shard. By default, a shard takes about a second.

    Returns:
        A row for each model, algorithm, replicate and record. `horizon` is the effective horizon,
        and `error` is max |Q - Q*|, or NaN with no solution. Last come `method`, which is the
        algorithm's class, and each setting that any algorithm has changed from its default.
    """
    models, algorithms = _named("models", models), _named("algorithms", algorithms)
    if (iterations is None) == (episodes is None):
        raise TypeError("give either iterations or episodes=")
    unit, count = ("iterations", iterations) if episodes is None else ("episodes", episodes)
    stops = _stops(record, checks.count(unit, count), unit)
    replicates = checks.count("replicates", replicates, 1)
    block = None if block is None else checks.count("block", block, 1)
    exact, measures = exact or {}, _read_metrics(metrics)
    if unknown := exact.keys() - models.keys():
        raise ValueError(f"exact names {unknown.pop()!r}, which is not among the models")
    if store is not None and rng is None:
        raise ValueError("store= finds its shards again by their seed, so give one, as in rng=0")
    rows = len(models) * len(algorithms) * replicates * len(stops)
    checks.fits_in_memory(f"{rows:,} rows", 300 * rows, "record less often")
    executor, kept = read_executor(executor), None if store is None else Store(store)
    options = {"rng": Root(root_seed(rng)), "backend": backend, "threads": 1 if executor else None}

    problems: list[Problem] = []
    labels, shards, paths = [], [], {}
    for name, model in models.items():
        require_model(model)
        solution = _solution(name, model, exact.get(name), list(measures.values()), backend)
        problems.append(problem := Problem(model, solution))
        known_as = problem_key(problem) if kept else ""
        horizon = round(float(model.effective_horizon), 6)
        for label, entry in algorithms.items():
            with _naming(_cell(name, label)):
                is_maker = callable(entry) and not isinstance(entry, type)
                algorithm = entry(model) if is_maker else entry
                cell = Shard(len(problems) - 1, algorithm, unit, stops, measures, options)
                plays = _plays(model, cell)
                key = cell_key(problem, known_as, cell, plays) if kept else None
            # Each replicate numbers states that are not listed in its own way, so it runs alone.
            size = (block or _block(model, cell, plays)) if model.lists_states else 1
            for first in range(0, replicates, size):
                own = {"replicates": range(first, min(first + size, replicates))}
                shards.append(replace(cell, options=options | own))
                labels.append({"model": name, "horizon": horizon, "algorithm": label})
                if kept and key:
                    paths[len(shards) - 1] = kept.path(key, shards[-1])
    settings = _settings([shard.algorithm for shard in shards], {*COLUMNS, *measures})
    labels = [label | own for label, own in zip(labels, settings, strict=True)]
    return _run(problems, shards, labels, paths, executor, progress)
