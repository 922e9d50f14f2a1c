"""Example 6.6 of Sutton and Barto (2018): SARSA keeps away from the cliff, and so earns more."""

import gymnasium
import matplotlib.pyplot as plt

import fastql as fq

cliff = fq.MDP.from_gymnasium(gymnasium.make("CliffWalking-v1"), gamma=1)
settings = {"lr": 0.5, "epsilon": 0.1, "time_limit": None}
_, ax = plt.subplots(subplot_kw={"xlabel": "episode", "ylabel": "return", "ylim": (-100, 0)})
results = {}
for name, algorithm in {"SARSA": fq.Sarsa(**settings), "Q-learning": fq.AsyncQ(**settings)}.items():
    results[name] = fq.learn(
        cliff, algorithm, episodes=500, replicates=200, rng=0, record="episodes"
    )
    returns = results[name].history.returns.mean(axis=0)
    ax.plot(returns, label=name)
    print(f"{name} earns {returns[-100:].mean():.1f} an episode while it explores")
ax.legend().figure.savefig("cliff_walking.png", dpi=80, bbox_inches="tight")
