"""Turning numbers into labels and back around a user's function: plain, vectorized or compiled.

Each codec is a pair: `label_of(number)`, and `number_of(label, terminated)`. The label of a
terminated outcome is not read.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .labels import Grid, entries, is_numbered, labels_at, number_of

Codec = tuple[Callable[..., Any], Callable[..., Any]]


class UnknownState(Exception):
    """Its argument is the label."""


def _same(x: Any, _: Any = None) -> Any:
    return x


def plain_codec(labels: Sequence[Any]) -> Codec:
    if is_numbered(labels):
        return _same, _same

    def number(label: Any, terminated: Any) -> int:
        try:
            return 0 if terminated else number_of(labels, "", label)
        except ValueError:
            raise UnknownState(label) from None

    return labels.__getitem__, number


def array_codec(labels: Sequence[Any]) -> Codec:
    """A `Grid` has a tuple of arrays, one for each axis."""
    if is_numbered(labels):
        return _same, _same
    axes = list(labels.axes.values()) if isinstance(labels, Grid) else [labels]
    shape, tables = tuple(map(len, axes)), [labels_at(axis, np.arange(len(axis))) for axis in axes]

    def label(at: Any) -> Any:
        columns = tuple(
            table[k] for table, k in zip(tables, np.unravel_index(at, shape), strict=True)
        )
        return columns if isinstance(labels, Grid) else columns[0]

    def number(given: Any, terminated: Any) -> Any:
        columns = given if isinstance(labels, Grid) else [given]
        columns = [
            c if not isinstance(c, list) else np.fromiter(c, object, len(c)) for c in columns
        ]
        *columns, ended = np.broadcast_arrays(*columns, np.asarray(terminated, np.bool_))
        places = [np.where(ended, 0, _places(*pair)) for pair in zip(axes, columns, strict=True)]
        if (unknown := np.min(places, axis=0) < 0).any():
            found = tuple(column.flat[unknown.argmax()] for column in columns)
            raise UnknownState(found if isinstance(labels, Grid) else found[0])
        return np.ravel_multi_index(places, shape)

    return label, number


def _places(axis: Sequence[Any], column: Any) -> Any:
    """-1 for what is not on the axis."""
    if isinstance(axis, range):
        k, rest = np.divmod(column - axis.start, axis.step)
        return np.where((rest == 0) & (k >= 0) & (k < len(axis)), k, -1).astype(np.int64)
    listed = entries(column.ravel())
    return np.reshape([axis.index(x) if x in axis else -1 for x in listed], column.shape)


def _is_numeric(labels: Sequence[Any]) -> bool:
    return isinstance(labels, range) or {type(label) for label in labels} in ({int}, {float})


def compiles(labels: Sequence[Any]) -> bool:
    """Whether these are numbers of one type, or a `Grid` of ranges."""
    if isinstance(labels, Grid):
        return all(isinstance(axis, range) for axis in labels.axes.values())
    return isinstance(labels, range) or (type(labels[0]) in (int, float) and _is_numeric(labels))


def _grid_codec(grid: Grid) -> Codec:
    from numba import literal_unroll
    from numba.cpython.unsafe.tuple import tuple_setitem

    axes: Any = list(grid.axes.values())
    sizes, firsts, steps = (
        grid.shape,
        *(tuple(getattr(a, name) for a in axes) for name in ("start", "step")),
    )
    n_axes, unit_steps = len(sizes), set(steps) == {1}

    def label(number: int) -> Any:
        made = firsts
        for k in range(n_axes - 1, -1, -1):
            made = tuple_setitem(made, k, firsts[k] + steps[k] * (number % sizes[k]))
            number //= sizes[k]
        return made

    def number(label: Any, terminated: Any) -> int:
        if terminated:
            return 0
        total, k, fits = 0, 0, len(label) == n_axes
        for entry in literal_unroll(label):
            at = min(k, n_axes - 1)
            place = (
                int(entry) - firsts[at] if unit_steps else (int(entry) - firsts[at]) // steps[at]
            )
            fits &= (place >= 0) & (place < sizes[at]) & (firsts[at] + steps[at] * place == entry)
            total, k = total * sizes[at] + place, k + 1
        if not fits:
            raise UnknownState(label)
        return total

    return label, number


def _list_codec(labels: Sequence[Any]) -> Codec:
    table = np.array(labels)
    order = np.argsort(table)
    ranked = table[order]

    def label(number: int) -> Any:
        return table[number]

    def number(label: Any, terminated: Any) -> int:
        at = min(np.searchsorted(ranked, label), len(ranked) - 1)
        if ranked[at] != label and not terminated:
            raise UnknownState(label)
        return int(order[at])

    return label, number


def compiled_codec(labels: Sequence[Any]) -> Codec:
    import numba

    codec: Any = _same, _same
    if not is_numbered(labels):
        codec = _grid_codec(labels) if isinstance(labels, Grid) else _list_codec(labels)
    return numba.njit(codec[0], error_model="numpy"), numba.njit(codec[1], error_model="numpy")
