"""Where a table's episodes end, whether or not its transitions are marked as terminated."""

from typing import TYPE_CHECKING

import numpy as np

from ..kernels.arrays import Flags, Int32s
from ..kernels.structs import TERMINAL
from .outcomes import rows_of

if TYPE_CHECKING:
    from .table import MDP


def _staying(table: "MDP", at_no_reward: bool) -> Flags:
    """The states that no action can leave. With a horizon there are none, as stages move on."""
    if table.horizon:
        return np.zeros(table.n_states, np.bool_)
    outcomes = table.outcomes
    state = rows_of(outcomes.start) // table.n_actions
    acts = outcomes.target != state
    if at_no_reward:
        acts |= outcomes.each_reward() != 0
    return np.bincount(state[acts], minlength=table.n_states) == 0


def with_rests_as_ends(table: "MDP") -> Int32s:
    """The outcomes' next states, with TERMINAL for any that only loops to itself at reward 0."""

    def find() -> Int32s:
        rests, target = _staying(table, at_no_reward=True), table.outcomes.target
        ends = np.append(rests, True)
        return np.where(ends[target], np.int32(TERMINAL), target) if rests.any() else target

    return table.cached("rests as ends", find)


def is_continuing(table: "MDP") -> bool:
    """Whether play goes on for ever, with no termination, no horizon and no absorbing state."""
    ends = table.horizon or (table.outcomes.target == TERMINAL).any()
    return not (ends or (table.n_states > 1 and _staying(table, at_no_reward=False).any()))
