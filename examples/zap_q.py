"""Zap Q-learning (Devraj and Meyn 2017): a Newton step, with a running estimate of I - gamma P.

Its asymptotic variance is the least possible, so its error should approach `ModelBased`'s.
"""

from dataclasses import dataclass

import numpy as np

import fastql as fq


@dataclass(frozen=True)
class ZapQ(fq.variants.Rule):
    def start(self, q):
        return {"matrix": np.tile(np.eye(q[0].size), (len(q), 1, 1))}

    def update(self, q, draw, t, state):
        eye, by_pair = np.eye(q[0].size), (len(q), -1, 1)
        greedy = q.argmax(axis=-1) + q.shape[2] * np.arange(q.shape[1])  # a pair for each state
        following = np.take_along_axis(greedy, draw.next_state.reshape(len(q), -1), axis=1)
        sampled = eye - draw.model.gamma * eye[following] * ~draw.terminated.reshape(by_pair)
        state.matrix += (sampled - state.matrix) / t**0.85
        error = (draw.backup(q.max(axis=-1)) - q).reshape(by_pair)
        return q + np.linalg.solve(state.matrix, error).reshape(q.shape) / t


model = fq.problems.forest(gamma=0.99)
exact = fq.solve(model)
zap, counted, plain = (
    fq.learn(model, algorithm, iterations=5000, replicates=32, rng=0).error(exact).mean()
    for algorithm in (ZapQ(), fq.ModelBased(), fq.QLearning())
)
print(f"Zap's error is {zap / counted:.1f} times ModelBased's, and {zap / plain:.1f} of Q's.")
