"""The most reward within a budget on a second cost, by putting a price on that cost.

At the right price two policies are optimal, one on each side of the budget. A coin that is tossed
once, at the start, chooses between them.
"""

import numpy as np
from scipy.optimize import brentq, linprog

import fastql as fq

rng, budget = np.random.default_rng(0), 3.0
P, reward, cost = rng.dirichlet(np.ones(20), (20, 3)), rng.random((20, 3)), rng.random((20, 3))
model = fq.MDP(P, reward, gamma=0.9, start=0)


def total(r, price):
    policy = fq.solve(model.with_rewards(reward - price * cost))
    return model.start_value(fq.evaluate(model.with_rewards(r), policy))


price = brentq(lambda price: total(cost, price) - budget, 0, 100)
sides = price - 1e-6, price + 1e-6
over, under = (total(cost, each) for each in sides)
coin = (budget - under) / (over - under)
earned = coin * total(reward, sides[0]) + (1 - coin) * total(reward, sides[1])
print(f"At a price of {price:.3f}, the best mixture earns {earned:.6f}.")

# The variables of the linear programme are the discounted visits to each state and action.
flow = np.repeat(np.eye(20), 3, axis=1) - 0.9 * P.reshape(-1, 20).T
found = linprog(-reward.ravel(), [cost.ravel()], [budget], flow, model.start)
print(f"The linear programme earns {-found.fun:.6f}.")
