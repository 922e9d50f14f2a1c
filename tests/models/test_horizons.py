"""Terminal values, and simulators whose stages differ."""

import pickle

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from staged_models import (
    KINDS,
    MODEL,
    OPTIONS,
    SALVAGE,
    staged,
    staged_table,
)
from zoo import ALGORITHMS, ragged

import fastql as fq


class PlainQ(fq.variants.Rule):
    def update(self, q, draw, t):
        return q + (draw.backup(q.max(axis=-1)) - q) / (1 + t / 3)


def test_solving_and_evaluating(backend):
    exact = fq.solve(MODEL, backend=backend)
    assert_allclose(exact.q, oracle.optimal(MODEL), atol=1e-13)
    assert_allclose(fq.evaluate(MODEL, exact), exact.v, atol=1e-13)
    assert_array_equal([it.v for it in fq.iterates(MODEL)], exact.v[::-1])


def test_against_quantecon():
    from quantecon.markov import DiscreteDP, backward_induction

    table = fq.problems.garnet(7, 2, 3, rng=0)
    ddp = DiscreteDP(np.array(table.r), table.P.toarray().reshape(7, 2, 7), 0.9)
    v, policy = backward_induction(ddp, 4, SALVAGE)
    exact = fq.solve(fq.MDP.from_quantecon(ddp, horizon=4, terminal=SALVAGE))
    assert_allclose(exact.v, v[:-1])
    assert_array_equal(exact.policy, policy)


@pytest.mark.parametrize("algorithm", [*ALGORITHMS.values(), fq.VarianceReducedQ(), PlainQ()])
def test_every_algorithm_is_exact_without_noise(algorithm, backend, layout):
    model = ragged(7, 2, 1, 3, ends=True, horizon=3, terminal=SALVAGE)
    n = 200_000 if isinstance(algorithm, fq.AsyncQ) else 3000
    if isinstance(algorithm, fq.AsyncQ):  # which meets only the states that can be reached
        result = fq.learn(model, algorithm, n, rng=0, backend=backend)
        assert_allclose(result.q[0], oracle.optimal(model)[0], atol=0.01)
    else:
        result = fq.learn(model, algorithm, n, rng=0, replicates=3, backend=backend)
        assert result.error(oracle.optimal(model)).max() < 0.04


def test_they_are_the_same_as_one_more_stage():
    """That stage pays them for any action, and Q-learning at rate 1 knows it at once."""
    stage = ragged(7, 2, 3, 1)
    ending = fq.MDP(stage.P, SALVAGE)
    longer = fq.MDP.from_stages([stage, stage, ending], 0.9)
    shorter = fq.MDP.from_stages([stage, stage], terminal=SALVAGE)
    assert_allclose(fq.solve(shorter).q, fq.solve(longer).q[:2])


def test_returns_include_them():
    model = fq.MDP([[[1.0]]], [1], horizon=2, terminal=10)
    assert fq.learn(model, fq.AsyncQ(), 10, record=[10]).history.returns.tolist() == [12]


def test_model_based_still_pools_the_stages():
    model = fq.MDP([[[0.5, 0.5]]] * 2, [0, 0], horizon=50, terminal=[0, 1])
    errors = fq.learn(model, fq.ModelBased(), 8, replicates=200, rng=0).q[:, -1, 0, 0] - 0.5
    assert errors.std() == pytest.approx(0.5 / np.sqrt(8 * 50), rel=4 / np.sqrt(2 * 200))


@pytest.mark.parametrize("guarantee", ["proven", "asymptotic"])
@pytest.mark.parametrize("scale", [1, 1e6])
def test_bounds(guarantee, scale):
    model = ragged(7, 2, 3, 0, terminal=SALVAGE * scale, **OPTIONS)
    exact = fq.solve(model)
    result = fq.learn(model, tolerance=0.2 * scale, guarantee=guarantee, delta=0.001, rng=0)
    assert (result.lower <= exact.q).all() and (exact.q <= result.upper).all()
    loss = (exact.v - fq.evaluate(model, result)).max()
    assert loss <= result.policy_loss_bound + 1e-9 * scale < scale


def test_a_checkpoint_knows_them(tmp_path):
    fq.Learner(MODEL, rng=0).run(5).save(tmp_path / "run")
    resumed = fq.Learner.load(tmp_path / "run", pickle.loads(pickle.dumps(MODEL))).run(5)
    assert_array_equal(resumed.result().q, fq.learn(MODEL, iterations=10, rng=0).q)
    with pytest.raises(fq.CheckpointError, match="terminal values differ"):
        fq.Learner.load(tmp_path / "run", ragged(7, 2, 3, 0, **OPTIONS))


@pytest.mark.parametrize("kind", KINDS)
def test_a_staged_simulator_learns_its_table(kind):
    model, truth, n = staged(kind), oracle.optimal(staged_table()), 2000
    allowed = 4 * np.ptp(SALVAGE) / 2 * np.sqrt(3 / n)
    for algorithm in (fq.QLearning(fq.Linear()), PlainQ()):
        assert fq.learn(model, algorithm, n, rng=0).error(truth) < 2 * allowed
    result = fq.learn(model, samples=n * model.n_pairs, rng=0)
    assert result.error(truth) < min(allowed, result.error_bound)

    v = fq.learn(model.with_policy(result.policy), fq.ModelBased(), n, rng=0).v
    assert_allclose(v, fq.evaluate(staged_table(), result), atol=allowed)


@pytest.mark.parametrize("kind", KINDS)
def test_a_trajectory_passes_its_stage(kind):
    n = 3000 if kind == "vectorized" else 30_000
    q = fq.learn(staged(kind, terminal=None), fq.AsyncQ(epsilon=1), n, rng=0).q
    assert_allclose(q[2], staged_table().r[2], atol=0.01)


def test_compiled_or_not_the_draws_are_the_same():
    one, other = (fq.learn(staged(kind), iterations=20, rng=0).q for kind in ("plain", "njit"))
    assert_array_equal(one, other)


def test_a_policy_that_varies_on_a_simulator_that_does_not():
    model = fq.Simulator(lambda state, action, rng: (0, action, False), 1, 2, horizon=3)
    following = model.with_policy([[1], [0], [1]])
    assert fq.learn(following, fq.ModelBased(), 1).v.ravel().tolist() == [2, 1, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [(lambda: fq.problems.forest(terminal=[0, 0, 1]), "needs a horizon"),
     (lambda: fq.problems.forest(horizon=2, terminal=[0, 1]), "each of the 3 states"),
     (lambda: fq.problems.forest(horizon=2, terminal=[0, 1, np.nan]), r"terminal\[2\] is nan"),
     (lambda: fq.MDP.from_stages([MODEL, MODEL]), r"stages\[0\] has terminal values"),
     (lambda: staged("plain", horizon=None, terminal=None), "needs a horizon"),
     (lambda: staged("plain", horizon=4), "available has shape"),
     (lambda: fq.learn(staged("plain", lambda s, a, rng: (0, 0, 0)), iterations=1),
      r"step\(state, action, rng, stage\) must"),
     (lambda: fq.learn(staged("plain", lambda s, a, rng, h: (4 * h, 0, 0)), iterations=1),
      r"step\(state=0, action=0, stage=2\) returned next_state 8")],
)  # fmt: skip
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
