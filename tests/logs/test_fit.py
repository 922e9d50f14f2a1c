"""`fit`: policies from logs, and honest values for them."""

import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from zoo import ragged

import fastql as fq


def play(model, policy, episodes, seed, longest=50):
    """A log of whole episodes, one after another, some of which may have been cut short."""
    rng, rows = np.random.default_rng(seed), model.outcomes
    cuts, reward = np.append(0, rows.p.cumsum()), rows.each_reward()
    state, episode, lines = (
        rng.choice(model.n_states, episodes, p=model.start),
        np.arange(episodes),
        [],
    )
    for _ in range(longest):
        action = (policy.cumsum(axis=1)[state, :-1] < rng.random((len(state), 1))).sum(axis=1)
        first = rows.start[state * model.n_actions + action]
        j = cuts.searchsorted(cuts[first] + rng.uniform(1e-9, 1 - 1e-9, len(state))) - 1
        lines.append((state, action, reward[j], rows.target[j], rows.target[j] < 0, episode))
        state, episode = rows.target[j][rows.target[j] >= 0], episode[rows.target[j] >= 0]
    names = "state", "action", "reward", "next_state", "terminated", "episode"
    log = pd.DataFrame(dict(zip(names, map(np.concatenate, zip(*lines, strict=True)), strict=True)))
    return log.sort_values("episode", kind="stable", ignore_index=True)


def uniform(model):
    return model.available / model.available.sum(axis=1, keepdims=True)


def fitted(log, model, **options):
    sizes = {"n_states": model.n_states, "n_actions": model.n_actions}
    return fq.fit(**log, gamma=model.gamma, **sizes | options)


RANDOM = ragged(12, 3, 4, 1, varying=True, ends=True, start=np.full(12, 1 / 12))
LOG = play(RANDOM, uniform(RANDOM), 300, 0)
ARMS = fq.MDP.from_transitions(0, np.arange(80) // 2, 0, 0.5, np.arange(80) % 2, True, 1, start=0)
LAKE = fq.MDP.from_gymnasium(gym.make("FrozenLake-v1"), 1)


@pytest.mark.parametrize("model", [RANDOM, LAKE], ids=["discounted", "total"])
def test_a_long_log_gives_the_optimum(model):
    found, exact = fitted(play(model, uniform(model), 60_000, 0), model), fq.solve(model)
    earned = model.start_value(fq.evaluate(model, found))
    assert earned == pytest.approx(model.start_value(exact), abs=0.01)
    assert found.value.low <= earned <= found.value.high < found.value.low + 0.3
    tried = found.visits > 0
    assert_allclose(found.q[tried], exact.q[tried], atol=0.15)
    assert (found.lower <= exact.q + 1e-9).all() and (exact.q <= found.upper).all()
    if model is RANDOM:
        assert (found.upper - found.lower).max() < 1.5


def test_a_deterministic_log_is_taken_at_its_word():
    cliff = fq.MDP.from_gymnasium(gym.make("CliffWalking-v1"), 1)
    behavior = 0.8 * np.eye(4)[fq.solve(cliff).policy] + 0.05
    assert_allclose(fitted(play(cliff, behavior, 30, 0), cliff).value, -13)


@pytest.mark.parametrize(
    ("model", "episodes"), [(ARMS, 400), (RANDOM, 60), (LAKE, 3000)], ids=["arms", "random", "lake"]
)
@pytest.mark.once
def test_intervals_cover_what_policies_earn(model, episodes):
    """At a true rate of 95%, more than 6 misses in 40 has a chance of 0.3%."""
    behavior, errors, missed = uniform(model), [], np.zeros(2)
    for seed in range(40):
        found = fitted(play(model, behavior, episodes, seed), model)
        for i, policy in enumerate([found.policy, behavior]):
            value, truth = found.evaluate(policy), model.start_value(fq.evaluate(model, policy))
            missed[i] += not value.low <= truth <= value.high
        errors.append(found.value.estimate - model.start_value(fq.evaluate(model, found)))
    assert missed.max() <= 6
    # The best of 40 equal arms looks 0.3 too good, which is nine standard errors of this mean.
    assert abs(np.mean(errors)) < 4 * np.std(errors) / np.sqrt(40)


def test_the_interval_of_a_given_policy_is_the_usual_one():
    reward = np.random.default_rng(0).normal(size=4000)
    value = fq.fit(0, np.arange(4000) % 2, reward, -1, True).evaluate([[0.5, 0.5]])
    assert value.estimate == pytest.approx(reward.mean())
    assert value.high - value.estimate == pytest.approx(1.96 * reward.std() / 4000**0.5, rel=0.01)


def test_a_lucky_action_does_not_beat_a_well_known_one():
    reward = np.append(np.arange(1000) % 10 < 8, [1, 1, 1])
    assert fq.fit(0, [0] * 1000 + [1, 2, 3], reward, -1, True).policy[0] == 0


@pytest.mark.parametrize("gamma", [0.5, 0.99, 1])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("gap", [9, -1], ids=["a state with no data", "a blank"])
def test_nothing_is_preferred_for_being_unseen(gamma, sign, gap):
    """Action 0 is never tried, action 1 leads off the log, and action 2 is known to the end."""
    lines = [(0, 1, sign, gap, False), (0, 2, sign, 1, False), (1, 1, sign * 0.5, -1, True)] * 3
    found = fq.fit(*np.array(lines).T, gamma, n_states=10, start=0)
    assert found.policy[:2].tolist() == [2, 1] and found.q[0, 0] == -np.inf
    assert found.visits[:2].tolist() == [[0, 3, 3], [0, 3, 0]]
    assert found.value.estimate == pytest.approx(sign * (1 + gamma / 2))
    off_the_log = found.evaluate(np.ones(10, int))
    assert off_the_log.high - off_the_log.low >= 1 * gamma


def test_every_kind_of_blank_and_of_column():
    expected, following = fitted(LOG, RANDOM), LOG.next_state.where(~LOG.terminated)
    for blank in (None, "", pd.NA, np.nan, 7):
        column = following.astype(object).where(~LOG.terminated, blank)
        assert_array_equal(fitted(LOG.assign(next_state=column), RANDOM).q, expected.q)
    for other in (
        LOG.assign(next_state=following).convert_dtypes(),
        LOG.astype(float).set_index(LOG.index[::-1]),
        LOG.assign(episode="case " + LOG.episode.astype(str)),
        {name: column.tolist() for name, column in LOG.items()},
    ):
        found = fitted(other, RANDOM)
        assert_array_equal(found.q, expected.q)
        assert found.value == expected.value


def test_first_states_are_found_in_any_order():
    whole = play(RANDOM, uniform(RANDOM), 300, 0, longest=500)
    counted = np.bincount(whole.groupby("episode").state.first(), minlength=12) / 300
    shuffled, unlabelled = whole.sample(frac=1, random_state=0), whole.drop(columns="episode")
    interleaved = whole.iloc[np.argsort(whole.groupby("episode").cumcount(), kind="stable")]
    for log in (whole, unlabelled, interleaved, shuffled, shuffled.drop(columns="episode")):
        found = fitted(log, RANDOM)
        assert_allclose(found.start, counted)
        assert_array_equal(found.policy, fitted(whole, RANDOM).policy)
    assert fitted(whole, RANDOM, start=3).start[3] == 1


def test_a_log_that_was_cut_short_does_not_shorten_episodes():
    """Half of the steps that go on have no next state. Dropping them would give a value of -3."""
    following = [0] * 4000 + [-1] * 6000
    found = fq.fit(0, 0, -1, following, np.arange(10_000) >= 8000)
    assert found.value.estimate == pytest.approx(-5, abs=0.1)


@pytest.mark.parametrize("reward", [1, -1, 0])
def test_a_loop_that_few_samples_make_endless(reward):
    lines = [(0, 0, -1, -1, True)] * 5 + [(0, 1, -1, 1, False), (1, 0, reward, 1, False)]
    found = fq.fit(*np.array(lines).T)
    assert np.isfinite(found.v).all() and found.policy[0] == 0


def test_an_absorbing_goal_needs_no_flag():
    grid = fq.problems.gridworld(3, gamma=1)
    found = fitted(play(grid, uniform(grid), 400, 0).drop(columns="terminated"), grid)
    assert found.value.low <= grid.start_value(fq.solve(grid)) <= found.value.high < -4


@settings(max_examples=150)
@given(
    lines=st.lists(
        st.tuples(st.integers(0, 3), st.integers(0, 2), st.integers(-2, 2), st.integers(-1, 4),
                  st.booleans()),
        min_size=1, max_size=15,
    ),
    gamma=st.sampled_from([0, 0.9, 1]),
)  # fmt: skip
def test_any_short_log(lines, gamma):
    try:
        found = fq.fit(*np.array(lines).T, gamma, start=0)
    except ValueError as error:
        going_on = [line[3] for line in lines if not line[4]]
        if "no episode" in str(error):
            assert gamma == 1 and len(going_on) == len(lines)
        else:
            assert set(going_on) == {-1} and "no next_state" in str(error)
        return
    seen = found.visits.any(axis=1)
    assert found.visits.sum() == len(lines) and np.isfinite(found.v).all()
    assert found.visits[seen, found.policy[seen]].all()
    for value in (found.value, found.evaluate(np.zeros(len(seen), int))):
        assert value.low <= value.estimate <= value.high
    assert (found.lower <= found.upper).all()


@pytest.mark.parametrize("scale", [2.0**-600, 2.0**600])
def test_units_do_not_matter(scale):
    plain, scaled = fitted(LOG, RANDOM), fitted(LOG.assign(reward=LOG.reward * scale), RANDOM)
    assert_array_equal(scaled.policy, plain.policy)
    assert_allclose(np.divide(scaled.value, scale), plain.value, atol=0.01)


def test_a_fit_pickles_and_keeps_no_hold_on_the_log():
    reward = LOG.reward.to_numpy().copy()
    found = fitted(dict(LOG) | {"reward": reward}, RANDOM)
    reward[:] = 0
    assert pickle.loads(pickle.dumps(found)).value == fitted(LOG, RANDOM).value


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [(([0, 1], 0, [1, np.nan], 0, True), {}, r"reward\[1\] is nan"),
     (([0, -1], 0, 1, 0, True), {}, r"state\[1\] is -1"),
     ((0, 0, 1, [0, -2], True), {}, r"next_state\[1\] is -2"),
     (([0, 1], [0, 1, 2], 1, 0, True), {}, "of one length"),
     (([], [], [], [], []), {}, "empty"),
     ((0, 0, 1, [0, -1]), {}, "say which with terminated="),
     ((0, 0, 1, [0, 0]), {}, "no episode in the log ends"),
     ((0, 0, [1, 2], -1, True), {"episode": ["a", None]}, r"episode\[1\] is blank"),
     ((0, 0, 1, 0, ["no"]), {}, "terminated must hold True or False"),
     ((5, 0, 1, 0, True), {"n_states": 3}, "from 0 to 2"),
     ((0, 0, 4, 0, True), {"reward_range": (0, 1)}, "outside reward_range")],
)  # fmt: skip
def test_refusals(columns, options, message):
    with pytest.raises(ValueError, match=message):
        fq.fit(*columns, **options)


@settings(max_examples=100)
@given(
    seed=st.integers(0, 999),
    n_states=st.integers(1, 6),
    longest=st.sampled_from([1, 4, 200]),
    labelled=st.booleans(),
)
def test_the_order_of_the_lines_does_not_matter(seed, n_states, longest, labelled):
    rng = np.random.default_rng(seed)
    model = ragged(n_states, 2, 3, seed, ends=True, start=rng.dirichlet(np.ones(n_states)))
    log = play(model, uniform(model), 30, seed, longest)
    log["reward"] = rng.integers(3, size=len(log)) / 10  # with ties, and sums that round
    counted = np.bincount(log.groupby("episode").state.first(), minlength=n_states) / 30
    all_end = log.terminated.sum() == 30
    log = log if labelled else log.drop(columns="episode")
    expected = fitted(log, model)
    for other in log[::-1], log.sample(frac=1, random_state=seed), log.sort_values("state"):
        found = fitted(other, model)
        assert_array_equal(found.q, expected.q)
        if found.start is None or expected.start is None:
            assert not (all_end and labelled)
            with pytest.raises(ValueError, match="pass start="):
                _ = (expected if found.start is not None else found).value
        else:
            assert found.value == expected.value
    if labelled or all_end:
        assert_allclose(expected.start, counted)


def test_a_log_with_its_newest_line_first():
    s = np.arange(3).repeat(2)
    following, p = np.minimum(s + [0, 1] * 3, 2), [0.96, 0.04] * 3
    model = fq.MDP.from_transitions(s, 0, following, p, 1, np.arange(6) == 5, 1, start=0)
    log = play(model, uniform(model), 1000, 0, longest=1000)[::-1]
    for lines in log, log.drop(columns="episode"):
        value = fitted(lines, model).value
        assert value.low < 75 < value.high < value.low + 6


def test_first_states_that_cannot_be_told_are_asked_for():
    model = ragged(6, 2, 3, 0, start=[0.7, 0.3, 0, 0, 0, 0])
    log = play(model, uniform(model), 2000, 0, longest=9)
    assert_array_equal(fitted(log[::-1], model).start, fitted(log, model).start)
    for lines in log.sample(frac=1, random_state=0), log.drop(columns="episode"):
        found = fitted(lines, model)
        with pytest.raises(ValueError, match="pass start="):
            found.evaluate(uniform(model))
        assert fitted(lines, model, start=1).value == fitted(log, model, start=1).value


def test_episodes_that_were_cut_short_do_not_hide_in_the_balance():
    """Every state is a first state, and begins more episodes than are cut short in it."""
    log = play(RANDOM, uniform(RANDOM), 3000, 0, longest=6).drop(columns="episode")
    assert fitted(log, RANDOM).start is None and fitted(log[::-1], RANDOM).start is None
    state = ([0] * 5 + [1]) * 100
    assert fq.fit(state, 0, 1, state, state, 0.9).start is None


def test_a_blank_is_no_evidence_of_order():
    lines = pd.DataFrame({"state": [2, 1, 0], "next_state": [1, 0, -1], "terminated": False})
    lines = lines.iloc[[2, 0, 1]].assign(action=0, reward=1, episode=0)
    assert fq.fit(**lines, gamma=0.9).start.tolist() == [0, 0, 1]


def test_a_policy_may_leave_out_states_with_no_data():
    found = fq.fit("a", ["x", "y"], [1, 2], ["a", "churned"], [False, True])
    assert found.evaluate({"a": "y"}).estimate == 2


def test_a_saved_fit_of_a_loop_evaluates_alike(tmp_path):
    found = fq.fit([0, 0, 1], [0, 1, 0], [1, 0, 0], 0, [0, 1, 1], start=0)
    found.save(tmp_path / "fit")
    policy = [[0.9, 0.1], [1, 0]]
    assert fq.load(tmp_path / "fit").evaluate(policy) == found.evaluate(policy)


def test_next_states_come_from_the_following_lines():
    log = play(RANDOM, uniform(RANDOM), 300, 0, longest=6)
    last = ~log.episode.duplicated(keep="last")
    expected = fitted(log.assign(next_state=log.next_state.mask(last)), RANDOM)
    interleaved = log.iloc[np.argsort(log.groupby("episode").cumcount(), kind="stable")]
    for lines in log.drop(columns="next_state"), interleaved.assign(next_state=None):
        found = fitted(lines, RANDOM)
        assert_array_equal(found.q, expected.q)
        assert found.value == expected.value
    lines = log.drop(columns="next_state")
    with pytest.raises(ValueError, match="give episode="):
        fitted(lines.drop(columns="episode"), RANDOM)
    with pytest.raises(ValueError, match="in the order of time"):
        fitted(lines[::-1], RANDOM)


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_a_goal_without_a_flag_is_not_guessed_at(gamma):
    state = np.tile([0, 1], 50)
    with pytest.raises(ValueError, match=r"2 is a next_state but never.*terminated=.*gamma"):
        fq.fit(state, 0, 50, state + 1, gamma=gamma)
    with pytest.raises(ValueError, match=r"no episode in the log ends.*terminated=.*gamma"):
        fq.fit(state, 0, 50, state + 1, False)


@pytest.mark.once
@pytest.mark.parametrize(
    ("draw", "mean", "lines", "limits"),
    [(lambda rng, n: rng.random(n) < 0.01, 0.01, 100, (0, 1)),
     (lambda rng, n: np.where(rng.random(n) < 0.002, -1000, 1), -1.002, 1000, (-1000, 1)),
     (lambda rng, n: rng.lognormal(0, 2, n), np.exp(2), 1000, None)],
    ids=["conversions", "catastrophes", "lognormal"],
)  # fmt: skip
def test_intervals_cover_rare_events_and_heavy_tails(draw, mean, lines, limits):
    """With a standard error of 1.5%, the usual interval's 60% and 83% would fail."""
    covered = []
    for rng in map(np.random.default_rng, range(300)):
        action = rng.integers(2, size=lines)
        found = fq.fit(0, action, draw(rng, lines), -1, True, reward_range=limits)
        value = found.value if len(covered) % 10 == 0 else found.evaluate([[0.5, 0.5]])
        covered.append(value.low <= mean <= value.high)
        assert value.low < value.high
    assert np.mean(covered) >= 0.9


def test_an_untried_action_is_as_good_as_those_tried_in_its_state():
    found = fq.fit(0, [0, 1] * 5, 1, 0, gamma=0.99, n_actions=3)
    assert found.evaluate([[0.45, 0.45, 0.1]]).estimate == pytest.approx(100)

    garnet = fq.problems.garnet(100, 4, 5, rng=1)
    model, errors = fq.MDP(garnet.P, garnet.r, 0.95, start=0), []
    skewed, best = np.random.default_rng(0).dirichlet(np.full(4, 0.3), 100), fq.solve(model)
    policy = 0.8 * np.eye(4)[best.policy] + 0.05
    for seed in range(10):
        log = play(model, skewed, 100, seed, longest=100)
        counts = np.zeros((100, 4, 100))
        np.add.at(counts, (log.state, log.action, log.next_state), 1)
        n = counts.sum(axis=2, keepdims=True)
        weights = (policy * (n[..., 0] > 0)) + 1e-300
        weights /= weights.sum(axis=1, keepdims=True)
        P = np.einsum("sa,sat->st", weights, counts / np.maximum(n, 1))
        plain = np.linalg.solve(np.eye(100) - 0.95 * P, (weights * model.r).sum(axis=1))[0]
        errors.append([fitted(log, model).evaluate(policy).estimate, plain])
    ours, plain = abs(np.array(errors) - fq.evaluate(model, policy)[0]).mean(axis=0)
    assert ours <= 1.1 * plain


def test_the_size_of_ids_changes_nothing():
    ids, actions = np.sort(np.random.default_rng(0).choice(60_000, 12, False)), np.array([3, 9, 20])
    following = np.where(LOG.terminated, -1, ids[LOG.next_state])
    log = LOG.assign(state=ids[LOG.state], action=actions[LOG.action], next_state=following)
    found, expected = fq.fit(**log, gamma=0.9), fitted(LOG, RANDOM)
    assert found._model.shape == (14, 4) and found.q.shape == (ids[-1] + 1, 21)
    assert_array_equal(found.policy[ids], actions[expected.policy])
    assert_allclose(found.value, expected.value, atol=0.01)
    assert_allclose(found.upper[ids][:, actions], expected.upper, rtol=0.5)


def test_a_frame_shows_how_much_data_there_is():
    frame = fq.fit([0, 0, 0, 1], [0, 1, 1, 0], [0, 1, 1, 0], -1, True, n_states=3).to_frame()
    assert frame.visits.tolist() == [3, 1, 0] and frame.action_visits.tolist() == [2, 1, 0]
    assert frame.gap[0] == 1 and frame.gap[1:].isna().all()


@pytest.mark.parametrize("start", [None, "asked for"])
def test_a_saved_fit(start, tmp_path):
    log = LOG.assign(action=np.array(list("abc"))[LOG.action])
    found = fitted(log.drop(columns="episode")[::2] if start else log, RANDOM, n_actions=None)
    found.save(tmp_path / "fit")
    loaded = fq.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(loaded.to_frame(), found.to_frame())
    for name in "q", "visits", "start", "lower", "upper":
        assert_array_equal(getattr(loaded, name), getattr(found, name))
    assert (found.start is None) == bool(start)
    if not start:
        assert loaded.value == found.value and loaded.evaluate([1] * 12) == found.evaluate([1] * 12)


def test_blanks_widen_an_interval():
    def width(blank):
        following = np.append(
            np.where(np.arange(400) < blank, -1, 1 + np.arange(400) % 2), [-1] * 100
        )
        state = np.repeat([0, 1, 2], [400, 50, 50])
        value = fq.fit(state, 0, state == 1, following, state > 0, start=0).evaluate([0, 0, 0])
        return value.high - value.low

    assert width(300) > 1.5 * width(0)


def test_one_line_proves_nothing():
    value = fq.fit(0, 0, 5, -1, True).value
    assert value.low < value.high
