"""The user's own names for states and actions. Arrays and kernels know only their numbers."""

import math
import numbers
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from operator import lt
from typing import Any, NamedTuple

import numpy as np

from .._util import checks
from ..kernels.arrays import Ints
from .containers import entries

MAX_STATES = 2**31 - 2


def plain(label: Any) -> Any:
    """The label with NumPy's scalars replaced by Python's, which are equal but print better."""
    if type(label) is tuple:
        return tuple(map(plain, label))
    return label.item() if isinstance(label, np.number | np.str_ | np.bool_) else label


class Listed(Sequence[Any]):
    """A sequence of distinct labels, with `index` and `in` in constant time."""

    def __init__(self, name: str, labels: Iterable[Any]) -> None:
        self._labels: Any = tuple(labels)
        try:
            self.numbers = {label: i for i, label in enumerate(self._labels)}
        except TypeError as error:
            raise TypeError(
                f"{name} must be hashable, as tuples are and lists are not: {error}"
            ) from None
        if len(self.numbers) < len(self._labels):
            twice = next(x for i, x in enumerate(self._labels) if self.numbers[x] != i)
            raise ValueError(f"{name} lists {twice!r} twice")

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, i: Any) -> Any:
        return self._labels[i]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._labels)

    def __contains__(self, label: Any) -> bool:
        return isinstance(label, Hashable) and label in self.numbers

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Sequence) and tuple(self._labels) == tuple(other)

    def __repr__(self) -> str:
        shown = [*map(repr, self._labels[:8]), *["..."] * (len(self) > 8)]
        return f"[{', '.join(shown)}]"

    def index(self, label: Any, *_: Any) -> int:
        try:
            return self.numbers[label]
        except (KeyError, TypeError):
            raise ValueError(f"{label!r} is not in {self}") from None


class Grid(Sequence[tuple[Any, ...]]):
    """All tuples with one entry from each axis, numbered by arithmetic, the last axis fastest.

    An axis is a size, for 0 to size - 1, or a range or list of its values:
    `Grid(stock=11, price=range(5, 9), season=["low", "high"])`. No tuple is stored.
    """

    def __init__(self, /, **axes: int | Iterable[Any]) -> None:
        if not axes:
            raise ValueError("a Grid needs at least one axis, as in Grid(stock=11)")
        self.axes = {name: read_labels(name, axis) for name, axis in axes.items()}
        self.shape = tuple(map(len, self.axes.values()))
        if math.prod(self.shape) > MAX_STATES:
            raise ValueError(
                f"{self} has {math.prod(self.shape):,} tuples; the limit is {MAX_STATES:,}"
            )

    def __len__(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, i: Any) -> Any:
        at, entries = range(len(self))[i], []
        if isinstance(at, range):
            return [self[k] for k in at]
        for axis in reversed(self.axes.values()):
            at, k = divmod(at, len(axis))
            entries.append(axis[k])
        return tuple(entries[::-1])

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return product(*self.axes.values())

    def __contains__(self, label: Any) -> bool:
        fits = isinstance(label, tuple) and len(label) == len(self.shape)
        return fits and all(x in axis for x, axis in zip(label, self.axes.values(), strict=True))

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Grid) and list(self.axes.items()) == list(other.axes.items())

    def __repr__(self) -> str:
        shown = (
            f"{name}={len(axis) if is_numbered(axis) else axis}" for name, axis in self.axes.items()
        )
        return f"Grid({', '.join(shown)})"

    def index(self, label: Any, *_: Any) -> int:
        number = 0
        try:
            for x, axis, size in zip(label, self.axes.values(), self.shape, strict=True):
                number = number * size + position(axis, x)
        except (TypeError, ValueError):
            raise ValueError(f"{label!r} is not in {self}") from None
        return number


def _is_whole(x: Any) -> bool:
    return bool(isinstance(x, numbers.Real | np.bool_) and x % 1 == 0)


def position(labels: Sequence[Any], label: Any) -> int:
    """`labels.index(label)`, without a range's linear search for anything but a Python int."""
    if type(label) is not int and isinstance(labels, range):
        if not _is_whole(label):
            raise ValueError(label)
        label = int(label)
    return labels.index(label)


def is_numbered(labels: Sequence[Any]) -> bool:
    return isinstance(labels, range) and labels.start == 0 and labels.step == 1


def in_order(labels: Iterable[Any]) -> list[Any]:
    """Sorted, so that a model does not depend on the order in which it was written down."""
    labels = list(labels)
    with suppress(TypeError):
        labels.sort()
        if all(map(lt, labels, labels[1:])):  # sets sort without error, but only partially
            return labels
    return sorted(labels, key=_as_text)


def _as_text(label: Any) -> str:
    """A sort key that is the same in every process, which the `repr` of a set is not."""
    if isinstance(label, frozenset | tuple):
        parts = map(_as_text, label)
        return f"({', '.join(sorted(parts) if isinstance(label, frozenset) else parts)})"
    return repr(label)


def read_labels(name: str, given: Any) -> Sequence[Any]:
    """Labels from a count or a collection. The sequence 0, 1, 2, ... becomes a range."""
    if isinstance(given, Grid | Listed | range):
        labels: Sequence[Any] = given
    elif callable(given) and not isinstance(given, Iterable):
        raise TypeError(
            f"{name} is a function; list them all, and give each state's actions as available="
        )
    elif (
        isinstance(given, str) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0
    ):
        return range(checks.count(name, given, 1))
    else:
        listed = entries(in_order(given) if isinstance(given, set | frozenset) else given)
        labels = Listed(name, map(plain, listed))
        if all(type(label) is int and label == i for i, label in enumerate(labels)):
            labels = range(len(labels))
    if not len(labels) and not hasattr(labels, "limit"):  # unlisted states may begin with none
        raise ValueError(f"{name} is empty; it needs at least one")
    return labels


def labels_at(labels: Sequence[Any], at: Ints) -> Any:
    """The labels numbered `at`, in a numeric array if they are numbers of one type."""
    if isinstance(labels, range):
        return labels.start + labels.step * at
    if not np.ndim(at):
        return labels[int(at)]
    distinct, which = np.unique(at, return_inverse=True)
    listed = [labels[i] for i in distinct.tolist()]
    if {type(label) for label in listed} in ({int}, {float}, {bool}):
        return np.array(listed)[which]
    return np.fromiter(listed, object, len(listed))[which]


class Names(NamedTuple):
    states: Sequence[Any]
    actions: Sequence[Any]

    @classmethod
    def read(cls, n_states: Any, n_actions: Any, states: Any, actions: Any) -> "Names":
        """States and actions must each be given, as a count (`n_states`) or labels (`states`)."""
        found = [
            either(*given)
            for given in [("states", n_states, states), ("actions", n_actions, actions)]
        ]
        for name, labels in zip(cls._fields, found, strict=True):
            if labels is None:
                raise TypeError(f"give n_{name}, or their labels as {name}=")
        return cls._make(found)

    @property
    def numbered(self) -> bool:
        return is_numbered(self.states) and is_numbered(self.actions)

    @property
    def meaning(self) -> "Names":
        """The labels by which an answer is matched to another model."""
        return self

    def in_errors(self, first_state: int = 0) -> "_Relabelling":
        """Rewrites any error made by `about` in this block to name labels instead of numbers."""
        return _Relabelling((self, first_state))


class _Relabelling(tuple[Names, int]):
    """It is a class because a generator would cost a tenth of a small `evaluate`."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is not None and (place := vars(error).pop("place", None)):
            (names, first_state), (template, state, action) = self, place
            labels = names.states[first_state + state], names.actions[action]
            error.args = (template.format(state=repr(labels[0]), action=repr(labels[1])),)


class Renumbered(Names):
    """The numbered states and actions of a `to_gymnasium` environment.

    `meaning` holds the labels that they stand for in the original table.
    """

    _meaning: Names

    @classmethod
    def of(cls, numbers: Names, meaning: Names) -> Names:
        if meaning == numbers:
            return numbers
        names = cls(*numbers)
        names._meaning = meaning
        return names

    @property
    def meaning(self) -> Names:
        return self._meaning


class Named:
    """A mixin that exposes the labels of a model or a `QTable`."""

    __slots__ = ()
    _names: Names

    @property
    def states(self) -> Sequence[Any]:
        """The labels, or else a range. `states.index(label)` is its place in every array."""
        return self._names.states

    @property
    def actions(self) -> Sequence[Any]:
        return self._names.actions

    @property
    def names(self) -> Names:
        return self._names


def either(name: str, count: Any, labels: Any) -> Sequence[Any] | None:
    """The labels, from the argument `name` or from `n_name`, whichever was given."""
    if labels is None:
        return None if count is None else read_labels(f"n_{name}", count)
    found = read_labels(name, labels)
    if count is not None and checks.count(f"n_{name}", count) != len(found):
        raise ValueError(f"n_{name} is {count}, but {name} lists {len(found)}; give only {name}")
    return found


def about(kind: type[Exception], template: str, state: Any, action: Any = 0) -> Any:
    """An error whose message has `{state}` and perhaps `{action}` filled in with their numbers.

    It keeps the template, so that `Names.in_errors` can fill in labels instead.
    """
    error = kind(template.format(state=state, action=action))
    vars(error)["place"] = template, int(state), int(action)
    return error
