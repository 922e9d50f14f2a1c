"""Differential SARSA on the access-control queue, example 10.2 of Sutton and Barto (2018)."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

import fastql as fq


@dataclass(frozen=True)
class DifferentialSarsa(fq.variants.Agent):
    lr: float = 0.01
    gain_lr: float = 0.01
    epsilon: float = 0.1
    time_limit: None = None

    def start(self, q):
        return {"gain": np.zeros(1), "last": np.zeros(2, int), "reward": np.zeros(1)}

    def act(self, q, state, rng):
        allowed = np.flatnonzero(q[state] > -np.inf)
        explores = rng.random() < self.epsilon
        return allowed[rng.integers(0, len(allowed))] if explores else q[state].argmax()

    def update(self, q, step, rng):
        if step.time > 0:  # only now is the action after the last step known
            s, a = self.last
            error = self.reward[0] - self.gain[0] + q[step.state, step.action] - q[s, a]
            self.gain[0] += self.gain_lr * error
            q[s, a] += self.lr * error
        self.last[0], self.last[1], self.reward[0] = step.state, step.action, step.reward


def outcomes(state, accept):
    free, pays = state[0] - accept, state[1] * accept
    for freed in range(11 - free):
        for priority in 1, 2, 4, 8:
            yield binom.pmf(freed, 10 - free, 0.06) / 4, (free + freed, priority), pays


queue = fq.MDP.from_function(outcomes, (10, 1), lambda s: range(1 + (s[0] > 0)), average=True)
result = fq.learn(queue, DifferentialSarsa(gain_lr=0.001), 2_000_000, rng=0)
uniform = queue.available / queue.available.sum(axis=1, keepdims=True)
exact = fq.evaluate(queue, 0.9 * np.eye(2)[result.policy] + 0.1 * uniform)[0]
print(f"it estimates {result.arrays['gain'][0]:.2f} a step, and its play earns exactly {exact:.2f}")
print(f"without exploration, the best is {fq.solve(queue).gain[0]:.2f}")
