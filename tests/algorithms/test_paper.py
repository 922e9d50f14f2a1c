"""What Li et al. (2021) prove, or what follows exactly from their equations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastql as fq

pytestmark = pytest.mark.once

T = np.arange(1.0, 501)


@pytest.mark.parametrize("gamma", [0.75, 0.9, 0.99, 0.9999])
def test_lemma_3(gamma):
    exact, h = fq.solve(fq.problems.hard(gamma), 1e-8), 1 / (1 - gamma)
    assert_allclose(exact.v, [0, 0.75 * h, 0.75 * h, h], rtol=1e-11, atol=1e-8)
    assert exact.q[1, 0] == exact.q[1, 1] and fq.problems.hard(gamma).n_pairs == 5
    values = fq.solve(fq.problems.wainwright(gamma)).v
    assert_allclose(values, [0.75 * h * gamma, 0.75 * h, 0.75 * h, 0, 0], rtol=1e-11, atol=1e-8)


@given(st.floats(0, 0.99), st.floats(0.001, 1), st.floats(0, 1), st.integers(0, 99))
def test_lemma_4(gamma, rate, start, seed):
    model, h = fq.problems.garnet(6, 3, 3, gamma, rng=seed), 1 / (1 - gamma)
    q = fq.learn(model, fq.QLearning(rate), 200, q0=start * h, rng=seed, record="log").history.q
    assert q.min() >= 0 and q.max() <= h * (1 + 1e-14)


def test_finite_horizon_iterates_stay_in_range():
    q = fq.learn(
        fq.problems.garnet(6, 3, 3, horizon=7, rng=0), iterations=99, record="log"
    ).history.q
    assert q.min() >= 0 and (q.max(axis=(0, 2, 3)) <= np.arange(7, 0, -1)).all()


@pytest.mark.parametrize(("lr", "rates"), [(None, 1 / (1 + 0.05 * T)), (0.02, np.full(500, 0.02))])
def test_equations_75_80_and_81(lr, rates, backend):
    gamma, n = 0.95, 8000
    p = (4 * gamma - 1) / (3 * gamma)
    model = fq.problems.hard(gamma)
    v = fq.learn(model, fq.QLearning(lr), len(T), replicates=n, rng=0, backend=backend).v
    assert_allclose(v[:, 3], (1 - np.prod(1 - rates * (1 - gamma))) / (1 - gamma), rtol=1e-12)

    mean = square = 0.0
    for eta in rates:  # V <- a V + eta, where a is 1 - eta, plus eta * gamma with probability p
        a, a2 = (
            1 - eta + eta * gamma * p,
            p * (1 - eta + eta * gamma) ** 2 + (1 - p) * (1 - eta) ** 2,
        )
        mean, square = a * mean + eta, a2 * square + 2 * a * eta * mean + eta**2
    assert mean == pytest.approx((1 - np.prod(1 - rates * (1 - gamma * p))) / (1 - gamma * p))
    for sample, truth in [(v[:, 2], mean), (v[:, 2] ** 2, square)]:
        assert abs(sample.mean() - truth) < 4 * sample.std() / np.sqrt(n)
    assert (v[:, 1] - v[:, 2]).mean() > 4 * (v[:, 1] - v[:, 2]).std() / np.sqrt(n)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (fq.RescaledLinear(3), 1 / (1 + 3 * 0.1 * T)),
        (fq.Constant(0.3), 0.3 + 0 * T),
        (fq.Linear(), 1 / T),
        (fq.Polynomial(0.8), T**-0.8),
        (fq.RescaledPolynomial(0.7, 2), (1 + 0.2 * T) ** -0.7),
        (fq.ShiftedLinear(), 1 / (100 + 0.1 * T)),
        (fq.Theorem1Rescaled(500, 2), 1 / (1 + 2 * 0.1 * T / np.log(500) ** 2)),
        (fq.Theorem1Constant(500, 2, 3), 1 / (1 + 2 * 0.1 * 500 / np.log(500) ** 3) + 0 * T),
        (0.3, 0.3 + 0 * T),
        (lambda t: 2 / (t + 1), 2 / (T + 1)),
        (lambda t: 0.3, 0.3 + 0 * T),
    ],
)
def test_schedules(schedule, rates):
    result = fq.learn(fq.problems.hard(0.9), fq.QLearning(schedule), 500, record=fq.Record(every=1))
    assert_allclose(result.history.q[:, 3, 0], 10 * (1 - np.cumprod(1 - 0.1 * rates)), rtol=1e-11)


@given(st.floats(0.001, 1))
def test_powers_are_accurate(omega):
    t = np.unique(np.geomspace(1, 2**53, 500).round())
    rates = fq.Polynomial(omega).rates(t, 1)
    assert rates[0] == 1 and (rates <= 1).all()
    assert_allclose(rates, t**-omega, rtol=1e-14)
