"""Recognising the model and the algorithm of a checkpoint, which stores neither."""

import dataclasses
import enum
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._util.hashing import digest
from ..algorithms import schedules
from ..algorithms.algorithm import Algorithm
from ..algorithms.asynchronous import AsyncQ
from ..algorithms.double import DoubleQ
from ..algorithms.model_based import ModelBased
from ..algorithms.qlearning import QLearning
from ..algorithms.relative import RelativeQ
from ..algorithms.sarsa import Sarsa
from ..algorithms.speedy import SpeedyQ
from ..algorithms.ucb import UCBQ
from ..algorithms.variance_reduced import VarianceReducedQ
from ..models.labels import Names
from ..models.model import Model
from ..models.stored_labels import describe_labels
from ..sampling.sampler import sampler_for

RATE_NAMES = ("lr", "rate", "epsilon")  # only functions under these names are safe to call
_SCHEDULES = [kind for kind in vars(schedules).values() if dataclasses.is_dataclass(kind)]
BUILT_IN: dict[str, Any] = {
    kind.__name__: kind  # type: ignore[union-attr]
    for kind in [
        QLearning,
        SpeedyQ,
        DoubleQ,
        VarianceReducedQ,
        ModelBased,
        AsyncQ,
        Sarsa,
        UCBQ,
        RelativeQ,
        *_SCHEDULES,
    ]
}


def _hash_of_labels(names: Names) -> str:
    """A user's own objects may print differently in each process, so they all count as one."""
    text = json.dumps([describe_labels(labels, lambda _: None) for labels in names])
    return digest(np.frombuffer(text.encode(), np.uint8))


def _fingerprint(model: Model) -> dict[str, Any]:
    sampler = sampler_for(model)
    return {
        "kind": None,  # first, so that an error names it before what follows from it
        "n_states": model.n_states,
        "n_actions": model.n_actions,
        "gamma": model.gamma,
        "horizon": model.horizon,
        "terminal values": None if model.terminal is None else digest(model.terminal),
        "average": model.average or None,  # as in checkpoints that do not list it
        "labels": None if model.names.numbered else _hash_of_labels(model.names),
        "available actions": digest(model.available_by_stage),
        "start": None if model.start is None else digest(model.start.astype(np.float32)),
        **sampler.fingerprint(),
    }


def describe_model(model: Model) -> dict[str, Any]:
    return dict(model.cached("fingerprint", lambda: _fingerprint(model)))


def _settings(value: Any) -> dict[str, Any]:
    names = [name for name in getattr(value, "__dict__", ()) if not name.startswith("_")]
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.compare]
    # A constant in the body of a user's class is a setting too.
    for kind in type(value).__mro__:
        if not kind.__module__.startswith("fastql."):
            plain = (
                n for n, constant in vars(kind).items() if isinstance(constant, int | float | str)
            )
            names += [name for name in plain if not name.startswith("_")]
    return {name: describe(getattr(value, name), name) for name in names}


def _describe_rate(rate: Any) -> dict[str, Any]:
    try:
        rates = schedules.evaluate(rate, np.ldexp(1.0, np.arange(20)), 10.0, zero=True)
    except Exception:  # it need be valid only for the iterations that are run
        return {"custom": "schedule"}
    return {"custom": "schedule", "rates": rates.astype(np.float32).tolist()}


def describe(value: Any, name: str = "") -> Any:
    """An algorithm or a setting as JSON. Code is not stored, only enough to recognise it."""
    kind = type(value)
    if BUILT_IN.get(kind.__name__) is kind:
        return {"type": kind.__name__, "settings": _settings(value)}
    if isinstance(value, schedules.Schedule) or (callable(value) and name in RATE_NAMES):
        return _describe_rate(value)
    if isinstance(value, Algorithm) or dataclasses.is_dataclass(kind):
        return {"custom": kind.__qualname__, "settings": _settings(value)}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype.kind in "biuf" else describe(value.tolist())
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, int | float | str):
        return value
    return {"custom": getattr(value, "__name__", kind.__qualname__)}
