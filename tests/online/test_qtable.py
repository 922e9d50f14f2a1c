"""`QTable`, and its update inside a user's compiled loop."""

import pickle

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import stats

import fastql as fq
from fastql import jit

S, A = 5, 3


def log(n, seed=0):
    rng = np.random.default_rng(seed)
    s, a, following = (rng.integers(limit, size=n) for limit in (S, A, S))
    return s, a, rng.normal(size=n).round(), following, rng.random(n) < 0.2


def textbook(columns, rate, masks=None):
    q, visits = np.zeros((S, A)), np.zeros((S, A))
    for i, (s, a, r, following, ended) in enumerate(zip(*columns, strict=True)):
        visits[s, a] += 1
        future = 0 if ended else q[following, slice(None) if masks is None else masks[i]].max()
        q[s, a] += rate(visits[s, a]) * (r + 0.9 * future - q[s, a])
    return q


@given(n=st.integers(0, 60), seed=st.integers(0, 99), scheduled=st.booleans())
def test_scalars_and_arrays_follow_the_textbook(backend, n, seed, scheduled):
    columns = log(n, seed)
    expected = textbook(columns, lambda t: 1 / t if scheduled else 0.3)
    forms = [
        [columns],
        zip(*columns, strict=True),
        zip(*(column.tolist() for column in columns), strict=True),
        zip(*(column.astype(float) for column in columns), strict=True),
        [[pd.Series(column.astype(np.int16)) for column in columns]],
        [[column.tolist() for column in columns]],
        [[np.repeat(column, 2)[::2] for column in columns]],
    ]
    for calls in forms:
        table = fq.QTable(S, A, 0.9, fq.Linear() if scheduled else 0.3, backend=backend)
        for call in calls:
            table.update(*call)
        assert_array_equal(table.q, expected)


def test_masks_limit_the_bootstrap(backend):
    columns, masks = log(200), np.random.default_rng(1).random((200, A)) < 0.5
    masks[:, 1] = ~columns[4]
    table = fq.QTable(S, A, 0.9, 0.3, backend=backend)
    table.update(*columns, next_mask=masks.astype(np.int8))
    assert_array_equal(table.q, textbook(columns, lambda t: 0.3, masks))


@pytest.mark.parametrize(
    ("epsilon", "mask", "expected"),
    [(0, None, [0, 0.5, 0.5, 0]), (0.3, None, [0.1, 0.45, 0.45, 0]),
     (1, [1, 1, 0, 1], [0.5, 0.5, 0, 0]), (0, [1, 0, 0, 1], [1, 0, 0, 0])],
)  # fmt: skip
def test_acting(epsilon, mask, expected, backend):
    options = {"q0": [[-1, 2, 2, 9]], "available": [[1, 1, 1, 0]], "rng": 0, "backend": backend}
    batch = fq.QTable(1, 4, **options).act(np.zeros(4000, int), epsilon, mask=mask)
    table = fq.QTable(1, 4, **options)
    assert [table.act(0, epsilon, mask=mask) for _ in batch] == batch.tolist()
    counts, p = np.bincount(batch, minlength=4), np.array(expected)
    assert not counts[p == 0].any()
    assert (p > 0).sum() == 1 or stats.chisquare(counts[p > 0], 4000 * p[p > 0]).pvalue > 1e-4


@pytest.mark.parametrize(
    ("transition", "message"),
    [((S, 0, 0.0, 0), "state.* is 5"), ((-1, 0, 0.0, 0), "state.* is -1"),
     ((0, A, 0.0, 0), "action.* is 3"),
     ((0, 0, np.nan, 0), "reward.* is nan"), ((0, 0, 0.0, S), "next_state.* is 5"),
     ((0.5, 0, 0.0, 0), "state.* is 0.5"), ((1, 2, 0.0, 0), "action 2 in state 1")],
)  # fmt: skip
def test_bad_transitions_change_nothing(transition, message, backend):
    table = fq.QTable(S, A, available=np.arange(S * A).reshape(S, A) != 5, backend=backend)
    before = table.q.copy()
    batch = [np.array([0, bad]) for bad in transition]
    batch[2][0] = 1.0
    for arguments in (transition, [*batch, np.zeros(2, bool)]):
        with pytest.raises(ValueError, match=message):
            table.update(*arguments)
    assert_array_equal(table.q, before)


def test_other_refusals():
    table = fq.QTable(S, A)
    for call, message in [
        (lambda: table.act(S), "state is 5"),
        (lambda: table.act(0, 1.5), "epsilon is 1.5"),
        (lambda: table.act(0, mask=[0, 0, 0]), "no available action"),
        (lambda: table.update(0, 0, 0, 0, next_mask=[0, 0, 0]), "terminated=True"),
        (lambda: table.update([0, 1], [0], 0, 0), "one length"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_pickled_table_goes_on():
    table = fq.QTable(S, A, lr=fq.Polynomial(), rng=0)
    table.update(*log(50))
    copy = pickle.loads(pickle.dumps(table))
    for each in (table, copy):
        each.update(*log(50, 1))
    assert_array_equal(copy.q, table.q)
    assert_array_equal(copy.act(np.arange(S), 0.5), table.act(np.arange(S), 0.5))


def test_inside_a_compiled_loop():
    @numba.njit
    def replay(q, s, a, r, following, ended):
        for i in range(len(s)):
            jit.update(q, s[i], a[i], r[i], following[i], ended[i], 0.3, 0.9)

    table, (s, *rest) = fq.QTable(S, A), log(100)
    replay(table.q, s, *rest)
    assert_array_equal(table.q, textbook(log(100), lambda t: 0.3))
    with pytest.raises(ValueError, match="in range"):
        replay(table.q, s - 1, *rest)


def test_a_tuple_is_not_mistaken_for_a_batch():
    table = fq.QTable(S, A)
    for call in (lambda: table.act((1, 2, 0)), lambda: table.update((1, 2), 0, 1.0, (0, 0))):
        with pytest.raises(ValueError, match=r"states=Grid"):
            call()
    table.update(*zip((1, 0, 1.0, 0, True), (2, 0, 2.0, 0, True), strict=True))
    assert table.v.tolist() == [0, 0.1, 0.2, 0, 0]


def test_assigning_to_the_table():
    table = fq.QTable(1, 2, available=[[True, False]])
    table.q = [[4, 5]]
    table.q += 1
    assert table.q.tolist() == [[5, -np.inf]]


def test_a_missing_rate_is_refused():
    with pytest.raises(TypeError, match="lr is None"):
        fq.QTable(S, A).lr = None


def test_assigned_settings_take_effect():
    table = fq.QTable(2, 1, gamma=0.5, lr=1, q0=[[0], [8]])
    table.lr, table.gamma = 0.25, 1
    table.update(0, 0, 4.0, 1)
    assert table.q[0, 0] == 3
    table.lr = fq.Linear()
    table.update([0, 0], [0, 0], [5.0, 1.0], [1, 1], True)
    assert table.q[0, 0] == 3  # the mean of 3, 5 and 1, as the first update counts
    with pytest.raises(ValueError, match="lr is 2"):
        table.lr = 2
    assert table.lr == fq.Linear()


@pytest.mark.parametrize(
    ("thing", "name"),
    [(fq.QTable(2, 2), "epsilon"), (fq.problems.forest(), "discount"),
     (fq.problems.forest(), "gamma"), (fq.Learner(fq.problems.forest()), "threads"),
     (fq.Learner(fq.problems.forest()), "algorithm"), (fq.QLearning(), "lr")],
)  # fmt: skip
def test_a_setting_that_would_be_ignored_cannot_be_assigned(thing, name):
    with pytest.raises(AttributeError):
        setattr(thing, name, 0.5)


def test_an_observation_is_not_read_as_a_batch():
    table = fq.QTable(5, 2)
    for form in (np.array, list, tuple):
        with pytest.raises(ValueError, match="one observation or a batch"):
            table.update(form([2, 3]), 1, 1.0, form([2, 4]))
    assert not table.q.any()


def test_starting_from_a_solution():
    exact = fq.solve(fq.problems.hard(0.9))
    for q0 in (exact, exact.q):
        table = fq.QTable(4, 2, q0=q0)
        assert_array_equal(table.q, exact.q)
        assert not table.act(np.zeros(50, int), epsilon=1.0).any()


def test_a_reward_that_could_overflow():
    with pytest.raises(ValueError, match="scale the rewards down"):
        fq.QTable(1, 1).update(0, 0, 1e307, 0)
