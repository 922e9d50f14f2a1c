"""Fast, reproducible tabular Q-learning, and exact solvers to check it against."""

from . import problems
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
from .exact.bellman import SolveError
from .exact.solver import evaluate, solve
from .kernels import BackendError
from .learner import Learner, learn
from .models.mdp import MDP
from .recording import Record
from .results import History, Result, Solution

__all__ = [
    "MDP",
    "BackendError",
    "Constant",
    "History",
    "Learner",
    "Linear",
    "Polynomial",
    "QLearning",
    "Record",
    "RescaledLinear",
    "RescaledPolynomial",
    "Result",
    "ShiftedLinear",
    "Solution",
    "SolveError",
    "Theorem1Constant",
    "Theorem1Rescaled",
    "evaluate",
    "learn",
    "problems",
    "solve",
]
