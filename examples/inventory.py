"""Two products share a delivery van: 10,201 states, given only as a simulator."""

import numpy as np
from numba import njit

import fastql as fq

LEVELS = 101  # 0 to 100 units of each product
ORDERS = np.array([(0, 0), (30, 0), (0, 30), (20, 10)])


@njit
def step(state, action, rng):
    a, b = divmod(state, LEVELS)
    a, b = min(a + ORDERS[action, 0], LEVELS - 1), min(b + ORDERS[action, 1], LEVELS - 1)
    sold_a, sold_b = min(a, int(13 * rng.random())), min(b, int(7 * rng.random()))
    profit = 1.0 * sold_a + 2.0 * sold_b - 0.05 * (a + b) - 12.0 * (action > 0)
    return (a - sold_a) * LEVELS + (b - sold_b), profit, False


shop = fq.Simulator(step, LEVELS**2, len(ORDERS), gamma=0.9)
result = fq.learn(shop, fq.SpeedyQ(), iterations=2000, rng=0)

policy = result.policy.reshape(LEVELS, LEVELS)
print(f"An empty shop is worth {result.v[0]:.1f}, and orders {ORDERS[policy[0, 0]]}.")
print(f"With plenty of the second product, reorder the first below {policy[:, 50].argmin()} units.")
