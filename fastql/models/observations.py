"""The states of a live environment: its observations, with any real numbers put into bins."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import kernels
from ..kernels.arrays import Floats, Ints, pin
from ..kernels.trajectory_structs import Axes
from .labels import Grid, Listed
from .outcomes import starts

NESTS = tuple, list, dict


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

    def label_of(self, value: float) -> float:
        return value if value != value else self[bisect_right(self.edges, value)]  # NaN has no bin


def leaves(nested: Any) -> list[Any]:
    """Flattens nested tuples, lists and dicts into a list. Dicts are read in sorted key order."""
    if isinstance(nested, dict):
        nested = [nested[key] for key in sorted(nested, key=str)]
    elif not isinstance(nested, NESTS):
        return [nested]
    found = []
    for part in nested:
        found += leaves(part) if isinstance(part, NESTS) else [part]
    return found


def _flat(observation: Any) -> Floats:
    values: list[Any] = []
    for part in leaves(observation):
        values += part.ravel().tolist() if isinstance(part, np.ndarray) else [part]
    return np.array(array("d", values))  # `array` refuses text, which NumPy would parse


class Observations(Grid):
    """A grid with an axis, of `Bins` or a range, for each number in an observation.

    `index` takes an observation as the environment gives it, however its numbers are nested.
    """

    def __init__(self, /, **axes: Any) -> None:
        super().__init__(**axes)
        each = [
            axis.edges if isinstance(axis, Bins) else (axis[0], axis[-1]) for axis in axes.values()
        ]
        whole = np.array([not isinstance(axis, Bins) for axis in axes.values()])
        edges = np.concatenate(each, dtype=np.float64)
        self._axes = pin(Axes(whole, starts(np.array([*map(len, each)])), edges))
        self.are_discrete = bool(whole.all())

    def _refusal(self, observation: Any) -> ValueError:
        return ValueError(f"the observation {observation!r} is not in {self}")

    def index(self, label: Any, *_: Any) -> int:
        try:
            found: int = kernels.nearest().locate(self._axes, _flat(label))
        except TypeError:
            found = -1
        if found < 0:
            raise self._refusal(label)
        return found

    def numbering(self, shape: tuple[int, ...]) -> Callable[[Any], int]:
        """A version of `index` that is several times faster on arrays of this shape.

        It reuses one buffer, so only one thread may call it.
        """
        locate, axes, values = kernels.nearest().locate, self._axes, np.empty(shape)

        def number(observation: Any) -> int:
            if type(observation) is np.ndarray and observation.shape == shape:
                values[...] = observation
                if (found := locate(axes, values)) >= 0:
                    return found
            return self.index(observation)

        return number

    def numbers(self, batch: Any, n: int) -> Ints:
        """The states of a vector environment's n observations, with -1 for any not in the grid."""
        values = np.hstack([np.reshape(part, (n, -1)) for part in leaves(batch)], dtype=np.float64)
        if values.shape[1] != len(self.shape):
            raise self._refusal(values[0])
        found = np.empty(n, np.int64)
        kernels.nearest().locate_many(self._axes, np.ascontiguousarray(values), found)
        return found
