"""Reading lists of transitions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._util import checks
from ...kernels.arrays import Flags, Floats, Ints
from ...kernels.structs import TERMINAL
from ..labels import Names
from ..model import read_available, require_actions
from ..outcomes import Outcomes
from .columns import BLANK, LARGEST_ACTION, read_columns, require_one_order


def read_transitions(
    state: ArrayLike,
    action: ArrayLike,
    next_state: ArrayLike,
    probability: ArrayLike,
    reward: ArrayLike,
    terminated: ArrayLike | None,
    states: Sequence[Any] | None,
    actions: Sequence[Any] | None,
) -> tuple[Outcomes, Flags, Names]:
    """Labels that are not given are found from the columns."""
    require_one_order(
        {"state": state, "action": action, "next_state": next_state, "probability": probability}
        | {"reward": reward, "terminated": terminated}
    )
    ends = checks.flags("terminated", False if terminated is None else terminated)
    numbers = {
        "probability": checks.finite("probability", probability),
        "reward": checks.floats("reward", reward),
    }
    (s, following), states = read_columns(
        {"state": state, "next_state": next_state}, states, 1, np.True_
    )
    (a,), actions = read_columns({"action": action}, actions, LARGEST_ACTION)
    columns: dict[str, Any] = {"state": s, "action": a, "next_state": following} | numbers
    s, a, following, p, r, ends = checks.columns(columns | {"terminated": ends})
    if not len(s):
        raise ValueError("there are no transitions; a model needs at least one")
    if following.min() == BLANK:
        if (lacking := (following == BLANK) & ~ends).any():
            raise ValueError(
                f"next_state[{lacking.argmax()}] is -1 or blank, but it is not terminated"
            )
        following = np.where(following == BLANK, s, following)
    if p.min() < 0:
        raise ValueError(f"probability[{p.argmin()}] is {p.min()}; it must lie in [0, 1]")
    names = Names(states, actions)
    with names.in_errors():
        available = read_available(None, len(states), len(actions))
        return _outcomes(s, a, following, p, r, ends, available), available, names


def _outcomes(
    s: Ints, a: Ints, following: Ints, p: Floats, r: Floats, ends: Flags, available: Flags
) -> Outcomes:
    """It leaves only the listed pairs in `available`."""
    row = s * available.shape[1] + a
    listed = np.zeros(available.size, np.bool_)
    listed[row] = True
    available &= listed.reshape(available.shape)
    if not np.isfinite(r).all():
        available.flat[row[r == -np.inf]] = False
        checks.finite("reward", np.where(available.ravel()[row] & (p > 0), r, 0.0))

    # A state that is only ever entered as an episode ends needs no rows of its own: it is worth 0.
    final = np.zeros(len(available), np.bool_)
    final[following[ends]] = True
    if final.any():
        final[s] = final[following[~ends & (p > 0)]] = False
        available[final, 0] = True
        following = np.where(ends, TERMINAL, following)
        extra = np.flatnonzero(final) * available.shape[1]
        row, following, p, r = (
            np.append(column, np.broadcast_to(filler, len(extra)))
            for column, filler in [(row, extra), (following, TERMINAL), (p, 1.0), (r, 0.0)]
        )
    require_actions(available)
    return Outcomes.from_list(row, following, p, r, available)
