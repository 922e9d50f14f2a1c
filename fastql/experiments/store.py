"""A folder of finished shards. Each file is named by a hash of all that decides its contents."""

import json
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from .._util import archives
from .._util.user_code import fingerprint
from ..algorithms.descriptions import describe
from ..run.checkpoints import describe_model
from ..sampling import sampler_for
from .shards import Columns, Problem, Shard, run_shard

TRIAL_ITERATIONS, TRIAL_STEPS = 2, 200


def problem_key(problem: Problem) -> str:
    model, exact = problem
    probe = sampler_for(model).probe()
    solution = exact and (exact.q, exact.gain)
    described = json.dumps(describe_model(model))
    code = getattr(model, "step", None), type(getattr(getattr(model, "env", 0), "unwrapped", None))
    return fingerprint(described, code, probe and probe.answers, solution)


def cell_key(problem: Problem, known_as: str, shard: Shard, plays: bool) -> str | None:
    """What the shards of one cell share, or None if the cell fails at once.

    The results of a short trial are a part of it. They show a change that no description does: in
    the draws, or in an environment's code or wrappers.
    """
    # The trial is no longer than the run, since a schedule may be invalid beyond its end.
    stops = [min(TRIAL_STEPS if plays else TRIAL_ITERATIONS, shard.stops[-1])]
    options = shard.options | {"replicates": range(1), "threads": None}
    metrics: Any = {"q": lambda result, _: [fingerprint(result.q, result.visits)]}
    trial = replace(shard, unit="iterations", stops=stops, metrics=metrics, options=options)
    settings = json.dumps(describe(shard.algorithm)), shard.algorithm, int(shard.options["rng"])
    asked = shard.unit, shard.stops, shard.metrics
    try:
        tried = run_shard(problem, trial)["q"]
    except Exception:  # the sweep will meet this again, and report it after the other cells
        return None
    return fingerprint(version("fastql"), known_as, settings, asked, tried)


class Store:
    def __init__(self, folder: archives.Where) -> None:
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)

    def path(self, key: str, shard: Shard) -> Path:
        replicates = shard.options["replicates"]
        return self._folder / f"{key[:32]}-{replicates.start}-{replicates.stop}.npz"

    @staticmethod
    def read(path: Path) -> Columns | None:
        """None if it is missing or damaged, since it can be made again."""
        try:
            _, header, arrays = archives.read(path)
        except (FileNotFoundError, archives.CheckpointError):
            return None
        return {name: arrays[f"column.{i}"] for i, name in enumerate(header["columns"])}

    @staticmethod
    def write(path: Path, columns: Columns) -> None:
        for name, column in columns.items():
            if column.dtype.hasobject:
                raise TypeError(f"store= keeps numbers and text, and {name!r} gives other objects")
        arrays = {f"column.{i}": column for i, column in enumerate(columns.values())}
        archives.write(path, "Shard", {"columns": list(columns)}, arrays)
