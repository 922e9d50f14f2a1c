"""Taking back changes to arrays."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

Undo: TypeAlias = Callable[[], None]


def remember(arrays: Iterable[Any]) -> Undo:
    """A function that puts the present contents back into these arrays."""
    saved = [(array, array.copy()) for array in arrays]

    def undo() -> None:
        for array, contents in saved:
            array[...] = contents

    return undo
