"""Bounds on how much better than a policy's own action each other action can be.

Most of the error in a policy's values is shared by neighbouring states, and does not affect the
choice between them. To see that cancel takes a dense matrix, so this serves small models only.
"""

import numpy as np

from ..kernels.arrays import Flags, Floats
from .robust_backup import ROUNDING, RobustBackup

MOST_WORK = 3e7  # outcomes x states, and states cubed / 30
ROUNDS = 4


def advantage_bounds(
    below: RobustBackup,
    above: RobustBackup,
    price: Floats,
    reward: tuple[Floats, Floats],
    chosen: Flags,
    value: tuple[Floats, Floats],
) -> Floats | None:
    """Upper bounds on Q_policy - V_policy as (S, A), or None if the model is too large.

    `reward` and `value` are lower and upper bounds on the mean rewards and on V_policy. The backups
    carry no rewards, and hold for every V at once, at the given `price`.
    """
    from scipy import sparse

    evidence = above.evidence
    tally, gamma, (n_states, n_actions) = evidence.tally, evidence.criterion.gamma, chosen.shape
    if max(len(tally.times) * n_states, n_states**3 / 30) > MOST_WORK:
        return None
    has, own = evidence.available.ravel(), np.flatnonzero(chosen)
    own_by_row = np.repeat(own, n_actions)
    least, most = (np.where(has, bound.ravel(), 0.0) for bound in reward)
    r = (least + most) / 2

    # The policy's values in the counted model, which differ from the true ones by visits @ noise.
    # Row 0 of `visits`, like column 0 of P, stands for the end of an episode.
    entries = gamma * tally.frequency, tally.target + 1, tally.start
    P = sparse.csr_array(entries, shape=(len(has), n_states + 1))
    visits = np.zeros((n_states + 1, n_states))
    visits[1:] = np.linalg.inv(np.eye(n_states) - P[own].toarray()[:, 1:])
    v = visits @ r[own]
    future, onward = P @ v, P @ visits
    highest, lowest = (np.where(has, backup(v[1:]).ravel(), 0.0) for backup in (above, below))
    noise_at_v = (most - r) + np.maximum(highest - future, future - lowest)

    # The noise at the true values is larger by the probabilities' error times the values' error.
    radius = price / np.maximum(tally.samples, 1)
    moved = (np.minimum(np.sqrt(radius / 2), 1) + 16 * ROUNDING) * (
        np.diff(tally.start) > 1
    )  # by Pinsker
    unseen = 0 if tally.complete else np.minimum(radius, 1)
    span = max((value[1] - v[1:]).max(), 0) + max((v[1:] - value[0]).max(), 0)
    filled = np.flatnonzero(has)
    apart = abs(visits[tally.target + 1] - visits[tally.target[tally.start[tally.row]] + 1])
    local = np.full(len(has), span)
    for _ in range(ROUNDS):
        noise = noise_at_v + gamma * (moved * local + unseen * span)
        distance = apart @ noise[own]
        # Distances are measured from a row's first outcome, so any two are within twice the most.
        width = np.diff(tally.start)[filled]
        spans = np.maximum.reduceat(distance, tally.start[filled]) * np.minimum(width - 1, 2)
        local[filled] = np.minimum(local[filled], spans)

    q = r + future
    doubt = noise + noise[own_by_row] + abs(onward - onward[own_by_row]) @ noise[own]
    rounding = 1e-12 * evidence.criterion.effective_horizon * abs(v).max()
    advantage = np.where(has, q - q[own_by_row] + doubt + rounding, -np.inf)
    advantage[own] = 0
    return advantage.reshape(chosen.shape)
