"""Answers are matched to models by label, and labels are accepted in their usual forms."""

import pickle

import gymnasium as gym
import matplotlib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastql as fq

STATES, ACTIONS = [(0, "low"), (0, "high"), (1, "low"), (1, "high")], ["work", "rest", "play"]
RANDOM = np.random.default_rng(0)
P, R = RANDOM.dirichlet(np.ones(4), (4, 3)), RANDOM.random((4, 3))
S, A = [2, 0, 3, 1], [1, 2, 0]


def twins(**criterion):
    """One model, in two orders."""
    options = {"start": STATES[0], **(criterion or {"gamma": 0.8})}
    states, actions = [STATES[s] for s in S], [ACTIONS[a] for a in A]
    return (
        fq.MDP(P, R, states=STATES, actions=ACTIONS, **options),
        fq.MDP(P[S][:, A][:, :, S], R[S][:, A], states=states, actions=actions, **options),
    )


@pytest.mark.parametrize("criterion", [{}, {"horizon": 3}, {"average": True}])
def test_an_answer_serves_a_model_in_another_order(criterion):
    model, other = twins(**criterion)
    own, foreign = fq.solve(model), fq.solve(other)
    assert_allclose(fq.evaluate(model, foreign), fq.evaluate(model, own))
    assert model.start_value(foreign) == pytest.approx(model.start_value(own))
    played = [fq.simulate(model, answer, steps=99, rng=0).mean for answer in (own, foreign)]
    assert played[0] == played[1]
    result = fq.learn(model, iterations=50, record=foreign, replicates=2, rng=0)
    assert_allclose(result.error(foreign), result.error(own), atol=1e-7)
    assert_allclose(result.history.error[:, -1], result.error(own), atol=1e-7)
    assert_allclose(fq.evaluate(other, result), fq.evaluate(model, result)[..., S])
    frames = [
        fq.experiments.sweep(
            {"m": model}, {"a": fq.ModelBased()}, 4, rng=0, exact={"m": x}, metrics="policy_loss"
        )
        for x in (own, foreign)
    ]
    pd.testing.assert_frame_equal(*frames, atol=1e-7)


def test_starts_certificates_and_pictures_go_by_label():
    matplotlib.use("agg")
    model, other = twins()
    own, foreign = fq.solve(model), fq.solve(other)
    table = fq.QTable(states=STATES, actions=ACTIONS, q0=foreign)
    assert_allclose(table.q, own.q)
    assert_allclose(fq.evaluate(other, table), foreign.v)
    assert_allclose(fq.Learner(model, q0=foreign).result().q, own.q)
    assert_allclose(next(fq.iterates(model, "value_iteration", v0=foreign)).v, own.v)
    assert_allclose(*(fq.certify(model, x, 50, rng=0) for x in (own, foreign)))
    axes = [fq.experiments.plot_grid(model, x) for x in (own, foreign)]
    assert_allclose(*(ax.images[0].get_array() for ax in axes))
    assert [t.get_text() for t in axes[1].texts] == [own.act(state) for state in STATES]


def test_a_fit_serves_the_model_that_made_its_log():
    def outcomes(state, action):
        yield 1, "s", action == "work"

    model = fq.MDP.from_function(outcomes, "s", ["work", "rest"], 0.9, states=["unseen", "s"])
    log = fq.simulate(model, np.full((2, 2), 0.5), steps=200, rng=0).to_frame()
    columns = log.state, log.action, log.reward, log.next_state, log.terminated, 0.9
    assert fq.fit(*columns).evaluate(fq.solve(model)).low > 5
    with pytest.raises(ValueError, match="nothing for the state 'unseen'"):
        fq.evaluate(model, fq.fit(*columns))
    assert_allclose(fq.evaluate(model, fq.fit(*columns, states=["s", "unseen"]))[1], 10)


def test_numbers_in_a_log_match_labels_that_are_numbers():
    model = fq.MDP.from_transitions(0, [0, 1], 0, 1, [0, 1], True, actions=[1, 0])
    assert fq.evaluate(model, fq.fit(0, [0, 1] * 50, [0, 1] * 50, -1, True))[0] == 1


def test_a_numbered_answer_does_not_serve_other_labels():
    model, numbered = twins()[0], fq.solve(fq.MDP(P, R, 0.8))
    with pytest.raises(ValueError, match=r"nothing for the state .* pass its array"):
        fq.evaluate(model, numbered)
    assert_allclose(fq.evaluate(model, numbered.policy), fq.solve(model).v)


@pytest.mark.parametrize("actions", [[1, 2, 3], [2, 0, 1], ACTIONS], ids=str)
def test_what_is_learned_on_a_tables_environment_serves_the_table(actions, tmp_path):
    model = fq.MDP(P, R, 0.8, states=[3, 1, 0, 2], actions=actions)
    live = fq.Environment(gym.wrappers.TimeLimit(model.to_gymnasium(), 20), 0.8)
    result = fq.learn(live, iterations=500, rng=0)
    result.save(tmp_path / "result")
    for answer in result, fq.load(tmp_path / "result"), pickle.loads(pickle.dumps(result)):
        assert_array_equal(fq.evaluate(model, answer), fq.evaluate(model, result.policy))
        assert [answer.act(observation) for observation in range(4)] == result.policy.tolist()
    best = fq.solve(model)
    played = [fq.simulate(live, policy, 3, rng=0).mean for policy in (best, best.policy)]
    assert played[0] == played[1]


def test_an_unknown_action_is_named():
    other = fq.MDP(P, R, states=STATES, actions=["a", "b", "c"])
    with pytest.raises(ValueError, match=r"takes the action '[abc]', which is not one of"):
        fq.evaluate(twins()[0], fq.solve(other))


def test_a_series_is_a_policy():
    model = twins()[0]
    best = fq.solve(model)
    frame = best.to_frame()
    for series in frame.action, frame.set_index("state").action[::-1]:
        assert_allclose(fq.evaluate(model, series), best.v)


@pytest.mark.parametrize("form", [dict, lambda given: given.get])
def test_available_by_label(form):
    labels = {"states": ["a", "b"], "actions": ["x", "y"]}
    labels["available"] = form({"b": ["y"], "a": ["y", "x"]})
    assert_array_equal(fq.Simulator(print, **labels).available, [[1, 1], [0, 1]])
    assert_array_equal(fq.QTable(**labels).q, [[0, 0], [-np.inf, 0]])


def test_a_short_log_with_long_ids_has_few_rows():
    assert fq.fit([10**6, 10**6 + 5], 0, 1, [10**6 + 5, 10**6], gamma=0.9).q.shape == (2, 1)


def test_labels_that_cannot_be_meant():
    with pytest.raises(ValueError, match="no next_state, such as 'y', is ever a state"):
        fq.fit(["a", "b"], 0, 1, ["y", "x"], False, gamma=0.9)
    ids = 2**60 + np.arange(2)
    with pytest.raises(ValueError, match="next_state holds ids as floats"):
        fq.fit(ids, 0, 1, ids.astype(float), gamma=0.9)
    with pytest.raises(ValueError, match="a tuple and not a list"):
        fq.solve(twins()[0]).act([0, "low"])
    with pytest.warns(UserWarning, match="'drvie' yields no outcome"):
        fq.MDP.from_function(lambda s, a: [(1, s, 0)] * (a == "wait"), 0, ["wait", "drvie"])


def test_a_series_of_values_goes_by_its_labels():
    given = pd.Series({"b": 0.75, "a": 0.25})
    model = fq.MDP(
        np.full((2, 3, 2), 0.5), R[:2], horizon=1, terminal=given, start=given, states=["a", "b"]
    )
    assert_array_equal([model.start, model.terminal], [[0.25, 0.75]] * 2)


def test_a_frame_s_actions_are_labels_even_if_they_are_numbers():
    rental = fq.problems.car_rental(cars=4, moves=2)
    best = fq.solve(rental)
    assert_allclose(fq.evaluate(rental, best.to_frame().action), best.v)
