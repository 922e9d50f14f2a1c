"""Structs that are laid out once, as C would, so that a kernel can take them in a few nanoseconds.

An ordinary struct is read field by field on each call, at about 25 ns an array.
"""

import struct
from functools import cache
from typing import Any

import numpy as np

ITEMS = {"Floats": np.float64, "Ints": np.int64, "Int32s": np.int32, "Flags": np.bool_}
_ARRAY = struct.Struct("Pq").pack
_SCALARS = {"int": struct.Struct("q").pack, "float": struct.Struct("d").pack}


class Pinned(bytes):
    """The addresses and numbers of `struct`, which it keeps alive."""

    struct: Any

    def __reduce__(self) -> Any:
        """A copy has arrays of its own, at other addresses."""
        return pin, (self.struct,)


@cache
def field_kinds(kind: Any) -> dict[str, str]:
    return {name: getattr(x, "__forward_arg__", x) for name, x in kind.__annotations__.items()}


def _laid_out(value: Any, kind: str) -> bytes:
    if kind in _SCALARS:
        return _SCALARS[kind](value)
    if kind not in ITEMS and not kind.startswith("Many["):
        return value if isinstance(value, Pinned) else pin(value)
    if value.dtype != ITEMS.get(kind, value.dtype) or not value.flags.c_contiguous:
        raise TypeError("a kernel was given an array of the wrong type")
    return _ARRAY(value.ctypes.data if value.size else 0, value.size)


def pin(given: Any) -> Any:
    """A struct within it may be pinned already, which saves laying that one out again."""
    kind: Any = type(given)
    pinned = Pinned(b"".join(map(_laid_out, given, field_kinds(kind).values())))
    pinned.struct = given
    return pinned
