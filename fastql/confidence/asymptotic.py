"""Bounds from the central limit theorem, which need no range for the rewards.

The counted model is solved again many times, each time with noise like that of sampling added to
its backups, as in a parametric bootstrap. Unlike a formula for the variance, this captures the
upward bias that noise gives to a maximum over actions.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any

import numpy as np

from ..exact.errors import SolveError
from ..exact.graph import Graph
from ..exact.optimum import in_ordinary_units, optimum
from ..kernels.arrays import Floats, Ints
from ..models.criterion import Kind
from ..results import greedy
from .evidence import Bounds, Evidence, solver_method

TRIALS = 99
TIED_WITHIN = 2  # standard errors
# A run stops when its bound first dips below the tolerance, and errors are skewed at first. This
# margin keeps the coverage of such runs near the nominal one.
MARGIN = 1.15


def _quantile(found: Floats, delta: float) -> float:
    """Estimates the 1 - delta quantile of the trials' largest errors, and widens it by MARGIN.

    A delta above 0.05 counts as 0.05. For the largest of any number of normal errors, the 95% point
    is about 1.9 standard deviations above the mean, and so few trials estimate those two better
    than the quantile itself. For a smaller delta it is scaled like a single normal error's
    quantile, which grows the fastest.
    """
    scale = NormalDist().inv_cdf(min(delta, 0.05) / 2) / NormalDist().inv_cdf(0.025)
    unit = abs(found).max() or 1.0
    usual = found.mean() + 1.9 * (found / unit).std() * unit
    return float(MARGIN * scale * max(usual, np.quantile(found, 0.93)))


class Asymptotic:
    """One replicate's bounds, around `q`, the optimum of its counted model."""

    def __init__(self, evidence: Evidence, delta: float, q: Floats, seed: int) -> None:
        self._evidence, self._delta, self._seed = evidence, delta, seed
        self._q = q = q.reshape(evidence.shape)
        self._has = has = q > -np.inf
        v, best = greedy(q)
        self._v = v
        horizon = evidence.criterion.kind is Kind.HORIZON
        following = np.vstack([v[1:], evidence.final_values]) if horizon else v
        self._future = evidence.criterion.gamma * np.column_stack([following, np.zeros(len(v))])

        # Noise makes tied actions look different, and biases their maximum upwards. Exact ties are
        # the worst case, so the trials raise each action towards the best by `_lift`: its gap, up
        # to TIED_WITHIN standard errors.
        tally = evidence.tally
        self._floor, error = np.empty((2, *q.shape))
        for stage in range(len(q)):
            y, own = tally.reward + self._future[stage, tally.target], evidence.rows_of_stage(stage)
            n = np.maximum(tally.samples, 1)
            self._floor[stage].flat = (self._unseen_size(y, stage) / n)[own]
            error[stage].flat = (tally.spread_of(y) / np.sqrt(n))[own]
        error = np.hypot(error, self._floor)
        best_error = np.take_along_axis(error, best[..., None], axis=2)
        gap = np.where(has, v[..., None] - q, 0.0)
        self._lift = np.minimum(gap, TIED_WITHIN * np.hypot(error, best_error))
        self._noisy, self._aim = has.copy(), float(error.max()) / 100
        if evidence.criterion.kind is Kind.TOTAL:
            self._spare_loops(gap)

    def _unseen_size(self, y: Floats, stage: int) -> Any:
        """By row, the range of its backup. The noise allows for one extra sample this far out.

        Without that, a rare outcome that has not yet been seen would be treated as impossible.
        """
        tally = self._evidence.tally
        if tally.complete:
            size, filled = np.zeros(len(tally.samples)), np.flatnonzero(np.diff(tally.start))
            high, low = (f.reduceat(y, tally.start[filled]) for f in (np.maximum, np.minimum))
            size[filled] = high - low
            return size
        rewards = tally.reward_range or (
            tally.reward - tally.deviation,
            tally.reward + tally.deviation,
        )
        return np.ptp(rewards) + np.ptp(self._future[stage])

    def _spare_loops(self, gap: Floats) -> None:
        """Gives loops of tied actions no lift or noise, which would add up without a discount."""
        tied = (self._has & (gap <= self._lift + 1e-9 * abs(self._v).max())).ravel()
        inside = Graph(self._counted.rows).end_components(tied)[0].reshape(gap.shape)
        self._lift[inside], self._noisy[inside] = 0, False

    @cached_property
    def _counted(self) -> Any:
        evidence = self._evidence
        counted = evidence.counted()
        if evidence.criterion.kind is Kind.TOTAL:
            counted.rows.reward[evidence.fair_loops()] = 0
        return counted

    def _noises(self) -> Iterator[Floats]:
        """Yields each trial's noise, by stage and pair. Stages that share samples share noise."""
        evidence, tally = self._evidence, self._evidence.tally
        rng, n = np.random.default_rng(self._seed), np.maximum(tally.samples, 1)
        scale = np.sqrt(tally.frequency / n[tally.row])
        varies = np.flatnonzero(tally.deviation)
        for _ in range(TRIALS if self._aim else 1):  # without noise, the trials are all the same
            shift = scale * rng.standard_normal(len(scale))
            shift -= tally.frequency * tally.by_row(shift)[tally.row]
            rewards = shift * tally.reward
            rewards[varies] += (scale * tally.deviation)[varies] * rng.standard_normal(len(varies))
            noise, unseen = np.empty(evidence.shape), rng.standard_normal(len(n))
            for stage in range(len(noise)):
                own, outcomes = evidence.rows_of_stage(stage), evidence.outcomes_of_stage(stage)
                future = self._future[stage, tally.target[outcomes]]
                noise[stage] = evidence.by_pair(stage, rewards[outcomes] + shift[outcomes] * future)
                noise[stage] += self._floor[stage] * unseen[own].reshape(noise.shape[1:])
            yield noise * self._noisy

    def _change(self, added: Floats) -> Floats:
        """How the optimal Q-table moves when these rewards are added; -inf rules a pair out."""
        evidence, tally = self._evidence, self._evidence.tally
        gamma, q = evidence.criterion.gamma, np.where(self._has, self._q, 0.0)
        if evidence.criterion.kind is Kind.TOTAL:
            reward = self._counted.rows.reward + added.ravel()
            found = in_ordinary_units(optimum, self._counted.with_reward(reward), self._aim)
            return found.q.reshape(q.shape) - q
        # With advantages as rewards, the values are the changes themselves.
        advantage = self._q - self._v[..., None] + added
        if evidence.criterion.kind is Kind.DISCOUNTED:
            solver = partial(optimum, method=solver_method(evidence.criterion))
            found = in_ordinary_units(
                solver, self._counted.with_reward(advantage.ravel()), self._aim
            )
            return found.q.reshape(q.shape) + self._v[..., None] - q
        later = np.zeros(q.shape[1] + 1)
        for stage in reversed(range(len(q))):
            outcomes = evidence.outcomes_of_stage(stage)
            weighted = tally.frequency[outcomes] * later[tally.target[outcomes]]
            advantage[stage] += gamma * evidence.by_pair(stage, weighted)
            later[:-1] = advantage[stage].max(axis=1)
        return advantage + self._v[..., None] - q

    @cached_property
    def bounds(self) -> Bounds:
        radius = np.zeros(self._q.shape)
        if self._aim and not self._noisy.any():  # all noise is in loops, where it adds up for ever
            radius[self._has] = np.inf
        elif self._aim:
            try:
                errors = np.array(
                    [
                        abs(self._change(self._lift + x) - self._lift)[self._has]
                        for x in self._noises()
                    ]
                )
            except SolveError:
                radius[self._has] = np.inf
            else:
                # Each pair's radius goes with the square root of its mean error. Pairs that vary
                # less get narrower bounds, but full proportion would make the widest ones wider.
                shape = np.sqrt(errors.mean(axis=0) / errors.max()) + 1e-9
                radius[self._has] = shape * _quantile((errors / shape).max(axis=1), self._delta)
        radius += 1e-8 * abs(self._v).max()
        return Bounds(
            self._q - radius, np.where(self._has, self._q, 0) + np.where(self._has, radius, -np.inf)
        )

    def policy_loss(self, policy: Ints) -> float:
        """A bound on max(V* - V_policy)."""
        chosen = policy.reshape(*self._v.shape, 1) == np.arange(self._q.shape[2])
        q, losses = np.where(self._has, self._q, 0.0), []
        for noise in self._noises():
            # The policy's rivals are lifted, and its own actions are not.
            added = np.where(chosen, 0.0, self._lift) + noise
            try:
                best, own = (self._change(x) + q for x in (added, np.where(chosen, added, -np.inf)))
            except SolveError:
                return np.inf
            losses.append(float((greedy(best)[0] - greedy(own)[0]).max()))
        return max(_quantile(np.array(losses), self._delta), 0.0)
