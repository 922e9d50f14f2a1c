"""Reading the columns of a log, which may have missing entries, and counting its outcomes."""

from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import kernels
from .._util import checks
from ..kernels.arrays import Floats, Ints
from ..kernels.structs import TERMINAL
from ..models.containers import factorised, is_blank
from ..models.labels import Names, is_numbered
from ..models.outcomes import starts
from ..models.readers.columns import (
    BLANK,
    LARGEST_ACTION,
    numbers_of,
    read_columns,
    require_one_order,
    require_tidy,
)
from ..models.validation import read_available, read_start
from ..sampling.tally import UNRECORDED, Tally
from .first_states import count_first_states

BELOW_ONE = 0.999  # scales a reward's position in [0, 1] to fit the fractional part of `Log.lines`


@dataclass(frozen=True, eq=False)
class Log:
    """The counts of a log, which do not depend on the order of its lines.

    States that never appear share one row of the tally, and actions that never appear share one
    column. So the work grows with the number of lines, and not with the largest id.

    Attributes:
        row, column: The tally's row for each state, and its column for each action.
        extremes: The lowest and the highest reward of each outcome.
        range_is_given: Whether the tally's `reward_range` is the user's, or only the log's own.
        start: By state, the distribution of first states, if it is known.
        episodes: The number of episodes from which `start` was counted; inf if it was given.
        lines: One number for each line. The integer part is its outcome, and the fraction is where
            its reward lies between that outcome's extremes. A fit that was loaded has none.
    """

    tally: Tally
    row: Ints
    column: Ints
    extremes: Floats
    range_is_given: bool
    start: Floats | None
    episodes: float
    names: Names
    lines: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.row.max()) + 1, int(self.column.max()) + 1

    def by_pair(self, table: Any) -> Any:
        """Expands a table with the tally's rows and columns to one of all states and actions."""
        return table[:, self.column][self.row]

    def splits(self, folds: int, repeats: int) -> Iterator[Tally]:
        """For cross-validation, yields the tally with each fold of the lines left out in turn.

        The lines are sorted before they get their random folds, so the log's order has no effect.
        """
        lines, rng, whole = np.sort(self.lines), np.random.default_rng(0), self.tally
        outcome, size, (low, high) = lines.astype(np.int64), len(whole.times), self.extremes
        offset = (lines - outcome) / BELOW_ONE
        for _ in range(repeats):
            cell = outcome * folds + rng.integers(folds, size=len(lines), dtype=np.uint8)
            sums = [
                np.bincount(cell, x, size * folds).reshape(size, folds)
                for x in (None, offset, offset**2)
            ]
            for fold in range(folds):
                times, total, squares = (x.sum(axis=1) - x[:, fold] for x in sums)
                if not len(kept := np.flatnonzero(times)):
                    continue
                mean, square = (x[kept] / times[kept] for x in (total, squares))
                width = (high - low)[kept]
                yield Tally(
                    kept.searchsorted(whole.start), whole.target[kept], times[kept] * 1.0,
                    low[kept] + width * mean, width * np.sqrt(np.maximum(square - mean**2, 0)),
                    whole.reward_range,
                )  # fmt: skip


def _distinct(key: Ints, limit: int) -> tuple[Ints, Ints]:
    """`np.unique` with the inverse, for keys below `limit`. A small limit needs no sorting."""
    if limit > 4 * len(key):
        return np.unique(key, return_inverse=True)
    present = np.zeros(limit, np.bool_)
    present[key] = True
    keys, number = np.flatnonzero(present), np.empty(limit, np.min_scalar_type(len(key)))
    number[keys] = np.arange(len(keys))
    return keys, number.take(key).astype(np.int64)


def _rows(n: int, *met: Ints) -> Ints:
    """Renumbers in order those of n ids that occur in `met`. The rest share the next number."""
    seen = np.zeros(n, np.bool_)
    for each in met:
        seen[each] = True
    return np.where(seen, seen.cumsum() - 1, np.count_nonzero(seen))


def _rewards(outcome: Ints, reward: Floats, times: Ints) -> tuple[Any, ...]:
    """The extremes, mean and standard deviation of each outcome's rewards, and `Log.lines`."""
    extremes = np.tile([np.inf, -np.inf], (len(times), 1))
    sums, lines = np.zeros(extremes.shape, np.int64), np.empty(len(outcome))
    unit = 2.0 ** (62 - int(times.max()).bit_length())
    kernels.nearest().tally_rewards(outcome, reward, unit, extremes, sums, lines)
    (low, high), (mean, square) = extremes.T, sums.T / (unit * times)
    lines *= BELOW_ONE
    lines += outcome
    deviation = (high - low) * np.sqrt(np.maximum(square - mean**2, 0))
    return extremes.T, low + (high - low) * mean, deviation, lines


def _reward_range(extremes: Floats, given: Any) -> tuple[float, float]:
    seen = float(extremes.min()), float(extremes.max())
    if given is None:
        return seen
    low, high = checks.interval("reward_range", given)
    if seen[0] < low or seen[1] > high:
        raise ValueError(
            f"the rewards run from {seen[0]} to {seen[1]}, outside reward_range {given}"
        )
    return low, high


def _ids_from(state: Any) -> int:
    """The size from which sparse integer states are read as labels rather than as indices.

    Below it, unused numbers are just states that the log never visits. Above it, arrays with a row
    for every number would take more memory than the log.
    """
    return max(2**16, 10 * len(state) if isinstance(state, Sized) and np.iterable(state) else 0)


def _episodes(given: Any) -> Any:
    """A number for each line's episode."""
    if (numbers := numbers_of(given)) is not None:
        blank = numbers != numbers
    else:
        labels, numbers = factorised("episode", given)
        blank = np.array([*map(is_blank, labels)], np.bool_)[numbers]
        require_tidy("episode", [x for x in labels if not is_blank(x)], "number the episodes")
    if np.any(blank):
        raise ValueError(f"episode[{np.argmax(blank)}] is blank; label every line, or none")
    return numbers


def _following_states(state: Ints, ended: Any, episode: Any) -> Ints:
    """Takes each next state from the following line. Episodes must be contiguous and in order."""
    if episode is None:
        raise ValueError(
            "there is no next_state, and not every line is terminated; give it, or give episode= "
            "to take it from the following line of the same episode"
        )
    same = episode[1:] == episode[:-1]
    if (same & ended[:-1]).any():
        raise ValueError(
            "an episode goes on after a terminated line; without next_state, each episode needs a "
            "label of its own and its lines in the order of time"
        )
    return np.append(np.where(same, state[1:], BLANK), BLANK)


def _require_links(state: Ints, target: Ints, states: Sequence[Any], has_flags: bool) -> None:
    """Refuses a log whose dead ends, the states that are entered and never left, are ambiguous.

    A dead end may be a goal, the point where the log stops, or a label that is spelt in two ways.
    """
    if (has_flags and is_numbered(states)) or len(entered := target[target >= 0]) < 2:
        return
    dead_ends = entered[np.bincount(state, minlength=len(states))[entered] == 0]
    if len(dead_ends) == len(entered) and not is_numbered(states):
        raise ValueError(
            f"no next_state, such as {states[entered[0]]!r}, is ever a state, such as "
            f"{states[state[0]]!r}; spell them alike, or mark the steps as terminated"
        )
    if len(dead_ends) > 1 and not has_flags:
        raise ValueError(
            f"{states[dead_ends[0]]!r} is a next_state but never a state, which "
            "could mean that episodes end there or that the log does; say which lines end one with "
            "terminated=, or if none does pass terminated=False and a gamma below 1"
        )


def _read_lines(
    given: dict[str, Any], states: Sequence[Any] | None, actions: Sequence[Any] | None
) -> tuple[Ints, Ints, Floats, Ints, Any, Names]:
    """The state, action, reward, target and episode of each line, with episodes kept together."""
    require_one_order(given)
    has_flags, linked = given["terminated"] is not None, ["state", "next_state"]
    (s, following), states = read_columns(
        {name: given[name] for name in linked}, states, _ids_from(given["state"]), np.True_
    )
    (a,), actions = read_columns({"action": given["action"]}, actions, LARGEST_ACTION)
    if not has_flags and (blank := following == BLANK).any():
        raise ValueError(
            f"next_state[{blank.argmax()}] is blank, which could mean that the episode ended or "
            "that the log did; say which with terminated="
        )
    named = {
        "state": s,
        "action": a,
        "reward": checks.finite("reward", given["reward"]),
        "next_state": following,
        "terminated": checks.flags("terminated", given["terminated"] if has_flags else False),
    } | ({} if given["episode"] is None else {"episode": _episodes(given["episode"])})
    columns: list[Any] = checks.columns(named)
    if not len(columns[0]):
        raise ValueError("the log is empty; it needs at least one transition")
    if "episode" in named and (columns[-1][1:] < columns[-1][:-1]).any():
        order = np.argsort(columns[-1], kind="stable")
        columns = [column[order] for column in columns]
    s, a, r, following, ended = columns[:5]
    episode = columns[5] if "episode" in named else None
    if not ended.all() and ((following == BLANK) | ended).all():
        following = _following_states(s, ended, episode)
    target = np.where(ended, TERMINAL, following)
    target[(following == BLANK) & ~ended] = UNRECORDED
    _require_links(s, target, states, has_flags)
    return s, a, r, target, episode, Names(states, actions)


def read_log(
    given: dict[str, Any], states: Sequence[Any] | None, actions: Sequence[Any] | None,
    start: Any, reward_range: Any,
) -> Log:  # fmt: skip
    """`given` holds the columns, under the names of `fit`'s arguments."""
    s, a, r, target, episode, names = _read_lines(given, states, actions)
    n_states, n_actions = read_available(None, *map(len, names)).shape
    base = n_states - UNRECORDED
    if n_states * n_actions * base >= 2**63:
        raise ValueError("states x actions x states exceeds 2**63; number the states without gaps")
    if start is not None:
        begins, episodes = read_start(start, names), np.inf
    elif (first := count_first_states(s, target, episode, n_states)) is not None:
        begins, episodes = first / first.sum(), float(first.sum())
    else:
        begins, episodes = None, 0.0

    key = (s * n_actions + a) * base + target - UNRECORDED
    keys, outcome = _distinct(key, n_states * n_actions * base)
    pair, target = np.divmod(keys, base)
    target += UNRECORDED
    s, a = np.divmod(pair, n_actions)
    row, column = _rows(n_states, s, target[target >= 0]), _rows(n_actions, a)
    width, times = column.max() + 1, np.bincount(outcome)
    extremes, mean, deviation, lines = _rewards(outcome, r, times)
    tally = Tally(
        starts(np.bincount(row[s] * width + column[a], minlength=(row.max() + 1) * width)),
        np.append(row, [UNRECORDED, TERMINAL]).astype(np.int32)[target],
        times.astype(np.float64),
        mean,
        deviation,
        _reward_range(extremes, reward_range),
    )
    return Log(
        tally, row, column, extremes, reward_range is not None, begins, episodes, names, lines
    )
