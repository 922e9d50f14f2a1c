"""The algorithms that follow trajectories, on tables and on live environments."""

import contextlib
import io
import tempfile
from functools import cache, partial

import gymnasium as gym
import numpy as np
from embedding import both, garnet
from gymnasium import spaces
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from harness import Case, Job, Table, against_best_rival, slower_back_end

import fastql as fq

STEPS = 10**7
RULES = {
    "SARSA": fq.Sarsa(),
    "double Q-learning": fq.AsyncQ(double=True),
    "expected SARSA": fq.Sarsa(expected=True),
    "UCBQ": fq.UCBQ(),
    "Q(0.9)": fq.AsyncQ(trace=0.9),
    "SARSA(0.9)": fq.Sarsa(trace=0.9),
    "Dyna-Q, 10 updates a step": fq.AsyncQ(planning=10),
}


@cache
def shapes() -> dict[str, fq.MDP]:
    def read(name: str) -> fq.MDP:
        return fq.MDP.from_gymnasium(gym.make(name))

    return {
        "Taxi": read("Taxi-v4"),
        "FrozenLake 8 x 8": read("FrozenLake8x8-v1"),
        "gambler, 100": fq.problems.gambler(gamma=0.99),
        "Garnet 37 x 7 x 11": fq.problems.garnet(37, 7, 11, rng=0),
        "Garnet 300 x 3 x 100": fq.problems.garnet(300, 3, 100, rng=0),
        "Garnet 200 x 4 x 5, horizon 20": fq.problems.garnet(200, 4, 5, horizon=20, rng=0),
        "Garnet 200000 x 4 x 5": fq.problems.garnet(200_000, 4, 5, rng=0),
    }


def walked(model, algorithm, replicates: int, backend: str = "auto") -> Job:
    model = garnet() if model is None else shapes()[model]
    slow = getattr(algorithm, "trace", 0) or getattr(algorithm, "planning", 0)
    steps = (STEPS // 10 if slow else STEPS) // min(replicates, 4)
    options = {"replicates": replicates, "rng": 0, "backend": backend, "threads": 1}
    return lambda: fq.learn(model, algorithm, steps, **options), steps * replicates


def toolbox() -> Job:
    from mdptoolbox.mdp import QLearning

    P = garnet().P.toarray().reshape(200, 4, 200).swapaxes(0, 1)
    return lambda: QLearning(P, garnet().r, 0.95, 10_000).run(), 10_000


def mdplib(epsilon: float) -> Job:
    from mdp import MDP

    P, r = garnet().P.toarray().reshape(200, 4, 200), garnet().r
    quiet = contextlib.redirect_stdout(io.StringIO())
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), quiet:  # for its CSV
        problem = MDP(list(range(200)), list(range(4)), lambda *at: P[at], lambda s, a, _: r[s, a])
    options = {"gamma": 0.95, "epsilon": epsilon, "alpha": 0.1, "verbose": False}
    return lambda: problem.QLearning(max_iter=STEPS, **options), STEPS


class Replay(gym.Env):
    """Steps that cost almost nothing, so that what is added to them stands out from the noise."""

    action_space = spaces.Discrete(4)

    def __init__(self, space: gym.Space, info: dict) -> None:
        space.seed(0)
        self.observation_space, self.info, self.t = space, info, 0
        self.shown = [space.sample() for _ in range(1024)]

    def reset(self, *, seed=None, options=None):
        return self.shown[0], self.info

    def step(self, action):
        self.t += 1
        return self.shown[self.t & 1023], 1.0, self.t % 20 == 0, False, self.info


LIVE = {
    "Discrete": (spaces.Discrete(500), {}, None),
    "Discrete, with masks": (spaces.Discrete(500), {"action_mask": np.int8([1, 1, 0, 1])}, None),
    "Tuple of 3": (spaces.Tuple([spaces.Discrete(10)] * 3), {}, None),
    "MultiDiscrete of 3": (spaces.MultiDiscrete([10] * 3), {}, None),
    "Dict of 2": (spaces.Dict(at=spaces.Box(0, 9, (2,), int), key=spaces.Discrete(2)), {}, None),
    "Box of 4": (spaces.Box(-1, 1, (4,)), {}, 6),
}
LIVE_STEPS = 300_000


def stepped(kind: str, backend: str) -> Job:
    space, info, bins = LIVE[kind]
    model = fq.Environment(Replay(space, info), bins=bins)
    return lambda: fq.learn(model, fq.AsyncQ(), LIVE_STEPS, rng=0, backend=backend), LIVE_STEPS


def bare(kind: str) -> Job:
    env = Replay(*LIVE[kind][:2])

    def run():
        for _ in range(LIVE_STEPS):
            if env.step(0)[2]:
                env.reset()

    return run, LIVE_STEPS


def poles(backend: str | None) -> Job:
    envs = gym.make_vec("CartPole-v1", 100)
    model, rounds = fq.Environment(envs, bins=[1, 1, 8, np.linspace(-2, 2, 7)]), LIVE_STEPS // 100
    if backend:
        return lambda: fq.learn(model, fq.AsyncQ(), LIVE_STEPS, rng=0, backend=backend), LIVE_STEPS
    envs.reset(seed=0)
    actions = envs.action_space.sample()
    return lambda: sum(len(envs.step(actions)) for _ in range(rounds)), LIVE_STEPS


def alone_and_replicated(model, algorithm) -> dict:
    return {
        name: partial(walked, model, algorithm, n)
        for name, n in {"one run": 1, "8 replicates": 8}.items()
    }


RIVALS = {f"mdplib, epsilon {e}": partial(mdplib, e) for e in (0.1, 0.5)} | {
    "pymdptoolbox": toolbox
}
TABLES = {
    "trajectory": Table(
        "One trajectory at default settings, nanoseconds a step",
        [Case("AsyncQ()", both(walked, None, fq.AsyncQ(), 1) | RIVALS, 4)],
        "times the best rival",
        against_best_rival,
    ),
    "td": Table(
        "The other rules, nanoseconds a step",
        [
            Case(
                f"{name}, {n} replicate{'s' * (n > 1)}",
                both(walked, None, algorithm, n)
                | {f"AsyncQ on {k}": job for k, job in both(walked, None, fq.AsyncQ(), n).items()},
                1.5 if i < 2 else None,
            )
            for i, (name, algorithm) in enumerate(RULES.items())
            for n in ((1, 8) if i < 2 else (1,))
        ],
        "times AsyncQ",
        lambda times: max(times[k] / times[f"AsyncQ on {k}"] for k in ("numba", "cython")),
        higher_is_better=False,
    ),
    "walks": Table(
        "AsyncQ() on other tables, nanoseconds a step",
        [
            Case(name, alone_and_replicated(name, fq.AsyncQ()))
            for name in ["Taxi", "FrozenLake 8 x 8", "gambler, 100", "Garnet 37 x 7 x 11",
                         "Garnet 300 x 3 x 100", "Garnet 200 x 4 x 5, horizon 20",
                         "Garnet 200000 x 4 x 5"]
        ],
        "gain",
        lambda times: times["one run"] / times["8 replicates"],
    ),
    "environments": Table(
        "Live environments, nanoseconds a step",
        [Case(kind, both(stepped, kind) | {"alone": partial(bare, kind)}, 1000) for kind in LIVE]
        + [Case("100 CartPoles as a vector", both(poles) | {"alone": partial(poles, None)}, 1000)],
        "added",
        lambda times: slower_back_end(times) - times["alone"],
        higher_is_better=False,
    ),
}  # fmt: skip


def exploring() -> bool:
    """What the defaults earn after 10^8 steps on random 20 x 20 lakes, as a share of the best."""
    print("\nLarge lakes\n\n| map | UCBQ() | AsyncQ() | target |\n| --- | --- | --- | --- |")
    all_met = True
    for seed in range(100, 112):
        env = gym.make("FrozenLake-v1", desc=generate_random_map(20, 0.9, seed))
        lake = fq.MDP.from_gymnasium(env)
        hopeful, random = (
            lake.start_value(fq.evaluate(lake, fq.learn(lake, algorithm, 10**8, rng=0)))
            / lake.start_value(fq.solve(lake))
            for algorithm in (fq.UCBQ(), fq.AsyncQ())
        )
        all_met = all_met and hopeful >= 0.9
        print(f"| {seed} | {hopeful:.2f} | {random:.2f} | 0.9{', missed' * (hopeful < 0.9)} |")
    return all_met
