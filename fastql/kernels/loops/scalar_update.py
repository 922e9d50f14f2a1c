"""The update of one pair, which trajectories, `QTable` and `jit.update` share."""

from __future__ import annotations

from ..compiler import inline
from ..primitives import as_float, float_bits

ONE = 0x3FF0000000000000
BUCKET_SHIFT = 42  # keeps 11 significant bits of a count


@inline
def updated(q: float, reward: float, future: float, lr: float, gamma: float) -> float:
    """`future` is the value of the next state, or 0 if the episode ended."""
    return q + lr * ((reward + gamma * future) - q)


@inline
def bucket(visits: int) -> int:
    """Where a table of rates by visit count holds this count; see `VisitRates`."""
    return (float_bits(as_float(visits)) - ONE) >> BUCKET_SHIFT
