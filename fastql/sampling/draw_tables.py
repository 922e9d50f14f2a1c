"""The tables from which kernels draw outcomes; kernels/loops/outcome_draws.py explains them."""

import numpy as np

from .. import kernels
from ..kernels.arrays import NO_FLOATS, NO_INT32S, NO_INTS, Floats, Int32s, Ints
from ..kernels.structs import NARROW, DrawTable
from ..models.outcomes import starts

NO_DRAW_TABLE = DrawTable(NO_INTS, NO_INT32S, NO_INTS, NO_FLOATS)
MOST_PADDING = 2.5  # times the entries


def draw_table(start: Ints, target: Int32s, p: Floats, reward: Floats = NO_FLOATS) -> DrawTable:
    """Empty rows are left out, so that rows are numbered like the available pairs."""
    cut, width = np.empty(len(p), np.int64), np.diff(start)
    start = start[np.append(width > 0, True)]
    size = widest if (widest := width.max()) > NARROW else 0
    kernels.nearest().build_cuts(start, p, cut, np.empty(size), np.empty(size, np.int64))
    return DrawTable(start, target, cut, reward)


def labelled(table: DrawTable, labels: Int32s) -> DrawTable:
    """The form that the kernels' `draw_label` reads."""
    width = np.diff(table.start)
    packed = np.roll(table.cut, 1)
    packed[table.start[:-1]] = 0
    packed |= labels
    if width.max() > NARROW:
        np.copyto(packed, table.cut, where=np.repeat(width > NARROW, width))
    return DrawTable(table.start, labels, packed, NO_FLOATS)


def evened(labelled: DrawTable) -> tuple[DrawTable, int]:
    """With each row's last entry repeated up to one width, and that width; or unchanged, and 0.

    A few more comparisons cost less than a branch on the width, which no processor can foresee.
    """
    width = np.diff(labelled.start)
    if (widest := int(width.max())) > NARROW or widest > MOST_PADDING * width.mean():
        return labelled, 0
    if widest > width.min():
        within = np.minimum(np.arange(widest), width[:, None] - 1)
        cut = labelled.cut[labelled.start[:-1, None] + within]
        labelled = DrawTable(NO_INTS, NO_INT32S, cut, NO_FLOATS)
    return labelled, widest


def choice_table(weights: Floats, labels: Ints) -> DrawTable:
    """For each row of probabilities, draws the label that lies where the chosen one does."""
    possible = weights > 0
    chosen = labels[possible].astype(np.int32)
    return labelled(draw_table(starts(possible.sum(axis=1)), chosen, weights[possible]), chosen)
