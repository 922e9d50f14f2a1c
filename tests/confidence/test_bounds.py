"""Proven bounds: each formula against an independent one, and coverage where they are tightest."""

from collections import Counter
from dataclasses import replace

import bounds_oracle
import gymnasium as gym
import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from simulated import simulator, table
from zoo import MODELS, ragged

import fastql as fq
from fastql import kernels
from fastql._util.threads import Team
from fastql.confidence import proven as advantages
from fastql.confidence import robust as robust_backup
from fastql.confidence.evidence import Evidence
from fastql.confidence.proven import Proven
from fastql.exact.optimum import Optimum
from fastql.sampling.tally import Tally

RANGE = {"reward_range": (-1, 2)}


def proven(model, iterations, **options):
    return fq.learn(model, iterations=iterations, guarantee="proven", **{"rng": 0} | options)


def assert_same_bounds(result, expected):
    """The search stops within a small fraction of the width, on the safe side."""
    lower, upper = (bound.reshape(result.q.shape) for bound in expected)
    slack = 0.006 * (upper - lower).max()
    assert (lower - slack <= result.lower).all() and (result.lower <= lower + 1e-6).all()
    assert (upper - 1e-6 <= result.upper).all() and (result.upper <= upper + slack).all()


def test_the_function_that_stands_for_the_logarithm():
    x = np.append(-1 + np.geomspace(1e-9, 1, 2000), np.geomspace(1e-3, 1e9, 2000))
    assert (bounds_oracle.g(x) <= np.log1p(x) + 1e-15).all()
    assert np.exp(bounds_oracle.g(x)).max() <= robust_backup.LARGEST_GAIN
    assert np.exp(-robust_backup.SURCHARGES).sum() <= 1


@pytest.mark.parametrize(("gamma", "horizon"), [(0.5, None), (1, 3)])
@pytest.mark.parametrize("n", [150, 1000])
def test_the_formula_on_a_table(gamma, horizon, n, backend):
    model = ragged(4, 2, 4, 3, varying=True, ends=True, gamma=gamma, horizon=horizon)
    counts, rows = Counter(), model.outcomes
    for following, reward, _ in oracle.draws(model, n, 0):
        for h, s, a in np.ndindex(following.shape):
            counts[s, a, following[h, s, a], reward[h, s, a]] += 1
    samples = [[], [], [], []]
    for s, a in np.ndindex(4, 2):
        own = slice(*rows.start[2 * s + a : 2 * s + a + 2])
        outcomes = rows.target[own], rows.reward[own]
        times = np.array([counts[s, a, *outcome] for outcome in zip(*outcomes, strict=True)])
        samples[s].append((*outcomes, times))
    limits = rows.reward.min(), rows.reward.max()
    expected = bounds_oracle.bounds(samples, gamma, horizon, 0.1, limits, complete=True)
    assert_same_bounds(proven(model, n, delta=0.1, backend=backend), expected)


def recorded(reward_of):
    """A simulator, and a function that gives all its answers so far, by pair."""
    calls = [[[], []] for _ in range(3)]

    def step(state, action, rng):
        following, ended = (state + action + (rng.random() < 0.3)) % 3, rng.random() < 0.1
        reward = reward_of(0 if ended else following, action, rng)
        calls[state][action].append((-1 if ended else following, reward))
        return following, reward, ended

    def samples():
        listed = [[np.unique(c, axis=0, return_counts=True) for c in pairs] for pairs in calls]
        return [[(u[:, 0].astype(int), u[:, 1], times) for u, times in pairs] for pairs in listed]

    return step, samples


@pytest.mark.parametrize(("gamma", "horizon"), [(0.5, None), (1, 2)])
def test_the_formula_on_a_simulator(gamma, horizon):
    step, samples = recorded(lambda following, action, rng: 0.5 * following - action)
    result = proven(fq.Simulator(step, 3, 2, gamma, horizon=horizon, reward_range=(-3, 5)), 2000)
    assert_same_bounds(
        result, bounds_oracle.bounds(samples(), gamma, horizon, 0.05, (-3, 5), False)
    )


def test_rewards_that_vary_cost_little_more_than_keeping_every_sample():
    step, samples = recorded(lambda following, action, rng: following + rng.exponential(0.3) % 3)
    result = proven(fq.Simulator(step, 3, 2, horizon=1, reward_range=(0, 5)), 1500)
    lower, upper = bounds_oracle.bounds(samples(), 1, 1, 0.05, (0, 5), False)
    assert (result.lower <= lower).all() and (upper <= result.upper).all()
    assert (result.upper - result.lower <= 1.1 * (upper - lower)).all()


def coins(p, prize, n_states=1):
    state = np.repeat(np.arange(n_states), 2)
    chance, reward = np.tile([p, 1 - p], n_states), np.tile([prize, 0], n_states)
    return fq.MDP.from_transitions(state, 0, state, chance, reward, True, gamma=0.5)


@pytest.mark.parametrize(("p", "n"), [(0.5, 400), (0.02, 400), (1e-4, 3000)])
def test_the_exact_chance_of_a_miss(p, n):
    """One coin has a binomial count, so the chance can be summed, at a risk where it is large."""
    delta, missed = 0.9, 0
    model = coins(p, 1)
    for heads in range(int(stats.binom.isf(1e-9, n, p)) + 1):
        times = np.array([n - heads, heads], float)
        lower, upper = Proven(evidence(model, times), delta).bounds
        missed += stats.binom.pmf(heads, n, p) * (not lower.item() <= p <= upper.item())
    assert missed <= 0.8 * delta / 10  # the risk is spread over many more bets than ten


def evidence(model, times):
    rows, reward = model.outcomes, model.outcomes.each_reward()
    zero = (rows.mean_reward == 0) & model.available.ravel()
    tally = Tally(
        rows.start, rows.target, times, reward, 0 * reward, (reward.min(), reward.max()), zero
    )
    return Evidence(tally, model.criterion, model.available_by_stage, kernels.nearest(), Team(1))


def test_many_pairs_are_covered_together():
    """Without a share of the risk for each, some of these 20,000 coins would be missed."""
    result = proven(coins(0.5, 1, 20_000), 400, delta=0.9)
    assert (result.lower <= 0.5).all() and (result.upper >= 0.5).all()
    assert (result.upper - 0.5).min() < 0.06  # and the luckiest comes close


@pytest.mark.parametrize("prize", [1000, -1000])
def test_an_outcome_that_was_never_seen(prize):
    def step(state, action, rng):
        return state, prize * (rng.random(len(state)) < 1e-4), True

    limits = tuple(sorted((0, prize)))
    for model in (
        coins(1e-4, prize),
        fq.Simulator(step, 1, 1, vectorized=True, reward_range=limits),
    ):
        result = proven(model, 1000, replicates=50)
        assert (result.q == 0).mean() > 0.7
        assert (result.lower <= prize * 1e-4).all() and (prize * 1e-4 <= result.upper).all()


def test_a_state_that_was_never_reached():
    def step(state, action, rng):
        return np.maximum(state, rng.random(len(state)) < 1e-4), -1.0 * state, False

    result = proven(fq.Simulator(step, 2, 1, 0.999, vectorized=True, reward_range=(-1, 0)), 1000)
    assert result.q[0, 0] == 0 and result.lower[0, 0] < -999 * 1e-4 / (1 - 0.999 * (1 - 1e-4))


@pytest.mark.parametrize("guarantee", ["proven", "asymptotic"])
def test_rewards_that_differ_by_hundreds_of_orders(guarantee):
    def step(state, action, rng):
        return state, rng.random(len(state)) ** 2000, True

    model = fq.Simulator(step, 1, 1, vectorized=True, reward_range=(0, 1))
    result = fq.learn(model, samples=200_000, guarantee=guarantee, replicates=30, rng=0)
    deviation = np.sqrt(1 / 4001 / 200_000)
    assert (result.error_bound > 1.5 * deviation).all()
    assert (abs(result.q.ravel() - 1 / 2001) > result.error_bound).sum() <= 3


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_the_proof_does_not_trust_the_search(gamma, monkeypatch):
    def lost(bellman, *_):
        return Optimum(
            np.full(len(bellman.q), 0.3), bellman.rows.first[:-1], np.full(bellman.n, 0.3), 0.0
        )

    monkeypatch.setattr("fastql.confidence.robust.optimum", lost)
    result, exact = proven(table(gamma=gamma), 1000), fq.solve(table(gamma=gamma))
    assert (result.lower <= exact.q).all() and (exact.q <= result.upper).all()


def test_probabilities_too_small_to_be_drawn():
    """However many samples show nothing, the rounding of the draws leaves the prize possible."""
    lower, upper = Proven(evidence(coins(1e-11, 1e6), np.array([1e15, 0])), 0.05).bounds
    assert lower.item() <= 1e-5 <= upper.item()


@settings(max_examples=120)
@given(
    seed=st.integers(0, 999),
    traits=st.fixed_dictionaries(dict.fromkeys(["varying", "masked"], st.booleans())),
    criterion=st.sampled_from([(0, None), (0.9, None), (0.9999, None), (1, None), (1, 4)]),
    n=st.sampled_from([1, 7, 100, 5000]),
)
def test_random_models(seed, traits, criterion, n):
    model = ragged(7, 3, 5, seed, ends=True, gamma=criterion[0], horizon=criterion[1], **traits)
    try:
        exact = fq.solve(model)
    except fq.SolveError:
        return
    result = proven(model, n, delta=1e-4, rng=seed)
    assert (result.lower <= exact.q + 2e-8).all() and (exact.q <= result.upper + 2e-8).all()
    assert result.error(exact) <= result.error_bound + 2e-8
    assert (exact.v - fq.evaluate(model, result)).max() <= result.policy_loss_bound + 4e-8


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Taxi-v4", "grid", "simulator"])
def test_no_discount(name):
    known = fq.problems.gridworld(4, gamma=1) if name == "grid" else table(gamma=1)
    known = fq.MDP.from_gymnasium(gym.make(name), 1) if "-v" in name else known
    model = simulator("njit", gamma=1, **RANGE) if name == "simulator" else known
    result, exact = fq.learn(model, tolerance=0.2, rng=0), fq.solve(known)
    assert (result.lower <= exact.q + 1e-9).all() and (exact.q <= result.upper + 1e-9).all()
    assert result.error_bound <= 0.2 and result.samples < 300_000 * model.n_pairs
    assert 0.5 <= fq.certify(model, exact.q + 0.5, 10**5, rng=0) < 0.85


@pytest.mark.parametrize("name", ["hard", "everything", "wide", "horizon", "stages", "certain"])
def test_certify(name, backend):
    model = MODELS[name]
    tables = fq.solve(model).q + np.reshape([0, 1, -3], (3,) + (1,) * len(model.shape))
    found = fq.certify(model, tables, 10**5, rng=0, backend=backend)
    assert (found >= [0, 1, 3]).all() and (found <= np.array([0, 1, 3]) + 0.5).all()
    assert_array_equal(found, fq.certify(model, tables, 10**5, rng=0, backend="cython", threads=1))


def test_the_price_of_a_whole_distribution():
    """It must cover the exact regret of the Krichevsky-Trofimov mixture, and a share of delta."""
    model, rng = MODELS["narrow"], np.random.default_rng(0)
    times = rng.integers(0, 500, len(model.outcomes.p)) + 1.0
    known = evidence(model, times)
    unknown = replace(known, tally=replace(known.tally, zero_mean=None))
    rows = np.split(times, model.outcomes.start[1:-1])
    for counted, pairs in [(known, sum(len(row) > 1 for row in rows)), (unknown, len(rows))]:
        for row, price in zip(rows, Proven(counted, 0.05)._distribution_price(), strict=True):
            n, k = row.sum(), len(row)
            mixture = special.gammaln(row + 0.5).sum() - k * special.gammaln(0.5)
            mixture += special.gammaln(k / 2) - special.gammaln(n + k / 2)
            needed = row @ np.log(row / n) - mixture + np.log(pairs / 0.005)
            needed += 0 if counted is known else np.log(12 * special.comb(12, k))
            assert needed <= price <= needed + (4 if counted is known else 10)


def test_the_loss_of_a_single_choice():
    model = fq.MDP.from_transitions(0, [0, 0, 1, 1], 0, 0.5, [0, 1, 0, 1], True, gamma=0)
    times, y = np.array([480.0, 520, 500, 500]), np.array([0.0, 1])
    rival = bounds_oracle.upper_mean(y, times[2:], 1, 0.8 * 0.05 / 4, 1)
    own = -bounds_oracle.upper_mean(-y, times[:2], 0, 0.8 * 0.05 / 4, 1)
    loss = Proven(evidence(model, times), 0.05).policy_loss(np.array([0]))
    assert loss == pytest.approx(rival - own, rel=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_advantages_hold_for_every_model_in_the_confidence_set(seed, monkeypatch):
    """Each row is moved to the edge of its set, in the direction that hurts one rival most."""
    model, seen = ragged(5, 2, 3, seed, gamma=0.9), []
    rows, original = model.outcomes, advantages.advantage_bounds

    def spy(*arguments):
        seen.append((arguments[2], original(*arguments)))
        return seen[-1][1]

    monkeypatch.setattr("fastql.confidence.proven.advantage_bounds", spy)
    policy, n = 1 - fq.solve(model).policy, 20_000
    bound = Proven(evidence(model, rows.p * n), 0.05)
    loss = bound.policy_loss(policy)
    ((price, advantage),) = seen
    advantage, P, own = advantage * bound._unit, model.P.toarray(), 2 * np.arange(5) + policy

    def advantages_in(P):
        v = np.linalg.solve(np.eye(5) - 0.9 * P[own], model.r.ravel()[own])
        return v, model.r.ravel() + 0.9 * P @ v - v.repeat(2)

    v, counted = advantages_in(P)
    closest = 0
    for rival in own ^ 1:
        effect = np.zeros(10)
        effect[own] = 0.9 * P[rival] @ (visits := np.linalg.inv(np.eye(5) - 0.9 * P[own]))
        effect[own] -= visits[rival // 2]
        effect[rival] = 1
        worst = P.copy()
        for row in np.flatnonzero(np.diff(rows.start) > 1):
            tilts = P[row] * np.exp(np.outer(np.geomspace(1e-4, 9, 900), np.sign(effect[row]) * v))
            tilts /= tilts.sum(axis=1, keepdims=True)
            worst[row] = tilts[n * special.rel_entr(P[row], tilts).sum(axis=1) <= price[row]][-1]
        moved = advantages_in(worst)[1]
        assert (moved <= advantage.ravel() + 1e-9).all()
        true = fq.MDP(worst, model.r, 0.9)
        assert (fq.solve(true).v - fq.evaluate(true, policy)).max() <= loss
        closest = max(closest, (moved - counted)[rival] / (advantage.ravel() - counted)[rival])
    assert closest > 0.6


def test_bounds_scale_with_the_rewards():
    model = MODELS["narrow"]
    plain = proven(model, 1000)
    for scale in (2.0**-700, 2.0**700):
        scaled = proven(fq.MDP(model.P, model.r * scale, 0.9), 1000)
        assert_allclose(scaled.upper / scale, plain.upper, rtol=1e-3)
        assert scaled.policy_loss_bound / scale == pytest.approx(plain.policy_loss_bound, rel=0.02)
