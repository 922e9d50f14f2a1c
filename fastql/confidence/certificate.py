"""A bound on the error of any Q-table, from fresh samples alone.

For each pair, the empirical Bernstein inequality (Maurer and Pontil 2009) bounds how far the mean
of Y = reward + gamma * V(s') lies from its expectation, and so bounds the Bellman residual. The
Bellman operator is a contraction, which turns the largest residual into a bound on the error.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import kernels
from .._util import checks
from .._util.threads import Team
from ..kernels.arrays import Floats
from ..models.criterion import Kind
from ..models.model import Model, read_q, require_model
from ..results import greedy
from ..sampling.sampler import sampler_for, team_for
from ..sampling.streams import CERTIFICATE_STREAMS, Streams, root_seed


def require_certifiable(model: Model) -> None:
    if model.criterion.kind is Kind.TOTAL:
        raise ValueError(
            "a certificate needs gamma < 1 or a horizon: residuals bound nothing without"
        )
    if getattr(model, "reward_range", ()) is None:
        raise ValueError("a certificate needs Simulator(..., reward_range=(lowest, highest))")


def bounds(model: Model, streams: Streams, team: Team, q: Floats, n: int, delta: float) -> Floats:
    """One bound for each table of `q`, from n samples a pair of its own replicate's stream."""
    sampler, stages = sampler_for(model), model.criterion.stages
    mask = np.broadcast_to(model.available, model.shape).reshape(stages, -1)
    stage_heads = np.append(0, mask.sum(axis=1).cumsum()[:-1])
    log = math.log(4 * model.n_pairs / delta)
    found = np.empty(len(q))
    for i, replicate in enumerate(streams.replicates):
        table = np.where(mask, q[i].reshape(mask.shape), -np.inf)
        v = greedy(table.reshape(-1, model.n_states, model.n_actions))[0]
        future = np.zeros((stages, model.n_states + 1))  # by stage and next state, one up
        future[: len(v) - bool(model.horizon), 1:] = model.gamma * v[bool(model.horizon) :]
        root, which = streams.root ^ CERTIFICATE_STREAMS, range(replicate, replicate + 1)
        counter = sampler.counter(Streams(streams.kernels, root, which), team)
        mean, deviation, spread = counter.moments(table[mask], future, n)
        residual = abs(mean) + deviation * math.sqrt(2 * log / n) + 7 * spread * log / (3 * (n - 1))
        widest = sampler.table.outcomes.widest if sampler.table else 0
        rounding = 1e-14 * abs(table[mask]).max() + 2.0**-32 * spread * widest
        worst = np.maximum.reduceat(residual + rounding, stage_heads)
        found[i] = worst.sum() if model.horizon else worst[0] * model.effective_horizon
    return found


def certify(
    model: Model,
    q: ArrayLike,
    samples: int,
    delta: float = 0.05,
    *,
    rng: Any = None,
    backend: str = "auto",
    threads: int | None = None,
) -> Any:
    """A bound on max |q - Q*| that holds with probability at least 1 - delta.

    Args:
        model: A `Simulator` must state its `reward_range`.
        q: A table, or a result. With replicates in front, each gets a bound of its own.
        samples: How many to draw for each pair, at least 2. They are independent of those of any
            `learn` call, even one with the same seed.
    """
    require_model(model)
    require_certifiable(model)
    n, delta = checks.count("samples", samples, 2), checks.real("delta", delta, 0, 1, "()")
    given = checks.floats("q", getattr(q, "q", q))
    replicates = len(given) if given.ndim > len(model.shape) else 0
    read = read_q("q", given, model.available, model.shape, replicates)
    tables = np.broadcast_to(read, (replicates or 1, *model.shape))
    streams = Streams(kernels.load(backend), root_seed(rng), range(len(tables)))
    with team_for(sampler_for(model), threads) as team:
        found = bounds(model, streams, team, tables, n, delta)
    return found if replicates else float(found[0])
