"""`solve(temperature=)`: the entropy-regularised optimum, against NumPy and closed forms."""

from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import entr, logsumexp, softmax
from zoo import MODELS, queue, ragged

import fastql as fq


def backup(model, v):
    return model.r + model.gamma * (model.P @ v).reshape(model.r.shape)


def by_newton(model, tau):
    v, n = np.zeros(model.n_states), model.n_states
    for _ in range(60):
        q = backup(model, v)
        chances = sparse.block_diag(list(softmax(q / tau, axis=1)[:, None]), format="csr")
        matrix = sparse.eye_array(n) - model.gamma * (chances @ model.P)
        v = v + sparse.linalg.spsolve(sparse.csc_array(matrix), tau * logsumexp(q / tau, 1) - v)
    return v


@settings(max_examples=40)
@given(
    shape=st.tuples(st.integers(1, 20), st.integers(1, 4), st.integers(1, 9), st.integers(0, 999)),
    traits=st.fixed_dictionaries(dict.fromkeys(["varying", "masked", "ends"], st.booleans())),
    gamma=st.sampled_from([0, 0.5, 0.99]),
    tau=st.sampled_from([1e-6, 0.1, 1, 50]),
    tolerance=st.sampled_from([0.1, 1e-8]),
    v0=st.sampled_from([None, 1e9]),
)
def test_the_bound_is_true(shape, traits, gamma, tau, tolerance, v0):
    model = ragged(*shape, gamma=gamma, **traits)
    soft, v = fq.solve(model, tolerance, temperature=tau, v0=v0), by_newton(model, tau)
    assert abs(soft.v - v).max() <= soft.error_bound + 1e-10 and soft.error_bound <= tolerance
    assert_allclose(soft.q, backup(model, v), atol=soft.error_bound + 1e-10, rtol=0)
    assert_allclose(soft.probabilities, softmax(soft.q / tau, axis=1), atol=1e-6)


@pytest.mark.parametrize("tau", [1e-3, 1])
@pytest.mark.parametrize(
    "model",
    [fq.problems.gridworld(20, gamma=0.999), queue(400, gamma=0.999),
     fq.problems.garnet(300, 3, 4, 0.999, rng=0), ragged(300, 3, 3, 0, masked=True, ends=True)],
    ids=["grid", "queue", "random", "ending"],
)  # fmt: skip
def test_larger_models(model, tau, backend):
    soft = fq.solve(model, 1e-8, temperature=tau, backend=backend)
    assert_allclose(soft.v, by_newton(model, tau), atol=1e-7, rtol=0)
    warm = fq.solve(model.with_rewards(model.r + 1e-3), 1e-8, temperature=tau, v0=soft)
    assert_allclose(warm.v, by_newton(model.with_rewards(model.r + 1e-3), tau), atol=1e-7, rtol=0)


@pytest.mark.parametrize("scale", [1e-250, 1, 1e250])
@pytest.mark.parametrize("gamma", [0.5, 0.9999])
def test_one_state_to_many_digits(gamma, scale):
    soft = fq.solve(fq.MDP(np.ones((1, 2, 1)), [[scale, 3 * scale]], gamma), temperature=2 * scale)
    truth = 2 * (Decimal("0.5").exp() + Decimal("1.5").exp()).ln() / (1 - Decimal(gamma))
    assert soft.error_bound <= 1e-6 * scale
    assert abs(Decimal(soft.v[0]) / Decimal(scale) - truth) <= soft.error_bound / scale + 1e-11


@pytest.mark.parametrize("model", [MODELS["stages"], fq.problems.forest(horizon=6, terminal=2)])
def test_a_horizon(model):
    soft, (stages, n, actions) = fq.solve(model, temperature=0.7), model.shape
    P = np.broadcast_to(model.P.toarray().reshape(-1, n, actions, n), (*model.shape, n))
    v = np.zeros(n) if model.terminal is None else model.terminal
    for stage in reversed(range(stages)):
        q = np.broadcast_to(model.r, model.shape)[stage] + model.gamma * P[stage] @ v
        v = 0.7 * logsumexp(q / 0.7, axis=1)
        assert_allclose(soft.q[stage], q, atol=soft.error_bound + 1e-14)
        assert_allclose(soft.v[stage], v, atol=soft.error_bound + 1e-14)


def test_the_solution_stands_for_its_probabilities(tmp_path):
    model = fq.problems.forest(gamma=0.9)
    soft = fq.solve(model, temperature=2)
    bonus = model.with_rewards(model.r + 2 * entr(soft.probabilities).sum(axis=1, keepdims=True))
    assert_allclose(fq.evaluate(bonus, soft), soft.v)
    assert_allclose(fq.stationary(model, soft), fq.stationary(model, soft.probabilities))
    assert fq.simulate(model, soft, steps=200, rng=0).to_frame().action.nunique() == 2
    assert_allclose(soft.to_frame().probability, soft.probabilities.max(axis=1))
    soft.save(tmp_path / "s")
    assert_array_equal(fq.load(tmp_path / "s").probabilities, soft.probabilities)
    assert "gamma=0.9, temperature=2," in repr(fq.load(tmp_path / "s"))
    assert fq.solve(model).probabilities.tolist() == [[1, 0]] * 3


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [({"gamma": 1}, {}, "gamma < 1 or a horizon"), ({"average": True}, {}, "average reward"),
     ({}, {"temperature": -1}, "temperature is -1"), ({}, {"temperature": np.inf}, "is inf"),
     ({}, {"method": "value_iteration"}, "leave out method")],
)  # fmt: skip
def test_refusals(model, settings, message):
    with pytest.raises(ValueError, match=message):
        fq.solve(fq.problems.forest(**model), **{"temperature": 1} | settings)


def test_a_start_that_one_backup_hardly_changes_is_not_trusted():
    model = fq.MDP(np.repeat(np.eye(2), 2, axis=0), [1, 1], 0.99)
    truth = (1 + np.log(2)) / 0.01
    soft = fq.solve(model, 0.1, temperature=1, v0=[truth, truth - 1])
    assert abs(soft.v - truth).max() <= soft.error_bound + 1e-12 <= 0.1
