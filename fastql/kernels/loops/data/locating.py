"""Numbering observations on a grid, each axis of which is a range of integers or has bins."""

from __future__ import annotations

from ...arrays import Floats, Ints
from ...compiler import inline, kernel
from ...primitives import INFINITY, as_float, as_int, int_if_greater, length
from ...trajectory_structs import Axes


@inline
def place_of(axes: Axes, values: Floats, at: int) -> int:
    number = 0
    for axis in range(length(axes.whole)):
        x = values[at + axis]
        lo = axes.start[axis]
        size = axes.start[axis + 1] - lo + 1
        if axes.whole[axis]:
            if not axes.edges[lo] <= x <= axes.edges[lo + 1] or as_float(as_int(x)) != x:
                return -1
            place = as_int(x - axes.edges[lo])
            size = as_int(axes.edges[lo + 1] - axes.edges[lo]) + 1
        else:
            if not -INFINITY <= x <= INFINITY:
                return -1
            place = 0
            left = size
            while left > 1:
                half = left >> 1
                place = int_if_greater(axes.edges[lo + place + half - 1], x, place, place + half)
                left -= half
        number = number * size + place
    return number


@kernel
def locate(axes: Axes, values: Floats) -> int:
    """The observation's number, or -1 if it is not in the grid."""
    return place_of(axes, values, 0) if length(values) == length(axes.whole) else -1


@kernel
def locate_many(axes: Axes, values: Floats, out: Ints) -> None:
    for i in range(length(out)):
        out[i] = place_of(axes, values, i * length(axes.whole))
