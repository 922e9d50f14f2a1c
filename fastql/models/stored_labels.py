"""Labels as JSON, and back."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from .labels import Grid, Names, Renumbered, read_labels
from .observations import Bins, Observations
from .unlisted import Unlisted


def _refuse(label: Any) -> Any:
    raise TypeError(
        f"the label {label!r} cannot be saved without pickle; use numbers, strings, None, and "
        "tuples or frozensets of those"
    )


def _describe(label: Any, otherwise: Callable[[Any], Any]) -> Any:
    """One label as JSON. A named tuple or an `IntEnum` is saved as the plain value it equals."""
    if label is None or isinstance(label, int | float | str):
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


def restore_labels(described: Any) -> Sequence[Any]:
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
            return kind(**{name: restore_labels(axis) for name, axis in described[key].items()})
    return read_labels("the labels", list(map(_label, described["list"])))


def describe_names(names: Names) -> list[Any]:
    """The states and the actions as JSON, followed by their `meaning` if that differs."""
    described = [describe_labels(labels) for labels in names]
    with suppress(TypeError):  # if the meaning cannot be saved, the numbers still work
        described += [describe_labels(labels) for labels in names.meaning if names.meaning != names]
    return described


def restore_names(described: list[Any], shape: tuple[int, ...]) -> Names:
    labels = list(map(restore_labels, described))
    names, meaning = Names(*labels[:2]), Names(*labels[-2:])
    if {tuple(map(len, each)) for each in (names, meaning)} != {shape[-2:]}:
        raise ValueError(f"the labels do not fit a table of shape {shape}")
    return Renumbered.of(names, meaning)
