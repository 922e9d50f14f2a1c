"""The textbook's value iteration and policy iteration."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from zoo import car_rental, ragged, sparse_model

import fastql as fq


def test_value_iteration_is_the_plain_backup():
    model, v = ragged(9, 3, 4, 0, masked=True, ends=True), np.arange(9.0)
    for it in list(fq.iterates(model, "value_iteration", v0=v)):
        q = model.r + 0.9 * (model.P @ v).reshape(9, 3)
        assert_allclose(it.v, q.max(axis=1), atol=1e-13)
        assert_array_equal(it.policy, q.argmax(axis=1))
        assert it.residual == pytest.approx(abs(it.v - v).max())
        v = it.v
    assert 0.5e-8 < it.residual <= 1e-8


def test_the_car_rental_takes_the_textbooks_five_policies():
    model = car_rental()
    steps = list(fq.iterates(model, "policy_iteration", policy0=np.full(441, 5)))
    assert len(steps) == 5 and not steps[0].policy.std()
    assert all((b.v >= a.v - 1e-9).all() for a, b in itertools.pairwise(steps))
    assert steps[-1].v[0] == pytest.approx(421.4, abs=0.05) and steps[-1].residual < 1e-8
    exact = fq.solve(model, method="policy_iteration")
    assert_array_equal(steps[-1].policy, exact.policy)
    assert exact.iterations <= 7


@pytest.mark.parametrize("gamma", [0, 0.9, 1])
@pytest.mark.parametrize("method", ["value_iteration", "policy_iteration"])
@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking-v1"])
def test_they_end_at_the_optimum(name, method, gamma):
    model = fq.MDP.from_gymnasium(gym.make(name), gamma)
    *_, last = fq.iterates(model, method)
    assert_allclose(last.v, fq.solve(model).v, atol=1e-6)


@settings(max_examples=100)
@given(seed=st.integers(0, 10**6), sign=st.sampled_from([1, -1]), own_start=st.booleans())
def test_policy_iteration_with_loops_and_no_discount(seed, sign, own_start):
    model = sparse_model(8, 3, seed, ends=True, rewards=(0, 0, 0, 0, sign), gamma=1)
    try:
        exact = fq.solve(model)
    except fq.SolveError:
        with pytest.raises(fq.SolveError, match="unbounded"):
            fq.iterates(model)
        return
    *_, last = fq.iterates(model, "policy_iteration", policy0=[0] * 8 if own_start else None)
    assert_allclose(last.v, exact.v, atol=1e-7)


def test_from_the_equiprobable_policy():
    grid = fq.problems.gridworld(4, gamma=1, slip=0)
    first, *_, last = fq.iterates(grid, "policy_iteration", policy0=np.full((16, 4), 0.25))
    assert_allclose(first.v, fq.evaluate(grid, first.policy))
    assert first.v[0] < -50 and last.v[0] == -6


def test_value_iteration_that_cycles_says_so():
    swap = fq.MDP([[[0, 1]], [[1, 0]]], [0, 0], 1)
    with pytest.raises(fq.SolveError, match="cycles"):
        list(fq.iterates(swap, v0=[0, 1]))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [({}, {"method": "auto"}, "choose"), ({}, {"policy0": [0, 0, 0]}, "leave out policy0"),
     ({}, {"method": "policy_iteration", "v0": 0}, "leave out v0"),
     ({"horizon": 2}, {"method": "policy_iteration"}, "finite horizon"),
     ({"average": True}, {}, "use solve")],
)  # fmt: skip
def test_refusals_come_before_the_first_step(model, options, message):
    with pytest.raises(ValueError, match=message):
        fq.iterates(fq.problems.forest(**model), **options)
