"""Backward induction, for the optimum or for a given policy, in memory of stages times states."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._util import checks
from ..kernels.arrays import Floats
from ..models.policies import as_chances
from ..models.table import MDP, rows_of_stage
from ..results import Solution
from .bellman import Bellman

SMALL_TABLE = 2**17  # entries; a Q-table is kept if it is no larger than this, or than the model


def stages(mdp: MDP, bellman: Bellman, choices: Any = None) -> Iterator[tuple[int, float]]:
    """Backs up each stage into `bellman.values`, from the last. Yields it, and an error bound.

    `choices` is a policy from `read_choices`, to follow instead of the best actions.
    """
    bellman.values[:], bound = mdp.criterion.final_values(mdp.n_states), 0.0
    last, differ, gamma = mdp.criterion.stages - 1, len(mdp.available_by_stage) > 1, mdp.gamma
    for stage in range(last, -1, -1):
        if differ:
            bellman.rows = rows_of_stage(mdp, stage)
        if choices is not None and (stage == last or len(choices) > 1):
            own = choices[stage % len(choices), None]
            bellman.mix(as_chances(own, mdp.n_actions).ravel())
        bellman.improve()
        bellman.accept()
        yield stage, (bound := gamma * bound + bellman.noise)


def _by_stage_and_state(mdp: MDP, arrays: int) -> Floats:
    shape = mdp.shape[:-1]
    what = f"{shape[0]:,} stages of {shape[1]:,} states"
    checks.fits_in_memory(what, 8 * arrays * math.prod(shape), "shorten the horizon")
    return np.empty(shape)


def backward_induction(mdp: MDP, bellman: Bellman) -> Solution:
    v, worst = _by_stage_and_state(mdp, 2), 0.0
    policy, q = np.empty(v.shape, np.int64), None
    if math.prod(mdp.shape) <= max(SMALL_TABLE, len(mdp.outcomes.p), mdp.available_by_stage.size):
        q = np.empty((len(v), len(bellman.q)))
    for stage, bound in stages(mdp, bellman):
        v[stage], policy[stage], worst = bellman.values, bellman.policy, max(worst, bound)
        if q is not None:
            q[stage] = bellman.q
    policy -= bellman.rows.first[:-1]
    table = mdp if q is None else q.reshape(mdp.shape)
    settings = mdp.names, mdp.gamma, bellman.mixture.temperature
    return Solution(table, v, policy, float(worst), len(v), None, *settings)


def staged_values(mdp: MDP, bellman: Bellman, choices: Any) -> tuple[Floats, float]:
    """A policy's values, and a bound on their error."""
    v, worst = _by_stage_and_state(mdp, 1), 0.0
    for stage, bound in stages(mdp, bellman, choices):
        v[stage], worst = bellman.values, max(worst, bound)
    return v, worst
