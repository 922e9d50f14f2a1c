"""What a policy earns, judged from a log.

The estimate is the policy's value on the counted model. A policy that was chosen from the log
favours pairs that were lucky. That selection bias, called luck here, is measured by
cross-validation and subtracted. The interval allows for the noise in the backups, in the first
states and in that correction; for an outcome too rare to have been seen; and for any plausible
value wherever the policy leaves the data.
"""

import math
from functools import cached_property
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from .._util.threads import Team
from ..exact.equations import Equations
from ..exact.errors import SolveError
from ..exact.graph import Graph
from ..kernels.arrays import Floats, Ints
from ..kernels.structs import TERMINAL, Rows
from ..models.criterion import Kind
from ..results import Solution
from .log import Log
from .logged_model import Backups, LoggedModel

FOLDS = 5
# These three were set by measuring coverage, as bench/logs.py does.
CHOICE_NOISE = 1.7  # scales the noise in the folds' changes of policy to the correction's own
CORRECTION_DOUBT = 0.12  # a further standard error of the correction, as a share of its size
SHARED_SURPRISE = 0.4  # every pair is allowed a residual of this share of the log's largest


class Value(NamedTuple):
    """The expected return from the start, and a confidence interval for it."""

    estimate: float
    low: float
    high: float


def norm(x: Floats) -> float:
    """The Euclidean norm, free of overflow."""
    return float(np.hypot.reduce(x))


class Followed:
    """A policy on a logged model. Where it leaves the data, a typical value is assumed.

    Attributes:
        uses: The discounted number of times that each pair is taken.
        off_log: The discounted chance that the policy comes to a pair or a loop with no data.
    """

    def __init__(self, model: LoggedModel, weights: Floats, start: Floats) -> None:
        from scipy import sparse

        self.model, self.start = model, start
        logged = weights * (model.visits > 0)
        pairs = np.flatnonzero(logged)
        entries = logged.flat[pairs], (pairs // model.shape[1], pairs)
        choice = sparse.csr_array(entries, shape=(model.shape[0], logged.size))
        P, reward = choice @ model.P, choice @ model.tally.mean_reward
        leaves = np.where(logged.sum(axis=1) < 1 - 1e-9, 1 - logged.sum(axis=1), 0.0)
        n = len(leaves)
        if model.criterion.kind is Kind.TOTAL:
            # The log cannot tell whether a loop would truly go on for ever.
            endless, _ = Graph(self._chain(P, leaves)).end_components(np.ones(n, np.bool_))
            P, leaves = sparse.diags_array(1.0 * ~endless) @ P, np.where(endless, 1.0, leaves)
            reward, logged = reward * ~endless, logged * ~endless[:, None]

        chain, self._reward, self._leaves = self._chain(P, leaves), reward, leaves
        self._equations = Equations(chain, np.arange(n), 0, n, np.zeros(n + 1), Team(1))
        visits = self._equations.solve(start, transposed=True)
        self.uses, self.off_log = (visits[:, None] * logged).ravel(), float(visits @ leaves)

    @cached_property
    def assumed(self) -> float:
        """The value outside the data: the log's mean reward times its discounted episode length."""
        tally = self.model.tally
        share = tally.times / tally.times.sum()
        stops = 1 - self.model.criterion.gamma * share[tally.target != TERMINAL].sum()
        typical = share @ tally.reward / max(stops, 1e-15)
        return float(np.clip(typical, *self.model.plausible_values))

    @cached_property
    def v(self) -> Floats:
        v = self._equations.solve(self._reward + self._leaves * self.assumed)
        if not self._equations.converged:
            raise SolveError("this policy's episodes last too long to evaluate; use a lower gamma")
        return v

    @property
    def value(self) -> float:
        return float(self.start @ self.v)

    def _chain(self, P: Any, leaves: Floats) -> Rows:
        from scipy import sparse

        n, criterion = len(leaves), self.model.criterion
        whole = P + sparse.csr_array((leaves, (np.arange(n), np.zeros(n, np.int64))), P.shape)
        start, target = whole.indptr.astype(np.int64), whole.indices.astype(np.int32) + TERMINAL
        return Rows(np.arange(n + 1), start, target, whole.data, np.zeros(n), criterion.gamma, -1)


def one_hot(policy: Ints, n_actions: int) -> Floats:
    return np.asarray(policy[:, None] == np.arange(n_actions), np.float64)


def _luck(log: Log, followed: Followed, backups: Backups, v: Floats) -> tuple[float, float]:
    """The selection bias in the chosen policy's value, and the standard error of that estimate.

    For each fold, a policy is chosen from the other lines. Its bias is how much better its backups
    are on those lines than on the fold that was held out.
    """
    model, gains, changes = followed.model, [], []
    n, error = model.visits.ravel(), backups.error.ravel()
    for tally in log.splits(FOLDS, repeats=np.clip(10**6 // len(log.lines), 1, 3)):
        try:
            part = LoggedModel(tally, log.shape, model.criterion)
        except ValueError:  # the fold held every line that ends an episode
            continue
        weights = one_hot(part.cautious_optimum(v).policy, model.shape[1])
        uses, held_out = Followed(model, weights, followed.start).uses, n - part.visits.ravel()
        tested = (held_out > 0.5) & (held_out < n)
        excess = (
            (part.backups(followed.v).mean - backups.mean).ravel() * n / np.maximum(held_out, 1)
        )
        # A pair with no line held out is taken to be as lucky as the rest, in standard errors.
        noise = uses * error
        share = max(noise[tested].sum() / noise.sum(), 1 / 3) if noise.any() else 1
        gains.append(uses[tested] @ excess[tested] / share)
        changes.append(norm((uses - followed.uses) * error))
    # The bias falls as 1 / sqrt(lines), and the real policy was chosen from all of the folds.
    luck = float(np.mean(gains)) * math.sqrt(1 - 1 / FOLDS)
    changed = norm(np.array(changes)) / math.sqrt(len(changes))
    return luck, math.hypot(CHOICE_NOISE * changed, CORRECTION_DOUBT * luck)


def _surprises(log: Log, followed: Followed, backup: Floats) -> Floats:
    """The most that one more line could move the value, downwards and upwards.

    That line is taken to be as far from its pair's mean backup as the pair's furthest line was,
    or as far as the user's `reward_range` allows.
    """
    model, tally, sides = followed.model, followed.model.tally, np.array([[-1.0], [1.0]])
    future = model.criterion.gamma * np.append(followed.v, 0.0)[tally.target]
    residual = sides * (log.extremes + future - backup[tally.row])
    furthest = np.zeros((2, len(backup)))
    for own, each in zip(furthest, residual * (tally.times > 0), strict=True):
        np.maximum.at(own, tally.row, each)
        np.maximum(own, SHARED_SURPRISE * own.max(), out=own)
    if log.range_is_given:
        limits = np.array(tally.reward_range)[:, None]
        furthest = np.maximum(furthest, sides * (limits - tally.mean_reward))
    elif model.visits.max() <= 1:  # no line shows how far another might differ
        furthest = np.full((2, 1), np.ptp(model.plausible_values))
    return np.asarray(
        (furthest * followed.uses / np.maximum(model.complete.ravel(), 1)).max(axis=1)
    )


def value_of(
    log: Log, model: LoggedModel, weights: Floats, delta: float, chosen: Solution | None = None
) -> Value:
    """`chosen` is given if the policy is the one that was chosen from this log."""
    if log.start is None:
        raise ValueError(
            "the lines of this log do not show where its episodes began, and a value is measured "
            "from there; pass start= to fit, or pass episode= with each episode's lines in order"
        )
    start: Any = np.bincount(log.row, log.start, model.shape[0])
    followed = Followed(model, weights, start)
    backups, centre = model.backups(followed.v), followed.value
    errors = [norm(followed.uses * backups.error.ravel())]
    errors.append(norm(np.sqrt(followed.start / log.episodes) * (followed.v - centre)))
    luck = 0.0
    if chosen and backups.error.any():
        luck, error = _luck(log, followed, backups, chosen.v)
        errors.append(error)

    # An outcome with an expected count of log(2 / delta) still goes unseen with probability delta /
    # 2, so the radius allows for that many surprising lines.
    noise = -NormalDist().inv_cdf(delta / 2) * math.hypot(*errors) + 1e-9 * abs(centre)
    radius = np.hypot(noise, math.log(2 / delta) * _surprises(log, followed, backups.mean.ravel()))
    plausible, possible = (
        np.array(model.value_range(steps, log.range_is_given))
        for steps in (model.longest, model.criterion.effective_horizon)
    )
    beyond_data = followed.off_log * (plausible - followed.assumed)
    low, high = np.clip(centre - luck + beyond_data + radius * [-1, 1], *possible)

    # For the estimate, an action that was never tried is as good as those tried in its state.
    if (untried := (weights * (model.visits == 0)).sum(axis=1, keepdims=True))[
        ~model.unknown
    ].any():
        centre = Followed(model, weights + untried * backups.usual, followed.start).value
    return Value(float(np.clip(centre - luck, low, high)), float(low), float(high))
