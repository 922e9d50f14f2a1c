"""A small model's policy evaluation, by Gaussian elimination of a dense matrix.

Pivots are summed rather than subtracted from 1, as in elimination.py. Rows that do not list the
pivot are skipped, and so are the zeros at the end of its row, so a banded model costs little.
LAPACK does neither, and its bits depend on the processor.
"""

from __future__ import annotations

from ...arrays import Floats, Ints
from ...compiler import inline, kernel
from ...primitives import LANES, floats_from, length, load, logarithm, splat, store
from ...structs import TERMINAL, Mixture, Rows
from ..data.matrix_rows import row_total


@inline
def add_outcomes(rows: Rows, row: int, weight: float, moves: Floats) -> float:
    """Adds a share of a row's discounted moves to `moves`. Returns that of its chance of ending."""
    scale = weight * rows.gamma
    lo = rows.start[row]
    ending = 0.0
    if rows.start[row + 1] - lo == rows.full:
        for k in range(rows.full):
            moves[k] += scale * rows.p[lo + k]
        return ending
    for j in range(lo, rows.start[row + 1]):
        if rows.target[j] == TERMINAL:
            ending += scale * rows.p[j]
        else:
            moves[rows.target[j]] += scale * rows.p[j]
    return ending


@kernel
def evaluate_densely(
    rows: Rows, policy: Ints, mixture: Mixture, matrix: Floats, leak: Floats, x: Floats
) -> bool:
    """Puts a policy's values in x. Returns False if, with gamma = 1, it may never end.

    The policy is `mixture` if that has weights, and else the rows in `policy`. `matrix` must be
    zeros, with a row of whole vectors for each state.
    """
    n = length(x)
    width = length(matrix) // n
    for state in range(n):
        x[state] = 0.0
        leak[state] = 1.0 - rows.gamma
        for row in range(rows.first[state], rows.first[state + 1]):
            weight = 1.0 if row == policy[state] else 0.0
            weight = mixture.weights[row] if length(mixture.weights) else weight
            if weight > 0.0:
                bonus = (
                    mixture.temperature * logarithm(weight) if mixture.temperature > 0.0 else 0.0
                )
                x[state] += weight * (rows.reward[row] - bonus)
                ending = add_outcomes(rows, row, weight, floats_from(matrix, state * width))
                leak[state] += ending

    for k in range(n):
        pivot = floats_from(matrix, k * width)
        begin = (k + 1) // LANES * LANES
        for j in range(begin, k + 1):
            pivot[j] = 0.0
        end = n
        while end > k + 1 and pivot[end - 1] == 0.0:
            end -= 1
        total = leak[k] + row_total(pivot, k + 1, end)
        if total < 1e-300:
            return False
        scale = 1.0 / total
        for j in range(begin, end, LANES):
            store(pivot, j, load(pivot, j) * scale)
        own = x[k] = x[k] * scale
        escape = leak[k] * scale
        for i in range(k + 1, n):
            moves = floats_from(matrix, i * width)
            if moves[k] != 0.0:
                x[i] += moves[k] * own
                leak[i] += moves[k] * escape
                chance = splat(moves[k])
                for j in range(begin, end, LANES):
                    store(moves, j, load(moves, j) + chance * load(pivot, j))

    for done in range(1, n):
        k = n - done
        own = x[k]
        for i in range(k):
            x[i] += matrix[i * width + k] * own
    return True
