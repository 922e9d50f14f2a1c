"""Where a log's episodes began, as far as its lines prove it."""

import numpy as np

from ..kernels.arrays import Flags, Floats, Ints
from ..kernels.structs import TERMINAL
from ..sampling.tally import UNRECORDED


def _by_order(state: Ints, target: Ints, same: Flags) -> Ints | None:
    """Each episode's first line, if every line leads on to the next one of its episode."""
    leads_on = (target[:-1] == state[1:]) | (target[:-1] == UNRECORDED)
    return np.sort(state[np.append(True, ~same)]) if (leads_on | ~same).all() else None


def _by_balance(state: Ints, target: Ints, group: Ints | int, n_states: int) -> Floats | None:
    """In any order, episodes begin in the states that they leave more often than they enter.

    That tells all unless one was cut short in a state where one began. So a group of lines must
    be episodes that all terminated, or else one that was cut short elsewhere, or stay in one state.
    Without labels the log is one group, which may also stop within its last episode.
    """
    labelled, keys = np.ndim(group) > 0, np.arange(n_states)
    left, entered = state, target[target >= 0]
    if labelled:
        both = np.append(group * n_states + state, (group * n_states + target)[target >= 0])
        keys, which = np.unique(both, return_inverse=True)
        left, entered = which[: len(state)], which[len(state) :]
    times_left, times_entered = (np.bincount(x, minlength=len(keys)) for x in (left, entered))
    owner, begun = keys // n_states, np.maximum(times_left - times_entered, 0)
    terminated = target == TERMINAL
    ended = np.bincount(group, terminated) if labelled else np.count_nonzero(terminated)
    total, stays = np.bincount(owner, begun), np.bincount(owner, times_left > 0) == 1
    if not (
        stays | ((total > 0) & (total <= (np.maximum(ended, 1) if labelled else ended + 1)))
    ).all():
        return None
    begun = np.where(stays[owner] & (times_left > 0), np.maximum(begun, 1), begun)
    return np.asarray(np.bincount(keys % n_states, begun, n_states), np.float64)


def count_first_states(
    state: Ints, target: Ints, episode: Ints | None, n_states: int
) -> Floats | None:
    """How many episodes began in each state, or None if that cannot be told.

    The lines of each episode must be together.
    """
    if episode is None:
        return _by_balance(state, target, 0, n_states)
    same = episode[1:] == episode[:-1]
    readings = (_by_order(state[::step], target[::step], same[::step]) for step in (1, -1))
    found = [first for first in readings if first is not None]
    if found and np.array_equal(found[0], found[-1]):
        return np.bincount(found[0], minlength=n_states).astype(np.float64)
    return _by_balance(state, target, np.append(0, np.cumsum(~same)), n_states)
