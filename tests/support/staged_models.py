"""Models with terminal values, and with stages that differ."""

import numba
import numpy as np
from zoo import ragged

import fastql as fq

SALVAGE = np.array([5.0, -3, 0, 8, 1, 2, -7])

OPTIONS = {"varying": True, "masked": True, "ends": True, "horizon": 3}

MODEL = ragged(7, 2, 3, 0, terminal=SALVAGE, **OPTIONS)


def step(state, action, rng, stage):
    return (state + action * stage + (rng.random() < 0.5)) % 7, stage * action - state / 7, False


def steps(state, action, rng, stage):
    coin = rng.random(len(state)) < 0.5
    return (state + action * stage + coin) % 7, stage * action - state / 7, False


KINDS = {"plain": step, "njit": numba.njit(step), "vectorized": steps}

AVAILABLE = np.arange(42).reshape(3, 7, 2) % 5 != 0


def staged(kind, function=None, **options):
    options = {"horizon": 3, "terminal": SALVAGE, "available": AVAILABLE} | options
    options |= {"staged": True, "vectorized": kind == "vectorized", "reward_range": (-1, 2)}
    return fq.Simulator(function or KINDS[kind], 7, 2, **options)


def staged_table():
    s, a, coin = (x.ravel() for x in np.indices((7, 2, 2)))
    rewards = [np.where(AVAILABLE[h, s, a], h * a - s / 7, -np.inf) for h in range(3)]
    stages = [
        fq.MDP.from_transitions(s, a, (s + a * h + coin) % 7, 0.5, rewards[h]) for h in range(3)
    ]
    return fq.MDP.from_stages(stages, terminal=SALVAGE)
