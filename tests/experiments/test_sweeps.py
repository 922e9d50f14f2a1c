"""Sweeps over episodes and environments, their store, their failures, and what workers are sent."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import gymnasium
import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from zoo import python

import fastql as fq
from fastql.experiments import iterations_to_reach, plot_errors, shards, sweep

pytestmark = pytest.mark.once

same = partial(assert_frame_equal, check_exact=True)
HARD, CLIFF = fq.problems.hard(0.8), fq.MDP.from_gymnasium(gymnasium.make("CliffWalking-v1"), 1)


@pytest.fixture
def ran(monkeypatch):
    """The shards that are run in earnest."""
    log, run = [], shards.run_shard
    monkeypatch.setattr(shards, "run_shard", lambda p, shard: log.append(shard) or run(p, shard))
    return log


def test_returns_and_regret_by_episode():
    rule, options = fq.Sarsa(0.5), {"episodes": 20, "replicates": 5, "rng": 0}
    metrics = {"return": "return", "regret": "regret", "steps": lambda run, _: run.iterations}
    frame = sweep(CLIFF, rule, record="episodes", metrics=metrics, block=2, **options)
    history = fq.learn(CLIFF, rule, record="episodes", **options).history
    assert_array_equal(frame["return"], history.returns.ravel())
    assert_array_equal(frame.iterations, history.iterations.ravel())
    assert_array_equal(frame.steps, frame.iterations)
    # The cliff is deterministic, so regret is exactly what the episodes fell short of -13 by.
    assert_allclose(frame.regret, (-13 - history.returns).cumsum(axis=1).ravel())
    assert (
        iterations_to_reach(frame, 1e9, y="regret").iterations.item() == history.lengths[:, 0].max()
    )
    with pytest.raises(ValueError, match="algorithm that plays"):
        sweep(HARD, fq.QLearning(), 5, metrics="return")


@pytest.mark.parametrize("limit", [None, 15])
def test_environments_need_no_solution_and_are_not_shared(limit):
    lake = fq.Environment(
        gymnasium.make("FrozenLake-v1", reward_schedule=(1, -1, -0.1)), max_states=limit
    )
    run = partial(sweep, lake, fq.AsyncQ(), episodes=40, replicates=4, rng=0, metrics="return")
    frame = run(record=None)
    last = fq.learn(
        lake, fq.AsyncQ(), episodes=40, replicates=range(3, 4), rng=0, record="episodes"
    )
    assert frame["return"][3] == pytest.approx(last.history.returns.mean())
    assert frame.error.isna().all()
    with ThreadPoolExecutor(4) as pool:
        same(run(record=None, executor=pool, block=1), frame)
    with pytest.raises(ValueError, match="exact="):
        run(metrics="regret")


def test_a_parameter_study_is_one_call_and_one_plot():
    matplotlib.use("agg")
    rates = [0.2, 0.6, 1.0]
    rules = [fq.Sarsa(lr, expected=expected) for expected in (False, True) for lr in rates]
    rules += [fq.AsyncQ(lr, 0.1) for lr in rates]
    frame = sweep(CLIFF, rules, episodes=100, replicates=50, rng=0, record=None, metrics="return")
    assert list(frame)[-4:] == ["method", "lr", "epsilon", "expected"]
    curves = {line.get_label(): line.get_xydata() for line in plot_errors(frame, "lr").lines}
    assert list(curves) == ["Sarsa, expected=False", "Sarsa, expected=True", "AsyncQ"]
    sarsa, expected, q = curves.values()
    assert sarsa[:, 0].tolist() == rates and (expected[:, 1] > q[:, 1]).all()
    assert expected[2, 1] == pytest.approx(-47, abs=5)  # as read from the book's figure 6.3


def test_each_model_has_a_panel():
    matplotlib.use("agg")
    models = {h: fq.problems.hard(1 - 1 / h) for h in (10, 9, 8, 7, 6)}
    frame = sweep(models, [fq.QLearning(), fq.SpeedyQ()], 50, replicates=3, rng=0)
    panels = plot_errors(frame).figure.axes
    assert [(ax.get_title(), len(ax.lines)) for ax in panels] == [(str(h), 2) for h in models]
    shown = frame.query("model == 6 and method == 'SpeedyQ'").groupby("samples").error.median()
    assert_array_equal(panels[-1].lines[1].get_ydata(), shown)


def test_a_store_does_only_what_is_missing(tmp_path, ran):
    run = partial(sweep, HARD, iterations=50, replicates=6, block=2, rng=0)
    rules = [fq.QLearning(), fq.SpeedyQ()]
    whole = run(rules)
    run(rules[1:], store=tmp_path)
    lost, damaged, _ = sorted(tmp_path.iterdir())
    lost.unlink(), damaged.write_bytes(damaged.read_bytes()[:-9])
    for missing in 5, 0:
        ran.clear()
        same(run(rules, store=tmp_path), whole)
        assert len(ran) == missing
    with pytest.raises(fq.CheckpointError, match="store="):
        fq.load(lost)
    with pytest.raises(ValueError, match="rng=0"):
        run(rules, rng=None, store=tmp_path)


KILLED = """
import os, sys
import fastql as fq
from fastql.experiments import sweep

def v(result, _):
    if os.path.exists(FLAG) and len(os.listdir(STORE)) == 2:
        os.remove(FLAG), os._exit(0)
    print("ran")
    return result.v[:, {"a": 0, "b": 1}["b"]] * ("a" in {"a", "b", "c"})

frame = sweep(fq.problems.hard(0.8), fq.SpeedyQ(), 50, replicates=5, block=1, rng=0, record=None,
              metrics={"v": v}, store=STORE, backend="cython")
print(frame.v.tolist())
"""


def test_a_killed_sweep_goes_on_in_another_process(tmp_path):
    (flag := tmp_path / "flag").touch()
    script = f"FLAG, STORE = {str(flag)!r}, {str(tmp_path / 'store')!r}\n{KILLED}"
    assert "[" not in python(script)
    whole = fq.learn(HARD, fq.SpeedyQ(), 50, replicates=5, rng=0).v[:, 1].tolist()
    assert python("# moved down a line\n" + script).split("\n")[:4] == ["ran"] * 3 + [str(whole)]


def late_rule(factor):
    @dataclass(frozen=True)
    class Late(fq.variants.Rule):
        def update(self, q, draw, t):
            return q + (factor if t > 20 else 1) / t

    return Late()


def test_a_store_never_gives_another_cells_shard(tmp_path, ran, monkeypatch):
    def shifted(by):
        return {"m": lambda result, _: result.v[:, 0] + by}

    def windy(slip):
        env = gymnasium.wrappers.TransformReward(gymnasium.make("Taxi-v4"), lambda r: r + slip)
        return {"models": fq.Environment(env), "algorithms": fq.AsyncQ(), "metrics": "return"}

    usual = {"models": HARD, "algorithms": fq.QLearning(), "iterations": 30, "rng": 0}
    changes = [
        {}, {"rng": 1}, {"iterations": 31}, {"record": None}, {"models": fq.problems.hard(0.81)},
        {"algorithms": fq.QLearning(0.5)}, {"metrics": shifted(0)}, {"metrics": shifted(1)},
        {"algorithms": late_rule(1)}, {"algorithms": late_rule(2)}, windy(0), windy(1),
        {"models": {"m": HARD}, "exact": {"m": np.zeros((4, 2))}},
    ]  # fmt: skip
    for count, change in enumerate(changes, 1):
        for _ in range(2):
            sweep(**usual | change, replicates=2, store=tmp_path)
            assert len(ran) == count, change
    monkeypatch.setattr("fastql.experiments.store.version", lambda _: "99")
    sweep(**usual, replicates=2, store=tmp_path)
    assert len(ran) == len(changes) + 1


@pytest.mark.parametrize("workers", [0, 2])
def test_a_failing_cell_loses_no_other(workers):
    rules = {"bad": fq.QLearning(lambda t: np.where(t < 40, 0.5, 7)), "good": fq.QLearning()}
    run = partial(sweep, {"hard": HARD}, iterations=50, replicates=4, block=2, rng=0)
    with (
        ThreadPoolExecutor(2) as pool,
        pytest.raises(ValueError, match="'bad' on model 'hard'") as e,
    ):
        run(rules, executor=pool if workers else None)
    same(e.value.frame.drop(columns="lr"), run({"good": fq.QLearning()}))


def test_ctrl_c_leaves_the_frame_so_far(ran):
    def impatient(result, _):
        if len(ran) == 3:
            raise KeyboardInterrupt
        return 0

    with pytest.raises(KeyboardInterrupt) as error:
        sweep(HARD, fq.QLearning(), 5, block=1, record=None, metrics={"m": impatient})
    assert error.value.frame.replicate.tolist() == [0, 1]


def test_a_model_is_sent_about_once_to_each_worker():
    class Counting(ProcessPoolExecutor):
        sent = 0

        def submit(self, job, *arguments):
            self.sent += any(isinstance(x, shards.Problem) for x in arguments)
            return super().submit(job, *arguments)

    run = partial(sweep, HARD, fq.QLearning(), 50, replicates=40, block=1, rng=0, backend="cython")
    with Counting(2, multiprocessing.get_context("fork")) as pool:
        same(run(executor=pool), run())
    assert 1 <= pool.sent <= 7


config = ModuleType("config")


def test_a_store_sees_the_constants_of_another_module(tmp_path):
    for config.shift in 1, 2:
        metrics = {"m": lambda *_: config.shift}
        frame = sweep(HARD, fq.QLearning(), 5, rng=0, metrics=metrics, store=tmp_path)
        assert (frame.m == config.shift).all()


def test_a_cell_that_fails_at_once_stops_no_other_from_being_stored(tmp_path):
    rules = {"bad": fq.QLearning(lambda t: np.where(t < 2, 0.5, 7)), "good": fq.QLearning()}
    with pytest.raises(ValueError, match="failed in algorithm 'bad'") as error:
        sweep(HARD, rules, 50, replicates=4, rng=0, store=tmp_path)
    assert set(error.value.frame.algorithm) == {"good"} and len(list(tmp_path.iterdir())) == 1


def test_unnamed_algorithms_have_short_legends():
    matplotlib.use("agg")
    frame = sweep(CLIFF, [fq.Sarsa(0.1), fq.Sarsa(0.5), fq.AsyncQ()], episodes=5, metrics="return")
    labels = [line.get_label() for line in plot_errors(frame).lines]
    assert labels == ["Sarsa, lr=0.1", "Sarsa, lr=0.5", "AsyncQ"]
