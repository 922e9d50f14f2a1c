"""The array types that kernels take: C-contiguous, and read as flat whatever their shape."""

import struct
from functools import cache
from typing import Any, Protocol, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Int32s = NDArray[np.int32]
Flags = NDArray[np.bool_]

MAX_LANES = 8

NO_FLOATS: Floats = np.empty(0)
NO_INTS: Ints = np.empty(0, np.int64)
NO_INT32S: Int32s = np.empty(0, np.int32)
NO_FLAGS: Flags = np.empty(0, np.bool_)


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = 1
    for extent in shape:
        size *= extent
    block = np.zeros(size + 7)
    skip = -block.__array_interface__["data"][0] % 64 // 8
    return block[skip : skip + size].reshape(shape)


def whole_vectors(n: int) -> int:
    """n, rounded up to what a kernel that writes whole vectors needs on any back end."""
    return -(-n // MAX_LANES) * MAX_LANES


class Record:
    """Named ints and floats that a kernel can assign, as in `walkers[w].age += 1`.

    Python holds an array of them as a structured array, and reads it as `walkers["age"]`.
    """

    multiple = 8  # of bytes, to which each is padded

    @classmethod
    @cache
    def dtype(cls) -> np.dtype[Any]:
        kinds = cls.__annotations__
        formats = [np.int64 if kind == "int" else np.float64 for kind in kinds.values()]
        size = -(-8 * len(kinds) // cls.multiple) * cls.multiple
        return np.dtype({"names": list(kinds), "formats": formats, "itemsize": size})

    @classmethod
    def zeros(cls, n: int) -> Any:
        return np.zeros(n, cls.dtype())


class PaddedRecord(Record):
    """With cache lines of its own, so that threads can write to neighbours at full speed."""

    multiple = 128


R = TypeVar("R", bound=Record, covariant=True)


class Many(Protocol[R]):
    """An array of records."""

    @overload
    def __getitem__(self, i: int) -> R: ...
    @overload
    def __getitem__(self, i: str | slice) -> Any: ...
    def __setitem__(self, i: Any, value: Any) -> None: ...
    def __len__(self) -> int: ...
    def view(self, dtype: Any) -> Any: ...


# Structs that are laid out once, as C would, so that a kernel can take them in a few nanoseconds.
#
# An ordinary struct is read field by field on each call, at about 25 ns an array.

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
