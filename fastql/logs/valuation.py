"""What a policy earns, judged from a log."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from .._util.threads import Team
from ..exact.equations import Equations
from ..exact.errors import SolveError
from ..exact.graph import Graph
from ..kernels.arrays import Flags, Floats, Ints
from ..kernels.structs import TERMINAL, Rows
from ..models.criterion import Criterion, Kind
from ..results import Solution
from .log import Log
from .logged_model import LoggedModel

FOLDS = 5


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
        v: By state.
        visits, uses: The discounted number of times that each state, and each pair, is met.
        off_log: The discounted chance that the policy comes to a pair or a loop with no data.
    """

    def __init__(self, model: LoggedModel, weights: Floats, start: Floats) -> None:
        from scipy import sparse

        self.model, self._start = model, np.append(start, 0.0)
        logged = np.vstack([weights, np.zeros_like(weights[:1])]) * (model.visits > 0)
        pairs = np.flatnonzero(logged)
        entries = logged.flat[pairs], (pairs // model.shape[1], pairs)
        choice = sparse.csr_array(entries, shape=(model.shape[0], logged.size))
        P, reward = choice @ model.P, choice @ model.tally.mean_reward
        leaves = np.where(logged.sum(axis=1) < 1 - 1e-9, 1 - logged.sum(axis=1), 0.0)
        if model.criterion.kind is Kind.TOTAL:
            # The log cannot tell whether a loop would truly go on for ever.
            endless = Graph(self._chain(P, leaves)).end_components(np.ones(len(leaves), np.bool_))[
                0
            ]
            P, leaves = sparse.diags_array(1.0 * ~endless) @ P, np.where(endless, 1.0, leaves)
            reward, logged = reward * ~endless, logged * ~endless[:, None]
        n = len(leaves)
        equations = Equations(self._chain(P, leaves), np.arange(n), 0, n, np.zeros(n + 1), Team(1))
        visits = equations.solve(self._start, transposed=True)
        self.visits = visits
        self.uses, self.off_log = (visits[:, None] * logged).ravel(), float(visits @ leaves)
        self.assumed = _typical_value(model)
        self.v = equations.solve(reward + leaves * self.assumed)
        if not equations.converged:
            raise SolveError("this policy's episodes last too long to evaluate; use a lower gamma")
        self.value = float(self._start @ self.v)

    def _chain(self, P: Any, leaves: Floats) -> Rows:
        from scipy import sparse

        n, criterion = len(leaves), self.model.criterion
        whole = P + sparse.csr_array((leaves, (np.arange(n), np.zeros(n, np.int64))), P.shape)
        start, target = whole.indptr.astype(np.int64), whole.indices.astype(np.int32) + TERMINAL
        return Rows(np.arange(n + 1), start, target, whole.data, np.zeros(n), criterion.gamma, -1)

    def start_error(self, episodes: float) -> float:
        """The standard error that comes from counting the first states of so many episodes."""
        return norm(np.sqrt(self._start / episodes) * (self.v - self.value))

    def interval(self, estimate: float, error: float, delta: float) -> Value:
        """Whatever the log does not show may be worth the least or the most that anything can."""
        low, high = (self.off_log * (end - self.assumed) for end in self.model.plausible_values)
        radius = -NormalDist().inv_cdf(delta / 2) * error + 1e-9 * abs(estimate)
        ends = estimate, estimate - radius + low, estimate + radius + high
        return Value(*np.clip(ends, *self.model.possible_values).tolist())


def _typical_value(model: LoggedModel) -> float:
    """What the log's own mean reward adds up to, at the log's own rate of ending episodes."""
    tally = model.tally
    share = tally.times / tally.times.sum()
    stops = 1 - model.criterion.gamma * share[tally.target != TERMINAL].sum()
    return float(
        np.clip(
            share @ tally.reward / max(stops, share.min(where=share > 0, initial=1)),
            *model.plausible_values,
        )
    )


def one_hot(policy: Ints, n_actions: int) -> Floats:
    return np.asarray(policy[:, None] == np.arange(n_actions), np.float64)


def value_of_given(log: Log, model: LoggedModel, weights: Floats, delta: float) -> Value:
    """For a policy that was chosen without looking at the log."""
    followed = Followed(model, weights, log.start)
    noise = norm(followed.uses * model.backups(followed.v).error.ravel())
    error = math.hypot(noise, followed.start_error(log.episodes))
    return followed.interval(followed.value, error, delta)


def _shrunk(log: Log, model: LoggedModel, chosen: Solution) -> Followed:
    """The chosen policy, with each of its pairs shrunk towards the mean of its state.

    That is the same as sometimes acting as the log did.
    """
    own, v = one_hot(chosen.policy, log.shape[1]), chosen.v
    for _ in range(2):
        backups = model.backups(v)
        trust = (backups.trust() * own).sum(axis=1, keepdims=True)
        followed = Followed(model, (trust * own + (1 - trust) * backups.usual)[:-1], log.start)
        v = followed.v
    return followed


def _optimism(log: Log, criterion: Criterion, v: Floats, held_out: Flags) -> tuple[Ints, float]:
    """The policy that is chosen without these lines, and how far it falls short on them."""
    trained = LoggedModel(log.tally(~held_out), log.shape, criterion)
    chosen = trained.cautious_optimum(v)
    hoped = _shrunk(log, trained, chosen)
    fresh = LoggedModel(log.tally(held_out), log.shape, criterion)
    pairs = np.arange(len(chosen.policy)), chosen.policy
    tested = (fresh.visits[pairs] > 0) & (trained.visits[pairs] > 0)
    shortfall = hoped.visits * (hoped.v - fresh.backups(hoped.v).mean[pairs])
    # A pair with no line held out is taken to be as lucky as the rest, in standard errors.
    noise = hoped.visits * trained.backups(hoped.v).error[pairs]
    share = noise[tested].sum() / noise.sum() if noise.any() else 1
    return chosen.policy, float(shortfall[tested].sum() / max(share, 1 / 3))


def value_of_chosen(log: Log, model: LoggedModel, chosen: Solution, delta: float) -> Value:
    """For the cautious policy, whose pairs were chosen partly for their luck.

    Shrinking removes most of that luck, and cross-validation measures what is left.
    """
    followed = _shrunk(log, model, chosen)
    own = np.arange(len(chosen.policy)), chosen.policy
    backups = model.backups(followed.v)
    noise = followed.visits * backups.error[own]
    of_start = followed.start_error(log.episodes)
    if not noise.any() and model.visits.max() > 1:  # repeated pairs have shown no randomness
        return followed.interval(followed.value, of_start, delta)
    fold = np.random.default_rng(0).integers(FOLDS, size=len(log.outcome), dtype=np.uint8)
    if np.bincount(fold, minlength=FOLDS).min() == 0:
        return Value(followed.value, *model.possible_values)
    try:
        folds = [_optimism(log, model.criterion, chosen.v, fold == k) for k in range(FOLDS)]
    except ValueError:  # the log is so short that a part of it makes no model
        return Value(followed.value, *model.possible_values)
    optimism = float(np.mean([shortfall for _, shortfall in folds]))

    # Cross-validation has some bias, and noise of its own where the folds choose other actions.
    # The weights of these allowances were set by measuring coverage, as bench/logs.py does.
    unstable = np.any([policy != chosen.policy for policy, _ in folds], axis=0)
    rare = norm(followed.visits * backups.unseen[own])
    error = math.hypot(
        1.2 * norm(noise), 2 * norm(noise * unstable), rare / 2, optimism / 3, of_start
    )
    return followed.interval(followed.value - optimism, error, delta)
