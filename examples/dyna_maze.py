"""Figure 8.2 of Sutton and Barto (2018): planning finds the way out in far fewer episodes."""

import matplotlib.pyplot as plt

import fastql as fq

walls, goal = {(1, 2), (2, 2), (3, 2), (4, 5), (0, 7), (1, 7), (2, 7)}, (0, 8)


def outcomes(cell, move):
    to = min(max(cell[0] + move[0], 0), 5), min(max(cell[1] + move[1], 0), 8)
    yield 1, cell if to in walls else to, float(to == goal), to == goal


maze = fq.MDP.from_function(outcomes, (2, 0), [(-1, 0), (0, 1), (1, 0), (0, -1)], gamma=0.95)
_, ax = plt.subplots(subplot_kw={"xlabel": "episode", "ylabel": "steps", "ylim": (0, 800)})
steps = {}
for n in 0, 5, 50:
    algorithm = fq.AsyncQ(lr=0.1, epsilon=0.1, planning=n, time_limit=None)
    result = fq.learn(maze, algorithm, episodes=50, replicates=100, rng=0, record="episodes")
    steps[n] = result.history.lengths.mean(axis=0)
    ax.plot(range(2, 51), steps[n][1:], label=f"{n} planning steps")
    print(f"{n} planning steps: under 25 steps from episode {(steps[n] < 25).argmax() + 1}")
ax.legend().figure.savefig("dyna_maze.png", dpi=80, bbox_inches="tight")
