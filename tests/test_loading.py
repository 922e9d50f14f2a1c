"""`load`, and the `save` of models, answers and Q-tables."""

import dataclasses
import enum
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from released_draws import released_draws
from saved_things import FORMAT_2, THINGS, ending_table, fit, long_solution
from zoo import MODELS, queue

import fastql as fq
from fastql._util import archives

FIXTURES = Path(__file__).with_name("fixtures")


def same(one, other, rtol=0):
    assert type(one) is type(other)
    if isinstance(one, fq.MDP):
        for name in (
            "outcomes",
            "names",
            "available",
            "start",
            "terminal",
            "gamma",
            "horizon",
            "average",
        ):
            same(getattr(one, name), getattr(other, name))
    elif isinstance(one, fq.QTable):
        for table in (one, other):
            table.update((1, "l"), "go", 7, (2, "l"))
        assert_array_equal(one.q, other.q)
        assert list(one.act([(2, "l")] * 30, 0.5)) == list(other.act([(2, "l")] * 30, 0.5))
    elif dataclasses.is_dataclass(one):
        for field in dataclasses.fields(one):
            same(getattr(one, field.name), getattr(other, field.name), rtol)
    elif isinstance(one, np.ndarray | float):
        assert_allclose(one, other, rtol=rtol, strict=True)
    else:
        assert one == other


OTHERS = MODELS | {
    "average": queue(4, average=True),
    "gain": fq.solve(queue(4, average=True)),
    "counted": fq.learn(MODELS["hard"], tolerance=5, rng=0),
    "trajectory": fq.learn(MODELS["hard"], fq.AsyncQ(), 50, rng=0, record="log"),
}


@pytest.mark.parametrize("name", THINGS | OTHERS)
def test_a_round_trip(name, tmp_path):
    thing = THINGS[name]() if name in THINGS else OTHERS[name]
    thing.save(tmp_path / "saved")
    same(fq.load(tmp_path / "saved"), thing)
    assert [file.name for file in tmp_path.iterdir()] == ["saved"]


@pytest.mark.parametrize("name", THINGS)
def test_format_1_still_opens(name):
    with released_draws(THINGS["mdp"](), 8):
        saved, fresh = fq.load(FIXTURES / f"{name}-format-1.npz"), THINGS[name]()
    if name == "result":  # later releases may find tighter bounds
        assert (saved.lower <= saved.upper).all() and (saved.error_bound > 0).all()
        bounds = "lower", "upper", "error_bound", "policy_loss_bound", "backend", "algorithm"
        fresh = dataclasses.replace(fresh, **{key: getattr(saved, key) for key in bounds})
    if name == "solution":
        fresh = dataclasses.replace(fresh, gamma=None)
    same(saved, fresh, rtol=1e-6 * (name == "solution"))


@pytest.mark.parametrize("name", FORMAT_2)
def test_format_2_still_opens(name):
    saved, fresh = fq.load(FIXTURES / f"{name}-format-2.npz"), FORMAT_2[name]()
    if name == "qtable":
        assert saved.update(2, 0, 1, 0) == fresh.update(2, 0, 1, 0)
    else:
        same(saved, dataclasses.replace(fresh, backend=saved.backend, algorithm=None))
    assert (saved.q == fresh.q).all() and (saved.visits == fresh.visits).all()


def test_the_latest_formats_still_open():
    saved, fresh = fq.load(FIXTURES / "fit-format-1.npz"), fit()
    assert saved.to_frame().visits.tolist() == [20, 20] and saved.act("a") == fresh.act("a")
    assert saved.value.low < saved.evaluate([1 - saved.policy[0], 0]).estimate < saved.value.high
    saved = fq.load(FIXTURES / "solution-format-2.npz")
    assert (saved.gamma, saved.horizon, saved.temperature) == (0.9, 400, 2)
    assert_allclose(saved.probabilities, long_solution().probabilities)
    saved = fq.load(FIXTURES / "result-format-3.npz")
    assert saved.algorithm == fq.Sarsa(trace=0.5) and saved.visits.sum() == 9
    assert saved.names.meaning == THINGS["mdp"]().names
    saved, fresh = fq.load(FIXTURES / "qtable-format-3.npz"), ending_table()
    assert saved.update(0, 1, 1, 0) == fresh.update(0, 1, 1, 0) and (saved.q == fresh.q).all()


def test_a_result_keeps_only_the_name_of_an_algorithm_that_holds_code(tmp_path):
    result = fq.learn(MODELS["hard"], fq.QLearning(lambda t: 1 / t), 3)
    result.save(tmp_path / "saved")
    for copied in fq.load(tmp_path / "saved"), pickle.loads(pickle.dumps(result)):
        assert copied.algorithm == "QLearning" and (copied.q == result.q).all()


def test_a_failed_save_keeps_the_old_file(tmp_path):
    THINGS["mdp"]().save(tmp_path / "saved")
    colour = enum.Enum("Colour", "RED")
    with pytest.raises(TypeError, match=r"Colour\.RED.* cannot be saved without pickle"):
        fq.MDP([[[1]]], [0], states=[colour.RED]).save(tmp_path / "saved")
    same(fq.load(tmp_path / "saved"), THINGS["mdp"]())


def test_a_schedule_of_ones_own(tmp_path):
    fq.QTable(2, 2, lr=lambda t: 1 / t).save(tmp_path / "saved")
    assert fq.load(tmp_path / "saved", lr=np.reciprocal).lr is np.reciprocal
    for lr, message in (None, "pass it again"), (0.5, "another lr"):
        with pytest.raises(fq.CheckpointError, match=message):
            fq.load(tmp_path / "saved", lr=lr)


def test_files_of_the_wrong_kind(tmp_path):
    path, model = tmp_path / "saved", THINGS["mdp"]()
    fq.Learner(model).save(path)
    with pytest.raises(fq.CheckpointError, match=r"Learner\.load"):
        fq.load(path)
    with pytest.raises(fq.CheckpointError, match="labels differ"):
        fq.Learner.load(
            path,
            fq.MDP.from_outcomes(model.outcomes, model.available, model.criterion, model.start),
        )
    model.save(path)
    with pytest.raises(fq.CheckpointError, match=r"fastql\.load"):
        fq.Learner.load(path, model)

    holds, header, arrays = archives.read(path)
    changes = [({"format": 2}, {}, "upgrade fastql"),
               ({}, {"next_state": arrays["next_state"] + 9}, "damaged"),
               ({}, {"probability": np.array([{}])}, "damaged")]  # fmt: skip
    for in_header, in_arrays, message in changes:
        archives.write(path, holds, header | in_header, arrays | in_arrays)
        with pytest.raises(fq.CheckpointError, match=message):
            fq.load(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(fq.CheckpointError, match="damaged"):
        fq.load(path)
