"""How much to save from a random income, with post-decision states.

The full table lists every next income for every choice of savings: 170 million outcomes here.
Splitting a year into the choice and the draw needs 5 million. Each half is discounted by the square
root of the yearly discount, so the states before a choice keep their values.
"""

import numpy as np

import fastql as fq

DISCOUNT, INTEREST = 0.95, 1.03


def economy(levels, incomes):
    """The utility by (wealth, income, savings), and the chances of next year's income."""
    wealth, log_income = np.linspace(0, 10, levels), np.linspace(-0.6, 0.6, incomes)
    chance = np.exp(-(((log_income - 0.9 * log_income[:, None]) / 0.1) ** 2) / 2)
    spent = INTEREST * wealth[:, None, None] + np.exp(log_income)[:, None] - wealth
    utility = np.log(spent, out=np.full(spent.shape, -np.inf), where=spent > 0)
    return utility, chance / chance.sum(axis=1, keepdims=True)


def in_two_halves(utility, chance):
    """States below n are (wealth, income) before the choice, and the rest (savings, income)."""
    k, n = len(chance), utility[..., 0].size
    w, y, saved = np.nonzero(utility > -np.inf)
    choose = w * k + y, saved, n + saved * k + y, 1.0, utility[w, y, saved]
    saved, y, following = np.indices((len(utility), k, k)).reshape(3, -1)
    draw = n + saved * k + y, 0, saved * k + following, chance[y, following], 0.0
    columns = zip(np.broadcast_arrays(*choose), np.broadcast_arrays(*draw), strict=True)
    return fq.MDP.from_transitions(*map(np.concatenate, columns), gamma=DISCOUNT**0.5)


if __name__ == "__main__":
    best = fq.solve(in_two_halves(*economy(levels=500, incomes=35)))
    print(f"With no wealth and the top income, save {best.policy[34] * 10 / 499:.2f}.")
