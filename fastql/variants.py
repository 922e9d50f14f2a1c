"""The parts for writing an algorithm of your own. docs/variants.md has examples."""

from .algorithms.agent import Agent
from .algorithms.algorithm import Algorithm
from .algorithms.rule import Rule
from .engines.backup import Backup
from .kernels.structs import AVERAGED, CENTRED, DOUBLE, FROZEN, GREEDY, MOMENTUM

__all__ = [
    "AVERAGED", "CENTRED", "DOUBLE", "FROZEN", "GREEDY", "MOMENTUM", "Agent", "Algorithm", "Backup",
    "Rule",
]  # fmt: skip
