"""Reading the columns of a log, gaps included, and counting them."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._util import checks
from ..kernels.arrays import Flags, Floats, Ints
from ..kernels.structs import TERMINAL
from ..models.containers import is_blank
from ..models.labels import Names, is_numbered
from ..models.model import read_available, read_start
from ..models.outcomes import starts
from ..models.readers.columns import BLANK, LARGEST_ACTION, read_columns
from ..sampling.tally import UNRECORDED, Tally

IN_ORDER = 0.9  # the share of rows that must lead on to the next, for a log to be in order


@dataclass(frozen=True, eq=False)
class Log:
    """The distinct outcomes, sorted, and for each line of the log which one it was."""

    shape: tuple[int, int]
    pair: Ints  # by outcome
    target: Ints
    outcome: Ints  # by line
    reward: Floats
    reward_range: tuple[float, float]
    start: Floats
    episodes: float  # how many the start was counted from; inf if it was given
    names: Names

    def tally(self, lines: Flags | slice = slice(None)) -> Tally:
        """The counts of these lines."""
        outcome, reward, size = self.outcome[lines], self.reward[lines], len(self.pair)
        times = np.bincount(outcome, minlength=size).astype(np.float64)
        # Measuring from one of an outcome's own rewards keeps the mean of equal rewards exact.
        base, unit = np.zeros(size), max(map(abs, self.reward_range)) or 1.0
        base[outcome] = reward
        offset, seen = (reward - base[outcome]) / unit, np.flatnonzero(times)
        mean = square = np.zeros(len(seen))
        if offset.any():
            mean, square = (
                np.bincount(outcome, x)[seen] / times[seen] for x in (offset, offset**2)
            )
        return Tally(
            starts(np.bincount(self.pair[seen], minlength=self.shape[0] * self.shape[1])),
            self.target[seen].astype(np.int32),
            times[seen],
            base[seen] + unit * mean,
            unit * np.sqrt(np.maximum(square - mean**2, 0)),
            self.reward_range,
        )


def _unbalanced_states(state: Ints, target: Ints, episode: Ints, n_states: int) -> Floats:
    """In any order, an episode begins in the state that it leaves more often than it enters."""
    keys, which = np.unique(episode * n_states + state, return_inverse=True)
    entered = (episode * n_states + target)[target >= 0]
    at = np.minimum(keys.searchsorted(entered), len(keys) - 1)
    surplus = np.bincount(which) - np.bincount(at[keys[at] == entered], minlength=len(keys))
    owner, visited = np.divmod(keys, n_states)
    # One that was cut short where it began has none, so each of its states is as likely as it is
    # in the other episodes.
    usual = np.bincount(visited, surplus > 0, n_states)[visited] + 1e-9
    chance = np.where(np.bincount(owner, surplus > 0)[owner] > 0, surplus > 0, 1) * usual
    return np.asarray(
        np.bincount(visited, chance / np.bincount(owner, chance)[owner], n_states), float
    )


def _episodes(given: ArrayLike) -> Any:
    labels = np.asarray(given)
    blank = (
        np.vectorize(is_blank, otypes=[np.bool_])(labels)
        if labels.dtype.kind == "O"
        else labels != labels
    )
    if np.any(blank):
        raise ValueError(f"episode[{np.argmax(blank)}] is blank; label every line, or none")
    return labels.astype(str) if labels.dtype.kind == "O" else labels


def _first_states(state: Ints, target: Ints, episode: Any, n_states: int) -> Floats:
    """How often each state began an episode, as far as the log shows."""
    goes_on = target[:-1] >= 0
    if episode is not None:
        order = np.argsort(episode, kind="stable")
        state, target, episode = state[order], target[order], episode[order]
        goes_on = (target[:-1] >= 0) & (same := episode[1:] == episode[:-1])
    follows = target[:-1] == state[1:]
    if np.count_nonzero(follows & goes_on) >= IN_ORDER * np.count_nonzero(goes_on):
        first = state[np.append(True, ~(follows if episode is None else same))]
        return np.bincount(first, minlength=n_states).astype(np.float64)
    if episode is not None:
        return _unbalanced_states(state, target, np.append(0, np.cumsum(~same)), n_states)
    # In any order, a state that is left more often than it is entered has begun episodes.
    left = np.bincount(state, minlength=n_states)
    surplus = left - np.bincount(target[target >= 0], minlength=n_states)
    begun = np.maximum(surplus, 0)
    whole_episodes = begun.sum() and -np.minimum(surplus, 0).sum() <= begun.sum() / 20
    return np.asarray(begun if whole_episodes else left, np.float64)


def _distinct(key: Ints, limit: int) -> tuple[Ints, Ints]:
    """The distinct keys in order, and which of them each is. Marking them beats sorting them."""
    if limit > 4 * len(key):
        return np.unique(key, return_inverse=True)
    present = np.zeros(limit, np.bool_)
    present[key] = True
    return np.flatnonzero(present), present.cumsum()[key] - 1


def _reward_range(reward: Floats, given: Any) -> tuple[float, float]:
    seen = float(reward.min()), float(reward.max())
    if given is None:
        return seen
    low, high = checks.interval("reward_range", given)
    if seen[0] < low or seen[1] > high:
        raise ValueError(
            f"the rewards run from {seen[0]} to {seen[1]}, outside reward_range {given}"
        )
    return low, high


def _ids_from(state: Any) -> int:
    """Gaps below this are states that the log lacks. Rows for more would cost more than the log."""
    return max(2**16, 10 * len(state) if isinstance(state, Sized) and np.iterable(state) else 0)


def _require_links(state: Ints, target: Ints, states: Sequence[Any]) -> None:
    """Labels that are spelt in two ways would make every step lead to a state with no data."""
    entered = target[target >= 0]
    if len(entered) > 1 and not np.bincount(state, minlength=len(states))[entered].any():
        raise ValueError(
            f"no next_state, such as {states[entered[0]]!r}, is ever a state, such as "
            f"{states[state[0]]!r}; spell them alike, or mark the steps as terminated"
        )


def read_log(
    state: ArrayLike, action: ArrayLike, reward: ArrayLike, next_state: ArrayLike,
    terminated: ArrayLike | None, episode: ArrayLike | None, states: Sequence[Any] | None,
    actions: Sequence[Any] | None, start: Any, reward_range: Any,
) -> Log:  # fmt: skip
    (s, following), states = read_columns(
        {"state": state, "next_state": next_state}, states, _ids_from(state), np.True_
    )
    (a,), actions = read_columns({"action": action}, actions, LARGEST_ACTION)
    blank = following == BLANK
    if terminated is None and blank.any():
        raise ValueError(
            f"next_state[{blank.argmax()}] is blank, which could mean that the episode ended or "
            "that the log did; say which with terminated="
        )
    columns = {
        "state": s,
        "action": a,
        "reward": checks.finite("reward", reward),
        "next_state": following,
        "terminated": checks.flags("terminated", False if terminated is None else terminated),
    } | ({} if episode is None else {"episode": _episodes(episode)})
    s, a, r, following, ended, *labels = checks.columns(columns)
    if not len(s):
        raise ValueError("the log is empty; it needs at least one transition")
    shape = read_available(None, len(states), len(actions)).shape
    target = np.where(ended, TERMINAL, np.where(blank, UNRECORDED, following))
    if not is_numbered(states):
        _require_links(s, target, states)
    base = shape[0] - UNRECORDED
    if shape[0] * shape[1] * base >= 2**63:
        raise ValueError("states x actions x states exceeds 2**63; number the states without gaps")
    key = (s * shape[1] + a) * base + (target - UNRECORDED)
    keys, outcome = _distinct(key, shape[0] * shape[1] * base)
    if start is None:
        first = _first_states(s, target, labels[0] if labels else None, shape[0])
        begins, episodes = first / first.sum(), float(first.sum())
    else:
        begins, episodes = read_start(start, Names(states, actions)), np.inf
    limits = _reward_range(r, reward_range)
    return Log(
        shape,
        keys // base,
        keys % base + UNRECORDED,
        outcome,
        r.copy(),
        limits,
        begins,
        episodes,
        Names(states, actions),
    )
