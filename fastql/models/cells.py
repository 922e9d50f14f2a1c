"""Flattening a labelled argument (nested dicts, frames, Series or functions) into an array."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, product, starmap, takewhile
from typing import Any

import numpy as np

from .._util import checks
from ..kernels.arrays import Floats, Ints
from .containers import (
    columns_of,
    entries,
    has_headings,
    is_column,
    is_default,
    is_frame,
    pandas_index,
)
from .index import ABSENT, Index
from .labels import is_numbered, plain

# A position in the array: how many leading axes are fixed, and the flat index over those axes.
Place = tuple[int, int]


def is_labelled(given: Any) -> bool:
    if isinstance(given, float | int | np.ndarray) or hasattr(type(given), "tocsr"):
        return False  # one of SciPy's sparse formats is a dict
    return isinstance(given, Mapping) or callable(given) or is_frame(given) or is_column(given)


def _is_sequence(given: Any) -> bool:
    return isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.ndim > 0)


def _required_arguments(function: Callable[..., Any]) -> int:
    with suppress(ValueError):  # some built-in functions have no signature
        given = inspect.signature(function).parameters.values()
        return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in given)
    return 1


class Cells:
    """The entries of a labelled argument, each with its place in an array of the model's order.

    Args:
        axes: The labels of that array's axes. An entry that names only the first few axes applies
            to every position along the rest.
        field: Which column to read if a frame has several, by its name in `to_frame`.
        row: For arguments, such as policies, whose entry for a state may be action labels.
            `row(state, entry)` converts it to a value for each action, or returns None to have it
            read as it is.
    """

    def __init__(
        self, name: str, given: Any, axes: Sequence[Index], field: str | None = None,
        row: Callable[[Any, Any], Any] | None = None,
    ) -> None:  # fmt: skip
        self._name, self._axes, self._field, self._row = name, axes, field, row
        # Both lists are indexed by the number of axes that an entry names. `_single` holds entries
        # that were read one at a time, and `_blocks` those read in bulk from arrays and frames.
        self._single: list[tuple[list[int], list[Any]]] = [([], []) for _ in range(len(axes) + 1)]
        self._blocks: list[list[tuple[Ints, Floats]]] = [[] for _ in self._single]
        self._sizes = self._shape(len(axes))
        self._read(given, 0, 0)

    def _shape(self, depth: int) -> tuple[int, ...]:
        return tuple(len(axis.labels) for axis in self._axes[:depth])

    def _describe(self, depth: int, at: Any) -> str:
        places = zip(self._axes, np.unravel_index(at, self._shape(depth)), strict=False)
        return " with ".join(f"the {axis.name} {axis.labels[int(i)]!r}" for axis, i in places)

    def _unknown(self, depth: int, label: Any) -> ValueError:
        axis = self._axes[depth]
        remedy = "pass an array to go by position"
        if is_numbered(axis.labels):
            remedy = f"give the model its labels as states= and actions=, or {remedy}"
        return ValueError(
            f"{self._name} has the {axis.name} {plain(label)!r}; {axis.expected(label)}. "
            f"Mend the label, or {remedy}"
        )

    def _locate(self, key: Any, depth: int, at: int) -> Place:
        """The place of a key, which is a label or a tuple of labels for successive axes.

        A `Grid`'s label may be flattened into the tuple: (x, y, action) means ((x, y), action).
        """
        axis = self._axes[depth]
        if (i := axis.find(key)) != ABSENT:
            return depth + 1, at * len(axis.labels) + i
        if isinstance(key, tuple) and depth + 1 < len(self._axes):
            for k in range(1, len(key)):
                head, rest = (part if len(part) > 1 else part[0] for part in (key[:k], key[k:]))
                if (i := axis.find(head)) != ABSENT:
                    return self._locate(rest, depth + 1, at * len(axis.labels) + i)
        raise self._unknown(depth, key)

    def _in_order(self, n: int, depth: int, at: int) -> list[Place]:
        """The places of n unlabelled entries. They may span two axes, as the S*A rows of P do."""
        sizes = self._shape(depth + 2)[depth:]
        for k in range(1, len(sizes) + 1):
            if n == math.prod(sizes[:k]) and (k == 1 or not self._row):
                return [(depth + k, at * n + i) for i in range(n)]
        raise ValueError(
            f"{self._name} has {n} entries without labels, but there are {sizes[0]} "
            f"{self._axes[depth].name}s"
        )

    def _along(self, index: Any, n: int, depth: int, at: int) -> list[Place]:
        """The places of a column's or a frame's n rows: by pandas index, or else by position."""
        axis = self._axes[depth]
        if index is not None and is_default(index) and not axis.grows:
            if is_numbered(axis.labels):
                index = index if n <= len(axis.labels) else None
            elif n == len(axis.labels) and all(axis.find(i) != ABSENT for i in range(n)):
                raise ValueError(
                    f"{self._name} has pandas' default index, whose numbers are also the "
                    f"{axis.name}s {axis.labels} in another order; name the index to go by label, "
                    "or pass an array to go by position"
                )
            else:
                index = None
        if index is None:
            return self._in_order(n, depth, at)
        return [self._locate(key, depth, at) for key in index.tolist()]

    def _read(self, given: Any, depth: int, at: int) -> None:
        if self._row and depth == len(self._axes) - 1:
            states = self._axes[-2].labels
            named = self._row(states[at % len(states)], given)
            given = given if named is None else named
        if depth == len(self._axes) or not (is_labelled(given) or _is_sequence(given)):
            self._single[depth][0].append(at)
            self._single[depth][1].append(given)
        elif isinstance(given, np.ndarray) and given.shape == self._sizes[depth:]:
            self._blocks[-1].append((at * given.size + np.arange(given.size), given.ravel()))
        elif is_frame(given) or self._names_its_levels(given):
            self._read_frame(given, depth, at)
        else:
            for place, value in zip(*self._parts(given, depth, at), strict=True):
                self._read(value, *place)

    def _parts(self, given: Any, depth: int, at: int) -> tuple[Iterable[Place], Iterable[Any]]:
        if isinstance(given, Mapping):
            return [self._locate(key, depth, at) for key in given], given.values()
        if not callable(given):
            values = entries(given) if is_column(given) else given
            return self._along(pandas_index(given), len(values), depth, at), values
        # A function is called with every combination of labels, from one axis for each of its
        # required arguments. A function that returns actions is called with the state alone.
        n = 1 if self._field == "action" else max(_required_arguments(given), 1)
        axes = [axis.labels for axis in self._axes[depth : depth + n]]
        size = math.prod(map(len, axes))
        return ((depth + n, at * size + i) for i in range(size)), starmap(given, product(*axes))

    def _headed(self, names: list[Any], depth: int) -> list[int]:
        """The number of each column name among an axis's labels, or ABSENT.

        Names also match `str(label)`, since files, polars and Arrow store them as text.
        """
        axis = self._axes[depth]
        found = [*map(axis.find, names)]
        if ABSENT in found and len(axis.labels) < 2**20:
            spelt = {str(label): i for i, label in enumerate(axis.labels)}
            found = [
                spelt.get(x, i) if i == ABSENT else i for x, i in zip(names, found, strict=True)
            ]
        return found

    def _naming(self, axis: Index, names: Iterable[Any]) -> list[str]:
        """Which of these columns hold an axis's labels.

        They are one for each axis of a `Grid`, or else the one with the axis's name, such as
        "state".
        """
        parts = list(getattr(axis.labels, "axes", ()))
        if parts and set(parts) <= set(names):
            return parts
        return [axis.name] if axis.name in names else []

    def _names_its_levels(self, given: Any) -> bool:
        """Whether every level of a pandas index is named after an axis, as in "state"."""
        if (index := pandas_index(given)) is None or index.names[0] is None:
            return False
        known = {name for axis in self._axes for name in self._naming(axis, index.names)}
        return set(index.names) <= known - set(getattr(given, "columns", ()))

    def _read_frame(self, frame: Any, depth: int, at: int) -> None:
        """Reads a frame whose rows are labelled by columns named "state" and so on, or its index.

        A frame with neither may have the labels in its first column. The other columns are one for
        each label of the next axis, or a single column of values.
        """
        if getattr(getattr(frame, "schema", None), "pandas_metadata", None):
            frame = frame.to_pandas()  # this restores the pandas index that Arrow stored
        if self._names_its_levels(frame):
            frame = (frame if is_frame(frame) else frame.to_frame("")).reset_index()
        columns, index, axes = columns_of(frame), pandas_index(frame), self._axes[depth:]
        names, headed = [name for name, _ in columns], has_headings(frame)
        keys = [self._naming(axis, names) for axis in axes]
        if not keys[0] and headed and len(names) > 1 and isinstance(names[0], str):
            unindexed, others = index is None or is_default(index), [*chain(*keys)]
            found = self._headed(names, depth + 1) if len(axes) > 1 and not others else [ABSENT, 0]
            if unindexed and names[0] not in others and found[0] == ABSENT and max(found) != ABSENT:
                keys[0] = names[:1]

        named = list(takewhile(bool, keys))
        parts = [self._labels_in(frame, own, depth + k) for k, own in enumerate(named)]
        chosen = None
        # When actions are being read, the "action" column holds the values. It labels the rows
        # instead if some state has several rows, one for each action.
        if (axes[-1].name == self._field and keys[-1] and len(axes) > 1) and (
            len(parts) < len(axes) or len(set(zip(*parts[:-1], strict=True))) == len(frame)
        ):
            chosen = self._labels_in(frame, keys.pop(), len(self._axes) - 1)
            parts = parts[: len(keys)]
        if len(parts) < sum(map(bool, keys)):
            raise ValueError(f"{self._name} has no column or index for the {axes[len(parts)].name}")
        if parts:
            labels = parts[0] if len(parts) == 1 else zip(*parts, strict=True)
            rows = [self._locate(label, depth, at) for label in labels]
        else:
            rows = self._along(index, len(frame), depth, at)
        used = {*chain(*keys), *(axis.name for axis in axes[: len(parts)])}
        columns = [(name, column) for name, column in columns if name not in used]
        if chosen is not None:
            for place, action in zip(rows, chosen, strict=True):
                self._read(action, *place)
        elif rows:
            columns = [pair for pair in columns if pair[0] == self._field] or columns
            self._read_columns(columns, rows, headed, None if index is None else frame.columns)

    def _labels_in(self, frame: Any, names: list[str], depth: int) -> list[Any]:
        """The labels in these columns. Any that a file turned into text are converted back."""
        axis, parts = self._axes[depth], [entries(frame[name]) for name in names]
        if names != [axis.name] and hasattr(axis.labels, "axes") and names[0] in axis.labels.axes:
            return list(zip(*parts, strict=True))
        labels = parts[0]
        if labels and isinstance(labels[0], str) and axis.find(labels[0]) == ABSENT:
            found = zip(labels, self._headed(labels, depth), strict=True)
            return [label if i == ABSENT else axis.labels[i] for label, i in found]
        return labels

    def _read_columns(
        self, columns: list[Any], rows: list[Place], headed: bool, index: Any
    ) -> None:
        depth, names = rows[0][0], [name for name, _ in columns]
        if (
            len(columns) > 1
            and self._shape(depth + 1)[depth:] == (1,)
            and depth + 1 < len(self._axes)
        ):
            depth += 1  # the model has only one action, so the frame need not name it
        if depth == len(self._axes) and len(columns) != 1:
            raise ValueError(f"{self._name} has the columns {names}; keep the one with its values")
        if len(columns) == 1 and (
            depth == len(self._axes) or not headed or self._headed(names, depth) == [ABSENT]
        ):
            for place, value in zip(rows, entries(columns[0][1]), strict=True):
                self._read(value, *place)
            return
        if headed:
            if ABSENT in (found := self._headed(names, depth)):
                raise self._unknown(depth, names[found.index(ABSENT)])
        else:
            found = [i for _, i in self._along(index, len(names), depth, 0)]
        at = np.array(rows)[:, 1] * len(self._axes[depth].labels) + np.array(found)[:, None]
        values = [checks.floats(self._name, column) for _, column in columns]
        self._blocks[depth + 1].append((at.ravel(), np.ravel(values)))

    @property
    def depth(self) -> int:
        """The largest number of axes that any entry names."""
        return max(
            (d for d, (at, _) in enumerate(self._single) if at or self._blocks[d]), default=0
        )

    def listed(self, depth: int) -> tuple[Ints, Floats]:
        """The entries' flat indices in an array of the first `depth` axes, and their values."""
        ats, values = [], []
        for own in range(depth + 1):
            at, given = self._single[own]
            if (single := checks.floats(self._name, given)).ndim > 1:
                raise ValueError(f"{self._name} has an entry {given[0]!r}; it must be one number")
            repeats = math.prod(self._shape(depth)[own:])
            for block_at, block in [(np.array(at, np.int64), single), *self._blocks[own]]:
                checks.fits_in_memory(self._name, 32 * repeats * len(block), "give fewer entries")
                ats.append(
                    (block_at[:, None] * repeats + np.arange(repeats * bool(len(block)))).ravel()
                )
                values.append(block.repeat(repeats))
        ranked = np.sort(flat := np.concatenate(ats))
        if (twice := ranked[1:] == ranked[:-1]).any():
            raise ValueError(
                f"{self._name} has {self._describe(depth, ranked[twice.argmax()])} twice"
            )
        return flat, np.concatenate(values)

    def array(self, depth: int, needed: Any = True, otherwise: float = 0.0) -> Floats:
        """The entries as a dense array. A missing one is an error if `needed`, else `otherwise`."""
        at, values = self.listed(depth)
        array, missing = (
            np.full(self._shape(depth), otherwise),
            np.ones(self._shape(depth), np.bool_),
        )
        array.flat[at], missing.flat[at] = values, False
        if (missing := missing & needed).any():
            raise self.lacks(depth, missing.argmax())
        return array

    def lacks(self, depth: int, at: Any) -> ValueError:
        return ValueError(f"{self._name} has nothing for {self._describe(depth, at)}")
