"""Generative models: compiled, vectorized and plain."""

import pickle
import signal
import threading
import time

import numba
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulated import AVAILABLE, KINDS, S, simulator, step, steps, table
from zoo import ALGORITHMS

import fastql as fq
from fastql.sampling import streams as generators

every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=list(ALGORITHMS))


def draws(model, iterations, seed, replicate):
    """Through NumPy's public interface: an SFC64 whose state is three words of the stream."""
    stream, mask, bits = oracle.Stream(seed, replicate), oracle.mask_of(model), np.random.SFC64()
    for t in range(iterations):
        words = np.array([*(stream.word(3 * t + k) for k in range(3)), 1], np.uint64)
        bits.state = {
            "bit_generator": "SFC64",
            "state": {"state": words},
            "has_uint32": 0,
            "uinteger": 0,
        }
        following, reward = np.zeros(mask.shape, int), np.zeros(mask.shape)
        for h, s, a in np.argwhere(mask):
            state, reward[h, s, a], ended = step(s, a, np.random.Generator(bits))
            following[h, s, a] = -1 if ended else state
        yield following, reward, None


@pytest.mark.parametrize("kind", ["plain", "njit"])
@pytest.mark.parametrize("horizon", [None, 3])
def test_against_the_oracle(kind, horizon, backend):
    model = simulator(kind, horizon=horizon)
    samples, options = list(draws(model, 20, 4, 2)), {"rng": 4, "replicates": 3, "backend": backend}
    got = fq.learn(model, fq.QLearning(0.3), 20, **options).q[2]
    assert_array_equal(got, oracle.Run(model, samples).q_learning(lambda t: 0.3))
    got = fq.learn(model, fq.ModelBased(), 20, **options).q[2]
    assert_allclose(got, oracle.Run(model, samples).model_based(), atol=2e-8)


def test_reseeding_leaves_nothing_of_the_batch_before():
    generator, found = generators.Reseedable(), []
    for _ in range(2):
        generators.reseed(generator.state, np.array([5, 6, 7]), 0)
        found.append(generator.rng.integers(2**30, size=3, dtype=np.uint32).tolist())
    assert found[0] == found[1]


@every_algorithm
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("horizon", [None, 2])
def test_the_seed_promise(kind, algorithm, horizon, eager_threads, tmp_path):
    model = simulator(kind, horizon=horizon)
    expected = fq.learn(model, algorithm, 40, replicates=3, rng=0, threads=1, backend="numba").q
    learner = fq.Learner(
        model, algorithm, replicates=range(1, 3), rng=0, threads=3, backend="cython"
    )
    learner.run(5).run(14).save(tmp_path / "run")
    resumed = fq.Learner.load(tmp_path / "run", simulator(kind, horizon=horizon), threads=3)
    assert_array_equal(resumed.run(21).result().q, expected[1:])
    assert_array_equal(learner.run(21).result().q, expected[1:])
    if kind == "plain":
        twin = simulator("njit", horizon=horizon)
        assert_array_equal(fq.learn(twin, algorithm, 40, replicates=3, rng=0).q, expected)


@every_algorithm
@pytest.mark.parametrize("horizon", [None, 3])
def test_every_algorithm_converges(algorithm, horizon):
    trajectory = isinstance(algorithm, fq.AsyncQ)
    exact = fq.solve(table(horizon=horizon))
    for kind in ["njit"] if trajectory else ["njit", "vectorized"]:
        result = fq.learn(
            simulator(kind, horizon=horizon), algorithm, 2e6 if trajectory else 2e4, rng=0
        )
        assert result.error(exact) < 0.15  # a standard deviation near 1.5, over 1e4 samples or so


@pytest.mark.parametrize("kind", KINDS)
def test_with_policy(kind):
    policy = AVAILABLE / AVAILABLE.sum(axis=1, keepdims=True)
    v = fq.learn(simulator(kind).with_policy(policy), fq.SpeedyQ(), 300, replicates=16, rng=0).v
    error = v.mean(axis=0) - fq.evaluate(table(), policy)
    assert (abs(error) < 5 * v.std(axis=0) / 4 + 0.05).all()  # 0.05 is the bias at 300 iterations


def faulty(following, reward, ended, kind):
    def one(state, action, rng):
        if state == 7 and action == 1:
            if following == 99:
                raise ZeroDivisionError("no such luck")
            return following, reward, ended
        return 0.0, 0.0, 0

    def many(states, actions, rng):
        return np.array([one(*pair, rng) for pair in zip(states, actions, strict=True)]).T

    function = {"plain": one, "vectorized": many}.get(kind) or numba.njit(one)
    return simulator(kind, function, reward_range=(0, 1))


FAULTS = {
    "next_state 11": (11.0, 0.0, 0),
    "next_state -1": (-1.0, 0.0, 0),
    "next_state 0.5": (0.5, 0.0, 0),
    "reward nan": (0.0, np.nan, 0),
    "reward 2.0, outside": (0.0, 2.0, 0),
    "terminated 2": (0.0, 0.0, 2),
    "no such luck": (99.0, 0.0, 0),
}


@pytest.mark.parametrize(
    ("kind", "message"),
    [(kind, message) for kind in ("plain", "vectorized") for message in FAULTS]
    + [("njit", "next_state 11"), ("njit", "no such luck")],
)
def test_faults_name_the_pair(kind, message):
    model = faulty(*FAULTS[message], kind)
    for algorithm in (fq.QLearning(), fq.AsyncQ(start=7)):
        with pytest.raises(fq.SimulatorError, match=rf"state=7, action=1.*{message}"):
            fq.learn(model, algorithm, 10_000 if kind == "njit" else 2002, rng=1, q0=[[0, 1]] * S)


@pytest.mark.parametrize("kind", KINDS)
def test_a_wrong_signature_is_explained(kind):
    def short(state, action, rng):
        return state, 0.0

    with pytest.raises(fq.SimulatorError, match=r"\(next_state, reward, terminated\)"):
        fq.learn(simulator(kind, numba.njit(short) if kind == "njit" else short), iterations=1)


@every_algorithm
@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_the_learner_survives(algorithm, failure):
    calls = iter(range(10**9))

    def flaky(state, action, rng):
        if next(calls) == (70 if isinstance(algorithm, fq.AsyncQ) else 1000):
            raise failure
        return step(state, action, rng)

    learner = fq.Learner(simulator("plain", flaky), algorithm, replicates=3, rng=0)
    with pytest.raises((fq.SimulatorError, KeyboardInterrupt)):
        learner.run(40)
    whole = fq.learn(simulator("plain"), algorithm, 40, replicates=3, rng=0)
    assert_array_equal(learner.run(40 - learner.iterations).result().q, whole.q)


def test_a_vectorized_step_may_change_its_arguments_and_return_scalars():
    def careless(state, action, rng):
        state += 1
        return state % S, 1.0, False

    q = fq.learn(simulator("vectorized", careless), fq.QLearning(1), 200).q
    assert_allclose(q[AVAILABLE], 5)


@pytest.mark.parametrize("kind", KINDS)
def test_simulators_pickle(kind):
    model = simulator(kind)
    first, second = (
        fq.learn(m, iterations=5, rng=0).q for m in (model, pickle.loads(pickle.dumps(model)))
    )
    assert_array_equal(first, second)


@pytest.mark.parametrize("column", ["next_state", "reward"])
def test_a_draw_shared_across_a_batch_is_refused(column):
    def forgetful(state, action, rng):
        u = rng.random()
        return (state + (u < 0.5) * (column == "next_state")) % S, u * (column == "reward"), False

    with pytest.raises(fq.SimulatorError, match=f"shares one random {column}"):
        fq.learn(simulator("vectorized", forgetful), iterations=50)


def test_a_step_may_seed_its_own_generator():
    def delegating(state, action, rng):
        return steps(state, action, np.random.default_rng(rng.integers(2**62)))

    result = fq.learn(simulator("vectorized", delegating), iterations=20_000, rng=0)
    assert result.error(fq.solve(table())) < 0.15


def test_rounding_does_not_break_the_reward_range():
    model = simulator("plain", lambda *_: (0, -0.1 * 3, True), reward_range=(-0.3, 0))
    assert_allclose(fq.learn(model, fq.QLearning(1), 1).v, -0.3)


@pytest.mark.parametrize("algorithm", [fq.QLearning(), fq.AsyncQ()], ids=["sync", "async"])
def test_ctrl_c_while_threads_are_at_work(algorithm, eager_threads):
    def interrupting(state, action, rng):
        if threading.current_thread() is not threading.main_thread() and next(calls) == 30:
            time.sleep(0.05)  # by now the main thread has done its share, and waits
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.05)
        return step(state, action, rng)

    calls = iter(range(10**9))
    learner = fq.Learner(
        simulator("plain", interrupting), algorithm, replicates=3, rng=0, threads=2
    )
    with pytest.raises(KeyboardInterrupt):
        learner.run(10**6)
    whole = fq.learn(simulator("plain"), algorithm, learner.iterations + 5, replicates=3, rng=0)
    assert_array_equal(learner.run(5).result().q, whole.q)


def test_spawned_generators_follow_the_seed():
    model = fq.Simulator(lambda s, a, rng: (0, rng.spawn(1)[0].random(), False), 1, 1)
    first, again, other = (fq.learn(model, iterations=5, rng=seed).q for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("algorithm", [fq.QLearning(), fq.ModelBased(), fq.AsyncQ()], ids=repr)
@pytest.mark.parametrize("vectorized", [False, True])
def test_a_python_simulator_gets_the_threads_asked_for(algorithm, vectorized):
    seen = set()

    def slow(state, action, rng):
        seen.add(threading.get_ident())
        time.sleep(0.02)
        return state, rng.random(np.shape(state) or None), False

    model = fq.Simulator(slow, 1, 1, vectorized=vectorized)
    many = vectorized or isinstance(algorithm, fq.AsyncQ)
    options = {"rng": 0, "replicates": 4 if many else None}
    shared = fq.learn(model, algorithm, 4, threads=4, **options)
    assert len(seen) == 4
    assert_array_equal(shared.q, fq.learn(model, algorithm, 4, **options).q)
