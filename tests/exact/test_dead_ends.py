"""With gamma = 1, a trap costs -inf only where it cannot be avoided."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastql as fq
from fastql.exact.graph import Graph

INF = np.inf
STATES, ACTIONS = ["home", "road", "ledge", "pit"], ["safe", "risky"]
Q = np.array([[-4.5, -INF], [-2.5, -INF], [-INF, -INF], [-INF, -INF]])


def outcomes(state, action):
    if state == "pit":
        yield 1, "pit", -1, False
    elif state == "ledge" or action == "risky":
        yield 0.7, state, 5, True
        yield 0.3, "pit" if state == "ledge" else "ledge", 0, False
    elif state == "home":
        yield from [(0.5, "road", -1, False), (0.5, "home", -1, False)]
    else:
        yield from [(0.4, "road", -1, True), (0.6, "road", -1, False)]


def step(state, action, rng):
    listed = list(outcomes(state, action))
    return listed[int(rng.random() > listed[0][0])][1:]


TABLE = fq.MDP.from_function(outcomes, "home", ACTIONS, 1, states=STATES)


def test_an_avoidable_trap(tmp_path):
    exact = fq.solve(TABLE, 1e-10)
    assert_allclose(exact.q, Q, atol=exact.error_bound)
    assert_allclose(fq.evaluate(TABLE, exact), exact.v)
    assert exact.act("home") == "safe" and TABLE.start_value(exact) == pytest.approx(-4.5)
    assert exact.to_frame().value.tolist()[2:] == [-INF, -INF]
    exact.save(tmp_path / "s")
    assert_array_equal(fq.load(tmp_path / "s").q, exact.q)


@settings(max_examples=150)
@given(seed=st.integers(0, 10**6))
def test_against_every_policy(seed):
    """Rewards have both signs. A policy's total is read off after 2**30 steps."""
    rng, n = np.random.default_rng(seed), 5
    P = rng.multinomial(rng.integers(1, 3, (n, 2)), np.ones(n + 1) / (n + 1)).astype(float)
    P[0] = np.eye(n + 1)[0]
    P /= P.sum(axis=2, keepdims=True)
    r = rng.choice([0, -1, -2.1, -3.3, 0.37], (n, 2))
    r[0] = -1
    s, a, t = (x.ravel() for x in np.indices(P.shape))
    model = fq.MDP.from_transitions(s, a, t % n, P.ravel(), r[s, a], t == n, gamma=1)
    policies = np.array(list(itertools.product([0, 1], repeat=n)))
    moves, value = P[np.arange(n), policies, :n], r[np.arange(n), policies][..., None]
    for _ in range(30):
        moves, value = moves @ moves, value + moves @ value
    best = value.max(axis=0).ravel()
    try:
        exact = fq.solve(model, 1e-9)
    except fq.SolveError as error:
        # A cycle that gains is refused even if some trap outweighs it.
        assert best.max() < -1e5 if "no policy terminates" in str(error) else best.max() > 1e5
    else:
        assert_allclose(exact.v, np.where(best < -1e5, -INF, best), atol=1e-8)
        assert_allclose(fq.evaluate(model, exact), exact.v, atol=1e-8)


@pytest.mark.parametrize(("back", "solves"), [(-3, True), (-2, False), (-1, False)])
def test_a_trap_with_gains_must_lose_on_average(back, solves):
    columns = [0, 0, 1, 2], [0, 1, 0, 0], [0, 1, 2, 1], 1, [-1, 0, 2, back], [1, 0, 0, 0]
    model = fq.MDP.from_transitions(*columns, gamma=1)
    if solves:
        assert fq.solve(model).v.tolist() == [-1, -INF, -INF]
    else:
        with pytest.raises(fq.SolveError, match="at no loss"):
            fq.solve(model)


def test_doom_spreads_along_a_walk_in_few_searches(monkeypatch):
    n, searches, search = 20_000, [], Graph.components
    i = np.arange(1, n - 1)
    parts = (i, 0, i - 1, 0.5, -1, 0), (i, 0, i + 1, 0.5, -1, 0), (0, 0, 0, 1, -1, [0])
    parts += ((n - 1, 0, 0, 1, -1, [1]),)
    columns = zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)
    model = fq.MDP.from_transitions(*map(np.concatenate, columns), gamma=1)
    monkeypatch.setattr(Graph, "components", lambda *given: searches.append(1) or search(*given))
    assert np.flatnonzero(fq.solve(model).v > -INF).tolist() == [n - 1]
    assert len(searches) < 10


@pytest.mark.parametrize(
    "goal",
    [{"iterations": 4000}, {"samples": 40_000}, {"tolerance": 0.5}, {"policy_tolerance": 0.5},
     {"tolerance": 0.5, "guarantee": "asymptotic"}],
)  # fmt: skip
def test_learning_a_table(goal):
    exact = fq.solve(TABLE)
    record = fq.Record(error=exact, policy_loss=True)
    result = fq.learn(TABLE, rng=0, replicates=2, record=record, **goal)
    assert_allclose(result.q, [Q, Q], atol=0.5)
    assert (result.history.error[:, -1] == result.error(exact)).all()
    assert not result.history.policy_loss[:, -1].any()
    if "iterations" not in goal:
        assert (result.lower <= Q).all() and (result.upper >= Q).all()
        assert (result.upper[:, 2:] == -INF).all() and (result.error_bound <= 0.5).all()


def test_one_sample_is_enough_to_know_a_tables_traps():
    for seed in range(20):
        assert_array_equal(fq.learn(TABLE, iterations=1, rng=seed).q == -INF, Q == -INF)


@pytest.mark.parametrize("goal", [{"iterations": 2000}, {"samples": 16_000}])
def test_learning_a_simulator(goal):
    simulator = fq.Simulator(step, states=STATES, actions=ACTIONS, gamma=1)
    assert_allclose(fq.learn(simulator, rng=0, **goal).q, Q, atol=0.4)


def test_certifying_and_other_algorithms():
    assert fq.certify(TABLE, Q, 10_000, rng=0) < 0.5
    assert fq.certify(TABLE, np.maximum(Q, -99), 10_000, rng=0) == INF
    with pytest.raises(fq.SolveError, match=r"'ledge'|'pit'.*ModelBased"):
        fq.learn(TABLE, fq.QLearning(), 10)
