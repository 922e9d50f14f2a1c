"""The standard problems, against their known answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from zoo import car_rental

import fastql as fq


def test_the_gambler_plays_boldly():
    """Bold play is optimal (Dubins and Savage 1965), and here wins p, p^2 and p + p (1 - p)."""
    exact = fq.solve(fq.problems.gambler())
    assert_allclose(exact.v[[50, 25, 75]], [0.4, 0.16, 0.64])
    assert exact.act(50) == 50
    odds = 0.45 / 0.55  # with the odds in favour, stakes of 1 are best: the gambler's ruin
    assert fq.solve(fq.problems.gambler(20, 0.55)).v[5] == pytest.approx(
        (1 - odds**5) / (1 - odds**20)
    )


def test_the_car_rental():
    """Figure 4.2 of Sutton and Barto (2018) has five policies, and values from 420 up."""
    model = fq.problems.car_rental()
    exact = fq.solve(model)
    assert_allclose(exact.q, fq.solve(car_rental()).q, atol=1e-6)
    assert round(exact.v.min(), -1) == 420 and (exact.act((20, 0)), exact.act((0, 20))) == (5, -4)
    assert len(list(fq.iterates(model, "policy_iteration", policy0=lambda state: 0))) == 5


def test_the_windy_gridworld_takes_fifteen_steps():
    model = fq.problems.windy_gridworld()
    assert model.start_value(fq.solve(model)) == -15


def test_river_swim():
    """Swimming right always is optimal, and detailed balance gives its time at the far bank."""
    weights = np.cumprod([1, 0.6 / 0.05, 7, 7, 7, 0.35 / 0.4])
    exact = fq.solve(fq.problems.river_swim(average=True))
    assert exact.policy.all() and exact.gain[0] == pytest.approx(weights[-1] / weights.sum())


def test_deep_sea():
    model = fq.problems.deep_sea(12)
    assert model.start_value(fq.solve(model)) == pytest.approx(0.99)
    at_random = model.start_value(fq.evaluate(model, np.full(model.shape, 0.5)))
    assert at_random == pytest.approx(2.0**-12 - 0.005)


def test_a_map_in_text():
    drawn = fq.problems.gridworld("""
        S.#.
        ..#.
        ...G
    """, gamma=1)  # fmt: skip
    sized = fq.problems.gridworld(3, 4, 1, walls=[(0, 2), (1, 2)])
    assert_array_equal(fq.solve(drawn).q, fq.solve(sized).q)
    assert_array_equal(drawn.start, sized.start)
    assert fq.solve(drawn).act((0, 3)) == "down"
    for text, message in [
        (["S.", "G"], "cells"),
        (["SxG"], r"map\[0, 1\] is x"),
        ("S.", "no goal"),
    ]:
        with pytest.raises(ValueError, match=message):
            fq.problems.gridworld(text)
