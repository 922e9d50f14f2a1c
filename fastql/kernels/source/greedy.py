"""Maxima over actions, on Q-tables in the user's layout."""

from __future__ import annotations

from ..arrays import Floats, Ints
from ..compiler import inline, kernel
from ..primitives import length


@inline
def best_action(q: Floats, lo: int, n_actions: int) -> int:
    """The lowest action with the largest value in q[lo:lo + n_actions]."""
    best = q[lo]
    choice: int = 0
    for action in range(1, n_actions):
        choice = action if q[lo + action] > best else choice
        best = q[lo + action] if q[lo + action] > best else best
    return choice


@kernel
def best_actions(q: Floats, v: Floats, policy: Ints) -> None:
    n_actions = length(q) // length(v)
    for state in range(length(v)):
        action = best_action(q, state * n_actions, n_actions)
        policy[state] = action
        v[state] = q[state * n_actions + action]
