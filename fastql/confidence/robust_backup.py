"""The most, or the least, that the samples allow each pair's backup to be."""

from functools import partial
from typing import Any

import numpy as np

from ..exact.optimum import power_of_two_below
from ..kernels.arrays import NO_INTS, Floats
from ..kernels.structs import TERMINAL, Bets, Rows
from ..models.outcomes import starts
from ..sampling.tally import UNRECORDED, Tally
from .evidence import Evidence

# Bets are powers of two, in units of 1 / (the largest reward). The usual 30 share five sixths of
# the risk equally, and each further one gets three quarters of its neighbour's share.
EXPONENTS = np.arange(-70, 61)
SHARES = 0.75 ** np.maximum(np.maximum(-20 - EXPONENTS, EXPONENTS - 9), 0) / 36
SIZES = np.ldexp(1.0, EXPONENTS)
SURCHARGES = np.round(-np.log(SHARES), 6) + 1e-6  # rounded, so that every machine has the same
# A table's probabilities are rounded when it is sampled, by at most this for each of 16 outcomes.
ROUNDING = 2.0**-32
LARGEST_GAIN = 12.2  # of one bet on one sample: exp(2.5)


def unit_of(evidence: Evidence) -> float:
    """The power of two in which rewards are measured. It may not depend on the samples."""
    assert evidence.tally.reward_range is not None
    return power_of_two_below(
        abs(np.append(evidence.tally.reward_range, evidence.final_values)).max()
    )


class RobustBackup:
    """From above if `sign` is 1, and from below if it is -1. Values are in the tally's units.

    Args:
        price: By row, log(1 / the risk) that its bound may take.
        fixed: Whether each bound is needed at one fixed V only. The risk is then shared among the
            sizes of bet. Otherwise `price` must cover every distribution at once.
    """

    def __init__(self, evidence: Evidence, sign: int, price: Floats, fixed: bool) -> None:
        self.evidence, self.sign, tally = evidence, sign, evidence.tally
        assert tally.reward_range is not None
        self.start, self.target, self._p, self._reward = self._outcomes(tally)
        self.extreme_reward = tally.reward_range[sign > 0]
        self.reward_size = max(map(abs, tally.reward_range))
        self.widest = int((self.start[1:] - self.start[:-1]).max())
        if tally.complete:
            width = np.minimum(np.diff(tally.start), 16)
            price = price + tally.samples * width * ROUNDING * LARGEST_GAIN
        self._bets = Bets(float(sign), tally.samples, price, SIZES, SURCHARGES * fixed)
        self._level = np.full(len(price), len(SIZES) - 1)
        self.weight = np.empty(len(self._p))

    def _outcomes(self, tally: Tally) -> tuple[Any, ...]:
        """Outcomes that each have one reward: `start`, and their targets, frequencies and rewards.

        Rewards that vary become the two values, with their mean and variance, that are worst for a
        bet. Unless the tally is complete, each row ends with an outcome that was never seen.
        """
        if tally.complete:
            return tally.start, tally.target, tally.frequency, tally.reward
        assert tally.reward_range is not None
        extreme = tally.reward_range[self.sign > 0]
        copies = 1 + (varies := (tally.deviation > 0) & (tally.reward != extreme))
        unseen: Any = self.evidence.available.ravel()
        start = starts(np.diff(starts(copies)[tally.start]) + unseen)
        at = starts(copies)[:-1] + starts(unseen)[tally.row]
        target = np.full(start[-1], TERMINAL, np.int32)
        p, reward = np.zeros(start[-1]), np.full(start[-1], extreme)
        target[at], p[at], reward[at] = tally.target, tally.frequency, tally.reward
        at, deviation = at[varies], tally.deviation[varies]
        ratio = deviation / (extreme - reward[at])
        target[at + 1], p[at + 1] = target[at], p[at] * ratio**2 / (1 + ratio**2)
        p[at] /= 1 + ratio**2
        reward[at] -= deviation * ratio
        # These outcomes may lead anywhere, so each backup points them at the extreme value.
        self._unseen = np.append(start[1:][unseen] - 1, np.flatnonzero(target == UNRECORDED))
        return start, target, p, reward

    def __call__(self, v: Floats, stage: int = 0, free: bool = True) -> Floats:
        """The bounds on one stage's backups of v, as (S, A). Their slopes are left in `weight`."""
        evidence, values = self.evidence, np.append(0.0, v)
        if not evidence.tally.complete:
            self.target[self._unseen] = (self.sign * values).argmax() + TERMINAL
        rows = Rows(
            NO_INTS, self.start, self.target, self._p, self._reward, evidence.criterion.gamma, -1
        )
        own, q = evidence.rows_of_stage(stage), np.empty(len(self._level))
        kernel = partial(
            evidence.kernels.optimistic_backup,
            rows,
            self._bets,
            values,
            free,
            self._level,
            q,
            self.weight,
        )
        work = 50 * (self.start[own.stop] - self.start[own.start])
        evidence.team.split(
            own.stop - own.start, work, lambda lo, hi: kernel(own.start + lo, own.start + hi)
        )
        return q[own].reshape(evidence.shape[1:])
