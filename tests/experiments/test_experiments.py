"""Sweeps, fits, plots and the command line."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal
from simulated import simulator, table

import fastql as fq
from fastql import experiments
from fastql.cli import main

pytestmark = pytest.mark.once

MODELS = {h: fq.problems.hard(1 - 1 / h) for h in (5, 10)}
ALGORITHMS = {"q": fq.QLearning(), "speedy": fq.SpeedyQ()}
sweep = partial(experiments.sweep, MODELS, ALGORITHMS, 200, replicates=10, rng=0, record=[20])


def test_a_sweep_is_learn_in_a_tidy_frame():
    frame = sweep(metrics={"v": lambda result, exact: result.v[:, 1]})
    assert list(frame) == [
        "model",
        "horizon",
        "algorithm",
        "replicate",
        "iterations",
        "samples",
        "error",
        "v",
        "method",
    ]
    assert len(frame) == 80 and (frame.horizon == frame.model).all()
    cell = frame.query("model == 10 and algorithm == 'speedy' and samples == 100")
    result = fq.learn(MODELS[10], fq.SpeedyQ(), 20, replicates=10, rng=0)
    assert_array_equal(cell.error, result.error(fq.solve(MODELS[10])))
    assert_array_equal(cell.v, result.v[:, 1])


def test_shards_do_not_show():
    with ThreadPoolExecutor(2) as pool:
        pd.testing.assert_frame_equal(sweep(executor=pool, block=3), sweep(), check_exact=True)


def test_lists_and_simulators():
    model = simulator("plain")
    with pytest.raises(ValueError, match="exact="):
        experiments.sweep({"s": model}, fq.QLearning(), 5)
    frame = experiments.sweep(
        {"s": model}, [fq.SpeedyQ()] * 2, 5, replicates=1, exact={"s": fq.solve(table()).q}
    )
    assert set(frame.algorithm) == {"SpeedyQ() #0", "SpeedyQ() #1"}


def test_a_dask_cluster_that_loses_a_worker(tmp_path):
    from distributed import Client, LocalCluster

    home, marker = os.getpid(), tmp_path / "killed"

    def fatal(result, exact):
        if os.getpid() != home and len(result.q) == 1:
            try:
                marker.touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
            except FileExistsError:
                pass
        return result.v[:, 1]

    options = {"metrics": {"v": fatal}, "block": 3, "backend": "cython"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
                     scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        Client(cluster) as client,
    ):  # fmt: skip
        remote = sweep(executor=client, **options)
    assert marker.exists()
    pd.testing.assert_frame_equal(remote, sweep(**options), check_exact=True)


def synthetic(seed, replicates=200):
    """The mean squared error is exactly H^3 / T."""
    index = pd.MultiIndex.from_product([[10, 20, 40], range(replicates), [100, 1000, 10_000]])
    frame = index.to_frame(False, ["horizon", "replicate", "iterations"])
    noise = abs(np.random.default_rng(seed).normal(size=len(frame)))
    error = noise * np.sqrt(frame.horizon**3 / frame.iterations)
    return frame.assign(
        model=frame.horizon, algorithm="a", samples=5 * frame.iterations, error=error
    )


def test_intervals_cover_the_true_exponent():
    fits = pd.concat(experiments.fit_exponent(synthetic(seed), resamples=300) for seed in range(60))
    assert ((fits.low < 3) & (fits.high > 3)).mean() > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 60)
    assert abs(fits.exponent.mean() - 3) < 4 * fits.exponent.sem()
    assert (fits.high - fits.low).mean() < 6 * fits.exponent.std()
    over_time = experiments.fit_exponent(synthetic(0), "iterations", confidence=0.999)
    assert len(over_time) == 3 and ((over_time.low < -1) & (over_time.high > -1)).all()


def test_intervals_cover_when_models_differ_too():
    """Each horizon has four models, whose errors differ by far more than their replicates do."""

    def study(seed):
        sizes = np.random.default_rng(seed).lognormal(0, 0.2, (4, 41))
        frames = [synthetic([seed, k], 20) for k in range(4)]
        return pd.concat(
            f.assign(model=4 * f.horizon + k, error=f.error * sizes[k, f.horizon])
            for k, f in enumerate(frames)
        )

    fits = pd.concat(experiments.fit_exponent(study(seed), resamples=300) for seed in range(100))
    assert ((fits.low < 3) & (fits.high > 3)).mean() > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 100)
    assert (fits.high - fits.low).mean() < 6 * fits.exponent.std()


def test_iterations_to_reach():
    errors = {"settles": [0.05, 0.2, 0.1, 0.01], "never": [1, 1, 0.01, 1]}
    frame = pd.DataFrame(errors, index=pd.Index([1, 2, 3, 4], name="iterations")).reset_index()
    frame = frame.melt("iterations", var_name="algorithm", value_name="error")
    found = experiments.iterations_to_reach(
        frame.assign(model="m", samples=5 * frame.iterations), 0.1
    )
    assert_array_equal(found, [[3, 15], [np.nan, np.nan]])


def test_plots_show_the_data():
    frame = synthetic(0)
    ax = experiments.plot_errors(frame, ax=Figure().add_subplot())
    medians = frame.query("model == 10").groupby("samples").error.median()
    assert_array_equal(ax.lines[0].get_ydata(), medians)
    ax = experiments.plot_scaling(frame, references=["Wainwright 2019"], ax=Figure().add_subplot())
    assert np.diff(np.log2(ax.lines[1].get_ydata())) == pytest.approx(5)


def test_reproduce(tmp_path, capsys):
    main(["reproduce", "--quick", "--out", str(tmp_path / "new")])
    claims = pd.read_csv(tmp_path / "new/exponents.csv", index_col="claim")
    for claim, predicted in [
        ("1. Q-learning, rescaled rate: power of H", 4),
        ("1. Q-learning, constant rate: power of H", 4),
        ("1. Q-learning, rescaled rate: power of T", -1),
        ("2. state 2, one action (TD): power of H", 3),
        ("3. model-based: power of H", 3),
        ("3. variance-reduced: power of H", 3),
        ("5. one trajectory: power of H", 4),
        ("5. one trajectory: power of mu_min", -1),
    ]:
        assert claims.measured[claim] == pytest.approx(predicted, abs=0.2)
    assert len(list(tmp_path.glob("new/*.png"))) == 6 and "agrees" in capsys.readouterr().out


def test_demo(capsys):
    main(["demo"])
    errors = [float(line.split()[-2]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert len(errors) == 3 and max(errors) < 0.05


def test_the_policys_loss_as_a_metric():
    model = fq.problems.garnet(20, 3, 4, 0.9, rng=0)
    frame = experiments.sweep(
        model, fq.QLearning(), 300, replicates=4, rng=0, metrics=["policy_loss"]
    )
    result = fq.learn(model, iterations=300, replicates=4, rng=0)
    loss = (fq.solve(model).v - fq.evaluate(model, result)).max(axis=1)
    np.testing.assert_allclose(frame[frame.iterations == 300].policy_loss, loss, atol=1e-7)
    assert experiments.iterations_to_reach(frame, 0.5, y="policy_loss").iterations.item() < 300
    assert np.isnan(experiments.iterations_to_reach(frame, 0.01).iterations.item())
    ax = experiments.plot_errors(frame, y="policy_loss", ax=Figure().add_subplot())
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(np.median(loss), abs=1e-7)
    with pytest.raises(ValueError, match="no column 'regret'"):
        experiments.plot_errors(frame, y="regret")


@pytest.mark.parametrize("named", [False, True])
def test_plot_grid(named):
    model = fq.problems.gridworld(*(["S..\n.#.\n..G"] if named else [3]), walls=[(1, 1)])
    exact = fq.solve(model)
    ax = experiments.plot_grid(model, exact, ax=Figure().add_subplot())
    np.testing.assert_array_equal(
        ax.images[0].get_array().filled(9).ravel(),
        exact.v + 9 * np.isin(range(9), [4, 4 + 4 * named]),
    )
    (arrows,) = ax.collections
    moves = {
        (y, x): (np.sign(v), np.sign(u))
        for x, y, u, v in zip(arrows.X, arrows.Y, arrows.U, arrows.V, strict=True)
    }
    assert len(moves) == 7 and moves[0, 2] == (1, 0) and moves[2, 0] == (0, 1)


def test_plot_grid_writes_actions_that_are_no_moves():
    model = fq.problems.car_rental(5, 2)
    ax = experiments.plot_grid(model, exact := fq.solve(model), ax=Figure().add_subplot())
    assert [text.get_text() for text in ax.texts] == [str(exact.act(s)) for s in model.states]
    with pytest.raises(ValueError, match="give shape="):
        experiments.plot_grid(forest := fq.problems.forest(), fq.solve(forest))
