"""n-step SARSA on the 19-state random walk of Sutton and Barto (2018), whose values are linear."""

from dataclasses import dataclass

import numpy as np

import fastql as fq


@dataclass(frozen=True)
class NStepSarsa(fq.variants.Agent):
    n: int = 4
    lr: float = 0.002
    epsilon: float = 0.1
    gamma: float = 1.0

    def start(self, q):  # the episode's last n + 1 steps, in a ring
        return {"pairs": np.zeros((self.n + 1, 2), int), "rewards": np.zeros(self.n + 1)}

    def act(self, q, state, rng):
        return rng.integers(0, q.shape[1]) if rng.random() < self.epsilon else q[state].argmax()

    def update(self, q, step, rng):
        """A step is learned from n steps later, when the action to bootstrap from is known."""
        t, size = step.time, self.n + 1
        self.pairs[t % size], self.rewards[t % size] = (step.state, step.action), step.reward
        ended = step.terminated or step.truncated
        for first in range(max(t - self.n, 0), t + step.terminated if ended else t - self.n + 1):
            to_the_end = step.terminated and first > t - self.n
            target = step.reward if to_the_end else q[step.state, step.action]
            for k in range(t - 1, first - 1, -1):
                target = self.rewards[k % size] + self.gamma * target
            s, a = self.pairs[first % size]
            q[s, a] += self.lr * (target - q[s, a])


def outcomes(cell, action):
    for move in -1, 1:
        ends = abs(cell + move) == 10
        yield 0.5, cell if ends else cell + move, move * ends, ends


walk = fq.MDP.from_function(outcomes, 0, 1, gamma=1, states=range(-9, 10))
q = fq.learn(walk, NStepSarsa(), episodes=20_000, rng=0).q
print(f"the values are within {abs(q[:, 0] - np.arange(-9, 10) / 10).max():.2f} of the line")
