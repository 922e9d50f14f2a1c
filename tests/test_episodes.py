"""Runs that count episodes, and what is recorded along a trajectory."""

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
    assert fq.learn(model, fq.AsyncQ(), 6000).episodes == 6
    with pytest.raises(ValueError, match="never end"):
        fq.learn(model, algorithm, episodes=1)


def test_a_fixed_behaviour_is_not_left_in_an_absorbing_state():
    assert fq.learn(MODELS["hard"], fq.AsyncQ(behavior=[0] * 4), 5000).episodes == 5


def test_an_absorbing_goal_ends_a_counted_episode():
    grid = fq.problems.gridworld(1, 4, slip=0)
    result = fq.learn(grid, fq.AsyncQ(epsilon=0), episodes=50, rng=0, record="episodes")
    assert result.history.lengths[-1] == 3 and result.history.returns[-1] == -3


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
    assert fq.learn(fq.Environment(numbered.to_gymnasium()), episodes=5, rng=0).samples < 200


@pytest.mark.parametrize("rule", RULES)
def test_records_taken_in_passing_equal_those_of_pauses(rule, monkeypatch, eager_threads):
    def history():
        record = fq.Record(every=7, error=fq.solve(MODEL), tables=True)
        return fq.learn(MODEL, every_rule()[rule], 200, replicates=5, rng=0, record=record).history

    monkeypatch.setattr("fastql.engines.trajectory.standing.AT_MOST", 2**12)
    in_passing = history()
    monkeypatch.setattr("fastql.engines.trajectory.standing.AT_MOST", 1)
    for name, column in vars(history()).items():
        assert_array_equal(getattr(in_passing, name), column)
