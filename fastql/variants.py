"""The parts for writing a synchronous algorithm of your own. docs/algorithms.md has an example."""

from .algorithms.base import Algorithm
from .engine.backup import Backup
from .kernels.structs import AVERAGED, CENTRED, DOUBLE, FROZEN, GREEDY, MOMENTUM

__all__ = ["AVERAGED", "CENTRED", "DOUBLE", "FROZEN", "GREEDY", "MOMENTUM", "Algorithm", "Backup"]
