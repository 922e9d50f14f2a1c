"""Models and algorithms that between them reach every path of the kernels."""

import itertools
import subprocess
import sys

import numpy as np
from scipy.stats import poisson

import fastql as fq


def ragged(
    n_states, n_actions, widest, seed, *, varying=False, masked=False, ends=False, **options
):
    rng = np.random.default_rng(seed)
    available = rng.random((n_states, n_actions)) < (0.6 if masked else 2)
    available[np.arange(n_states), rng.integers(n_actions, size=n_states)] = True
    rows = []
    for state, action in np.argwhere(available):
        width = rng.integers(1, min(widest, n_states) + 1)
        reward = rng.normal(size=width) if varying else np.full(width, rng.normal())
        following = rng.choice(n_states, width, replace=False)
        over = rng.random(width) < (0.2 if ends else 0)
        outcomes = zip(following, rng.dirichlet(np.ones(width)), reward, over, strict=True)
        rows += [(state, action, *outcome) for outcome in outcomes]
    options = {"gamma": 0.9, "n_states": n_states, "n_actions": n_actions} | options
    return fq.MDP.from_transitions(*np.array(rows).T, **options)


MODELS = {
    "hard": fq.problems.hard(0.9),
    "narrow": ragged(11, 3, 5, 0),
    "everything": ragged(19, 4, 16, 1, varying=True, masked=True, ends=True),
    "wide": ragged(27, 2, 27, 2, varying=True, ends=True),
    "certain": ragged(9, 2, 1, 3),
    "one action": ragged(10, 1, 4, 4),
    "horizon": ragged(10, 3, 4, 5, varying=True, masked=True, ends=True, horizon=4, gamma=1),
    "wide horizon": ragged(20, 1, 20, 6, horizon=2),
    "one stage": ragged(5, 2, 3, 7, horizon=1),
    "stages": fq.MDP.from_stages(
        [ragged(9, 3, 4, seed, masked=True, varying=seed == 9) for seed in (8, 9, 10)]
    ),
}

SYNCHRONOUS = {
    "q": fq.QLearning(),
    "averaged": fq.QLearning(average=True),
    "speedy": fq.SpeedyQ(),
    "double": fq.DoubleQ(),
    "variance-reduced": fq.VarianceReducedQ(recentring=5, inner=3),
    "model-based": fq.ModelBased(),
    "perturbed": fq.ModelBased(perturbation=0.01),
}
ALGORITHMS = SYNCHRONOUS | {"async": fq.AsyncQ(time_limit=7)}


def python(code, **options):
    """What a fresh interpreter prints."""
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=120, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def sparse_model(n_states, n_actions, seed, *, ends=False, rewards=None, **options):
    """Few outcomes, often to lower states, so that there are many components, cycles and ties."""
    rng = np.random.default_rng(seed)
    s, a, _ = (x.ravel() for x in np.indices((n_states, n_actions, 2)))
    near = np.clip(s + rng.integers(-2, 2, len(s)), 0, n_states - 1)
    following = np.where(rng.random(len(s)) < rng.random() / 2, rng.permutation(s), near)
    p = np.repeat(rng.choice([0, 0, 0.25, 0.5], len(s) // 2), 2)
    p[1::2] = 1 - p[1::2]
    r = rng.normal(size=len(s) // 2) if rewards is None else rng.choice(rewards, len(s) // 2)
    r = np.where((a[::2] > 0) & (rng.random(len(r)) < 0.3), -np.inf, r)
    over, name = rng.random(len(s)) < 0.15 * ends, rng.permutation(n_states)
    columns = name[s], a, name[following], p, np.repeat(r, 2), over
    return fq.MDP.from_transitions(*columns, n_states=n_states, **options)


def queue(n, arrival=0.3, **options):
    """Faster service costs more, and so does each customer who waits."""
    state, action, event = (x.ravel() for x in np.indices((n, 3, 3)))
    service = np.array([0.2, 0.35, 0.5])[action]
    p = np.choose(event, [service, 1 - arrival - service, arrival])
    following, cost = np.clip(state + event - 1, 0, n - 1), state / 100 + 0.3 * action**2
    return fq.MDP.from_transitions(state, action, following, p, -cost, **options)


def car_rental():
    """Example 4.2 of Sutton and Barto (2018). Action 5 moves no car."""

    def lot(requests, returns):
        P, rented = np.zeros((21, 21)), np.zeros(21)
        for cars, asked, back in itertools.product(range(21), range(30), range(30)):
            p, out = requests[asked] * returns[back], min(cars, asked)
            P[cars, min(cars - out + back, 20)] += p
            rented[cars] += p * out
        return P, rented

    (P1, r1), (P2, r2) = (lot(*poisson.pmf(range(30), [[a], [b]])) for a, b in [(3, 3), (4, 2)])
    first, second, moved = np.meshgrid(range(21), range(21), range(-5, 6), indexing="ij")
    possible = (moved <= first) & (-moved <= second)
    first, second = np.clip(first - moved, 0, 20), np.clip(second + moved, 0, 20)
    r = np.where(possible, 10 * (r1[first] + r2[second]) - 2 * abs(moved), -np.inf)
    P = P1[first][..., None] * P2[second][..., None, :]
    return fq.MDP(P.reshape(441, 11, 441), r.reshape(441, 11), 0.9)


STATE, ACTION = [0, 0, 0, 1, 1, 2, 2], [0, 1, 1, 0, 1, 0, 1]

NEXT, P = [0, 1, 2, 0, 2, 1, 2], [1, 0.25, 0.75, 1, 1, 1, 1]

REWARD, ENDS = [1, 0, 3, 2, -1, 0.5, 4], [False] * 6 + [True]

LABELS = {
    "strings": (["a", "b", "c"], ["go", "wait"]),
    "tuples": ([(0, 1), (0, 2), (1, 0)], [("a", 1), ("b", 0)]),
    "ragged tuples": ([(), (0,), (0, 1)], ["x", "y"]),
    "ids": ([7, 10**12, 10**12 + 5], [10**9, 10**15]),
    "mixed": (["end", (1, 2), 5], ["x", 3]),
}


def columns(states, actions, form=list):
    return [
        form([labels[i] for i in at])
        for labels, at in [(states, STATE), (actions, ACTION), (states, NEXT)]
    ]


def labelled(kind="strings", **options):
    states, actions = LABELS[kind]
    options = {"gamma": 0.9, "start": states[1]} | options
    return fq.MDP.from_transitions(*columns(states, actions), P, REWARD, ENDS, **options)
