"""UCBVI, against exact solutions and a plain count of its own steps."""

import copy

import gymnasium
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulated import KINDS, simulator, table
from zoo import MODELS

import fastql as fq

RIVER = fq.problems.river_swim(8, gamma=0.99)


def deep_sea(size):
    """Only a run of `size` costly moves, each under an arbitrary name, finds the treasure."""

    def outcomes(state, action):
        depth, across = state
        right = action == (depth * 7 + across * 3) % 5 % 2
        if depth == size - 1:
            yield 1, state, float(right and across == depth), True
        else:
            yield 1, (depth + 1, across + 1 if right else max(across - 1, 0)), -0.001 * right

    return fq.MDP.from_function(outcomes, (0, 0), 2, gamma=1)


def loss(model, result):
    return np.max(
        model.start_value(fq.solve(model)) - model.start_value(fq.evaluate(model, result))
    )


def lake(**options):
    return fq.MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"), **options)


@pytest.mark.parametrize(
    ("model", "steps", "allowed"),
    [
        (RIVER, 10_000, 1e-6),
        (deep_sea(16), 10_000, 1e-6),
        (lake(gamma=0.99), 30_000, 0.02),
        (lake(gamma=1), 30_000, 0.05),
        (lake(gamma=1, horizon=20), 30_000, 0.01),
        (fq.problems.gambler(20), 30_000, 0.03),
    ],
    ids=["river", "deep sea", "lake", "total reward", "horizon", "unavailable actions"],
)
def test_it_finds_a_good_policy(model, steps, allowed, backend):
    result = fq.learn(model, fq.UCBVI(), steps, replicates=3, rng=0, backend=backend)
    assert loss(model, result) <= allowed


@pytest.mark.parametrize("name", ["everything", "wide", "horizon", "stages"])
def test_its_values_converge(name):
    model = MODELS[name]
    result, exact = fq.learn(model, fq.UCBVI(), 300_000, rng=0), fq.solve(model)
    often = result.visits > 2000
    assert often.any() and abs(result.q - np.where(often, exact.q, 0))[often].max() < 0.2
    assert_array_equal(result.q == -np.inf, exact.q == -np.inf)


def test_the_result_is_the_optimum_of_what_was_seen():
    seen, inner = [], simulator("plain")

    def step(state, action, rng):
        answer = inner.step(state, action, rng)
        seen.append((state, action, *answer))
        return answer

    model = fq.Simulator(step, *inner.shape, inner.gamma, available=inner.available)
    result = fq.learn(model, fq.UCBVI(), 3000, rng=0)
    state, action, following, reward, ended = map(np.array, zip(*seen, strict=True))
    share = 1 / result.visits[state, action]
    counted = fq.MDP.from_transitions(state, action, following, share, reward, ended, inner.gamma)
    assert len(seen) == 3000
    assert_allclose(result.q, oracle.optimal(counted), atol=1e-7)


@pytest.mark.parametrize("factor", [1e-9, 0.3, 7, 1e12])
@pytest.mark.parametrize("options", [{}, {"horizon": 5, "terminal": np.arange(8.0)}])
def test_the_scale_of_the_rewards_changes_nothing(factor, options):
    def run(scale):
        scaled = {k: x * scale if k == "terminal" else x for k, x in options.items()}
        model = fq.MDP(RIVER.P, (RIVER.r - 0.1) * scale, 0.95, start=0, **scaled)
        return fq.learn(model, fq.UCBVI(), 3000, rng=0)

    plain, scaled = run(1), run(factor)
    assert_array_equal(scaled.visits, plain.visits)
    assert_array_equal(scaled.policy, plain.policy)
    assert_allclose(scaled.q, plain.q * factor, rtol=1e-5)


def test_the_policy_is_not_drawn_to_what_is_unknown():
    """Every step costs, so a value of 0 for the last state met would look like a way out."""
    model = fq.MDP.from_gymnasium(gymnasium.make("CliffWalking-v1"), gamma=0.99)
    for steps in range(20, 400, 37):
        result = fq.learn(model, fq.UCBVI(), steps, rng=steps)
        tried = result.visits > 0
        left = tried.any(axis=1)
        assert tried[left, result.policy[left]].all()
        untried = ~tried & (result.q != 0)
        assert result.q[untried].max() < result.q[tried].min()


@pytest.mark.twice
@pytest.mark.parametrize(
    "model",
    [MODELS["everything"], table(horizon=3, terminal=1), *map(simulator, KINDS)],
    ids=["table", "horizon", *KINDS],
)
def test_a_seed_fixes_the_result(model, tmp_path, eager_threads):
    whole = fq.learn(model, fq.UCBVI(), 700, replicates=3, rng=2, backend="numba", threads=1)
    options = {"replicates": range(1, 3), "rng": 2, "backend": "cython", "threads": 2}
    learner = fq.Learner(model, fq.UCBVI(), record=[0, 5, 400], **options).run(1).run(332)
    learner.save(tmp_path / "run")
    parts = copy.deepcopy(fq.Learner.load(tmp_path / "run", model).run(100)).run(267).result()
    assert_array_equal(parts.q, whole.q[1:])
    assert_array_equal(parts.visits, whole.visits[1:])


def test_a_failed_call_changes_nothing():
    calls, inner = iter(range(10**6)), simulator("plain")

    def flaky(state, action, rng):
        if next(calls) % 50 == 49:
            raise OSError
        return inner.step(state, action, rng)

    learner = fq.Learner(simulator("plain", flaky), fq.UCBVI(), rng=0)
    while learner.iterations < 300:
        try:
            learner.run(300 - learner.iterations)
        except fq.SimulatorError:
            continue
    assert_array_equal(learner.result().q, fq.learn(inner, fq.UCBVI(), 300, rng=0).q)


def test_it_is_the_default_on_an_environment_and_honours_masks():
    class Strict(gymnasium.Wrapper):
        def step(self, action):
            assert self.unwrapped.action_mask(self.unwrapped.s)[action]
            return super().step(action)

    taxi = fq.MDP.from_gymnasium(gymnasium.make("Taxi-v4"), gamma=0.99)
    result = fq.learn(fq.Environment(Strict(gymnasium.make("Taxi-v4"))), iterations=20_000, rng=0)
    assert result.algorithm == fq.UCBVI() and loss(taxi, result) < 0.01


def test_a_vector_of_environments_feeds_one_model():
    envs = fq.Environment(gymnasium.make_vec("FrozenLake-v1", 8))
    assert loss(lake(gamma=0.99), fq.learn(envs, iterations=30_000, rng=0)) < 0.03


def test_its_regret_grows_ever_more_slowly():
    record = fq.Record([10**4, 10**5, 10**6], error=fq.solve(RIVER))
    regret = fq.learn(RIVER, fq.UCBVI(), 10**6, rng=0, record=record).history.regret
    assert (regret[1:] < 0.7 * 10 * regret[:-1]).all()


def test_refusals():
    with pytest.raises(ValueError, match="no use for q0"):
        fq.learn(RIVER, fq.UCBVI(), 5, q0=1)
    with pytest.raises(TypeError, match="planning=10"):
        fq.QTable(2, 2, algorithm=fq.UCBVI())
    with pytest.raises(ValueError, match="bonus"):
        fq.UCBVI(-1)
