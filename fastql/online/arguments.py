"""Reading the transitions that are given to a `QTable`, in whatever form they come."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._util import checks
from ..kernels import Kernels
from ..kernels.arrays import NO_FLAGS, NO_FLOATS, NO_INTS, Flags, Floats
from ..kernels.structs import LARGEST_REWARD, Batch
from ..models.containers import entries
from ..models.index import Index
from ..models.labelled import read_mask
from ..models.labels import Names
from ..models.observations import Observations
from ..models.readers.columns import read_columns
from ..models.unlisted import Unlisted

COLUMNS = [np.dtype(kind) for kind in (np.int64, np.int64, np.float64, np.int64, np.bool_)]
NOT_GIVEN = {"truncated": NO_FLAGS, "next_action": NO_INTS, "lr": NO_FLOATS}


class Meeting(Index):
    """An index of states that are not listed. `meet` numbers one that is new."""

    def __init__(self, states: Unlisted, meet: Callable[[Any], int]) -> None:
        super().__init__("state", states)
        self._meet = meet

    def of(self, label: Any, name: str = "") -> int:
        return self._meet(label)


def ambiguous(state: Any) -> ValueError:
    return ValueError(
        f"the state {state!r} could be one observation or a batch; give the table "
        "states=Grid(...) for tuples, or pass a batch as lists or arrays, "
        "with an action for each state"
    )


def numbers_in(index: Index, name: str, given: Any, terminated: Any = False) -> Any:
    """The numbers of one label, or of a list or an array of them.

    A label may be blank where `terminated` is true, and then gets the number 0.
    """
    labels = index.labels
    if isinstance(index, Meeting) and not isinstance(given, Hashable):
        states = entries(given)
        ended = np.broadcast_to(checks.flags("terminated", terminated), len(states)).tolist()
        each = zip(states, ended, strict=True)
        return np.array([0 if end else index.of(state) for state, end in each], np.int64)
    observed = isinstance(labels, Observations) and isinstance(given, dict | np.ndarray)
    if observed and np.size(given) > len(labels.shape):
        given = [tuple(np.ravel(row).tolist()) for row in given]
    elif observed or isinstance(given, Hashable):
        return 0 if np.ndim(terminated) == 0 and terminated else index.of(given, name)
    (found,), _ = read_columns({name: given}, labels, 0, checks.flags("terminated", terminated))
    return np.maximum(found, 0)


def is_in_bytes(mask: Any, q: Floats) -> bool:
    """Whether one state's mask is a contiguous byte array, which a kernel can read directly.

    The kernel then checks that each byte is 0 or 1.
    """
    return type(mask) is np.ndarray and mask.strides == (1,) and len(mask) == q.shape[1]


def read_masks(name: str, mask: ArrayLike | None, n: int, actions: Sequence[Any]) -> Flags:
    if mask is None:
        return NO_FLAGS
    given, n_actions = read_mask(name, mask, actions), len(actions)
    if given.shape not in ((n_actions,), (n, n_actions)):
        raise ValueError(
            f"{name} has shape {given.shape}; expected ({n_actions},), "
            f"or ({n}, {n_actions}) with a row for each state given"
        )
    return np.ascontiguousarray(given if n == 1 else np.broadcast_to(given, (n, n_actions)))


def _read_rates(lr: Any) -> Floats:
    if callable(lr) or hasattr(lr, "rates"):
        raise TypeError(
            "update takes lr as a number, or one for each transition; assign a schedule to table.lr"
        )
    rates = checks.floats("lr", lr)
    if not (good := (rates > 0) & (rates <= 1)).all():
        at = good.argmin()
        raise ValueError(
            f"{checks.place('lr', at, rates.shape)} is {rates.flat[at]}; it must lie in (0, 1]"
        )
    return rates


def _columns(
    shape: tuple[int, ...], given: tuple[Any, ...], options: dict[str, Any]
) -> dict[str, Any]:
    state, action, reward, next_state, terminated = given
    if np.ndim(action) == 0:
        alone = np.ndim(reward) == np.ndim(terminated) == 0
        for each in (state, next_state):
            if isinstance(each, tuple) or (alone and np.size(each) > 1):
                raise ambiguous(each)
    named: dict[str, Any] = {
        "state": checks.indices("state", state, shape[0]),
        "action": checks.indices("action", action, shape[1]),
        "reward": checks.finite("reward", reward),
        "next_state": checks.indices("next_state", next_state, shape[0]),
        "terminated": checks.flags("terminated", terminated),
    }
    if "truncated" in options:
        named["truncated"] = checks.flags("truncated", options["truncated"])
    if "next_action" in options:  # it is ignored after a termination, so any value is allowed
        chosen, ended = np.asarray(options["next_action"]), named["terminated"]
        if ended.shape in ((), chosen.shape):
            chosen = np.where(ended, 0, chosen)
        named["next_action"] = checks.indices(
            "next_action", chosen.tolist() if chosen.dtype == object else chosen, shape[1]
        )
    if "lr" in options:
        named["lr"] = _read_rates(options["lr"])
    return dict(zip(named, checks.columns(named), strict=True))


def are_ready(given: tuple[Any, ...]) -> bool:
    """Whether the columns are contiguous arrays of the kernel's types, and need no conversion."""
    shape = getattr(given[0], "shape", ())
    for column, kind in zip(given, COLUMNS, strict=True):
        if type(column) is not np.ndarray or column.dtype != kind or column.shape != shape:
            return False
        if column.strides != (kind.itemsize,):
            return False
    return True


def _require_a_future(q: Floats, names: Names, batch: Batch) -> None:
    following, going_on = batch.following, ~batch.terminated
    has = q[following] > -np.inf
    if batch.mask.size and (stuck := going_on & ~(has := has & batch.mask).any(axis=1)).any():
        raise ValueError(
            f"next_mask leaves state {names.states[following[stuck.argmax()]]!r} no action "
            f"in transition {stuck.argmax()}; if the episode ends there, pass terminated=True"
        )
    if batch.next_action.size:
        wrong = going_on & ~has[np.arange(len(has)), batch.next_action]
        if wrong.any():
            i = wrong.argmax()
            raise ValueError(
                f"transition {i} has next_action {names.actions[batch.next_action[i]]!r} in state "
                f"{names.states[following[i]]!r}, where it is unavailable"
            )


def read_batch(
    kernels: Kernels, q: Floats, names: Names, given: tuple[Any, ...], options: dict[str, Any],
    next_mask: ArrayLike | None,
) -> Batch:  # fmt: skip
    """Checks transitions, and converts them to the form that the kernels take.

    `given` holds the five columns that every transition has, and `options` any optional ones.
    """
    if options or not are_ready(given):
        named = _columns(q.shape, given, options)
        given, options = tuple(named.values())[:5], {name: named[name] for name in options}
    s, a, r, following, _ = given
    if (bad := kernels.first_invalid(q, *q.shape, s, a, r, following)) >= 0:
        _columns(q.shape, given, {})
        if abs(r[bad]) > LARGEST_REWARD:
            raise ValueError(
                f"the reward {r[bad]:g} of transition {bad} could make the values overflow "
                "float64; scale the rewards down"
            )
        raise ValueError(
            f"transition {bad} takes action {names.actions[a[bad]]!r} in state "
            f"{names.states[s[bad]]!r}, where it is unavailable"
        )
    mask = read_masks("next_mask", next_mask, len(s), names.actions)
    batch = Batch._make((*given, *(NOT_GIVEN | options).values(), mask))
    if mask.size or batch.next_action.size:
        _require_a_future(q, names, batch)
    return batch
