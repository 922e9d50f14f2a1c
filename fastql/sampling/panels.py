"""A table's rows side by side, where lanes are states; kernels/loops/draw_ahead.py reads them."""

import numpy as np

from .. import kernels
from ..kernels.arrays import NO_FLOATS, NO_INTS, Ints, aligned_zeros
from ..kernels.structs import NARROW, DrawTable, Panels
from ..models.outcomes import starts
from .layout import Layout

WIDEST_PACKED = 256  # outcomes; a row of lanes then fits in the first cache


def _aliases(table: DrawTable, layout: Layout) -> tuple[Ints, Ints, Ints]:
    """For the rows whose lanes are all wide. Padding borrows a pair of its row."""
    width = np.diff(table.start)
    fits = layout.n_states < 2**15 and len(table.cut) < 2**31 and not len(table.reward)
    if not (fits and width.max() > NARROW and width.min() <= WIDEST_PACKED):
        return NO_INTS, NO_INTS, NO_INTS
    pair = layout.placement.pair.reshape(-1, layout.lanes)
    pair = np.where(pair < 0, pair.max(axis=1, keepdims=True), pair)
    suits = ((width[pair] > NARROW) & (width[pair] <= WIDEST_PACKED)).all(axis=1, keepdims=True)
    if not suits.any():
        return NO_INTS, NO_INTS, NO_INTS
    alias = np.empty(len(table.cut), np.int64)
    kernels.nearest().pack_aliases(table, alias)
    return alias, table.start[pair], width[pair] * suits


def panels_of(table: DrawTable, layout: Layout) -> Panels:
    placement, lanes = layout.placement, layout.lanes
    width = np.append(np.minimum(np.diff(table.start), NARROW + 1), 1).astype(np.uint8)
    by_lane = width[placement.pair].reshape(-1, lanes).T.copy()
    wide = by_lane > NARROW
    start = starts(np.where(wide, 1, by_lane).max(axis=0))
    entry = aligned_zeros(start[-1] * lanes).view(np.int64)
    reward = aligned_zeros(len(entry)) if len(table.reward) else NO_FLOATS
    panels = Panels(start, entry, reward, wide.max(axis=0), *_aliases(table, layout))
    kernels.nearest().build_panels(table, placement, panels, lanes)
    return panels
