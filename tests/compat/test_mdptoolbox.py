"""The pymdptoolbox stand-in and `from_quantecon`, beside the real packages."""

import inspect

import mdptoolbox as original
import mdptoolbox.example
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from quantecon.markov import DiscreteDP
from scipy import sparse
from toolbox_runs import EXACT, ran, random_model

import fastql as fq
from fastql.compat import mdptoolbox

pytestmark = pytest.mark.once

pytestmark = pytest.mark.filterwarnings(
    "ignore::scipy.sparse.SparseEfficiencyWarning", "ignore:the matrix subclass"
)

ARGUMENTS = dict.fromkeys([*EXACT, "QLearning"], (0.9,))
ARGUMENTS |= {"RelativeValueIteration": (), "FiniteHorizon": (0.9, 4)}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_signatures_and_attributes(name):
    theirs, ours = (
        inspect.signature(getattr(p.mdp, name)).parameters for p in (original, mdptoolbox)
    )
    assert [(p.name, p.default) for p in ours.values()] == [
        *((p.name, p.default) for p in theirs.values()),
        ("skip_check", False),
    ]
    model = mdptoolbox.example.forest()
    theirs, ours = (ran(p, name, *model, *ARGUMENTS[name]) for p in (original, mdptoolbox))
    for attribute in (
        "V",
        "policy",
        "time",
        "iter",
        "S",
        "A",
        "P",
        "R",
        "Q",
        "average_reward",
        "mean_discrepancy",
    ):
        if hasattr(theirs, attribute):
            mine, reference = getattr(ours, attribute), getattr(theirs, attribute)
            assert isinstance(reference, type(mine)), attribute
            assert attribute == "mean_discrepancy" or np.shape(mine) == np.shape(reference)


@given(seed=st.integers(0, 999), discount=st.sampled_from([0.1, 0.9, 0.99]))
def test_random_models(seed, discount):
    model = random_model(seed)
    truth = ran(original, "PolicyIteration", *model, discount)
    for name in EXACT:
        ours = ran(mdptoolbox, name, *model, discount)
        assert_allclose(ours.V, truth.V, atol=1e-8 if name == "PolicyIteration" else 0.01, rtol=0)
    assert (
        ran(mdptoolbox, "PolicyIteration", *model, discount, [1] * 6, eval_type=1).policy
        == truth.policy
    )

    h = np.arange(6.0)
    theirs, ours = (ran(p, "FiniteHorizon", *model, discount, 5, h) for p in (original, mdptoolbox))
    assert_allclose(ours.V, theirs.V)
    assert_array_equal(ours.policy, theirs.policy, strict=True)

    P = 0.9 * model[0] + 0.1 / 6  # one recurrent class, without which the original never ends
    P /= P.sum(axis=2, keepdims=True)
    theirs, ours = (
        ran(p, "RelativeValueIteration", P, model[1], 1e-8) for p in (original, mdptoolbox)
    )
    assert ours.average_reward == pytest.approx(theirs.average_reward, abs=2e-8)
    assert_allclose(ours.V, theirs.V, atol=1e-6)


def test_average_reward_on_periodic_and_divided_chains():
    swap = ran(mdptoolbox, "RelativeValueIteration", np.array([[[0, 1], [1, 0]]]), [1, 0], 1e-6)
    assert swap.average_reward == pytest.approx(0.5, abs=1e-6)
    with pytest.raises(fq.SolveError, match="depends on where"):
        ran(mdptoolbox, "RelativeValueIteration", np.eye(2)[None], [1, 0])


def objects(items):
    array = np.empty(len(items), object)
    for i, item in enumerate(items):
        array[i] = item
    return array


def test_input_forms():
    P, R = random_model(0)
    r = (P * R).sum(axis=2).T
    csr = [sparse.csr_matrix(p) for p in P]
    truth = ran(original, "PolicyIteration", P, R, 0.9).V
    rewards = [
        R, R.tolist(), objects(R), [sparse.csr_matrix(x) for x in R], r, r.tolist(), r.T.tolist(),
        np.asmatrix(r), sparse.csr_matrix(r), tuple(r.T),
        [x[:, None] for x in r.T], [x[None] for x in r.T],
        [sparse.csr_matrix(x[:, None]) for x in r.T],
    ]  # fmt: skip
    for transitions in [
        P,
        P.tolist(),
        tuple(map(np.asmatrix, P)),
        objects(P),
        csr,
        objects(csr),
        [P[0], *csr[1:]],
    ]:
        for reward in rewards:
            assert_allclose(ran(mdptoolbox, "PolicyIteration", transitions, reward, 0.9).V, truth)
    for n_states in (3, 6):  # as many states as actions, and more
        P, by_state = random_model(1, n_states)[0], np.arange(n_states)
        truth = ran(original, "PolicyIteration", P, np.tile(by_state, (3, 1)).T, 0.9).V
        for reward in (by_state, by_state.tolist()):
            assert_allclose(ran(mdptoolbox, "PolicyIteration", P, reward, 0.9).V, truth)


def test_q_learning_finds_the_forest_policy_and_repeats():
    found = []
    for _ in range(2):
        np.random.seed(0)
        found.append(ran(mdptoolbox, "QLearning", *mdptoolbox.example.forest(), 0.96))
    assert found[0].V == found[1].V and found[0].policy == (0, 0, 0)
    assert_allclose(found[0].V, [74.6496, 78.1056, 82.1056], rtol=0.02)
    assert len(found[0].mean_discrepancy) == 100


def test_examples():
    for name, arguments in [("small", ()), ("forest", ()), ("forest", (7, 3, 5, 0.3))]:
        theirs, ours = (getattr(p.example, name)(*arguments) for p in (original, mdptoolbox))
        for mine, reference in zip(ours, theirs, strict=True):
            assert_array_equal(mine, reference, strict=True)
    as_sparse = mdptoolbox.example.forest(7, is_sparse=True)[0]
    assert_array_equal([p.toarray() for p in as_sparse], original.example.forest(7)[0])
    for is_sparse in (False, True):
        original.util.check(*mdptoolbox.example.rand(8, 2, is_sparse))
    mask = np.tri(4)
    assert_array_equal(mdptoolbox.example.rand(4, 2, mask=mask)[0] > 0, [mask, mask])


@pytest.mark.parametrize(
    ("P", "R", "error"),
    [(np.ones((1, 2, 2)), np.zeros(2), "StochasticError"),
     (np.array([[[2.0, -1], [0, 1]]]), np.zeros(2), "NonNegativeError"),
     (np.eye(2)[None], np.zeros(3), "InvalidError"), (np.eye(2), np.zeros(2), "InvalidError")],
)  # fmt: skip
def test_the_same_errors(P, R, error):
    for package in (original, mdptoolbox):
        with pytest.raises(getattr(package.error, error)):
            package.util.check(P, R)


def test_matrix_checks():
    for package in (original, mdptoolbox):
        with pytest.raises(package.error.SquareError):
            package.util.checkSquareStochastic(np.ones((2, 3)) / 3)
        assert package.util.getSpan(np.array([3, -1, 2])) == 4


def test_settings(capsys):
    model = mdptoolbox.example.forest()
    with pytest.raises(AssertionError, match="discount is 2"):
        mdptoolbox.mdp.ValueIteration(*model, 2)
    solver = mdptoolbox.mdp.ValueIteration(
        *model, 0.96, max_iter=1, initial_value=[0, 0, 90], skip_check=True
    )
    solver.setVerbose()
    with pytest.warns(UserWarning, match="max_iter=1"):
        solver.run()
    assert solver.iter == 1 and pytest.approx((0, 77.76, 81.76)) == solver.V
    solver.max_iter = 1e30
    solver.run()
    assert "V is within" in capsys.readouterr().out
    assert solver.V[0] == pytest.approx(74.6496, abs=0.01)


@pytest.mark.parametrize("form", ["product", "dense pairs", "sparse pairs"])
@pytest.mark.parametrize("seed", range(3))
def test_quantecon(form, seed):
    rng = np.random.default_rng(seed)
    Q, R = rng.dirichlet(np.ones(7), (7, 4)), rng.normal(size=(7, 4))
    R[:, 1:][rng.random((7, 3)) < 0.4] = -np.inf
    s, a = rng.permutation(np.argwhere(-np.inf < R)).T.copy()
    rows = sparse.csr_matrix(Q[s, a]) if form == "sparse pairs" else Q[s, a]
    ddp = DiscreteDP(R, Q, 0.95) if form == "product" else DiscreteDP(R[s, a], rows, 0.95, s, a)
    theirs, ours = ddp.solve("pi"), fq.solve(fq.MDP.from_quantecon(ddp))
    assert_allclose(ours.v, theirs.v, atol=1e-8, rtol=0)
    assert_array_equal(ours.policy, theirs.sigma)
    assert_array_equal(ours.q == -np.inf, np.isinf(R))


def test_nested_lists_of_rewards_are_read_as_the_array_they_spell():
    P, R = mdptoolbox.example.small()
    for reward in (R, R.tolist(), tuple(R.T)):
        solver = ran(mdptoolbox, "PolicyIteration", P.tolist(), reward, 0.9)
        assert_allclose(solver.V, [42.44186, 36.04651], rtol=1e-6)
    with pytest.raises(mdptoolbox.error.InvalidError, match="by state or by action"):
        mdptoolbox.mdp.PolicyIteration(P, list(R), 0.9)


@pytest.mark.parametrize("name", ARGUMENTS)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_attributes_assigned_before_run_take_effect(name, is_sparse):
    P, R = mdptoolbox.example.forest(4, is_sparse=is_sparse)
    new_P, new_R = mdptoolbox.example.forest(4, r1=9, p=0.4, is_sparse=is_sparse)
    arguments = ARGUMENTS[name]
    changes = [
        ({"R": new_R if name == "QLearning" else tuple(new_R.T)}, (P, new_R, *arguments)),
        ({"P": new_P}, (new_P, R, *arguments)),
    ]
    if arguments:
        changes.append(({"discount": 0.5}, (P, R, 0.5, *arguments[1:])))
    if name == "FiniteHorizon":
        changes.append(({"N": 7}, (P, R, 0.9, 7)))
        changes.append(({"h": [1, 2, 3, 4]}, (P, R, 0.9, 4, [1, 2, 3, 4])))
    for attributes, as_arguments in changes:
        solver = getattr(mdptoolbox.mdp, name)(P, R, *arguments)
        for attribute, value in attributes.items():
            setattr(solver, attribute, value)
        np.random.seed(0)
        solver.run()
        np.random.seed(0)
        assert_array_equal(solver.V, ran(mdptoolbox, name, *as_arguments).V)


def test_attributes_changed_in_place_or_to_bad_values():
    P, R = mdptoolbox.example.forest()
    solver = mdptoolbox.mdp.ValueIteration(P, R, 0.96)
    solver.R[1][:] = 100
    solver.thresh = 1e-9
    solver.run()
    assert_allclose(solver.V, 2500, rtol=1e-10)
    solver.discount = 2
    with pytest.raises(AssertionError, match="discount is 2"):
        solver.run()
