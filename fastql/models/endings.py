"""Where a table's episodes end, whether or not its transitions are marked as terminated.

A move into a state that only loops to itself at reward 0, such as a goal, ends an episode. Such a
state is called a rest. With a horizon there are none, since the stages move on.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..kernels.arrays import Flags
from ..kernels.structs import TERMINAL
from .outcomes import rows_of

if TYPE_CHECKING:
    from .table import MDP


def absorbing(table: "MDP") -> Flags:
    """The states that no action can leave."""
    if table.horizon:
        return np.zeros(table.n_states, np.bool_)
    # Outcomes are sorted by next state, so a row's first and last show whether it stays.
    first, target = table.outcomes.start, table.outcomes.target
    state, rows = np.arange(table.n_states)[:, None], np.minimum(first, len(target) - 1)
    stays = (target[rows[:-1]] == target[first[1:] - 1]).reshape(table.shape)
    stays &= target[rows[:-1]].reshape(table.shape) == state
    return np.asarray((stays | ~table.available).all(axis=1))


def rests_of(table: "MDP") -> Flags:
    def find() -> Flags:
        if (rests := absorbing(table)).any():
            paying = table.outcomes.each_reward() != 0
            rests[rows_of(table.outcomes.start)[paying] // table.n_actions] = False
        return rests

    return table.cached("rests", find)


def with_rests_as_ends(table: "MDP") -> "MDP":
    """The same table, in which every move into a rest is terminated."""

    def make() -> "MDP":
        outcomes, ends = table.outcomes, np.append(rests_of(table), True)
        target = np.where(ends[outcomes.target], np.int32(TERMINAL), outcomes.target)
        return table.from_outcomes(
            replace(outcomes, target=target), table.available, table.criterion, None, table.names
        )

    return table.cached("rests as ends", make) if rests_of(table).any() else table
