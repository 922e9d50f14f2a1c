"""Checks on matrices and models."""

from typing import Any

from ._inputs import checkSquareStochastic, isNonNegative, isSquare, isStochastic, read_outcomes

__all__ = ["check", "checkSquareStochastic", "getSpan", "isNonNegative", "isSquare", "isStochastic"]


def check(P: Any, R: Any) -> None:
    """Raises an `error.Error` unless the transitions and rewards make an MDP."""
    read_outcomes(P, R)


def getSpan(W: Any) -> Any:
    """The largest entry less the smallest."""
    return W.max() - W.min()
