"""A bound on the error of any Q-table, from fresh samples alone.

For each pair, the empirical Bernstein inequality (Maurer and Pontil 2009) bounds how far the mean
of Y = reward + gamma * V(s') lies from its expectation, and so bounds the Bellman residual. The
Bellman operator is a contraction, which turns the largest residual into a bound on the error.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _checks as checks
from . import kernels
from ._threads import Team
from .engine.base import Setup, root_seed, streams
from .engine.calling import limits
from .engine.counts import TableCounts
from .engine.layout import layout_for
from .engine.simulation import SimulatorSource
from .kernels.arrays import Floats
from .models.base import Model, require_model
from .models.mdp import MDP
from .models.simulator import Simulator
from .results import greedy

CHUNK = 50_000_000  # samples between chances for Ctrl-C
OWN_STREAMS = 0x5CE27171CA7E5EED  # keeps a certificate off the samples of a run with the same seed

Moments = tuple[
    Floats, Floats, Any
]  # of Y - Q by stage and pair: mean, standard deviation, width of range


def require_certifiable(model: Model) -> None:
    if model.effective_horizon == math.inf:
        raise ValueError(
            "a certificate needs gamma < 1 or a horizon: residuals bound nothing without"
        )
    if isinstance(model, Simulator) and model.reward_range is None:
        raise ValueError("a certificate needs Simulator(..., reward_range=(lowest, highest))")


def _table_moments(setup: Setup, q: Floats, future: Floats, n: int) -> Moments:
    counter = TableCounts(setup)
    sampler, counts = counter.sampler, counter.arrays["counts"]
    heads, width = sampler.start[:-1], np.diff(sampler.start)
    stage = np.repeat(
        np.flatnonzero(setup.model._available) // future[0, 1:].size // setup.model.n_actions, width
    )
    reward, found = counter.outcomes.each_reward(), []
    for lap in range(counter.laps):
        counts[...] = 0
        part = max(8, CHUNK // counter.pairs)
        for counter.done in range(0, n, part):
            counter.count(counts, range(lap, lap + 1), min(part, n - counter.done))
        y = reward + future[stage + lap, sampler.target + 1]
        mean = np.add.reduceat(counts[0] / n * y, heads)
        # A table knows what each pair can lead to, which is often far less than everything.
        spread = np.maximum.reduceat(y, heads) - np.minimum.reduceat(y, heads)
        # Squares are taken in units of the spread, where they neither overflow nor vanish.
        deviation = (y - np.repeat(mean, width)) / np.repeat(np.where(spread, spread, 1), width)
        variance = np.add.reduceat(counts[0] * deviation**2, heads) / (n - 1)
        found.append((mean, spread * np.sqrt(variance), spread))
    mean, deviation, spread = (np.concatenate(column) for column in zip(*found, strict=True))
    return mean - q, deviation, spread


def _simulator_moments(setup: Setup, q: Floats, future: Floats, n: int) -> Moments:
    model = setup.model
    assert isinstance(model, Simulator)
    layout = layout_for(model, setup.kernels.lanes, by_state=True)
    source = SimulatorSource(model, layout, setup.kernels, *streams(setup), setup.team)
    total, squares = np.zeros((2, len(q)))
    _, low, high = limits(model)
    spread = high - low + np.ptp(future, axis=1)
    unit = float(spread.max() + abs(q).max() + abs(low)) or 1.0
    draws = source.borrow(n)
    for window in source.windows(0, 1, 0, n):
        source.fill(draws, window, setup.team)
        setup.kernels.add_moments(
            draws, window[3], source.places, future, len(future), q, 1 / unit, total, squares
        )
    deviation = np.sqrt(np.maximum(squares - total * total / n, 0) / (n - 1))
    return total / n * unit, deviation * unit, np.repeat(spread, len(q) // len(future))


def bounds(setup: Setup, q: Floats, n: int, delta: float) -> Floats:
    """One bound for each table of `q`, from n samples a pair of its own replicate's stream."""
    model = setup.model
    mask = np.broadcast_to(model.available, model.shape).reshape(model._stages, -1)
    stage_heads = np.append(0, mask.sum(axis=1).cumsum()[:-1])
    log = math.log(4 * model.n_pairs / delta)
    moments = _table_moments if isinstance(model, MDP) else _simulator_moments
    found = np.empty(len(q))
    for i, replicate in enumerate(setup.replicates):
        table = np.where(mask, q[i].reshape(mask.shape), -np.inf)
        v = greedy(table.reshape(-1, model.n_states, model.n_actions))[0]
        future = np.zeros((model._stages, model.n_states + 1))  # by stage and next state, one up
        future[: len(v) - bool(model.horizon), 1:] = model.gamma * v[bool(model.horizon) :]
        own = replace(
            setup, root=setup.root ^ OWN_STREAMS, replicates=range(replicate, replicate + 1)
        )
        mean, deviation, spread = moments(own, table[mask], future, n)
        residual = abs(mean) + deviation * math.sqrt(2 * log / n) + 7 * spread * log / (3 * (n - 1))
        rounding = 1e-14 * abs(table[mask]).max() + 2.0**-32 * spread * (
            model._outcomes.widest if isinstance(model, MDP) else 0
        )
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
    tables = np.broadcast_to(model._read_q("q", given, replicates), (replicates or 1, *model.shape))
    with Team(model._default_threads if threads is None else threads) as team:
        setup = Setup(
            model, kernels.load(backend), team, root_seed(rng), range(len(tables)), np.zeros(())
        )
        found = bounds(setup, tables, n, delta)
    return found if replicates else float(found[0])
