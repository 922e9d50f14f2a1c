"""Choosing among a state's actions, whose values lie side by side."""

from __future__ import annotations

from ..arrays import Flags, Floats, Ints
from ..compiler import inline, kernel
from ..primitives import INFINITY, length

LARGEST_FLOAT = 1.7976931348623157e308


@inline
def best_action(q: Floats, lo: int, n_actions: int) -> int:
    """The lowest action with the largest value in q[lo:lo + n_actions]."""
    best = q[lo]
    choice: int = 0
    for action in range(1, n_actions):
        choice = action if q[lo + action] > best else choice
        best = q[lo + action] if q[lo + action] > best else best
    return choice


@inline
def best_value(q: Floats, lo: int, n_actions: int) -> float:
    best = q[lo]
    action = 1
    while action < n_actions:
        best = q[lo + action] if q[lo + action] > best else best
        action += 1
    return best


@inline
def masked_value(q: Floats, lo: int, mask: Flags, at: int, action: int) -> float:
    """The action's value, or -inf if `mask[at:]` forbids it. An empty mask allows every action."""
    return q[lo + action] if length(mask) == 0 or mask[at + action] else -INFINITY


@inline
def best_allowed(q: Floats, lo: int, n_actions: int, mask: Flags, at: int) -> float:
    best = -INFINITY
    action = 0
    while action < n_actions:
        value = masked_value(q, lo, mask, at, action)
        best = value if value > best else best
        action += 1
    return best


@inline
def count_candidates(
    q: Floats, lo: int, n_actions: int, mask: Flags, at: int, explores: bool, best: float
) -> int:
    """Counts the candidates: all allowed actions when exploring, and else those worth `best`."""
    least = -LARGEST_FLOAT if explores else max(best, -LARGEST_FLOAT)
    count = action = 0
    while action < n_actions:
        count += 1 if masked_value(q, lo, mask, at, action) >= least else 0
        action += 1
    return count


@inline
def ranked_candidate(
    q: Floats, lo: int, n_actions: int, mask: Flags, at: int, explores: bool, best: float, rank: int
) -> int:
    """The `rank`-th of the actions that `count_candidates` counts, or -1 if there is none."""
    least = -LARGEST_FLOAT if explores else max(best, -LARGEST_FLOAT)
    for action in range(n_actions):
        rank -= 1 if masked_value(q, lo, mask, at, action) >= least else 0
        if rank == -1:
            return action
    return -1


@kernel
def best_actions(q: Floats, v: Floats, policy: Ints) -> None:
    n_actions = length(q) // length(v)
    for state in range(length(v)):
        action = best_action(q, state * n_actions, n_actions)
        policy[state] = action
        v[state] = q[state * n_actions + action]


@kernel
def find_bad_chances(p: Floats, width: int, allowed: Flags, tolerance: float) -> int:
    """The first row of p that is no distribution, or -1.

    A row may give no chance to an entry that `allowed` forbids. That repeats if it is shorter than
    p, and allows everything if it is empty.
    """
    for row in range(length(p) // width):
        at = row * width % max(length(allowed), 1)
        total = 0.0
        for k in range(width):
            chance = p[row * width + k]
            if chance < 0.0 or (chance > 0.0 and length(allowed) > 0 and not allowed[at + k]):
                return row
            total += chance
        if not max(total - 1.0, 1.0 - total) <= tolerance:
            return row
    return -1
