"""Ordinary input in any usual form gives the same model; bad input is named."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastql as fq

S, A = 5, 3
_rng = np.random.default_rng(0)
P = _rng.multinomial(8, np.ones(S) / S, (S, A)) / 8  # exact in float32, with zeros
R = _rng.integers(-5, 5, (S, A)).astype(float)
R3 = _rng.integers(-5, 5, (S, A, S)).astype(float)
FLAT = P.reshape(S * A, S)


def same(model, other):
    for run in (lambda m: fq.learn(m, iterations=50, rng=0), fq.solve):
        assert_array_equal(run(model).q, run(other).q)


def frozen(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def untidy():
    """Each entry, zeros too, split in two and listed backwards."""
    columns = np.tile(np.arange(S)[::-1], 2 * S * A)
    data = np.hstack([FLAT[:, ::-1] / 2] * 2).ravel()
    return sparse.csr_array((data, columns, np.arange(S * A + 1) * 2 * S), shape=FLAT.shape)


FORMS = {
    "lists": P.tolist(),
    "float32": P.astype(np.float32),
    "fortran": np.asfortranarray(P),
    "strided": np.repeat(P, 2, axis=2)[:, :, ::2],
    "big-endian": P.astype(">f8"),
    "read-only": frozen(P),
    "matrix": sparse.csr_matrix(FLAT).todense(),
    "frame": pd.DataFrame(FLAT),
    "untidy": untidy(),
    "untidy coo": untidy().tocoo(),
    "3-d coo": sparse.coo_array(P),
    **{
        f"{name}_{kind}": getattr(sparse, f"{name}_{kind}")(FLAT)
        for name in ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")
        for kind in ("array", "matrix")
    },
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("r", [R, R3], ids=["by pair", "by outcome"])
def test_forms_of_p(form, r):
    same(fq.MDP(FORMS[form], r, 0.9), fq.MDP(P, r, 0.9))


@pytest.mark.parametrize(
    ("r", "clean"),
    [
        (R.astype(int).tolist(), R),
        (R.ravel(), R),
        (pd.DataFrame(R), R),
        (sparse.csr_matrix(R), R),
        (np.repeat(R[..., None], S, axis=2), R),
        (pd.Series(R[:, 0]), np.repeat(R[:, :1], A, axis=1)),
        (sparse.csc_matrix(R3.reshape(-1, S)), R3),
        (sparse.coo_array(R3.reshape(-1, S)), R3),
        (np.where(P > 0, R3, np.nan), R3),
    ],
)
def test_forms_of_r(r, clean):
    same(fq.MDP(P, r, 0.9), fq.MDP(P, clean, 0.9))


def test_transitions_in_any_order():
    s, a, t = (x.ravel() for x in np.indices(P.shape))
    log = pd.DataFrame({"s": s, "a": a * 1.0, "t": t, "p": P.ravel() / 2, "r": R3.ravel()})
    log = pd.concat([log, log]).sample(frac=1, random_state=0)
    same(fq.MDP.from_transitions(log.s, log.a, log.t, log.p, log.r, gamma=0.9), fq.MDP(P, R3, 0.9))


def test_the_learner_sees_the_reward_that_was_drawn():
    coin = fq.MDP.from_transitions(0, 0, 0, [0.5, 0.5], [-1, 1], gamma=0)
    assert set(fq.learn(coin, fq.QLearning(1), 1, replicates=50, rng=0).q.ravel()) == {-1, 1}


def test_a_final_state_needs_no_rows():
    model = fq.MDP.from_transitions([0, 1], [0, 0], [1, 2], 1, [1, 2], [False, True], gamma=0.5)
    assert fq.solve(model).v.tolist() == [2, 2, 0]


def test_rounded_rows_are_rescaled():
    for third in (0.333333, 0.3333, np.float32(1 / 3)):
        assert_allclose(fq.solve(fq.MDP(np.full((3, 1, 3), third), [1, 1, 1], 0.9999)).v, 1e4)


@pytest.mark.parametrize("reward", [0, -3, 1e15])
@pytest.mark.parametrize("gamma", [0, 0.5])
def test_one_state_and_one_action(reward, gamma):
    model = fq.MDP([[[1]]], [reward], gamma)
    assert_allclose(fq.solve(model).v, reward / (1 - gamma))
    assert_allclose(fq.learn(model, fq.QLearning(1), 100).v, reward / (1 - gamma))


def test_ways_to_mark_an_action_unavailable():
    mask = np.ones((S, A), bool)
    mask[1, 0] = mask[3, 1:] = False
    clean, emptied = fq.MDP(P, R - 99, 0.9, available=mask), P * mask[..., None]
    marked = np.where(mask, R - 99, -np.inf)
    same(fq.MDP(np.where(mask[..., None], P, np.nan), R - 99, 0.9, available=mask * 1), clean)
    for p in (P, emptied, sparse.csr_array(emptied.reshape(-1, S))):
        same(fq.MDP(p, marked, 0.9), clean)
        same(fq.MDP(p, np.repeat(marked[..., None], S, axis=2), 0.9), clean)
    for result in (fq.solve(clean), fq.learn(clean, iterations=9, q0=5)):
        assert_array_equal(result.q == -np.inf, ~mask)
        assert mask[np.arange(S), result.policy].all()


def test_arguments_are_neither_changed_nor_kept():
    p, dense, r, q0, mask = untidy(), P * (1 + 1e-6), R3.copy(), R.copy(), np.ones((S, A), bool)
    given = p.data, p.indices, dense, r, q0, mask
    before = [array.copy() for array in given]
    models = fq.MDP(p, r, 0.9, available=mask), fq.MDP(dense, q0, 0.9)
    expected = [fq.learn(model, iterations=9, q0=q0, rng=0).q for model in models]
    learners = [fq.Learner(model, q0=q0, rng=0) for model in models]
    for array, copy in zip(given, before, strict=True):
        assert_array_equal(array, copy)
        array[...] = 0
    assert_array_equal([learner.run(9).result().q for learner in learners], expected)
    with pytest.raises(ValueError, match="read-only"):
        models[0].available[0, 0] = False
    with pytest.raises(AttributeError):
        models[0].gamma = 0.5


def test_one_dense_row_among_a_million_sparse_ones():
    n = 10**6
    rest = sparse.eye_array(n - 1, n, format="csr")
    model = fq.MDP(sparse.vstack([np.full((1, n), 1 / n), rest]), np.ones(n), 0.5)
    assert_array_equal(fq.learn(model, fq.QLearning(1), 2).v, 1.5)


def test_a_time_invariant_model_is_stored_once():
    model = fq.MDP(P, R, horizon=50)
    assert (model.gamma, model.shape, len(model.outcomes.p)) == (1, (50, S, A), (P > 0).sum())
    same(fq.MDP.from_stages([fq.MDP(P, R) for _ in range(50)]), model)
    same(
        fq.MDP.from_stages([fq.MDP(P, R, 0.5, horizon=2), fq.MDP(P, R)]),
        fq.MDP(P, R, 0.5, horizon=3),
    )


def changed(array, at, value):
    array = array.copy()
    array[at] = value
    return array


def with_index(index):
    matrix = sparse.csr_array(FLAT)
    matrix.indices = changed(matrix.indices.astype(np.int64), 0, index)
    return matrix


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fq.MDP(changed(P, (3, 1), P[3, 1] * 0.67), R), r"P\[3, 1\] sums to 0.67"),
        (lambda: fq.MDP(changed(P, (3, 1), 0), R), r"P\[3, 1\] sums to 0.*available="),
        (lambda: fq.MDP(changed(P, (2, 0, 4), -0.5), R), r"P\[2, 0, 4\] is -0.5"),
        (lambda: fq.MDP(changed(P, (2, 0, 4), np.nan), R), r"P\[2, 0, 4\] is nan"),
        (lambda: fq.MDP(changed(P, (2, 0, 4), np.inf), R), r"P\[2, 0\] sums to inf"),
        (lambda: fq.MDP(with_index(-1), R), "out of range"),
        (lambda: fq.MDP(with_index(2**32), R), "out of range"),
        (lambda: fq.MDP(P.transpose(1, 0, 2), R), r"P\[a, s, s'\].*transpose"),
        (lambda: fq.MDP([sparse.eye(2), sparse.eye(2)], [0, 0]), "list of sparse"),
        (lambda: fq.MDP([[[1]], [[1, 0]]], [0]), "P must be a real number or a rectangular"),
        (lambda: fq.MDP(P + 0j, R), "real number"),
        (lambda: fq.MDP(np.zeros((0, 1, 0)), []), "at least one state"),
        (lambda: fq.MDP(P, R.T), "r has shape.*swapaxes"),
        (lambda: fq.MDP(P, changed(R, (1, 2), np.nan)), r"r\[1, 2\] is nan"),
        (lambda: fq.MDP(P, R3 + np.inf), r"r\[0, 0, \d\] is inf"),
        (lambda: fq.MDP(P, changed(R, 4, -np.inf)), "state 4 has no available action"),
        (lambda: fq.MDP(P, R, available=np.ones(A, bool)), "available has shape"),
        (lambda: fq.MDP(P, R, 1.01), r"gamma is 1.01.*\[0, 1\]"),
        (lambda: fq.MDP(P, R, horizon=0), "horizon is 0"),
        (lambda: fq.MDP(P, R, start=S), "start is 5"),
        (lambda: fq.MDP.from_transitions([0], [0], [-1], [1], [0]), r"next_state\[0\] is -1"),
        (lambda: fq.MDP.from_transitions([0], [0.5], [0], [1], [0]), r"action\[0\] is 0.5"),
        (lambda: fq.MDP.from_transitions([0], [0], [1], [1], [0]), "state 1 has no"),
        (lambda: fq.MDP.from_transitions([0, 0], [0], [0], [1], [0]), "of one length"),
        (lambda: fq.MDP.from_transitions(0, 0, 0, [2, -1], 0), r"probability\[1\] is -1"),
        (lambda: fq.MDP.from_transitions([], [], [], [], []), "no transitions"),
        (lambda: fq.MDP.from_stages([fq.MDP(P, R, 0.5), fq.MDP(P, R, 0.6)]), "discounts"),
        (lambda: fq.MDP.from_stages([fq.MDP(P, R), fq.problems.forest()]), r"stages\[1\] has"),
        (lambda: fq.MDP.from_gymnasium(gym.make("Blackjack-v1")), "no transition table"),
        (lambda: fq.MDP.from_gymnasium(gym.make("Taxi-v4", fickle_passenger=True)), "fickle"),
        (lambda: fq.problems.hard(0.9).with_policy([1, 0, 0, 0]), "action 1 in state 0"),
        (lambda: fq.MDP(P, R).with_policy(np.ones((S, A))), r"policy\[0\] sums to 3"),
        (lambda: fq.problems.hard(0.7), "gamma is 0.7"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("branching", [3, 15])
def test_garnet_has_distinct_uniform_successors(branching):
    matrix = fq.problems.garnet(20, 100, branching, rng=0).P
    assert (np.diff(matrix.indptr) == branching).all()
    share = branching / 20
    spread = np.sqrt(2000 * share * (1 - share))
    assert abs(np.bincount(matrix.indices) - 2000 * share).max() < 4.5 * spread


def test_gridworld_walks_round_walls():
    model = fq.problems.gridworld(3, 4, 1, slip=0, walls=[(1, 1), (2, 1), (0, 3), (1, 3)])
    assert fq.solve(model).v.reshape(3, 4)[:, 0].tolist() == [-5, -6, -7]


def test_reprs():
    model = fq.MDP(P, R, 0.9)
    assert repr(model) == "MDP(n_states=5, n_actions=3, gamma=0.9)"
    assert repr(fq.Theorem1Rescaled(10)) == "Theorem1Rescaled(iterations=10, c=1.0, log_power=2.0)"
    result = fq.learn(model, iterations=3, record="log")
    for thing in (result, result.history, fq.solve(model), fq.Learner(model), fq.QTable(2, 2)):
        assert (
            repr(thing).startswith(type(thing).__name__) and len(repr(thing).splitlines()[0]) < 120
        )
