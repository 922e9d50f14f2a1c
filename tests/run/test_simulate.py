"""`simulate`, `stationary` and `to_gymnasium`."""

import warnings

import gymnasium as gym
import numpy as np
import oracle
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from simulated import KINDS, simulator, table
from staged_models import MODEL as SALVAGED
from staged_models import staged, staged_table
from zoo import MODELS, labelled, queue, sparse_model

import fastql as fq

LAKE = fq.MDP.from_gymnasium(gym.make("FrozenLake-v1"), gamma=1)
TABLES = MODELS | {"lake": LAKE, "salvaged": SALVAGED, "grid": fq.problems.gridworld(4, gamma=1)}


def uniform(model):
    return model.available / model.available.sum(axis=-1, keepdims=True)


def from_the_start(model, v):
    return (
        model.start_value(v) if model.start is not None else (v[0] if model.horizon else v).mean()
    )


@pytest.mark.parametrize("name", TABLES)
def test_returns_estimate_the_policys_value(name):
    model = TABLES[name]
    for policy in (fq.solve(model), uniform(model)):
        played = fq.simulate(model, policy, episodes=4000, rng=0)
        truth = from_the_start(model, fq.evaluate(model, policy))
        assert len(played.returns) == len(played.lengths) == 4000
        assert played.standard_error == pytest.approx(played.returns.std(ddof=1) / np.sqrt(4000))
        assert abs(played.mean - truth) <= 4 * played.standard_error + 1e-6


@pytest.mark.parametrize("kind", KINDS)
def test_on_a_simulator(kind):
    n = 200 if kind == "vectorized" else 2000
    for model, same in (simulator(kind), table()), (staged(kind), staged_table()):
        exact = fq.solve(same)
        played = fq.simulate(model, exact, n, rng=0)
        assert abs(played.mean - from_the_start(same, exact.v)) < 4 * played.standard_error
        assert len(played.to_frame()) == played.lengths.sum()


def test_the_frame_holds_the_steps_that_were_totalled(backend):
    played = fq.simulate(
        labelled(), np.full((3, 2), 0.5), 9000, rng=1, backend=backend, time_limit=9
    )
    steps = played.to_frame()
    by_episode = steps.assign(worth=steps.reward * 0.9**steps.step).groupby("episode")
    assert_allclose(by_episode.worth.sum(), played.returns, atol=1e-12)
    assert_allclose(by_episode.reward.sum(), played.totals)
    assert_array_equal(~by_episode.terminated.last(), played.truncated)
    follows = steps.step[1:].to_numpy() > 0
    assert (steps.state[1:].to_numpy() == steps.next_state[:-1].to_numpy())[follows].all()
    assert set(by_episode.state.first()) == {"b"}
    fewer = fq.simulate(labelled(), np.full((3, 2), 0.5), 10, rng=1, time_limit=9)
    assert_array_equal(fewer.returns, played.returns[:10])


def test_steps_give_the_gain_with_an_honest_error():
    model = queue(20, average=True)
    exact = fq.solve(model)
    runs = [fq.simulate(model, exact, steps=100_000, start=0, rng=seed) for seed in range(60)]
    scores = np.array([(run.mean - exact.gain[0]) / run.standard_error for run in runs])
    assert abs(scores.mean()) < 4 / np.sqrt(60) and abs(scores.std() - 1) < 4 / np.sqrt(120)
    assert runs[0].lengths.tolist() == [100_000] and runs[0].truncated.all()


@pytest.mark.parametrize("repair", [[1, 0], [0, 1]], ids=["could be repaired", "broken for good"])
def test_steps_invent_no_restart(repair):
    P, never = [[[0.99, 0.01], [1, 0]], [[0, 1], repair]], [0, 0]
    machine = fq.MDP(P, [[1, -5], [0, -5 * repair[0]]], start=0)
    played = fq.simulate(machine, never, steps=100_000, rng=0)
    assert fq.stationary(machine, never)[1] == 1 and len(played.totals) == 1
    assert played.mean == played.totals[0] / 100_000 < 0.01 and played.standard_error > 0


def test_an_episode_is_cut_short_where_nothing_more_can_happen():
    played = fq.simulate(LAKE, [3] * 16, 5)  # which never leaves the top row
    assert played.truncated.all() and not played.totals.any() and played.lengths.max() == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [(lambda: fq.simulate(LAKE, [0] * 16), "either episodes= or steps="),
     (lambda: fq.simulate(queue(3, average=True), [0] * 3, 5), "give steps="),
     (lambda: fq.simulate(TABLES["grid"], [0] * 16, 5), "may never end"),
     (lambda: fq.simulate(LAKE, fq.learn(LAKE, iterations=1, replicates=16), 5), "replicates"),
     (lambda: fq.stationary(SALVAGED, fq.solve(SALVAGED)), "no long run"),
     (lambda: fq.stationary(table(), fq.solve(table())), "give start="),
     (lambda: fq.stationary(MODELS["hard"], [0] * 4), "depends on where it starts")],
)  # fmt: skip
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@settings(max_examples=150)
@given(n=st.integers(1, 25), seed=st.integers(0, 10**6), ends=st.booleans())
def test_the_stationary_distribution(n, seed, ends):
    model, start = (
        sparse_model(n, 1, seed, ends=ends),
        np.random.default_rng(seed).dirichlet([1] * n),
    )
    P = model.P.toarray()
    P += np.round(1 - P.sum(axis=1, keepdims=True), 12) * start
    found = fq.stationary(model, [0] * n, start=start)
    for state in range(min(n, 3)):
        paying = fq.MDP(P, np.arange(n) == state, average=True)
        assert found[state] == pytest.approx(
            start @ oracle.gain_and_bias(paying, [0] * n)[0], abs=1e-9
        )


def test_large_chains():
    found = fq.stationary(queue(50_000), [2] * 50_000)
    assert_allclose(found[:500], 0.4 * 0.6 ** np.arange(500), rtol=1e-9)
    model = fq.problems.garnet(5000, 1, 3, rng=0)
    found = fq.stationary(model, [0] * 5000)
    assert_allclose(found @ model.P, found, atol=1e-11)


@pytest.mark.parametrize("model", [labelled(), LAKE, MODELS["everything"], MODELS["stages"]])
def test_gymnasiums_own_checker(model):
    with warnings.catch_warnings(action="error"):
        check_env(model.to_gymnasium(), skip_render_check=True)


@pytest.mark.parametrize("model", [labelled(), SALVAGED], ids=["labelled", "horizon"])
def test_the_environment_plays_the_model(model):
    exact, env, returns = fq.solve(model), model.to_gymnasium(), []
    env.reset(seed=0)
    for _ in range(1000):
        _, info = env.reset()
        returns.append(0)
        for t in range(150):
            action = model.actions.index(exact.act(info["state"], info.get("stage", 0)))
            assert info["action_mask"][action]
            _, reward, terminated, _, info = env.step(action)
            returns[-1] += reward * model.gamma**t
            if terminated:
                break
    assert (
        abs(np.mean(returns) - from_the_start(model, exact.v))
        < 4 * np.std(returns) / np.sqrt(1000) + 1e-4
    )


def test_a_round_trip():
    model = MODELS["everything"]
    assert_array_equal(
        fq.solve(fq.MDP.from_gymnasium(model.to_gymnasium(), 0.9)).q, fq.solve(model).q
    )


def test_a_frame_ends_at_the_horizon_and_holds_the_terminal_value():
    model = fq.MDP([[[1.0]]], [[1.0]], horizon=2, terminal=100, gamma=0.9)
    played = fq.simulate(model, [0], episodes=3, rng=0)
    frame = played.to_frame()
    assert frame.terminated.tolist() == [False, True] * 3
    returns = (frame.reward * 0.9**frame.step).groupby(frame.episode).sum()
    assert returns.tolist() == pytest.approx([1 + 0.9 + 0.81 * 100] * 3)
    assert played.returns == pytest.approx(returns.to_numpy())
