"""AdaptiveSampling: where its samples go, its bounds, and its calls on an executor."""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import gymnasium
import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from simulated import KINDS, simulator, step, table
from zoo import MODELS, queue

import fastql as fq
from fastql.sampling.allocation import Allocation, edges_of

ADAPTIVE = fq.AdaptiveSampling()
GARNET = fq.problems.garnet(60, 4, 4, rng=0)
GARNET = fq.MDP(GARNET.P, GARNET.r, 0.9, start=0)


def mean_loss(model, algorithm, replicates):
    policy = fq.Learner(model, algorithm, replicates=replicates, rng=0).run(100).result().policy
    earned = model.start_value(fq.evaluate(model, policy))
    losses = model.start_value(fq.solve(model)) - earned
    return losses.mean(), losses.std() / np.sqrt(replicates)


@given(
    st.lists(st.floats(1e-6, 1e6), min_size=1, max_size=9),
    st.integers(0, 10**9),
    st.integers(1, 70),
)
def test_an_allocation_follows_its_shares(weights, first, n):
    size, weights = 2 * len(weights), np.array(weights)
    allocation = Allocation(edges_of(weights, size)[None], range(first, first + n))
    counts = allocation.counts(0)
    assert_array_equal(counts, np.bincount(allocation.pairs(0), minlength=len(weights)))
    assert counts.sum() == n * size
    assert_allclose(counts, n * size * weights / weights.sum(), rtol=0.01, atol=4)


@pytest.mark.once
@pytest.mark.parametrize(
    "model",
    [
        GARNET,
        fq.MDP(GARNET.P, GARNET.r, horizon=8, start=np.full(60, 1 / 60)),
        fq.MDP.from_gymnasium(gymnasium.make("FrozenLake8x8-v1"), gamma=0.95),
    ],
    ids=["garnet", "horizon", "lake"],
)
def test_it_loses_far_less_than_even_sampling(model):
    assert mean_loss(model, ADAPTIVE, 40)[0] < 0.6 * mean_loss(model, fq.ModelBased(), 40)[0]


def jackpot(state, action):
    yield from [(0.01, 0, 200, True), (0.99, 0, 0, True)] * (action == 1)
    yield from [(0.5, 0, 2 - action / 9, True), (0.5, 0, 0, True)] * (action != 1)


def hidden_door(state, action):
    if state == 40:
        yield 1, 40, 1
    elif (state, action) == (0, 1):
        yield from [(0.02, 40, 0), (0.49, 0, 0.05), (0.49, 1, -0.05)]
    else:
        yield from [(0.6, max(state - 1, 0), 0.3 - 0.02 * action), (0.4, min(state + 1, 39), 0.1)]


@pytest.mark.once
@pytest.mark.parametrize("outcomes", [jackpot, hidden_door])
def test_it_is_no_worse_where_a_rare_outcome_decides(outcomes):
    model = fq.MDP.from_function(outcomes, 0, 4, gamma=0.97)
    (ours, error), (even, _) = (mean_loss(model, a, 100) for a in (ADAPTIVE, fq.ModelBased()))
    assert ours <= even + error


@pytest.mark.once
@pytest.mark.parametrize("model", [GARNET, simulator("njit", start=0, reward_range=(-1, 2))])
def test_its_proven_bounds_hold(model):
    truth = GARNET if model is GARNET else table(start=0)
    options = {"samples": 300 * model.n_pairs, "replicates": 40, "rng": 0, "delta": 0.2}
    result, exact = fq.learn(model, ADAPTIVE, **options), fq.solve(truth)
    assert np.ptp(result.visits[:, model.available]) > 100
    assert (result.lower <= exact.q).all() and (exact.q <= result.upper).all()
    true_loss = (exact.v - fq.evaluate(truth, result.policy)).max(axis=1)
    assert (true_loss <= result.policy_loss_bound + 1e-7).all()
    assert np.isfinite(result.error_bound).all()


def test_the_result_is_the_optimum_of_the_calls_that_it_made():
    seen = []

    def logged(state, action, rng):
        seen.append((state, action, *step(state, action, rng)))
        return seen[-1][2:]

    model = simulator("plain", logged, start=0)
    result = fq.learn(model, samples=3000, rng=0)
    state, action, following, reward, ended = map(np.array, zip(*seen, strict=True))
    share = 1 / result.visits[state, action]
    counted = fq.MDP.from_transitions(state, action, following, share, reward, ended, model.gamma)
    assert result.algorithm == ADAPTIVE and len(seen) == result.samples <= 3000
    assert_allclose(result.q, oracle.optimal(counted), atol=1e-7)


def test_it_is_the_default_under_samples_alone_given_a_start():
    assert fq.learn(GARNET, samples=5000).algorithm == ADAPTIVE
    assert fq.learn(GARNET, samples=5000, guarantee="proven").algorithm == fq.ModelBased()
    assert fq.learn(fq.MDP(GARNET.P, GARNET.r), samples=5000).algorithm == fq.ModelBased()
    for algorithm in (None, ADAPTIVE, fq.ModelBased()):
        assert fq.learn(GARNET, algorithm, samples=5000).error_bound > 0


MANY = {name: MODELS[name] for name in ("everything", "wide", "horizon", "stages")}
MANY |= {kind: simulator(kind) for kind in KINDS} | {"average": queue(4, average=True)}
MANY |= {"total": fq.problems.gambler(8), "simulated horizon": simulator("plain", horizon=2)}


@pytest.mark.twice
@pytest.mark.parametrize("name", MANY)
def test_a_seed_fixes_the_result(name, tmp_path, eager_threads):
    model = MANY[name]
    whole = fq.learn(model, ADAPTIVE, 90, replicates=3, rng=2, backend="numba", threads=1)
    options = {"replicates": range(1, 3), "rng": 2, "backend": "cython", "threads": 2}
    fq.Learner(model, ADAPTIVE, record=[5, 70], **options).run(1).run(36).save(tmp_path / "run")
    parts = fq.Learner.load(tmp_path / "run", model).run(2).run(51).result()
    assert_array_equal(parts.q, whole.q[1:])
    assert (whole.visits.reshape(3, -1).sum(axis=1) == 90 * model.n_pairs).all()


@pytest.mark.once
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("pool", ["threads", "processes", "dask"])
def test_an_executor_changes_nothing(kind, pool):
    model, options = simulator(kind, start=0), {"samples": 700, "replicates": 2, "rng": 1}
    if pool == "dask":
        from distributed import Client

        executor = Client(processes=False, n_workers=1, dashboard_address=None)
    elif pool == "threads":
        executor = ThreadPoolExecutor(3)
    else:
        executor = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with executor:
        spread = fq.learn(model, executor=executor, **options)
    assert_array_equal(spread.q, fq.learn(model, **options).q)


def test_an_executor_gets_many_calls_at_once_however_few_the_pairs():
    together = threading.Barrier(16, timeout=20)

    def waits(state, action, rng):
        together.wait()
        return 0, rng.random(), False

    with ThreadPoolExecutor(16) as pool:
        result = fq.learn(fq.Simulator(waits, 1, 2, start=0), samples=640, executor=pool)
    assert result.samples == 640


@pytest.mark.parametrize("workers", [0, 2])
def test_a_failure_repeats_no_finished_call(workers):
    calls = []

    def flaky(state, action, rng):
        calls.append(state)
        if len(calls) == 300:
            raise OSError("the cluster is down")
        return step(state, action, rng)

    with ThreadPoolExecutor(2) as pool, pytest.raises(fq.SimulatorError, match="down") as failure:
        options = {"samples": 700, "rng": 0, "executor": pool if workers else None}
        try:
            fq.learn(simulator("plain", flaky, start=0), **options)
        except fq.SimulatorError as error:
            result = error.resume()
            raise
    assert failure and len(calls) <= result.samples + 1 + workers
    assert_array_equal(result.q, fq.learn(simulator("plain", start=0), samples=700, rng=0).q)


def test_refusals():
    def shares_a_draw(state, action, rng):
        return state, np.full(len(state), rng.random()), False

    with pytest.raises(fq.SimulatorError, match="shares one random reward"):
        fq.learn(fq.Simulator(shares_a_draw, 3, 2, start=0, vectorized=True), samples=5000)
    with ThreadPoolExecutor(1) as pool:
        for model in (GARNET, simulator("plain")):
            with pytest.raises(ValueError, match="under AdaptiveSampling"):
                fq.learn(model, samples=5000, executor=pool)
    with pytest.raises(ValueError, match="no use for q0"):
        fq.learn(GARNET, ADAPTIVE, 5, q0=1)


@pytest.mark.parametrize("pool", ["dask", "closed"])
def test_a_run_outlives_the_failure_of_its_executor(pool, tmp_path):
    from distributed import Client

    def flaky(state, action, rng):
        if (tmp_path / "down").exists():
            raise OSError("down")
        return rng.integers(3), rng.random(), False

    model = fq.Simulator(flaky, 3, 2, 0.9, start=0)
    (tmp_path / "down").touch()
    (closed := ThreadPoolExecutor(1)).shutdown()
    with Client(processes=False, n_workers=1, dashboard_address=None) as client:
        with pytest.raises(fq.SimulatorError, match=r"down") as failure:
            fq.learn(model, samples=48, rng=0, executor=client if pool == "dask" else closed)
        (tmp_path / "down").unlink()
        result = failure.value.resume(None if pool == "dask" else client)
    assert_array_equal(result.q, fq.learn(model, samples=48, rng=0).q)
