"""Spreading the draws of each iteration unevenly over the pairs.

An iteration still has as many draws as the model has pairs. They are placed by systematic sampling:
the pairs' shares lie end to end along a line, and the draws fall one apart on it, from an offset
that moves on by the golden ratio in each iteration. So any stretch of iterations is divided very
nearly by the shares, wherever it begins or ends.
"""

from typing import NamedTuple

import numpy as np

from ..kernels.arrays import Floats, Ints
from ..models.outcomes import starts

# Seeded results depend on these.
ONE = 2**24  # a draw, in the fixed point of the line
GOLDEN_STEP = 10368889  # ONE divided by the golden ratio, and odd
ROUNDS_PER_DOUBLING = 4
LEAST_ROUND = 128  # draws; enough to keep a pool of workers busy


def round_of(t: int, n_pairs: int) -> range:
    """The iterations that have the same shares as iteration t. Their number is a power of two."""
    least = 1 << ((LEAST_ROUND - 1) // n_pairs).bit_length()
    length = max(least, (1 << t.bit_length()) // (2 * ROUNDS_PER_DOUBLING))
    return range(t - t % length, t - t % length + length)


def edges_of(weights: Floats, n_pairs: int) -> Ints:
    """Where each pair's share of the line begins, and then where the last one ends.

    The weights keep only eight bits, so that a machine's rounding errors cannot reach the result.
    """
    fraction, exponent = np.frexp(weights / weights.max())
    total = np.cumsum(np.ldexp(np.round(fraction * 256), exponent))
    return np.append(0, total / total[-1] * (n_pairs * ONE)).astype(np.int64)


def even_edges(pairs: int, n_pairs: int) -> Ints:
    return starts(np.full(pairs, n_pairs // pairs * ONE))


class Allocation(NamedTuple):
    """The pairs that some iterations of one round draw."""

    edges: Ints  # by replicate, from `edges_of`
    iterations: range

    def _offsets(self) -> Ints:
        return np.arange(self.iterations.start, self.iterations.stop) % ONE * GOLDEN_STEP % ONE

    def counts(self, r: int) -> Ints:
        """How many draws each pair gets."""
        whole, part = np.divmod(self.edges[r], ONE)
        return np.diff(whole * len(self.iterations) + np.sort(self._offsets()).searchsorted(part))

    def pairs(self, r: int) -> Ints:
        """The pair of each draw, in order."""
        places = self._offsets()[:, None] + np.arange(0, self.edges[r, -1], ONE)
        return self.edges[r].searchsorted(places.ravel(), "right") - 1
