"""pymdptoolbox's checks. The fork gave `getSpan`'s argument another name."""

from typing import Any

from ...mdptoolbox import util
from ...mdptoolbox.util import check, checkSquareStochastic, isNonNegative, isSquare, isStochastic

__all__ = ["check", "checkSquareStochastic", "getSpan", "isNonNegative", "isSquare", "isStochastic"]


def getSpan(array: Any) -> Any:
    return util.getSpan(array)
