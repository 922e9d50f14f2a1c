"""Figure 6.5 of Sutton and Barto (2018): Q-learning goes left, where noise looks like gain."""

from statistics import NormalDist

import matplotlib.pyplot as plt

import fastql as fq

gamble = [(1 / 200, "B", NormalDist(-0.1, 1).inv_cdf((i + 0.5) / 200), True) for i in range(200)]
rows = [("A", "left", "B", 1, 0, False), ("A", "right", "A", 1, 0, True)]
rows += [("B", f"bet {k}", to, p, r, end) for k in range(10) for p, to, r, end in gamble]
model = fq.MDP.from_transitions(*zip(*rows, strict=True), gamma=1, start="A")
_, ax = plt.subplots(subplot_kw={"xlabel": "episode", "ylabel": "share of episodes that go left"})
left = {}
for name, double in {"Q-learning": False, "double Q-learning": True}.items():
    algorithm = fq.AsyncQ(lr=0.1, epsilon=0.1, double=double)
    result = fq.learn(model, algorithm, episodes=300, replicates=10_000, rng=0, record="episodes")
    left[name] = (result.history.lengths == 2).mean(axis=0)
    ax.plot(left[name], label=name)
    print(
        f"{name} goes left {left[name].max():.0%} of the time at most, {left[name][-1]:.0%} at last"
    )
ax.legend().figure.savefig("maximisation_bias.png", dpi=80, bbox_inches="tight")
