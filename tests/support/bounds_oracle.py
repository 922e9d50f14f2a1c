"""The bounds of docs/bounds.md, by brute force: every bet, a root finder and value iteration."""

import numpy as np

EXPONENTS = np.arange(-30, 21)
SHARES = np.array([0.75 ** max(-20 - k, k - 9, 0) / 36 for k in EXPONENTS])


def g(x):
    return 2.5 - 1 / (4 * (1 + x)) - 27 / (4 * (3 + x))


def upper_mean(y, times, top, risk, unit, shares=SHARES):
    """From values `y` that were seen so many `times`, none of which can exceed `top`."""
    y, times, bet = np.asarray(y)[times > 0], times[times > 0], 2.0**EXPONENTS / unit
    low, high = top - 1 / bet, np.full(len(bet), float(top))
    for _ in range(70):
        mean = (low + high) / 2
        stake = np.maximum(bet[:, None] * (mean[:, None] - y), -1 + 1e-15)
        ruled_out = g(stake) @ times >= np.log(1 / (risk * shares))
        low, high = np.where(ruled_out, low, mean), np.where(ruled_out, mean, high)
    return high.min()


def bounds(samples, gamma, horizon, delta, reward_range, complete):
    """`samples[state][action]` is (next states, rewards, times), with -1 for an episode's end.

    Returns the lower and the upper table, as (stages, S, A).
    """
    n_states, n_actions = len(samples), len(samples[0])
    random = sum(len(pair[0]) > 1 or not complete for pairs in samples for pair in pairs)
    risk = 0.8 * delta / (2 * random * (horizon or 1))
    unit = 2.0 ** np.floor(np.log2(np.abs(reward_range).max()))

    def backup(v, sign):
        future, q = sign * gamma * np.append(v, 0), np.zeros((n_states, n_actions))
        for s, a in np.ndindex(q.shape):
            following, reward, times = samples[s][a]
            y = sign * reward + future[following]
            top = y.max() if complete else sign * reward_range[sign > 0] + future.max()
            q[s, a] = sign * upper_mean(y, times, top, risk, unit)
        return q

    found = []
    for sign in (-1, 1):
        tables = [np.zeros((n_states, n_actions))]
        for _ in range(horizon or 25):
            tables.insert(0, backup(tables[0].max(axis=1), sign))
        found.append(np.array(tables[: horizon or 1]))
    return found
