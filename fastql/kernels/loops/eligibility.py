"""Accumulating eligibility traces, kept as a list, so that a step costs only its active pairs."""

from __future__ import annotations

from ..compiler import inline
from ..trajectory_structs import FAINTEST_TRACE, SPACING, TRACED_PAIRS, Agents


@inline
def spread(agents: Agents, w: int, pair: int, lr: float, error: float) -> None:
    """Adds this visit to walker w's traces, and moves each traced pair by a share of the error."""
    traces = agents.traces
    q = agents.tables.q
    lo = kept = w * traces.capacity
    own = 1.0
    for slot in range(lo, lo + agents.walkers[w * SPACING + TRACED_PAIRS]):
        earlier = traces.pair[slot]
        weight = traces.weight[slot] * agents.rule.decay
        if earlier == pair:
            own += weight
        elif weight >= FAINTEST_TRACE and kept + 1 < lo + traces.capacity:
            q[earlier] += traces.rate[slot] * weight * error
            traces.pair[kept] = earlier
            traces.weight[kept] = weight
            traces.rate[kept] = traces.rate[slot]
            kept += 1
    # A step of more than the whole error overshoots, and around a loop it diverges.
    own = min(own, 1.0 / lr)
    q[pair] += lr * own * error
    traces.pair[kept] = pair
    traces.weight[kept] = own
    traces.rate[kept] = lr
    agents.walkers[w * SPACING + TRACED_PAIRS] = kept + 1 - lo
