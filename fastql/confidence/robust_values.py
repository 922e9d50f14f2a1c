"""Solving a counted model optimistically or pessimistically, with a proof of the result.

The search is Newton's method: the bound on each backup is replaced by its tangent, which makes an
ordinary MDP. Nothing rests on its converging. The proof is one last backup; see docs/bounds.md.
"""

import numpy as np

from ..exact.bellman import EPS
from ..exact.errors import SolveError
from ..exact.graph import Graph
from ..exact.optimum import optimum
from ..kernels.arrays import Flags, Floats
from ..models.criterion import Kind
from ..results import greedy
from .evidence import solver_method
from .robust_backup import RobustBackup

MOST_STEPS = 30
PATIENCE = 4  # steps without progress, which happens only while the bounds are nearly trivial
FREE_STEPS = 3  # in which each row may choose any bet
CLOSE_ENOUGH = 0.005  # of the bound's distance from the first guess
MARGIN = 1e-9  # on each step of an episode, relative to the values, so that inequalities are strict


def _rounding(backup: RobustBackup, v: Floats) -> float:
    """A bound on what float64 adds to one backup."""
    return float(4 * EPS * (backup.widest + 8) * (abs(v).max() + backup.reward_size))


def _by_stage(backup: RobustBackup, extra: Floats) -> Floats:
    q, v = np.empty(backup.evidence.shape), backup.evidence.final_values
    for stage in reversed(range(len(q))):
        q[stage] = backup(v, stage) + extra[stage] + backup.sign * _rounding(backup, v)
        v = q[stage].max(axis=1)
    return q


def _discounted(backup: RobustBackup, extra: Floats, guess: Floats) -> Floats:
    evidence, sign = backup.evidence, backup.sign
    gamma, horizon = evidence.criterion.gamma, evidence.criterion.effective_horizon
    # No value can pass that of earning the extreme reward for ever, or once if it is a loss.
    allowed = extra > -np.inf
    reward = sign * backup.extreme_reward + (sign * extra[allowed]).max()
    limit = max(reward * horizon, reward) + _rounding(backup, guess) * horizon
    best, v = np.full(np.count_nonzero(allowed), limit), guess
    least, idle = np.inf, 0
    for step in range(MOST_STEPS):
        q = backup(v, free=step < FREE_STEPS) + extra
        change, noise = greedy(q)[0] - v, _rounding(backup, v)
        shortfall = gamma * horizon * max((sign * change).max(), 0) + horizon * noise
        best = np.minimum(best, sign * q[allowed] + shortfall)
        size = abs(change).max()
        goal = CLOSE_ENOUGH * abs(v - guess).max() + 4 * horizon * noise
        least, idle = min(least, size), 0 if size < 0.7 * least else idle + 1
        if horizon * size <= goal or idle == PATIENCE:
            break
        advantage = (q - v[:, None]).ravel()
        tangent = evidence.bellman(backup.start, backup.target, backup.weight, advantage)
        aim = max(goal / 8, 1e-3 * size)
        found = optimum(tangent, aim, solver_method(evidence.criterion))
        v = sign * np.minimum(sign * (v + found.q[found.policy]), limit)
    q = np.full(extra.shape, -np.inf)
    q[allowed] = sign * best
    return q


def _total(backup: RobustBackup, extra: Floats, guess: Floats, free_rows: Flags | None) -> Floats:
    """Without a discount, a V that every backup strictly improves on is a bound.

    No V is strict on a loop of zero reward, so a table's loops count as single states.
    """
    evidence, sign, tally = backup.evidence, backup.sign, backup.evidence.tally
    n_states, allowed = len(guess), extra > -np.inf
    inside, region = np.zeros(extra.size, np.bool_), np.arange(n_states, dtype=np.int32)
    if free_rows is not None:
        even = 1 / np.diff(tally.start)[tally.row]
        support = evidence.bellman(tally.start, tally.target, even, extra.ravel())
        inside, region = Graph(support.rows).end_components(free_rows & allowed.ravel())
    may_rest = inside.reshape(extra.shape).any(axis=1)

    def best_in_region(values: Floats) -> Floats:
        best = np.full(n_states, -np.inf)
        np.maximum.at(best, region, values)
        return best[region]

    v = guess
    for step in range(MOST_STEPS):
        margin, v = MARGIN * (abs(v).max() + 1), best_in_region(v)
        v = np.where(may_rest & (v < margin / 4), 0.0, v)
        q = backup(v, free=step < FREE_STEPS) + extra
        leaving = best_in_region(np.where(inside.reshape(q.shape), -np.inf, q).max(axis=1))
        proven = sign * (v - leaving) > _rounding(backup, v)
        if step and (proven | (may_rest & (v == 0) & (sign < 0))).all():
            return q + sign * _rounding(backup, v)
        weight = (
            backup.weight if free_rows is None else np.where(inside[tally.row], even, backup.weight)
        )
        expected = np.empty(q.size)
        evidence.kernels.row_totals(
            backup.start, weight * np.append(v, 0.0)[backup.target], expected
        )
        reward = np.where(inside, 0.0, q.ravel() - expected + sign * margin)
        try:
            found = optimum(evidence.bellman(backup.start, backup.target, weight, reward), margin)
        except SolveError:
            break
        v = found.q.reshape(q.shape).max(axis=1)
    # Nothing is proven, unless no reward lies on this side of 0.
    one_sided = sign * backup.extreme_reward <= 0 and (sign * extra[allowed] <= 0).all()
    return np.where(allowed, 0.0 if one_sided else sign * np.inf, -np.inf)


def robust_values(
    backup: RobustBackup, extra: Floats, guess: Floats, free_rows: Flags | None
) -> Floats:
    """A bound on the optimal Q-table, as (stages, S, A).

    Args:
        extra: A known reward for each stage and pair, on top of those in the tally. Pairs that may
            not be used have -inf.
        guess: Values to start from, (stages, S).
        free_rows: The rows whose mean reward is known to be 0, if the tally is complete.
    """
    match backup.evidence.criterion.kind:
        case Kind.HORIZON:
            return _by_stage(backup, extra)
        case Kind.DISCOUNTED:
            return _discounted(backup, extra[0], guess[0])[None]
        case _:
            return _total(backup, extra[0], guess[0], free_rows)[None]
