"""An answer's arrays in the order of another model, which may list the same labels differently."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..kernels.arrays import Flags, Ints
from .labels import Names, is_numbered

ABSENT = -1


def _places(labels: Sequence[Any], among: Sequence[Any]) -> Ints | None:
    """Where each label is among the others. None if they are to be matched by position."""
    numbered = is_numbered(labels), is_numbered(among)
    if labels is among or all(numbered) or labels == among:
        return None
    place = {label: i for i, label in enumerate(among)}
    found = np.array([place.get(label, ABSENT) for label in labels])
    return None if any(numbered) and (found == ABSENT).all() else found


def _require(name: str, kind: str, labels: Sequence[Any], absent: Flags) -> None:
    if absent.any():
        raise ValueError(
            f"{name} has nothing for the {kind} {labels[int(absent.argmax())]!r}; make it with "
            f"{kind}s=model.{kind}s, or pass its array to match by position"
        )


def _along(name: str, kind: str, array: Any, axis: int, ours: Any, theirs: Any) -> Any:
    if (places := _places(ours, theirs)) is None:
        return array
    _require(name, kind, ours, places == ABSENT)
    return np.take(array, places, axis)


def aligned(name: str, given: Any, field: str, names: Names) -> Any:
    """An answer's "q", "v" or "gain", in the order of `names`. Anything else is kept as it is."""
    array, theirs = getattr(given, field, given), getattr(given, "names", None)
    if array is None or not isinstance(theirs, Names):
        return array
    if field != "q":
        return _along(name, "state", array, -1, names.states, theirs.states)
    array = _along(name, "state", array, -2, names.states, theirs.states)
    return _along(name, "action", array, -1, names.actions, theirs.actions)


def aligned_policy(name: str, answer: Any, names: Names, available: Flags) -> Any:
    """The answer may lack states that offer no choice, and have actions that it never takes."""
    policy, theirs = np.asarray(answer.policy), getattr(answer, "names", None)
    if not isinstance(theirs, Names):
        return policy
    places, absent = _places(names.states, theirs.states), np.False_
    if places is not None:
        policy, absent = policy[..., places], places == ABSENT
        _require(name, "state", names.states, absent & (available.any(axis=0).sum(axis=1) > 1))
    if (numbers := _places(theirs.actions, names.actions)) is not None:
        if (unknown := (numbers[policy] == ABSENT) & ~absent).any():
            raise ValueError(
                f"{name} takes the action {theirs.actions[int(policy[unknown][0])]!r}, which is "
                f"not one of {names.actions}"
            )
        policy = numbers[policy]
    return np.where(absent, available[0].argmax(axis=1), policy) if absent.any() else policy
