"""Reading and writing an agent's values.

A trajectory is serial: the state decides the action, which decides the outcome and the next state.
To shorten that chain, each node's value and greedy action are cached, so that choosing an action
needs no maximum. Where a step or the user may change many values, a node's actions are scanned
instead.
"""

from __future__ import annotations

from ...arrays import Floats
from ...compiler import inline, kernel
from ...primitives import (
    INFINITY,
    float_if_equal,
    length,
    rarely,
)
from ...trajectory_structs import (
    CACHED,
    GENERAL,
    SCANNED,
    Tables,
)
from ..greedy import (
    best_allowed,
    best_value,
)


@inline
def is_cached(tables: Tables, mode: int) -> bool:
    return mode == CACHED or (mode == GENERAL and length(tables.v) > 0)


@inline
def first_pair(tables: Tables, node: int) -> int:
    return tables.first[node] if rarely(tables.actions == 0) else node * tables.actions


@inline
def count_actions(tables: Tables, node: int) -> int:
    if rarely(tables.actions == 0):
        return tables.first[node + 1] - tables.first[node]
    return tables.actions


@inline
def is_allowed(tables: Tables, pair: int, mode: int) -> bool:
    if mode == CACHED:
        return True
    return tables.q[pair] > -INFINITY and (length(tables.allowed) == 0 or tables.allowed[pair] > 0)


@inline
def masked_maximum(tables: Tables, values: Floats, node: int) -> float:
    lo = first_pair(tables, node)
    if length(tables.allowed) == 0:
        return best_value(values, lo, count_actions(tables, node))
    return best_allowed(values, lo, count_actions(tables, node), tables.allowed, lo)


@inline
def node_value(tables: Tables, node: int, mode: int) -> float:
    if is_cached(tables, mode):
        return tables.v[node]
    if mode == SCANNED:
        return best_value(tables.q, node * tables.actions, tables.actions)
    return masked_maximum(tables, tables.q, node)


@inline
def refresh(tables: Tables, node: int) -> None:
    best = runner_up = -INFINITY
    choice = pair = tables.first[node]
    ties = 0
    while pair < tables.first[node + 1]:
        value = tables.q[pair]
        runner_up = max(runner_up, min(value, best))
        choice = pair if value > best else choice
        ties = 1 if value > best else ties + (1 if value == best else 0)
        best = max(best, value)
        pair += 1
    tables.v[node] = best
    tables.runner_up[node] = runner_up
    tables.greedy[node] = choice if ties <= 1 else -ties


@kernel
def refresh_all(tables: Tables) -> None:
    for node in range(length(tables.v)):
        refresh(tables, node)


@inline
def set_value(tables: Tables, node: int, pair: int, value: float, mode: int) -> None:
    before = tables.q[pair]
    tables.q[pair] = value
    if is_cached(tables, mode):
        # A processor cannot predict whether the pair is the greedy one, so that is selected without
        # a branch. The greedy action nearly always stays the same, and then no other is looked at.
        greedy = tables.greedy[node]
        best = float_if_equal(pair, greedy, value, tables.v[node])
        runner_up = tables.runner_up[node]
        runner_up = float_if_equal(pair, greedy, runner_up, max(runner_up, value))
        tables.v[node] = best
        tables.runner_up[node] = runner_up
        # Rescan the node if the greedy action may have lost its lead. A cached tie (greedy < 0) is
        # still right if this value is unchanged, or is below the tie both before and after.
        if rarely(not best > runner_up) and not (
            greedy < 0 and (value == before or (value < best and before < best))
        ):
            refresh(tables, node)
