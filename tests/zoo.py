"""Models and algorithms that between them reach every path of the kernels."""

import subprocess
import sys

import numpy as np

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
