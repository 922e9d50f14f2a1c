"""`Learner.save` and `Learner.load`."""

import copy
import json
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from own_rules import Averaged
from released_draws import released_draws
from saved_runs import RUNS, TargetQ, digest
from simulated import simulator, step, table
from zoo import ALGORITHMS, MODELS, python

import fastql as fq
from fastql.variants import Algorithm

FIXTURES = Path(__file__).parents[1] / "fixtures"
HARD = MODELS["hard"]


def same(result, other):
    assert_array_equal(result.q, other.q, strict=True)
    for name, column in vars(result.history).items():
        assert_array_equal(column, getattr(other.history, name))


def upgraded(model, *arguments, **options):
    """A run with the released draws for the 12 iterations that the fixtures hold, then today's."""
    with released_draws(model, 12) if isinstance(model, fq.MDP) else nullcontext():
        return fq.learn(model, *arguments, rng=1, **options)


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
    whole = upgraded(model, ALGORITHMS[name], 30, replicates=2, record=[5, 20])
    if name == "variance-reduced":  # 0.1.0 recorded its start throughout the first recentring
        whole.history.q[:, 0] = np.where(model.available, 0, -np.inf)
    resumed = copy.deepcopy(fq.Learner.load(file, model).run(10)).run(8).result()
    if isinstance(ALGORITHMS[name], fq.ModelBased):  # 0.1.0 solved its record in another order
        assert_allclose(resumed.history.q[:, 0], whole.history.q[:, 0], atol=2e-8, rtol=0)
        whole.history.q[:, 0] = resumed.history.q[:, 0]
    if name == "async":  # 0.1.0 did not record these, and each is a difference of two records
        assert np.isnan([resumed.history.lengths, resumed.history.rewards]).all()
        as_saved = replace(ALGORITHMS[name], lr=fq.RescaledLinear())
        saved = fq.learn(model, as_saved, 12, rng=1, replicates=2, record=[5])
        assert_array_equal(fq.Learner.load(file, model).result().q, saved.q)
        assert_array_equal(resumed.history.q[:, :1], saved.history.q)
        assert resumed.iterations == 30 and len(resumed.history) == 2
    else:
        same(resumed, whole)


@pytest.mark.parametrize("name", ["custom", "vectorized", "undiscounted-counts"])
def test_more_of_format_1(name):
    model, algorithm = RUNS[name]
    resumed = fq.Learner.load(FIXTURES / f"format-1-{name}.npz", model, algorithm).run(18)
    assert_array_equal(resumed.result().q, upgraded(model, algorithm, 30).q)


@pytest.mark.parametrize("given", [None, fq.VarianceReducedQ()])
def test_the_default_epochs_of_format_1_go_on_as_they_were(given):
    resumed = fq.Learner.load(FIXTURES / "format-1-default-variance-reduced.npz", table(), given)
    whole = upgraded(table(), fq.VarianceReducedQ(growth=2), 200)
    assert_array_equal(resumed.run(188).result().q, whole.q)


def test_an_old_run_repeats_none_of_its_draws():
    """Half-words numbered from 0 would give iterations 13 to 24 the words of iterations 7 to 12."""
    dice = fq.MDP(np.full((16, 1, 16), 1 / 16), np.tile(np.arange(16), (16, 1, 1)), gamma=0)
    run = dice, fq.QLearning(1), 200
    with released_draws(dice, 200):
        old = fq.learn(*run, rng=1, record=fq.Record(every=1)).history.q
    new = fq.learn(*run, rng=1, record=fq.Record(every=1)).history.q
    assert not {draws.tobytes() for draws in old} & {draws.tobytes() for draws in new}


def test_a_run_that_would_now_be_refused_opens_with_a_warning():
    with pytest.warns(UserWarning, match="will not converge.*ModelBased"):
        learner = fq.Learner.load(FIXTURES / "format-1-looping.npz", RUNS["looping"][0])
    assert learner.run(1).result().q[0, 1] == 1


def test_a_simulator_with_randomness_of_its_own(path):
    step_of = RUNS["unseeded"][0].step
    fq.Learner(fq.Simulator(step_of, 3, 2)).run(12).save(path)
    for file in (path, FIXTURES / "format-1-unseeded.npz"):
        assert fq.Learner.load(file, fq.Simulator(step_of, 3, 2)).run(1).iterations == 13


def test_a_simulator_whose_draws_changed_with_numpy(path, monkeypatch):
    def shifted(state, action, rng):
        rng.random()
        return step(state, action, rng)

    def rounded_otherwise(state, action, rng):
        following, reward, ended = step(state, action, rng)
        return following, reward * (1 + 1e-7), ended

    with monkeypatch.context() as earlier:
        earlier.setattr(np, "__version__", "2.0.0")
        fq.Learner(simulator("plain")).run(12).save(path)
    assert fq.Learner.load(path, simulator("plain", rounded_otherwise)).iterations == 12
    for file in (path, FIXTURES / "format-1-simulator-q.npz"):
        with pytest.raises(fq.CheckpointError, match=r"NumPy.*check_simulator=False"):
            fq.Learner.load(file, simulator("plain", shifted))
        opened = fq.Learner.load(file, simulator("plain", shifted), check_simulator=False)
        assert opened.iterations == 12


def test_the_settings_of_a_custom_algorithm_are_checked(path):
    class Plain(Algorithm):
        begin, advance, estimate = TargetQ.begin, TargetQ.advance, TargetQ.estimate

        def __init__(self, weights):
            self.period, self.weights = 5, weights

    class Tuned(fq.QLearning):
        pass

    for saved, same_one, others in [
        (TargetQ(1000), TargetQ(np.int64(1000)), [TargetQ(7), fq.QLearning()]),
        (Plain([1.0, np.nan]), Plain(np.array([1, np.nan])), [Plain([2, np.nan])]),
        (Tuned(lambda t: 1 / t), Tuned(np.reciprocal), [Tuned(lambda t: 0.5 / t), Tuned(0.1)]),
    ]:
        fq.Learner(HARD, saved).run(3).save(path)
        assert fq.Learner.load(path, HARD, same_one).iterations == 3
        for other in others:
            with pytest.raises(fq.CheckpointError, match="different algorithm"):
                fq.Learner.load(path, HARD, other)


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
    with pytest.raises(fq.CheckpointError, match="answers to fixed calls differ"):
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
    assert header["format"] == 4
    assert_array_equal(arrays["state.q"][0], fq.Learner.load(path, HARD).result().q)
    later = np.frombuffer(json.dumps(header | {"format": 5}).encode(), np.uint8)
    for change, message in [
        ({"header": later}, "format 5"),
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


FORMAT_2 = RUNS | {
    "async": (simulator("plain", horizon=3), fq.AsyncQ()),
    "counts": (table(), fq.ModelBased()),
    "rule": (table(horizon=2), Averaged()),
}


@pytest.mark.parametrize("name", sorted(FORMAT_2.keys() - {"unseeded", "looping"}))
def test_format_2_still_opens(name):
    model, algorithm = FORMAT_2[name]
    learner = fq.Learner.load(FIXTURES / f"format-2-{name}.npz", model, algorithm)
    if name == "async":  # whose default rate has changed since
        saved = fq.learn(model, fq.AsyncQ(fq.RescaledLinear()), 12, rng=1)
        assert_array_equal(learner.result().q, saved.q)
        assert learner.run(18).result().visits.sum() == 30
    else:
        assert_array_equal(learner.run(18).result().q, upgraded(model, algorithm, 30).q)


FORMAT_3 = {
    "traces": fq.Sarsa(trace=0.5),
    "dyna": fq.AsyncQ(planning=2),
    "double": fq.AsyncQ(double=True),
    "ucb": fq.UCBQ(),
}

AS_SAVED = {
    "traces": "2ea40829d6c0c358",
    "dyna": "6f45e8b174bfc4e8",
    "double": "f6d0b16b4da9b91f",
    "ucb": "564c62a61f79c8ec",
}


@pytest.mark.parametrize("name", FORMAT_3)
def test_format_3_still_opens(name):
    """Each was saved after 12 steps or, with traces, 12 episodes. Never regenerate them."""
    model, unit = MODELS["everything"], "episodes" if name == "traces" else "iterations"
    learner = fq.Learner.load(FIXTURES / f"format-3-{name}.npz", model)
    saved, later = learner.result(), learner.run(**{unit: 18}).result()
    assert digest(saved.q, saved.history.returns) == AS_SAVED[name]
    assert later.algorithm == FORMAT_3[name] and np.all(getattr(later, unit) == 30)
    assert (later.visits >= saved.visits).all() and (later.q != saved.q).any()


def test_a_tuple_as_the_start(tmp_path):
    windy, algorithm = fq.problems.windy_gridworld(), fq.AsyncQ(start=(0, 3))
    fq.Learner(windy, algorithm, rng=0).run(9).save(tmp_path / "run")
    fq.Learner.load(tmp_path / "run", windy).result().save(tmp_path / "result")
    assert fq.load(tmp_path / "result").algorithm.start == (0, 3)


@pytest.mark.parametrize(
    ("name", "model", "algorithm"),
    [
        ("async", MODELS["everything"], fq.AsyncQ()),
        ("rule", table(horizon=2, terminal=1), Averaged()),
    ],
)
def test_format_4_still_opens(name, model, algorithm):
    resumed = fq.Learner.load(FIXTURES / f"format-4-{name}.npz", model, algorithm).run(18)
    assert_array_equal(resumed.result().q, fq.learn(model, algorithm, 30, rng=1).q)


def test_a_start_by_label_must_be_passed_again(tmp_path):
    algorithm = fq.AsyncQ(start={1: 0.5, 2: 0.5})
    fq.Learner(HARD, algorithm, rng=0).run(5).save(tmp_path / "run")
    with pytest.raises(fq.CheckpointError, match="pass the same algorithm again"):
        fq.Learner.load(tmp_path / "run", HARD)
    assert fq.Learner.load(tmp_path / "run", HARD, algorithm).iterations == 5


def test_an_old_run_with_a_fixed_behaviour_keeps_its_time_limit(tmp_path):
    model, behavior = MODELS["narrow"], np.zeros(11, int)
    old, path = fq.AsyncQ(behavior=behavior, time_limit=1000), tmp_path / "run.npz"
    fq.Learner(model, old, rng=0).run(12).save(path)
    with np.load(path) as stored:
        arrays, header = dict(stored), json.loads(stored["header"].tobytes())
    header["format"], header["algorithm"]["settings"]["time_limit"] = 2, "auto"
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    resumed = fq.Learner.load(path, model, fq.AsyncQ(behavior=behavior)).run(2000).result()
    assert_array_equal(resumed.q, fq.learn(model, old, 2012, rng=0).q)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_policys_chain_keeps_the_bits_that_released_checkpoints_hash(order):
    weights = np.array(np.random.default_rng(0).dirichlet(np.ones(12), 50), order=order)
    scaled = weights / weights.sum(axis=-1)[..., None]
    states, actions = np.indices(weights.shape).reshape(2, -1)
    model = fq.MDP.from_transitions(states, actions, actions, 1, 0, n_states=50)
    assert (model.with_policy(weights).outcomes.p == scaled.ravel()).all()
