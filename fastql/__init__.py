"""Fast, reproducible tabular Q-learning, and exact solvers to check it against."""

from importlib import import_module
from typing import Any

from . import problems, variants
from ._util.archives import CheckpointError
from .algorithms.adaptive import AdaptiveSampling
from .algorithms.asynchronous import AsyncQ
from .algorithms.double import DoubleQ
from .algorithms.model_based import ModelBased
from .algorithms.qlearning import QLearning
from .algorithms.relative import RelativeQ
from .algorithms.sarsa import Sarsa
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
from .algorithms.ucb import UCBQ
from .algorithms.ucbvi import UCBVI
from .algorithms.variance_reduced import VarianceReducedQ
from .confidence.certificate import certify
from .exact.errors import SolveError
from .exact.evaluation import evaluate
from .exact.long_run import stationary
from .exact.solver import solve
from .exact.textbook import iterates
from .kernels import BackendError
from .loading import load
from .logs.fitting import Fit, fit
from .models.environment import Environment
from .models.labels import Grid
from .models.simulator import Simulator, SimulatorError
from .models.table import MDP
from .online.qtable import QTable
from .results import History, Result, Solution
from .run.learner import Learner, learn
from .run.records import Record
from .run.simulation import Simulation, simulate
from .run.stopping import BudgetError

__version__ = "0.3.0"

__all__ = [
    "MDP",
    "UCBQ",
    "UCBVI",
    "AdaptiveSampling",
    "AsyncQ",
    "BackendError",
    "BudgetError",
    "CheckpointError",
    "Constant",
    "DoubleQ",
    "Environment",
    "Fit",
    "Grid",
    "History",
    "Learner",
    "Linear",
    "ModelBased",
    "Polynomial",
    "QLearning",
    "QTable",
    "Record",
    "RelativeQ",
    "RescaledLinear",
    "RescaledPolynomial",
    "Result",
    "Sarsa",
    "ShiftedLinear",
    "Simulation",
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
    "fit",
    "iterates",
    "learn",
    "load",
    "problems",
    "simulate",
    "solve",
    "stationary",
    "variants",
]


def __getattr__(name: str) -> Any:
    """Imports these modules on first use, as they need pandas or Numba or are seldom used."""
    if name in ("compat", "experiments", "jit"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
