"""Choosing among a state's actions, whose values lie side by side."""

from __future__ import annotations

from ..arrays import Flags, Floats, Ints
from ..compiler import inline, kernel
from ..primitives import INFINITY, length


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
def epsilon_greedy(
    q: Floats, lo: int, n_actions: int, mask: Flags, at: int, explores: bool, best: float, rank: int
) -> int:
    """The candidate of this rank, or -1 if there is none.

    The candidates are the allowed actions when exploring, and else those of them that are worth
    `best`. `mask[at:]` says which are allowed, unless it is empty.
    """
    for action in range(n_actions):
        value = q[lo + action] if length(mask) == 0 or mask[at + action] else -INFINITY
        if value > -INFINITY and (explores or value == best):
            if rank == 0:
                return action
            rank -= 1
    return -1


@kernel
def best_actions(q: Floats, v: Floats, policy: Ints) -> None:
    n_actions = length(q) // length(v)
    for state in range(length(v)):
        action = best_action(q, state * n_actions, n_actions)
        policy[state] = action
        v[state] = q[state * n_actions + action]
