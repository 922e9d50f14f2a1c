"""Seeded results, pinned by their hashes.

A hash that changes means that users' seeded results change. Make that change only to fix a fault or
where users gain, say so in CHANGELOG.md, and copy the new hash from the failure into the fixture.
"""

import json
import os
import sys
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import zoo
from saved_runs import digest
from simulated import KINDS, simulator
from zoo import python

import fastql as fq
from fastql import kernels
from fastql.kernels.widths import LANES_OF

pytestmark = pytest.mark.twice

ALGORITHMS = zoo.ALGORITHMS | {"default variance-reduced": fq.VarianceReducedQ()}
PLAYED = "narrow", "wide", "horizon", "stages", "plain"
GOLDEN = json.loads((Path(__file__).parents[1] / "fixtures" / "golden.json").read_text())


def table(width, shift=0, varying=True, n=23, thin=1, **options):
    """Built by arithmetic alone, because NumPy may change its distributions' streams."""
    s, a, k = (x.ravel() for x in np.indices((n, 3, width)))
    kept = ((s + a + shift) % 4 != 1) & (k <= width - 1 - (s + a) % 3)
    kept &= (k < 3) | (s % thin == 0)
    s, a, k = s[kept], a[kept], k[kept]
    weight = 1 + (7 * s + 3 * a + 5 * k * k + shift) % 11
    p = weight / np.bincount(3 * s + a, weight)[3 * s + a]
    reward = ((s * 5 + a * 3 + k * varying + shift) % 13 - 4) / 8
    return fq.MDP.from_transitions(
        s, a, (3 * s + a + k) % n, p, reward, (s + k) % 7 == 0, **{"gamma": 0.9} | options
    )


@cache
def models():
    tables = {
        "narrow": table(5),
        "narrow, one reward a pair": table(5, varying=False),
        "wide": table(21),
        "a few wide rows": table(21, thin=4),
        "wide, one reward a pair": table(21, varying=False),
        "two states": table(5, n=2),
        "horizon": table(5, horizon=3),
        "wide horizon": table(21, horizon=2, gamma=1),
        "stages": fq.MDP.from_stages([table(4, shift) for shift in range(3)]),
    }
    simulators = {
        kind + " horizon" * bool(horizon): simulator(kind, horizon=horizon, reward_range=(-1, 2))
        for kind in KINDS
        for horizon in (None, 2)
    }
    return tables | simulators


def iterations_for(name, algorithm):
    """A vectorized simulator's batches grow for 1,024 iterations, so its run must be longer."""
    if name.startswith("vectorized"):
        return 200 if isinstance(algorithm, fq.AsyncQ) else 2100
    if algorithm == fq.VarianceReducedQ():  # which begins with 1,024 iterations of Q-learning
        return 1700
    return 100 if name.startswith("plain") else 2100


def learned(name, algorithm, backend, replicates=2):
    model, algorithm = models()[name], ALGORITHMS[algorithm]
    iterations = iterations_for(name, algorithm)
    options = {
        "rng": 2021,
        "replicates": range(1, 1 + replicates),
        "backend": backend,
        "threads": 1,
    }
    return digest(fq.learn(model, algorithm, iterations, **options).q[:2])


def certified(name, backend):
    model = models()[name]
    return digest(fq.certify(model, 0.5, 1000, rng=2021, backend=backend))


@pytest.mark.parametrize("name", models())
def test_every_algorithm(name, backend):
    found = {algorithm: learned(name, algorithm, backend) for algorithm in ALGORITHMS}
    assert found | {"certify": certified(name, backend)} == GOLDEN[name]


def test_the_steps_of_ucbvi(backend):
    """Its table comes from a solver, so its choices are pinned instead."""
    runs = (
        fq.learn(models()[name], fq.UCBVI(), 3000, rng=2021, backend=backend) for name in PLAYED
    )
    assert dict(zip(PLAYED, (digest(run.visits) for run in runs), strict=True)) == GOLDEN["UCBVI"]


def check_the_vector_kernels():
    """Two replicates, five and sixteen reach every layout at every width."""
    for name, model in models().items():
        for backend, replicates in product(("numba", "cython"), (2, 5, 16)):
            for key, algorithm in ALGORITHMS.items():
                if isinstance(model, fq.MDP) and not isinstance(algorithm, fq.AsyncQ):
                    assert learned(name, key, backend, replicates) == GOLDEN[name][key], (name, key)
    return {kernels.load(backend).lanes for backend in ("numba", "cython")}


@pytest.mark.once
@pytest.mark.parametrize("width", kernels.usable_widths())
def test_every_width(width):
    code = "import test_golden; print(test_golden.check_the_vector_kernels())"
    env = os.environ | {"FASTQL_VECTORS": width, "PYTHONPATH": os.pathsep.join(sys.path)}
    assert python(code, env=env) == str({LANES_OF[width]})
