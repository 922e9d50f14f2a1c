"""Rust's (1987) bus engines: costs estimated from logit choices, by solving inside a likelihood."""

import numpy as np
from scipy.optimize import minimize

import fastql as fq

MILES = np.arange(90)


def outcomes(miles, replace):
    for step, chance in enumerate([0.35, 0.64, 0.01]):
        yield chance, min(miles * (1 - replace) + step, 89), 0


buses = fq.MDP.from_function(outcomes, 0, [0, 1], gamma=0.9999)


def choices(engine, upkeep):
    r = np.column_stack([-upkeep * MILES / 1000, np.full(90, -engine)])
    return fq.solve(buses.with_rewards(r), temperature=1.0).probabilities


log = fq.simulate(buses, choices(10, 2.5), steps=200_000, rng=0).to_frame()
seen = np.bincount(2 * log.state + log.action, minlength=180).reshape(90, 2)
found = minimize(lambda x: -(seen * np.log(choices(*x))).sum(), [5, 1], method="Nelder-Mead")
print("An engine costs {:.1f} and upkeep {:.1f}; the true costs are 10 and 2.5.".format(*found.x))
