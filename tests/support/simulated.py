"""One small model as a table, and as each kind of simulator."""

import numba
import numpy as np

import fastql as fq

S, A = 11, 2

AVAILABLE = np.arange(S * A).reshape(S, A) % 5 != 2


def step(state, action, rng):
    u = rng.random()
    return (state + action + (u < 0.25)) % S, action - 1.0 * (u < 0.5) + state / S, u > 0.9


def steps(state, action, rng):
    u = rng.random(len(state))
    return (state + action + (u < 0.25)) % S, action - 1.0 * (u < 0.5) + state / S, u > 0.9


compiled = numba.njit(step)

KINDS = {"plain": step, "njit": compiled, "vectorized": steps}


def simulator(kind, function=None, **options):
    options = {"gamma": 0.8, "available": AVAILABLE, "vectorized": kind == "vectorized"} | options
    return fq.Simulator(function or KINDS[kind], S, A, **options)


def table(**options):
    s, a = np.repeat(np.argwhere(AVAILABLE), 4, axis=0).T
    piece = np.arange(len(s)) % 4
    p = np.array([0.25, 0.25, 0.4, 0.1])[piece]
    outcomes = (s + a + (piece == 0)) % S, p, a - (piece < 2) + s / S, piece == 3
    return fq.MDP.from_transitions(s, a, *outcomes, **{"gamma": 0.8} | options)
