"""`with_rewards` gives the model that building it again would, without the work."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from zoo import MODELS, ragged

import fastql as fq
from fastql.exact import ordering


@settings(max_examples=60)
@given(
    seed=st.integers(0, 999),
    varying=st.booleans(),
    shape=st.sampled_from([(6,), (6, 3), (6, 3, 6)]),
    forbids=st.booleans(),
)
def test_it_is_the_model_built_again(seed, varying, shape, forbids):
    model = ragged(6, 3, 4, seed, varying=varying, masked=True, gamma=0.9)
    r, before = np.random.default_rng(seed).normal(size=shape), model.r.copy()
    if forbids and len(shape) > 1 and model.available[0].all():
        r[0, 1] = -np.inf
    new, built = model.with_rewards(r), fq.MDP(model.P, r, 0.9, available=model.available)
    r[:] = 0
    assert_array_equal(new.available, built.available)
    for name in ("start", "target", "p", "mean_reward", "reward"):
        assert_allclose(getattr(new.outcomes, name), getattr(built.outcomes, name), atol=1e-15)
    assert_allclose(fq.solve(new).q, fq.solve(built).q, atol=2e-8)
    assert_array_equal(model.r, before)


@pytest.mark.parametrize("gamma", [0.95, 1])
def test_the_graph_is_searched_once(gamma, monkeypatch):
    model, rng = fq.problems.gridworld(15, gamma=gamma), np.random.default_rng(0)
    fq.solve(model)
    r = model.r * rng.integers(3, size=model.shape)  # which has new loops of zero reward
    truth = fq.solve(fq.MDP(model.P, r, gamma))
    monkeypatch.setattr(ordering, "_components", None)
    new = model.with_rewards(r)
    assert new.outcomes.p is model.outcomes.p and (new.start == model.start).all()
    assert_allclose(fq.solve(new).v, truth.v, atol=2e-8)


def test_labels_and_stages():
    model = fq.MDP(np.full((2, 2, 2), 0.5), [1, 2], states=["b", "a"], actions=["y", "x"])
    frame = pd.DataFrame({"x": {"a": 1, "b": 2}, "y": {"a": 3, "b": 4}})
    assert model.with_rewards(frame).r.tolist() == [[4, 2], [3, 1]]
    assert model.with_rewards({"a": 5, "b": 6}).r.tolist() == [[6, 6], [5, 5]]
    staged = MODELS["stages"]
    assert_array_equal(staged.with_rewards(2 * staged.r).r, 2 * staged.r)


@pytest.mark.parametrize(
    ("r", "message"),
    [(np.ones(5), r"shape \(5,\)"), ([[0, np.nan]] * 4, r"r\[0, 1\] is nan"),
     (np.full(4, -np.inf), "no available action"), (np.ones((4, 2, 4)), "no terminated outcome")],
)  # fmt: skip
def test_refusals(r, message):
    s, a = (x.ravel() for x in np.indices((4, 2)))
    with pytest.raises(ValueError, match=message):
        fq.MDP.from_transitions(s, a, 0, 1, 1, s == 3).with_rewards(r)
