"""Building models from functions, simulating, and the stand-in for the fork of pymdptoolbox."""

import subprocess
import sys
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
from harness import Case, Job, Table, number

import fastql as fq
from fastql.compat.hiive import mdptoolbox as stand_in

PERISHABLE = """
import time
began = time.perf_counter()
import fastql as fq, perishable
shelf = fq.Grid(a=11, b=11, c=11, d=11, e=11)
fq.solve(fq.MDP.from_function(perishable.outcomes, actions=11, states=shelf))
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
print(time.perf_counter() - began, peak)
"""


def shelves(state, order):
    old, new = state
    for demand in range(10):
        sold = min(old, demand)
        yield 0.1, ((new + old - sold) % 400, order), sold - 0.5 * order


def slippery(state, action):
    row, column = state
    for p, turn in (0.8, 0), (0.1, 1), (0.1, 3):
        down, right = ((0, 1), (1, 0), (0, -1), (-1, 0))[(action + turn) % 4]
        yield p, ((row + down) % 200, (column + right) % 200), -1.0


def building(function, actions: int, alone: bool) -> Job:
    """Either the whole model, or just the calls that it takes."""
    build = partial(fq.MDP.from_function, function, (0, 0), actions)
    pairs = [(state, action) for state in build().states for action in range(actions)]
    count = sum(len(list(function(*pair))) for pair in pairs)
    return (lambda: [deque(function(*pair), 0) for pair in pairs][-1]) if alone else build, count


def playing(mdp: fq.MDP, learns: bool) -> Job:
    policy, steps = np.full(mdp.shape, 1 / mdp.n_actions), 3_000_000
    if learns:
        return lambda: fq.learn(mdp, fq.AsyncQ(behavior=policy), steps, rng=0), steps
    return lambda: fq.simulate(mdp, policy, steps=steps, rng=0), steps


def fork(original: bool, n_states: int, n_iter: int) -> Job:
    import hiive.mdptoolbox.mdp

    kind = (hiive.mdptoolbox if original else stand_in).mdp.QLearning
    P, R = stand_in.example.forest(n_states)
    return lambda: kind(P, R, 0.9, n_iter=n_iter).run(), n_iter


def show() -> bool:
    folder = Path(__file__).parents[1] / "examples"
    seconds, peak = map(
        float, subprocess.check_output([sys.executable, "-c", PERISHABLE], cwd=folder).split()
    )
    met = seconds < 20 and peak < 4
    print(
        f"\nThe perishable inventory, compiled, built and solved: {number(seconds)} s and ", end=""
    )
    print(f"{number(peak)} GB. The targets are 20 and 4: {'met' if met else 'missed'}")
    return met


TABLES = {
    "functions": Table(
        "From a plain Python function, nanoseconds an outcome",
        [
            Case(
                name,
                {
                    "from_function": partial(building, *given, False),
                    "its calls alone": partial(building, *given, True),
                },
                1,
            )
            for name, given in {
                "10 outcomes a pair": (shelves, 12),
                "3 outcomes a pair": (slippery, 4),
            }.items()
        ],
        "million a second",
        lambda times: 1000 / times["from_function"],
    ),
    "simulating": Table(
        "Nanoseconds a step",
        [
            Case(
                name,
                {"simulate": partial(playing, mdp, False), "AsyncQ": partial(playing, mdp, True)},
                1.25,
            )
            for name, mdp in {
                "Garnet 200 x 4 x 5": fq.problems.garnet(200, 4, 5, rng=0),
                "gridworld 8 x 8": fq.problems.gridworld(8),
            }.items()
        ],
        "simulate / AsyncQ",
        lambda times: times["simulate"] / times["AsyncQ"],
        higher_is_better=False,
    ),
    "fork": Table(
        "hiive's QLearning with its run_stats, nanoseconds a step",
        [
            Case(
                f"forest {n}, {n_iter:,} steps",
                {
                    name: partial(fork, name == "original", n, n_iter)
                    for name in ("fastql", "original")
                },
                20,
            )
            for n, n_iter in [(3, 10_000), (500, 10_000), (50, 100_000)]
        ],
        "times the original",
        lambda times: times["original"] / times["fastql"],
    ),
}
