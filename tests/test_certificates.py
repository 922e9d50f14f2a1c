"""`certify`, and learning to a tolerance."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from test_simulators import simulator, table
from zoo import ALGORITHMS, MODELS

import fastql as fq

RANGE = {"reward_range": (-1, 2)}


def test_the_bound_is_the_empirical_bernstein_one(backend):
    """Rewards that are +-1 with equal chance have a variance that follows from their mean."""
    n, log = 1000, np.log(4 / 0.1)
    paid = []

    def coin(state, action, rng):
        paid.append(rng.choice([-1.0, 1.0]))
        return 0, paid[-1], True

    model = fq.Simulator(coin, 1, 1, 0.5, reward_range=(-1, 1))
    bound = fq.certify(model, [[0.4]], n, 0.1, rng=0, backend=backend)
    margin = np.sqrt(2 * np.var(paid, ddof=1) * log / n) + 7 * 2.2 * log / (3 * (n - 1))
    assert len(paid) == n and bound == pytest.approx(2 * (abs(np.mean(paid) - 0.4) + margin))


@pytest.mark.parametrize("name", ["hard", "everything", "wide", "horizon", "stages", "certain"])
def test_coverage_where_the_bound_is_tightest(name, backend):
    """A constant offset makes the contraction exact, which leaves only the sampling margin."""
    model, replicates = MODELS[name], 100
    q = fq.solve(model).q + (np.arange(model.horizon, 0, -1)[:, None, None] if model.horizon else 1)
    error = model.horizon or 1
    tables = np.broadcast_to(q, (replicates, *q.shape))
    bounds = fq.certify(model, tables, 3000, delta=0.2, rng=0, backend=backend)
    assert (bounds < error - 1e-7).mean() <= 0.2 + 3 * np.sqrt(0.2 * 0.8 / replicates)
    assert bounds.max() < 30 * error


@pytest.mark.parametrize("horizon", [None, 3])
@pytest.mark.parametrize("kind", ["njit", "vectorized"])
def test_simulators_agree_with_their_table(kind, horizon):
    q = fq.solve(table(horizon=horizon)).q + 1
    bounds = [
        fq.certify(model, q, 100_000, rng=0)
        for model in (table(horizon=horizon), simulator(kind, horizon=horizon, **RANGE))
    ]
    assert bounds[0] >= 1 and bounds[1] == pytest.approx(bounds[0], rel=0.05)


def test_a_certificate_does_not_reuse_the_samples_of_a_run():
    seen = []

    def step(state, action, rng):
        seen.append(rng.random())
        return 0, seen[-1], False

    model = fq.Simulator(step, 1, 1, 0.5, reward_range=(0, 1))
    fq.certify(model, fq.learn(model, tolerance=0.3, rng=0), 50, rng=0)
    assert len(set(seen)) == len(seen)


def test_coverage_of_learning_with_tied_actions():
    model = fq.problems.hard(0.8)
    exact, missed = fq.solve(model), 0
    for seed in range(200):
        result = fq.learn(model, tolerance=0.5, delta=0.1, rng=seed)
        assert result.error_bound <= 0.5
        missed += result.error(exact) > result.error_bound
    assert missed <= 20 + 3 * np.sqrt(200 * 0.1 * 0.9)


@pytest.mark.parametrize("algorithm", [None, *ALGORITHMS.values()], ids=["default", *ALGORITHMS])
def test_every_algorithm_reaches_a_tolerance(algorithm):
    for model in (table(), simulator("njit", **RANGE), table(horizon=2)):
        result = fq.learn(model, algorithm, tolerance=0.5, replicates=2, rng=0)
        exact = fq.solve(table(horizon=model.horizon))
        assert (result.error(exact) <= result.error_bound).all() and result.error_bound.max() <= 0.5
        assert_array_equal(
            result.error_bound,
            fq.learn(
                model, algorithm, tolerance=0.5, replicates=2, rng=0, backend="cython"
            ).error_bound,
        )


def test_a_budget_that_runs_out():
    with pytest.raises(fq.BudgetError, match="after 500 iterations") as caught:
        fq.learn(table(), fq.QLearning(), 500, tolerance=1e-3, rng=0)
    result = pickle.loads(pickle.dumps(caught.value)).result
    assert result.error_bound > 1e-3
    assert_array_equal(result.q, fq.learn(table(), iterations=500, rng=0).q)


@pytest.mark.parametrize(
    ("model", "message"), [(table(gamma=1), "gamma < 1"), (simulator("plain"), "reward_range")]
)
def test_what_cannot_be_certified(model, message):
    with pytest.raises(ValueError, match=message):
        fq.certify(model, np.zeros(model.shape), 10)
    with pytest.raises(ValueError, match=message):
        fq.learn(model, tolerance=1)


def test_a_bound_that_stops_falling():
    with pytest.raises(fq.BudgetError, match="stopped falling"):
        fq.learn(fq.problems.forest(gamma=0.9), fq.QLearning(0.1), tolerance=0.01, rng=0)
