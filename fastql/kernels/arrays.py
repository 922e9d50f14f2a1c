"""The types that kernels take: arrays, records and pinned structs.

Arrays are C-contiguous, and kernels read them as flat whatever their shape.
"""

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

# For `pin`: the item type of each kind of array, and how to pack an array or a number into bytes.
ITEMS = {"Floats": np.float64, "Ints": np.int64, "Int32s": np.int32, "Flags": np.bool_}
_ARRAY = struct.Struct("Pq").pack
_SCALARS = {"int": struct.Struct("q").pack, "float": struct.Struct("d").pack}


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = 1
    for extent in shape:
        size *= extent
    block = np.zeros(size + 7)
    skip = -block.__array_interface__["data"][0] % 64 // 8
    return block[skip : skip + size].reshape(shape)


def whole_vectors(n: int) -> int:
    """Rounds n up to a length that holds a whole number of vectors on every back end."""
    return -(-n // MAX_LANES) * MAX_LANES


class Record:
    """Named ints and floats that a kernel can assign, as in `walkers[w].age += 1`.

    Python holds an array of them as a structured array, and reads it as `walkers["age"]`.
    """

    multiple = 8  # a record's size is padded to a multiple of this many bytes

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
    """A record padded to whole cache lines, so that threads do not suffer false sharing."""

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


class Pinned(bytes):
    """A struct laid out once as C would, so that a kernel can take it in a few nanoseconds.

    An ordinary struct is read field by field on each call, at about 25 ns an array. These bytes
    hold the arrays' addresses, so `struct` keeps the original, and with it the arrays, alive.
    """

    struct: Any

    def __reduce__(self) -> Any:
        """Pins a copy afresh, since its arrays lie at other addresses."""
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
    """Lays out a struct as `Pinned` bytes. Nested structs that are already pinned are reused."""
    kind: Any = type(given)
    pinned = Pinned(b"".join(map(_laid_out, given, field_kinds(kind).values())))
    pinned.struct = given
    return pinned
