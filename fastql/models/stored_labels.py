"""Labels as JSON, and back."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

from .labels import Grid, Names, Renumbered, plain, read_labels
from .observations import Bins, Observations
from .unlisted import Unlisted

CONTAINERS = {"tuple": tuple, "frozenset": frozenset}


def _refuse(label: Any) -> Any:
    raise TypeError(
        f"the label {label!r} cannot be saved without pickle; use numbers, strings, None, and "
        "tuples or frozensets of those"
    )


def _describe(label: Any, otherwise: Callable[[Any], Any]) -> Any:
    """One label as JSON. A named tuple or an `IntEnum` is saved as the plain value it equals."""
    if (label := plain(label)) is None or isinstance(label, int | float | str):
        return label
    if isinstance(label, tuple):
        return [_describe(entry, otherwise) for entry in label]
    if isinstance(label, frozenset):
        return {"set": sorted((_describe(entry, otherwise) for entry in label), key=repr)}
    return otherwise(label)


def _label(described: Any) -> Any:
    if isinstance(described, list):
        return tuple(map(_label, described))
    return frozenset(map(_label, described["set"])) if isinstance(described, dict) else described


def describe_labels(labels: Sequence[Any], otherwise: Callable[[Any], Any] = _refuse) -> Any:
    if isinstance(labels, range):
        return {"range": [labels.start, labels.stop, labels.step]}
    if isinstance(labels, Bins):
        return {"edges": labels.edges}
    if isinstance(labels, Unlisted):
        settings = {name: getattr(labels, name) for name in ("limit", "size", "masked")}
        bins = [(place, own.edges) for place, own in labels.bins.items()]
        return {"met": [_describe(label, otherwise) for label in labels], "bins": bins} | settings
    if isinstance(labels, Grid):
        axes = {name: describe_labels(axis, otherwise) for name, axis in labels.axes.items()}
        return {"observations" if isinstance(labels, Observations) else "grid": axes}
    return {"list": [_describe(label, otherwise) for label in labels]}


def _labels(described: Any) -> Sequence[Any]:
    if "range" in described:
        return range(*described["range"])
    if "edges" in described:
        return Bins(described["edges"])
    if "met" in described:
        bins = {int(place): Bins(edges) for place, edges in described["bins"]}
        limit, size, masked = (described[name] for name in ("limit", "size", "masked"))
        return Unlisted(map(_label, described["met"]), limit, size, bins, masked)
    for key, kind in ("grid", Grid), ("observations", Observations):
        if key in described:
            return kind(**{name: _labels(axis) for name, axis in described[key].items()})
    return read_labels("the labels", list(map(_label, described["list"])))


def _parts(label: Any) -> Any:
    if is_dataclass(label):
        return [getattr(label, field.name) for field in fields(label) if field.init]
    return label if isinstance(label, tuple | frozenset) else ()


def classes_in(labels: Any) -> dict[str, Any]:
    """By name, the named tuples, enumerations and dataclasses that these labels are made of."""
    found = {}
    for label in labels:
        if isinstance(label, Enum) or is_dataclass(label) or hasattr(label, "_fields"):
            found[type(label).__qualname__] = type(label)
        found |= classes_in(_parts(label))
    return found


def describe_typed(label: Any, classes: dict[str, Any]) -> Any:
    """A label that the user's code will get back, so that its classes must be kept too."""
    if isinstance(label, tuple | frozenset | Enum) or is_dataclass(label):
        name = type(label).__qualname__
        if (CONTAINERS.get(name) or classes.get(name)) is not type(label):
            raise TypeError(
                f"the state {label!r} cannot be saved, since its class {name} appears in neither "
                "the model's start nor its actions; use a plain tuple, a number or a string"
            )
        if isinstance(label, Enum):
            return {name: _describe(label.value, _refuse)}
        return {name: [describe_typed(part, classes) for part in _parts(label)]}
    return _describe(label, _refuse)


def restore_typed(described: Any, classes: dict[str, Any]) -> Any:
    if not isinstance(described, dict):
        return described
    ((name, content),) = described.items()
    kind = CONTAINERS.get(name) or classes[name]
    if issubclass(kind, Enum):
        return kind(_label(content))
    parts = [restore_typed(part, classes) for part in content]
    if is_dataclass(kind):
        names = (field.name for field in fields(kind) if field.init)
        return kind(**dict(zip(names, parts, strict=True)))
    return kind(parts) if name in CONTAINERS else kind(*parts)


def describe_names(names: Names) -> list[Any]:
    """The states and the actions as JSON, followed by their `meaning` if that differs."""
    described = [describe_labels(labels) for labels in names]
    with suppress(TypeError):  # if the meaning cannot be saved, the numbers still work
        described += [describe_labels(labels) for labels in names.meaning if names.meaning != names]
    return described


def restore_names(described: list[Any], shape: tuple[int, ...]) -> Names:
    labels = list(map(_labels, described))
    names, meaning = Names(*labels[:2]), Names(*labels[-2:])
    if {tuple(map(len, each)) for each in (names, meaning)} != {shape[-2:]}:
        raise ValueError(f"the labels do not fit a table of shape {shape}")
    return Renumbered.of(names, meaning)
