"""Saving and loading a learner, as a plain .npz file. docs/checkpoints.md gives the format."""

import dataclasses
import hashlib
import json
import os
import secrets
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from .algorithms import schedules
from .algorithms.asynchronous import AsyncQ
from .algorithms.base import Algorithm
from .algorithms.double import DoubleQ
from .algorithms.model_based import ModelBased
from .algorithms.qlearning import QLearning
from .algorithms.speedy import SpeedyQ
from .algorithms.variance_reduced import VarianceReducedQ
from .engine import calling
from .models.base import Model
from .models.mdp import MDP
from .models.simulator import Simulator

FORMAT = 1
PROBES = 256
_SCHEDULES = [kind for kind in vars(schedules).values() if dataclasses.is_dataclass(kind)]
_KNOWN: dict[str, Any] = {
    kind.__name__: kind  # type: ignore[union-attr]
    for kind in [QLearning, SpeedyQ, DoubleQ, VarianceReducedQ, ModelBased, AsyncQ, *_SCHEDULES]
}


class CheckpointError(ValueError):
    """A checkpoint is damaged, or belongs to another model or algorithm."""


def _digest(*arrays: Any) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array + 0).data)  # adding 0 turns -0.0 into 0.0
    return digest.hexdigest()


def _probe(model: Simulator) -> Any:
    """A function cannot be compared, but its answers to fixed questions can."""
    pairs = np.flatnonzero(model._available)
    states, actions = np.divmod(pairs[np.arange(PROBES) * 1_000_003 % len(pairs)], model.n_actions)
    rng = np.random.Generator(np.random.SFC64(0))
    if model.vectorized:
        return np.array(calling.call_batch(model, states, actions, rng), np.float32)
    answers = []
    for state, action in zip(states.tolist(), actions.tolist(), strict=True):
        try:
            answers.append(np.array(model.step(state, action, rng), np.float32))
        except Exception as error:
            raise calling.raised((state, action), error) from error
    return np.array(answers)


def _fingerprint(model: Model) -> dict[str, Any]:
    if isinstance(model, MDP):
        table = model._outcomes
        transitions = _digest(table.start, table.target, table.p)
        contents = {"transitions": transitions, "rewards": _digest(table.each_reward())}
    else:
        assert isinstance(model, Simulator)
        contents = {"simulated outcomes": _digest(_probe(model))}
    return {
        "kind": "MDP" if isinstance(model, MDP) else "Simulator",
        "n_states": model.n_states,
        "n_actions": model.n_actions,
        "gamma": model.gamma,
        "horizon": model.horizon,
        "available actions": _digest(model._available),
        "start": None if model.start is None else _digest(model.start.astype(np.float32)),
        **contents,
    }


def describe_model(model: Model) -> dict[str, Any]:
    return dict(model._derived("fingerprint", lambda: _fingerprint(model)))


def require_same_model(saved: dict[str, Any], model: Model, name: str) -> None:
    for key, value in describe_model(model).items():
        if saved.get(key) != value:
            detail = f"its {key} differ"
            if key in ("kind", "n_states", "n_actions", "gamma", "horizon"):
                detail = f"its {key} was {saved.get(key)}, and this one's is {value}"
            raise CheckpointError(f"{name} was saved with a different model: {detail}")


def describe(value: Any) -> Any:
    """An algorithm or a setting as JSON. Code is not stored, only enough to recognise it."""
    if _KNOWN.get(type(value).__name__) is type(value):
        fields = {f.name: describe(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"type": type(value).__name__, "settings": fields}
    if isinstance(value, Algorithm):
        return {"custom": type(value).__qualname__}
    if callable(value) or isinstance(value, schedules.Schedule):
        try:
            rates = schedules.evaluate(value, np.ldexp(1.0, np.arange(20)), 10.0, zero=True)
        except Exception:  # it need be valid only for the iterations that are run
            return {"custom": "schedule"}
        return {"custom": "schedule", "rates": rates.astype(np.float32).tolist()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _rebuild(described: Any, name: str) -> Any:
    if not isinstance(described, dict):
        return described
    if "custom" in described:
        raise CheckpointError(
            f"{name} was saved with a custom {described['custom']}, and code is never stored; "
            "pass the same algorithm again, as Learner.load(path, model, algorithm)"
        )
    settings = {key: _rebuild(value, name) for key, value in described["settings"].items()}
    return _KNOWN[described["type"]](**settings)


def saved_algorithm(described: Any, given: Algorithm | None, name: str) -> Algorithm:
    if given is None:
        rebuilt: Algorithm = _rebuild(described, name)
        return rebuilt
    if describe(given) != described:
        raise CheckpointError(
            f"{name} was saved with a different algorithm or schedule than {given!r}"
        )
    return given


def write(path: str | os.PathLike[str], header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """The path holds the old file or the whole new one, whenever the process dies."""
    final = Path(path).resolve()
    if not final.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: the folder {final.parent} does not exist")
    partial = final.with_name(f".{final.name}.{secrets.token_hex(4)}.partial")
    text = json.dumps({"format": FORMAT, "arrays": sorted(arrays), **header})
    try:
        with partial.open("xb") as file:
            np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        if final.exists():
            partial.chmod(final.stat().st_mode)
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                # NumPy can stop short of a member's end, where its checksum is tested.
                if zipfile.ZipFile(file).testzip() is not None:
                    raise ValueError("a checksum does not match")
                header = json.loads(stored["header"].tobytes())
                known = header["format"] == FORMAT
                arrays = {name: stored[name] for name in header["arrays"]} if known else {}
        except MemoryError:
            raise
        except Exception as error:  # zipfile, NumPy and json each fail in several ways
            raise CheckpointError(
                f"{path} is damaged or is not a fastql checkpoint: {error!r}"
            ) from error
    if not known:
        raise CheckpointError(
            f"{path} has format {header['format']}, and this fastql reads {FORMAT}; upgrade fastql"
        )
    return header, arrays


def require_like(arrays: dict[str, Any], fresh: dict[str, Any]) -> None:
    """An array that starts empty may have grown."""
    for name, like in fresh.items():
        array = arrays[name]
        if array.dtype != like.dtype or (like.size and array.shape != like.shape):
            raise ValueError(
                f"{name} is {array.dtype} {array.shape}, not {like.dtype} {like.shape}"
            )
