"""Reading columns of states or actions, which may hold numbers or labels."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..._util import checks
from ...kernels.arrays import Ints
from ..labels import MAX_STATES, entries, in_order, is_numbered, number_of, plain, read_labels

BLANK = -1
LARGEST_ACTION = 2**16  # gaps below this are unavailable actions, and not a sign of ids


def is_blank(entry: Any) -> bool:
    """None, empty text, NaN, or the NA of pandas, which is not even equal to itself."""
    if isinstance(entry, str):
        return not entry.strip()
    return entry is None or str(entry == entry) != "True"


def _numbers(column: Any, blanks: bool) -> Any:
    """The column as an array of numbers, or None if it holds anything else."""
    if isinstance(column, list) and column and isinstance(column[0], str | tuple):
        return None
    try:
        array = np.asarray(column)
    except ValueError:  # tuples of several lengths
        return None
    if array.dtype.kind == "O" and array.ndim == 1:
        if isinstance(next((x for x in array if not is_blank(x)), 0), str | tuple):
            return None
        try:
            array = np.array([BLANK if blanks and is_blank(x) else x for x in array.tolist()])
        except ValueError:
            return None
    if array.dtype.kind not in "biuf" or (array.ndim == 2 and array.shape[1] > 1):
        return None
    return np.where(np.isnan(array), BLANK, array) if blanks and array.dtype.kind == "f" else array


def _factorised(name: str, column: Any) -> tuple[list[Any], Ints]:
    """The distinct entries, and which of them each entry is."""
    values = getattr(column, "array", column)
    if hasattr(values, "categories"):
        return [*entries(values.categories), None], values.codes.astype(np.int64)
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iu":
        distinct, which = np.unique(values, return_inverse=True)
        return distinct.tolist(), which
    if isinstance(column, str) or not np.iterable(column):
        return [column], np.zeros((), np.int64)
    listed = entries(column)
    try:
        seen = {entry: i for i, entry in enumerate(dict.fromkeys(listed))}
    except TypeError as error:
        raise TypeError(
            f"{name} must hold hashable labels, as tuples are and lists are not: {error}"
        ) from None
    return list(seen), np.fromiter(map(seen.__getitem__, listed), np.int64, len(listed))


def _are_ids(arrays: list[Any], least: int) -> bool:
    """Whether whole numbers are so large and so far apart that they can only be labels."""
    top = max(array.max(initial=0) for array in arrays)
    if not top >= least or any(
        a.min(initial=0) < BLANK or (a.dtype.kind == "f" and (a % 1).any()) for a in arrays
    ):
        return False
    if top > 2 * sum(array.size for array in arrays):
        return True
    used = np.zeros(int(top) + 1, np.bool_)
    for array in arrays:
        used[array.astype(np.int64, copy=False)] = True
    return bool(top >= 2 * np.count_nonzero(used))


def _discovered(
    columns: list[Any], found: list[tuple[list[Any], Ints]], is_gap: Any
) -> Sequence[Any]:
    """The labels that occur: in the order of the first column's categories, and else sorted."""
    occurring: dict[Any, None] = {}
    for distinct, which in found:
        used = np.zeros(len(distinct), np.bool_)
        used[which] = True
        occurring |= dict.fromkeys(
            x for x, u in zip(distinct, used, strict=True) if u and not is_gap(x)
        )
    first = getattr(getattr(columns[0], "array", columns[0]), "categories", [])
    leading = [label for label in entries(first) if label in occurring]
    labels = leading + in_order(occurring.keys() - set(leading))
    return read_labels("the labels", labels) if labels else range(0)


def read_columns(
    named: dict[str, Any],
    labels: Sequence[Any] | None,
    ids_from: int,
    optional: Any = None,
) -> tuple[list[Ints], Sequence[Any]]:
    """Numbers for columns that share their labels, and those labels, which are found if not given.

    Args:
        ids_from: Whole numbers are labels if they reach this, and most smaller ones are unused.
        optional: Where the last column may be blank, which gives BLANK. It broadcasts.
    """
    last = list(named)[-1] if optional is not None else None
    arrays = [_numbers(column, name == last) for name, column in named.items()]
    numeric = all(array is not None for array in arrays)
    if numeric and (not _are_ids(arrays, ids_from) if labels is None else is_numbered(labels)):
        limit, read = MAX_STATES if labels is None else len(labels), []
        for name, array in zip(named, arrays, strict=True):
            blank = (array == BLANK) & optional if name == last else np.False_
            if blank.any():
                read.append(checks.indices(name, np.where(blank, 0, array), limit) - blank)
            else:
                read.append(checks.indices(name, array, limit))
        return read, range(
            max(int(a.max(initial=0)) for a in read) + 1
        ) if labels is None else labels

    def is_gap(entry: Any) -> bool:
        return is_blank(entry) or (numeric and entry == BLANK and entry not in (labels or ()))

    if numeric and labels is None:  # ids may have become floats, to make room for blanks
        for name, array in zip(named, arrays, strict=True):
            if array.dtype.kind == "f" and np.spacing(array.max(initial=0)) > 1:
                raise ValueError(
                    f"{name} holds ids as floats, which round at this size; use integers or text"
                )
        columns = [array.astype(np.int64) if array.dtype.kind == "f" else array for array in arrays]
    else:
        columns = list(named.values())
    found = [_factorised(name, column) for name, column in zip(named, columns, strict=True)]
    labels, read = _discovered(columns, found, is_gap) if labels is None else labels, []
    for name, (distinct, which) in zip(named, found, strict=True):
        numbers = np.full(len(distinct), BLANK - 1)
        for i, entry in enumerate(distinct):
            with suppress(ValueError):
                numbers[i] = (
                    BLANK
                    if entry not in labels and is_gap(entry)
                    else number_of(labels, name, entry)
                )
        column = numbers[which]
        if (wrong := column < np.where(name == last and optional, BLANK, 0)).any():
            at = checks.place(name, wrong.argmax(), wrong.shape)
            entry = np.broadcast_to(which, wrong.shape).flat[wrong.argmax()]
            raise ValueError(f"{at} is {plain(distinct[entry])!r}; it must be one of {labels}")
        read.append(column)
    return read, labels
