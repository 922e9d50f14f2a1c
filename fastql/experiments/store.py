"""A folder of finished shards. Each file is named by a hash of all that decides its contents."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from .._util import archives
from ..algorithms.descriptions import describe
from ..run.checkpoints import describe_model
from ..sampling import sampler_for
from .shards import Columns, Problem, Shard, run_shard

TRIAL_ITERATIONS, TRIAL_STEPS = 2, 200


def _names_in(code: CodeType) -> list[str]:
    inner = (_names_in(own) for own in code.co_consts if isinstance(own, CodeType))
    return sum(inner, list(code.co_names))


def _traits(thing: Any, seen: dict[int, Any]) -> Iterator[str]:
    """Text that changes when the user's code does, or a constant or a function that it reads.

    Line numbers and comments do not show in it. Installed packages are not looked into.
    """
    thing = getattr(thing, "py_func", thing)
    parts: Any = ()
    if thing is None or isinstance(thing, int | float | str | bytes | np.generic):
        yield repr(thing)
    elif isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
        yield f"{thing.shape} {hashlib.sha256(thing.tobytes()).hexdigest()}"
    elif isinstance(thing, set | frozenset):  # whose order differs among processes
        yield from sorted(" ".join(_traits(item, {})) for item in thing)
    elif id(thing) in seen:
        return
    elif isinstance(thing, list | tuple | np.ndarray):
        parts = thing
    elif isinstance(thing, Mapping):
        parts = thing.items()
    elif isinstance(thing, CodeType):
        parts = thing.co_code, thing.co_names, thing.co_consts
    elif isinstance(thing, partial):
        parts = thing.func, thing.args, thing.keywords
    elif hasattr(thing, "__func__"):
        parts = thing.__func__, getattr(thing, "__self__", None)
    elif isinstance(thing, FunctionType):
        yield thing.__qualname__
        if "site-packages" not in thing.__code__.co_filename and not _is_ours(thing):
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            read = [thing.__globals__.get(name) for name in _names_in(thing.__code__)]
            parts = thing.__code__, thing.__defaults__, thing.__kwdefaults__, cells, read
    elif isinstance(thing, type):
        own = (kind for kind in thing.__mro__ if not _is_ours(kind))
        parts = [x for kind in own for name, x in vars(kind).items() if name[:2] != "__"]
        parts.append(vars(thing).get("__call__"))
    elif is_dataclass(thing) or hasattr(thing, "advance") or callable(thing):
        parts = type(thing), getattr(thing, "__name__", None), getattr(thing, "__dict__", None)
    seen[id(thing)] = thing  # which keeps it alive, so that its id is not used again
    for part in parts:
        yield from _traits(part, seen)


def _is_ours(code: Any) -> bool:
    return (code.__module__ or "").startswith("fastql.")


def _hash(*things: Any) -> str:
    return hashlib.sha256("\0".join(_traits(things, {})).encode()).hexdigest()


def problem_key(problem: Problem) -> str:
    model, exact = problem
    probe = sampler_for(model).probe()
    solution = exact and (exact.q, exact.gain)
    described = json.dumps(describe_model(model))
    code = getattr(model, "step", None), type(getattr(getattr(model, "env", 0), "unwrapped", None))
    return _hash(described, code, probe and probe.answers, solution)


def cell_key(problem: Problem, known_as: str, shard: Shard, plays: bool) -> str:
    """What the shards of one cell share.

    The results of a short trial are a part of it. They show a change that no description does: in
    the draws, or in an environment's code or wrappers.
    """
    stops = [TRIAL_STEPS if plays else TRIAL_ITERATIONS]
    if shard.unit == "iterations":
        stops = [min(stops[0], shard.stops[-1])]
    elif shard.stops[-1] < stops[0]:  # a schedule may be invalid beyond the end of the run
        stops = shard.stops[-1:]
    options = shard.options | {"replicates": range(1), "threads": None}
    metrics: Any = {"q": lambda result, _: [_hash(result.q, result.visits)]}
    trial = replace(shard, unit="iterations", stops=stops, metrics=metrics, options=options)
    settings = json.dumps(describe(shard.algorithm)), shard.algorithm, int(shard.options["rng"])
    asked = shard.unit, shard.stops, shard.metrics
    return _hash(version("fastql"), known_as, settings, asked, run_shard(problem, trial)["q"])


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
