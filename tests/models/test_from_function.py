"""`MDP.from_function`."""

import itertools

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastql as fq

GRID = fq.Grid(stock=6, coming=3)


def shop(state, order):
    stock, coming = state
    if stock + coming + order <= 5:
        for demand in range(4):
            sold = min(stock, demand)
            yield 0.25, (min(stock - sold + coming, 5), order), 2.0 * sold - order, demand == 3
    yield 0.0, (99, 99), 0.0, False
    if stock + coming > 5 and order == 0:
        yield 1.0, (5, 0), -1.0, False


def same_table(one, other):
    assert one.names == other.names
    for name in ("start", "target", "p", "mean_reward", "reward"):
        assert_array_equal(getattr(one.outcomes, name), getattr(other.outcomes, name))


@pytest.mark.parametrize("function", [shop, numba.njit(shop)], ids=["plain", "njit"])
@pytest.mark.parametrize("actions", [3, lambda state: [2, 0, 1]], ids=["count", "function"])
def test_it_is_the_table_of_its_outcomes(function, actions, eager_threads):
    listed = [
        (s, a, t, p, r, end) for s in GRID for a in range(3) for p, t, r, end in shop(s, a) if p
    ]
    table = fq.MDP.from_transitions(*map(list, zip(*listed, strict=True)), states=GRID)
    same_table(fq.MDP.from_function(function, actions=actions, states=GRID), table)


def test_exploring_finds_just_what_can_be_reached():
    whole = fq.MDP.from_function(shop, (0, 0), 3, 0.9, states=GRID)
    found = fq.MDP.from_function(shop, start=(0, 0), actions=[0, 1, 2], gamma=0.9)
    assert list(found.states) == [state for state in GRID if sum(state) <= 5]
    assert_allclose(
        fq.solve(found).v, fq.solve(whole).v[[*map(GRID.index, found.states)]], atol=2e-8
    )
    both = fq.MDP.from_function(shop, {(0, 0): 0.5, (5, 2): 0.5}, 3)
    assert both.start[both.states.index((5, 2))] == 0.5


def test_any_hashable_states_and_actions_by_state():
    def pick(left, item):
        return [(1, left - {item}, item * len(left), len(left) == 1)]

    exact = fq.solve(fq.MDP.from_function(pick, frozenset([1, 5, 3]), lambda left: left, gamma=1))
    assert exact.act(frozenset([1, 3, 5])) == 5 and exact.v.max() == 5 * 3 + 3 * 2 + 1


@given(seed=st.integers(0, 999), size=st.integers(1, 60), kinds=st.sampled_from([1, 2, 3, 60]))
def test_many_rewards_for_one_next_state_keep_their_moments(seed, size, kinds):
    rng = np.random.default_rng(seed)
    p, reward = rng.dirichlet(np.ones(size) / 3), rng.choice(rng.normal(5, 3, kinds), size)
    table = fq.MDP.from_function(
        lambda s, a: zip(p, [0] * size, reward, strict=True), 0, 1
    ).outcomes
    kept = table.each_reward()
    for power in (1, 2, 3):
        assert table.p @ kept**power == pytest.approx(p @ reward**power)
    assert reward.min() - 1e-9 <= kept.min() and kept.max() <= reward.max() + 1e-9
    assert set(kept) == set(reward) if size <= 16 or kinds <= 2 else len(kept) <= 2


def gives(*outcomes, compiles=False, **options):
    function = (numba.njit if compiles else lambda f: f)(lambda state, action: outcomes)
    return lambda: fq.MDP.from_function(function, **{"start": 7, "actions": [4]} | options)


@pytest.mark.parametrize(
    ("call", "message"),
    [(gives((0.5, 7, 0)), r"P\[7, 4\] sums to 0.5"), (gives(), "state 7 has no available action"),
     (gives((1, 7)), r"outcomes\(7, 4\) gave \(1, 7\): each outcome must be"),
     (gives(1, 7, 0), r"gave 1: each outcome"), (gives(("a", 1, 0)), "the probability must be"),
     (gives((1, 7, np.nan)), "the reward is nan"), (gives((1, [7], 0)), "unhashable"),
     (gives((-1, 7, 0), (2, 7, 0)), "probability is -1"), (gives((1, 7, 0, "no")), "terminated"),
     (gives((1, 8, 0), states=[7]), "the next state is 8"),
     (gives((1, 8, 0), states=[7], compiles=True), r"outcomes\(7, 4\) gave .* next state is 8"),
     (gives((0.5, 7, 0), states=[7], compiles=True), r"P\[7, 4\] sums to 0.5"),
     (lambda: fq.MDP.from_function(lambda s, a: [(1, s + 1, 0)], 0, 1, max_states=500),
      "more than 500 states .* max_states"),
     (lambda: fq.MDP.from_function(lambda s, a: itertools.repeat((0, 0, 0)), 0, 1), "its tail")],
)  # fmt: skip
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_exception_says_where_it_happened():
    with pytest.raises(ZeroDivisionError) as caught:
        fq.MDP.from_function(lambda s, a: [(1, s - 1, 1 / s)], 2, ["on"])
    assert caught.value.__notes__ == ["This was in outcomes(0, 'on')."]


def test_max_states_is_the_most_that_are_accepted():
    def ring(state, action):
        yield 1, (state + 1) % 50, 0

    assert fq.MDP.from_function(ring, 0, 1, max_states=50).n_states == 50
    with pytest.raises(ValueError, match="more than 49 states"):
        fq.MDP.from_function(ring, 0, 1, max_states=49)
