"""Dead ends at gamma = 1: the states and actions from which every policy risks endless loss.

Those are worth -inf. The rest is an ordinary model, in which they are not available.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..kernels.arrays import Flags, Int32s, Ints
from ..kernels.structs import TERMINAL, Rows
from ..models.outcomes import rows_of
from ..models.table import MDP
from ..results import Solution
from .average import classes_of
from .bellman import EPS, Bellman
from .errors import endless_cycle
from .graph import Graph


def _surely_stopping(rows: Rows) -> Flags:
    """The rows after which play can be sure to end, or to come to rest at reward 0.

    Let every such stop lead to one more state, from which play may begin again anywhere. These rows
    are then the ones in that state's end component.
    """
    graph, n, size = Graph(rows), len(rows.first) - 1, len(rows.reward)
    rests = graph.end_components(rows.reward == 0)[0]
    stops = (rows.target == TERMINAL) | np.repeat(rests, np.diff(rows.start))
    target = np.append(np.where(stops, n, rows.target), np.arange(n)).astype(np.int32)
    start = np.append(rows.start, len(rows.target) + 1 + np.arange(n))
    reward = np.append(rows.reward, np.zeros(n))
    looped = Graph(Rows(np.append(rows.first, size + n), start, target, rows.p, reward, 1.0, -1))
    kept, label = looped.end_components(reward > -np.inf)
    return np.asarray(kept[:size] & (label[graph.owner] == label[n]))


def doomed_pairs(bellman: Bellman) -> Flags:
    """By state and action, whether it is available and worth -inf.

    Raises:
        Unbounded: Among the dead ends is a cycle that loses nothing.
    """
    rows, n = bellman.rows, bellman.n
    safe = _surely_stopping(rows).reshape(n, -1)
    reward, dead = rows.reward.reshape(n, -1), np.flatnonzero(~safe.any(axis=1))
    if (reward[dead] > 0).any():
        part = bellman.restricted(dead)
        classes = classes_of(part, EPS * part.reward_size)
        # A class without gains loses on average however little it seems to, as it is no rest.
        gains = np.asarray((classes.inside & (part.rows.reward > 0)).reshape(part.n, -1).any(1))
        if (lossless := gains[classes.states] & (classes.gain >= -classes.bound)).any():
            raise endless_cycle(int(dead[classes.states[lossless.argmax()]]))
    return np.asarray(~safe & (reward > -np.inf))


def ended(doomed: Flags, available: Flags, start: Ints, target: Int32s) -> tuple[Flags, ...]:
    """The pairs that stay available, and by row and by outcome, which are to end at reward 0.

    A model needs an action in every state, so a dead end keeps its first. No safe action leads
    there. If the outcomes are samples, a few may that `doomed` did not know of, and they are added.
    """
    row, doomed = rows_of(start), doomed.copy()
    while True:
        dead = ~(available & ~doomed).any(axis=1)
        entering = row[np.append(dead, False)[target]]
        if doomed.flat[entering].all():
            break
        doomed.flat[entering] = True
    kept = available & ~doomed
    kept[dead, available[dead].argmax(axis=1)] = True
    return kept, doomed, doomed.ravel()[row]


def around_dead_ends(table: MDP, doomed: Flags, solve: Callable[[MDP], Solution]) -> Solution:
    """Solves the table without the `doomed` pairs, and gives those -inf."""
    old = table.outcomes
    kept, doomed, ends = ended(doomed, table.available, old.start, old.target)
    outcomes = replace(
        old,
        target=np.where(ends, np.int32(TERMINAL), old.target),
        mean_reward=np.where(doomed.ravel(), 0.0, old.mean_reward),
        reward=np.where(ends, 0.0, old.reward) if len(old.reward) else old.reward,
    )
    found = solve(MDP.from_outcomes(outcomes, kept, table.criterion, None, table.names))
    found.q[doomed], found.v[(doomed & kept).any(axis=1)] = -np.inf, -np.inf
    return found
