"""SARSA, double Q-learning, traces, Dyna-Q and `UCBQ`, on tables and simulators."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal
from textbook_agent import RULES, every_rule, on_a_table
from zoo import MODELS, ragged

import fastql as fq

pytestmark = pytest.mark.twice

TERMINAL_VALUES = ragged(6, 2, 3, 11, ends=True, horizon=3, terminal=np.arange(6.0))
TABLES = MODELS | {"terminal values": TERMINAL_VALUES}


def spread_start(model):
    return np.append([0.5, 0.25, 0.25], np.zeros(model.n_states - 3))[::-1].copy()


def untied(model):
    """Rounding may part two values that tie in the oracle, and the trajectories with them."""
    return np.random.default_rng(0).normal(size=model.shape)


def agrees(model, algorithm, backend, steps=300):
    q0 = untied(model)
    options = {"rng": 2, "q0": q0, "record": "episodes", "replicates": 5, "backend": backend}
    got = fq.learn(model, algorithm, steps, **options)
    for r in 1, 4:  # one of a group of four, and one on its own
        agent = on_a_table(model, algorithm, 2, q0, steps, replicate=r)
        assert_allclose(got.q[r], agent.q.reshape(model.shape), rtol=0, atol=1e-6)
        assert_array_equal(got.visits[r], agent.visits.reshape(model.shape))
        assert got.episodes[r] == len(agent.returns)
        assert_allclose(got.history.returns[r, : got.episodes[r]], agent.returns, atol=1e-12)
        assert_array_equal(got.history.lengths[r, : got.episodes[r]], agent.lengths)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("name", ["narrow", "everything", "wide", "stages", "terminal values"])
def test_against_the_textbook(rule, name, backend):
    model = TABLES[name]
    agrees(model, every_rule(start=spread_start(model), time_limit=9)[rule], backend)


@pytest.mark.parametrize("rule", RULES[:-1])
@pytest.mark.parametrize("by", ["step", "episode"])
def test_what_schedules_count(rule, by):
    model = MODELS["everything"]
    settings = {"start": spread_start(model), "time_limit": 4, "rate_by": by, "epsilon_by": by}
    agrees(model, every_rule(**settings)[rule], "cython")


@pytest.mark.parametrize("rule", RULES[:-1])
def test_under_a_fixed_behaviour(rule):
    model = MODELS["everything"]
    weights = model.available * np.arange(1, model.n_actions + 1)
    behavior = weights / weights.sum(axis=1, keepdims=True)
    rules = every_rule(start=spread_start(model), time_limit=None, epsilon=None, behavior=behavior)
    agrees(model, rules[rule], "cython")


@given(st.integers(0, 10**6), st.sampled_from(RULES), st.sampled_from([1, 3, 7, 20]), st.booleans())
def test_on_random_tables(seed, rule, widest, masked):
    model = ragged(20, 3, widest, seed, varying=seed % 2, masked=masked, ends=seed % 3)
    agrees(model, every_rule(start=spread_start(model), time_limit=30)[rule], "cython", 80)


def corridor(state, action, rng):
    following = min(max(state + 2 * action - 1 + (rng.random() < 0.3), 0), 5)
    return following, rng.random() - 0.7, following == 5


SIMULATORS = {"plain": corridor, "njit": njit(corridor)}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("kind", ["table", "horizon", *SIMULATORS])
@pytest.mark.parametrize("unit", ["iterations", "episodes"])
def test_a_seed_fixes_the_result(rule, kind, unit, eager_threads, tmp_path):
    model = MODELS["everything" if kind == "table" else "horizon"]
    model = fq.Simulator(SIMULATORS[kind], 6, 2, 0.9) if kind in SIMULATORS else model
    algorithm, options = every_rule(time_limit=11)[rule], {"rng": 3, "record": "episodes"}
    whole = fq.learn(model, algorithm, **{unit: 60}, replicates=9, backend="numba", **options)
    part = fq.Learner(
        model, algorithm, replicates=range(3, 8), threads=2, backend="cython", **options
    )
    part.run(**{unit: 1}).run(**{unit: 22}).save(tmp_path / "run")
    got = fq.Learner.load(tmp_path / "run", model, algorithm).run(**{unit: 37}).result()
    assert_array_equal(got.q, whole.q[3:8])
    assert_array_equal(got.history.returns, whole.history.returns[3:8, : len(got.history)])
    often = fq.learn(model, algorithm, **{unit: 60}, rng=3, record=fq.Record(every=7))
    assert_array_equal(often.q, whole.q[0])


@pytest.mark.parametrize("rule", RULES)
def test_a_failing_simulator_loses_nothing(rule):
    calls = []

    def flaky(state, action, rng):
        calls.append(state)
        if len(calls) in (20, 75):
            raise OSError
        return corridor(state, action, rng)

    algorithm, options = every_rule()[rule], {"episodes": 15, "replicates": 2, "rng": 0}
    finish = lambda: fq.learn(fq.Simulator(flaky, 6, 2), algorithm, **options)  # noqa: E731
    for _ in range(2):
        with pytest.raises(fq.SimulatorError, match="OSError") as caught:
            finish()
        finish = caught.value.resume
    result = finish()
    assert_array_equal(result.q, fq.learn(fq.Simulator(corridor, 6, 2), algorithm, **options).q)
    assert len(calls) == result.samples.sum() + 2


GARNET = fq.problems.garnet(8, 3, 3, 0.8, rng=1)


def near(result, truth):
    """The last term allows for the bias of a maximum, which falls as fast as the noise."""
    spread = result.q.std(axis=0, ddof=1)
    assert spread.max() < 0.05
    error = abs(result.q.mean(axis=0) - truth)
    assert (error < 4 * spread / np.sqrt(len(result.q)) + 0.5 * spread.max()).all()


@pytest.mark.parametrize("settings", [{"double": True}, {"trace": 0.7}, {"planning": 5}], ids=str)
def test_off_policy_rules_reach_the_optimum(settings):
    algorithm = fq.AsyncQ(**settings, time_limit=5)
    near(fq.learn(GARNET, algorithm, 300_000, replicates=16, rng=0), fq.solve(GARNET).q)


@pytest.mark.parametrize("expected", [False, True])
@pytest.mark.parametrize("trace", [0, 0.7])
def test_sarsa_reaches_the_values_of_its_own_policy(expected, trace):
    P, q = GARNET.P.toarray().reshape(8, 3, 8), np.zeros((8, 3))
    for _ in range(200):
        q = GARNET.r + 0.8 * P @ (0.5 * q.max(axis=1) + 0.5 * q.mean(axis=1))
    algorithm = fq.Sarsa(epsilon=0.5, expected=expected, trace=trace, time_limit=20)
    near(fq.learn(GARNET, algorithm, 500_000, replicates=16, rng=0), q)
    assert abs(q - fq.solve(GARNET).q).min() > 0.2


def test_td_lambda_on_one_episode_in_closed_form():
    chain = fq.MDP.from_transitions(
        range(5), 0, [1, 2, 3, 4, 4], 1, np.eye(5)[4], np.eye(5)[4], 0.9
    )
    result = fq.learn(chain, fq.AsyncQ(0.5, trace=0.6, start=0), episodes=1)
    assert_allclose(result.v, 0.5 * (0.9 * 0.6) ** np.arange(5)[::-1])


@pytest.mark.parametrize("kind", [fq.AsyncQ, fq.Sarsa])
def test_traces_do_not_diverge_at_a_high_rate(kind):
    loop = fq.MDP([[[0.9, 0.1]], [[0.1, 0.9]]], [0, 1], gamma=0.99)
    assert abs(fq.learn(loop, kind(1, trace=0.95), 10**4, rng=0).q).max() <= 101


def test_faint_traces_are_dropped():
    ring = np.arange(5000)
    model = fq.MDP.from_transitions(ring, 0, (ring + 1) % 5000, 1, ring == 999, gamma=1 - 1e-9)
    v = fq.learn(model, fq.AsyncQ(1, trace=0.5, start=0), 1000).v
    assert np.count_nonzero(v) == 27 and v[973] == pytest.approx(0.5**26)


@pytest.mark.parametrize(
    "model",
    [
        fq.problems.river_swim(),
        fq.problems.river_swim(horizon=20),
        fq.problems.deep_sea(20),
        fq.problems.windy_gridworld(),
        fq.MDP.from_gymnasium(gym.make("CliffWalking-v1"), gamma=1),
    ],
    ids=repr,
)
def test_ucb_finds_what_random_actions_miss(model):
    best, result = (
        model.start_value(fq.solve(model)),
        fq.learn(model, fq.UCBQ(), 10**6, replicates=4, rng=0),
    )
    slack = 1e-3 if model.horizon else 1e-9  # with a horizon, some actions all but tie
    assert_allclose(model.start_value(fq.evaluate(model, result)), best, rtol=slack)


def test_ucb_crosses_a_large_lake():
    """On this map the best way leads past holes, where a first fall must not put it off."""
    env = gym.make("FrozenLake-v1", desc=generate_random_map(20, 0.9, seed=15))
    lake = fq.MDP.from_gymnasium(env)
    earned = lake.start_value(fq.evaluate(lake, fq.learn(lake, fq.UCBQ(), 5 * 10**7, rng=0)))
    assert earned > 0.9 * lake.start_value(fq.solve(lake))


@pytest.mark.parametrize("gamma", [0, 0.99, 1])
def test_ucb_does_not_settle_on_a_lucky_arm(gamma):
    p = np.array([0.5, 0.7, 0.3])
    bandit = fq.MDP.from_transitions(
        0, np.repeat(range(3), 2), 0, np.c_[p, 1 - p].ravel(), [1, 0] * 3, True, gamma
    )
    assert (fq.learn(bandit, fq.UCBQ(), 10**5, replicates=40, rng=0).policy == 1).all()


@pytest.mark.parametrize("name", TABLES)
def test_ucb_starts_above_every_value(name):
    learner = fq.Learner(TABLES[name], fq.UCBQ())
    assert learner._driver.engine.agents.struct.rule.upper >= fq.solve(TABLES[name]).v.max() - 1e-6


def test_refusals():
    for build, error, message in [
        (lambda: fq.AsyncQ(double=True, planning=2), ValueError, "double and planning"),
        (lambda: fq.AsyncQ(trace=1.1), ValueError, "trace is 1.1"),
        (lambda: fq.AsyncQ(planning=-1), ValueError, "planning is -1"),
        (lambda: fq.AsyncQ(planning=10**7), ValueError, "the limit"),
        (lambda: fq.Sarsa(0.1, 0.1, 0.9), TypeError, "expected must be True or False"),
        (lambda: fq.Sarsa(epsilon_by="visit"), ValueError, "'step' or 'episode'"),
        (lambda: fq.UCBQ(-1), ValueError, "bonus is -1"),
        (lambda: fq.learn(fq.Simulator(corridor, 6, 2), fq.UCBQ(), 1), ValueError, "upper=1"),
        (
            lambda: fq.learn(fq.problems.garnet(5, 2, 2, average=True), fq.Sarsa(), 1),
            ValueError,
            "RelativeQ",
        ),
    ]:
        with pytest.raises(error, match=message):
            build()


@pytest.mark.parametrize("rule", ["sarsa", "watkins", "dyna"])
def test_a_damaged_checkpoint_never_reaches_a_kernel(rule, tmp_path):
    model, algorithm, path = MODELS["narrow"], every_rule()[rule], tmp_path / "run.npz"
    fq.Learner(model, algorithm, replicates=2, rng=0).run(50).save(path)
    with np.load(path) as stored:
        arrays = dict(stored)
    indices = "node chosen visits traces.pair traces.length experience.tried experience.head"
    indices += " experience.older experience.following experience.entries"
    for name in {f"state.{name}" for name in indices.split()} & arrays.keys():
        np.savez(path, **arrays | {name: arrays[name] + 10**6})
        with pytest.raises(fq.CheckpointError, match="damaged"):
            fq.Learner.load(path, model, algorithm)
