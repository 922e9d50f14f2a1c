"""A solution with a horizon takes memory for its stages and states, and not for its actions."""

import tracemalloc

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from zoo import ragged

import fastql as fq
from fastql.exact import horizon


@pytest.mark.parametrize("temperature", [0, 0.3])
def test_q_is_the_same_whether_or_not_it_was_kept(temperature, monkeypatch, tmp_path):
    table = ragged(9, 4, 3, 1, varying=True, masked=True, ends=True, gamma=0.9)
    model = fq.MDP.from_stages([table] * 30, terminal=np.arange(9.0))
    kept = fq.solve(model, temperature=temperature)
    monkeypatch.setattr(horizon, "SMALL_TABLE", 0)
    fq.solve(model, temperature=temperature).save(tmp_path / "s")
    for lazy in fq.solve(model, temperature=temperature), fq.load(tmp_path / "s"):
        pd.testing.assert_frame_equal(lazy.to_frame(), kept.to_frame())
        for state, stage in np.ndindex(9, 30):
            mask = np.arange(4) != kept.policy[stage, state]
            if not (mask & model.available[state]).any():
                with pytest.raises(ValueError, match="unavailable"):
                    lazy.act(state, stage, mask=mask)
                continue
            assert lazy.act(state, stage, mask=mask) == kept.act(state, stage, mask=mask)
        assert "q" not in vars(lazy) and (lazy.gamma, lazy.horizon) == (0.9, 30)
        assert_array_equal(lazy.q, kept.q)
        assert_array_equal(lazy.probabilities, kept.probabilities)
    if not temperature:
        assert_allclose(kept.q, oracle.optimal(model))


def test_nothing_needs_the_whole_table(tmp_path):
    model = fq.problems.garnet(500, 60, 2, horizon=400, rng=0)
    fq.simulate(fq.problems.forest(horizon=2), [0, 0, 0], 1)  # which compiles
    tracemalloc.start()
    exact = fq.solve(model)
    exact.save(tmp_path / "s")
    exact.act(3, 7, mask=np.arange(60) < 9), exact.to_frame(), repr(exact)
    played = fq.simulate(model, fq.load(tmp_path / "s"), 200, start=0, rng=0)
    values, steps = fq.evaluate(model, exact), played.to_frame()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(model.shape) / 3
    assert_allclose(values, exact.v)
    assert (steps.action == exact.policy[steps.step, steps.state]).all()
    assert abs(played.mean - exact.v[0, 0]) < 4 * played.standard_error


def test_a_table_that_cannot_fit_is_refused_when_read(monkeypatch):
    exact = fq.solve(fq.problems.garnet(300, 100, 1, horizon=300, rng=0))
    monkeypatch.setattr("fastql._util.checks.free_memory", lambda: 1e6)
    with pytest.raises(MemoryError, match="use v, policy and act"):
        exact.q  # noqa: B018
