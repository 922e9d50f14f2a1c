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


@given(st.lists(st.sampled_from([1e-12, 1e-6, 0.1, 1 / 3, 1, 50]), min_size=1, max_size=300))
def test_tables_honour_each_probability(weights):
    p, width = np.array(weights) / sum(weights), len(weights)
    entry = TableSampler(dice(p)).by_place.entry[:width]
    cut, label = (entry >> 32) + 2**31, entry % 2**32
    if width <= 16:
        values = np.diff([*cut, 2**32])
    else:
        edges = -(-np.arange(width + 1) * 2**32 // width)
        own = (cut - edges[:-1]).clip(0)
        values = own + np.bincount(label, np.diff(edges) - own, width)
    assert abs(values / 2**32 - p).max() <= 1.5 * 2**-32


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


@pytest.mark.parametrize("width", [8, 32], ids=["narrow", "wide"])
def test_the_two_halves_of_a_word_are_independent(width):
    """So are a word's high half and the next one's low half, over millions of draws."""
    drawn = rolls(dice(np.full(width, 1 / width)), 4097, replicates=512 // width, rng=2)
    for bits in (drawn % 8, drawn * 8 // width):
        assert independent(bits[:, :-1:2], bits[:, 1::2])
        assert independent(bits[:, 1::2], bits[:, 2::2])


@pytest.mark.parametrize("across", [0, 2], ids=["replicates", "pairs"])
def test_means_vary_as_those_of_independent_draws(across):
    """A correlation that is too faint for a test of neighbours would add up here."""
    drawn = rolls(dice(np.full(8, 1 / 8), 32), 128, replicates=256, rng=3).reshape(256, 128, 256)
    for axes in (across, (1, across)):
        means = drawn.mean(axis=axes).ravel()
        squares = ((means - 3.5) ** 2).sum() / (63 / 12 * means.size / drawn.size)
        assert SIGNIFICANCE < stats.chi2.cdf(squares, means.size) < 1 - SIGNIFICANCE


def ragged(widths, by_outcome):
    """A model whose pairs have these widths, in turn."""
    rng, n = np.random.default_rng(len(widths)), 41
    width = np.resize(widths, 2 * n)
    pair, k = np.repeat(np.arange(2 * n), width), np.concatenate([np.arange(w) for w in width])
    p = np.concatenate([rng.dirichlet(np.ones(w)) for w in width])
    reward = rng.random(len(p)) if by_outcome else pair / 7
    return fq.MDP.from_transitions(*divmod(pair, 2), (pair + k) % n, p, reward, k == 2, gamma=0.9)


@pytest.mark.twice
@pytest.mark.parametrize("by_outcome", [False, True])
@pytest.mark.parametrize(
    ("widths", "narrow"), [((1, 2, 16, 5), 16), ((3, 1, 40), 16), ((1, 9, 17, 3, 40), 1)]
)
def test_every_mixture_of_rows(widths, narrow, by_outcome, backend, layout):
    """The runs stop at odd and even iterations, and span several pieces of a window."""
    model = ragged(widths, by_outcome)
    assert TableSampler(model).draw_table.narrow == narrow
    samples = list(oracle.draws(model, 140, rng=4, replicate=17))
    expected = {
        fq.QLearning(0.5): oracle.Run(model, samples).q_learning(lambda t: 0.5),
        fq.ModelBased(): oracle.Run(model, samples).model_based(),
    }
    for algorithm, q in expected.items():
        for replicates in (range(17, 18), range(2, 18)):
            options = {"rng": 4, "replicates": replicates, "backend": backend, "threads": 1}
            learner = fq.Learner(model, algorithm, **options).run(1).run(2).run(133).run(4)
            np.testing.assert_allclose(learner.result().q[-1], q, atol=1e-6)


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
    table = TableSampler(dice(p)).by_place
    cuts = table.entry[:width] >> 32 << 32
    words = np.concatenate([rng.integers(-(2**63), 2**63, 500), cuts, cuts - 1])
    out = np.empty(len(words), int)
    kernels.load(backend).draw_labels(table, np.zeros_like(out), words, out)
    assert out.tolist() == [oracle.pick(p, word) for word in words.view(np.uint64).tolist()]
    _, drawn = TableSampler(dice(p)).sample(np.zeros(4000, int), seed=0)
    assert abs(drawn.mean() - p @ np.arange(width)) <= 4 * width / 2 / np.sqrt(4000)
