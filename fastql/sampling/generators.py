"""The generator that a simulator is given.

A simulator may take any number of random numbers, so it cannot be handed single words of a stream.
It gets NumPy's SFC64 instead, seeded afresh from a few words for each batch of calls.
"""

import ctypes
from typing import Any

import numpy as np

from ..kernels.arrays import Ints
from .streams import SEED_WORDS

# SFC64's state is the seed words, then these.
COUNTER = 3
SPARE_HALF_WORD = 4


class _Spawner(np.random.bit_generator.ISpawnableSeedSequence):
    """Seeds the children of `rng.spawn` from draws of `rng`, so that they follow the run's seed."""

    rng: np.random.Generator

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.zeros(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        return np.random.SeedSequence(self.rng.integers(2**63, size=2)).spawn(n_children)


class Reseedable:
    """A `Generator`, and its state as an array that compiled code can write to."""

    def __init__(self) -> None:
        spawner: Any = _Spawner()
        self.rng = spawner.rng = np.random.Generator(np.random.SFC64(spawner))
        memory = (ctypes.c_int64 * 5).from_address(self.rng.bit_generator.ctypes.state_address)
        self.state: Ints = np.ctypeslib.as_array(memory)

    @property
    def words_drawn(self) -> int:
        """Since it was last reseeded."""
        return int(self.state[COUNTER]) - 1


def reseed(state: Ints, words: Ints, batch: int) -> None:
    for k in range(SEED_WORDS):
        state[k] = words[SEED_WORDS * batch + k]
    state[COUNTER] = 1
    state[SPARE_HALF_WORD] = 0
