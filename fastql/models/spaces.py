"""Gymnasium's spaces, as labels of states and actions."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from .._util import checks
from .labels import MAX_STATES, Grid
from .observations import Bins, Observations
from .unlisted import Unlisted

MOST_LISTED = 10**8  # states


class Entry(NamedTuple):
    """One number of an observation or an action."""

    name: str
    low: float
    high: float
    whole: bool
    boxed: bool  # whether it belongs to a Box, so that `bins` applies to it


def _entries(space: Any, name: str) -> Iterator[Entry]:
    """The scalar entries of a space, in the order of `observations.leaves`."""
    if isinstance(space, spaces.Dict):
        for key in sorted(space, key=str):
            yield from _entries(space[key], f"{name}_{key}" if name else str(key))
        return
    if isinstance(space, spaces.Tuple):
        for i, part in enumerate(space):
            yield from _entries(part, f"{name}_{i}" if name else f"x{i}")
        return
    low: Any
    high: Any
    match space:
        case spaces.Discrete():
            low, high = space.start, space.start + space.n - 1
        case spaces.MultiDiscrete():
            low, high = space.start, space.start + space.nvec - 1
        case spaces.MultiBinary():
            low, high = np.zeros(space.shape), np.ones(space.shape)
        case spaces.Box():
            low = np.where(space.bounded_below, space.low, -np.inf)
            high = np.where(space.bounded_above, space.high, np.inf)
        case _ if space.dtype is not None and np.dtype(space.dtype).kind == "U":
            yield Entry(name or "x0", -np.inf, np.inf, True, False)  # text, which cannot be listed
            return
        case _:
            raise TypeError(
                f"a table cannot hold the space {space}; wrap the environment so that it uses "
                "Discrete, MultiDiscrete, MultiBinary, Text or Box, alone or in a Tuple or a Dict"
            )
    whole, boxed = np.dtype(space.dtype).kind != "f", isinstance(space, spaces.Box)
    for i, ends in enumerate(zip(np.ravel(low).tolist(), np.ravel(high).tolist(), strict=True)):
        own = f"x{i}" if not name else name if np.size(low) == 1 else f"{name}_{i}"
        yield Entry(own, *ends, whole, boxed)


def _is_bounded(entry: Entry) -> bool:
    return entry.high - entry.low < 1e30  # the largest float32 often stands for infinity


def _bins(entry: Entry, given: Any) -> Bins:
    name = f"bins for {entry.name}"
    if np.ndim(given) == 0:
        if (count := checks.count(name, given, 1)) > 1 and not _is_bounded(entry):
            raise ValueError(
                f"{entry.name} of the observation is unbounded, so it cannot be cut into {count} "
                "equal bins; give its edges, as in bins=[6, np.linspace(-2, 2, 5), ...]"
            )
        checks.fits_in_memory(f"{count:,} bins", 200 * count, "ask for fewer")
        # An integer range is widened by 0.5 at each end, so that the outer bins get an equal share.
        spare = 0.5 * entry.whole
        return Bins(
            np.linspace(entry.low - spare, entry.high + spare, count + 1)[1:-1] if count > 1 else []
        )
    edges = checks.finite(name, given)
    if edges.ndim != 1 or (np.diff(edges) <= 0).any():
        raise ValueError(f"{name} is {given!r}; give a count, or edges that increase")
    return Bins(edges)


def _axis(entry: Entry, bins: Any) -> Sequence[Any]:
    if bins is not None:
        return _bins(entry, bins)
    if not entry.whole:
        raise ValueError(
            f"{entry.name} of the observation can be any number from {entry.low:g} to "
            f"{entry.high:g}, so it needs bins=: a count for every entry of the Box, or for each "
            "entry a count or the edges between its bins"
        )
    if not _is_bounded(entry):
        return range(MAX_STATES + 1)  # it stands for any number too large to list
    return range(int(entry.low), int(min(entry.high, entry.low + MAX_STATES)) + 1)


def read_observations(space: Any, bins: Any, max_states: int | None = None) -> Sequence[Any]:
    """The labels of the states. They are left unlisted if there could be more than the most."""
    most = MOST_LISTED if max_states is None else checks.count("max_states", max_states, 1)
    most, entries = min(most, MOST_LISTED), list(_entries(space, ""))
    boxed = sum(entry.boxed for entry in entries)
    if bins is not None and not boxed:
        raise ValueError(f"bins is for a Box, and the observations are {space}; leave it out")
    if isinstance(space, spaces.Discrete):
        return _axis(entries[0], None) if space.n <= most else Unlisted((), max_states)
    if isinstance(bins, dict | set):
        raise TypeError(
            f"bins is {bins!r}; list them in order, for {[e.name for e in entries if e.boxed]}"
        )
    each = list(bins) if np.iterable(bins) else [bins] * boxed
    if boxed == 1 and len(each) > 1:
        each = [each]
    if len(each) != boxed:
        raise ValueError(
            f"bins has {len(each)} entries, but the observation has {boxed} numbers in a Box; "
            "give a count or a list of edges for each"
        )
    remaining = iter(each)
    axes: dict[str, Sequence[Any]] = {}
    for entry in entries:
        name = entry.name
        while name in axes:  # entry 1 of the key "pos" would clash with a key "pos_1"
            name += "_"
        axes[name] = _axis(entry, next(remaining) if entry.boxed else None)
    if math.prod(map(len, axes.values())) <= most:
        return Observations(**axes)
    binned = {place: axis for place, axis in enumerate(axes.values()) if isinstance(axis, Bins)}
    return Unlisted((), max_states, len(axes), binned)


def read_actions(space: Any) -> Sequence[Any]:
    entries = list(_entries(space, ""))
    if isinstance(space, spaces.Discrete):
        return _axis(entries[0], None)
    flat = isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary) and len(space.shape) == 1
    if flat or (
        isinstance(space, spaces.Tuple) and all(isinstance(s, spaces.Discrete) for s in space)
    ):
        return Grid(**{f"a{i}": _axis(entry, None) for i, entry in enumerate(entries)})
    raise TypeError(
        f"the actions are {space}, but a table needs Discrete ones, a flat MultiDiscrete or "
        "MultiBinary, or a Tuple of Discrete; for a Box, use gymnasium.wrappers.DiscretizeAction"
    )
