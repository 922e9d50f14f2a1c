"""Reading QuantEcon's models."""

from typing import Any

import numpy as np

from ..._util import checks
from ..labels import MAX_STATES
from ..model import read_available
from ..outcomes import starts


def read_quantecon(ddp: Any) -> tuple[Any, Any]:
    """P and r, from either form of a `DiscreteDP`."""
    if not all(hasattr(ddp, name) for name in ("R", "Q", "beta", "s_indices", "a_indices")):
        raise TypeError(f"expected a quantecon.markov.DiscreteDP, not {type(ddp).__name__}")
    if ddp.s_indices is None:
        return ddp.Q, ddp.R
    from scipy import sparse

    n_states = ddp.Q.shape[1]
    state = checks.indices("s_indices", ddp.s_indices, n_states)
    action = checks.indices("a_indices", ddp.a_indices, MAX_STATES)
    r = np.where(read_available(None, n_states, int(action.max()) + 1), -np.inf, 0.0)
    row = state * r.shape[1] + action
    listed = sparse.csr_array(ddp.Q)
    if not (row[1:] > row[:-1]).all():
        order = np.argsort(row)
        listed = listed[order]
        if (twice := np.diff(row[order]) == 0).any():
            at = order[twice.argmax()]
            raise ValueError(f"state {state[at]}, action {action[at]} is listed twice")
    r.flat[row] = ddp.R
    width = np.zeros(r.size, np.int64)
    width[np.sort(row)] = np.diff(listed.indptr)
    start = starts(width).astype(listed.indptr.dtype)
    return sparse.csr_array((listed.data, listed.indices, start), (r.size, n_states)), r
