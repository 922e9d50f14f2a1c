"""`QTable` with the trajectory algorithms, and the options of `update` and `act`."""

import pickle
from functools import cache

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from textbook_agent import RULES, Agent, every_rule

import fastql as fq

S, A, N = 6, 3, 150
AVAILABLE = np.arange(S * A).reshape(S, A) % 7 > 0
Q0 = np.random.default_rng(1).normal(size=(S, A))


@cache
def episodes():
    """Columns in which each transition continues the last, unless that one ended its episode."""
    rng, rows, state, action = np.random.default_rng(0), [], 0, 1
    for _ in range(N):
        following = rng.integers(S)
        chosen = rng.choice(np.flatnonzero(AVAILABLE[following]))
        rows.append((state, action, rng.normal(), following, *(rng.random(2) < 0.1), chosen))
        state, action = following, chosen
    return [np.array(column) for column in zip(*rows, strict=True)]


def feed(table, rule, part):
    *columns, truncated, chosen = (column[part] for column in episodes())
    own = {"next_action": chosen} if rule.startswith("sarsa") else {}
    return table.update(*columns, truncated=truncated, **own)


def table_for(algorithm, **options):
    return fq.QTable(S, A, 0.9, algorithm=algorithm, q0=Q0, available=AVAILABLE, rng=4, **options)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("by", ["step", "episode"])
def test_against_the_textbook(rule, by, backend):
    algorithm = every_rule(epsilon_by=by)[rule]
    agent, stream, errors = Agent(algorithm, 0.9, AVAILABLE[None], Q0, 10), oracle.Stream(4), []
    for t, (s, a, r, following, ended, cut, chosen) in enumerate(zip(*episodes(), strict=True)):
        words = [stream.word(agent.words * t + k) for k in range(3, agent.words)]
        errors.append(agent.learn((0, s), a, r, None if ended else (0, following), chosen, words))
        agent.steps, agent.age = agent.steps + 1, agent.age + 1
        if ended or cut:
            agent.end(0, agent.age)
            agent.age = 0
    singly, batched = (table_for(algorithm, backend=backend) for _ in range(2))
    assert_allclose([feed(singly, rule, i) for i in range(N)], errors, atol=1e-6)
    assert_allclose(feed(batched, rule, slice(N)), errors, atol=1e-6)
    assert_allclose(singly.q, agent.q[0], atol=1e-6)
    assert_array_equal(singly.q, batched.q)
    assert_array_equal(singly.visits, agent.visits[0])


@pytest.mark.parametrize("rule", RULES)
def test_saved_and_pickled_tables_go_on_bit_for_bit(rule, tmp_path):
    algorithm = every_rule(lr=None, epsilon=0.3)[rule]
    table = table_for(algorithm)
    feed(table, rule, slice(70))
    table.save(tmp_path / "table")
    tables = [table, fq.load(tmp_path / "table"), pickle.loads(pickle.dumps(table))]
    found = [(feed(t, rule, slice(70, N)).tolist(), t.act(np.arange(S)).tolist()) for t in tables]
    assert found[0] == found[1] == found[2]


def test_an_algorithm_with_a_schedule_of_ones_own_is_passed_again(tmp_path):
    algorithm = every_rule()["double"]
    table_for(algorithm).save(tmp_path / "table")
    with pytest.raises(fq.CheckpointError, match="algorithm="):
        fq.load(tmp_path / "table")
    assert fq.load(tmp_path / "table", algorithm=algorithm).lr is algorithm.lr


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [x]], ids=["scalar", "batch"])
def test_the_options_of_update(wrap):
    table = fq.QTable(
        states=["a", "b", "c"], actions=["x", "y"], gamma=0.5, q0=[[1, 0], [2, 6], [0, 0]]
    )
    step = [wrap(x) for x in ("a", "x", 1.0, "b")]
    assert table.update(*step, lr=wrap(0.25)) == wrap(3.0) and table.q[0, 0] == 1.75
    assert table.update(*step, next_action=wrap("x"), lr=1) == wrap(0.25) and table.q[0, 0] == 2
    assert table.update(*step, wrap(True), next_action=wrap(None)) == wrap(-1.0)
    assert table.q[0, 0] == 1.9 and table.lr == 0.1


def test_a_transition_that_does_not_continue_the_last_clears_the_traces():
    table = fq.QTable(4, 1, 1, 1, algorithm=fq.AsyncQ(trace=1))
    table.update([0, 2], 0, [0, 5], [1, 3])
    table.update(3, 0, 1, 3, True)
    assert table.v.tolist() == [0, 0, 6, 1]


def test_act_follows_a_schedule_of_the_updates():
    table, states = fq.QTable(1, 2, q0=[[0, 9]], rng=0), np.zeros(4000, int)
    for updates, chance in (0, 1), (3, 1 / 4), (6, 1 / 10):
        for _ in range(updates):
            table.update(0, 0, 0, 0, True)
        share = np.mean(table.act(states, fq.Linear()) == 0)
        assert abs(share - chance / 2) < 4 * np.sqrt(chance / 2 / len(states))
    assert table.act(0, lambda t: 1 - t / 10) == table.act(0, lambda t: 1 - t / 10) == 1


def test_act_explores_as_the_algorithm_does():
    states = np.zeros(100, int)
    assert fq.QTable(1, 2, algorithm=fq.Sarsa(epsilon=1), q0=[[0, 9]]).act(states).min() == 0
    table = fq.QTable(1, 2, algorithm=fq.UCBQ(upper=9))
    table.update(0, 1, 1, 0, True, lr=1e-4)
    table.update(0, 1, -9, 0, True, lr=0.5)
    table.q = [[0, 1]]
    assert (table.act(0), table.act(0, 0.0)) == (0, 1)


def test_gamma_can_change_under_any_rule():
    table = fq.QTable(3, 1, 0, 1, algorithm=fq.AsyncQ(trace=1))
    table.update(2, 0, 0, 0)
    table.gamma = 0.5
    table.update([0, 1], 0, [0, 4], [1, 2])
    assert table.v.tolist() == [2, 4, 0] and table.visits.sum() == 3


def test_refusals():
    plain, sarsa = table_for(None), table_for(fq.Sarsa())
    for call, error, message in [
        (lambda: plain.update(0, 1, 0, 0, next_action=0), ValueError, "next_action 0 in state 0"),
        (lambda: plain.update(0, 1, 0, 1, next_action=-1), ValueError, "next_action is -1"),
        (
            lambda: plain.update(0, 1, 0, 1, next_action=0, next_mask=[0, 1, 1]),
            ValueError,
            "unavail",
        ),
        (lambda: plain.update(0, 1, 0, 1, lr=0.0), ValueError, "lr is 0"),
        (lambda: plain.update([0, 0], 1, [0, 0], 1, lr=[1, 2]), ValueError, r"lr\[1\] is 2"),
        (lambda: plain.update(0, 1, 0, 1, lr=fq.Linear()), TypeError, "table.lr"),
        (lambda: plain.act(0, lambda t: 2), ValueError, "epsilon gave 2"),
        (lambda: sarsa.update(0, 1, 0, 1), ValueError, "next_action="),
        (
            lambda: table_for(fq.AsyncQ(double=True)).update(0, 1, 0, 1, next_action=1),
            ValueError,
            "does not use",
        ),
        (lambda: table_for(fq.QLearning()), TypeError, "takes AsyncQ"),
        (lambda: table_for(fq.Sarsa(time_limit=4)), ValueError, "leave out time_limit"),
        (lambda: table_for(fq.Sarsa(0.1), lr=0.2), ValueError, "only one"),
        (lambda: table_for(fq.UCBQ()), ValueError, "upper="),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not plain.visits.any() and not sarsa.visits.any()


@pytest.mark.parametrize(
    "algorithm", [None, fq.AsyncQ(planning=3), fq.AsyncQ(lambda t: 1 / t, rate_by="step")]
)
def test_an_interrupt_as_a_kernel_returns_loses_no_count(algorithm, monkeypatch):
    table, whole = (
        fq.QTable(5000, 1, algorithm=algorithm, rng=0, backend="cython") for _ in range(2)
    )
    batch = np.arange(3000), 0, np.ones(3000), np.arange(1, 3001)
    name = "update_many" if algorithm else "update_plainly"
    kernel = getattr(table._kernels, name)

    def interrupted(*arguments):
        kernel(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(table._kernels, name, interrupted)
        table.update(*batch)
    whole.update(*batch)
    for each in table, whole:
        for state in range(2000):
            each.update(state, 0, 2.0, state + 2)
    assert_array_equal(table.q, whole.q)


def test_the_mask_after_a_termination_means_nothing():
    table = fq.QTable(["a", "b", "end"], 2, algorithm=fq.AsyncQ(planning=5), rng=0)
    table.update("b", 0, 1.0, "a")
    table.update("a", 1, 1.0, "end", True, next_mask=[0, 0])
    assert np.isfinite(table.q).all()


def test_what_is_assigned_is_all_that_counts():
    double = fq.QTable(2, 2, algorithm=fq.AsyncQ(double=True), rng=0)
    double.update(1, 0, 100.0, 0, True)
    double.q = 0
    assert double.update(0, 0, 0.0, 1) == double.update(1, 0, 0.0, 1) == 0
    hopeful = fq.QTable(1, 2, algorithm=fq.UCBQ(upper=1), rng=0)
    hopeful.q[0, 0] = -np.inf
    assert {hopeful.act(0) for _ in range(20)} == {1}
    traced = fq.QTable(3, 1, 0.5, 1, algorithm=fq.AsyncQ(trace=1))
    traced.update(0, 0, 0.0, 1)
    traced.gamma = 0.5
    assert traced.update(1, 0, 1.0, 2) == 2 * traced.q[0, 0]
    plain = fq.QTable(2, 1)
    plain.q[1] = np.inf
    assert plain.update(0, 0, 0.0, 1) > 1e308 and plain.visits.sum() == 1


@pytest.mark.parametrize("kind", [np.int8, bool, np.int64, float])
def test_a_mask_of_any_type_means_the_same(kind):
    table, mask = fq.QTable(2, 3, 1, 1, q0=[[0, 0, 0], [9, 2, 5]]), np.array([0, 1, 1], kind)
    assert [table.update(0, a, 0.0, 1, next_mask=mask) for a in (0, 1)] == [5, 5]
    assert table.update(0, 2, 0.0, 1) == 9 and table.act(1, mask=mask) == 2
    for bad, message in (0 * mask, "no (available )?action"), (2 * mask, "True or False"):
        with pytest.raises(ValueError, match=message):
            table.update(0, 0, 0.0, 1, next_mask=bad.astype(np.int8))
        with pytest.raises(ValueError, match=message):
            table.act(1, mask=bad.astype(np.int8))
