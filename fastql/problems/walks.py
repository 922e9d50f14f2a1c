"""Walks on a grid."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._util import checks
from ..kernels.arrays import Flags
from ..models.criterion import Criterion
from ..models.labels import Grid, Names
from ..models.table import MDP

DIRECTIONS = "up", "right", "down", "left"
DOWN, RIGHT = np.array([-1, 0, 1, 0]), np.array([0, 1, 0, -1])


def _read_map(text: str | Iterable[str]) -> tuple[Flags, Flags, Flags]:
    """The walls, the starts and the goals."""
    given = text.splitlines() if isinstance(text, str) else text
    lines = [list("".join(line.split())) for line in given if line.strip()]
    if len(set(map(len, lines))) != 1:
        raise ValueError(
            f"the map's rows have {[*map(len, lines)]} cells; make them equal, with . if open"
        )
    cells = np.array(lines)
    if not (known := np.isin(cells, list("#.SG"))).all():
        raise ValueError(
            f"{checks.place('map', known.argmin(), cells.shape)} is "
            f"{cells.flat[known.argmin()]!s}; "
            "use # for a wall, . for an open cell, S for a start and G for a goal"
        )
    if "G" not in cells:
        raise ValueError("the map has no goal; mark one with G")
    return cells == "#", cells == "S" if "S" in cells else cells == ".", cells == "G"


def _open_field(height: int, width: int | None) -> tuple[Flags, Flags, Flags]:
    height = checks.count("height", height, 1)
    width = height if width is None else checks.count("width", width, 1)
    checks.fits_in_memory(
        f"a {height} x {width} grid", 1200 * height * width, "ask for a smaller one"
    )
    blocked, first, goal = np.zeros((3, height, width), np.bool_)
    first[0, 0] = goal[-1, -1] = True
    return blocked, first, goal


def gridworld(
    height: int | str | Iterable[str],
    width: int | None = None,
    gamma: float | None = None,
    *,
    slip: float = 0.2,
    walls: Iterable[tuple[int, int]] = (),
    horizon: int | None = None,
    terminal: Any = None,
    average: bool = False,
) -> MDP:
    """A walk from the top left corner to the bottom right, at a reward of -1 a step.

    State `row * width + column` has the actions up, right, down and left. With probability `slip`
    a move goes to one side instead. Edges and `walls`, given as (row, column), block it. The goal
    and the walls absorb with reward 0.

    In place of the sizes, give a map in text: `#` is a wall, `.` an open cell, `S` a start and `G`
    a goal. States are then labelled (row, column), and actions by their names. Without a
    horizon or `average`, reaching a goal terminates.
    """
    drawn: Any = height
    names = None
    if isinstance(height, str | list | tuple):
        if width is not None:
            raise ValueError(
                f"a map has its own width, so leave out {width}; give a discount as gamma="
            )
        blocked, first, goal = _read_map(height)
        names = Names.read(None, None, Grid(row=len(goal), column=len(goal.T)), DIRECTIONS)
    else:
        blocked, first, goal = _open_field(drawn, width)
    (rows, columns), slip = goal.shape, checks.real("slip", slip, 0, 1)
    for row, column in walls:
        blocked[
            checks.indices("a wall's row", row, rows),
            checks.indices("a wall's column", column, columns),
        ] = True

    state, action, turn = (a.ravel() for a in np.indices((goal.size, 4, 3)))
    move = (action + turn - 1) % 4
    row = np.clip(state // columns + DOWN[move], 0, rows - 1)
    column = np.clip(state % columns + RIGHT[move], 0, columns - 1)
    rests = (blocked | goal).ravel()[state]
    following = np.where(rests | blocked[row, column], state, row * columns + column)
    p = np.array([slip / 2, 1 - slip, slip / 2])[turn]
    reward, start = np.where(rests, 0.0, -1.0), (first if first.any() else goal).ravel()
    ends = goal.ravel()[following] & bool(names and not (horizon or average))
    table = MDP.from_transitions(state, action, following, p, reward, ends)
    criterion = Criterion.read(gamma, horizon, terminal, average)
    return MDP.from_outcomes(table.outcomes, table.available, criterion, start / start.sum(), names)


def windy_gridworld(gamma: float = 1, **criterion: Any) -> MDP:
    """Example 6.5 of Sutton and Barto (2018): reach (3, 7) from (3, 0), at -1 a step.

    In the middle columns a wind adds one or two cells upwards to each move. The best path has 15
    steps. `horizon` and `terminal` are as for `MDP`.
    """
    wind = 0, 0, 0, 1, 1, 1, 2, 2, 1, 0

    def outcomes(cell: tuple[int, int], action: str) -> Any:
        (row, column), move = cell, DIRECTIONS.index(action)
        following = (
            min(max(row + DOWN[move] - wind[column], 0), 6),
            min(max(column + RIGHT[move], 0), 9),
        )
        return [(1, following, -(cell != (3, 7)), (3, 7) in (cell, following))]

    return MDP.from_function(
        outcomes, (3, 0), DIRECTIONS, gamma, states=Grid(row=7, column=10), **criterion
    )
