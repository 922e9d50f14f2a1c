"""Sampling where it may change the policy.

After Zanette, Kochenderfer and Brunskill (2019), and Al Marjani and Proutiere (2021). A policy's
loss from its start comes from the pairs that are often visited, noisy, and nearly tied.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._util import checks
from ..engines.empirical import Empirical, counted_optimum
from ..engines.engine import Setup
from ..kernels.arrays import Flags, Floats, Ints
from ..models.model import Model
from ..results import greedy
from ..sampling.allocation import ONE, Allocation, edges_of, even_edges, round_of
from ..sampling.tally import Tally
from .model_based import ModelBased

# Seeded results depend on all of these.
EVEN_ITERATIONS = 4  # at the start
EVEN_SHARE = 0.02  # of every later round
PRIOR_SAMPLES = 2  # the weight with which a variance is shrunk towards those of other pairs
UNSEEN = 0.02  # of the spread of the values: the allowance in an error for one sample more
LEAST_DOUBT = 0.3  # of a state's best action, whose error also misleads the states before it
UNREACHED = 0.005  # the share of the visits that is spread over all states
HIDING = 16  # pairs of a model that are taken to have a rare outcome which is yet to be seen
MOST_STEPS = 1000  # for which visits are followed


class Allocated(Empirical):
    """Counts, with the shares of the round that is under way."""

    takes_executor = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.edges = np.tile(
            even_edges(self.counter.pairs, self.model.n_pairs), (self.replicates, 1)
        )
        self.allotted = np.zeros(1, np.int64)  # the iteration at which that round began

    def chunk_size(self, wanted: int) -> int:
        return self.counter.uneven_chunk_size(max(wanted, 1))

    def visits(self) -> Ints:
        """Stages that pool their samples are each shown with an equal part of them."""
        counter, shape = self.counter, self.model.shape
        pooled = np.array([counter.tally(r).samples for r in range(self.replicates)], np.int64)
        later = np.arange(counter.repeats)[::-1, None]
        return ((pooled[:, None] + later) // counter.repeats).reshape(-1, *shape)

    def export(self) -> dict[str, Any]:
        return super().export() | {"edges": self.edges, "allotted": self.allotted}

    def restore(self, arrays: dict[str, Any]) -> None:
        super().restore(arrays)
        self.edges[...], self.allotted[...] = arrays["edges"], arrays["allotted"]
        checks.indices("the shares", np.diff(self.edges), checks.MAX_COUNT)
        if (self.edges[:, [0, -1]] != [0, self.model.n_pairs * ONE]).any():
            raise ValueError("the shares do not make up an iteration")


def _errors(tally: Tally, rows: slice, y: Floats, has: Flags) -> Floats:
    """The standard errors of one stage's backups, whose outcomes are worth y, as (S, A).

    Each variance is shrunk towards those of its state and of the whole stage, so that no pair looks
    certain by luck.
    """
    n = np.maximum(tally.samples[rows].reshape(has.shape), 1)
    variance = tally.spread_of(y)[rows].reshape(has.shape) ** 2
    usual = (variance.sum(axis=1) / has.sum(axis=1) + variance.sum() / has.sum()) / 2
    shrunk = (n * variance + PRIOR_SAMPLES * usual[:, None]) / (n + PRIOR_SAMPLES)
    return np.asarray(np.sqrt(shrunk / n) + UNSEEN / n)


def _doubts(q: Floats, error: Floats) -> tuple[Floats, Floats]:
    """How likely each action is to be wrongly ranked, and a policy over the likely best ones."""
    best = np.arange(len(q)), q.argmax(axis=1)
    z = (q[best][:, None] - q) / np.hypot(error, error[best][:, None])
    doubt = np.exp(-z * z / 4)
    policy = doubt / doubt.sum(axis=1, keepdims=True)
    doubt += 0.3 / (1 + z) ** 2  # few samples have heavier tails than a normal law
    doubt[best] = 0
    doubt[best] = np.maximum(doubt.max(axis=1), LEAST_DOUBT)
    return doubt, policy


def _visits(onward: Any, start: Floats, gamma: float) -> Floats:
    """Roughly, the discounted visits to each state. `onward` takes a distribution one step on."""
    visits, now = np.zeros_like(start), start
    for step in range(MOST_STEPS):
        visits += now
        before, now = now, gamma * (onward @ now)
        kept = now.sum() / before.sum()
        settled = abs(now - kept * before).sum() < 1e-3 * now.sum()
        if settled or now.sum() < 1e-3:
            return visits + now / max(1 - kept, 1 / (MOST_STEPS - step))
    return visits


def prospects(model: Model, tally: Tally, q: Floats) -> tuple[Floats, Floats]:
    """By row of the tally: what its error is expected to cost, and the visits to its state."""
    from scipy import sparse

    available, n_states = model.available_by_stage, model.n_states
    q = q.reshape(-1, *available.shape[1:])
    q = np.where(greedy(q)[0][..., None] > -np.inf, q, 0.0)  # no good action leads to a dead end
    v = np.vstack([q.max(axis=2), model.criterion.final_values(n_states)])
    unit = max(np.ptp(v[:-1]), np.ptp(tally.reward) + tally.deviation.max()) or 1.0
    tally = replace(tally, reward=tally.reward / unit, deviation=tally.deviation / unit)
    now = np.full(n_states, 1 / n_states) if model.start is None else model.start
    found, visited = np.zeros((2, *available.shape))
    state = tally.row // model.n_actions % n_states
    for stage in range(len(q)):
        table, after = stage % len(available), v[stage + 1 if model.horizon else 0] / unit
        rows = slice(table * found[0].size, (table + 1) * found[0].size)
        y = tally.reward + model.gamma * np.append(after, 0)[tally.target]
        error = _errors(tally, rows, y, available[table])
        doubt, policy = _doubts(q[stage] / unit, error)
        own = np.arange(tally.start[rows.start], tally.start[rows.stop])
        own = own[tally.target[own] >= 0]
        p = tally.frequency[own] * policy.ravel()[tally.row[own] - rows.start]
        onward = sparse.coo_array((p, (tally.target[own], state[own])), shape=(n_states,) * 2)
        visits = now if model.horizon else _visits(onward, now, model.gamma)
        now = model.gamma * (onward @ now)
        visits = visits + UNREACHED * max(visits.mean(), 1e-9)
        found[table] += visits[:, None] * doubt * error
        visited[table] += visits[:, None]
    return found.ravel(), visited.ravel()


def least_shares(tally: Tally, visits: Floats, has: Flags) -> Floats:
    """By available pair, the fraction of an even count that it gets however poor it looks.

    No variance warns of an outcome that has never been seen. So often visited pairs keep up with
    even sampling if they have always done the same, or if the model has few pairs to suspect.
    """
    varies = (tally.by_row(np.sign(tally.times)) > 1) | (tally.by_row(tally.deviation) > 0)
    suspicion = np.where(varies[has], min(1, HIDING / has.sum()), 1)
    return np.asarray(np.minimum(2 * suspicion * visits[has] / visits[has].mean(), 1))


def shares(cost: Floats, least: Floats, n: Floats, size: int) -> Floats:
    """Divides `size` more samples among pairs that have n each, and whose errors now cost this.

    Each first gets its `least` share. A cost falls as 1 / sqrt(n), so the lowest total has counts
    in proportion to (cost * sqrt(n))^(2/3), and the other samples top pairs up towards those.
    """
    ideal = (cost * np.sqrt(n)) ** (2 / 3) + 1e-100
    owed = np.maximum(least * (n.sum() + size) / len(n) - n, 0)
    n, left = n + owed, max(size - owed.sum(), 0)
    order = np.argsort(n / ideal, kind="stable")
    level = ((left + np.cumsum(n[order])) / np.cumsum(ideal[order])).min()
    return np.asarray(owed + np.maximum(level * ideal - n, 0) + EVEN_SHARE * size / len(n))


@dataclass(frozen=True)
class AdaptiveSampling(ModelBased):
    """`ModelBased`, with the samples spent where they may change the policy from the model's start.

    An iteration still takes `model.n_pairs` samples. After a few even ones, it solves the counted
    model each time that the samples have grown by up to a quarter, and divides the next ones anew.
    Values that do not matter from the start are known less well than under `ModelBased`.
    """

    perturbation: float = field(default=0.0, init=False, repr=False, compare=False)

    def begin(self, setup: Setup) -> Allocated:
        self._refuse_q0(setup)
        return Allocated(setup)

    def advance(self, engine: Any, n: int) -> None:
        model, counter = engine.model, engine.counter
        now = round_of(engine.done, model.n_pairs)
        if now.start >= EVEN_ITERATIONS and engine.allotted[0] != now.start:
            has = model.available_by_stage.ravel()
            for r in range(engine.replicates):
                tally = counter.tally(r)
                cost, visits = prospects(model, tally, counted_optimum(counter, r).q)
                least, size = least_shares(tally, visits, has), len(now) * model.n_pairs
                weights = shares(cost[has], least, tally.samples[has], size)
                engine.edges[r] = edges_of(weights, model.n_pairs)
            engine.allotted[0] = now.start
        iterations = range(engine.done, min(engine.done + n, now.stop))
        counter.add_unevenly(Allocation(engine.edges, iterations))
