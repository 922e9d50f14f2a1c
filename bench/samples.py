"""The defaults that save samples: what they earn, and what their planning costs."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from harness import BACKENDS, Case, Job, Table, slower_back_end

import fastql as fq

SEEDS = 5


def played(make, steps: int, algorithm, backend: str = "auto") -> Job:
    model = make()
    return lambda: fq.learn(model, algorithm, steps, rng=0, backend=backend), steps


def planning(name: str, make, steps: int, target: float) -> Case:
    contenders = {b: partial(played, make, steps, fq.UCBVI(), b) for b in BACKENDS}
    return Case(name, contenders | {"AsyncQ": partial(played, make, steps, fq.AsyncQ())}, target)


def sleeping(n_states: int, workers: int) -> Job:
    def step(state, action, rng):
        time.sleep(0.005)
        return int(rng.integers(n_states)), rng.random() * action, False

    model, calls = fq.Simulator(step, n_states, 2, 0.9, start=0), 2000 if workers > 1 else 200
    pool = ThreadPoolExecutor(workers) if workers > 1 else None
    return lambda: fq.learn(model, samples=calls, rng=0, executor=pool), calls


def taxi() -> fq.Environment:
    return fq.Environment(gym.make("Taxi-v4"))


def large() -> fq.MDP:
    return fq.problems.garnet(100_000, 4, 5, rng=0)


TABLES = {
    "planning": Table(
        "UCBVI, in microseconds a step",
        [
            planning("Taxi, live, 30,000 steps", taxi, 30_000, 5),
            planning("Garnet of 100,000 states, a million steps", large, 10**6, 20),
        ],
        "added",
        lambda times: (slower_back_end(times) - times["AsyncQ"]) / 1000,
        higher_is_better=False,
        scale=1000,
    ),
    "executor": Table(
        "A simulator that sleeps for 5 ms, in microseconds a call",
        [
            Case(f"{2 * n} pairs", {f"{k} at once": partial(sleeping, n, k) for k in (1, 16)}, 12)
            for n in (2, 10, 100)
        ],
        "gain",
        lambda times: times["1 at once"] / times["16 at once"],
        scale=1000,
    ),
}


def lake(size: int, seed: int, gamma: float) -> fq.MDP:
    env = gym.make("FrozenLake-v1", desc=generate_random_map(size, 0.9, seed))
    return fq.MDP.from_gymnasium(env, gamma=gamma)


def playing() -> bool:
    """The target is to earn what `AsyncQ()` does with ten times the steps, within 5%."""
    tasks = {
        "FrozenLake 8 x 8": (fq.MDP.from_gymnasium(gym.make("FrozenLake8x8-v1")), 30_000),
        "a random lake, 10 x 10": (lake(10, 1, 0.99), 50_000),
        "a random lake, 14 x 14": (lake(14, 2, 0.99), 200_000),
        "Taxi": (fq.MDP.from_gymnasium(gym.make("Taxi-v4")), 30_000),
        "RiverSwim, 12 states": (fq.problems.river_swim(12), 30_000),
        "DeepSea, 20 deep": (fq.problems.deep_sea(20), 30_000),
    }
    print("\n| task | steps | optimum | UCBVI | AsyncQ | AsyncQ, ten times the steps |")
    print("| --- " * 6 + "|")
    met = True
    for name, (model, steps) in tasks.items():
        earned = []
        for algorithm, n in (fq.UCBVI(), steps), (fq.AsyncQ(), steps), (fq.AsyncQ(), 10 * steps):
            runs = fq.learn(model, algorithm, n, replicates=SEEDS, rng=0)
            earned.append(np.mean(model.start_value(fq.evaluate(model, runs))))
        best = model.start_value(fq.solve(model))
        print(f"| {name} | {steps:,} | " + " | ".join(f"{x:.3g}" for x in (best, *earned)) + " |")
        met &= earned[0] >= earned[2] - 0.05 * abs(best)
    return met


def aiming() -> bool:
    """The target is half the loss of even sampling."""
    drawn = fq.problems.garnet(300, 5, 4, rng=1)
    models = {
        "Garnet 300 x 5 x 4": fq.MDP(drawn.P, drawn.r, gamma=0.95, start=0),
        "a random lake, 10 x 10": lake(10, 1, 0.95),
        "rainy Taxi": fq.MDP.from_gymnasium(gym.make("Taxi-v4", is_rainy=True), gamma=0.95),
    }
    print("\n| loss at 100 samples a pair | ModelBased | AdaptiveSampling | gain | target |")
    print("| --- " * 5 + "|")
    met = True
    for name, model in models.items():
        best, losses = model.start_value(fq.solve(model)), []
        for algorithm in fq.ModelBased(), fq.AdaptiveSampling():
            runs = fq.learn(model, algorithm, 100, replicates=40, rng=0)
            losses.append(np.mean(best - model.start_value(fq.evaluate(model, runs.policy))))
        print(f"| {name} | {losses[0]:.2g} | {losses[1]:.2g} | {losses[0] / losses[1]:.1f} | 2 |")
        met &= losses[0] >= 2 * losses[1]
    return met
