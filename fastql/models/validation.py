"""Checks on the arrays that come with a model: available actions, distributions and Q-tables."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import kernels
from .._util import checks
from ..kernels.arrays import NO_FLAGS, Flags, Floats
from .cells import Cells
from .index import Index
from .labelled import by_state, carries_labels
from .labels import MAX_STATES, Names, about, is_numbered

SUM_TOLERANCE = 2e-4  # lets 0.3333 + 0.3333 + 0.3333 count as 1


def read_only(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view


def read_available(available: ArrayLike | None, n_states: int, n_actions: int) -> Flags:
    if n_states > MAX_STATES:
        raise ValueError(f"there are {n_states} states; the limit is {MAX_STATES}")
    checks.fits_in_memory(
        f"{n_states} states x {n_actions} actions",
        32 * n_states * n_actions,
        "number them from 0 without gaps, or list their labels with states= and actions=",
    )
    if available is None:
        return np.ones((n_states, n_actions), np.bool_)
    mask = checks.flags("available", available)
    if mask.shape != (n_states, n_actions):
        raise ValueError(f"available has shape {mask.shape}; expected {(n_states, n_actions)}")
    return mask.copy(order="C")


def require_actions(available: Flags) -> None:
    if not available.all() and not (has_one := available.any(axis=-1)).all():
        raise about(
            ValueError,
            "state {state} has no available action; if episodes end there, mark the transitions "
            "into it as terminated; if you only lack data for it, leave out the actions that lead "
            "to it, since any value made up for it would steer the policy; if there is no such "
            "state, list those that there are with states=",
            has_one.argmin() % available.shape[-2],
        )


def read_distributions(name: str, value: ArrayLike, allowed: Flags = NO_FLAGS) -> Floats:
    """Probabilities along the last axis, scaled to sum to 1. A policy's must be `allowed`."""
    p = checks.floats(name, value)
    width = p.shape[-1]
    if (row := kernels.nearest().find_bad_chances(p.ravel(), width, allowed, SUM_TOLERANCE)) < 0:
        # Checkpoints hash tables that are made from these, so the sums must keep NumPy's order.
        return p / p.sum(axis=-1, keepdims=True)
    if (negative := checks.finite(name, p) < 0).any():
        at = negative.argmax()
        raise ValueError(f"{checks.place(name, at, p.shape)} is {p.flat[at]}; it must be >= 0")
    chances = p.reshape(-1, width)[row]
    if abs((total := chances.sum()) - 1) > SUM_TOLERANCE or not allowed.size:
        place = checks.place(name, row, p.shape[:-1])
        raise ValueError(f"{place} sums to {total:.6g}; it must sum to 1")
    has = allowed.reshape(-1, width)[row % (allowed.size // width)]
    raise unavailable(name, row % p.shape[-2], ((chances > 0) & ~has).argmax())


def unavailable(name: str, state: Any, action: Any) -> Any:
    message = f"{name} takes action {{action}} in state {{state}}, where it is unavailable"
    return about(ValueError, message, state, action)


def first_states(start: Any) -> Index:
    """A growing index of the states that `start` names."""
    found = Index("state")
    try:
        if carries_labels(start):
            Cells("start", start, [found])
        else:
            found[start]
    except TypeError as error:
        raise TypeError(
            f"start must be hashable, as a tuple is, or a dictionary: {error}"
        ) from None
    return found


def read_start(start: Any, names: Names) -> Floats:
    """One state, or a probability for each, as a distribution. States that are left out get 0."""
    states, start = names.states, by_state("start", start, names, "start", needed=False)
    n = len(states)
    if np.ndim(start) == 0 if is_numbered(states) else isinstance(start, Hashable):
        first = start.item() if isinstance(start, np.ndarray) else start
        return (np.arange(n) == Index("start", states).of(first)).astype(np.float64)
    if np.shape(start) != (n,):
        raise ValueError(
            f"start has shape {np.shape(start)}; give one state, a dictionary of probabilities, "
            f"or {n} of them"
        )
    return read_distributions("start", start)


def read_q(
    name: str, q: Any, available: Flags, shape: tuple[int, ...], replicates: int = 0
) -> Floats:
    """A Q-table, or one for each replicate, with 0 in place of unavailable actions."""
    table = checks.floats(name, q)
    shapes = [(), shape[-2:], shape] + [(replicates, *shape)] * bool(replicates)
    if table.shape not in shapes:
        expected = " or ".join(map(str, dict.fromkeys(shapes[1:])))
        raise ValueError(f"{name} has shape {table.shape}; expected a number, or {expected}")
    return checks.finite(name, np.where(available, table, 0.0) if table.ndim else table)
