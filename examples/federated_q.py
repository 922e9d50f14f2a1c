"""Federated Q-learning (Woo, Joshi and Chi 2023): each replicate is an agent with its own samples.

The theory says that K agents who average their tables now and then have about 1 / sqrt(K) of one
agent's error.
"""

from dataclasses import dataclass

import numpy as np

import fastql as fq


@dataclass(frozen=True)
class FederatedQ(fq.variants.Rule):
    period: int = 20

    def update(self, q, draw, t):
        q = q + (draw.backup(q.max(axis=-1)) - q) / (1 + t / 10)
        return q if t % self.period else np.broadcast_to(q.mean(axis=0), q.shape)


model = fq.problems.garnet(100, 2, 4, gamma=0.8, rng=0)
exact = fq.solve(model)
alone, together = (
    fq.learn(model, algorithm, iterations=4000, replicates=16, rng=0).error(exact).mean()
    for algorithm in (FederatedQ(period=10**9), FederatedQ())
)
print(f"16 agents have {together / alone:.2f} of the error of one; the theory says 0.25.")
