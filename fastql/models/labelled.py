"""Putting arguments that are indexed by state or by action into the model's order.

One rule covers them all. Dicts, functions, frames, pandas Series and answers (see `is_answer`)
carry labels, and are matched by label. Anything else is taken to be in the model's order already,
and is returned as it is, for the caller to check as an array.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._util import checks
from ..kernels.arrays import Flags, Floats, Ints
from .cells import Cells, is_labelled
from .containers import (
    columns_of,
    entries,
    has_headings,
    is_frame,
    pandas_index,
)
from .index import ABSENT, Index
from .labels import Grid, Names, is_numbered

KINDS = "state", "action", "next_state"


def is_answer(given: Any) -> bool:
    """Whether it is a solution, a result, a fit or a `QTable`."""
    # The type is asked first, since reading a solution's q may compute it.
    has_q = hasattr(type(given), "q") or hasattr(given, "q")
    return has_q and hasattr(given, "policy") and not is_frame(given)


def carries_labels(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return not set(map(type, given)) <= {float, int, bool} and any(map(carries_labels, given))
    return is_labelled(given)


def axes_of(names: Names, count: int = 2) -> list[Index]:
    return [*map(Index, KINDS[:count], (*names, names.states))]


def each_stage(given: Any, read: Callable[[Any], Any]) -> Any:
    """Applies `read` to a labelled argument, or to each in a list (one per stage or replicate)."""
    if not carries_labels(given):
        return given
    if isinstance(given, list | tuple):
        return np.array([each_stage(each, read) for each in given])
    return read(given)


def by_state(name: str, given: Any, names: Names, field: str = "v", needed: bool = True) -> Any:
    """A value for each state. If `given` is an answer, its `field` is read.

    A state that is left out is an error if `needed`, and otherwise gets 0.
    """
    if is_answer(given):
        return _of_answer(name, given, field, names)
    axes, column = axes_of(names, 1), "value" if field == "v" else field
    return each_stage(given, lambda one: Cells(name, one, axes, column).array(1, needed))


def by_pair(name: str, given: Any, names: Names, available: Any = True) -> Any:
    """Q-values. Those of pairs that are never `available` may be left out, and are then -inf."""
    if is_answer(given):
        return _of_answer(name, given, "q", names)
    needed = available.any(axis=0) if np.ndim(available) == 3 else available
    return each_stage(given, lambda one: Cells(name, one, axes_of(names)).array(2, needed, -np.inf))


def read_mask(name: str, given: Any, actions: Sequence[Any]) -> Flags:
    """A flag for each action, or a batch of such rows.

    If the actions are a `Grid`, the mask may be a tuple with an array of flags for each axis.
    """
    axes = [Index("action", actions)]
    if is_frame(given) and has_headings(given):
        columns = {label: entries(column) for label, column in columns_of(given)}
        given = Cells(name, columns, [*axes, Index("row", range(len(given)))]).array(2).T
    elif isinstance(actions, Grid) and isinstance(given, tuple) and np.ndim(given[0]) == 1:
        parts = np.meshgrid(*(checks.flags(name, part) for part in given), indexing="ij")
        given = np.all(parts, axis=0).ravel() if parts[0].shape == actions.shape else ()
    elif not is_frame(given):
        given = each_stage(given, lambda one: Cells(name, one, axes).array(1))
    return checks.flags(name, given)


def _listed_actions(state: Any, entry: Any, actions: Index) -> Floats | None:
    """1 for each action that a state's entry lists; or None if the entry is made of flags."""
    if isinstance(entry, bool | np.bool_):
        return None
    keyed = isinstance(entry, Mapping) or pandas_index(entry) is not None
    listed = [entry] if isinstance(entry, str) or not np.iterable(entry) else entries(entry)
    values = list(entry.values()) if isinstance(entry, Mapping) else listed
    flagged = bool(values) and all(isinstance(x, bool | np.bool_) for x in values)
    if flagged and keyed:
        return None
    chosen, mask = [actions[x] for x in listed], np.zeros(len(actions.labels))
    ones = isinstance(entry, Mapping) and 0 in values and all(x in (0, 1) for x in values)
    if ones or len(set(chosen)) < len(chosen) or (flagged and type(actions.labels[0]) is not bool):
        raise ValueError(
            f"available has {entry!r} for the state {state!r}; list its actions once each, or "
            "give a dict from each action to True or False"
        )
    mask[chosen] = 1
    return mask


def mask_in(state: Any, entry: Any, actions: Index) -> Flags:
    """One state's entry of `available`, as flags."""
    if (listed := _listed_actions(state, entry, actions)) is not None:
        return listed > 0
    return np.broadcast_to(read_mask("available", entry, actions.labels), len(actions.labels))


def available_in_order(given: Any, names: Names) -> Any:
    """Reads `available`. A state's entry lists its actions, or is a dict or Series of booleans."""
    row = partial(_listed_actions, actions=Index("an available action", names.actions))

    def read(one: Any) -> Floats:
        return Cells("available", one, axes_of(names), "action", row).array(2)

    return each_stage(given, read)


def _places(labels: Sequence[Any], among: Sequence[Any]) -> Ints | None:
    """The position of each label in `among`, or None if no reordering is needed."""
    if labels is among or (is_numbered(labels) and is_numbered(among)) or labels == among:
        return None
    return Index("a label", among).find_all(list(labels))


def _matched(names: Names, answer: Any) -> tuple[Names, Names]:
    """The labels by which to match a model and an answer: the model's, and then the answer's.

    `Renumbered` names are replaced by the labels that they stand for, unless either side has only
    plain numbers.
    """
    theirs = getattr(answer, "names", None) or Names(*map(range, np.shape(answer.q)[-2:]))
    if names.meaning.numbered or theirs.meaning.numbered:
        return names, theirs
    return names.meaning, theirs.meaning


def _require(name: str, kind: str, labels: Sequence[Any], absent: Flags) -> None:
    if absent.any():
        raise ValueError(
            f"{name} has nothing for the {kind} {labels[int(absent.argmax())]!r}; make it with "
            f"{kind}s=model.{kind}s, or pass its array to go by position"
        )


def _of_answer(name: str, answer: Any, field: str, names: Names) -> Any:
    """An answer's array in the model's order. Extra states and actions are dropped."""
    if (array := getattr(answer, field, None)) is None:
        return None
    ours, theirs = _matched(names, answer)
    for k, axis in enumerate((-2, -1) if field in ("q", "probabilities") else (-1,)):
        if (places := _places(ours[k], theirs[k])) is not None:
            _require(name, KINDS[k], ours[k], places == ABSENT)
            array = np.take(array, places, axis)
    return array


def policy_of_answer(name: str, answer: Any, names: Names, available: Flags) -> Any:
    """An answer's policy, in the model's numbering of states and actions.

    The answer may lack states that have only one available action, or any that it never met if it
    does not list them; these get their first action. It may also have actions that the model lacks,
    provided that its policy never takes them. A solution with a temperature stands for its
    probabilities.
    """
    if getattr(answer, "temperature", 0):
        return _of_answer(name, answer, "probabilities", names)
    policy, (ours, theirs) = np.asarray(answer.policy), _matched(names, answer)
    places, absent = _places(ours.states, theirs.states), np.False_
    if places is not None:
        policy, absent = policy[..., places], places == ABSENT
        if not hasattr(theirs.states, "first_allowed"):
            _require(name, "state", ours.states, absent & (available.any(axis=0).sum(axis=1) > 1))
    if (numbers := _places(theirs.actions, ours.actions)) is not None:
        if (unknown := (numbers[policy] == ABSENT) & ~absent).any():
            raise ValueError(
                f"{name} takes the action {theirs.actions[int(policy[unknown][0])]!r}, which is "
                f"not one of {ours.actions}; give it the model's labels, or pass its array to go "
                "by position"
            )
        policy = numbers[policy]
    return np.where(absent, available[0].argmax(axis=1), policy) if absent.any() else policy
