"""The one sparse form in which every table is stored."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from .. import kernels
from ..kernels.arrays import NO_FLOATS, Flags, Floats, Int32s, Ints
from ..kernels.structs import TERMINAL
from .labels import about
from .validation import SUM_TOLERANCE

ROW_ROUNDING = 8 * np.finfo(np.float64).eps  # a stored row sums to 1 within this


def starts(width: Ints | Flags) -> Ints:
    """The offsets at which rows of these widths begin, and the total: a CSR matrix's `indptr`."""
    start = np.zeros(len(width) + 1, np.int64)
    np.add.accumulate(width, out=start[1:], dtype=np.int64)
    return start


def rows_of(start: Ints) -> Ints:
    return np.repeat(np.arange(len(start) - 1), np.diff(start))


def positions(start: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """The offsets of these rows once packed together, and the old indices of their entries."""
    width = start[rows + 1] - start[rows]
    new = starts(width)
    return new, np.arange(new[-1]) + np.repeat(start[rows] - new[:-1], width)


def normalise(start: Ints, p: Floats, total: Floats, available: Flags) -> None:
    """Checks that each available row sums to 1, and makes it do so to rounding, in place."""
    off = np.where(available.ravel(), np.abs(total - 1), 0.0)
    worst = off.max()
    if not worst <= SUM_TOLERANCE:
        at = (~(off <= SUM_TOLERANCE)).argmax()
        remedy = "it must sum to 1"
        if total[at] == 0:
            remedy += ", or be marked as unavailable with available= or a reward of -inf"
        state, action = divmod(at % math.prod(available.shape[-2:]), available.shape[-1])
        raise about(
            ValueError, f"P[{{state}}, {{action}}] sums to {total[at]:.6g}; {remedy}", state, action
        )
    if worst > ROW_ROUNDING:
        p /= np.repeat(np.where(off > ROW_ROUNDING, total, 1.0), np.diff(start))


def _precise_means(start: Ints, p: Floats, reward: Floats, minus: Floats) -> Floats:
    out = np.zeros(len(minus))
    kernels.nearest().precise_means(start, p, reward, 1.0, out, minus, out)
    return out


@dataclass(frozen=True, eq=False)
class Outcomes:
    """A table in compressed sparse rows: row `s * A + a` is the slice `start[row]:start[row + 1]`.

    If the stages differ, their rows follow one another. Outcomes are distinct, have positive
    probability, and are sorted by next state and then reward, so that a model has one stored form,
    and gives the same draws, however it was written down. An unavailable action's row is empty.
    """

    start: Ints
    target: Int32s  # the next state, or TERMINAL
    p: Floats
    mean_reward: Floats  # by row
    reward: Floats  # by outcome; empty if no row's outcomes differ in reward

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @classmethod
    def with_rewards(cls, start: Ints, target: Int32s, p: Floats, reward: Floats) -> Self:
        """From rows that are already sorted, merged and normalised, and each outcome's reward."""
        filled = np.flatnonzero(np.diff(start))
        low, high = (f.reduceat(reward, start[filled]) for f in (np.minimum, np.maximum))
        mean = np.zeros(len(start) - 1)
        if (low == high).all():
            mean[filled] = low
            return cls(start, target, p, mean, NO_FLOATS)
        size = np.empty(len(mean))
        mean = _precise_means(start, p, reward, mean)
        kernels.nearest().row_totals(start, p * abs(reward), size)
        # A mean within rounding error of 0 is set to 0, so that a fair bet does not become a gain.
        mean[abs(mean) <= ROW_ROUNDING * size] = 0
        mean[filled] = np.clip(mean[filled], low, high)  # exact where a row has one reward
        return cls(start, target, p, mean, reward)

    @classmethod
    def from_list(cls, row: Ints, target: Any, p: Floats, reward: Floats, available: Flags) -> Self:
        """From outcomes in any order, with repeats and zeros. The arguments are left untouched."""
        keep = (p > 0) & available.ravel()[row]
        if not keep.all():
            row, target, p, reward = row[keep], target[keep], p[keep], reward[keep]
        key = row * (int(target.max(initial=0)) + 2) + target
        if (key[1:] > key[:-1]).all():
            p, reward = p.copy(), reward.copy()
        else:
            order = np.argsort(key)
            key = key[order]
            repeat = key[1:] == key[:-1]
            tied = np.flatnonzero(np.append(repeat, False) | np.append(False, repeat))
            among = order[tied]
            order[tied] = among[np.lexsort((p[among], reward[among], key[tied]))]
            p, reward = p[order], reward[order]
            if len(tied):
                head = np.flatnonzero(np.append(True, ~repeat | (reward[1:] != reward[:-1])))
                p, reward, order = np.add.reduceat(p, head), reward[head], order[head]
            target = target[order]
            row = row[order] if len(tied) else row  # `bincount` needs no order
        start = starts(np.bincount(row, minlength=available.size))
        total = np.empty(available.size)
        kernels.nearest().row_totals(start, p, total)
        normalise(start, p, total, available)
        return cls.with_rewards(start, target.astype(np.int32), p, reward)

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        varying = any(len(part.reward) for part in parts)
        return cls(
            starts(np.concatenate([np.diff(part.start) for part in parts])),
            np.concatenate([part.target for part in parts]),
            np.concatenate([part.p for part in parts]),
            np.concatenate([part.mean_reward for part in parts]),
            np.concatenate([part.each_reward() for part in parts]) if varying else NO_FLOATS,
        )

    def paying(self, mean_reward: Floats) -> Self:
        """The same transitions, and what is known of them, with one new reward for each row."""
        other = type(self)(self.start, self.target, self.p, mean_reward, NO_FLOATS)
        vars(other).update(widest=self.widest, terminates=self.terminates, orders=self.orders)
        return other

    @cached_property
    def orders(self) -> dict[Any, Any]:
        """Where the solver keeps the order of the states, which suits any rewards."""
        return {}

    def each_reward(self) -> Floats:
        return self.reward if len(self.reward) else np.repeat(self.mean_reward, np.diff(self.start))

    @cached_property
    def widest(self) -> int:
        return int((self.start[1:] - self.start[:-1]).max())

    @cached_property
    def reward_remainder(self) -> Floats:
        """The rounding error of each row's mean reward: the true mean minus the stored one.

        It is empty if no row's outcomes differ in reward, since the means are then exact.
        """
        if not len(self.reward):
            return NO_FLOATS
        return _precise_means(self.start, self.p, self.reward, self.mean_reward)

    @cached_property
    def largest_reward(self) -> float:
        """The largest absolute value of a mean reward."""
        return float(max(self.mean_reward.max(), -self.mean_reward.min()))

    @cached_property
    def terminates(self) -> bool:
        return bool(self.target.min() == TERMINAL)
