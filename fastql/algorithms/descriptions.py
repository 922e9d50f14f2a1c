"""An algorithm as JSON, for saved files. Code is never stored, only enough to recognise it."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..models.containers import as_tuple
from . import schedules

RATE_NAMES = ("lr", "rate", "epsilon")  # only functions under these names are safe to call
BUILT_IN: dict[str, Any] = {
    name: kind for name, kind in vars(schedules).items() if dataclasses.is_dataclass(kind)
}  # each built-in algorithm adds itself, in `Algorithm.__init_subclass__`


class NotStored(Exception):
    """A setting was the user's own code or object, so it was not saved. The argument names it."""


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
    except Exception:  # a schedule may be invalid beyond the iterations that are run
        return {"custom": "schedule"}
    return {"custom": "schedule", "rates": rates.astype(np.float32).tolist()}


def describe(value: Any, name: str = "") -> Any:
    """An algorithm, or one of its settings, as values that JSON can hold."""
    kind = type(value)
    if BUILT_IN.get(kind.__name__) is kind:
        return {"type": kind.__name__, "settings": _settings(value)}
    if isinstance(value, schedules.Schedule) or (callable(value) and name in RATE_NAMES):
        return _describe_rate(value)
    if hasattr(kind, "advance") or dataclasses.is_dataclass(kind):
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


def rebuild(described: Any, states: Sequence[Any] = ()) -> Any:
    """The inverse of `describe`.

    JSON turns tuples into lists, so a `start` that matches a tuple in `states` is turned back.
    """
    if not isinstance(described, dict):
        return described
    if described.keys() != {"type", "settings"}:
        raise NotStored(described.get("custom", "dictionary"))
    settings = {key: rebuild(value) for key, value in described["settings"].items()}
    if isinstance(start := settings.get("start"), list) and not isinstance(states, range):
        settings["start"] = as_tuple(start) if as_tuple(start) in states else start
    return BUILT_IN[described["type"]](**settings)
