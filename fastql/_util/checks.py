"""Checks on arguments. Each error names the argument, its value and what is allowed."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .limits import free_memory

MAX_COUNT = 2**53  # iterations are also counted in floats, which are exact up to here


def count(name: str, value: Any, least: int = 0) -> int:
    """A whole number, which may be written as a float such as 1e6."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    number: Any = value
    if not least <= number <= MAX_COUNT or number != int(number):
        raise ValueError(f"{name} is {value}; it must be a whole number from {least} to 2**53")
    return int(number)


def real(name: str, value: Any, low: float, high: float = math.inf, ends: str = "[]") -> float:
    """A finite number in an interval; `ends` says which ends belong to it."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, (float, numbers.Real)):  # float is quicker
        raise TypeError(f"{name} must be a number, not {value!r}")
    x = float(value)
    above = x >= low if ends[0] == "[" else x > low
    below = x <= high if ends[1] == "]" else x < high
    if not (above and below and math.isfinite(x)):
        close = ")" if high == math.inf else ends[1]
        raise ValueError(f"{name} is {x}; it must lie in {ends[0]}{low:g}, {high:g}{close}")
    return x


def flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")


def interval(name: str, value: Any) -> tuple[float, float]:
    if np.shape(value) != (2,):
        raise ValueError(f"{name} is {value!r}; give (lowest, highest)")
    low = real(f"{name}[0]", value[0], -math.inf, ends="()")
    return low, real(f"{name}[1]", value[1], low)


def place(name: str, flat: Any, shape: tuple[int, ...]) -> str:
    """An entry as a user would index it: "P[3, 1]"."""
    return f"{name}[{', '.join(map(str, np.unravel_index(flat, shape)))}]" if shape else name


def floats(name: str, value: ArrayLike) -> NDArray[np.float64]:
    try:
        array = np.asarray(value)
        if value is None:
            raise TypeError("it is None")
        if (
            array.dtype.kind == "U"
            and hasattr(value, "dtype")
            and not isinstance(value, np.ndarray | str)
        ):
            array = array.astype(object)  # a polars column of text; treat it as a pandas one
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a real number or a rectangular array of them: {error}"
        ) from None


def finite(name: str, value: ArrayLike) -> NDArray[np.float64]:
    array = floats(name, value)
    good = np.isfinite(array)
    if not good.all():
        at = good.argmin()
        raise ValueError(f"{place(name, at, array.shape)} is {array.flat[at]}; it must be finite")
    return array


def indices(name: str, value: ArrayLike, limit: int) -> NDArray[np.int64]:
    """Whole numbers below `limit`, whether they come as integers or as floats."""
    array = np.asarray(value)
    whole = array.dtype.kind in "iu"
    if not whole:
        array = floats(name, array)
    if array.size and not (whole and array.min() >= 0 and array.max() < limit):
        good = (array >= 0) & (array < limit) & (array == np.floor(array))
        if not good.all():
            at = good.argmin()
            raise ValueError(
                f"{place(name, at, array.shape)} is {array.flat[at]}; "
                f"it must be a whole number from 0 to {limit - 1}"
            )
    return array.astype(np.int64, copy=False)


def flags(name: str, value: ArrayLike) -> NDArray[np.bool_]:
    array = np.asarray(value)
    if array.dtype == np.bool_:
        return array
    try:
        array = floats(name, value)
    except ValueError as error:
        raise ValueError(f"{name} must hold True or False, or 1 or 0 ({error})") from None
    good = (array == 0) | (array == 1)
    if not good.all():
        at = good.argmin()
        raise ValueError(
            f"{place(name, at, array.shape)} is {array.flat[at]}; it must be True or False"
        )
    return array == 1


def fits_in_memory(what: str, size: float, remedy: str) -> None:
    if size >= 2**26 and size > (free := free_memory()):
        raise MemoryError(
            f"{what} would take {size / 1e9:,.2f} GB of memory, and {free / 1e9:,.2f} GB is free; "
            f"{remedy}"
        )


def columns(named: dict[str, NDArray[Any]]) -> list[NDArray[Any]]:
    """Contiguous 1-D arrays of one length; a single value stands for a whole column."""
    shapes = {name: array.shape for name, array in named.items() if array.ndim}
    if len(set(shapes.values())) > 1 or any(len(shape) > 1 for shape in shapes.values()):
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"these must be 1-D and of one length, but their shapes are: {listed}")
    shape = next(iter(shapes.values()), (1,))
    return [np.ascontiguousarray(a) if a.ndim else np.full(shape, a) for a in named.values()]


class Slotted:
    """Subclasses list their attributes in `__slots__`, so assigning any other one is an error."""

    __slots__ = ("__weakref__",)

    def __getstate__(self) -> Any:
        state: Any = super().__getstate__()
        return (state[0] or {}) | state[1]

    def __setstate__(self, state: Any) -> None:
        for name, value in state.items():
            setattr(self, name, value)
