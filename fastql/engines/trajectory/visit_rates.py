"""Rates by visit count, in memory that does not grow with the counts.

Counts are rounded down to 11 significant bits: exact up to 2,048, and within 0.1% beyond. A table
of 1,024 rates for each doubling then serves any schedule, and a kernel indexes it with the bits of
the count as a float.
"""

from collections.abc import Callable

import numpy as np

from ...kernels.arrays import NO_FLOATS, Floats

PER_DOUBLING = 1024


class VisitRates:
    def __init__(self) -> None:
        self._table = NO_FLOATS

    def up_to(self, visits: int, rates: Callable[[Floats], Floats]) -> Floats:
        have, need = len(self._table) // PER_DOUBLING, visits.bit_length()
        if need > have:
            within = 1 + np.arange(PER_DOUBLING) / PER_DOUBLING
            counts = np.floor(np.ldexp(within, np.arange(have, need)[:, None])).ravel()
            self._table = np.append(self._table, rates(counts))
        return self._table
