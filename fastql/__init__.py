"""Fast, reproducible tabular Q-learning, and exact solvers to check it against."""

from importlib import import_module
from typing import Any

from . import problems
from .algorithms.asynchronous import AsyncQ
from .algorithms.double import DoubleQ
from .algorithms.model_based import ModelBased
from .algorithms.qlearning import QLearning
from .algorithms.schedules import (
    Constant,
    Linear,
    Polynomial,
    RescaledLinear,
    RescaledPolynomial,
    ShiftedLinear,
    Theorem1Constant,
    Theorem1Rescaled,
)
from .algorithms.speedy import SpeedyQ
from .algorithms.variance_reduced import VarianceReducedQ
from .certificate import certify
from .checkpoint import CheckpointError
from .exact.bellman import SolveError
from .exact.evaluation import evaluate
from .exact.solver import solve
from .kernels import BackendError
from .learner import Learner
from .learning import BudgetError, learn
from .models.mdp import MDP
from .models.simulator import Simulator, SimulatorError
from .qtable import QTable
from .recording import Record
from .results import History, Result, Solution

__all__ = [
    "MDP",
    "AsyncQ",
    "BackendError",
    "BudgetError",
    "CheckpointError",
    "Constant",
    "DoubleQ",
    "History",
    "Learner",
    "Linear",
    "ModelBased",
    "Polynomial",
    "QLearning",
    "QTable",
    "Record",
    "RescaledLinear",
    "RescaledPolynomial",
    "Result",
    "ShiftedLinear",
    "Simulator",
    "SimulatorError",
    "Solution",
    "SolveError",
    "SpeedyQ",
    "Theorem1Constant",
    "Theorem1Rescaled",
    "VarianceReducedQ",
    "certify",
    "evaluate",
    "learn",
    "problems",
    "solve",
]


def __getattr__(name: str) -> Any:
    """These import pandas or Numba, so they load on first use."""
    if name in ("experiments", "jit"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
