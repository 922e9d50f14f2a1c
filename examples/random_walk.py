"""Figure 12.6 of Sutton and Barto (2018): TD(lambda) on a walk does best between its extremes."""

import matplotlib.pyplot as plt
import numpy as np

import fastql as fq


def outcomes(state, _):
    return [
        (0.5, to % 19, (to == 19) - (to < 0), not 0 <= to < 19) for to in (state - 1, state + 1)
    ]


walk = fq.MDP.from_function(outcomes, start=9, actions=1, gamma=1, states=19)
exact, rates = fq.solve(walk).q, np.array([0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 0.8, 1])
_, ax = plt.subplots(subplot_kw={"xlabel": "rate", "ylabel": "RMS error", "ylim": (0.25, 0.55)})
errors = {trace: [] for trace in (0, 0.4, 0.8, 0.9, 0.95, 1)}
for trace, curve in errors.items():
    for lr in rates:
        algorithm = fq.AsyncQ(lr, trace=trace, time_limit=None)
        result = fq.learn(walk, algorithm, episodes=10, replicates=100, rng=0, record=range(1, 11))
        curve.append(np.sqrt(((result.history.q - exact) ** 2).mean(axis=2)).mean())
    ax.plot(rates, curve, label=f"lambda = {trace}")
    print(f"lambda {trace}: error {min(curve):.3f} at rate {rates[np.argmin(curve)]}")
ax.legend(loc="upper center", ncols=3, fontsize="small").figure.savefig(
    "random_walk.png", dpi=80, bbox_inches="tight"
)
