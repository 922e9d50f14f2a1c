"""Soft Q-learning (Haarnoja et al. 2017), checked against the exact soft optimum."""

from dataclasses import dataclass

from scipy.special import logsumexp

import fastql as fq


@dataclass(frozen=True)
class SoftQ(fq.variants.Rule):
    tau: float = 3.0

    def update(self, q, draw, t):
        v = self.tau * logsumexp(q / self.tau, axis=-1)
        return q + (draw.backup(v) - q) / (1 + t / 10)


model = fq.problems.forest(gamma=0.8)
learned = fq.learn(model, SoftQ(), iterations=5000, replicates=16, rng=0).q.mean(axis=0)

known = fq.solve(model, temperature=3.0).q
print(f"Soft Q-learning is within {abs(learned - known).max():.3f} of the soft optimum,")
print(f"which is {abs(known - fq.solve(model).q).max():.3f} from the ordinary one.")
