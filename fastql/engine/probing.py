"""Finding the loops of a model with gamma = 1: from its table, or by sampling its simulator."""

from typing import Any

import numpy as np

from .. import kernels
from .._threads import Team
from ..exact.bellman import Bellman
from ..exact.graph import Graph
from ..exact.loops import Loops, find_loops
from ..kernels.arrays import Flags, Floats, Ints
from ..models.base import Model
from ..models.mdp import MDP
from ..models.outcomes import Outcomes, rows_of
from ..models.simulator import Simulator
from . import calling

FIRST_SAMPLES = 16  # of every pair; those in doubt then get eight times as many, and so on
SAMPLES_TO_ACCEPT = 1024  # in and after a loop, where a rare reward would matter
SAMPLES_TO_REFUSE = 8192  # since a rare way out would matter
NOISE = 4.5  # standard errors


def standard_error(total: Any, norm: Floats, n: Any) -> Floats:
    """Of the mean of n numbers, from their sum and their Euclidean norm."""
    cosine = np.divide(total, norm, out=np.zeros_like(norm), where=norm > 0) / np.sqrt(n)
    return np.asarray(np.sqrt(np.maximum(1 - cosine**2, 0)) * norm / n)


def _loops(table: MDP, row: Ints, reward: Floats) -> tuple[Loops, Bellman]:
    bellman = Bellman.of(table, kernels.nearest(), Team(1))
    signs = (np.bincount(row[sign * reward > 0], minlength=len(bellman.q)) > 0 for sign in (1, -1))
    return find_loops(bellman, *signs), bellman


def _of_table(table: MDP) -> Loops:
    return _loops(table, rows_of(table._outcomes.start), table._outcomes.each_reward())[0]


def _hopeful_table(model: Simulator, row: Ints, target: Any, reward: Floats) -> MDP:
    """The samples as a table whose mean rewards are 0 if they may be, and else on the high side."""
    size, unit = model._available.size, abs(reward).max() or 1.0
    n, total = np.maximum(np.bincount(row, minlength=size), 1), np.bincount(row, reward, size)
    norm = np.sqrt(np.bincount(row, (reward / unit) ** 2, size)) * unit
    noise = NOISE * standard_error(total, norm, n)
    mean = np.where(abs(total / n) <= noise, 0, total / n + noise)
    outcomes = Outcomes.from_list(row, target, 1 / n[row], mean[row], model._available)
    return MDP._from_outcomes(outcomes, model._available, 1, None)


def _of_simulator(model: Simulator) -> Loops:
    """The seed is fixed, so that whether a model is refused never depends on a run's own seed."""
    doubtful: Flags = model._available.ravel()
    samples: Any = np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0)
    n = FIRST_SAMPLES
    while True:
        row = np.tile(np.flatnonzero(doubtful), n)
        drawn: Any = row, *calling.sample(model, *np.divmod(row, model.n_actions), seed=n)
        kept = ~doubtful[samples[0]]
        samples = [np.append(old[kept], new) for old, new in zip(samples, drawn, strict=True)]
        loops, bellman = _loops(_hopeful_table(model, *samples), samples[0], samples[2])

        doubtful = loops.onward & model._available.ravel()
        if loops.unbounded:
            doubtful |= Graph(bellman.rows).end_components(model._available.ravel())[0]
        n *= 8
        refused = loops.unbounded or (loops.inside & loops.may_gain).any()
        wanted = n <= (SAMPLES_TO_REFUSE if refused else SAMPLES_TO_ACCEPT) and doubtful.any()
        if not wanted or n * doubtful.sum() > max(2**17, 128 * model.n_pairs):
            seen = f" (as far as {n // 8:,} samples of each pair in doubt show)"
            return loops._replace(unbounded=loops.unbounded and loops.unbounded + seen)


def loops_of(model: Model) -> Loops:
    find: Any = _of_table if isinstance(model, MDP) else _of_simulator
    found: Loops = model._derived("loops", lambda: find(model))
    return found
