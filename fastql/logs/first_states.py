"""Inferring the states in which a log's episodes began, where its lines determine them."""

import numpy as np

from ..kernels.arrays import Flags, Floats, Ints
from ..kernels.structs import TERMINAL
from ..sampling.tally import UNRECORDED


def _by_order(state: Ints, target: Ints, same: Flags, blanks: bool = False) -> Ints | None:
    """The first states, sorted, if each episode's lines are in time order or in reverse order.

    Lines are in order if each one's next state is the state of the following line. The result is
    None if neither order fits, or if both do and they disagree. `same` marks the lines that are
    followed by one of the same episode. With `blanks`, a missing next state matches any state.
    """
    found = []
    for s, t, together in (state, target, same), (state[::-1], target[::-1], same[::-1]):
        if ((t[:-1] == s[1:]) | ~together | (blanks and t[:-1] == UNRECORDED)).all():
            found.append(np.sort(s[np.append(True, ~together)]))
    return found[0] if found and np.array_equal(found[0], found[-1]) else None


def _shows_cut_episodes(state: Ints, target: Ints) -> bool:
    """Whether consecutive lines link up far more often than by chance, and yet not always.

    Such a log is in time order, and its breaks are truncated episodes, which `_by_balance` may
    miss. A log that is grouped by state does not count, since its lines also link up wherever a
    step stays in the same state.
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
    """Counts first states as the times that a state is left less the times that it is entered.

    This works in any order of lines, but misses a start if an episode was truncated in that state.
    So the result is None unless each group (the lines with one episode label) is of one of these
    kinds: it has starts, and no more of them than terminations; it has just one start; or all of
    its lines have the same state. Without labels the log is one group, which may have one start
    more, since it may stop within its last episode.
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
        # A state that is not entered from another must be a first state. If it was not counted as
        # one, the balance has missed some episodes.
        reached = np.append(counts > 0, [True, True])
        reached[target[target != state]] = True
        return counts if reached[state].all() else None
    same = episode[1:] == episode[:-1]
    if (first := _by_order(state, target, same)) is None:
        counts = _by_balance(state, target, np.append(0, np.cumsum(~same)), n_states)
        if counts is not None or (first := _by_order(state, target, same, blanks=True)) is None:
            return counts
    return np.bincount(first, minlength=n_states).astype(np.float64)
