"""The states of a live environment: its observations, with any real numbers put into bins."""

import math
from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from operator import call, getitem
from typing import Any

import numpy as np

from .labels import Grid, Listed


class Bins(Listed):
    """The intervals between some edges, and beyond the outermost. Each is labelled by its middle.

    An edge belongs to the bin above it, as in `numpy.digitize`.
    """

    def __init__(self, edges: Iterable[float]) -> None:
        self.edges = cuts = [float(edge) for edge in edges]
        below, above = (cuts[1] - cuts[0], cuts[-1] - cuts[-2]) if len(cuts) > 1 else (1, 1)
        ends = np.array([cuts[0] - below, *cuts, cuts[-1] + above] if cuts else [0.0, 0.0])
        super().__init__("bins", ((ends[:-1] + ends[1:]) / 2).tolist())

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Bins) and self.edges == other.edges

    def index(self, label: Any, *_: Any) -> int:
        if not label < math.inf:
            raise ValueError(f"{label!r} is in no bin")
        return bisect(self.edges, label)


def leaves(nested: Any) -> Iterator[Any]:
    """The parts of an observation or a space that hold no others. Keys go in sorted order."""
    if isinstance(nested, Mapping):
        nested = [nested[key] for key in sorted(nested, key=str)]
    if isinstance(nested, tuple | list):
        for part in nested:
            yield from leaves(part)
    else:
        yield nested


class Observations(Grid):
    """A grid with an axis for each number in an observation, however those are nested.

    `index` takes an observation as the environment gives it. It is called at every step, so the
    work on the axes is done by `map`, without a loop in Python.
    """

    def __init__(self, **axes: Any) -> None:
        super().__init__(**axes)
        # NaN and infinity fall beyond this last edge, where they find no offset.
        self._finders = [
            partial(bisect, [*axis.edges, math.inf])
            if isinstance(axis, Bins)
            else {value: i for i, value in enumerate(axis)}.__getitem__
            for axis in self.axes.values()
        ]
        strides = (math.prod(self.shape[k + 1 :]) for k in range(len(self.shape)))
        self._offsets = [
            list(range(0, size * stride, stride))
            for size, stride in zip(self.shape, strides, strict=True)
        ]

    def number(self, values: Any) -> int:
        """From a flat list or tuple of an observation's numbers."""
        try:
            if len(values) == len(self._finders):
                return sum(map(getitem, self._offsets, map(call, self._finders, values)))
        except (LookupError, TypeError):
            pass
        raise ValueError(f"the observation {values!r} is not in {self}")

    def index(self, label: Any, *_: Any) -> int:
        if type(label) is np.ndarray:
            return self.number(label.tolist() if label.ndim == 1 else label.ravel().tolist())
        values = []
        for part in leaves(label):
            values += part.ravel().tolist() if type(part) is np.ndarray else [part]
        return self.number(values)
