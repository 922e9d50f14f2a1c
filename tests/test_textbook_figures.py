"""The examples that redraw figures of Sutton and Barto (2018), against the book's numbers."""

import runpy
from functools import cache
from pathlib import Path

import gymnasium as gym
import matplotlib
import numpy as np
import pytest
from gymnasium.envs.toy_text.blackjack import deck

import fastql as fq

pytestmark = pytest.mark.once


@pytest.fixture
def example(tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(Path(__file__).parent.parent / f"examples/{name}.py"))


def test_cliff_walking(example):
    made = example("cliff_walking")
    cliff, results = made["cliff"], made["results"]
    for name, earned in {"SARSA": -25, "Q-learning": -50}.items():  # as read from the figure
        assert results[name].history.returns[:, -100:].mean() == pytest.approx(earned, abs=3)
    greedy = {k: np.median(cliff.start_value(fq.evaluate(cliff, r))) for k, r in results.items()}
    assert greedy == pytest.approx({"SARSA": -17, "Q-learning": -13})
    assert Path("cliff_walking.png").exists()


def test_maximisation_bias(example):
    single, double = example("maximisation_bias")["left"].values()
    noise = 4 * np.sqrt(0.25 / 10_000)
    assert abs(single[0] - 0.5) < noise and single.max() > 0.9 and 0.1 < single[-1] < 0.15
    assert double.max() < 0.5 + noise and 0.05 - noise < double[-1] < 0.09


def test_dyna_maze(example):
    steps = example("dyna_maze")["steps"]
    needed = {n: (curve < 25).argmax() + 1 for n, curve in steps.items()}
    assert 20 <= needed[0] <= 30 and needed[5] in (4, 5, 6) and needed[50] == 3
    assert all(14 < curve[-10:].mean() < 19 for curve in steps.values())  # the shortest way is 14


def test_random_walk(example):
    made = example("random_walk")
    assert made["exact"].ravel() == pytest.approx(np.arange(-9, 10) / 10)
    least = {trace: min(curve) for trace, curve in made["errors"].items()}
    assert min(least, key=least.get) == 0.8 and least[0.8] == pytest.approx(0.265, abs=0.015)
    assert least[0] == pytest.approx(0.35, abs=0.015)


def exact_blackjack(policy):
    """The mean return of a policy, by recursion over the infinite deck."""

    def draw(total, ace, card):
        hard = total - 10 * ace + card
        usable = (ace or card == 1) and hard <= 11
        return hard + 10 * usable, int(usable)

    @cache
    def stick(own, total, ace):
        if total >= 17:
            return 1 if total > 21 else np.sign(own - total)
        return np.mean([stick(own, *draw(total, ace, card)) for card in deck])

    @cache
    def play(total, ace, shown):
        if total > 21:
            return -1
        if policy((total, shown, ace)):
            return np.mean([play(*draw(total, ace, card), shown) for card in deck])
        return stick(total, *draw(0, 0, shown))

    # Gymnasium also lets a natural beat a dealer's drawn 21, which would add about 0.003.
    return np.mean([play(*draw(*draw(0, 0, a), b), c) for a in deck for b in deck for c in deck])


def test_blackjack():
    """With fewer hands than the example, and valued exactly, since playing is slow."""
    model = fq.Environment(gym.make("Blackjack-v1"), gamma=1)
    result = fq.learn(model, fq.AsyncQ(fq.Linear()), episodes=100_000, rng=0)
    assert exact_blackjack(result.act) + 0.003 > -0.05


def test_cartpole(example, capsys):
    example("cartpole")
    assert float(capsys.readouterr().out) >= 195
