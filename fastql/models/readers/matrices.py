"""Reading `P` and `r`, dense, sparse or labelled, into `Outcomes`; also QuantEcon's arrays."""

from typing import Any

import numpy as np

from ... import kernels
from ..._util import checks
from ..._util.threads import Team
from ...kernels.arrays import NO_FLOATS, Flags, Floats, Int32s, Ints
from ..cells import Cells
from ..containers import is_frame
from ..labelled import available_in_order, axes_of, by_pair, carries_labels
from ..labels import MAX_STATES, Names, read_labels
from ..outcomes import Outcomes, normalise, positions, rows_of, starts
from ..validation import read_available, require_actions

Rows = tuple[Ints, Int32s, Floats, Floats]  # start, target, p, and the sum of each row


def is_sparse(matrix: Any) -> bool:
    """Tests for a sparse matrix without importing SciPy, which is slow to load."""
    return hasattr(matrix, "tocsr")


def _sizes(shape: tuple[int, ...]) -> tuple[int, int]:
    if 0 in shape:
        raise ValueError(f"P has shape {shape}; a model needs at least one state and one action")
    if len(shape) == 3 and shape[0] == shape[2]:
        return shape[0], shape[1]
    if len(shape) == 2 and shape[0] % shape[1] == 0:
        return shape[1], shape[0] // shape[1]
    if len(shape) == 3 and shape[1] == shape[2]:
        raise ValueError(
            f"P has shape {shape}, which looks like P[a, s, s'], but P[s, a, s'] is expected; "
            "pass np.transpose(P, (1, 0, 2))"
        )
    remedy = "; for one table a stage, use MDP.from_stages" * (len(shape) == 4)
    raise ValueError(
        f"P has shape {shape}; expected (S, A, S), or (S*A, S) with row s*A + a{remedy}"
    )


def _dense_rows(P: Floats, team: Team) -> tuple[Rows, int]:
    k, n_states, pairs = kernels.nearest(), len(P), P.size // len(P)
    origin = np.arange(0, P.size, n_states)  # where each pair's row begins
    if not P.flags.c_contiguous and P.swapaxes(0, 1).flags.c_contiguous:  # P[a, s, s'], transposed
        P, origin = P.swapaxes(0, 1), origin.reshape(-1, n_states).T.ravel()
    P = np.ascontiguousarray(P)
    width = np.empty(pairs, np.int64)
    team.split(
        pairs, P.size / 2, lambda lo, hi: k.count_entries(P, origin, n_states, width, lo, hi)
    )
    start = starts(width)
    out = np.empty(start[-1], np.int32), np.empty(start[-1]), np.empty(pairs)
    untidy = team.split(
        pairs, P.size, lambda lo, hi: k.compress_rows(start, P, origin, *out, lo, hi)
    )
    return (start, *out), sum(untidy)


def _sparse_rows(P: Any, team: Team) -> tuple[Rows, int]:
    k, (pairs, n_states) = kernels.nearest(), P.shape
    start = P.indptr.astype(np.int64)
    size = int(start[-1])
    stored = min(len(P.data), len(P.indices))
    if len(start) != pairs + 1 or start[0] or size > stored or (start[1:] < start[:-1]).any():
        raise ValueError("P.indptr does not describe its rows; P.check_format() says why")
    # Clipping first keeps an out-of-range index from wrapping into range when it is cast to int32.
    target = P.indices if P.indices.dtype == np.int32 else np.clip(P.indices, -1, n_states)
    given = np.ascontiguousarray(target, np.int32), np.ascontiguousarray(checks.floats("P", P.data))
    out = np.empty(size, np.int32), np.empty(size), np.empty(pairs)
    untidy = team.split(
        pairs, 2 * size, lambda lo, hi: k.copy_rows(start, *given, n_states, *out, lo, hi)
    )
    return (start, *out), sum(untidy)


def _only(rows: Rows, available: Flags) -> Rows:
    """Empties the rows of unavailable actions, whatever they hold."""
    start, target, p, total = rows
    if available.all() or not np.diff(start)[~available.ravel()].any():
        return rows
    _, kept = positions(start, np.flatnonzero(available))
    return starts(np.diff(start) * available.ravel()), target[kept], p[kept], total


def _entry(name: str, start: Ints, target: Int32s, j: Any, n_actions: int) -> str:
    state, action = divmod(int(np.searchsorted(start, j, "right")) - 1, n_actions)
    return f"{name}[{state}, {action}, {target[j]}]"


def _tidy(rows: Rows, n_states: int, n_actions: int) -> Rows:
    start, target, p, total = rows
    if (outside := (target < 0) | (target >= n_states)).any():
        entry = _entry("P", start, target, outside.argmax(), n_actions)
        raise ValueError(f"{entry} is out of range; next states run from 0 to {n_states - 1}")
    if not (good := p >= 0).all():
        entry = _entry("P", start, target, good.argmin(), n_actions)
        raise ValueError(f"{entry} is {p[good.argmin()]}; a probability must lie in [0, 1]")
    from scipy import sparse

    index = np.int32 if len(p) < 2**31 else np.int64
    matrix = sparse.csr_array((p, target, start.astype(index)), (len(total), n_states))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    start = matrix.indptr.astype(np.int64)
    kernels.nearest().row_totals(start, matrix.data, total)
    return start, matrix.indices.astype(np.int32, copy=False), matrix.data, total


def _read_rewards(r: Any, n_states: int, n_actions: int) -> tuple[Any, bool]:
    """The rewards, and whether they depend on the next state: (S*A, S) if so, else (S, A or 1)."""
    pairs = n_states * n_actions
    r = r if is_sparse(r) else checks.floats("r", r)
    if r.shape in [(n_states,), (n_states, 1), (n_states, n_actions), (pairs,), (pairs, 1)]:
        r = checks.floats("r", r.toarray()) if is_sparse(r) else r
        return r.reshape(n_states, -1), False
    if r.shape in [(n_states, n_actions, n_states), (pairs, n_states)]:
        r = r.reshape((pairs, n_states))
        return (r.tocsr(copy=True) if is_sparse(r) else r), True
    remedy = ""
    if r.shape in [(n_actions, n_states), (n_actions, n_states, n_states)]:
        remedy = "; states come first, so pass np.swapaxes(r, 0, 1)"
    raise ValueError(
        f"r has shape {r.shape}, but P has {n_states} states and {n_actions} actions: expected "
        f"({n_states},), ({n_states}, {n_actions}) or ({n_states}, {n_actions}, {n_states}){remedy}"
    )


def _outcome_rewards(r: Any, rows: Rows, available: Flags) -> tuple[Rows, Floats]:
    """The rows, and each outcome's reward.

    An action with a reward of -inf is removed from the rows, and from `available` in place.
    """
    start, target, _, _ = rows
    row = rows_of(start)
    reward = checks.floats("r", r[row, target]).ravel() if len(row) else NO_FLOATS
    if len(empty := np.flatnonzero(np.diff(start) == 0)):
        available.flat[empty[np.asarray((r[empty] == -np.inf).sum(axis=1)).ravel() > 0]] = False
    available.flat[row[reward == -np.inf]] = False
    rows, reward = _only(rows, available), reward[available.ravel()[row]]
    if not (good := np.isfinite(reward)).all():
        entry = _entry("r", rows[0], rows[1], good.argmin(), available.shape[1])
        raise ValueError(f"{entry} is {reward[good.argmin()]}; it must be finite")
    return rows, reward


def _names(P: Any, states: Any, actions: Any) -> Names:
    """The model's labels. Any that are not given are numbers, counted from the shape of P."""
    given = {"states": states, "actions": actions}
    found = [None if x is None else read_labels(name, x) for name, x in given.items()]
    if carries_labels(P) and None not in found:
        return Names._make(found)
    if carries_labels(P) and (not is_frame(P) or P.shape[0] % P.shape[1]):
        raise ValueError("P carries labels, so give the model's own as states= and actions=")
    sizes = _sizes(P.shape)
    for name, labels, n in zip(given, found, sizes, strict=True):
        if labels is not None and len(labels) != n:
            raise ValueError(f"{name} lists {len(labels)}, but P has {n}")
    return Names._make(labels or range(n) for labels, n in zip(found, sizes, strict=True))


def _as_matrix(cells: Cells, names: Names) -> tuple[Any, Ints]:
    """Entries by state, action and next state as a sparse (S*A, S) matrix, and their indices."""
    from scipy import sparse

    (at, values), n = cells.listed(3), len(names.states)
    return sparse.csr_array((values, np.divmod(at, n)), (n * len(names.actions), n)), at


def _labelled_rewards(r: Any, P: Any, available: Flags, names: Names) -> Any:
    """Reads rewards by label. Only unavailable pairs and impossible outcomes may be left out."""
    cells = Cells("r", r, axes_of(names, 3))
    if cells.depth < 3:
        return cells.array(2, available)
    r, given = _as_matrix(cells, names)
    row, target = P.reshape(r.shape).nonzero()
    possible = (row.astype(np.int64) * r.shape[1] + target)[available.ravel()[row]]
    if len(missing := np.setdiff1d(possible, given)):
        raise cells.lacks(3, missing[0])
    return r


def read_matrices(
    P: Any, r: Any, mask: Any, states: Any = None, actions: Any = None
) -> tuple[Outcomes, Flags, Names]:
    if isinstance(P, list | tuple) and any(map(is_sparse, P)):
        raise ValueError(
            "P is a list of sparse matrices, but one matrix of shape (S*A, S) is expected; "
            "from one matrix an action, pass scipy.sparse.hstack(P).reshape(-1, S)"
        )
    P = P if is_sparse(P) or carries_labels(P) else checks.floats("P", P)
    names = _names(P, states, actions)
    n_states, n_actions = map(len, names)
    available = read_available(available_in_order(mask, names), n_states, n_actions)
    if carries_labels(P):
        P, _ = _as_matrix(Cells("P", P, axes_of(names, 3)), names)
        # A pivot table has NaN for transitions that never happen. Rows must still sum to 1.
        P.data[np.isnan(P.data)] = 0
    if carries_labels(r):
        r = _labelled_rewards(r, P, available, names)
    r, by_outcome = _read_rewards(r, n_states, n_actions)
    if not by_outcome:
        available &= r != -np.inf
        r = checks.finite("r", np.where(available, r, 0.0))

    with Team(None) as team:
        if is_sparse(P):
            rows, untidy = _sparse_rows(P.reshape((available.size, n_states)).tocsr(), team)
        else:
            rows, untidy = _dense_rows(P.reshape(n_states, n_actions, n_states), team)
    rows = _only(rows, available)
    if untidy:
        rows = _tidy(rows, n_states, n_actions)
    if by_outcome:
        rows, r = _outcome_rewards(r, rows, available)
    start, target, p, total = rows
    with names.in_errors():
        require_actions(available)
        normalise(start, p, total, available)
    if by_outcome:
        return Outcomes.with_rewards(start, target, p, r), available, names
    return Outcomes(start, target, p, r.ravel(), NO_FLOATS), available, names


def replace_rewards(table: Any, r: Any) -> tuple[Outcomes, Flags]:
    """A table's outcomes and available pairs under new rewards."""
    old, available = table.outcomes, table.available_by_stage
    stages, n_states, n_actions = available.shape
    if carries_labels(r) and stages > 1:
        r = by_pair("r", r, table.names, available)
    elif carries_labels(r):
        r = _labelled_rewards(r, table.P, available[0], table.names)
    if stages > 1 and np.shape(r) == available.shape:
        r, by_outcome = checks.floats("r", r), False
    else:
        r, by_outcome = _read_rewards(r, n_states, n_actions)
    if by_outcome and (old.terminates or stages > 1):
        raise ValueError(
            "r depends on the next state, which needs one table for all stages and no terminated "
            "outcome, whose next state is not kept; give r[s, a], or build the model again"
        )
    if by_outcome:
        kept = available[0].copy()
        (start, target, p, _), r = _outcome_rewards(r, (old.start, old.target, old.p, r), kept)
        return Outcomes.from_list(rows_of(start), target, p, r, kept), kept[None]
    mean = np.where(available, r, 0.0)
    if np.isfinite(mean).all() and not len(old.reward):
        return old.paying(mean.ravel()), available
    # Outcomes that differed only in reward are merged, and those of lost actions are dropped.
    kept, row = available & (mean != -np.inf), rows_of(old.start)
    mean = checks.finite("r", np.where(kept, mean, 0.0).reshape(table.available.shape))
    return Outcomes.from_list(row, old.target, old.p, mean.ravel()[row], kept), kept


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
