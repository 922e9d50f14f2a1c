"""Every synchronous algorithm against its textbook formula, on the same draws."""

from dataclasses import dataclass
from functools import cache

import gymnasium as gym
import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from zoo import ALGORITHMS, MODELS, SYNCHRONOUS, ragged

import fastql as fq
from fastql import variants

T, SEED, REPLICATE = 37, 5, 9


@cache
def samples(name):
    return list(oracle.draws(MODELS[name], T, SEED, REPLICATE))


def first_table(model):
    return np.random.default_rng(0).normal(size=model.shape)


def reference(name):
    return oracle.Run(MODELS[name], samples(name), first_table(MODELS[name]))


@pytest.fixture(params=MODELS)
def name(request):
    return request.param


@pytest.fixture
def learned(name, backend, layout):
    def run(algorithm, **options):
        options = {"q0": first_table(MODELS[name]), "rng": SEED, "backend": backend} | options
        return fq.learn(MODELS[name], algorithm, T, replicates=11, **options).q[REPLICATE]

    return run


def test_q_learning(name, learned):
    slope = 1 / MODELS[name].effective_horizon
    expected = reference(name).q_learning(lambda t: 1 / (1 + slope * t))
    assert_array_equal(learned(fq.QLearning()), expected)


def test_averaging(name, learned):
    expected = reference(name).q_learning(lambda t: t**-0.7, average=True)
    assert_allclose(learned(fq.QLearning(fq.Polynomial(0.7), average=True)), expected, atol=1e-12)


def test_speedy(name, learned):
    assert_allclose(learned(fq.SpeedyQ()), reference(name).speedy(), atol=1e-11)


def test_double(name, learned):
    assert_array_equal(learned(fq.DoubleQ(0.25)), reference(name).double(lambda t: 0.25))


@pytest.mark.parametrize(
    ("settings", "epochs"),
    [({}, [(5, 3), (10, 6), (20, 12)]), ({"growth": 1}, [(5, 3)] * 5),
     ({"growth": 4, "inner_growth": 1}, [(5, 3), (20, 3), (80, 3)])],
)  # fmt: skip
def test_variance_reduced(name, learned, settings, epochs):
    got = learned(fq.VarianceReducedQ(5, 3, **settings))
    assert_allclose(got, reference(name).variance_reduced(epochs), atol=1e-11)


def test_model_based(name, learned):
    assert_allclose(learned(fq.ModelBased(), q0=0), reference(name).model_based(), atol=2e-8)


def test_perturbation_is_uniform_on_its_interval():
    flat = fq.MDP(np.ones((1, 500, 1)), np.zeros((1, 500)), gamma=0)
    bonus = fq.learn(flat, fq.ModelBased(0.5), 1, replicates=4, rng=0).q.ravel()
    assert len(set(bonus)) == 2000 and bonus.min() >= 0 and bonus.max() < 0.5
    assert abs(bonus.mean() - 0.25) < 4 * 0.5 / np.sqrt(12 * 2000)


@given(
    shape=st.tuples(st.integers(1, 20), st.integers(1, 4), st.integers(1, 20), st.integers(0, 99)),
    traits=st.fixed_dictionaries(dict.fromkeys(["varying", "masked", "ends"], st.booleans())),
    horizon=st.sampled_from([None, 1, 3]),
    replicates=st.integers(1, 20),
    iterations=st.integers(1, 9),
)
def test_any_shape(backend, shape, traits, horizon, replicates, iterations):
    model = ragged(*shape, horizon=horizon, **traits)
    got = fq.learn(
        model, fq.QLearning(0.5), iterations, replicates=replicates, rng=1, backend=backend
    )
    run = oracle.Run(model, oracle.draws(model, iterations, 1, replicates - 1))
    assert_array_equal(got.q[-1], run.q_learning(lambda t: 0.5))


@pytest.mark.parametrize("algorithm", [*SYNCHRONOUS.values(), fq.VarianceReducedQ()], ids=repr)
@pytest.mark.parametrize("model", ["everything", "wide", "horizon", "stages"])
def test_defaults_converge(model, algorithm):
    exact = fq.solve(MODELS[model])
    # Rewards have unit variance and 4 steps or so count: 1e5 samples leave an error near 0.02.
    assert fq.learn(MODELS[model], algorithm, 100_000, rng=0).error(exact) < 0.15


def test_td_learns_the_value_of_a_stochastic_policy():
    model = MODELS["everything"]
    policy = model.available / model.available.sum(axis=1, keepdims=True)
    P = np.einsum("sa,sat->st", policy, model.P.toarray().reshape(19, 4, 19))
    truth = np.linalg.solve(
        np.eye(19) - 0.9 * P, (policy * np.where(policy > 0, model.r, 0)).sum(1)
    )
    v = fq.learn(model.with_policy(policy), iterations=20_000, replicates=64, rng=0).v
    assert (abs(v.mean(axis=0) - truth) < 5 * v.std(axis=0) / 8 + 1e-3).all()


def test_pairings_that_make_no_sense():
    episodic = ragged(5, 2, 3, 0, ends=True, gamma=1)
    with pytest.raises(ValueError, match="needs gamma < 1"):
        fq.learn(episodic, fq.VarianceReducedQ(), 10)
    with pytest.raises(ValueError, match="never decays"):
        fq.learn(episodic, fq.QLearning(fq.RescaledLinear()), 10)
    with pytest.raises(ValueError, match="no use for q0"):
        fq.learn(MODELS["hard"], fq.ModelBased(), 10, q0=1)


def test_a_variant_needs_only_public_names():
    from fastql.variants import GREEDY, Algorithm, Backup

    @dataclass(frozen=True)
    class Halving(Algorithm):
        def begin(self, setup):
            return Backup(setup)

        def advance(self, backup, n):
            backup.run(GREEDY, np.full(n, 0.5))

        def estimate(self, backup):
            return backup.unpack(backup.q)

    model = MODELS["narrow"]
    own, built_in = (fq.learn(model, a, 20, rng=0).q for a in (Halving(), fq.QLearning(0.5)))
    assert_array_equal(own, built_in)


def test_model_based_with_several_rewards_for_one_next_state():
    state, following = [0, 0, 0, 0, 1, 2, 3], [1, 1, 1, 1, 1, 2, 3]
    p, reward = [0.25] * 4 + [1] * 3, [0, 1, 2, 3, 0, 0, 10]
    model = fq.MDP.from_transitions(state, 0, following, p, reward, gamma=0.9)
    v = fq.learn(model, fq.ModelBased(), 10**4, rng=0).v[0]
    assert abs(v - 1.5) < 4 * np.sqrt(1.25 / 10**4)


def test_model_based_before_any_episode_has_ended():
    model = fq.MDP.from_transitions(0, 0, 0, [0.99, 0.01], -1, [False, True], gamma=1)
    q = fq.learn(model, fq.ModelBased(), 10**6, rng=0, record=[1, 4, 10**6]).history.q.ravel()
    assert_allclose(q, [-1, -4, -100], rtol=0.04)  # four standard errors


@dataclass(frozen=True)
class OneCall(variants.Algorithm):
    arrays: dict
    arguments: tuple
    on_other: bool = False

    def begin(self, setup):
        return variants.Backup(setup, **self.arrays)

    def advance(self, backup, n):
        backup.run(*self.arguments, on_other=self.on_other)

    def estimate(self, backup):
        return backup.unpack(backup.q)


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        (OneCall({}, (variants.MOMENTUM, [0.5], [1])), "memory=True"),
        (OneCall({}, (variants.DOUBLE, [0.5])), "other=True"),
        (OneCall({}, (variants.FROZEN, [0.5]), on_other=True), "other=True"),
        (OneCall({"memory": True}, (variants.MOMENTUM, [0.5])), "one weight"),
        (OneCall({}, (variants.GREEDY, [])), "one rate"),
        (OneCall({}, (99, [0.5])), "rule is 99"),
    ],
)
def test_a_variant_cannot_send_a_kernel_astray(variant, message):
    with pytest.raises(ValueError, match=message):
        fq.learn(MODELS["hard"], variant, 1)


def test_a_variant_may_give_integer_rates():
    q = fq.learn(MODELS["hard"], OneCall({}, (variants.GREEDY, np.ones(1, int))), 1).q
    assert_array_equal(q, MODELS["hard"].r)


def standard_problems(gamma):
    problems = fq.problems
    yield from [(problems.hard(gamma), 256), (problems.wainwright(gamma), 256)]
    yield from [(problems.forest(gamma=gamma), 256), (problems.gridworld(4, gamma=gamma), 32)]
    yield problems.garnet(20, 3, 4, gamma, rng=0), 32
    yield fq.MDP.from_gymnasium(gym.make("FrozenLake-v1"), gamma), 64
    yield fq.MDP.from_gymnasium(gym.make("CliffWalking-v1"), gamma), 1
    yield problems.forest(5, gamma, horizon=6), 64


@pytest.mark.parametrize("gamma", [0.8, 0.99])
def test_variance_reduction_is_never_far_behind(gamma):
    """The worst ratio is about 1.5, and the means' standard errors are at most 7%."""
    for model, replicates in standard_problems(gamma):
        record = fq.Record(per_decade=20, error=fq.solve(model))
        plain, reduced = (
            fq.learn(model, a, 20_000, replicates=replicates, rng=0, record=record).history.error
            for a in (fq.QLearning(), fq.VarianceReducedQ())
        )
        assert (reduced.mean(axis=0) <= 2 * plain.mean(axis=0) + 1e-10).all(), model


def test_variance_reduction_comes_near_the_counted_model_in_the_end():
    model = fq.problems.hard(0.99)
    reduced, counted = (
        fq.learn(model, algorithm, 10**5, replicates=128, rng=0).error(fq.solve(model)).mean()
        for algorithm in (fq.VarianceReducedQ(), fq.ModelBased())
    )
    assert reduced < 1.6 * counted
    cycle = fq.MDP(np.roll(np.eye(5), 1, axis=1), np.arange(5), 0.99)
    assert fq.learn(cycle, fq.VarianceReducedQ(), 10**5).error(fq.solve(cycle)) < 1e-6


@pytest.mark.parametrize("name", ["everything", "horizon"])
def test_default_variance_reduction_does_not_depend_on_pauses(name, layout, tmp_path):
    model, options = MODELS[name], {"rng": 0, "replicates": 3}
    learner = fq.Learner(model, fq.VarianceReducedQ(), **options)
    for stop in (1000, 1024, 1100, 1230, 1275, 1281, 1300, 1800):  # in and between every phase
        learner.run(stop - learner.iterations).save(tmp_path / "run")
        learner = fq.Learner.load(tmp_path / "run", model)
    assert_array_equal(learner.result().q, fq.learn(model, learner.algorithm, 1800, **options).q)


def test_the_first_recentring_already_gives_an_estimate():
    model = fq.problems.forest(gamma=0.99)
    assert_array_equal(fq.learn(model, fq.VarianceReducedQ(recentring=50), 10).q, model.r)


@pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=list(ALGORITHMS))
def test_values_that_overflow_are_refused(algorithm):
    table = fq.MDP([[[1.0]]], [1e307], 0.99)
    simulator = fq.Simulator(lambda s, a, rng: (0, 1e307, False), 1, 1, 0.99)
    for model, iterations in [(table, 1), (simulator, 500)]:
        with pytest.raises(fq.SolveError, match="overflow float64"):
            fq.learn(model, algorithm, iterations)


@pytest.mark.parametrize("extra", [1, None])
def test_a_variant_that_does_too_much_or_nothing(extra):
    class Unruly(fq.QLearning):
        def advance(self, backup, n):
            if extra:
                super().advance(backup, n + extra)

    with pytest.raises(ValueError, match="at least one and at most n"):
        fq.learn(MODELS["hard"], Unruly(), 10)
