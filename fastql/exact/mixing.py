"""Jacobi sweeps, for discounted models in which play goes on for ever.

The error's slowest part is then a constant, which the proof removes for nothing, so the rest
shrinks as fast as the chain mixes, whatever gamma is. Where that is fast, these sweeps finish
before the model's graph could even be searched.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..kernels.structs import BLOCK, PackedPolicy
from ..results import greedy
from .bellman import Bellman

MOST_IMPROVEMENTS = 60
SLOW_POLICIES = 4  # in a row, after which it is the model that is slow
WIDEST_PACKED = 64  # outcomes a row, on average; wider rows sweep as fast where they lie


class Follower:
    """Sweeps of `bellman.policy`."""

    def __init__(self, bellman: Bellman) -> None:
        self.bellman = b = bellman
        self.work = b.entries * b.n / len(b.q) + b.n
        self.blocks = b.n // BLOCK if b.entries < WIDEST_PACKED * len(b.q) else 0
        start, lanes = np.zeros(self.blocks + 1, np.int64), self.blocks * BLOCK
        b.kernels.lay_out_policy(b.rows, start)
        outcomes = np.empty(start[-1], np.int32), np.empty(start[-1])
        self.packed = PackedPolicy(start, *outcomes, np.empty(lanes), np.full(lanes, -1))
        # Ordering a model and sweeping it in place costs about this many of these sweeps.
        self.allowance = 400 + 40 * len(b.q) / b.n + 1e5 / b.entries

    def adopt(self) -> None:
        """Takes up `bellman.policy` as it now is."""
        b = self.bellman
        b.team.split(
            self.blocks, self.work, partial(b.kernels.pack_policy, b.rows, b.policy, self.packed)
        )

    def sweep(self, times: int) -> float:
        """An even number of times. Returns the span of the last change."""
        b, blocks = self.bellman, -(-self.bellman.n // BLOCK)
        together = times if b.team.worth(self.work) == 1 and self.work * times < 1e8 else 1
        for _ in range(times // together):
            arguments = b.rows, b.policy, self.packed, together, b.v, b.new
            low, high, _size = b.summarised(b.kernels.follow, arguments, blocks, self.work)
            if together == 1:
                b.accept()
        return high - low

    def settle(self, span: float, wanted: float, goal: float) -> bool:
        """Sweeps until the changes' span is `wanted`. False if the goal is too far at that rate."""
        self.adopt()
        times, total = 2 if self.work > 30_000 else 8, 0
        while span > wanted:
            before, span = span, self.sweep(times)
            total += times
            if span > before / 4:
                if total >= 14 and span * min(span / before, 1) ** (self.allowance / times) > goal:
                    return False
                times = min(2 * times, 16)
        return True


def sweep_while_mixing(
    bellman: Bellman, goal: float, finished: Callable[[], bool], follows: bool, warm: bool
) -> None:
    """Until `finished`, or until the model proves to mix slowly. It ends with a whole backup.

    `goal` is about the span of the changes that would do. If `warm`, a backup has just been made.
    """
    b, follower = bellman, Follower(bellman) if follows else None
    if not warm:  # the backup of zero needs no transitions
        b.new[1:], action = greedy(b.rows.reward.reshape(b.n, -1))
        b.policy[:] = b.rows.first[:-1] + action
        b.low, b.high = float(b.new[1:].min()), float(b.new[1:].max())
    first_span, slow = b.high - b.low, 0
    for _ in range(MOST_IMPROVEMENTS):
        span, floor = b.high - b.low, max(goal, b.noise)
        b.accept()
        if follower and span > floor:
            # An early policy will change, so only a late one is worth evaluating to the end.
            wanted = max(floor, span * min(0.1, span / first_span))
            slow = 0 if follower.settle(span, wanted, floor) else slow + 1
        b.improve()
        if finished() or slow == SLOW_POLICIES:
            return
