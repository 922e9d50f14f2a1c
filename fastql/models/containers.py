"""Reading the columns and frames of pandas, polars and Arrow without importing those libraries."""

from functools import cache
from typing import Any

import numpy as np

from ..kernels.arrays import Ints


@cache
def _about(kind: Any) -> tuple[str, set[str]]:
    """The library that a class or one of its bases comes from, and the class's attribute names.

    Both are empty unless the library is pandas, polars or Arrow.
    """
    names = (base.__module__.partition(".")[0] for base in kind.__mro__)
    library = next((name for name in names if name in ("pandas", "polars", "pyarrow")), "")
    return library, set(dir(kind) if library else ())


def _library(given: Any) -> str:
    return _about(given.__class__)[0]


def _has(given: Any, attribute: str) -> bool:
    """Whether this is a pandas, polars or Arrow object whose class has the attribute.

    `hasattr` would also find a frame's columns, and the attributes of NumPy's arrays.
    """
    return attribute in _about(given.__class__)[1]


def is_frame(given: Any) -> bool:
    return _has(given, "columns")


def is_column(given: Any) -> bool:
    return _has(given, "__array__") and not is_frame(given)


def is_default(index: Any) -> bool:
    """Whether this is pandas' default index: an unnamed range from 0."""
    made_up = type(index).__name__ == "RangeIndex" and index.name is None
    return made_up and index.start == 0 and index.step == 1


def pandas_index(given: Any) -> Any:
    """The index of a pandas Series or DataFrame, or None for anything else."""
    return given.index if _has(given, "iloc") else None


def has_headings(frame: Any) -> bool:
    """Whether a frame's columns have real names, and not its library's default ones."""
    if _library(frame) == "pandas":
        return not is_default(frame.columns)
    return any(name != f"column_{i}" for i, (name, _) in enumerate(columns_of(frame)))


def columns_of(frame: Any) -> list[tuple[Any, Any]]:
    """Each column with its name."""
    if _library(frame) == "pandas":
        return list(frame.items())
    names = frame.columns if _library(frame) == "polars" else frame.column_names
    return [(name, frame[name]) for name in names]


def entries(column: Any) -> list[Any]:
    """A column as a list of Python's values. The rows of a frame or a matrix become tuples."""
    if is_frame(column) or getattr(column, "ndim", 1) == 2:
        parts = [part for _, part in columns_of(column)] if is_frame(column) else column.T
        return list(zip(*map(entries, parts), strict=True))
    if not (library := _library(column)):
        return column.tolist() if hasattr(column, "tolist") else list(column)
    listed = (
        column.to_pylist()
        if library == "pyarrow"
        else column.to_list()
        if library == "polars"
        else column.tolist()
    )
    # polars, Arrow and Parquet have no tuples, and store them as lists or as structs.
    kinds = np.ndarray if library == "pandas" else list | dict
    nested = isinstance(next((x for x in listed if x is not None), None), kinds)
    return list(map(as_tuple, listed)) if nested else listed


def as_tuple(entry: Any) -> Any:
    entry = entry.tolist() if isinstance(entry, np.ndarray) else entry
    if isinstance(entry, list | dict):
        return tuple(map(as_tuple, entry.values() if isinstance(entry, dict) else entry))
    return entry


def is_blank(entry: Any) -> bool:
    """Whether an entry is missing: None, blank text, NaN, or pandas' NA.

    `NA == NA` is NA, which has no truth value, so the comparison is tested as text.
    """
    if isinstance(entry, str):
        return not entry.strip()
    return entry is None or (not isinstance(entry, int | tuple) and str(entry == entry) != "True")


def factorised(name: str, column: Any) -> tuple[list[Any], Ints]:
    """A column's distinct entries, and each entry's position among them. A scalar counts as 0-D."""
    values = column.array if pandas_index(column) is not None and is_column(column) else column
    if hasattr(values, "categories"):
        return [*entries(values.categories), None], values.codes.astype(np.int64)
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iu":
        distinct, which = np.unique(values, return_inverse=True)
        return distinct.tolist(), which
    if isinstance(column, str) or not (is_frame(column) or np.iterable(column)):
        return [column], np.zeros((), np.int64)
    listed = entries(column)
    try:
        seen = {entry: i for i, entry in enumerate(dict.fromkeys(listed))}
    except TypeError as error:
        raise TypeError(
            f"{name} must hold hashable labels, as tuples are and lists are not: {error}"
        ) from None
    return list(seen), np.fromiter(map(seen.__getitem__, listed), np.int64, len(listed))
