"""A seed fixes the result, bit for bit."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from zoo import ALGORITHMS, MODELS

import fastql as fq
from fastql import kernels
from fastql._util.threads import Team

pytestmark = pytest.mark.twice

every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=list(ALGORITHMS))
some_models = pytest.mark.parametrize("name", ["hard", "everything", "wide", "horizon", "stages"])


def learned(name, algorithm, **options):
    options = {"replicates": 19, "rng": 3, "threads": 1} | options
    return fq.learn(MODELS[name], algorithm, 45, **options).q


@every_algorithm
@some_models
def test_back_ends_and_vector_widths(name, algorithm, monkeypatch):
    expected = learned(name, algorithm, backend="numba")
    for width in kernels.usable_widths():
        chosen = kernels.compiled_for(width)
        monkeypatch.setattr(kernels, "_attempt", lambda _, chosen=chosen: chosen)
        assert_array_equal(learned(name, algorithm), expected)
        assert_array_equal(learned(name, algorithm, replicates=None), expected[0])


@every_algorithm
@some_models
def test_threads_and_replicates(name, algorithm, backend, layout, eager_threads):
    expected = learned(name, algorithm)
    for which in (range(1), range(2), range(7, 19)):
        got = learned(name, algorithm, replicates=which, threads=3, backend=backend)
        assert_array_equal(got, expected[which])


@every_algorithm
@given(
    name=st.sampled_from(sorted(MODELS)),
    stops=st.lists(st.integers(0, 45), max_size=4),
    record=st.lists(st.integers(0, 45), min_size=1, max_size=3),
)
def test_chunks_and_records(algorithm, name, stops, record):
    learner = fq.Learner(MODELS[name], algorithm, replicates=2, rng=3, record=record)
    for stop in [*sorted(stops), 45]:
        learner.run(stop - learner.iterations).result()
    result = learner.result()
    assert_array_equal(result.q, learned(name, algorithm, replicates=2))
    assert result.history.iterations.tolist() == sorted(set(record))
    shorter = fq.learn(MODELS[name], algorithm, max(record), replicates=2, rng=3)
    assert_array_equal(result.history.q[:, -1], shorter.q)


def test_many_windows_of_draws(backend):
    model = fq.problems.garnet(3001, 3, 5, 0.9, rng=0)
    alone = fq.learn(model, iterations=203, rng=0, backend=backend)
    assert_array_equal(alone.q, fq.learn(model, iterations=203, rng=0, replicates=16).q[0])


@pytest.mark.parametrize("successors", [3, 40])
def test_drawing_on_other_threads_while_the_backup_runs(
    successors, backend, monkeypatch, eager_threads
):
    monkeypatch.setattr("fastql.sampling.table_draws.PIPELINED", 2**12)
    monkeypatch.setattr("fastql.sampling.table_draws.IN_CACHE", 1)
    monkeypatch.setattr("fastql._util.threads.WORK_PER_THREAD", 1000)
    started, start = [], Team.start
    monkeypatch.setattr(Team, "start", lambda *given: started.append(1) or start(*given))
    model = fq.problems.garnet(50, 3, successors, rng=0)
    learner = fq.Learner(model, rng=0, threads=3, backend=backend, record="log")
    got = learner.run(1001).run(2).run(1500).result()
    assert_array_equal(got.q, fq.learn(model, iterations=2503, rng=0, threads=1).q)
    assert len(started) > 5


@pytest.mark.parametrize("shape", [(43, 2, 17), (43, 1, 40), (300, 1, 256), (3, 2, 3), (8, 3, 8)])
@pytest.mark.parametrize("horizon", [None, 2])
def test_the_quick_ways_to_draw_agree_with_the_oracle(shape, horizon, backend):
    """Rows that are all wide, and states that all fit in one vector. Some moves terminate."""
    (n, n_actions, width), rng = shape, np.random.default_rng(0)
    state, action, _ = (column.ravel() for column in np.indices(shape))
    following = np.concatenate([rng.permutation(n)[:width] for _ in range(n * n_actions)])
    p, ends = (
        rng.dirichlet(np.ones(width), n * n_actions).ravel(),
        np.tile(np.arange(width) == 1, n * n_actions),
    )
    model = fq.MDP.from_transitions(
        state, action, following, p, np.sin(state + action), ends, horizon=horizon
    )
    iterations = 3 if n > 100 else 40
    got = fq.learn(model, fq.QLearning(0.5), iterations, rng=1, backend=backend)
    assert_array_equal(
        got.q, oracle.Run(model, oracle.draws(model, iterations, 1)).q_learning(lambda t: 0.5)
    )


def test_rng_is_whatever_numpy_takes():
    before = np.random.get_state()[1].copy()
    expected = learned("hard", None, rng=3)
    for same in (np.random.default_rng(3), np.random.SeedSequence(3), np.random.PCG64(3)):
        assert_array_equal(learned("hard", None, rng=same), expected)
    shared = np.random.default_rng(3)
    for fresh in (None, shared):
        assert (learned("hard", None, rng=fresh) != learned("hard", None, rng=fresh)).any()
    assert_array_equal(np.random.get_state()[1], before)


def big_job(backend, seed):
    model = MODELS["everything"]
    return fq.learn(model, iterations=2000, replicates=32, rng=seed, threads=2, backend=backend).q


def test_calls_from_several_threads(backend):
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(big_job, [backend] * 6, range(6)))
    assert_array_equal(together, [big_job(backend, seed) for seed in range(6)])


def test_one_learner_from_several_threads():
    learner = fq.Learner(MODELS["everything"], replicates=32, rng=0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(learner.run, [500] * 4))
    assert_array_equal(learner.result().q, big_job("auto", 0))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child(backend):
    expected = big_job(backend, 0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(big_job, (backend, 0)).get(60), expected)


@every_algorithm
def test_everything_pickles(algorithm):
    def again(thing):
        return pickle.loads(pickle.dumps(thing))

    learner = fq.Learner(again(MODELS["stages"]), again(algorithm), rng=3, record="log").run(20)
    result = again(again(learner).run(25).result())
    assert_array_equal(result.q, learned("stages", algorithm)[0])
    assert_array_equal(result.history.q[-1], result.q)
