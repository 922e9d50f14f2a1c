"""The instances on which Q-learning is proven to be slow."""

import numpy as np

from .._util import checks
from ..models.table import MDP


def _stay(gamma: float, least: float) -> float:
    gamma = checks.real("gamma", gamma, least, 1, "[)")
    return (4 * gamma - 1) / (3 * gamma)


def hard(gamma: float) -> MDP:
    """The hard instance of Li et al. (2021), equation 26, for gamma >= 3/4.

    State 0 absorbs with reward 0, and state 3 with reward 1. States 1 and 2 pay 1, and stay with
    probability (4 gamma - 1) / (3 gamma) or else fall to state 0. They differ only in that state 1
    has that action twice, which is what makes Q-learning over-estimate it.
    V* = (0, 3/4, 3/4, 1) / (1 - gamma).
    """
    p = _stay(gamma, 0.75)
    P = np.zeros((4, 2, 4))
    P[0, 0, 0] = P[3, 0, 3] = 1
    P[1, :, 1] = P[2, 0, 2] = p
    P[1, :, 0] = P[2, 0, 0] = 1 - p
    return MDP(P, [0, 1, 1, 1], gamma, available=P.any(axis=2))


def wainwright(gamma: float) -> MDP:
    """The five-state instance of Wainwright (2019), for gamma >= 1/4.

    State 0's actions lead to states 1 and 2. Under either action, these pay 1 and stay as in
    `hard`, or else fall to states 3 and 4, which absorb with reward 0.
    """
    p = _stay(gamma, 0.25)
    P = np.zeros((5, 2, 5))
    P[0, 0, 1] = P[0, 1, 2] = P[3, :, 3] = P[4, :, 4] = 1
    P[1, :, 1] = P[2, :, 2] = p
    P[1, :, 3] = P[2, :, 4] = 1 - p
    return MDP(P, [0, 1, 1, 0, 0], gamma)
