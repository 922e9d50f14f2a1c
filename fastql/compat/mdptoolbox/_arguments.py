"""fastql's checks on settings, raising the AssertionError that pymdptoolbox's callers catch."""

from collections.abc import Callable
from typing import Any

from ..._util import checks


class ArgumentError(AssertionError, ValueError):
    pass


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ArgumentError(message)


def _asserting(check: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*arguments: Any) -> Any:
        try:
            return check(*arguments)
        except ValueError as error:
            raise ArgumentError(str(error)) from None

    return checked


count, real = _asserting(checks.count), _asserting(checks.real)
finite, indices = _asserting(checks.finite), _asserting(checks.indices)


class Default(int):
    """Marks a default `max_iter`, to tell it from the same number given by the caller."""


def step_limit(max_iter: Any) -> int:
    if isinstance(max_iter, Default):
        return max_iter
    huge = isinstance(max_iter, int | float) and max_iter > checks.MAX_COUNT
    return int(count("max_iter", checks.MAX_COUNT if huge else max_iter, 1))
