"""A run's random streams, a simulator's generator, and the constants behind seeded results.

Changing anything here changes users' results, and the meaning of their checkpoints. So does
changing `shared_word` in kernels/loops/splitmix.py, or the order of a step's words in
kernels/trajectory_structs.py.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from ..kernels import Kernels, nearest
from ..kernels.arrays import Floats, Ints, whole_vectors

NARROW = 16  # rows up to this width may be drawn by comparison, and wider ones are alias tables
SEED_WORDS = 3  # words that reseed a simulator's generator before each batch of calls
BATCH = 2**14  # samples in a vectorized call, unless one iteration has more
# `simulate` and `certify` XOR these into the root seed, so that they do not reuse the samples of a
# run that had the same seed.
SIMULATION_STREAMS = 0x51A7E0F0DD5EED51
CERTIFICATE_STREAMS = 0x5CE27171CA7E5EED
FAR_HALF = -(2**63)  # an offset of half a stream's period, to words that no draw reaches
# Indices into the state of NumPy's SFC64, which begins with the three seed words.
COUNTER = 3
SPARE_HALF_WORD = 4


class Root(int):
    """A root seed that was drawn before, and is to be used as it is."""


def root_seed(rng: Any) -> int:
    """One word from the user's generator, from which every draw of a run follows."""
    if isinstance(rng, Root):
        return int(rng)
    return int(np.random.default_rng(rng).integers(-(2**63), 2**63))


def stride(n_pairs: int) -> int:
    """The words that an iteration takes: one for each available pair of each stage, then a coin.

    It is rounded up to an odd number, so that one pair's successive positions in the stream differ
    in their lowest bit too.
    """
    return (n_pairs + 1) | 1


def widest_narrow(width: Ints) -> int:
    """The widest row of a model that is drawn by comparison, given the width of each.

    A vector that holds both kinds of row costs as much as two. So if a model has wide rows, and
    most of its others are not far from it, they all become alias tables.
    """
    return 1 if width.max() > NARROW and 2 * (width > NARROW // 2).sum() >= len(width) else NARROW


def longest_batch(n_pairs: int) -> int:
    """The most iterations that one call of a vectorized simulator answers for."""
    return 1 << max(0, (BATCH // n_pairs).bit_length() - 1)


def batch_of(t: int, longest: int, limit: int | None) -> range:
    """The iterations that are drawn in one batch with iteration t.

    Batches double in length up to `longest`, so that a short run draws few samples that it does not
    use. A batch is split at `limit`, so that a run which stops there draws no such samples.
    """
    length = min(longest, 1 << max(0, t.bit_length() - 1))
    batch = range(t - t % length, t - t % length + length)
    if limit is None or limit not in batch:
        return batch
    return range(batch.start, limit) if t < limit else range(limit, batch.stop)


def _fractions(words: Ints) -> Floats:
    return (words.view(np.uint64) >> 11) * 2.0**-53


class Streams:
    """A stream of words for each of some replicates, which are numbered from 0 here.

    Word n of replicate r is `mix(seed[r] + (n + 1) * increment[r])`.
    """

    def __init__(
        self, kernels: Kernels, root: int, replicates: range, limit: int | None = None
    ) -> None:
        self.limit = limit  # the iterations that a cap on the samples allows
        self.listener: Callable[..., None] | None = None  # called with a simulator's draws
        self.kernels, self.root, self.replicates = kernels, root, replicates
        twins = 2 * whole_vectors(-(-len(replicates) // 2))  # the backup may read two vectors
        self.seed, self.increment = np.empty((2, twins), np.int64)
        nearest().split(root, replicates.start, self.seed, self.increment)

    def __len__(self) -> int:
        return len(self.replicates)

    def words(self, r: int, first: int, n: int) -> Ints:
        """At least n words, from the `first`-th on."""
        words = np.empty(whole_vectors(n), np.int64)
        self.kernels.words(int(self.seed[r]), int(self.increment[r]), first, words)
        return words

    def batch_seeds(self, r: int, first: int, batches: int) -> Ints:
        """The seeds of a simulator's generator; a batch is numbered by its first iteration."""
        return self.words(r, first * SEED_WORDS, batches * SEED_WORDS)

    def step_seeds(self, r: int, done: int, n: int) -> Ints:
        """The seeds of a simulator's generator for the next n steps of a trajectory."""
        return self.words(r, FAR_HALF + SEED_WORDS * done, SEED_WORDS * n)

    def agent_seed(self, r: int) -> Ints:
        """The seed of the generator of a user's agent: the words before the first step's seed."""
        return self.words(r, -FAR_HALF - 64, SEED_WORDS)

    def uniform(self, r: int, n: int) -> Floats:
        """Numbers in [0, 1) from the words before the stream's first, which no draw uses."""
        return _fractions(self.words(r, -whole_vectors(n), n)[:n])

    def coins(self, r: int, first: int, n: int) -> Floats:
        """Numbers in [0, 1) for a user's rule, from a part of the stream that no draw reaches."""
        return _fractions(self.words(r, FAR_HALF + first, n)[:n])


class _Spawner(np.random.bit_generator.ISpawnableSeedSequence):
    """Seeds the children of `rng.spawn` from draws of `rng`, so that they follow the run's seed."""

    rng: np.random.Generator

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.zeros(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        return np.random.SeedSequence(self.rng.integers(2**63, size=2)).spawn(n_children)


class Reseedable:
    """The `Generator` that a simulator is given, and its state as an array that can be written to.

    A simulator may use any number of random numbers, so it cannot be handed single words of a
    stream. It gets NumPy's SFC64 instead, which Python or compiled code reseeds from a few words
    for each batch of calls.
    """

    def __init__(self) -> None:
        spawner: Any = _Spawner()
        self.rng = spawner.rng = np.random.Generator(np.random.SFC64(spawner))
        memory = (ctypes.c_int64 * 5).from_address(self.rng.bit_generator.ctypes.state_address)
        self.state: Ints = np.ctypeslib.as_array(memory)

    @property
    def words_drawn(self) -> int:
        """How many words the generator has produced since it was last reseeded."""
        return int(self.state[COUNTER]) - 1


def reseed(state: Ints, words: Ints, batch: int) -> None:
    for k in range(SEED_WORDS):
        state[k] = words[SEED_WORDS * batch + k]
    state[COUNTER] = 1
    state[SPARE_HALF_WORD] = 0
