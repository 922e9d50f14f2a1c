"""Policies do not depend on the rewards' units or the states' numbers, and bounds stay true."""

import subprocess
import sys
from fractions import Fraction

import gymnasium as gym
import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from zoo import ragged

import fastql as fq
from fastql.compat import mdptoolbox
from fastql.exact.solver import METHODS

pytestmark = pytest.mark.once

FORWARD = 1


def corridor(n, gamma, prize=1.0, cost=0.0, slip=0.0, fall=0.0, seed=0):
    """Numbered at random. Returns the model, and the states in order, without the last."""
    number = np.random.default_rng(seed).permutation(n)
    s, a, k = (x.ravel() for x in np.indices((n - 1, 2, 3)))
    following = np.clip(s + np.where(k == 1, 1 - 2 * a, 2 * a - 1), 0, n - 1)
    arrives = (following == n - 1) & (k < 2)
    p = np.array([1 - slip - fall, slip, fall])[k]
    columns = number[s], a, number[following], p, prize * arrives - cost, arrives | (k == 2)
    return fq.MDP.from_transitions(*columns, gamma, n_states=n), number[:-1]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("prize", [1, 1e-9, 1e9, 1e-305, 1e300])
def test_a_corridor_numbered_at_random(prize, method, backend):
    model, states = corridor(300, 0.9, prize)
    exact = fq.solve(model, method=method, backend=backend)
    assert (exact.policy[states] == FORWARD).all()
    if prize > 1e-300:
        assert_allclose(exact.v[states], prize * 0.9 ** np.arange(299)[::-1], rtol=1e-8)


@pytest.mark.parametrize(
    "settings",
    [{"gamma": 0.9, "slip": 0.2}, {"gamma": 0.5}, {"gamma": 0.9, "prize": 0, "cost": 1},
     {"gamma": 0.9, "cost": 0.3, "slip": 0.1}, {"gamma": 1, "fall": 0.2}],
    ids=["slippery", "values underflow", "a cost a step", "both", "undiscounted"],
)  # fmt: skip
def test_longer_corridors(settings):
    model, states = corridor(1500, **settings)
    assert (fq.solve(model).policy[states] == FORWARD).all()


def test_small_values_beside_large_ones():
    model, states = corridor(200, 0.9, prize=1e-6)
    pit = np.zeros((200, 2))
    pit[states[0], 0] = -1e12
    P = model.P.toarray()
    last = np.setdiff1d(np.arange(200), states)
    P[:, last] += 1 - P.sum(axis=1, keepdims=True)
    assert (fq.solve(fq.MDP(P, model.r + pit, 0.9)).policy[states] == FORWARD).all()


def test_the_other_solvers_of_a_corridor():
    model, states = corridor(300, 0.9, 1e-9)
    result = fq.learn(model, fq.ModelBased(), 1, rng=0)
    assert (result.policy[states] == FORWARD).all()
    P, r = model.P.toarray().reshape(300, 2, 300), np.where(model.available, model.r, 0)
    P[..., np.setdiff1d(np.arange(300), states)] += 1 - P.sum(axis=2, keepdims=True)
    for name in ("ValueIteration", "PolicyIteration", "PolicyIterationModified"):
        solver = getattr(mdptoolbox.mdp, name)(P.swapaxes(0, 1), r, 0.9)
        solver.run()
        assert (np.array(solver.policy)[states] == FORWARD).all()


@settings(max_examples=80)
@given(
    seed=st.integers(0, 999),
    power=st.floats(-290, 290),
    gamma=st.sampled_from([0.5, 0.9, 0.999]),
    tolerance=st.sampled_from([None, 1e-8]),
)
def test_scaling_and_renumbering(seed, power, gamma, tolerance):
    model, scale = ragged(12, 3, 4, seed, masked=True, gamma=gamma), 10**power
    order = np.random.default_rng(seed).permutation(12)
    P = model.P.toarray().reshape(12, 3, 12)[order][..., order]
    exact = fq.solve(fq.MDP(P, model.r[order] * scale, gamma), tolerance if power < 0 else None)
    truth = oracle.optimal(model)[order]
    assert_array_equal(exact.policy, truth.argmax(axis=1))
    assert_allclose(exact.v / scale, truth.max(axis=1), atol=1e-5)


@pytest.mark.parametrize("scale", [1e-300, 1e-9, 1e300])
def test_scale_with_no_discount(scale):
    table = gym.make("FrozenLake-v1").unwrapped.P
    lake = fq.MDP.from_gymnasium(table, 1)
    scaled = {
        s: {a: [(p, t, r * scale, end) for p, t, r, end in table[s][a]] for a in table[s]}
        for s in table
    }
    exact = fq.solve(fq.MDP.from_gymnasium(scaled, 1))
    assert exact.v[0] / scale == pytest.approx(14 / 17)
    assert fq.evaluate(lake, exact.policy)[0] == pytest.approx(14 / 17)


def test_average_reward_of_small_rewards():
    P, R = mdptoolbox.example.forest(9)
    solvers = [mdptoolbox.mdp.RelativeValueIteration(P, R * scale) for scale in (1, 1e-9)]
    for solver in solvers:
        solver.run()
    assert solvers[0].policy == solvers[1].policy
    assert solvers[1].average_reward == pytest.approx(solvers[0].average_reward * 1e-9, rel=0.1)


def true_error(p, rewards, gamma, tolerance=None):
    exact = fq.solve(fq.MDP.from_transitions(0, 0, 0, p, rewards, gamma=gamma), tolerance)
    earned = sum(Fraction(x) * Fraction(y) for x, y in zip(p, rewards, strict=True))
    truth = earned / sum(map(Fraction, p)) / (1 - Fraction(gamma))
    return abs(Fraction(exact.v[0]) - truth), exact.error_bound


def test_the_bound_covers_the_rounding_of_a_mean_reward():
    rewards = [980000000.04, 420000000.78, 30000000.53, 810000000.67, 570000000.7]
    error, bound = true_error([0.38, 0.02, 0.35, 0.06, 0.19], rewards, 0.5)
    assert error <= bound


@settings(max_examples=200)
@given(
    seed=st.integers(0, 10**6),
    gamma=st.sampled_from([0, 0.5, 0.999]),
    low=st.sampled_from([0, -1]),
)
def test_the_bound_with_large_rewards_by_outcome(seed, gamma, low):
    rng = np.random.default_rng(seed)
    p = (rng.multinomial(95, np.ones(5) / 5) + 1) / 100
    error, bound = true_error(p.tolist(), (rng.uniform(low, 1, 5) * 1e9).tolist(), gamma)
    assert error <= bound


def test_large_rewards_that_cancel_still_give_a_small_bound():
    error, bound = true_error([0.1, 0.9], [9e9, -1e9], 0.99, 1e-10)
    assert error <= bound


def test_a_long_discounted_horizon():
    exact = fq.solve(fq.problems.forest(gamma=0.9, horizon=10**5), 1e-8)
    assert_allclose(exact.v[0], fq.solve(fq.problems.forest(gamma=0.9)).v, atol=2e-8, rtol=0)


def test_without_extended_floats():
    """On Windows and Apple silicon, `np.longdouble` is float64."""
    code = """
import numpy as np
np.longdouble = np.float64
import fastql as fq
assert fq.solve(fq.MDP([[[0, 1]], [[1, 0]]], [1, 3], 1 - 2**-15), 1e-8).error_bound <= 1e-8
assert fq.solve(fq.problems.gridworld(5, 5, 1), 1e-10).v[-1] == 0
"""
    subprocess.run([sys.executable, "-W", "error", "-c", code], check=True)


@pytest.mark.parametrize("gamma", [0.9, 1 - 1e-9, 1 - 2**-50])
def test_a_small_model_at_the_limit_of_float64(gamma):
    for reward in np.random.default_rng(0).random(30).tolist():
        model = fq.MDP([[[1.0]]], [reward], gamma)
        exact, truth = fq.solve(model), Fraction(reward) / (1 - Fraction(gamma))
        assert abs(Fraction(exact.v[0]) - truth) <= exact.error_bound <= 1e-8 + 1e-13 * truth
        with pytest.raises(fq.SolveError, match="raise the tolerance"):
            fq.solve(model, 1e-40)
