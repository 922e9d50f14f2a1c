"""`compat.install`, the methods that the stand-ins run, and the fork, beside the real packages."""

import copy
import inspect

import hiive.mdptoolbox as fork
import hiive.mdptoolbox.mdp  # noqa: F401
import mdptoolbox as original
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from toolbox_runs import EXACT, ran, random_model
from zoo import python

import fastql as fq
from fastql.compat import mdptoolbox
from fastql.compat.hiive import mdptoolbox as our_fork

pytestmark = pytest.mark.once

FOREST = mdptoolbox.example.forest(8)
CLASSES = [name for name in dir(fork.mdp) if name[0].isupper()]


@pytest.mark.parametrize("first", ["", "import mdptoolbox.example, hiive.mdptoolbox.mdp",
                                   "import sys; sys.path.clear()"])  # fmt: skip
def test_every_form_of_import(first):
    code = f"""
import fastql.compat, fastql.compat.hiive.mdptoolbox
{first}
fastql.compat.install()
import mdptoolbox.example, mdptoolbox.util as util, hiive.mdptoolbox.example, hiive.mdptoolbox.mdp
from mdptoolbox import mdp, error
from mdptoolbox.mdp import ValueIteration
from hiive.mdptoolbox.mdp import QLearning
from hiive import mdptoolbox as fork
things = mdptoolbox.example.forest, util.check, mdp.MDP, error.Error, ValueIteration, QLearning
things += hiive.mdptoolbox.example.rand, hiive.mdptoolbox.mdp.MDP, fork.util.getSpan
print({{thing.__module__.split(".")[0] for thing in things}})
"""
    assert python(code) == "{'fastql'}"


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", ["ValueIteration", "ValueIterationGS", "PolicyIteration"])
def test_iter_is_the_originals(name, seed):
    model = random_model(seed, 12)
    theirs, ours = (ran(p, name, *model, 0.9) for p in (original, mdptoolbox))
    assert ours.iter == theirs.iter


def test_max_iter_limits_only_the_sweeps_of_modified_policy_iteration():
    arguments = *mdptoolbox.example.forest(30), 0.99
    ours = ran(mdptoolbox, "PolicyIterationModified", *arguments, max_iter=2)
    assert_allclose(ours.V, ran(original, "PolicyIteration", *arguments).V, atol=0.01)


@pytest.mark.parametrize(
    "name", sorted({*EXACT, "RelativeValueIteration"} - {"PolicyIterationModified"})
)
def test_max_iter_stops_it(name):
    arguments = *mdptoolbox.example.forest(30), *[0.99] * (name in EXACT)
    with pytest.warns(UserWarning, match="stopped at max_iter=2"):
        short = ran(mdptoolbox, name, *arguments, max_iter=2)
    whole = ran(mdptoolbox, name, *arguments, max_iter=float("inf"))
    assert short.iter == 2 < whole.iter and short.policy != whole.policy


@pytest.mark.parametrize("name", ["ValueIteration", "ValueIterationGS", "PolicyIterationModified"])
def test_as_far_as_it_can(name):
    far = ran(mdptoolbox, name, *FOREST, 0.96, epsilon=1e-300, max_iter=10**30)
    assert_allclose(far.V, ran(original, "PolicyIteration", *FOREST, 0.96).V, rtol=1e-13)


def test_policy_iteration_before_it_runs():
    theirs, ours = (p.mdp.PolicyIteration(*FOREST, 0.9) for p in (original, mdptoolbox))
    assert_array_equal(ours.policy, theirs.policy)
    assert_array_equal(ours.V, theirs.V)
    for v in (None, np.arange(8.0)):
        assert_allclose(ours._bellmanOperator(v), theirs._bellmanOperator(v))
    assert copy.deepcopy(ours)._bellmanOperator()[1][-1] == 4


def test_an_overridden_operator_takes_effect_or_raises():
    def with_a_bonus(name):
        class Generous(getattr(mdptoolbox.mdp, name)):
            def _bellmanOperator(self, V=None):
                policy, values = super()._bellmanOperator(V)
                return policy, values + 1

        return Generous(*FOREST, 0.9)

    truth = np.add(ran(original, "PolicyIteration", *FOREST, 0.9).V, 10)
    for name in ("ValueIteration", "PolicyIterationModified"):
        (solver := with_a_bonus(name)).run()
        assert_allclose(solver.V, truth, atol=0.01)
    for name in ("ValueIterationGS", "PolicyIteration", "QLearning"):
        with pytest.raises(NotImplementedError, match="_bellmanOperator"):
            with_a_bonus(name).run()


@pytest.mark.parametrize("name", EXACT)
def test_a_discount_of_one(name):
    with pytest.raises(fq.SolveError, match="RelativeValueIteration"):
        ran(mdptoolbox, name, *FOREST, 1)
    ending = np.array([[[0.5, 0.5], [0, 1]], [[0, 1], [0, 1]]]), np.array([[1, 1.5], [0, 0]])
    assert pytest.approx((2, 0), abs=0.01) == ran(mdptoolbox, name, *ending, 1).V


def test_a_sparse_mask():
    mask = np.tri(4)
    for given in (sparse.csr_matrix(mask), [sparse.coo_array(mask)] * 2):
        P, _ = mdptoolbox.example.rand(4, 2, is_sparse=True, mask=given)
        assert_array_equal([p.toarray() > 0 for p in P], [mask, mask])


@pytest.mark.parametrize("name", CLASSES)
def test_the_forks_signatures(name):
    theirs, ours = (inspect.signature(getattr(p.mdp, name)).parameters for p in (fork, our_fork))
    assert [(p.name, p.default) for p in ours.values()] == [
        (p.name, p.default) for p in theirs.values()
    ]


@pytest.mark.parametrize("name", ["ValueIteration", "PolicyIteration"])
@pytest.mark.parametrize("every", [None, 2])
def test_the_forks_run_stats(name, every):
    theirs, ours = (
        getattr(p.mdp, name)(*FOREST, gamma=0.9, run_stat_frequency=every) for p in (fork, our_fork)
    )
    reference, records = theirs.run(), ours.run()
    assert records is ours.run_stats and ours.gamma == 0.9
    assert list(records[-1]) == list(reference[-1]) and records[-1]["Iteration"] == theirs.iter
    earlier = [record for record in reference if record["Iteration"] < theirs.iter]
    for mine, record in zip(records[:-1], earlier, strict=True):
        assert list(mine) == list(record)
        assert mine | {"Time": 0} == pytest.approx(record | {"Time": 0}, abs=1e-9)
    assert_allclose(ours.V, ran(original, "PolicyIteration", *FOREST, 0.9).V, atol=0.01)
    assert ours.policy == tuple(ours.p_cumulative[-1][1])


@pytest.mark.parametrize("name", ["ValueIteration", "PolicyIteration", "PolicyIterationModified"])
def test_the_last_of_the_run_stats_is_of_the_answer(name):
    solver = ran(our_fork, name, *mdptoolbox.example.forest(S=1000, p=0.4), 0.99)
    last = solver.run_stats[-1]
    assert last["Mean V"] == pytest.approx(np.mean(solver.V)) == pytest.approx(37.91, abs=0.01)
    assert last["Max V"] == pytest.approx(max(solver.V)) and last["Iteration"] == solver.iter


def test_each_package_names_the_argument_of_get_span_as_its_original_does():
    assert our_fork.util.getSpan(array=np.arange(4)) == mdptoolbox.util.getSpan(W=np.arange(4)) == 3


@pytest.mark.parametrize("ours, theirs", [(mdptoolbox, original), (our_fork, fork)])
def test_a_limit_ends_steps_that_have_no_bound(ours, theirs):
    with pytest.warns(UserWarning, match="V is the last iterate"):
        solver = ran(ours, "ValueIteration", *FOREST, 1, max_iter=5)
    assert_allclose(solver.V, ran(theirs, "ValueIteration", *FOREST, 1, max_iter=5).V)


def test_the_forks_q_learning():
    options = {"alpha": 0.5, "alpha_decay": 0.9997, "epsilon_decay": 0.999, "n_iter": 20_003}
    theirs, ours = (ran(p, "QLearning", *FOREST, 0.9, **options) for p in (fork, our_fork))
    assert list(ours.run_stats[0]) == list(theirs.run_stats[0])
    for key in ("Alpha", "Epsilon", "Gamma", "Iteration"):
        assert_allclose(*([record[key] for record in s.run_stats] for s in (ours, theirs)))
    assert (ours.alpha, ours.epsilon) == pytest.approx((theirs.alpha, theirs.epsilon))
    assert len(ours.v_mean) == len(theirs.v_mean) and len(ours.error_mean) == len(theirs.error_mean)
    assert tuple(ours.p_cumulative[-1][1]) == ours.policy


def test_its_records_are_those_of_the_plain_rule():
    def run(callback):
        np.random.seed(0)
        return ran(
            our_fork, "QLearning", *FOREST, 0.9, alpha=0.9, n_iter=3000, iter_callback=callback
        )

    calls, q = [], np.zeros((8, 2))
    solver = run(lambda *step: calls.append(step))
    for (s, a, following), record in zip(calls, solver.run_stats, strict=True):
        change = record["Alpha"] * (FOREST[1][s, a] + 0.9 * q[following].max() - q[s, a])
        q[s, a] += change
        expected = s, a, FOREST[1][s, a], abs(change), q.max(), q.max(axis=1).mean()
        keys = "State", "Action", "Reward", "Error", "Max V", "Mean V"
        assert [record[key] for key in keys] == pytest.approx(expected)
    assert_array_equal(run(None).Q, solver.Q)
    assert_allclose(solver.Q, q)


@pytest.mark.parametrize("package", [fork, our_fork])
def test_a_callback_that_returns_true_restarts(package):
    np.random.seed(0)
    calls = []
    ran(
        package,
        "QLearning",
        *FOREST,
        0.9,
        iter_callback=lambda *step: calls.append(step) or len(calls) % 7 == 0,
    )
    jumps = np.flatnonzero(np.array(calls)[1:, 0] != np.array(calls)[:-1, 2])
    assert len(jumps) > 1000 and set(jumps % 7) == {6}
