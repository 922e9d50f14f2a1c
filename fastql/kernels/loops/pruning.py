"""The step of the search for end components that cannot be done on whole arrays."""

from __future__ import annotations

from ..arrays import Flags, Ints
from ..compiler import kernel
from ..primitives import length


@kernel
def prune(
    into_start: Ints, into_row: Ints, owner: Ints, kept: Flags, left: Ints, stack: Ints
) -> None:
    """Drops the kept rows that can lead to a state with none `left`, until there are no such."""
    top = 0
    for state in range(length(left)):
        if left[state] == 0:
            stack[top] = state
            top += 1
    while top > 0:
        top -= 1
        lost = stack[top]
        for j in range(into_start[lost], into_start[lost + 1]):
            row = into_row[j]
            if kept[row]:
                kept[row] = 0
                left[owner[row]] -= 1
                if left[owner[row]] == 0:
                    stack[top] = owner[row]
                    top += 1
