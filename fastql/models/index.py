"""From labels to their numbers: one at a time, a column at a time, or in compiled code."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..kernels.arrays import Ints
from .containers import factorised
from .labels import Grid, is_numbered, plain, position

ABSENT = -1


class UnknownState(Exception):
    """Carries the unknown label. Compiled code raises it, since it cannot format a message."""


class Index(dict[Any, int]):
    """`index[label]` is the label's number. It is cached, so a repeat costs one dict look-up.

    Args:
        name: What an error calls a label.
        labels: If None, the index grows: each new label gets the next number.
    """

    def __init__(self, name: str, labels: Sequence[Any] | None = None) -> None:
        self.name, self.grows = name, labels is None
        self.labels: Any = [] if labels is None else labels
        # Continuous observations hardly ever recur, so caching them would only fill memory.
        self._remembers = getattr(labels, "are_discrete", True)

    def __missing__(self, label: Any) -> int:
        if self.grows:
            self.labels.append(label)
        number = len(self) if self.grows else self.of(label)
        if self._remembers:
            self[label] = number
        return number

    def find(self, label: Any) -> int:
        """The number, or ABSENT. The label need not be hashable."""
        try:
            return self[label] if self.grows else position(self.labels, label)
        except ValueError:
            return ABSENT

    def of(self, label: Any, name: str = "") -> int:
        """Like `find`, but raises ValueError for a label that is absent."""
        if (number := self.find(label)) == ABSENT:
            raise ValueError(f"{name or self.name} is {plain(label)!r}; {self.expected(label)}")
        return number

    def expected(self, label: Any = None) -> str:
        if is_numbered(self.labels):
            return f"it must be a whole number from 0 to {len(self.labels) - 1}"
        form = "a tuple and not a list, " * isinstance(label, list)
        return f"it must be {form}one of {self.labels}"

    def find_all(self, column: Any) -> Ints:
        """`find` for each entry."""
        labels = self.labels
        if isinstance(labels, range) and isinstance(column, np.ndarray) and column.dtype != object:
            k, rest = np.divmod(column - labels.start, labels.step)
            return np.where((rest == 0) & (k >= 0) & (k < len(labels)), k, ABSENT).astype(np.int64)
        distinct, which = factorised(self.name, column)
        return np.array([*map(self.find, distinct)], np.int64)[which]

    def compiled(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """Compiled `label_of(number)` and `number_of(label, terminated)`, if `compiles(labels)`.

        If `terminated` is true, the label need not be a known one.
        """
        import numba

        pair: Any = as_it_is, as_it_is
        if not is_numbered(labels := self.labels):
            pair = _grid_codec(labels) if isinstance(labels, Grid) else _list_codec(labels)
        return numba.njit(pair[0], error_model="numpy"), numba.njit(pair[1], error_model="numpy")


def as_it_is(x: Any, _: Any = None) -> Any:
    return x


def _is_numeric(labels: Sequence[Any]) -> bool:
    return isinstance(labels, range) or {type(label) for label in labels} in ({int}, {float})


def compiles(labels: Sequence[Any]) -> bool:
    """Whether compiled code can handle these labels: numbers of one type, or a `Grid` of ranges."""
    if isinstance(labels, Grid):
        return all(isinstance(axis, range) for axis in labels.axes.values())
    return isinstance(labels, range) or (type(labels[0]) in (int, float) and _is_numeric(labels))


def _grid_codec(grid: Grid) -> Any:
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


def _list_codec(labels: Sequence[Any]) -> Any:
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
