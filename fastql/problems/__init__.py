"""Standard problems."""

from .exploration import deep_sea, river_swim
from .forestry import forest
from .garnets import garnet
from .hard_instances import hard, wainwright
from .sutton_barto import car_rental, gambler
from .walks import gridworld, windy_gridworld

__all__ = [
    "car_rental", "deep_sea", "forest", "gambler", "garnet", "gridworld", "hard", "river_swim",
    "wainwright", "windy_gridworld",
]  # fmt: skip
