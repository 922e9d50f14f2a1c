"""Dyna: a model of the outcomes seen so far, and Q-learning on samples from it.

Sutton and Barto keep each pair's last outcome. Counting all of them is the same on a deterministic
task, and is right on a random one too.
"""

from __future__ import annotations

from ..arrays import Ints
from ..compiler import inline
from ..primitives import INFINITY, as_float, as_int
from ..structs import TERMINAL
from ..trajectory_structs import ENTRIES, SPACING, TRIED_PAIRS, Agents
from .action_values import masked_maximum
from .outcome_draws import LOW_HALF, TWO_TO_32
from .scalar_update import updated


@inline
def remember(agents: Agents, r: int, pair: int, reward: float, following: int, lr: float) -> None:
    """The caller has left room for one more entry."""
    seen = agents.experience
    base = r * seen.capacity
    if seen.total[pair] == 0:
        seen.tried[r * agents.tables.pairs + agents.counts[r * SPACING + TRIED_PAIRS]] = pair
        agents.counts[r * SPACING + TRIED_PAIRS] += 1
    entry = seen.head[pair]
    while entry >= 0 and seen.following[base + entry] != following:
        entry = seen.older[base + entry]
    if entry < 0:
        entry = agents.counts[r * SPACING + ENTRIES]
        agents.counts[r * SPACING + ENTRIES] = entry + 1
        seen.older[base + entry] = seen.head[pair]
        seen.following[base + entry] = following
        seen.head[pair] = entry
    seen.times[base + entry] += 1
    seen.reward[base + entry] += (reward - seen.reward[base + entry]) / seen.times[base + entry]
    seen.total[pair] += 1
    seen.rate[pair] = lr


@inline
def plan(agents: Agents, r: int, words: Ints, at: int) -> None:
    """A word's low half picks a pair that has been tried, and its high half an outcome."""
    seen = agents.experience
    tables = agents.tables
    base = r * seen.capacity
    tried = agents.counts[r * SPACING + TRIED_PAIRS]
    for k in range(at, at + agents.rule.planning):
        pair = seen.tried[r * tables.pairs + (((words[k] & LOW_HALF) * tried) >> 32)]
        entry = base + seen.head[pair]
        if seen.older[entry] >= 0:
            fraction = as_float((words[k] >> 32) & LOW_HALF) / TWO_TO_32
            rank = as_int(fraction * as_float(seen.total[pair]))
            while rank >= seen.times[entry] and seen.older[entry] >= 0:
                rank -= seen.times[entry]
                entry = base + seen.older[entry]
        following = seen.following[entry]
        future = 0.0 if following == TERMINAL else masked_maximum(tables, tables.q, following)
        if tables.q[pair] > -INFINITY:  # a `QTable` may have lost the action since
            tables.q[pair] = updated(
                tables.q[pair], seen.reward[entry], future, seen.rate[pair], agents.rule.gamma
            )
