"""Runs that count episodes, and what is recorded along a trajectory."""

from collections import Counter
from functools import cache
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from textbook_agent import RULES, every_rule, on_a_table
from zoo import MODELS

import fastql as fq

MODEL = MODELS["everything"]
START = np.full(MODEL.n_states, 1 / MODEL.n_states)
Q = every_rule(start=START, time_limit=12)["q"]


def test_each_replicate_stops_after_its_own_episodes(backend):
    result = fq.learn(
        MODEL, Q, episodes=40, replicates=6, rng=1, record="episodes", backend=backend
    )
    agents = [on_a_table(MODEL, Q, 1, episodes=40, replicate=r) for r in range(6)]
    assert_array_equal(result.q, [agent.q[0] for agent in agents])
    assert_array_equal(result.history.returns, [agent.returns for agent in agents])
    assert_array_equal(result.history.lengths, [agent.lengths for agent in agents])
    assert result.samples.tolist() == [agent.steps for agent in agents]
    assert_array_equal(result.history.iterations[:, -1], result.visits.sum(axis=(1, 2)))
    assert result.episodes.tolist() == [40] * 6 and len(result.history) == 40
    assert "iterations=" in repr(result) and len(set(result.iterations)) > 1


def test_one_run_has_plain_numbers_and_a_default_algorithm():
    result = fq.learn(MODEL, episodes=30, rng=1, record="episodes")
    assert_array_equal(result.q, fq.learn(MODEL, fq.AsyncQ(), result.iterations, rng=1).q)
    assert type(result.iterations) is type(result.episodes) is int
    assert result.history.returns.shape == result.history.iterations.shape == (30,)
    assert len(fq.learn(MODEL, episodes=0, record="episodes").history) == 0


def test_a_replicate_with_fewer_episodes_is_padded():
    result = fq.learn(MODEL, Q, 100, replicates=8, rng=1, record="episodes")
    assert len(set(result.episodes)) > 1
    assert_array_equal(np.isfinite(result.history.returns).sum(axis=1), result.episodes)
    assert_array_equal(result.history.episodes.sum(axis=1), result.episodes)


def test_records_count_episodes_too():
    exact, options = fq.solve(MODEL), {"replicates": 5, "rng": 1, "threads": 1}
    record = fq.Record(every=10, error=exact, tables=True)
    history = fq.learn(MODEL, Q, episodes=25, record=record, **options).history
    each = fq.learn(MODEL, Q, episodes=25, record="episodes", **options).history
    assert history.episodes.tolist() == [[10, 10, 5]] * 5
    assert_array_equal(history.iterations, each.iterations[:, [9, 19, 24]])
    assert_array_equal(history.q[:, 1], fq.learn(MODEL, Q, episodes=20, **options).q)
    assert_allclose(history.returns[:, 1], each.returns[:, 10:20].mean(axis=1))
    assert_allclose(history.lengths[:, 2], each.lengths[:, 20:].mean(axis=1))
    assert_allclose(history.rewards, history.returns / history.lengths)


def test_regret_is_what_the_episodes_fall_short_by():
    """On a deterministic task with a horizon that is so exactly, and not just on average."""
    sea = fq.problems.deep_sea(6)
    history = fq.learn(
        sea, episodes=200, rng=0, record=fq.Record(every=1, error=fq.solve(sea))
    ).history
    assert_allclose(history.regret, np.cumsum(0.99 - history.returns))


@pytest.mark.parametrize("algorithm", [fq.AsyncQ(), fq.QLearning()], ids=["async", "sync"])
@pytest.mark.parametrize(
    "model", [fq.problems.river_swim(), fq.problems.river_swim(horizon=9)], ids=repr
)
def test_the_policys_loss(model, algorithm):
    exact = fq.solve(model)
    record = fq.Record(at=[5, 40], error=exact, policy_loss=True)
    result = fq.learn(model, algorithm, 40, replicates=3, rng=0, record=record)
    loss = exact.v - fq.evaluate(model, result)
    assert_allclose(result.history.policy_loss[:, 1], loss.reshape(3, -1).max(axis=1), atol=1e-6)
    assert_allclose(result.history.start_loss[:, 1], model.start_value(loss), atol=1e-6)
    assert result.history.policy_loss.max() > 0.1


def test_a_fixed_behaviour_on_a_task_with_no_episodes_is_never_reset():
    ring = np.arange(3000)
    model = fq.MDP.from_transitions(ring, 0, (ring + 1) % 3000, 1, ring // 1000, start=0)
    algorithm = fq.AsyncQ(behavior=np.zeros(3000, int))
    result = fq.learn(model, algorithm, 6000, record=fq.Record(every=1000))
    assert (result.visits == 2).all() and result.episodes == 0
    assert result.history.rewards.tolist() == [0, 1, 2] * 2
    with pytest.raises(ValueError, match="never end"):
        fq.learn(model, algorithm, episodes=1)


def test_a_fixed_behaviour_is_not_left_in_an_absorbing_state():
    result = fq.learn(MODELS["hard"], fq.AsyncQ(behavior=[0] * 4), 100_000, rng=0)
    assert result.visits[1:3, 0].min() > 10


def as_simulator(table, **options):
    outcomes, reward = table.outcomes, table.outcomes.each_reward()

    def step(state, action, rng):
        row = slice(*outcomes.start[state * table.n_actions + action :][:2])
        i = row.start + np.searchsorted(outcomes.p[row].cumsum(), rng.random())
        return max(outcomes.target[i], 0), reward[i], outcomes.target[i] < 0

    return fq.Simulator(step, *table.shape, table.gamma, start=table.start, **options)


@pytest.mark.parametrize("algorithm", [fq.AsyncQ(), fq.Sarsa(), fq.UCBQ()], ids=repr)
def test_a_default_limit_puts_nothing_out_of_reach(algorithm):
    minute = np.arange(1440)
    day = fq.MDP.from_transitions(
        minute, 0, (minute + 1) % 1440, 1, minute > 1200, None, 0.9, start=0
    )
    assert fq.learn(day, algorithm, 2_000_000, rng=0).error(fq.solve(day)) < 0.2  # of up to 10
    assert fq.learn(as_simulator(day, reward_range=(0, 1)), algorithm, 3000).visits.all()


def test_a_slow_clock_is_followed_to_its_end():
    """It has few states, but takes 5,000 steps to go round."""
    hour = np.arange(100).repeat(2)
    following, p = (hour + np.arange(200) % 2) % 100, np.tile([0.98, 0.02], 100)
    clock = fq.MDP.from_transitions(hour, 0, following, p, 1, start=0)
    assert fq.learn(clock, fq.AsyncQ(), 200_000, rng=0).visits.all()


def test_a_default_limit_cuts_no_return():
    step = np.arange(1500)
    task = fq.MDP.from_transitions(step, 0, step + (step < 1499), 1, -1, step == 1499, 0.5, start=0)
    for model in task, as_simulator(task), fq.Environment(task.to_gymnasium()):
        history = fq.learn(model, iterations=6000, record="episodes").history
        assert history.returns.tolist() == [-1500] * 4
    limited = fq.Environment(gym.wrappers.TimeLimit(task.to_gymnasium(), 2000), 0.5)
    for model in task, limited:
        assert fq.simulate(model, [0] * 1500, 2).totals.tolist() == [-1500] * 2
    unknown = fq.simulate(as_simulator(task), [0] * 1500, 2)
    assert np.isnan(unknown.totals).all() and unknown.mean == pytest.approx(-2)

    lottery = fq.MDP.from_transitions(0, 0, 0, [1499 / 1500, 1 / 1500], -1, [False, True])
    returns = fq.learn(lottery, episodes=2000, rng=0, record="episodes").history.returns
    assert returns.mean() == pytest.approx(-1500, abs=4 * 1500 / 2000**0.5)


def test_a_simulator_that_ends_and_has_a_trap_is_freed():
    table = fq.MDP.from_transitions([0, 0, 1], 0, [0, 1, 1], [0.5, 0.5, 1], 1, [1, 0, 0], start=0)
    assert fq.learn(as_simulator(table), episodes=6, rng=0).episodes == 6


def test_a_goal_that_loops_to_itself_ends_an_episode_everywhere():
    corridor, go = fq.problems.gridworld(1, 4, slip=0), [1] * 4
    algorithm = fq.AsyncQ(behavior=go)
    for stop in {"episodes": 5}, {"iterations": 15}:
        result = fq.learn(corridor, algorithm, **stop, record="episodes", q0=7)
        assert result.history.lengths.tolist() == [3] * 5 and result.v[3] == 0
    live = fq.Environment(corridor.to_gymnasium())
    for played in [
        fq.simulate(corridor, go, 5),
        fq.simulate(corridor, go, steps=15, time_limit=9),
        fq.simulate(live, go, 5),
        fq.simulate(corridor, go, steps=15),
    ]:
        assert set(played.lengths) == {3} and not played.truncated.any()
        assert played.to_frame().terminated.tolist()[:3] == [False, False, True]


def test_the_default_rate_suits_short_episodes():
    """One noisy reward: with a rate made for 100 steps, the error would be seven times this."""
    coin = fq.MDP.from_transitions(0, 0, 0, 0.5, [-1, 1], True, 0.99)
    for algorithm, tables in (
        (fq.AsyncQ(), 1),
        (fq.Sarsa(), 1),
        (fq.UCBQ(), 1),
        (fq.AsyncQ(double=True), 2),
    ):
        q = fq.learn(coin, algorithm, 2500, replicates=400, rng=0).q
        assert np.sqrt((q**2).mean()) < tables * 1.2 / 50
    table, rewards = (
        fq.QTable(1, 1, algorithm=fq.AsyncQ()),
        np.random.default_rng(0).normal(size=999),
    )
    table.update([0] * 999, 0, rewards, 0, True)
    assert table.q[0, 0] == pytest.approx(rewards.mean(), abs=1e-4)


def test_the_default_rate_suits_noise_before_the_last_step():
    chain = fq.MDP.from_transitions([0, 0, 1], 0, 1, [0.5, 0.5, 1], [-1, 1, 0], [0, 0, 1], start=0)
    q = fq.learn(chain, fq.AsyncQ(), 5000, replicates=400, rng=0).q[:, 0]
    assert np.sqrt((q**2).mean()) < 1.4 / 50


@pytest.mark.parametrize(("stops", "limit"), [(9, "auto"), (0, 5)], ids=["exploring", "time limit"])
def test_the_default_rate_is_not_misled_by_episodes_that_are_short_by_accident(stops, limit):
    """In state 0 the best action goes on for ever. State 1 ends an episode at once."""
    state, action = [0] * (1 + stops) + [1], [*range(1 + stops), 0]
    model = fq.MDP.from_transitions(state, action, state, 1, 1, [False] + [True] * (1 + stops))
    assert fq.learn(model, fq.AsyncQ(time_limit=limit), 300_000, rng=0).v[0] > 99.5


def test_the_default_rate_is_not_misled_by_a_time_limit_that_hides_a_cycle():
    """Five steps never get round this ring of 20. State 20 ends an episode at once."""
    state = np.arange(21)
    ring = fq.MDP.from_transitions(state, 0, (state + 1) % 20, 1, 1, state == 20)
    assert fq.learn(ring, fq.AsyncQ(time_limit=5), 10**6, rng=0).v[0] > 99.5


def test_a_rate_that_is_given_is_kept_even_if_it_is_like_the_default(tmp_path):
    fq.QTable(1, 1, lr=fq.RescaledLinear(), algorithm=fq.AsyncQ()).save(tmp_path / "table")
    table = fq.load(tmp_path / "table")
    table.update([0] * 3, 0, [1, 1, 0], 0, True)
    assert table.q[0, 0] == pytest.approx(0.03 / 1.03, rel=1e-3)


def test_an_agent_that_prefers_a_loop_to_the_end_is_freed():
    def outcomes(s, a):
        yield (1, min(s + 1, 29), 0, s == 29) if a else (1, max(s - 1, 0), s == 0)

    corridor = fq.MDP.from_function(outcomes, None, 2, 0.9, states=30)
    assert fq.learn(corridor, episodes=200, rng=0).samples < 10**7
    assert fq.learn(corridor, fq.AsyncQ(), 10**6, rng=0).visits.any(axis=1).all()
    assert fq.simulate(corridor, np.tile([0.9, 0.1], (30, 1)), 9, start=0).truncated.all()


def blackjack():
    """A state is the player's sum, whether it has a usable ace, and the dealer's card."""
    cards = [(min(card, 10), 1 / 13) for card in range(1, 14)]

    def add(total, ace, card):
        total, ace = (total + 11, True) if card == 1 and total <= 10 else (total + card, ace)
        return (total - 10, False) if total > 21 and ace else (total, ace)

    @cache
    def dealer(total, ace):
        if total >= 17:
            return np.arange(23) == min(total, 22)
        return sum(p * dealer(*add(total, ace, card)) for card, p in cards)

    def outcomes(state, hits):
        for card, p in cards * hits:
            hand = add(*state[:2], card)
            yield p, (*hand, state[2]), -(hand[0] > 21), hand[0] > 21
        for total, p in enumerate(dealer(*add(0, False, state[2])) * (not hits)):
            yield p, state, 1 if total > 21 else np.sign(state[0] - total), True

    start = Counter()
    for (one, p), (two, _), (shown, _) in product(cards, repeat=3):
        start[*add(*add(0, False, one), two), shown] += p**3
    return fq.MDP.from_function(outcomes, start, 2)


def test_blackjack_by_default():
    """A rate that is made for 100 steps earns -0.085."""
    table = blackjack()
    assert table.start_value(fq.solve(table)) == pytest.approx(-0.0465, abs=1e-4)
    result = fq.learn(table, fq.AsyncQ(), episodes=100_000, replicates=8, rng=0)
    assert table.start_value(fq.evaluate(table, result)).mean() > -0.055


def test_a_schedule_need_hold_only_for_the_episodes_that_are_played():
    algorithm = fq.Sarsa(epsilon=lambda k: 1 - k / 50, epsilon_by="episode")
    assert fq.learn(MODEL, algorithm, episodes=50).episodes == 50


def test_synchronous_runs_have_visits_too():
    assert_array_equal(
        fq.learn(MODEL, iterations=7, replicates=2).visits, [7 * MODEL.available] * 2
    )


def test_a_saved_result_keeps_its_episodes(tmp_path):
    result = fq.learn(MODEL, episodes=9, replicates=2, rng=0, record="episodes")
    result.save(tmp_path / "result")
    loaded = fq.load(tmp_path / "result")
    for name in "visits", "episodes", "iterations":
        assert_array_equal(getattr(loaded, name), getattr(result, name))
    assert_array_equal(loaded.history.lengths, result.history.lengths)


def test_refusals():
    losses = fq.Record(error=np.zeros((2, 2)), policy_loss=True)
    for call, error, message in [
        (lambda: fq.learn(MODEL, fq.QLearning(), episodes=3), ValueError, "plays episodes"),
        (lambda: fq.learn(MODEL, fq.SpeedyQ(), 3, record="episodes"), ValueError, "plays episodes"),
        (lambda: fq.learn(MODEL, Q, 3, episodes=3), TypeError, "only one"),
        (lambda: fq.learn(MODEL, episodes=3, tolerance=1), TypeError, "certify"),
        (lambda: fq.learn(MODEL, episodes=-1), ValueError, "episodes is -1"),
        (lambda: fq.learn(MODEL, episodes=3, record=[4]), ValueError, "episode 4"),
        (lambda: fq.learn(MODEL, episodes=10**12, record="episodes"), MemoryError, "episodes"),
        (lambda: fq.Learner(MODEL, Q).run(3).run(episodes=1), ValueError, "counts iterations"),
        (lambda: fq.Learner(MODEL, Q).run(episodes=1).run(3), ValueError, "counts episodes"),
        (lambda: fq.Learner(MODEL, Q).run(), TypeError, "either"),
        (lambda: fq.Record(policy_loss=True), ValueError, "error="),
        (lambda: fq.Learner(fq.Simulator(max, 2, 2), record=losses), ValueError, "on a table"),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("replicates", [1, 50])
def test_a_schedule_fails_only_where_the_run_reaches_it(replicates):
    def falling(t):
        return 1 - t / 700

    for settings, stop in [
        ({"epsilon": falling}, {"episodes": 10}),
        ({"lr": falling}, {"iterations": 1500}),
        ({"epsilon": falling, "epsilon_by": "episode"}, {"iterations": 1500}),
    ]:
        options = {"replicates": replicates, "rng": 0}
        clipped = {
            k: (lambda t: np.maximum(falling(t), 1e-9)) if callable(v) else v
            for k, v in settings.items()
        }
        got, expected = (
            fq.learn(MODEL, fq.AsyncQ(**s), **stop, **options) for s in (settings, clipped)
        )
        assert_array_equal(got.q, expected.q)
        with pytest.raises(ValueError, match=r"at t = 70[01]"):
            fq.learn(MODEL, fq.AsyncQ(**settings), 10**5, **options)


def test_a_drawn_goal_ends_the_episode_everywhere():
    grid = fq.problems.gridworld("S.G", slip=0)
    assert fq.learn(grid, fq.AsyncQ(), 2000, rng=0).episodes > 100
    numbered = fq.problems.gridworld(2, slip=0)
    live = fq.Environment(numbered.to_gymnasium())
    assert fq.learn(live, fq.AsyncQ(), episodes=5, rng=0).samples < 200


@pytest.mark.parametrize("rule", RULES)
def test_records_taken_in_passing_equal_those_of_pauses(rule, monkeypatch, eager_threads):
    def history():
        record = fq.Record(every=7, error=fq.solve(MODEL), tables=True)
        return fq.learn(MODEL, every_rule()[rule], 200, replicates=5, rng=0, record=record).history

    monkeypatch.setattr("fastql.engines.agents.SNAPSHOT_SPACE", 2**12)
    in_passing = history()
    monkeypatch.setattr("fastql.engines.agents.SNAPSHOT_SPACE", 1)
    for name, column in vars(history()).items():
        assert_array_equal(getattr(in_passing, name), column)
