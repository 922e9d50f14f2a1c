"""The parts of `solve` that look at a model's graph, and the models that need them."""

import signal
import threading
import time
from fractions import Fraction

import gymnasium as gym
import numpy as np
import oracle
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse import csgraph, linalg
from scipy.spatial import ConvexHull
from zoo import queue, sparse_model

import fastql as fq
from fastql import kernels
from fastql._util.threads import Team
from fastql.exact import descent, equations, total
from fastql.exact.equations import Equations
from fastql.exact.graph import Graph
from fastql.exact.solver import METHODS, solve_table
from fastql.models.table import rows_of_stage

SHAPES = st.tuples(st.integers(1, 60), st.integers(1, 3), st.integers(0, 10**6))


def components(model, kept):
    owner = sparse.kron(sparse.eye_array(model.n_states), np.ones((1, model.n_actions)))
    links = sparse.csr_array(owner @ sparse.diags_array(1.0 * kept) @ model.P)
    links.eliminate_zeros()
    return csgraph.connected_components(links, connection="strong")[1]


def same_partition(one, other):
    return ((one[:, None] == one) == (other[:, None] == other)).all()


@settings(max_examples=150)
@given(shape=SHAPES, ends=st.booleans())
def test_components_and_end_components(shape, ends):
    model = sparse_model(*shape, ends=ends)
    graph, kept, P = Graph(rows_of_stage(model)), model.available.ravel(), model.P.toarray()
    label, order, bounds = graph.components()
    assert same_partition(label[1:], components(model, kept))
    assert_array_equal(label[1:][order], np.repeat(range(len(bounds) - 1), np.diff(bounds)))
    row, following = P.nonzero()
    assert (label[following + 1] <= label[graph.owner[row] + 1]).all()

    found, region = graph.end_components(kept)
    for _ in range(len(kept) + 1):
        label = components(model, kept)
        kept = kept & ((P * (label == label[graph.owner, None])).sum(axis=1) > 1 - 1e-9)
    assert_array_equal(found, kept)
    assert same_partition(region, label)


def test_end_components_that_peel_off_one_by_one(monkeypatch):
    """A fair walk in which each place has two rooms to wait in."""
    n, searches, search = 20_000, [], Graph.components
    s = np.arange(2 * n)
    walk = [
        (s, 1, np.clip(s + d, 0, 2 * n - 1), 0.5, 1.0 * (s + d < 0), s + d < 0) for d in (-2, 2)
    ]
    columns = zip(
        *(np.broadcast_arrays(*part) for part in [(s, 0, s ^ 1, 1, 0, 0), *walk]), strict=True
    )
    model = fq.MDP.from_transitions(*map(np.concatenate, columns), gamma=1)
    monkeypatch.setattr(Graph, "components", lambda *given: searches.append(1) or search(*given))
    assert_allclose(fq.solve(model).v, 1)
    assert len(searches) < 10


@settings(max_examples=150)
@given(
    shape=SHAPES,
    ends=st.booleans(),
    gamma=st.sampled_from([0.5, 0.99]),
    method=st.sampled_from(METHODS),
)
def test_discounted_models_of_many_components(shape, ends, gamma, method):
    model = sparse_model(*shape, ends=ends, gamma=gamma)
    exact = fq.solve(model, 1e-8, method=method)
    assert abs(exact.v - oracle.optimal(model).max(axis=1)).max() <= exact.error_bound + 1e-11


@pytest.fixture(params=["floats", "integers"])
def arithmetic(request, monkeypatch):
    if request.param == "integers":
        monkeypatch.setattr(total, "MOST_STEPS", 0.5)


@settings(max_examples=120)
@given(shape=SHAPES, tolerance=st.sampled_from([0.1, 1e-8]), prizes=st.booleans())
def test_total_reward_against_a_linear_programme(shape, tolerance, prizes, arithmetic):
    """The least v >= 0 with v >= T v is the most that can be won, and costs are the reverse."""
    table = sparse_model(*shape, ends=True).outcomes
    n, actions, _ = shape
    row = np.repeat(np.arange(n * actions), np.diff(table.start))
    size, ends = abs(table.each_reward()), table.target < 0
    columns = *np.divmod(row, actions), np.maximum(table.target, 0), table.p
    model = fq.MDP.from_transitions(
        *columns, size * ends if prizes else -size, ends, 1, n_actions=actions
    )
    has = model.available.ravel()
    step = model.P.toarray() - np.repeat(np.eye(n), actions, axis=0)
    best = linprog(
        np.ones(n), step[has], -model.r.ravel()[has], bounds=(0 if prizes else None, None)
    )
    if best.status:
        with pytest.raises(fq.SolveError, match="no policy terminates"):
            solve_table(model, tolerance)
        return
    exact = fq.solve(model, tolerance)
    slack = exact.error_bound + 1e-9 * (1 + abs(best.x).max())
    assert abs(exact.v - best.x).max() <= slack
    assert (fq.evaluate(model, exact) >= exact.v - slack).all()


def plane(side):
    return fq.problems.gridworld(side, gamma=0.9999, slip=2 / 3).with_policy(
        np.full((side**2, 4), 0.25)
    )


def graph_and_queue(n, length, gamma=1):
    """One component: a random graph, which mixes fast, and a queue, which mixes slowly."""
    rng, k = np.random.default_rng(0), np.arange(n, n + length)
    state = np.concatenate([np.repeat(np.arange(n), 3), k, k])
    following = np.concatenate([rng.integers(n + 1, size=3 * n), k - 1, np.minimum(k + 1, k[-1])])
    p, ends = np.where(state < n, 1 / 3, 0.5), np.arange(len(state)) == len(state) - 1
    return fq.MDP.from_transitions(state, 0, following, p, -rng.random(len(p)), ends, gamma)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("space", [None, 4])
@pytest.mark.parametrize("chain", [plane(40), graph_and_queue(1500, 500)], ids=["plane", "mixed"])
def test_the_equations_of_a_policy(chain, space, transposed, monkeypatch):
    if space:
        monkeypatch.setattr(equations, "LEAST_CAPACITY", 0)
        monkeypatch.setattr(equations, "MOST_FILL", space)
    n, b = chain.n_states, np.random.default_rng(0).normal(size=chain.n_states)
    system = Equations(rows_of_stage(chain), np.arange(n), 0, n, np.zeros(n + 1), Team(1))
    matrix = sparse.eye_array(n) - chain.gamma * chain.P
    truth = linalg.spsolve(sparse.csc_array(matrix.T if transposed else matrix), b)
    x = system.solve(b, transposed=transposed)
    assert abs(x - truth).max() < 1e-6 * abs(truth).max()


@pytest.mark.parametrize("gamma", [0.99999, 1])
def test_a_graph_that_no_factorisation_could_hold(gamma):
    model = graph_and_queue(30_000, 1000, gamma)
    exact = fq.solve(model, 1e-6)
    assert abs(model.r[:, 0] + gamma * (model.P @ exact.v) - exact.v).max() < 1e-6


def ladder(n):
    """Only n lucky steps in a row reach the top. An accident at the bottom is as rare."""
    s, risk = np.arange(1, n), 2.0**-n
    state, following = np.r_[0, 0, 0, s, s], np.r_[1, 0, 0, (s + 1) % n, 0 * s]
    p, ends = np.r_[0.5, 0.5, risk, np.full(2 * n - 2, 0.5)], np.zeros(2 * n + 1, bool)
    ends[[2, n + 1]] = True
    return fq.MDP.from_transitions(state, 0, following, p, np.arange(2 * n + 1) == n + 1, ends, 1)


@pytest.mark.parametrize("n", [20, 60, 150, 500])
def test_episodes_that_last_astronomically_long(n):
    exact = fq.solve(ladder(n), 1e-10)
    assert abs(Fraction(exact.v[0]) - Fraction(1, 2)) <= exact.error_bound


def test_a_refusal_names_the_length_of_episodes():
    with pytest.raises(fq.SolveError, match="can last over 1e190 steps"):
        fq.solve(ladder(800))


def test_a_loop_that_costs_almost_nothing_is_no_endless_gain():
    columns = [0, 1, 0], [0, 0, 1], [1, 0, 0], 1, [-1e-40, -1e-40, -1], [0, 0, 1]
    exact = fq.solve(fq.MDP.from_transitions(*columns, gamma=1))
    assert exact.v.round(9).tolist() == [-1, -1] and exact.policy[0] == 1


@pytest.mark.parametrize(
    ("size", "frozen", "seed"), [(16, 0.95, 2), *[(32, 0.9, k) for k in range(4)]]
)
def test_random_lakes(size, frozen, seed):
    env = gym.make("FrozenLake-v1", desc=generate_random_map(size, frozen, seed))
    model = fq.MDP.from_gymnasium(env, 1)
    exact = fq.solve(model, 1e-8)
    assert_allclose(fq.evaluate(model, exact), exact.v, atol=2e-8, rtol=0)
    assert (fq.solve(fq.MDP.from_gymnasium(env, 1 - 1e-9)).v <= exact.v + 2e-8).all()
    assert_allclose(
        (model.r + (model.P @ exact.v).reshape(model.shape)).max(axis=1), exact.v, atol=2e-8
    )


MODELS = [
    fq.problems.gridworld(9, gamma=1), queue(300, gamma=0.999), queue(40, average=True),
    fq.problems.garnet(500, 30, 5, rng=0), ladder(60), sparse_model(40, 3, 1, average=True),
]  # fmt: skip


def test_pauses_and_helper_threads_change_nothing(monkeypatch):
    expected = [fq.solve(model).q for model in MODELS]
    monkeypatch.setattr(descent, "PAUSE", 0.0)
    monkeypatch.setattr("fastql._util.threads.LONG_STEP", 1)
    for model, q in zip(MODELS, expected, strict=True):
        assert_array_equal(fq.solve(model).q, q)


@pytest.mark.once
def test_numba_alone_gives_the_same_bits(monkeypatch):
    expected = [fq.solve(model).q for model in MODELS]
    monkeypatch.setattr(kernels, "nearest", lambda: kernels.load("numba"))
    for model, q in zip(MODELS, expected, strict=True):
        assert_array_equal(fq.solve(model).q, q)


@pytest.mark.parametrize("long_step", [1, 10**9])
def test_ctrl_c_ends_a_solve_and_its_threads(long_step, monkeypatch):
    monkeypatch.setattr("fastql._util.threads.LONG_STEP", long_step)
    monkeypatch.setattr("fastql.exact.discounted.QUEUE_MOVE", 0)
    model, before = queue(20_000, arrival=0.35, gamma=1 - 1e-9), set(threading.enumerate())
    threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        fq.solve(model, method="value_iteration")  # which would take years
    while set(threading.enumerate()) - before:
        time.sleep(0.01)


@pytest.mark.parametrize("method", ["auto", "policy_iteration"])
def test_rows_that_list_a_state_many_times(method):
    """Rewards that vary do that, and so does a region that becomes one state."""
    state, k = (x.ravel() for x in np.indices((2, 50)))
    noisy = fq.MDP.from_transitions(state, 0, 1 - state, 1 / 50, k, k == 0, 1)
    assert_allclose(fq.solve(noisy, method=method).v, 24.5 * 50)
    n = 200
    P, r = np.zeros((n + 2, 2, n + 2)), np.zeros((n + 2, 2))
    P[range(n), 0, np.roll(range(n), -1)] = P[:n, 1, n] = P[-1, :, -1] = r[:n, 1] = 1
    P[n, :, :n], P[n, :, -1] = 0.99 / n, 0.01
    assert fq.solve(fq.MDP(P, r, 1), method=method).v[0] == pytest.approx(100)


def listed(transitions, **options):
    s, a, t, p, r = (np.array(column) for column in zip(*transitions, strict=True))
    return fq.MDP.from_transitions(s, a, np.maximum(t, 0), p, r, t < 0, **options)


def test_a_cycle_that_loses_little_beside_huge_costs():
    cycle = [(0, 0, 2, 1, -1e-9), (1, 0, -1, 1, -1e9), (2, 0, 0, 1, 1e-12)]
    model = listed(
        [*cycle, (2, 1, -1, 0.1, 0), (2, 1, 2, 0.25, -1e9), (2, 1, 2, 0.65, 1e-12)], gamma=1
    )
    assert fq.solve(model, 10, method="policy_iteration").v[0] == pytest.approx(-2.5e9)


def test_a_huge_cost_beside_long_episodes():
    model = listed(
        [(0, 0, 1, 1, 0), (1, 0, 0, 1, 0), (1, 0, -1, 1e-20, 1), (0, 1, -1, 1, -1e300)], gamma=1
    )
    assert_allclose(fq.solve(model).v, 1)


def test_the_policy_earns_the_gain_where_the_bias_is_huge():
    p, rare = 1e-12, []
    for state, action, reward in (0, 0, 0), (1, 0, 1 - 1e-5), (1, 1, 1):
        rare += [(state, action, state, 1 - p, reward), (state, action, 1 - state, p, reward)]
    exact = fq.solve(listed([*rare, (2, 0, 0, 1, 0)], average=True), 1e-8)
    assert exact.policy[1] == 1 and exact.gain[0] == pytest.approx(0.5)


@pytest.mark.parametrize(("reach", "shuffled"), [(1, False), (1, True), (2, True), (3, True)])
def test_stopping_a_long_walk_takes_few_steps(reach, shuffled):
    n = 20_000
    i, name = np.arange(n), np.random.default_rng(0).permutation(n) if shuffled else np.arange(n)
    prize, moves = np.sin(9 * i / n) ** 2 + i / n, [*range(-reach, 0), *range(1, reach + 1)]
    parts = [(name, 0, name, 1, prize, True)]
    parts += [
        (name, 1, name[np.clip(i + d, 0, n - 1)], 0.5 / reach, 0, i % (n - 1) == 0) for d in moves
    ]
    columns = zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)
    exact = fq.solve(fq.MDP.from_transitions(*map(np.concatenate, columns), gamma=1))
    # The value is the least concave function above the prize.
    corners = np.sort(
        ConvexHull(np.column_stack([np.r_[i, 0, n - 1], np.r_[prize, -9, -9]])).vertices
    )[:-2]
    assert_allclose(
        exact.v[name], np.interp(i, corners, prize[corners]), atol=1e-8 + 1e-3 * (reach > 1)
    )
    assert exact.iterations < 150


@pytest.mark.parametrize("criterion", [{"gamma": 0.999}, {"gamma": 1}, {"average": True}])
def test_a_plane_is_settled_by_the_wavefront(criterion, monkeypatch):
    monkeypatch.setattr(descent, "_evaluate", None)
    model = fq.problems.gridworld(200, **criterion)
    exact = fq.solve(model)
    backup = (model.r + model.gamma * (model.P @ exact.v).reshape(-1, 4)).max(axis=1)
    assert abs(backup - exact.v).max() < 1e-9 and exact.v[-1] == 0 and exact.iterations < 20
