"""What solvers and learners return."""

from .answers import Answer, greedy
from .learned import History, Result
from .solution import Solution

__all__ = ["Answer", "History", "Result", "Solution", "greedy"]
