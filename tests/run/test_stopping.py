"""Learning to a tolerance, or within a number of samples."""

import pickle
import time
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from own_rules import Plain
from simulated import simulator, step, steps, table
from zoo import ALGORITHMS

import fastql as fq

pytestmark = pytest.mark.once

RANGE = {"reward_range": (-1, 2)}
LAKE = fq.MDP.from_gymnasium(gym.make("FrozenLake-v1"), 0.99)


class Counted:
    """A simulator that counts its samples, and raises the errors that it is given, by count."""

    def __init__(self, vectorized=False, errors=(), pause=0, **options):
        self.calls, self.errors, self.pause = 0, dict(errors), pause
        self.function = steps if vectorized else step
        self.model = simulator("vectorized" if vectorized else "plain", self, **options)

    def __call__(self, state, action, rng):
        answer = self.function(state, action, rng)
        if due := [count for count in self.errors if count <= self.calls]:
            raise self.errors.pop(due[0])
        if self.pause:
            time.sleep(self.pause)
        self.calls += np.size(state)
        return answer


@pytest.mark.parametrize(
    ("model", "tolerance", "most"),
    [(fq.problems.hard(0.99), 1, 3_000_000), (fq.problems.garnet(200, 4, 5, rng=0), 0.5, 30_000),
     (LAKE, 0.1, 8000), (fq.problems.gridworld(12), 0.5, 30_000),
     (fq.problems.forest(50), 1, 300_000)],
)  # fmt: skip
def test_few_samples_are_needed(model, tolerance, most):
    result = fq.learn(model, tolerance=tolerance, rng=0)
    assert result.error(fq.solve(model)) <= result.error_bound <= tolerance
    assert result.samples + result.certificate_samples <= most * model.n_pairs


@pytest.mark.parametrize("algorithm", [None, *ALGORITHMS.values()], ids=["default", *ALGORITHMS])
def test_every_algorithm_reaches_a_tolerance(algorithm):
    for model in (table(), simulator("njit", **RANGE), table(horizon=2)):
        options = {"tolerance": 0.5, "replicates": 2, "rng": 0}
        result, exact = (
            fq.learn(model, algorithm, **options),
            fq.solve(table(horizon=model.horizon)),
        )
        assert (result.error(exact) <= result.error_bound).all() and result.error_bound.max() <= 0.5
        assert (result.lower <= exact.q).all() and (exact.q <= result.upper).all()
        again = fq.learn(model, algorithm, backend="cython", threads=1, **options)
        assert_array_equal(result.upper, again.upper)
        plain = fq.learn(
            model, algorithm or fq.ModelBased(), result.iterations, replicates=2, rng=0
        )
        assert_array_equal(result.q, plain.q)


@pytest.mark.parametrize("algorithm", [fq.ModelBased(), fq.DoubleQ(), Plain()], ids=repr)
@pytest.mark.parametrize("vectorized", [False, True])
def test_the_bounds_reuse_the_samples_that_are_learned_from(algorithm, vectorized):
    counted = Counted(vectorized, **RANGE)
    options = {"iterations": 256, "guarantee": "proven", "rng": 0, "replicates": 2}
    result = fq.learn(counted.model, algorithm, record=[3, 70, 100], **options)
    assert counted.calls == 2 * result.samples and result.certificate_samples == 0
    assert_array_equal(result.upper, fq.learn(counted.model, **options).upper)


def test_certify_does_not_reuse_the_samples_of_a_run():
    seen = []

    def note(state, action, rng):
        seen.append(rng.random())
        return 0, seen[-1], False

    model = fq.Simulator(note, 1, 1, 0.5, reward_range=(0, 1))
    fq.certify(model, fq.learn(model, tolerance=0.3, rng=0), 50, rng=0)
    assert len(set(seen)) == len(seen)


@pytest.mark.parametrize("guarantee", ["proven", "asymptotic"])
def test_a_good_policy_comes_sooner_than_good_values(guarantee):
    model = fq.problems.forest(10, 0.95)
    exact, options = fq.solve(model), {"guarantee": guarantee, "rng": 0}
    result = fq.learn(model, policy_tolerance=0.02, **options)
    assert (exact.v - fq.evaluate(model, result)).max() <= result.policy_loss_bound + 1e-7
    assert result.policy_loss_bound <= 0.02
    assert 20 * result.samples < fq.learn(model, tolerance=0.02, **options).samples


def test_both_tolerances_at_once():
    result = fq.learn(LAKE, tolerance=0.2, policy_tolerance=0.1, rng=0)
    assert result.error_bound <= 0.2 and result.policy_loss_bound <= 0.1


@pytest.mark.parametrize(
    ("model", "known", "tolerance"),
    [(fq.problems.hard(0.9), None, 0.3), (fq.problems.gridworld(3, gamma=0.9), None, 0.15),
     (simulator("njit"), table(), 0.15), (fq.problems.forest(4, horizon=3), None, 0.1)],
    ids=["tied", "nearly tied", "no range", "horizon"],
)  # fmt: skip
def test_asymptotic_coverage(model, known, tolerance):
    """At a true rate of 95%, more than 8 misses in 60 has a chance of 0.3%."""
    exact, missed, ratios = fq.solve(known or model), 0, []
    for seed in range(60):
        result = fq.learn(model, tolerance=tolerance, guarantee="asymptotic", rng=seed)
        missed += not ((result.lower <= exact.q) & (exact.q <= result.upper)).all()
        ratios.append(result.error_bound / result.error(exact))
    assert missed <= 8 and np.median(ratios) < 4.5


def test_the_asymptotic_width_of_one_mean():
    coin = fq.MDP.from_transitions(0, 0, 0, 0.5, [0, 2], True)
    for delta, z in [(0.05, 1.96), (0.001, 3.29)]:
        options = {"guarantee": "asymptotic", "delta": delta, "replicates": 30, "rng": 0}
        width = fq.learn(coin, iterations=10**4, **options).error_bound
        assert width.mean() == pytest.approx(1.15 * z / 100, rel=0.06)


def test_asymptotic_bounds_allow_for_the_bias_of_many_ties():
    """Every state has eight equal actions, so noise raises each step's value in the same way."""
    s, a, prize = (x.ravel() for x in np.indices((20, 8, 2)))
    model = fq.MDP.from_transitions(s, a, (s + 1) % 20, 0.5, prize, gamma=0.95)
    result = fq.learn(model, iterations=1000, guarantee="asymptotic", replicates=10, rng=0)
    assert (result.error(fq.solve(model)) <= result.error_bound).sum() >= 9


def test_an_asymptotic_run_waits_for_a_rare_outcome():
    model = fq.problems.hard(0.999)  # no fall is seen in the first few hundred samples
    result = fq.learn(model, tolerance=100, guarantee="asymptotic", rng=0)
    assert result.error(fq.solve(model)) <= 100 and result.iterations > 10**4


def test_asymptotic_bounds_with_loops_of_zero_reward():
    lake = fq.MDP.from_gymnasium(gym.make("FrozenLake-v1"), 1)
    result = fq.learn(lake, iterations=1000, guarantee="asymptotic", rng=0, replicates=2)
    assert (result.error(fq.solve(lake)) <= result.error_bound).all()
    assert result.error_bound.max() < 0.1


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("algorithm", [None, fq.QLearning(), fq.AsyncQ()], ids=repr)
@pytest.mark.parametrize(
    "options", [{}, {"gamma": 1}, {"horizon": 3}, RANGE], ids=["plain", "total", "horizon", "range"]
)
def test_samples_is_a_hard_cap(vectorized, algorithm, options):
    counted = Counted(vectorized, **options)
    if algorithm and options == {"gamma": 1}:
        with pytest.raises(ValueError, match="leaves no calls"):
            fq.learn(counted.model, algorithm, samples=1700)
        assert counted.calls == 0
        return
    result = fq.learn(counted.model, algorithm, samples=1700, rng=0, record="log")
    assert 1700 - counted.model.n_pairs < counted.calls == result.samples <= 1700
    assert (result.lower is not None) == (algorithm is None and options is RANGE)


@pytest.mark.parametrize("algorithm", [None, fq.AsyncQ()], ids=repr)
def test_the_cap_holds_with_a_tolerance(algorithm):
    counted = Counted(vectorized=True, **RANGE)
    with pytest.raises(fq.BudgetError, match="allow more with samples=") as caught:
        fq.learn(counted.model, algorithm, samples=5000, tolerance=1e-3, rng=0)
    result = caught.value.result
    assert counted.calls == result.samples + result.certificate_samples <= 5000


def test_samples_picks_the_algorithm_that_uses_them_best():
    result = fq.learn(table(), samples=18 * 50 + 7, rng=0)
    assert_array_equal(result.q, fq.learn(table(), fq.ModelBased(), 50, rng=0).q)


def test_a_shared_draw_is_caught_under_a_cap():
    model = fq.Simulator(lambda s, a, rng: (s, rng.random() + 0 * s, False), 2, 1, vectorized=True)
    with pytest.raises(fq.SimulatorError, match="shares one random reward"):
        fq.learn(model, samples=1000)


@pytest.mark.parametrize(
    "algorithm", [fq.ModelBased(), fq.SpeedyQ(), Plain(), fq.AsyncQ()], ids=repr
)
@pytest.mark.parametrize("threads", [1, 3])
def test_no_finished_sample_is_lost(algorithm, threads):
    errors = {40: OSError(), 41: OSError(), 300: OSError()}
    errors |= {77: KeyboardInterrupt()} if threads == 1 else {}
    counted, n = Counted(errors=errors), 400 if isinstance(algorithm, fq.AsyncQ) else 20
    with pytest.raises(fq.SimulatorError) as caught:
        fq.learn(counted.model, algorithm, n, replicates=2, rng=0, threads=threads)
    learner = caught.value.learner
    while learner.iterations < n:
        try:
            learner.run(n - learner.iterations)
        except (fq.SimulatorError, KeyboardInterrupt):
            continue
    whole = fq.learn(simulator("plain"), algorithm, n, replicates=2, rng=0)
    assert_array_equal(learner.result().q, whole.q)
    assert not counted.errors and counted.calls == 2 * whole.samples


@pytest.mark.parametrize("algorithm", [None, fq.QLearning(), fq.AsyncQ()], ids=repr)
@pytest.mark.parametrize("goal", [{"tolerance": 2}, {"samples": 9000, "guarantee": "asymptotic"}])
def test_an_interrupted_call_can_be_finished(algorithm, goal, monkeypatch):
    monkeypatch.setattr("fastql.sampling.simulator_drawer.IN_CACHE", 1)  # many windows in a chunk
    errors = {500: OSError(), 1200: KeyboardInterrupt(), 2100: OSError()}
    counted, options = Counted(errors=errors, **RANGE), {"rng": 0, "replicates": 2} | goal
    attempt = partial(fq.learn, counted.model, algorithm, **options)
    for _ in errors:
        with pytest.raises((fq.SimulatorError, KeyboardInterrupt)) as caught:
            attempt()
        attempt = caught.value.resume
    result, whole = attempt(), fq.learn(simulator("plain", **RANGE), algorithm, **options)
    assert_array_equal([result.q, result.upper], [whole.q, whole.upper])
    assert counted.calls == 2 * (result.samples + result.certificate_samples)


def test_a_slow_vectorized_simulator_loses_no_finished_batch():
    counted = Counted(vectorized=True, errors={400: KeyboardInterrupt()}, pause=0.002)
    with pytest.raises(KeyboardInterrupt) as caught:
        fq.learn(counted.model, samples=18 * 50, replicates=3, rng=0)
    learner = caught.value.learner
    result = learner.run(50 - learner.iterations).result()
    assert counted.calls == 3 * 18 * 50
    assert_array_equal(result.q, fq.learn(counted.model, samples=18 * 50, replicates=3, rng=0).q)


def test_counts_that_outgrow_their_table(tmp_path):
    def scatter(state, action, rng):
        u = rng.random(len(state))
        return (u * 300) // 1, u, False

    model = fq.Simulator(scatter, 300, 1, 0.5, vectorized=True)
    fq.Learner(model, fq.ModelBased(), rng=0).run(3).run(37).save(tmp_path / "run")
    resumed = fq.Learner.load(tmp_path / "run", model).run(60)
    assert_array_equal(resumed.result().q, fq.learn(model, fq.ModelBased(), 100, rng=0).q)
    state = resumed._driver.engine.export()
    assert (np.bincount(state["keys"] // 301, state["counts"]) == 100).all()


def test_a_budget_that_runs_out():
    with pytest.raises(fq.BudgetError, match="after 500 iterations") as caught:
        fq.learn(table(), fq.QLearning(), 500, tolerance=1e-3, rng=0)
    result = pickle.loads(pickle.dumps(caught.value)).result
    assert result.error_bound > 1e-3
    assert_array_equal(result.q, fq.learn(table(), iterations=500, rng=0).q)
    with pytest.raises(fq.BudgetError, match="loss of the policy"):
        fq.learn(LAKE, policy_tolerance=1e-3, iterations=100)


def test_a_bound_that_stops_falling():
    with pytest.raises(fq.BudgetError, match="stopped falling"):
        fq.learn(fq.problems.forest(gamma=0.9), fq.QLearning(0.1), tolerance=0.01, rng=0)


ABSORBING = fq.Simulator(lambda s, a, rng: (1, 1 - s, False), 2, 1, 1, reward_range=(0, 1))


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [(simulator("plain"), ValueError, "reward_range.*asymptotic"),
     (ABSORBING, ValueError, "no finite bound can be proven"),
     (fq.MDP([[[1.0]]], [1], 1), fq.SolveError, "unbounded")],
)  # fmt: skip
def test_what_cannot_be_proven(model, error, message):
    with pytest.raises(error, match=message):
        fq.certify(model, np.zeros(model.shape), 10)
    with pytest.raises(error, match=message):
        fq.learn(model, tolerance=1)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [({"samples": 17}, ValueError, "one iteration takes 18"),
     ({"samples": 99, "iterations": 9}, TypeError, "only one"),
     ({"tolerance": 1, "guarantee": "exact"}, ValueError, "choose 'proven'"),
     ({"iterations": 0, "guarantee": "proven"}, ValueError, "at least one sample"),
     ({"policy_tolerance": 0}, ValueError, "policy_tolerance is 0")],
)  # fmt: skip
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        fq.learn(table(), **options)


def test_a_simulator_of_nothing_but_loops_has_no_asymptotic_bound():
    model = fq.Simulator(lambda s, a, rng: (rng.integers(3), rng.normal(), False), 3, 2, 1)
    for goal in {"iterations": 500}, {"tolerance": 0.1}:
        with pytest.raises(ValueError, match="can loop at zero reward from state 0"):
            fq.learn(model, guarantee="asymptotic", rng=0, **goal)
    unprobed = fq.learn(model, samples=3000, guarantee="asymptotic", rng=0)
    assert unprobed.error_bound == np.inf
