"""Thinning a function's outcomes where very many of one pair share a next state."""

from __future__ import annotations

from ..arrays import Floats, Int32s, Ints
from ..compiler import inline, kernel
from ..primitives import length, square_root
from ..structs import MOST_REWARDS


@inline
def two_rewards(head: int, link: Ints, p: Floats, reward: Floats) -> None:
    """Leaves two of the outcomes that are linked from `head`, and gives the others chance 0.

    Their rewards have the first three moments of all (Gauss's rule), and so lie within their range.
    """
    total = mean = 0.0
    least = most = reward[head]
    j = head
    while j >= 0:
        total += p[j]
        mean += p[j] * (reward[j] - reward[head])
        least = min(least, reward[j])
        most = max(most, reward[j])
        j = link[j]
    mean = reward[head] + mean / total
    unit = most - least if most > least else 1.0
    variance = skew = on_least = on_most = 0.0
    between = 0
    j = head
    while j >= 0:
        offset = (reward[j] - mean) / unit
        variance += p[j] / total * offset * offset
        skew += p[j] / total * offset * offset * offset
        on_least += p[j] if reward[j] == least else 0.0
        on_most += p[j] if reward[j] != least else 0.0
        between += 1 if least < reward[j] < most else 0
        p[j] = 0.0
        j = link[j]
    if between and variance > 1e-100:
        centre = 0.5 * skew / variance
        radius = square_root(centre * centre + variance)
        above = centre + radius if centre > 0.0 else variance / (radius - centre)
        below = variance / above
        on_least = total * (above / (above + below))
        on_most = total * (below / (above + below))
        least = mean - unit * below
        most = mean + unit * above
    elif between:
        least = most = mean
    p[head] = on_least
    reward[head] = least
    p[link[head]] = on_most
    reward[link[head]] = most


@kernel
def thin_rewards(
    start: Ints, target: Int32s, p: Floats, reward: Floats, times: Int32s, last: Ints, link: Ints
) -> int:
    """Closes up the rows in place, and counts what remains. `times` is zeros, by node."""
    kept = lo = 0
    for row in range(length(start) - 1):
        hi = start[row + 1]
        if hi - lo > MOST_REWARDS:
            for j in range(lo, hi):
                node = target[j] + 1
                link[j] = last[node] if times[node] else -1
                last[node] = j
                times[node] += 1
            for j in range(lo, hi):
                if times[target[j] + 1] > MOST_REWARDS:
                    two_rewards(last[target[j] + 1], link, p, reward)
                times[target[j] + 1] = 0
        for j in range(lo, hi):
            possible = 1 if p[j] > 0.0 else 0
            target[kept] = target[j]
            p[kept] = p[j]
            reward[kept] = reward[j]
            kept += possible
        start[row + 1] = kept
        lo = hi
    return kept
