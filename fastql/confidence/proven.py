"""Bounds on Q* and on a policy's loss that hold with probability 1 - delta.

They hold at every number of samples at once, so a run may stop at any time. docs/proof.md gives the
argument. A `price` is log(1 / a), where a is the probability with which one bound may fail.
"""

import math
from dataclasses import replace

import numpy as np

from ..kernels.arrays import Flags, Floats, Ints
from ..models.criterion import Kind
from ..results import greedy
from .evidence import Bounds, Evidence
from .robust import ROUNDING, RobustBackup, robust_values, unit_of

# The shares of delta: for the backups of V*, for whole distributions, and for mean rewards.
FOR_VALUES, FOR_DISTRIBUTIONS, FOR_REWARDS = 0.8, 0.1, 0.1
NEGLIGIBLE = 1e-8  # of the largest reward; a loss this small needs no finer bound

MOST_WORK = 3e7  # the limit in `advantage_bounds` on outcomes x states, and on states**3 / 30
ROUNDS = 4  # of tightening in `advantage_bounds`


def _log(x: float) -> float:
    """log(x), rounded up at nine decimals so that every machine gets the same bits."""
    return round(math.log(x), 9) + 1e-9


class Proven:
    """One replicate's bounds. `guess` is an estimate of V*, which only saves time."""

    def __init__(self, evidence: Evidence, delta: float, guess: Floats | None = None) -> None:
        tally, self._delta = evidence.tally, delta
        assert tally.reward_range is not None
        self._unit = unit = unit_of(evidence)
        low, high = tally.reward_range
        scaled = replace(
            tally, reward=tally.reward / unit, deviation=tally.deviation / unit,
            reward_range=(low / unit, high / unit),
        )  # fmt: skip
        self._evidence = replace(
            evidence,
            tally=scaled,
            criterion=replace(evidence.criterion, terminal=evidence.final_values / unit),
        )
        shape = evidence.shape
        self._guess = np.zeros(shape[:2]) if guess is None else guess.reshape(shape[:2]) / unit
        self._allowed = np.broadcast_to(np.where(evidence.available, 0.0, -np.inf), shape)
        # A table's pair with one outcome is known exactly, so it needs no share of delta.
        random = np.diff(tally.start) > 1 if tally.complete else evidence.available
        self._random_pairs = max(int(np.count_nonzero(random)), 1)

        claims = 2 * self._random_pairs * (shape[0] // len(evidence.available))
        price = np.full(len(tally.samples), _log(claims / (FOR_VALUES * delta)))
        self._lower, self._upper = (
            robust_values(
                RobustBackup(self._evidence, sign, price, fixed=True),
                self._allowed, self._guess, tally.zero_mean,
            )
            for sign in (-1, 1)
        )  # fmt: skip
        self.bounds = Bounds(self._lower * unit, self._upper * unit)

    def _distribution_price(self) -> Floats:
        """By row, a bound on n KL(frequencies, probabilities) that holds for every n.

        It is the regret of the Krichevsky-Trofimov mixture on the row's outcomes. If the possible
        outcomes are not known in advance, a union bound over the sets of them adds a term.
        """
        tally, n_targets = self._evidence.tally, self._evidence.shape[1] + 1
        k = np.maximum(np.diff(tally.start), 1)
        price = (k - 1) / 2 * np.log(np.maximum(tally.samples, 1)) + np.log(k)
        if not tally.complete:
            price += (k + 1) * math.log(n_targets)
        return (
            np.round(price, 9) + 1e-9 + _log(self._random_pairs / (FOR_DISTRIBUTIONS * self._delta))
        )

    def _mean_reward(self, sign: int) -> Floats:
        evidence = self._evidence
        claims = 2 * self._random_pairs
        price = np.full(len(evidence.tally.samples), _log(claims / (FOR_REWARDS * self._delta)))
        backup, zeros = RobustBackup(evidence, sign, price, fixed=True), np.zeros(evidence.shape[1])
        by_table = [backup(zeros, table) for table in range(len(evidence.available))]
        return np.broadcast_to(by_table, evidence.shape)

    def policy_loss(self, policy: Ints) -> float:
        """A bound on max(V* - V_policy). The policy may have been chosen from these samples."""
        evidence, tally = self._evidence, self._evidence.tally
        chosen = policy.reshape(*evidence.shape[:2], 1) == np.arange(evidence.shape[2])
        nothing, price = np.zeros(len(tally.times)), self._distribution_price()
        moves = replace(tally, reward=nothing, deviation=nothing, reward_range=(0.0, 0.0))
        below = RobustBackup(replace(evidence, tally=moves), -1, price, fixed=False)
        losses = replace(evidence.criterion, terminal=None)  # no loss follows the last stage
        above = RobustBackup(
            replace(evidence, tally=moves, criterion=losses), 1, price, fixed=False
        )
        least_reward, no_loss = self._mean_reward(-1), np.zeros(evidence.shape[:2])

        # The first bound is the upper bound on V* less a lower bound on the policy's values.
        own = np.where(chosen, least_reward, -np.inf)
        earns = greedy(robust_values(below, own, self._guess, tally.zero_mean))[0]
        best = greedy(self._upper)[0]
        loss = best - earns
        if evidence.criterion.kind is Kind.TOTAL or loss.max() < NEGLIGIBLE:
            return max(float(loss.max()), 0.0) * self._unit

        # The second sums, along the policy's path, the most by which another action may beat it.
        rival = greedy(np.where(chosen, -np.inf, self._upper))[0]
        gap = np.maximum(rival - self._lower[chosen].reshape(rival.shape), 0)
        summed = robust_values(above, np.where(chosen, gap[..., None], -np.inf), no_loss, None)
        loss = np.minimum(loss, greedy(summed)[0])

        # The third sums the policy's own advantages, in which errors common to all states cancel.
        if loss.any() and evidence.criterion.kind is Kind.DISCOUNTED:
            rewards = least_reward[0], self._mean_reward(1)[0]
            advantage = advantage_bounds(
                below, above, price, rewards, chosen[0], (earns[0], best[0])
            )
            if advantage is not None:
                summed = robust_values(above, advantage[None], no_loss, None)
                loss = np.minimum(loss, greedy(summed)[0])
        return max(float(loss.max()), 0.0) * self._unit


def advantage_bounds(
    below: RobustBackup,
    above: RobustBackup,
    price: Floats,
    reward: tuple[Floats, Floats],
    chosen: Flags,
    value: tuple[Floats, Floats],
) -> Floats | None:
    """Upper bounds on Q_policy - V_policy as (S, A), or None if the model is too large.

    Most of the error in a policy's values is shared by neighbouring states, and so cancels in an
    advantage. Showing that takes the dense inverse of I - gamma P, so this serves small models
    only.

    `reward` and `value` are lower and upper bounds on the mean rewards and on V_policy. The backups
    carry no rewards, and hold for every V at once, at the given `price`.
    """
    from scipy import sparse

    evidence = above.evidence
    tally, gamma, (n_states, n_actions) = evidence.tally, evidence.criterion.gamma, chosen.shape
    if max(len(tally.times) * n_states, n_states**3 / 30) > MOST_WORK:
        return None
    has, own = evidence.available.ravel(), np.flatnonzero(chosen)
    own_by_row = np.repeat(own, n_actions)
    least, most = (np.where(has, bound.ravel(), 0.0) for bound in reward)
    r = (least + most) / 2

    # The policy's values in the counted model, which differ from the true ones by visits @ noise.
    # Row 0 of `visits`, like column 0 of P, stands for the end of an episode.
    entries = gamma * tally.frequency, tally.target + 1, tally.start
    P = sparse.csr_array(entries, shape=(len(has), n_states + 1))
    visits = np.zeros((n_states + 1, n_states))
    visits[1:] = np.linalg.inv(np.eye(n_states) - P[own].toarray()[:, 1:])
    v = visits @ r[own]
    future, onward = P @ v, P @ visits
    highest, lowest = (np.where(has, backup(v[1:]).ravel(), 0.0) for backup in (above, below))
    noise_at_v = (most - r) + np.maximum(highest - future, future - lowest)

    # The noise at the true values is larger by the probabilities' error times the values' error.
    radius = price / np.maximum(tally.samples, 1)
    # Pinsker's inequality turns this bound on the KL divergence into one on total variation.
    moved = (np.minimum(np.sqrt(radius / 2), 1) + 16 * ROUNDING) * (np.diff(tally.start) > 1)
    unseen = 0 if tally.complete else np.minimum(radius, 1)
    span = max((value[1] - v[1:]).max(), 0) + max((v[1:] - value[0]).max(), 0)
    filled = np.flatnonzero(has)
    apart = abs(visits[tally.target + 1] - visits[tally.target[tally.start[tally.row]] + 1])
    local = np.full(len(has), span)
    for _ in range(ROUNDS):
        noise = noise_at_v + gamma * (moved * local + unseen * span)
        distance = apart @ noise[own]
        # Distances are from a row's first outcome, so by the triangle inequality any two of its
        # outcomes differ by at most twice the largest distance.
        width = np.diff(tally.start)[filled]
        spans = np.maximum.reduceat(distance, tally.start[filled]) * np.minimum(width - 1, 2)
        local[filled] = np.minimum(local[filled], spans)

    q = r + future
    doubt = noise + noise[own_by_row] + abs(onward - onward[own_by_row]) @ noise[own]
    rounding = 1e-12 * evidence.criterion.effective_horizon * abs(v).max()
    advantage = np.where(has, q - q[own_by_row] + doubt + rounding, -np.inf)
    advantage[own] = 0
    return advantage.reshape(chosen.shape)
