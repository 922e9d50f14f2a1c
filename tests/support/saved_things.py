"""What the fixtures of `fastql.load` hold. Never regenerate those files."""

import gymnasium

import fastql as fq

STATES, ACTIONS = ["né", (1, ("a", None)), 10**15, frozenset([2, 3])], ["go", 2.5]


def outcomes(state, action):
    i = STATES.index(state)
    if i or action == "go":
        yield 0.25, STATES[(i + 1) % 4], i - 1.5, i == 3
        yield 0.75, state, 0.5 * (action == "go")


def model():
    terminal = {"né": 4}
    return fq.MDP.from_function(
        outcomes, "né", ACTIONS, 0.5, states=STATES, horizon=2, terminal=terminal
    )


def q_table():
    table = fq.QTable(fq.Grid(x=range(1, 3), side=["l", "r"]), ACTIONS, 0.5, fq.Linear(), rng=0)
    table.update([(1, "l"), (1, "l"), (2, "r")], "go", [1, 2, 3], [(2, "r")] * 3)
    return table


def result():
    return fq.learn(model(), fq.QLearning(), 8, replicates=2, rng=0, record=[4], guarantee="proven")


THINGS = {"mdp": model, "solution": lambda: fq.solve(model()), "result": result, "qtable": q_table}


def played():
    env = fq.Environment(gymnasium.make("MountainCar-v0", max_episode_steps=5), bins=[2, [0.0]])
    return fq.learn(env, fq.AsyncQ(), episodes=3, replicates=2, rng=0, record="episodes")


def planning_table():
    table = fq.QTable(3, 2, algorithm=fq.AsyncQ(planning=2), rng=0)
    table.update([0, 1, 0], 1, [1, 2, 3], [1, 0, 2])
    return table


FORMAT_2 = {"result": played, "qtable": planning_table}


def fit():
    state, action = ["a", "b"] * 20, ["go", "go", "wait", "go"] * 10
    reward = [i % 7 for i in range(40)]
    return fq.fit(state, action, reward, ["b", None] * 20, [False, True] * 20, 0.9)


def renumbered():
    return fq.learn(fq.Environment(model().to_gymnasium()), fq.Sarsa(trace=0.5), 9, rng=0)


def ending_table():
    table = fq.QTable(3, 2, algorithm=fq.AsyncQ(), rng=0)
    table.update([0, 1, 0], 1, [1, 2, 3], [1, 0, 2], [False, True, True])
    return table


def long_solution():
    """Its Q-table is large enough to be stored as the model from which it follows."""
    model = fq.MDP([[[0.5, 0.5]] * 200] * 2, [range(200), range(0, -200, -1)], 0.9, horizon=400)
    return fq.solve(model, temperature=2.0)
