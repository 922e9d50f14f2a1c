"""`evaluate` where totals are unbounded, and for many policies at once."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from zoo import MODELS, ragged

import fastql as fq


def test_one_stray_state_spoils_no_other():
    cliff = fq.MDP.from_gymnasium(gym.make("CliffWalking-v1"), gamma=1)
    exact = fq.solve(cliff)
    policy = exact.policy.copy()
    policy[0] = 0  # into the wall, in the corner farthest from the path
    v = fq.evaluate(cliff, policy)
    assert v[0] == -np.inf
    assert_allclose(v[1:], exact.v[1:])
    assert cliff.start_value(v) == pytest.approx(-13)


@settings(max_examples=300)
@given(seed=st.integers(0, 10**6))
def test_against_long_sums(seed):
    """The sum of 2^25 steps is near the total where that is finite, and huge elsewhere."""
    rng, n = np.random.default_rng(seed), 6
    P = rng.multinomial(rng.integers(1, 3, n), np.ones(n + 1) / (n + 1)).astype(float)
    P /= P.sum(axis=1, keepdims=True)
    r = rng.normal(size=n) * (rng.random(n) < 0.6)
    s, t = (x.ravel() for x in np.indices(P.shape))
    chain = fq.MDP.from_transitions(s, 0, t % n, P.ravel(), r[s], t == n, gamma=1)
    step, total = P[:, :n], r
    for _ in range(25):
        step, total = step @ step, total + step @ total
    expected = np.where(abs(total) > 500, np.copysign(np.inf, total), total)
    assert_allclose(fq.evaluate(chain, np.zeros(n, int)), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("P", "r"),
    [([[0, 1], [1, 0]], [1, -1]), ([[0, 0.5, 0.5], [0, 1, 0], [0, 0, 1]], [0, 1, -1])],
    ids=["a cycle", "a fork"],
)
def test_totals_that_never_settle(P, r):
    with pytest.raises(fq.SolveError, match="this policy's total reward from state 0 never"):
        fq.evaluate(fq.MDP(P, r, 1), np.zeros(len(r), int))


@pytest.mark.parametrize("name", ["everything", "horizon", "one action"])
def test_every_replicate_at_once(name):
    model = MODELS[name]
    result = fq.learn(model, iterations=3, replicates=5, rng=0)
    each = [fq.evaluate(model, policy) for policy in result.policy]
    for policies in (result, result.policy, np.eye(model.n_actions)[result.policy]):
        assert_array_equal(fq.evaluate(model, policies), each)


def test_as_many_replicates_as_states_and_actions():
    model = ragged(2, 2, 2, 0)
    one = {pair: fq.evaluate(model, pair) for pair in [(0, 1), (1, 0), (1, 1)]}
    assert_array_equal(fq.evaluate(model, [[1, 1], [0, 1]]), [one[1, 1], one[0, 1]])
    assert_array_equal(fq.evaluate(model, [[0.0, 1.0], [1.0, 0.0]]), one[1, 0])
    with pytest.raises(ValueError, match="probabilities or the actions of several"):
        fq.evaluate(model, [[0, 1], [1, 0]])


def test_start_value():
    model = fq.MDP(np.eye(3), [1, 2, 3], 0.5, start=[0.25, 0.75, 0])
    assert model.start_value(fq.solve(model)) == pytest.approx(3.5)
    assert model.start_value([[4, 0, -np.inf], [4, np.inf, 0]]).tolist() == [1, np.inf]
    staged = fq.MDP(np.eye(3), [1, 2, 3], horizon=4, start=1)
    assert staged.start_value(fq.solve(staged).v) == 8
    for v, message in [([np.inf, -np.inf, 0], "no mean"), ([1, 2], "shape")]:
        with pytest.raises(ValueError, match=message):
            model.start_value(v)
    with pytest.raises(ValueError, match="start="):
        fq.problems.forest().start_value([0, 0, 0])


@settings(max_examples=120)
@given(
    n=st.sampled_from([1, 2, 7, 8, 9, 33, 257]),
    seed=st.integers(0, 999),
    traits=st.fixed_dictionaries(dict.fromkeys(["varying", "masked", "ends"], st.booleans())),
    gamma=st.sampled_from([0, 0.9, 0.9999]),
    mixed=st.booleans(),
)
def test_against_a_linear_solve(n, seed, traits, gamma, mixed, backend):
    model = ragged(n, 3, 5, seed, gamma=gamma, **traits)
    weights = np.random.default_rng(seed).random(model.shape) * model.available
    weights = (
        weights / weights.sum(axis=1, keepdims=True) if mixed else np.eye(3)[weights.argmax(1)]
    )
    moves = np.einsum("sa,sat->st", weights, model.P.toarray().reshape(n, 3, n))
    reward = (weights * np.where(model.available, model.r, 0)).sum(axis=1)
    truth = np.linalg.solve(np.eye(n) - gamma * moves, reward)
    v = fq.evaluate(model, weights if mixed else weights.argmax(axis=1), 1e-8, backend=backend)
    assert_allclose(v, truth, atol=1e-8 + 1e-14 / (1 - gamma) ** 2, rtol=0)


def test_transposed_probabilities_are_not_taken_for_actions():
    with pytest.raises(ValueError, match=r"shape \(2, 3\); expected"):
        fq.evaluate(fq.problems.forest(), np.full((2, 3), 0.5))
