"""Average reward: solving, evaluating and learning."""

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from simulated import KINDS, simulator
from zoo import ALGORITHMS, queue, ragged, sparse_model

import fastql as fq

GARNET = fq.problems.garnet(30, 3, 4, average=True, rng=0)


def chain(following, reward, action=0, state=None, **options):
    state = np.arange(len(following)) if state is None else state
    return fq.MDP.from_transitions(state, action, following, 1, reward, average=True, **options)


@settings(max_examples=250)
@given(
    shape=st.tuples(st.integers(1, 30), st.integers(1, 3), st.integers(0, 10**6)),
    ends=st.booleans(),
    rewards=st.sampled_from([None, (0, 1), (-1, 0, 2)]),
    method=st.sampled_from(["auto", "policy_iteration"]),
)
def test_against_a_linear_programme(shape, ends, rewards, method):
    model = sparse_model(*shape, ends=ends, rewards=rewards, average=True)
    exact = fq.solve(model, 1e-8, method=method)
    assert_allclose(exact.gain, oracle.optimal_gain(model), atol=1e-7, rtol=0)
    gain, bias = oracle.gain_and_bias(model, exact.policy)
    assert abs(exact.gain - gain).max() <= exact.error_bound + 1e-12 <= 1.001e-8
    assert_allclose(fq.evaluate(model, exact), gain, atol=1e-8, rtol=0)
    assert_array_equal(exact.v, exact.q[np.arange(model.n_states), exact.policy])

    keeps_gain = (model.P @ gain).reshape(model.shape) > gain[:, None] - 1e-9
    backup = model.r + (model.P @ exact.v).reshape(model.shape)
    assert_allclose(np.where(keeps_gain, backup, -np.inf).max(axis=1), exact.v + gain, atol=1e-6)
    if rewards is None:  # without ties, one end component has one recurrent class
        assert_allclose(exact.v, bias, atol=1e-4, rtol=1e-6)


def test_a_periodic_chain(backend):
    n = 1001
    exact = fq.solve(chain(np.roll(np.arange(n), -1), np.arange(n) == 0), backend=backend)
    assert abs(exact.gain - 1 / n).max() <= exact.error_bound <= 1e-8
    assert_allclose(exact.v[1:], (np.arange(1, n) - (n + 1) / 2) / n, atol=1e-7)


def test_gain_comes_before_any_single_reward():
    model = chain([1, 2, 1, 2], [1000, 0, 1, 2], action=[0, 1, 0, 0], state=[0, 0, 1, 2])
    exact = fq.solve(model)
    assert exact.gain.round(9).tolist() == [2, 1, 2] and exact.policy[0] == exact.q[0].argmax() == 1


def test_bias_breaks_ties_in_gain():
    exact = fq.solve(chain([0, 1, 1], [1, 100, 1], action=[0, 1, 0], state=[0, 0, 1]))
    assert exact.policy[0] == 1 and exact.v.round(7).tolist() == [99, 0]


def test_a_rare_loss_of_gain_is_not_overlooked():
    columns = [0, 0, 0, 1], [0, 1, 1, 0], [0, 0, 1, 1], [1, 1 - 1e-17, 1e-17, 1], [1, 2, 2, 0]
    exact = fq.solve(fq.MDP.from_transitions(*columns, average=True))
    assert exact.policy[0] == 0 and exact.gain[0] == pytest.approx(1) and exact.error_bound < 1e-8


@pytest.mark.parametrize("n", [50, 100_000])
def test_a_queue_against_its_stationary_distribution(n):
    model = queue(n, average=True)
    exact = fq.solve(model, 1e-8)
    service = np.array([0.2, 0.35, 0.5])[exact.policy]
    weight = np.append(1, np.cumprod(0.3 / service[1:]))
    assert (
        abs(exact.gain - weight @ model.r[np.arange(n), exact.policy] / weight.sum()).max() < 1e-8
    )
    assert exact.gain[0] == pytest.approx(oracle.optimal_gain(queue(min(n, 200), average=True))[0])


def test_a_fair_walk_that_mixes_in_a_billion_steps():
    n = 30_000
    s, d = (x.ravel() for x in np.indices((n, 2)))
    walk = fq.MDP.from_transitions(s, 0, np.clip(s + 2 * d - 1, 0, n - 1), 0.5, s, average=True)
    exact = fq.solve(walk, 1e-8)
    assert abs(exact.gain - (n - 1) / 2).max() <= exact.error_bound


@pytest.mark.parametrize("scale", [1e-290, 1e-9, 1e12, 1e290])
def test_rewards_of_any_size(scale):
    for model in (GARNET, sparse_model(20, 2, 5, average=True)):
        exact, scaled = fq.solve(model), fq.MDP(model.P, model.r * scale, average=True)
        assert_array_equal(fq.solve(scaled).policy, exact.policy)
        assert_allclose(fq.evaluate(scaled, exact) / scale, exact.gain, atol=1e-5)


def test_every_constructor():
    import gymnasium
    from quantecon.markov import DiscreteDP

    P, r = GARNET.P.toarray().reshape(30, 3, 30), np.array(GARNET.r)
    assert_allclose(
        fq.solve(fq.MDP.from_quantecon(DiscreteDP(r, P, 0.9), average=True)).gain,
        fq.solve(GARNET).gain,
    )
    lake = fq.MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"), average=True)
    exact = fq.solve(lake)
    assert lake.start_value(exact) == 0 and exact.v[0] == pytest.approx(14 / 17)
    assert "average=True" in repr(lake) and "gain=0" in repr(exact)


@pytest.mark.parametrize(
    ("call", "message"),
    [(lambda: fq.problems.forest(gamma=0.9, average=True), "leave out gamma=0.9"),
     (lambda: fq.problems.forest(horizon=3, average=True), "leave out horizon=3"),
     (lambda: fq.MDP.from_stages([GARNET]), "average=True"),
     (lambda: fq.solve(GARNET, v0=0), "leave out v0"),
     (lambda: fq.learn(GARNET, tolerance=0.1), "give iterations= or samples="),
     (lambda: fq.learn(GARNET, iterations=9, guarantee="asymptotic"), "too rare"),
     (lambda: fq.certify(GARNET, 0.0, 100), "too rare"),
     (lambda: fq.learn(fq.problems.forest(horizon=3), fq.RelativeQ(), 9), "for ever"),
     (lambda: fq.learn(ragged(9, 2, 3, 0, ends=True), fq.RelativeQ(), 9), "terminates"),
     (lambda: fq.learn(simulator("plain"), fq.RelativeQ(), 9, rng=0), "terminates"),
     *[(lambda a=a: fq.learn(GARNET, a, 9), "use RelativeQ")
       for a in ALGORITHMS.values() if not isinstance(a, fq.ModelBased)]],
)  # fmt: skip
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_relative_q_is_the_published_rule(backend, layout):
    """It differs by a constant from the rule that subtracts a mean of Q from each target."""
    model, q = ragged(9, 3, 4, 1, varying=True, gamma=None, average=True), np.zeros((9, 3))
    for t, (following, reward, _) in enumerate(oracle.draws(model, 50, 3, 2), 1):
        q += t**-0.6 * (reward[0] + q.max(axis=1)[following[0]] - q.mean() - q)
    result = fq.learn(model, fq.RelativeQ(), 50, rng=3, replicates=3, backend=backend)
    assert result.error(q)[2] < 1e-12 and abs(result.v[2].mean()) < 1e-12


@pytest.mark.parametrize("algorithm", [fq.RelativeQ(), fq.ModelBased(), None])
@pytest.mark.parametrize(
    "model",
    [GARNET, chain([1, 2, 0], [3, 0, 0]), sparse_model(12, 2, 8, ends=True, average=True),
     queue(10, average=True)],
    ids=["garnet", "periodic", "multichain", "queue"],
)  # fmt: skip
def test_learning_the_gain(model, algorithm):
    n, exact = 200_000, fq.solve(model)
    result = fq.learn(model, algorithm, n, rng=0, replicates=3)
    # A step's noise is at most half the span of the bias, and half of the steps count.
    allowed = 4 * (np.ptp(exact.v) / 2 + 1) / np.sqrt(n / 2)
    assert result.gain.shape == (3, model.n_states)
    assert abs(result.gain - exact.gain).max() < allowed
    assert (exact.gain - fq.evaluate(model, result)).max() < allowed


def test_errors_ignore_a_constant():
    exact = fq.solve(GARNET)
    result = fq.learn(GARNET, fq.RelativeQ(), 10**5, rng=0, record=exact)
    assert result.history.error[-1] == result.error(exact) < result.history.error[10] / 5
    assert result.error(exact.q + 50) == pytest.approx(result.error(exact))


def test_a_discount_near_one():
    model = fq.problems.garnet(30, 3, 4, 0.9999, rng=0)
    exact, n = fq.solve(model), 10**5
    relative, plain = (fq.learn(model, a, n, rng=0) for a in (fq.RelativeQ(), fq.QLearning()))
    assert relative.error(exact) < 4 * np.ptp(exact.v) / 2 / np.sqrt(n / 2) * 10**4
    assert relative.error(exact) < plain.error(exact) / 20


def test_a_moderate_discount_and_absorbing_states():
    for model in (fq.problems.hard(0.8), fq.problems.forest(gamma=0.5), fq.problems.gridworld(3)):
        assert fq.learn(model, fq.RelativeQ(), 10**5, rng=0).error(fq.solve(model)) < 0.2


@pytest.mark.parametrize("kind", ["table", *KINDS])
def test_pauses_and_checkpoints_change_nothing(kind, tmp_path):
    model = GARNET if kind == "table" else simulator(kind, gamma=None, average=True)
    whole = fq.learn(model, fq.RelativeQ(), 100, rng=1, replicates=2, backend="cython")
    fq.Learner(model, fq.RelativeQ(), rng=1, replicates=2, record=[3]).run(37).save(tmp_path / "a")
    resumed = fq.Learner.load(tmp_path / "a", model).run(27).run(36).result()
    assert_array_equal(resumed.q, whole.q)
    assert_array_equal(resumed.gain, whole.gain)
    other = fq.MDP(GARNET.P, GARNET.r, 1) if kind == "table" else simulator(kind, gamma=1)
    with pytest.raises(fq.CheckpointError, match="average"):
        fq.Learner.load(tmp_path / "a", other)


def test_samples_and_q0():
    capped = fq.learn(GARNET, samples=90_000, rng=0)
    assert capped.samples == 90_000 and capped.error_bound is None
    warm = fq.learn(GARNET, iterations=0, q0=fq.solve(GARNET))
    assert warm.error(fq.solve(GARNET)) < 1e-12


def test_ties_on_which_plain_policy_iteration_cycles():
    """Rounding at a discount near 1 makes it switch among equally good loops for ever."""
    rng = np.random.default_rng(0)
    s, a = np.indices((128, 3)).reshape(2, -1)
    for _ in range(60):
        following = np.clip(s + rng.integers(-1, 2, len(s)), 0, 127)
        reward = -1000.0 * rng.integers(2, size=len(s))
        model = fq.MDP.from_transitions(s, a, following, 1, reward, average=True)
        v = np.zeros(128)
        for _ in range(4096):
            v = (reward + v[following]).reshape(128, 3).max(axis=1)
        assert_allclose(fq.solve(model).gain, v / 4096, atol=1000 * 128 / 4096)
