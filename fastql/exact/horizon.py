"""Optimal values for a finite horizon."""

import math

import numpy as np

from .._util import checks
from ..models.table import MDP
from ..results import Solution, greedy
from .bellman import Bellman, rows_of_stage


def backward_induction(mdp: MDP, bellman: Bellman) -> Solution:
    checks.fits_in_memory(f"a {mdp.shape} table", 24 * math.prod(mdp.shape), "shorten the horizon")
    bellman.values[:] = mdp.criterion.final_values(mdp.n_states)
    q, bound, worst = np.empty(mdp.shape), 0.0, 0.0
    for stage in reversed(range(len(q))):
        if len(mdp.available_by_stage) > 1:
            bellman.rows = rows_of_stage(mdp, stage)
        bellman.q = q[stage].reshape(-1)
        bellman.improve()
        bellman.accept()
        bound = mdp.gamma * bound + bellman.noise
        worst = max(worst, bound)
    return Solution(q, *greedy(q), float(worst), len(q), None, mdp.names)
