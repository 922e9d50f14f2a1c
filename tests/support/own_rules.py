"""Algorithms as users would write them."""

from dataclasses import dataclass

import numpy as np

from fastql.variants import Rule


@dataclass(frozen=True)
class Plain(Rule):
    def update(self, q, draw, t):
        return q + (draw.backup(q.max(axis=-1)) - q) / (1 + t / draw.model.effective_horizon)


@dataclass(frozen=True)
class Averaged(Rule):
    lr: float = 0.5

    def start(self, q):
        return {"total": np.zeros_like(q)}

    def update(self, q, draw, t, state):
        q += self.lr * (draw.backup(q.max(axis=-1)) - q)
        state.total += q
        return q

    def output(self, q, t, state):
        return state.total / t
