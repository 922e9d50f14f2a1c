"""Replaying a trajectory's updates, for statistics that would slow the trajectory itself."""

from __future__ import annotations

from ..arrays import Flags, Floats, Ints
from ..compiler import kernel
from ..primitives import length
from ..structs import Watch
from .greedy import best_action, best_value


@kernel
def watch_updates(
    watch: Watch,
    pair: Ints,
    value: Floats,
    wanted: Flags,
    change: Floats,
    largest: Floats,
    mean: Floats,
    switched: Ints,
) -> None:
    """By step: the size of the change, the largest and the mean V, and a new greedy action or -1.

    The largest is right only where it is `wanted`.
    """
    n = length(watch.v)
    n_actions = length(watch.q) // n
    total = 0.0
    for other in range(n):
        total += watch.v[other]
    top = 0.0
    stale = True
    for i in range(length(pair)):
        state = pair[i] // n_actions
        change[i] = max(value[i] - watch.q[pair[i]], watch.q[pair[i]] - value[i])
        watch.q[pair[i]] = value[i]
        action = best_action(watch.q, state * n_actions, n_actions)
        switched[i] = action if action != watch.policy[state] else -1
        watch.policy[state] = action
        old = watch.v[state]
        new = watch.v[state] = watch.q[state * n_actions + action]
        total += new - old
        stale = stale or (old == top and new < old)
        top = max(top, new)
        if stale and wanted[i]:
            top = best_value(watch.v, 0, n)
            stale = False
        largest[i] = top
        mean[i] = total / n
