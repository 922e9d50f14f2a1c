"""The update of one pair, which trajectories, `QTable` and `jit.update` share."""

from __future__ import annotations

from ..arrays import Floats
from ..compiler import inline, kernel
from ..primitives import as_float, float_bits, length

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


@kernel
def elapse(rate: Floats, leak: float, value: Floats) -> None:
    """Updates, at each rate in turn, the value of a reward of 1 a step. `leak` is 1 - gamma."""
    total = value[0]
    for i in range(length(rate)):
        total = total * (1.0 - rate[i] * leak) + rate[i]
    value[0] = total
