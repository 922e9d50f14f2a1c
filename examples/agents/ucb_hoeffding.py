"""Algorithm 1 of Jin, Allen-Zhu, Bubeck and Jordan (2018), whose table stays above Q*."""

from dataclasses import dataclass

import numpy as np

import fastql as fq


@dataclass(frozen=True)
class UcbHoeffding(fq.variants.Agent):
    H: int
    iota: float  # log(S A T / p), where p is the chance of failure
    c: float = 1.0  # the paper leaves this constant open

    def start(self, q):
        q[q > -np.inf] = self.H
        return {"visits": np.zeros(q.shape)}

    def act(self, q, state, rng):
        return q[state].argmax()

    def update(self, q, step, rng):
        s, a = step.state, step.action
        self.visits[s, a] += 1
        t = self.visits[s, a]
        lr, bonus = (self.H + 1) / (self.H + t), self.c * np.sqrt(self.H**3 * self.iota / t)
        following = step.discount * min(self.H, q[step.next_state].max())
        q[s, a] += lr * (step.reward + following + bonus - q[s, a])


model, episodes = fq.problems.garnet(5, 3, 3, horizon=3, rng=0), 10**6
exact, agent = fq.solve(model), UcbHoeffding(3, np.log(5 * 3 * 3 * episodes / 0.05))
record = fq.Record(at=[episodes // 100, episodes], error=exact)
result = fq.learn(model, agent, episodes=episodes, rng=0, record=record)
early, late = result.history.regret
print(f"optimistic: {(result.q >= exact.q).all()}")
print(f"a hundred times the episodes have {late / early:.0f} times the regret")
