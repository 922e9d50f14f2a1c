"""The update of one pair, which trajectories, `QTable` and `jit.update` share."""

from __future__ import annotations

from ..arrays import Floats
from ..compiler import inline, kernel
from ..primitives import as_float, float_bits, length

BUCKET_SHIFT = 42  # keeps 11 significant bits of a count
BUCKET_OF_ONE = 0xFFC00


@inline
def td_error(q: float, reward: float, future: float, gamma: float) -> float:
    """`future` is the value of what follows, or 0 if the episode terminated."""
    return (reward + gamma * future) - q


@inline
def updated(q: float, reward: float, future: float, lr: float, gamma: float) -> float:
    return q + lr * td_error(q, reward, future, gamma)


@inline
def bucket(visits: int) -> int:
    """Where a table of rates by visit count holds this count; see `RateTable`."""
    return (float_bits(as_float(visits)) >> BUCKET_SHIFT) - BUCKET_OF_ONE


@kernel
def elapse(rate: Floats, leak: float, value: Floats) -> None:
    """Updates, at each rate in turn, the value of a reward of 1 a step. `leak` is 1 - gamma."""
    total = value[0]
    for i in range(length(rate)):
        total = total * (1.0 - rate[i] * leak) + rate[i]
    value[0] = total
