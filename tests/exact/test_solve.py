"""`solve` and `evaluate`: right values, and bounds that are true."""

import itertools
from fractions import Fraction

import gymnasium as gym
import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from zoo import MODELS, ragged

import fastql as fq
from fastql.exact.solver import METHODS


def gap(q, truth):
    assert_array_equal(np.isfinite(q), np.isfinite(truth))
    return abs(q[np.isfinite(q)] - truth[np.isfinite(q)]).max()


@pytest.mark.parametrize(
    ("name", "gamma", "value"),
    [("FrozenLake-v1", 0.99, 0.5420259320), ("FrozenLake-v1", 1, 14 / 17),
     ("Taxi-v4", 0.99, 6.3274643149), ("Taxi-v4", 1, 7.93),
     ("CliffWalking-v1", 0.99, -12.2478977001), ("CliffWalking-v1", 1, -13)],
)  # fmt: skip
def test_gymnasium_values(name, gamma, value, backend):
    env = gym.make(name)
    start = env.unwrapped.initial_state_distrib
    for source in (env, env.unwrapped.P):
        model = fq.MDP.from_gymnasium(source, gamma=gamma)
        for method in METHODS if gamma < 1 else ["auto"]:
            exact = fq.solve(model, 1e-10, method=method, backend=backend)
            assert exact.v @ start == pytest.approx(value, abs=2e-10)
            assert_allclose(fq.evaluate(model, exact.policy), exact.v, atol=2e-8)


@pytest.mark.parametrize("method", METHODS)
def test_forest(method):
    exact = fq.solve(fq.problems.forest(gamma=0.96), method=method)
    assert_allclose(exact.v, [74.6496, 78.1056, 82.1056], atol=1e-8, rtol=0)
    assert exact.policy.tolist() == [0, 0, 0]


@settings(max_examples=150)
@given(
    shape=st.tuples(st.integers(1, 25), st.integers(1, 4), st.integers(1, 25), st.integers(0, 999)),
    traits=st.fixed_dictionaries(dict.fromkeys(["varying", "masked", "ends"], st.booleans())),
    gamma=st.sampled_from([0, 0.3, 0.9, 0.99, 0.999]),
    tolerance=st.sampled_from([1, 1e-3, 1e-8]),
    method=st.sampled_from(METHODS),
    v0=st.sampled_from([None, -1e4, 77]),
)
def test_the_bound_is_true(shape, traits, gamma, tolerance, method, v0):
    model = ragged(*shape, gamma=gamma, **traits)
    exact = fq.solve(model, tolerance, method=method, v0=v0)
    oracle_rounding = 1e-15 / (1 - gamma) ** 2
    assert gap(exact.q, oracle.optimal(model)) <= exact.error_bound + oracle_rounding
    assert exact.error_bound <= tolerance
    assert_array_equal(exact.policy, exact.q.argmax(axis=1))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("gamma", [0.9999, 1 - 2**-15])
def test_long_horizons_against_rational_arithmetic(method, gamma):
    g = Fraction(gamma)
    swap = fq.MDP([[[0, 1]], [[1, 0]]], [1, 3], gamma)
    fork = fq.MDP([[[0, 0.5, 0.5]], [[0, 1, 0]], [[0, 0, 1]]], [0, 0, 1], gamma)
    for model, truth in [(swap, (1 + 3 * g) / (1 - g * g)), (fork, g / 2 / (1 - g))]:
        exact = fq.solve(model, 1e-8, method=method)
        assert abs(Fraction(exact.v[0]) - truth) <= exact.error_bound <= 1e-8


def ring(n, gamma, wraps=True):
    """Mixes slowly and has no end, which defeats sweeps and Krylov iteration alike."""
    s, a, d = (x.ravel() for x in np.indices((n, 2, 2)))
    p = np.where(a == d, 0.55, 0.45)
    following = (s + 2 * d - 1) % n if wraps else np.clip(s + 2 * d - 1, 0, n - 1)
    return fq.MDP.from_transitions(s, a, following, p, np.sin(s / 30), gamma=gamma)


@pytest.mark.parametrize("method", ["auto", "policy_iteration"])
@pytest.mark.parametrize(
    "model",
    [ring(400, 0.9999, wraps=False), ring(400, 0.9999),
     fq.problems.gridworld(18, gamma=0.9999), ragged(300, 2, 3, 0, gamma=0.9999),
     fq.problems.garnet(210, 2, 210, 0.9999, rng=0)],
    ids=["queue", "ring", "grid", "sparse", "dense"],
)  # fmt: skip
def test_larger_models(model, method):
    exact = fq.solve(model, 1e-8, method=method)
    assert gap(exact.q, oracle.optimal(model)) < 1e-7


@pytest.mark.parametrize("name", MODELS)
def test_back_ends_and_threads_agree(name, eager_threads):
    one = fq.solve(MODELS[name], backend="numba", threads=1)
    assert_array_equal(fq.solve(MODELS[name], backend="cython", threads=3).q, one.q)
    assert gap(one.q, oracle.optimal(MODELS[name])) <= one.error_bound + 1e-13


def test_a_warm_start_saves_work():
    model = fq.problems.gridworld(12)
    cold = fq.solve(model)
    assert fq.solve(model, 1e-6, v0=cold).iterations == 1 < cold.iterations


def test_evaluate_by_stage():
    model = MODELS["stages"]
    exact = fq.solve(model)
    assert_allclose(fq.evaluate(model, exact.policy), exact.v)
    forest = fq.problems.forest(horizon=3)
    assert fq.evaluate(forest, [1, 1, 1]).tolist() == [[0, 1, 2]] * 3
    assert_allclose(fq.evaluate(forest, np.full((3, 2), 0.5))[-1], [0, 0.5, 3])


def test_a_tolerance_beyond_float64_raises():
    model = fq.MDP([[[1.0]]], [1e12 / 3], 0.9)
    with pytest.raises(fq.SolveError, match="raise the tolerance"):
        fq.solve(model, 1e-8)
    assert 1e-8 < fq.solve(model).error_bound < 1e-2


@settings(max_examples=200)
@given(seed=st.integers(0, 10**6), sign=st.sampled_from([1, -1]))
def test_total_reward_against_every_policy(seed, sign):
    """With rewards of one sign, a policy's total is a monotone limit, which squaring reaches."""
    rng, n = np.random.default_rng(seed), 4
    P = rng.multinomial(2, np.ones(n + 1) / (n + 1), (n, 2)) / 2
    r = sign * rng.choice([0, 0, 0, 1, 2], (n, 2)) * (P[..., n] > 0 if seed % 2 else 1)
    s, a, t = (x.ravel() for x in np.indices(P.shape))
    model = fq.MDP.from_transitions(s, a, t % n, P.ravel(), r[s, a], t == n, gamma=1)

    def total(policy):
        step, value = P[np.arange(n), policy, :n], r[np.arange(n), policy]
        for _ in range(30):
            step, value = step @ step, value + step @ value
        return value

    best = np.max([total(list(policy)) for policy in itertools.product([0, 1], repeat=n)], axis=0)
    best[best < -1e5] = -np.inf
    if best.max() > 1e5 or best.max() == -np.inf:
        with pytest.raises(fq.SolveError, match="unbounded"):
            fq.solve(model)
    else:
        exact = fq.solve(model, 1e-10)
        assert_allclose(exact.v, best, atol=1e-9)
        assert_allclose(total(exact.policy)[best > -np.inf], best[best > -np.inf], atol=1e-9)


def test_total_reward_with_a_cycle_that_never_settles():
    model = fq.MDP.from_transitions([0, 1, 0], [0, 0, 1], [1, 0, 0], 1, [1, -1, -5], [0, 0, 1], 1)
    with pytest.raises(fq.SolveError, match="never settles"):
        fq.solve(model)


def test_gamblers_ruin():
    n = 3001
    P = sparse.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(n, n), format="lil")
    P[0, :2], P[-1, -2:] = [1, 0], [0, 1]
    r = (np.arange(n) == n - 2) / 2
    exact = fq.solve(fq.MDP(P, r, 1), 1e-8)
    assert abs(exact.v[:-1] - np.arange(n - 1) / (n - 1)).max() <= exact.error_bound + 1e-15


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [("hard", {"method": "simplex"}, "choose one"), ("hard", {"tolerance": 0}, "tolerance is 0"),
     ("hard", {"v0": [0, 0]}, "v0 has shape"), ("horizon", {"v0": 0}, "leave out v0"),
     ("horizon", {"method": "policy_iteration"}, "leave out method")],
)  # fmt: skip
def test_refusals(name, options, message):
    with pytest.raises(ValueError, match=message):
        fq.solve(MODELS[name], **options)


def test_rewards_that_cancel():
    p, reward = [0.1, 0.9], [9e9, -1e9 + 1]
    exact = fq.solve(fq.MDP.from_transitions(0, 0, 0, p, reward, gamma=0.5))
    mean = sum(Fraction(x) * Fraction(y) for x, y in zip(p, reward, strict=True)) / sum(
        map(Fraction, p)
    )
    assert abs(Fraction(exact.v[0]) - 2 * mean) <= exact.error_bound
    for n in range(2, 30):
        fair = fq.MDP.from_transitions(0, 0, 0, [1 / n, 1 - 1 / n], [n - 1, -1], gamma=1)
        assert fq.solve(fair).v[0] == 0


def test_a_wild_warm_start_costs_no_precision():
    assert fq.solve(fq.problems.forest(gamma=0.9999), v0=1e30).error_bound <= 1e-8
