"""Ordering a product that keeps for five days: 161,051 states, 11 orders and 101 demands."""

import numpy as np
from numba import njit
from scipy.stats import gamma

import fastql as fq

DEMAND = np.diff(gamma(a=4, scale=1).cdf([0, *np.arange(0.5, 100), np.inf]))  # the mean is 4


@njit
def outcomes(stock, order):
    """The oldest units are sold first, and those left on their last day are thrown away."""
    oldest, b, c, d, newest = stock
    for demand, p in enumerate(DEMAND):
        wasted, wanted = max(oldest - demand, 0), max(demand - oldest, 0)
        b_left, wanted = max(b - wanted, 0), max(wanted - b, 0)
        c_left, wanted = max(c - wanted, 0), max(wanted - c, 0)
        d_left, wanted = max(d - wanted, 0), max(wanted - d, 0)
        newest_left, short = max(newest - wanted, 0), max(wanted - newest, 0)
        held = b_left + c_left + d_left + newest_left
        cost = 3 * order + 5 * short + 7 * wasted + held
        yield p, (b_left, c_left, d_left, newest_left, order), -cost


def main(most=10):
    shelf = fq.Grid(**{f"days_left_{days}": most + 1 for days in range(1, 6)})
    shop = fq.MDP.from_function(outcomes, (0, 0, 0, 0, 0), most + 1, gamma=0.99, states=shelf)
    best = fq.solve(shop)
    print(best.to_frame().head(6).to_string(columns=["state", "action", "value", "gap"]))

    played = fq.simulate(shop, best, episodes=1000, rng=0)
    print(f"The exact value is {shop.start_value(best):.1f}, and", played)

    best.save("orders.npz")
    print("with 3 fresh units, order", fq.load("orders.npz").act((0, 0, 0, 0, 3)))


if __name__ == "__main__":
    main()
