"""Where a log's episodes began, as far as its lines prove it."""

import numpy as np

from ..kernels.arrays import Flags, Floats, Ints
from ..kernels.structs import TERMINAL
from ..sampling.tally import UNRECORDED


def _by_order(state: Ints, target: Ints, same: Flags, blanks: bool = False) -> Ints | None:
    """The first states, if each line leads on to the next of its episode, oldest or newest first.

    With `blanks`, a line with no next state may lead on to any.
    """
    found = []
    for s, t, together in (state, target, same), (state[::-1], target[::-1], same[::-1]):
        if ((t[:-1] == s[1:]) | ~together | (blanks and t[:-1] == UNRECORDED)).all():
            found.append(np.sort(s[np.append(True, ~together)]))
    return found[0] if found and np.array_equal(found[0], found[-1]) else None


def _shows_cut_episodes(state: Ints, target: Ints) -> bool:
    """Whether lines lead on to the next far more often than by chance, and yet not always.

    Such a log is in order, and its breaks are episodes that were cut short, which the balance may
    hide. Lines that are merely grouped by state lead on too, wherever a state is kept.
    """
    share = np.bincount(state) / len(state)
    if np.count_nonzero(state[1:] != state[:-1]) < np.count_nonzero(share):
        return False
    times = np.bincount(target - UNRECORDED, minlength=len(share) + 2)[2:]
    chance = times[: len(share)] @ share
    links = max(
        np.count_nonzero(target[:-1] == state[1:]), np.count_nonzero(target[1:] == state[:-1])
    )
    return bool(chance + 4 * np.sqrt(chance) < links < times.sum() - 1)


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
        counts = _by_balance(state, target, 0, n_states)
        if counts is None or _shows_cut_episodes(state, target):
            return None
        # A state that was neither a first state nor entered from another began hidden episodes.
        reached = np.append(counts > 0, [True, True])
        reached[target[target != state]] = True
        return counts if reached[state].all() else None
    same = episode[1:] == episode[:-1]
    if (first := _by_order(state, target, same)) is None:
        counts = _by_balance(state, target, np.append(0, np.cumsum(~same)), n_states)
        if counts is not None or (first := _by_order(state, target, same, blanks=True)) is None:
            return counts
    return np.bincount(first, minlength=n_states).astype(np.float64)
