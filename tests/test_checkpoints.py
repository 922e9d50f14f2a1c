"""`save` and `load`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from test_simulators import simulator, table
from zoo import ALGORITHMS, MODELS, python

import fastql as fq

FIXTURES = Path(__file__).with_name("fixtures")
HARD = MODELS["hard"]


def same(result, other):
    assert_array_equal(result.q, other.q, strict=True)
    for name, column in vars(result.history).items():
        assert_array_equal(column, getattr(other.history, name))


@pytest.fixture
def path(tmp_path):
    fq.Learner(HARD, rng=0, record="log").run(30).save(tmp_path / "run.npz")
    return tmp_path / "run.npz"


@pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=list(ALGORITHMS))
@pytest.mark.parametrize("name", ["everything", "wide", "horizon", "stages"])
@pytest.mark.parametrize("stop", [0, 7, 12])
def test_going_on_bit_for_bit(algorithm, name, stop, backend, tmp_path):
    model, file = MODELS[name], tmp_path / "no suffix"
    record = fq.Record(per_decade=4, error=fq.solve(model), tables=True)
    options = {"rng": 1, "replicates": 9 if stop else None, "record": record}
    fq.Learner(model, algorithm, backend=backend, **options).run(stop).save(file)
    other = "cython" if backend == "numba" else "numba"
    resumed = fq.Learner.load(file, model, backend=other).run(30 - stop)
    same(resumed.result(), fq.learn(model, algorithm, 30, **options))
    assert list(tmp_path.iterdir()) == [file]


def test_in_another_process(path):
    python(f"""
import fastql as fq
fq.Learner.load({str(path)!r}, fq.problems.hard(0.9), backend="cython").run(20).save({str(path)!r})
""")
    same(fq.Learner.load(path, HARD).result(), fq.learn(HARD, iterations=50, rng=0, record="log"))


@pytest.mark.parametrize(
    ("kind", "name"),
    [("table", name) for name in ALGORITHMS]
    + [("simulator", name) for name in ("q", "model-based", "async")],
)
def test_format_1_still_opens(kind, name):
    """Each was saved after 12 iterations of the run below. Never regenerate them."""
    file = FIXTURES / f"format-1-{kind}-{name}.npz"
    model = table() if kind == "table" else simulator("plain")
    whole = fq.learn(model, ALGORITHMS[name], 30, rng=1, replicates=2, record=[5, 20])
    same(fq.Learner.load(file, model).run(18).result(), whole)


def test_a_custom_schedule_must_be_given_again(tmp_path):
    algorithm, file = fq.QLearning(lambda t: 1 / (t + 1)), tmp_path / "run.npz"
    learner = fq.Learner(HARD, algorithm, rng=0).run(9)
    learner.save(file)
    with pytest.raises(fq.CheckpointError, match="pass the same algorithm"):
        fq.Learner.load(file, HARD)
    with pytest.raises(fq.CheckpointError, match="different algorithm"):
        fq.Learner.load(file, HARD, fq.QLearning(lambda t: 1 / (t + 2)))
    assert_array_equal(
        fq.Learner.load(file, HARD, algorithm).run(9).result().q, learner.run(9).result().q
    )


def test_settings_come_back(tmp_path):
    for algorithm in (
        fq.DoubleQ(fq.Theorem1Constant(np.int64(99), log_power=3)),
        fq.QLearning(np.float32(0.3), average=True),
        fq.AsyncQ(behavior=[0, 1, 0, 0], start=[0, 0.5, 0.5, 0], time_limit=None),
    ):
        learner = fq.Learner(HARD, algorithm, rng=0).run(9)
        learner.save(tmp_path / "run")
        resumed = fq.Learner.load(tmp_path / "run", HARD)
        assert_array_equal(resumed.run(9).result().q, learner.run(9).result().q)


def test_other_models_are_refused(path):
    for model, message in [
        (fq.problems.hard(0.8), "gamma was 0.9"),
        (fq.problems.forest(), "n_states was 4"),
        (fq.MDP(HARD.P, HARD.r + 1, 0.9), "rewards differ"),
        (fq.MDP(fq.problems.hard(0.8).P, HARD.r, 0.9), "transitions differ"),
    ]:
        with pytest.raises(fq.CheckpointError, match=f"run.npz.*{message}"):
            fq.Learner.load(path, model)
    fq.Learner(simulator("plain")).save(path)
    with pytest.raises(fq.CheckpointError, match="simulated outcomes differ"):
        fq.Learner.load(path, simulator("plain", lambda s, a, rng: (s, 0.0, False)))


def test_damage_is_refused_or_harmless(path):
    whole, expected = path.read_bytes(), fq.Learner.load(path, HARD).result()
    cut = [whole[:n] for n in (0, 9, len(whole) // 2, len(whole) - 1)]
    flipped = [whole[:i] + bytes([whole[i] ^ 16]) + whole[i + 1 :] for i in range(0, len(whole), 7)]
    refused = 0
    for contents in cut + flipped:
        path.write_bytes(contents)
        try:
            same(fq.Learner.load(path, HARD).result(), expected)
        except fq.CheckpointError as error:
            refused += "run.npz" in str(error)
    assert refused > len(flipped) / 2


def test_it_is_a_plain_npz_with_a_version(path):
    with np.load(path, allow_pickle=False) as stored:
        arrays = dict(stored)
    header = json.loads(arrays["header"].tobytes())
    assert header["format"] == 1
    assert_array_equal(arrays["state.q"][0], fq.Learner.load(path, HARD).result().q)
    later = np.frombuffer(json.dumps(header | {"format": 2}).encode(), np.uint8)
    for change, message in [
        ({"header": later}, "format 2"),
        ({"state.q": np.array([{}])}, "damaged"),
    ]:
        np.savez(path, **arrays | change)
        with pytest.raises(fq.CheckpointError, match=message):
            fq.Learner.load(path, HARD)


def test_dying_during_a_save_loses_nothing(path):
    before = path.read_bytes()
    code = f"""
import os, signal, numpy as np, fastql as fq
np.lib.format.write_array = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
fq.Learner(fq.problems.hard(0.9), backend="cython").save({str(path)!r})
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    assert path.read_bytes() == before
