"""Drawing values and a policy on a grid of states."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from .._util import checks
from ..kernels.arrays import Floats, Ints
from ..models.labelled import by_pair, by_state, policy_of_answer
from ..models.labels import Grid, in_order, is_numbered
from ..models.model import Model, require_model
from ..models.outcomes import rows_of
from ..sampling import sampler_for
from .plots import axes_or_new

COMPASS = {"up": (-1, 0), "north": (-1, 0), "down": (1, 0), "south": (1, 0)}
COMPASS |= {"left": (0, -1), "west": (0, -1), "right": (0, 1), "east": (0, 1)}
MOST_MARKS = 30  # along a side; more arrows or labels than that cannot be read


def _axis(entries: Sequence[Any]) -> Sequence[Any]:
    """The labels along one axis. Missing integers are filled in, so that a map's walls show."""
    if all(isinstance(x, numbers.Integral) for x in entries):
        return range(min(entries), max(entries) + 1)
    return in_order(set(entries))


def _cells(states: Sequence[Any], shape: tuple[int, int] | None) -> tuple[Ints, Ints, Grid]:
    """Each state's row and column, and the axes."""
    if shape is None and is_numbered(states) and math.isqrt(len(states)) ** 2 == len(states):
        shape = (math.isqrt(len(states)),) * 2
    grid = states if shape is None else Grid(row=shape[0], column=shape[1])
    if isinstance(grid, Grid) and len(grid.shape) == 2 and len(grid) == len(states):
        return *np.divmod(np.arange(len(grid)), grid.shape[1]), grid
    if shape is None and all(isinstance(state, tuple) and len(state) == 2 for state in states):
        rows, columns = zip(*states, strict=True)
        grid = Grid(row=_axis(rows), column=_axis(columns))
        return *np.divmod(np.array(list(map(grid.index, states))), grid.shape[1]), grid
    raise ValueError(
        f"the {len(states)} states are neither pairs nor a square; give shape=(rows, columns) with "
        "that product"
    )


def _directions(model: Model, row: Ints, column: Ints) -> Floats | None:
    """Each action's step as (down, right), from its name or else from its mean move.

    The result is None if the actions do not look like moves on the grid.
    """
    named = [COMPASS.get(str(action).lower()) for action in model.actions]
    if all(named):
        return np.array(named, np.float64)
    table = sampler_for(model).table
    if table is None or isinstance(model.actions[0], str) or len(table.available_by_stage) > 1:
        return None
    outcomes = table.outcomes
    state, action = np.divmod(rows_of(outcomes.start), model.n_actions)
    moves = np.stack([axis[outcomes.target] - axis[state] for axis in (row, column)])
    p = outcomes.p * (outcomes.target >= 0)
    short = p * (abs(moves).max(axis=0) <= 1)
    mean = np.stack([np.bincount(action, short * move, model.n_actions) for move in moves], axis=1)
    snapped = np.round(mean / (abs(mean).max(axis=1, keepdims=True) + 1e-9 * short.sum() + 1e-300))
    distinct = len(np.unique(snapped, axis=0)) == model.n_actions
    return snapped if distinct and short.sum() >= 0.8 * p.sum() else None


def _has_a_choice(model: Model, q: Floats) -> Any:
    """By state, whether to draw its action.

    It is False where a table's available actions are all worth 0, as in a wall, a hole or a goal.
    """
    return ~np.isin(q, [0, -np.inf]).all(axis=1) | (sampler_for(model).table is None)


def _entered(model: Model) -> Any:
    """By state, whether another state leads to it without ending the episode. A wall has False."""
    entered = np.zeros(model.n_states + 1, np.bool_)
    if table := sampler_for(model).table:
        target = table.outcomes.target
        state = rows_of(table.outcomes.start) // model.n_actions % model.n_states
        entered[target[target != state]] = True
    return entered[:-1]


def plot_grid(
    model: Model,
    answer: Any,
    shape: tuple[int, int] | None = None,
    *,
    stage: int = 0,
    ax: Any = None,
) -> Any:
    """The values in colour, with the policy as arrows, or as labels if actions are not moves.

    Cells in which no step is ever taken, such as walls and holes, are grey.

    Args:
        answer: A solution, a result without replicates, a fit or a `QTable`, for this model.
        shape: (rows, columns), unless the states are pairs or their number is a square.
        stage: Which one to draw, with a horizon.
    """
    require_model(model)
    q, v = by_pair("answer", answer, model.names), by_state("answer", answer, model.names)
    if np.shape(q) != model.shape:
        raise ValueError(
            f"answer has a table of shape {np.shape(q)}; this model's is {model.shape}"
        )
    policy = policy_of_answer("answer", answer, model.names, model.available_by_stage)
    at: Any = checks.indices("stage", stage, model.criterion.stages)
    q, v, policy = (x[at] if model.horizon else x for x in (q, v, policy))
    row, column, grid = _cells(model.states, shape)
    directions, marked = _directions(model, row, column), _has_a_choice(model, q)
    picture = np.full(grid.shape, np.nan)
    picture[row, column] = np.where(marked | _entered(model), v, np.nan)

    ax = axes_or_new(ax)
    image = ax.imshow(picture, cmap="viridis", aspect="equal" if directions is not None else "auto")
    ax.set_facecolor("lightgray")
    ax.figure.colorbar(image, ax=ax, label="bias" if model.average else "value", shrink=0.8)
    for axis, (name, labels) in zip((ax.yaxis, ax.xaxis), grid.axes.items(), strict=True):
        found = MaxNLocator(12, steps=[1, 2, 5], integer=True).tick_values(0, len(labels))
        ticks = [int(k) for k in found if 0 <= k < len(labels)]
        axis.set_ticks(ticks, [str(labels[k]) for k in ticks])
        axis.set_label_text(name)

    every = -(-max(grid.shape) // MOST_MARKS)
    shown = np.flatnonzero(marked & (row % every == 0) & (column % every == 0))
    ink = np.where(np.ma.filled(image.norm(v[shown]), 0) > 0.55, "black", "white")
    if directions is None:
        size = min(10, 180 * every / max(grid.shape))
        for state, colour in zip(shown.tolist(), ink, strict=True):
            text = str(model.actions[policy[state]])
            ax.text(
                column[state], row[state], text, color=colour, size=size, ha="center", va="center"
            )
    else:
        down, right = (0.6 * every * directions[policy[shown]]).T
        style = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "xy", "pivot": "middle"}
        ax.quiver(
            column[shown],
            row[shown],
            right,
            down,
            color=ink,
            width=0.07 * every,
            headwidth=4,
            headlength=4,
            headaxislength=3.5,
            **style,
        )
    return ax
