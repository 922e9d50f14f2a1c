"""What the policies of UCBVI and Q-learning earn after each number of steps."""

import gymnasium
import matplotlib.pyplot as plt

import fastql as fq

lake = fq.MDP.from_gymnasium(gymnasium.make("FrozenLake8x8-v1"), gamma=0.99)
exact = fq.solve(lake)
best, record = lake.start_value(exact), fq.Record(per_decade=5, error=exact, policy_loss=True)

_, ax = plt.subplots(figsize=(6, 3.5), layout="constrained")
ax.axhline(best, color="gray", linestyle=":", label="the optimum")
for name, algorithm in {"UCBVI()": fq.UCBVI(), "AsyncQ()": fq.AsyncQ()}.items():
    history = fq.learn(lake, algorithm, 10**6, replicates=10, rng=0, record=record).history
    earned = best - history.start_loss.mean(axis=0)
    ax.plot(history.iterations, earned, label=name)
    print(f"{name} earns {earned[history.iterations.searchsorted(20_000)]:.2f} by 25,000 steps")
ax.set(xscale="log", xlim=(1e3, 1e6), xlabel="steps", ylabel="discounted return of the policy")
ax.set_title("FrozenLake 8x8, mean of 10 runs")
ax.legend().figure.savefig("planning_curve.png", dpi=110)
