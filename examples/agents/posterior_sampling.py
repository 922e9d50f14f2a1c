"""Posterior sampling (Osband, Russo and Van Roy 2013) on RiverSwim, where it pays to swim right."""

from dataclasses import dataclass

import numpy as np

import fastql as fq


@dataclass(frozen=True)
class PosteriorSampling(fq.variants.Agent):
    time_limit: int = 50  # a new model is drawn for each episode

    def start(self, q):  # the priors: a Dirichlet for next states, and a normal for rewards
        return {"counts": np.full((*q.shape, len(q)), 1 / len(q)), "earned": np.zeros(q.shape)}

    def act(self, q, state, rng):
        return q[state].argmax()

    def update(self, q, step, rng):
        self.counts[step.state, step.action, step.next_state] += 1
        self.earned[step.state, step.action] += step.reward
        if step.truncated:
            n, p = self.counts.sum(axis=2), np.empty_like(self.counts)
            for at in np.ndindex(p.shape):
                p[at] = rng.standard_gamma(self.counts[at])
            reward = self.earned / n + rng.standard_normal(q.shape) / np.sqrt(n)
            for _ in range(self.time_limit):
                v = np.array([row.max() for row in q])
                q[:] = reward + step.discount * (p * v).sum(axis=2) / p.sum(axis=2)


river = fq.problems.river_swim(6, gamma=0.95)
record = fq.Record(every=100, error=fq.solve(river))
regret = fq.learn(river, PosteriorSampling(), episodes=400, rng=0, record=record).history.regret
print(f"regret: {regret[0]:.0f} in the first 100 episodes, {regret[3] - regret[2]:.0f} in the last")
