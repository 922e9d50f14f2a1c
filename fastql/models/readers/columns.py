"""Reading columns of state or action labels or numbers, and a table given as columns."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._util import checks
from ...kernels.arrays import Flags, Floats, Ints
from ...kernels.structs import TERMINAL
from ..containers import entries, factorised, is_blank, is_column, pandas_index
from ..index import ABSENT, Index
from ..labels import MAX_STATES, Names, in_order, is_numbered, plain, read_labels
from ..outcomes import Outcomes
from ..validation import read_available, require_actions

BLANK = -1
# Action numbers below this are never taken for ids: gaps among them are unavailable actions.
LARGEST_ACTION = 2**16


def require_one_order(named: dict[str, Any]) -> None:
    """Refuses pandas columns that have the same index in different orders.

    Columns are matched by position, which is surely a mistake if only one of them has been sorted.
    """
    indexes = {name: i for name, c in named.items() if (i := pandas_index(c)) is not None}
    for name, index in indexes.items():
        first, own = next(iter(indexes.items()))
        if len(index) == len(own) and not index.equals(own) and index.isin(own).all():
            raise ValueError(
                f"{first} and {name} have the same pandas index in different orders; put them in "
                "one frame to match them by index, or pass arrays to match them by position"
            )


def numbers_of(column: Any, blanks: bool = False) -> Any:
    """The column as an array of numbers, or None if it holds anything else."""
    if column is None and blanks:
        return np.array(BLANK)
    if isinstance(column, list) and column and isinstance(column[0], str | tuple):
        return None
    try:
        array = np.asarray(column)
    except ValueError:  # tuples of several lengths
        return None
    if array.dtype.kind == "f" and is_column(column) and (abs(array) >= 2**53).any():
        # NumPy converts an integer column that has nulls to floats, which round at this size.
        array = np.array(entries(column), object)
    if array.dtype.kind == "O" and array.ndim == 1:
        if isinstance(next((x for x in array if not is_blank(x)), 0), str | tuple):
            return None
        try:
            array = np.array([BLANK if blanks and is_blank(x) else x for x in array.tolist()])
        except ValueError:
            return None
    if array.dtype.kind not in "biuf" or (array.ndim == 2 and array.shape[1] > 1):
        return None
    return np.where(np.isnan(array), BLANK, array) if blanks and array.dtype.kind == "f" else array


def _spelling(label: Any) -> str:
    """A label as text, ignoring case, extra spaces and the ".0" that a file may add to an int."""
    if isinstance(label, tuple):
        return f"({', '.join(map(_spelling, label))})"
    text = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())
    return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text


def _has_text(labels: Sequence[Any]) -> bool:
    kinds = set(map(type, labels))
    if any(issubclass(kind, str) for kind in kinds):
        return True
    return tuple in kinds and _has_text([x for y in labels if type(y) is tuple for x in y])


def require_tidy(name: str, labels: Sequence[Any], remedy: str) -> None:
    """Refuses two labels that are probably one, spelt in two ways."""
    if not _has_text(labels):
        return
    spelt: dict[str, Any] = {}
    for label in labels:
        other = spelt.setdefault(_spelling(label), label)
        if other is not label and _has_text([other, label]):
            raise ValueError(
                f"{name} has both {plain(other)!r} and {plain(label)!r}; spell them alike, or if "
                f"they do differ, {remedy}"
            )


def _are_ids(arrays: list[Any], least: int) -> bool:
    """Whether these whole numbers are ids, to be read as labels and not as indices.

    They are if the largest is at least `least`, and most of the numbers up to it are unused.
    """
    top = max(array.max(initial=0) for array in arrays)
    if not top >= least or any(
        a.min(initial=0) < BLANK or (a.dtype.kind == "f" and (a % 1).any()) for a in arrays
    ):
        return False
    if top > 2 * sum(array.size for array in arrays):
        return True
    used = np.zeros(int(top) + 1, np.bool_)
    for array in arrays:
        used[array.astype(np.int64, copy=False)] = True
    return bool(top >= 2 * np.count_nonzero(used))


def _discovered(
    name: str, column: Any, found: list[tuple[list[Any], Ints]], is_gap: Any
) -> Sequence[Any]:
    """The labels that occur: in the order of the first column's categories, and else sorted."""
    occurring: dict[Any, None] = {}
    for distinct, which in found:
        used = np.zeros(len(distinct), np.bool_)
        used[which] = True
        occurring |= dict.fromkeys(
            x for x, u in zip(distinct, used, strict=True) if u and not is_gap(x)
        )
    first = getattr(getattr(column, "dtype", None), "categories", None)
    first = first if first is not None and hasattr(first, "tolist") else []
    leading = [label for label in entries(first) if label in occurring]
    labels = leading + in_order(occurring.keys() - set(leading))
    require_tidy(name, labels, f"list all labels as {name}s=")
    return read_labels("the labels", labels) if labels else range(0)


def read_columns(
    named: dict[str, Any],
    labels: Sequence[Any] | None,
    ids_from: int,
    optional: Any = None,
) -> tuple[list[Ints], Sequence[Any]]:
    """Converts columns that share one set of labels to numbers. Returns those and the labels.

    Args:
        labels: If None, they are inferred from the columns.
        ids_from: Whole numbers are labels if they reach this, and most smaller ones are unused.
        optional: Flags, broadcast against the last column, for the entries that may be blank.
            A blank entry becomes BLANK.
    """
    last = list(named)[-1] if optional is not None else None
    arrays = [numbers_of(column, name == last) for name, column in named.items()]
    numeric = all(array is not None for array in arrays)
    if numeric and (not _are_ids(arrays, ids_from) if labels is None else is_numbered(labels)):
        limit, read = MAX_STATES if labels is None else len(labels), []
        for name, array in zip(named, arrays, strict=True):
            blank = (array == BLANK) & optional if name == last else np.False_
            try:
                numbers = checks.indices(
                    name, np.where(blank, 0, array) if blank.any() else array, limit
                )
            except ValueError as error:
                kind = name.removeprefix("next_")
                raise ValueError(f"{error}, or else be listed in {kind}s=") from None
            read.append(numbers - blank if blank.any() else numbers)
        return read, range(
            max(int(a.max(initial=0)) for a in read) + 1
        ) if labels is None else labels

    def is_gap(entry: Any) -> bool:
        return is_blank(entry) or (numeric and entry == BLANK and entry not in (labels or ()))

    if numeric and labels is None:  # a column of ids with blanks may have become floats
        for name, array in zip(named, arrays, strict=True):
            if array.dtype.kind == "f" and np.spacing(array.max(initial=0)) > 1:
                raise ValueError(
                    f"{name} holds ids as floats, which round at this size; use integers or text"
                )
        columns = [array.astype(np.int64) if array.dtype.kind == "f" else array for array in arrays]
    else:
        columns = list(named.values())
    found = [factorised(name, column) for name, column in zip(named, columns, strict=True)]
    if labels is None:
        labels = _discovered(*next(iter(named.items())), found, is_gap)
    index, read = Index("a label", labels), []
    for name, (distinct, which) in zip(named, found, strict=True):
        numbers = np.array([*map(index.find, distinct)], np.int64)
        for i in np.flatnonzero(numbers == ABSENT):
            numbers[i] = BLANK if is_gap(distinct[i]) else BLANK - 1
        column = numbers[which]
        if (wrong := column < np.where(name == last and optional, BLANK, 0)).any():
            at = checks.place(name, wrong.argmax(), wrong.shape)
            entry = np.broadcast_to(which, wrong.shape).flat[wrong.argmax()]
            raise ValueError(f"{at} is {plain(distinct[entry])!r}; {index.expected()}")
        read.append(column)
    return read, labels


def read_transitions(
    state: ArrayLike,
    action: ArrayLike,
    next_state: ArrayLike,
    probability: ArrayLike,
    reward: ArrayLike,
    terminated: ArrayLike | None,
    states: Sequence[Any] | None,
    actions: Sequence[Any] | None,
) -> tuple[Outcomes, Flags, Names]:
    """The table for `MDP.from_transitions`. Labels that are not given come from the columns."""
    require_one_order(
        {"state": state, "action": action, "next_state": next_state, "probability": probability}
        | {"reward": reward, "terminated": terminated}
    )
    ends = checks.flags("terminated", False if terminated is None else terminated)
    numbers = {
        "probability": checks.finite("probability", probability),
        "reward": checks.floats("reward", reward),
    }
    (s, following), states = read_columns(
        {"state": state, "next_state": next_state}, states, 1, np.True_
    )
    (a,), actions = read_columns({"action": action}, actions, LARGEST_ACTION)
    columns: dict[str, Any] = {"state": s, "action": a, "next_state": following} | numbers
    s, a, following, p, r, ends = checks.columns(columns | {"terminated": ends})
    if not len(s):
        raise ValueError("there are no transitions; a model needs at least one")
    if following.min() == BLANK:
        if (lacking := (following == BLANK) & ~ends).any():
            raise ValueError(
                f"next_state[{lacking.argmax()}] is -1 or blank, but it is not terminated"
            )
        following = np.where(following == BLANK, s, following)
    if p.min() < 0:
        raise ValueError(f"probability[{p.argmin()}] is {p.min()}; it must lie in [0, 1]")
    names = Names(states, actions)
    with names.in_errors():
        available = read_available(None, len(states), len(actions))
        return _outcomes(s, a, following, p, r, ends, available), available, names


def _outcomes(
    s: Ints, a: Ints, following: Ints, p: Floats, r: Floats, ends: Flags, available: Flags
) -> Outcomes:
    """Builds the table, and clears `available` for pairs that are unlisted or have reward -inf."""
    row = s * available.shape[1] + a
    listed = np.zeros(available.size, np.bool_)
    listed[row] = True
    available &= listed.reshape(available.shape)
    if not np.isfinite(r).all():
        available.flat[row[r == -np.inf]] = False
        checks.finite("reward", np.where(available.ravel()[row] & (p > 0), r, 0.0))

    # A state that is entered only by terminated transitions need not list any of its own. It is
    # given one action, which terminates with reward 0.
    final = np.zeros(len(available), np.bool_)
    final[following[ends]] = True
    if final.any():
        final[s] = final[following[~ends & (p > 0)]] = False
        available[final, 0] = True
        following = np.where(ends, TERMINAL, following)
        extra = np.flatnonzero(final) * available.shape[1]
        row, following, p, r = (
            np.append(column, np.broadcast_to(filler, len(extra)))
            for column, filler in [(row, extra), (following, TERMINAL), (p, 1.0), (r, 0.0)]
        )
    require_actions(available)
    return Outcomes.from_list(row, following, p, r, available)
