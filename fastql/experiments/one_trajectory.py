"""The hard instance along one trajectory, for the journal version's H^4 / (mu_min T)."""

import numpy as np

import fastql as fq

# Every action is as likely as another, and nothing ever resets the trajectory.
UNBROKEN = fq.AsyncQ(epsilon=1, time_limit=None)


def recurrent_hard(horizon: int, weight: float = 1.0) -> fq.MDP:
    """The hard instance, in which a step jumps to a random state with probability 1 / (3 H).

    One trajectory then keeps coming back to every pair, and their shares of its steps do not depend
    on H. A jump picks state 1 `weight` times as often as each other state.
    """
    hard, jump = fq.problems.hard(1 - 1 / horizon), 1 / (3 * horizon)
    landing = np.array([1, weight, 1, 1]) / (3 + weight)
    moves = (1 - jump) * hard.P.toarray().reshape(4, 2, 4) + jump * landing
    return fq.MDP(moves * hard.available[..., None], hard.r, hard.gamma, available=hard.available)


def least_share(model: fq.MDP) -> float:
    """mu_min: the least stationary probability of a pair, under uniformly random actions."""
    policy = model.available / model.available.sum(axis=1, keepdims=True)
    return float((fq.stationary(model, policy)[:, None] * policy)[model.available].min())
