"""Maxmin Q-learning (Lan, Pan, Fyshe and White 2020): more tables, less over-estimation."""

from dataclasses import dataclass

import numpy as np

import fastql as fq


@dataclass(frozen=True)
class MaxminQ(fq.variants.Agent):
    n: int = 2
    lr: float = 0.1

    def start(self, q):
        return {"tables": np.repeat(q[None], self.n, axis=0)}

    def act(self, q, state, rng):
        return rng.integers(0, q.shape[1])

    def update(self, q, step, rng):
        s, a, k = step.state, step.action, rng.integers(0, self.n)
        target = step.reward + step.discount * q[step.next_state].max()
        self.tables[k, s, a] += self.lr * (target - self.tables[k, s, a])
        q[s, a] = self.tables[:, s, a].min()


def outcomes(state, action):  # every action is a fair bet, so Q* is 0
    return [(0.5, state, 1), (0.5, state, -1)]


bets = fq.MDP.from_function(outcomes, 0, 8, gamma=0.5)
for n in 1, 2, 8:
    v = fq.learn(bets, MaxminQ(n), 20_000, replicates=50, rng=0).v
    print(f"n = {n}: the bias is {v.mean():+.2f}")
