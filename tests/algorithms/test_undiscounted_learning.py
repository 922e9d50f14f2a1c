"""Learning with gamma = 1: values that converge and a policy that earns them, or a refusal."""

import gymnasium as gym
import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastql as fq
from fastql.compat import mdptoolbox

MODEL_FREE = [fq.QLearning(), fq.QLearning(average=True), fq.DoubleQ(), fq.AsyncQ(), fq.SpeedyQ()]
model_free = pytest.mark.parametrize("algorithm", MODEL_FREE, ids=repr)


def lake(**options):
    return fq.MDP.from_gymnasium(gym.make("FrozenLake-v1", **options), gamma=1)


def gambler():
    rows = [
        (s, stake, s + move, p, s + move == 20, s + move in (0, 20))
        for s in range(1, 20)
        for stake in range(min(s, 20 - s) + 1)
        for move, p in [(stake, 0.4), (-stake, 0.6)]
    ]
    return fq.MDP.from_transitions(*np.array(rows).T, gamma=1, start=10)


def as_simulator(table, kind="vectorized"):
    outcomes, n_actions = table.outcomes, table.n_actions
    row = np.repeat(np.arange(len(outcomes.start) - 1), np.diff(outcomes.start))
    cuts = row + np.concatenate([p.cumsum() for p in np.split(outcomes.p, outcomes.start[1:-1])])
    target, reward = outcomes.target.astype(np.int64), outcomes.each_reward()

    def one(state, action, rng):
        j = np.searchsorted(cuts, state * n_actions + action + rng.uniform(1e-9, 1 - 1e-9))
        return max(target[j], 0), reward[j], target[j] < 0

    def many(state, action, rng):
        j = cuts.searchsorted(state * n_actions + action + rng.uniform(1e-9, 1 - 1e-9, len(state)))
        return np.maximum(target[j], 0), reward[j], target[j] < 0

    step = {"plain": one, "njit": numba.njit(one), "vectorized": many}[kind]
    return fq.Simulator(
        step, *table.shape, 1, available=table.available, vectorized=kind == "vectorized"
    )


def fair_bet():
    """A game that can be played for ever at no expected gain, or left for 1."""
    columns = [0, 0, 1], 0, [0.25, 0.75, 1], [3, -1, 1], [0, 0, 1]
    return fq.MDP.from_transitions(0, *columns, gamma=1, start=0)


LOOPING = {
    "lake": (lake(), 14 / 17),
    "firm lake": (lake(is_slippery=False), 1),
    "gambler": (gambler(), 0.4),
    "fair bet": (fair_bet(), 1),
}


@pytest.mark.parametrize("name", LOOPING)
@pytest.mark.parametrize("simulated", [False, True])
@pytest.mark.parametrize("algorithm", [None, fq.ModelBased(1e-6)], ids=["default", "perturbed"])
def test_values_and_a_policy_that_earns_them(name, simulated, algorithm):
    table, value = LOOPING[name]
    model = as_simulator(table) if simulated else table
    result = fq.learn(model, algorithm, 10_000, replicates=3, rng=0)
    # The lake's estimate is the noisiest, with a standard error of 0.005.
    assert_allclose(table.start_value(result.v), value, atol=0.025)
    assert_allclose(table.start_value(fq.evaluate(table, result)), value, atol=1e-3)


@model_free
@pytest.mark.parametrize("name", LOOPING)
@pytest.mark.parametrize("simulated", [False, True])
def test_an_algorithm_that_a_loop_would_mislead_is_refused(algorithm, name, simulated):
    table = LOOPING[name][0]
    with pytest.raises(ValueError, match=r"loop for ever at zero reward.*ModelBased"):
        fq.learn(as_simulator(table) if simulated else table, algorithm, 10)


@pytest.mark.parametrize("kind", ["plain", "njit"])
def test_every_kind_of_simulator_is_probed(kind):
    with pytest.raises(ValueError, match="loop for ever"):
        fq.Learner(as_simulator(gambler(), kind), fq.QLearning())


def test_a_rare_prize_after_a_loop_is_found():
    table = fq.MDP.from_transitions(0, [0, 1, 1], 0, [1, 0.99, 0.01], [0, 0, 9], [0, 1, 1], gamma=1)
    with pytest.raises(ValueError, match="loop for ever"):
        fq.Learner(as_simulator(table), fq.QLearning())


def test_a_rare_end_is_not_taken_for_none():
    table = fq.MDP.from_transitions(0, 0, 0, [0.998, 0.002], 1, [0, 1], gamma=1)
    for algorithm in (fq.QLearning(), fq.ModelBased()):
        assert fq.learn(as_simulator(table), algorithm, 3, rng=0).v[0] > 1


@model_free
@pytest.mark.parametrize("simulated", [False, True])
@pytest.mark.parametrize("q0", [0, 5, -50])
def test_an_absorbing_goal_is_harmless_from_any_start(algorithm, simulated, q0):
    grid = fq.problems.gridworld(3, gamma=1)
    kind = "vectorized"
    if isinstance(algorithm, fq.AsyncQ):
        kind, algorithm = "plain", fq.AsyncQ(start=0, time_limit=10)
    model = as_simulator(grid, kind) if simulated else grid
    result = fq.learn(model, algorithm, 20_000, q0=q0, rng=0)
    assert result.v[-1] == 0
    if q0 >= 0 or not isinstance(algorithm, fq.AsyncQ):  # which explores little from a low start
        assert result.v[0] == pytest.approx(fq.solve(grid).v[0], abs=0.5)


def test_a_loop_beside_losses_suits_only_rules_that_do_not_overshoot():
    table = fq.MDP.from_transitions(0, [0, 1, 1], 0, [1, 0.5, 0.5], [0, 0, -2], [0, 1, 1], gamma=1)
    assert_allclose(fq.learn(table, iterations=10**4, q0=3, rng=0).q, [[0, -1]], atol=0.2)
    with pytest.raises(ValueError, match="SpeedyQ never corrects"):
        fq.Learner(table, fq.SpeedyQ())


@pytest.mark.parametrize("name", ["Taxi-v4", "CliffWalking-v1"])
def test_the_default_stays_q_learning_where_that_works(name):
    model = fq.MDP.from_gymnasium(gym.make(name), gamma=1)
    learner = fq.Learner(model, rng=0)
    assert learner.algorithm == fq.QLearning()
    assert learner.run(5000).result().error(fq.solve(model)) < 1e-6


@pytest.mark.parametrize("algorithm", [None, fq.ModelBased(), *MODEL_FREE], ids=repr)
@pytest.mark.parametrize(
    "table",
    [fq.MDP([[[1.0]]], [-1], 1), fq.MDP.from_transitions(0, [0, 1], 0, 1, [1, 0], [0, 1], 1),
     fq.MDP.from_transitions([0, 1, 0], [0, 0, 1], [1, 0, 0], 1, [1, -1, -5], [0, 0, 1], 1)],
    ids=["no end", "a gaining cycle", "a cycle that never settles"],
)  # fmt: skip
def test_what_solve_refuses_learn_refuses(table, algorithm):
    with pytest.raises(fq.SolveError) as refusal:
        fq.solve(table)
    for model in (table, as_simulator(table)):
        with pytest.raises(fq.SolveError) as same:
            fq.learn(model, algorithm, 50, rng=0)
        assert str(same.value).startswith(str(refusal.value))


@settings(max_examples=120)
@given(seed=st.integers(0, 10**6), named=st.booleans())
def test_random_models(seed, named):
    rng, n = np.random.default_rng(seed), 4
    P = rng.multinomial(2, np.ones(n + 1) / (n + 1), (n, 2)) / 2
    r = rng.choice([0, 0, 0, -1, 1], (n, 2))
    s, a, t = (x.ravel() for x in np.indices(P.shape))
    model = fq.MDP.from_transitions(s, a, t % n, P.ravel(), r[s, a], t == n, gamma=1)
    try:
        exact = fq.solve(model)
    except fq.SolveError:
        with pytest.raises(fq.SolveError):
            fq.Learner(model)
        return
    try:
        learner = fq.Learner(model, fq.QLearning() if named else None, rng=seed)
    except ValueError as error:
        assert named and "ModelBased" in str(error)
        return
    result, slack = learner.run(200_000).result(), 0.1 * (1 + abs(exact.v).max())
    assert result.error(exact) < slack
    assert_allclose(fq.evaluate(model, result), exact.v, atol=slack)


def test_counts_of_a_simulator_do_not_depend_on_pauses(tmp_path):
    model = as_simulator(fair_bet())
    fq.Learner(model, rng=0).run(77).save(tmp_path / "run")
    resumed, whole = fq.Learner.load(tmp_path / "run", model).run(223), fq.Learner(model, rng=0)
    norms = (learner._driver.engine.export()["moments"] for learner in (resumed, whole.run(300)))
    assert_array_equal(*norms)


def test_the_stand_in():
    P = np.array([np.eye(2), [[0, 1], [0, 1]]])
    solver = mdptoolbox.mdp.QLearning(P, np.array([[0, 1], [0, 0]]), 1, 200)
    solver.run()
    assert solver.policy[0] == 1 and solver.V == (1, 0)


@pytest.mark.parametrize("cost", [1e-2, 1e-9])
@pytest.mark.parametrize("prizes", [[1, 0], [-1, -1]], ids=["noisy gain", "certain loss"])
def test_a_loop_that_costs_little(cost, prizes):
    """Q-learning converges here, but its policy waits for ever through millions of iterations."""
    columns = [0, 1, 1], 0, [1, 0.5, 0.5], [-cost / 2, *prizes], [0, 1, 1]
    model = fq.MDP.from_transitions(0, *columns, gamma=1)
    result = fq.learn(model, iterations=10**4, replicates=8, rng=0)
    assert_allclose(fq.evaluate(model, result), np.mean(prizes))
