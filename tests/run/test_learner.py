"""The driver: shapes, records, refusals, Ctrl-C, progress and missing back ends."""

import os
import signal
import tracemalloc

import gymnasium as gym
import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from zoo import ALGORITHMS, MODELS, python

import fastql as fq

HARD = MODELS["hard"]


@pytest.mark.parametrize("name", ["everything", "horizon"])
@pytest.mark.parametrize("replicates", [None, 1, 3])
def test_shapes(name, replicates, backend):
    model, front = MODELS[name], (replicates,) if replicates else ()
    result = fq.learn(model, iterations=1e1, replicates=replicates, backend=backend)
    assert result.q.shape == front + model.shape and result.q.flags.c_contiguous
    assert_array_equal(result.v, result.q.max(axis=-1))
    assert_array_equal(result.policy, result.q.argmax(axis=-1))
    assert np.shape(result.error(fq.solve(model))) == front
    pairs = model.available.sum() * (model.horizon or 1)
    assert (result.iterations, result.samples, result.backend) == (10, 10 * pairs, backend)


def test_a_result_can_start_another_run(layout):
    model = MODELS["everything"]
    first = fq.learn(model, iterations=5, replicates=11)
    assert_array_equal(fq.learn(model, iterations=0, replicates=11, q0=first.q).q, first.q)


def test_records_of_the_error_alone():
    exact = fq.solve(HARD)
    tables, errors = (
        fq.learn(HARD, iterations=1234, replicates=2, rng=0, record=record).history
        for record in ("log", exact)
    )
    assert errors.q is None and errors.iterations[[0, -2, -1]].tolist() == [1, 1000, 1234]
    assert_array_equal(errors.samples, 5 * tables.iterations)
    gaps = abs(tables.q[..., HARD.available] - exact.q[HARD.available])
    assert_array_equal(errors.error, gaps.max(axis=-1))
    assert fq.Learner(HARD, record=[5]).result().history.q.shape == (0, 4, 2)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"iterations": -1}, ValueError, "iterations is -1"),
        ({"iterations": 2.5}, ValueError, "whole number"),
        ({"iterations": None}, TypeError, "iterations=, episodes=, samples=, tolerance="),
        ({"delta": 0.1}, TypeError, "give tolerance="),
        ({"replicates": 0}, ValueError, "replicates is 0"),
        ({"threads": 0}, ValueError, "threads is 0"),
        ({"backend": "fortran"}, ValueError, "choose one of"),
        ({"q0": np.zeros(4)}, ValueError, "q0 has shape"),
        ({"q0": np.full((4, 2), np.nan)}, ValueError, r"q0\[0, 0\] is nan"),
        ({"record": [11]}, ValueError, "iteration 11"),
        ({"record": [-1]}, ValueError, r"record\[0\] is -1"),
        ({"record": 5}, TypeError, "every="),
        ({"record": fq.Record(error=np.zeros(3))}, ValueError, "has shape"),
        ({"algorithm": fq.QLearning}, TypeError, r"such as QLearning\(\)"),
        ({"algorithm": fq.QLearning(lambda t: 5 / t)}, ValueError, "5.0 at t = 1"),
        ({"algorithm": fq.QLearning(lambda t: t * np.nan)}, ValueError, "nan at t = 1"),
        ({"algorithm": fq.QLearning(lambda t: [0.1, 0.1])}, ValueError, "shape"),
        ({"replicates": 10**13}, MemoryError, "fewer replicates"),
        ({"iterations": 10**13, "record": fq.Record(every=1)}, MemoryError, "record less"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        fq.learn(HARD, **{"iterations": 10} | options)


@pytest.mark.parametrize("build", [fq.QLearning, fq.DoubleQ, fq.Constant, fq.Polynomial, fq.AsyncQ])
@pytest.mark.parametrize("value", [0, 1.5, np.nan])
def test_rates_are_refused_at_once(build, value):
    with pytest.raises(ValueError, match=r"\(0, 1\]"):
        build(value)


def test_ctrl_c_leaves_a_learner_that_goes_on(backend):
    def rate(t):
        if t[0] == 101 and not sent:
            sent.append(signal.raise_signal(signal.SIGINT))
        return 1 / t

    sent, handler = [], signal.getsignal(signal.SIGINT)
    learner = fq.Learner(HARD, fq.QLearning(rate), replicates=9, rng=0, backend=backend).run(100)
    with pytest.raises(KeyboardInterrupt):
        learner.run(10**12)
    assert signal.getsignal(signal.SIGINT) is handler and 100 < learner.iterations < 10**6
    got = learner.run(50).result()
    whole = fq.learn(HARD, fq.QLearning(fq.Linear()), got.iterations, replicates=9, rng=0)
    assert_array_equal(got.q, whole.q)


def test_progress(capsys):
    fq.learn(HARD, iterations=10)
    assert capsys.readouterr() == ("", "")
    fq.learn(HARD, iterations=10, progress=True)
    assert "10/10" in capsys.readouterr().err


@pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=list(ALGORITHMS))
def test_a_learner_keeps_nothing_by_iteration(algorithm):
    learner = fq.Learner(HARD, algorithm).run(10**6)
    tracemalloc.start()
    learner.run(10**6)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 10**6


@pytest.mark.parametrize(
    ("name", "gamma", "iterations", "allowed"),
    [("FrozenLake-v1", 0.99, 10**5, 0.02), ("FrozenLake-v1", 1, 10**5, 0.1),
     ("Taxi-v4", 0.99, 2000, 1e-6), ("Taxi-v4", 1, 20_000, 1e-6),
     ("CliffWalking-v1", 1, 20_000, 1e-6)],
)  # fmt: skip
def test_gymnasium_tables_are_learned(name, gamma, iterations, allowed):
    model = fq.MDP.from_gymnasium(gym.make(name), gamma)
    assert fq.learn(model, iterations=iterations, rng=0).error(fq.solve(model)) < allowed


JOB = """
import fastql as fq
model = fq.problems.forest(gamma=0.9)
result = fq.learn(model, fq.QLearning(fq.Polynomial()), 99, rng=0)
print(result.backend, result.q.tobytes().hex(), fq.solve(model).q.tobytes().hex())
"""


def test_either_back_end_can_be_missing(tmp_path):
    model = fq.problems.forest(gamma=0.9)
    results = fq.learn(model, fq.QLearning(fq.Polynomial()), 99, rng=0), fq.solve(model)
    expected = " ".join(result.q.tobytes().hex() for result in results)
    (tmp_path / "numba.py").write_text("raise SystemError('initialization failed')")
    named = "\ntry: fq.Learner(model, backend='%s')\nexcept fq.BackendError as e: print(e)"

    out, reason = python(JOB + named % "numba", cwd=tmp_path).splitlines()
    assert out == f"cython {expected}" and "initialization failed" in reason
    no_extension = "import sys; sys.modules['fastql.kernels._scalar'] = None"
    out, reason = python(no_extension + JOB + named % "cython").splitlines()
    assert out == f"numba {expected}" and "GCC or Clang" in reason


def test_numba_runs_where_no_cache_can_be_written():
    nowhere = "from numba.core.caching import CacheImpl; CacheImpl._locator_classes = []\n"
    job = """
import numpy, fastql.kernels
fastql.kernels.load("numba").words(0, 1, 0, out := numpy.empty(8, numpy.uint64))
print(out[0])
"""
    assert int(python(nowhere + job)) == oracle.mix(1)


def test_import_is_light():
    code = "import sys, fastql; print({'numba', 'scipy', 'pandas', 'tqdm'} & set(sys.modules))"
    assert python(code) == "set()"


@pytest.mark.skipif(os.environ.get("FASTQL_BOUNDSCHECK") != "1", reason="the checked pass only")
def test_bounds_checks_are_really_on(backend):
    call = f"k.load('{backend}').words(1, 1, 0, numpy.empty(3, int))"
    code = f"import numpy, fastql.kernels as k; {call}"
    with pytest.raises(AssertionError, match=r"out of bounds|is outside"):
        python(code)


@pytest.mark.parametrize("name", ["q", "averaged", "speedy", "double", "variance-reduced", "async"])
@pytest.mark.parametrize("model", ["hard", "everything", "horizon", "wide"])
@pytest.mark.parametrize("replicates", [1, 11])
def test_records_taken_in_passing_equal_pauses(
    name, model, replicates, backend, monkeypatch, eager_threads
):
    monkeypatch.setattr("fastql.engines.backup.SNAPSHOT_SPACE", 2**14)
    options = {"replicates": replicates, "rng": 0, "backend": backend}
    learner = fq.Learner(MODELS[model], ALGORITHMS[name], **options)
    paused = np.stack([learner.run(3).result().q for _ in range(30)], axis=1)
    for record in fq.Record(every=3), range(3, 91, 3):
        history = fq.learn(MODELS[model], ALGORITHMS[name], 90, record=record, **options).history
        assert_array_equal(history.q, paused)


def test_a_handler_set_in_c_survives_a_run():
    """`faulthandler` installs one as polars does, and passes the signal on to Python's."""
    code = """
import faulthandler, signal, sys, fastql as fq
faulthandler.register(signal.SIGINT, sys.stdout, chain=True)
fq.learn(fq.problems.hard(0.9), iterations=10, backend="cython")
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("and Python's")
"""
    printed = python(code)
    assert "most recent call first" in printed and printed.endswith("and Python's")


LOOPING = fq.MDP.from_transitions(0, [0, 1], 0, 1, [0, 1], [False, True], gamma=1)
ENDING = fq.MDP.from_transitions(0, 0, 0, 1, 1, True, gamma=1)


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [(MODELS["narrow"], {"iterations": 9}, fq.QLearning()),
     (MODELS["everything"], {"episodes": 9}, fq.AsyncQ()),
     (MODELS["everything"], {"samples": 900, "record": "episodes"}, fq.AsyncQ()),
     (MODELS["narrow"], {"samples": 2000}, fq.ModelBased()),
     (MODELS["narrow"], {"tolerance": 9}, fq.ModelBased()),
     (MODELS["narrow"], {"samples": 2000, "q0": 1}, fq.VarianceReducedQ()),
     (fq.problems.forest(average=True), {"iterations": 9}, fq.ModelBased()),
     (fq.problems.forest(average=True), {"samples": 99, "q0": 1}, fq.RelativeQ()),
     (LOOPING, {"iterations": 9}, fq.ModelBased()),
     (ENDING, {"iterations": 9}, fq.QLearning()),
     (ENDING, {"samples": 9, "q0": 1}, fq.QLearning())],
)  # fmt: skip
def test_naming_the_default_changes_nothing(model, options, expected):
    chosen, named = (fq.learn(model, algorithm, rng=0, **options) for algorithm in (None, expected))
    assert chosen.algorithm == named.algorithm == expected
    for name in "q", "samples", "error_bound", "lower":
        assert_array_equal(getattr(chosen, name), getattr(named, name))
    bounded = (
        "record" not in options and not model.average and options.keys() & {"samples", "tolerance"}
    )
    assert (chosen.error_bound is not None) == bool(bounded)
