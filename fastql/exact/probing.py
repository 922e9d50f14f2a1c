"""Finding the loops of a model with gamma = 1: from its table, or by sampling its simulator."""

from typing import Any

import numpy as np

from .. import kernels
from .._util.threads import Team
from ..kernels.arrays import Flags, Floats, Ints
from ..models.model import Model
from ..models.outcomes import Outcomes, rows_of
from ..models.table import MDP
from ..sampling.sampler import Sampler, sampler_for
from .bellman import Bellman
from .graph import Graph
from .zero_loops import Loops, find_loops

FIRST_SAMPLES = 16  # of every pair; those in doubt then get eight times as many, and so on
SAMPLES_TO_ACCEPT = 1024  # in and after a loop, where a rare reward would matter
SAMPLES_TO_REFUSE = 8192  # since a rare way out would matter
NOISE = 4.5  # standard errors


def _loops(table: MDP, row: Ints, reward: Floats) -> tuple[Loops, Bellman]:
    bellman = Bellman.of(table, kernels.nearest(), Team(1))
    gains, losses = (
        np.bincount(row[sign * reward > 0], minlength=len(bellman.q)) > 0 for sign in (1, -1)
    )
    return find_loops(bellman, gains, losses, table.names), bellman


def _from_table(table: MDP) -> Loops:
    return _loops(table, rows_of(table.outcomes.start), table.outcomes.each_reward())[0]


def _hopeful_table(model: Model, row: Ints, target: Any, reward: Floats) -> MDP:
    """The samples as a table whose mean rewards are 0 if they may be, and else on the high side."""
    size, unit = model.available_by_stage.size, abs(reward).max() or 1.0
    n, total = np.maximum(np.bincount(row, minlength=size), 1), np.bincount(row, reward, size)
    squares = np.bincount(row, ((reward - (total / n)[row]) / unit) ** 2, size)
    noise = NOISE * np.sqrt(np.where(squares > 1e-20, squares, 0)) * unit / n
    mean = np.where(abs(total / n) <= noise, 0, total / n + noise)
    outcomes = Outcomes.from_list(row, target, 1 / n[row], mean[row], model.available_by_stage)
    return MDP.from_outcomes(outcomes, model.available_by_stage, model.criterion, None, model.names)


def _from_samples(model: Model, sampler: Sampler) -> Loops:
    """The seed is fixed, so that whether a model is refused never depends on a run's own seed."""
    doubtful: Flags = model.available_by_stage.ravel()
    samples: Any = np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0)
    n = FIRST_SAMPLES
    while True:
        row = np.tile(np.flatnonzero(doubtful), n)
        drawn: Any = row, *sampler.sample(row, seed=n)
        kept = ~doubtful[samples[0]]
        samples = [np.append(old[kept], new) for old, new in zip(samples, drawn, strict=True)]
        loops, bellman = _loops(_hopeful_table(model, *samples), samples[0], samples[2])

        doubtful = loops.onward & model.available_by_stage.ravel()
        if loops.unbounded:
            doubtful |= Graph(bellman.rows).end_components(model.available_by_stage.ravel())[0]
        n *= 8
        refused = loops.unbounded or (loops.inside & loops.may_gain).any()
        wanted = n <= (SAMPLES_TO_REFUSE if refused else SAMPLES_TO_ACCEPT) and doubtful.any()
        if not wanted or n * doubtful.sum() > max(2**17, 128 * model.n_pairs):
            seen = f" (as far as {n // 8:,} samples of each pair in doubt show)"
            return loops._replace(unbounded=loops.unbounded and loops.unbounded + seen)


def loops_of(model: Model) -> Loops:
    sampler = sampler_for(model)
    table = sampler.table
    return model.cached(
        "loops", lambda: _from_table(table) if table else _from_samples(model, sampler)
    )
