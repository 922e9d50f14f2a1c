"""Statistics that are computed afterwards from logged steps, so as not to slow the trajectory."""

from __future__ import annotations

from ...arrays import Flags, Floats, Many
from ...compiler import kernel
from ...primitives import (
    length,
)
from ...structs import TERMINAL, Watch
from ...trajectory_structs import (
    LoggedStep,
    Replayed,
    Total,
)
from ..greedy import (
    best_action,
    best_value,
)
from .td_rules import updated


@kernel
def total_episodes(
    steps: Many[LoggedStep],
    gamma: float,
    horizon: int,
    terminal: Floats,
    totals: Many[Total],
    episode: int,
) -> int:
    """Adds the steps to their episodes' `totals`, from `episode` on. Returns the steps used.

    It stops when the steps run out, or when every episode but the last of `totals` is finished.
    """
    for used in range(length(steps)):
        if episode + 1 == length(totals):
            return used
        step = steps[used]
        total = totals[episode]
        discount = total.discount if total.length > 0 else 1.0
        total.discounted += discount * step.reward
        total.plain += step.reward
        total.length += 1
        total.discount = discount * gamma if discount > 1e-280 else 0.0  # subnormals are slow
        ended = step.target == TERMINAL
        if total.length == horizon and not ended:
            total.discounted += total.discount * terminal[step.target]
            total.plain += terminal[step.target]
            ended = True
        total.truncated = 0 if ended else 1
        episode = step.finished
    return length(steps)


@kernel
def replay_updates(
    watch: Watch, steps: Many[LoggedStep], lr: Floats, wanted: Flags, after: Many[Replayed]
) -> None:
    """Repeats Q-learning's updates on a whole (S, A) table, and records statistics after each.

    The largest V may need a pass over all states, so it is right only where it is `wanted`.
    """
    n = length(watch.v)
    n_actions = length(watch.q) // n
    total = 0.0
    for other in range(n):
        total += watch.v[other]
    top = 0.0
    stale = True
    for i in range(length(steps)):
        step = steps[i]
        state = step.pair // n_actions
        future = 0.0 if step.target == TERMINAL else watch.v[step.target]
        value = updated(watch.q[step.pair], step.reward, future, lr[i], watch.gamma)
        after[i].change = max(value - watch.q[step.pair], watch.q[step.pair] - value)
        watch.q[step.pair] = value
        action = best_action(watch.q, state * n_actions, n_actions)
        after[i].switched = action if action != watch.policy[state] else -1
        watch.policy[state] = action
        old = watch.v[state]
        new = watch.v[state] = watch.q[state * n_actions + action]
        total += new - old
        stale = stale or (old == top and new < old)
        top = max(top, new)
        if stale and wanted[i]:
            top = best_value(watch.v, 0, n)
            stale = False
        after[i].largest = top
        after[i].mean = total / n
