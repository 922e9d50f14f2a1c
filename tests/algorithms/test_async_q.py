"""`AsyncQ`."""

import gymnasium as gym
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from zoo import MODELS

import fastql as fq


def rate(t):
    return 2 / (t + 2)


def epsilon(t):
    return np.maximum(0, 1 - t / 400)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("rate_by", ["visit", "step"])
def test_against_the_oracle(name, rate_by, backend):
    model = MODELS[name]
    start = np.zeros(model.n_states)
    start[1:4] = 0.5, 0.25, 0.25
    algorithm = fq.AsyncQ(rate, epsilon, rate_by=rate_by, start=start, time_limit=6)
    got = fq.learn(model, algorithm, 600, rng=2, record=[0, 600], backend=backend)
    q, returns = oracle.trajectory(model, 600, 2, rate, epsilon, start, 6, rate_by == "visit")
    assert_array_equal(got.q, q)
    assert got.history.episodes.tolist() == [0, len(returns)] and got.samples == 600
    assert_allclose(got.history.returns, [np.nan, np.mean(returns)])


@pytest.mark.parametrize("name", ["everything", "horizon"])
def test_a_fixed_behaviour(name, backend):
    model = MODELS[name]
    weights = model.available * np.arange(1, model.n_actions + 1)
    behavior, start = weights / weights.sum(axis=1, keepdims=True), np.eye(model.n_states)[2]
    algorithm = fq.AsyncQ(rate, behavior=behavior, start=2, time_limit=None)
    q, _ = oracle.trajectory(model, 500, 2, rate, None, start, None, behavior=behavior)
    assert_array_equal(fq.learn(model, algorithm, 500, rng=2, backend=backend).q, q)


def test_time_limits_bootstrap_and_terminations_do_not():
    for ends, value in [(False, 10), (True, 1)]:
        model = fq.MDP.from_transitions(0, 0, 0, 1, 1, ends, gamma=0.9)
        assert fq.learn(model, fq.AsyncQ(1, time_limit=1), 999).v[0] == pytest.approx(value)


def test_large_visit_counts_keep_eleven_bits():
    visits = np.arange(1, 20_001)
    dropped = np.maximum(np.frexp(visits)[1] - 11, 0)
    rates = 1 / ((visits >> dropped << dropped) + 5)
    model = fq.MDP([[[1]]], [1], gamma=0)
    got = fq.learn(model, fq.AsyncQ(lambda t: 1 / (t + 5)), len(visits)).v[0]
    assert got == pytest.approx(1 - np.prod(1 - rates), rel=1e-12)


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Taxi-v4", "CliffWalking-v1"])
def test_defaults_find_an_optimal_policy(name):
    model = fq.MDP.from_gymnasium(gym.make(name), gamma=0.99)
    best = fq.solve(model).v @ model.start
    for policy in fq.learn(model, fq.AsyncQ(), 10**6, replicates=4, rng=0).policy:
        assert fq.evaluate(model, policy) @ model.start == pytest.approx(best, abs=1e-6)


def test_refusals():
    with pytest.raises(ValueError, match="give only one"):
        fq.AsyncQ(epsilon=0.1, behavior=[0])
    for settings, message in [
        ({"start": 4}, "start is 4"),
        ({"behavior": [1, 1, 1, 1]}, "unavailable"),
        ({"epsilon": lambda t: -t}, "epsilon gave -1"),
    ]:
        with pytest.raises(ValueError, match=message):
            fq.learn(MODELS["hard"], fq.AsyncQ(**settings), 5)
