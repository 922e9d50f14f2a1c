"""Upper or lower confidence bounds on each pair's backup, and from those on the optimal values.

`RobustBackup` bounds the mean of a backup by betting against it. `robust_values` looks for the
fixed point of those bounds by Newton's method: each is replaced by its tangent, which makes an
ordinary MDP. That need not converge, since the proof is one last backup; see docs/proof.md.
"""

from functools import partial
from typing import Any

import numpy as np

from ..exact.bellman import EPS
from ..exact.errors import SolveError
from ..exact.graph import Graph
from ..exact.optimum import optimum, power_of_two_below
from ..kernels.arrays import NO_INTS, Flags, Floats
from ..kernels.structs import TERMINAL, Bets, Rows
from ..models.criterion import Kind
from ..models.outcomes import starts
from ..results import greedy
from ..sampling.tally import UNRECORDED, Tally
from .evidence import Evidence, solver_method

# Bet sizes are powers of two, in units of 1 / (the largest reward). They share a bound's risk, its
# probability of failing. The 30 usual sizes get 1/36 each, and the shares beyond them shrink by a
# factor of 3/4 at each step.
EXPONENTS = np.arange(-70, 61)
SHARES = 0.75 ** np.maximum(np.maximum(-20 - EXPONENTS, EXPONENTS - 9), 0) / 36
SIZES = np.ldexp(1.0, EXPONENTS)
SURCHARGES = np.round(-np.log(SHARES), 6) + 1e-6  # rounded up, for the same bits on every machine
# A table's probabilities are rounded when it is sampled, by at most this for each of 16 outcomes.
ROUNDING = 2.0**-32
LARGEST_GAIN = 12.2  # above exp(2.5), the most by which one sample multiplies a bet's wealth

MOST_STEPS = 30  # of Newton's method
PATIENCE = 4  # steps without progress, which happens only while the bounds are nearly trivial
FREE_STEPS = 3  # in these a row may choose any bet; later its bet may only shrink, so as to settle
CLOSE_ENOUGH = 0.005  # of the bound's distance from the first guess
MARGIN = 1e-9  # relative to the values; added to each step so that the inequalities are strict


def unit_of(evidence: Evidence) -> float:
    """The power of two in which rewards are measured. It may not depend on the samples."""
    assert evidence.tally.reward_range is not None
    return power_of_two_below(
        abs(np.append(evidence.tally.reward_range, evidence.final_values)).max()
    )


class RobustBackup:
    """Confidence bounds on each pair's backup: upper ones if `sign` is 1, and lower if it is -1.

    Values are in the same units as the tally's rewards.

    Args:
        price: By row, log(1 / the probability with which its bound may fail).
        fixed: Whether each bound is needed at one fixed V only. That probability is then shared
            among the sizes of bet. Otherwise `price` must be high enough to hold for every V at
            once.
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
        """The tally as outcomes with one reward each: `start`, targets, frequencies and rewards.

        An outcome whose rewards vary is split in two, with the same mean and variance and one
        reward at the end of the range, which is the worst case for a bet. Unless the tally is
        complete, each row ends with an extra outcome of frequency 0, which stands for any that was
        never seen.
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
        """The bounds on one stage's backups of v, as (S, A).

        Their derivatives in each outcome's value are left in `weight`. Unless `free`, a row's bet
        may be no larger than it was in the last call.
        """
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


def _rounding(backup: RobustBackup, v: Floats) -> float:
    """A bound on what float64 adds to one backup."""
    return float(4 * EPS * (backup.widest + 8) * (abs(v).max() + backup.reward_size))


def _by_stage(backup: RobustBackup, extra: Floats) -> Floats:
    q, v = np.empty(backup.evidence.shape), backup.evidence.final_values
    for stage in reversed(range(len(q))):
        q[stage] = backup(v, stage) + extra[stage] + backup.sign * _rounding(backup, v)
        v = q[stage].max(axis=1)
    return q


def _discounted(backup: RobustBackup, extra: Floats, guess: Floats) -> Floats:
    evidence, sign = backup.evidence, backup.sign
    gamma, horizon = evidence.criterion.gamma, evidence.criterion.effective_horizon
    # No value can exceed that of earning the extreme reward for ever, or once if it is a loss. For
    # lower bounds the same holds with the signs reversed.
    allowed = extra > -np.inf
    reward = sign * backup.extreme_reward + (sign * extra[allowed]).max()
    limit = max(reward * horizon, reward) + _rounding(backup, guess) * horizon
    best, v = np.full(np.count_nonzero(allowed), limit), guess
    least, idle = np.inf, 0
    for step in range(MOST_STEPS):
        q = backup(v, free=step < FREE_STEPS) + extra
        change, noise = greedy(q)[0] - v, _rounding(backup, v)
        shortfall = gamma * horizon * max((sign * change).max(), 0) + horizon * noise
        best = np.minimum(best, sign * q[allowed] + shortfall)
        size = abs(change).max()
        goal = CLOSE_ENOUGH * abs(v - guess).max() + 4 * horizon * noise
        least, idle = min(least, size), 0 if size < 0.7 * least else idle + 1
        if horizon * size <= goal or idle == PATIENCE:
            break
        advantage = (q - v[:, None]).ravel()
        tangent = evidence.bellman(backup.start, backup.target, backup.weight, advantage)
        aim = max(goal / 8, 1e-3 * size)
        found = optimum(tangent, aim, solver_method(evidence.criterion))
        v = sign * np.minimum(sign * (v + found.v), limit)
    q = np.full(extra.shape, -np.inf)
    q[allowed] = sign * best
    return q


def _total(backup: RobustBackup, extra: Floats, guess: Floats, free_rows: Flags | None) -> Floats:
    """The bound for gamma = 1. V is an upper bound if its backup is strictly lower in every state.

    Lower bounds are the reverse. No V meets a strict inequality on a loop of zero reward, so each
    such loop of a table counts as a single state.
    """
    evidence, sign, tally = backup.evidence, backup.sign, backup.evidence.tally
    n_states, allowed = len(guess), extra > -np.inf
    inside, region = np.zeros(extra.size, np.bool_), np.arange(n_states, dtype=np.int32)
    if free_rows is not None:
        even = 1 / np.diff(tally.start)[tally.row]
        support = evidence.bellman(tally.start, tally.target, even, extra.ravel())
        inside, region = Graph(support.rows).end_components(free_rows & allowed.ravel())
    may_rest = inside.reshape(extra.shape).any(axis=1)

    def best_in_region(values: Floats) -> Floats:
        best = np.full(n_states, -np.inf)
        np.maximum.at(best, region, values)
        return best[region]

    v = guess
    for step in range(MOST_STEPS):
        margin, v = MARGIN * (abs(v).max() + 1), best_in_region(v)
        v = np.where(may_rest & (v < margin / 4), 0.0, v)
        q = backup(v, free=step < FREE_STEPS) + extra
        leaving = best_in_region(np.where(inside.reshape(q.shape), -np.inf, q).max(axis=1))
        proven = sign * (v - leaving) > _rounding(backup, v)
        if step and (proven | (may_rest & (v == 0) & (sign < 0))).all():
            return q + sign * _rounding(backup, v)
        weight = (
            backup.weight if free_rows is None else np.where(inside[tally.row], even, backup.weight)
        )
        expected = np.empty(q.size)
        evidence.kernels.row_totals(
            backup.start, weight * np.append(v, 0.0)[backup.target], expected
        )
        reward = np.where(inside, 0.0, q.ravel() - expected + sign * margin)
        try:
            found = optimum(evidence.bellman(backup.start, backup.target, weight, reward), margin)
        except SolveError:
            break
        v = found.v
    # The search failed, so the bound is infinite, or 0 if no reward lies on this side of 0.
    one_sided = sign * backup.extreme_reward <= 0 and (sign * extra[allowed] <= 0).all()
    return np.where(allowed, 0.0 if one_sided else sign * np.inf, -np.inf)


def robust_values(
    backup: RobustBackup, extra: Floats, guess: Floats, free_rows: Flags | None
) -> Floats:
    """A bound on the optimal Q-table, as (stages, S, A).

    Args:
        extra: A known reward for each stage and pair, on top of those in the tally. Pairs that may
            not be used have -inf.
        guess: Values to start from, (stages, S).
        free_rows: The rows whose mean reward is known to be 0, if the tally is complete.
    """
    match backup.evidence.criterion.kind:
        case Kind.HORIZON:
            return _by_stage(backup, extra)
        case Kind.DISCOUNTED:
            return _discounted(backup, extra[0], guess[0])[None]
        case _:
            return _total(backup, extra[0], guess[0], free_rows)[None]
