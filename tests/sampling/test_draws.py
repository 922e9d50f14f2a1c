"""The generator, and the map from its words to outcomes."""

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fastql as fq
from fastql import kernels
from fastql.sampling.table_sampler import TableSampler

SIGNIFICANCE = 1e-4


def test_splitmix64_known_answers(backend):
    out = np.empty(8, np.int64)
    kernels.load(backend).words(1234567, oracle.GOLDEN - 2**64, 0, out)
    assert out.view(np.uint64)[:5].tolist() == [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
        4593380528125082431,
        16408922859458223821,
    ]


def test_split_follows_splitmix(backend):
    seed, step = np.empty((2, 400), np.int64)  # enough to meet steps that need mending
    kernels.load(backend).split(-5, 3, seed, step)
    got = list(zip(seed.view(np.uint64).tolist(), step.view(np.uint64).tolist(), strict=True))
    assert got == [oracle.split(-5, replicate) for replicate in range(3, 403)]


def dice(p, n_actions=1):
    """A model whose table, learned at rate 1, shows the last outcome drawn for each pair."""
    shape = len(p), n_actions, len(p)
    return fq.MDP(np.broadcast_to(p, shape), np.broadcast_to(np.arange(len(p)), shape), gamma=0)


def rolls(model, iterations, **options):
    every = fq.Record(every=1)
    return fq.learn(model, fq.QLearning(1), iterations, record=every, **options).history.q.astype(
        int
    )


@given(st.lists(st.sampled_from([1e-12, 1e-6, 0.1, 1 / 3, 1, 50]), min_size=1, max_size=60))
def test_tables_honour_each_probability(weights):
    p = np.array(weights) / sum(weights)
    cut = TableSampler(dice(p)).draw_table.cut[: len(p)]
    if len(p) <= 16:
        honoured = np.diff([0, *(cut[:-1] >> 32) + 2**31, 2**32]) / 2**32
    else:
        own = (cut % 2**32) / 2**32
        honoured = (own + np.bincount(cut >> 32, 1 - own, len(p))) / len(p)
    assert abs(honoured - p).max() <= 2**-31


@pytest.mark.parametrize("width", [3, 7, 17, 40])
def test_frequencies(width, backend, layout):
    p = np.random.default_rng(width).dirichlet(np.full(width, 3.0))
    p[1] = 0
    p /= p.sum()
    drawn = rolls(dice(p), 300, replicates=40, rng=0, backend=backend)
    counts = np.bincount(drawn.ravel(), minlength=width)
    assert counts[1] == 0
    assert stats.chisquare(counts[p > 0], p[p > 0] * drawn.size).pvalue > SIGNIFICANCE


def independent(a, b):
    return stats.chisquare(np.bincount((8 * a + b).ravel(), minlength=64)).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("axis", range(4), ids=["replicates", "iterations", "states", "actions"])
@pytest.mark.parametrize("lag", [1, 2])
def test_neighbours_are_independent(axis, lag):
    drawn = np.moveaxis(rolls(dice(np.full(8, 1 / 8), 4), 256, replicates=64, rng=1), axis, 0)
    assert independent(drawn[:: 2 * lag], drawn[lag :: 2 * lag])


def test_neighbouring_seeds_and_stages_are_independent():
    model = dice(np.full(8, 1 / 8), 4)
    drawn = np.array([rolls(model, 50, rng=seed) for seed in range(100)])
    assert independent(drawn[::2], drawn[1::2])
    staged = rolls(fq.MDP.from_stages([model, model]), 200, replicates=16, rng=0)
    assert independent(staged[:, :, 0], staged[:, :, 1])


@pytest.mark.parametrize("width", [1, 2, 16, 17, 40])
def test_the_reference_form_of_a_draw(width, backend):
    """The fast forms are held to the same oracle by the tests of each algorithm."""
    rng = np.random.default_rng(width)
    p = rng.dirichlet(np.ones(width))
    table = TableSampler(dice(p)).draw_table
    at_cuts = np.append(table.cut[:width], table.cut[:width] - 1)
    words, out = (
        np.append(rng.integers(-(2**63), 2**63, 500), at_cuts),
        np.empty(500 + 2 * width, int),
    )
    kernels.load(backend).draw_outcomes(table, np.zeros_like(out), words, out)
    assert out.tolist() == [oracle.pick(p, word) for word in words.view(np.uint64).tolist()]
    _, drawn = TableSampler(dice(p)).sample(np.zeros(4000, int), seed=0)
    assert abs(drawn.mean() - p @ np.arange(width)) <= 4 * width / 2 / np.sqrt(4000)
