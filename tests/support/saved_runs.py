"""Runs whose checkpoints are kept as fixtures. Each was saved with seed 1 after 12 iterations."""

import hashlib
import random
from dataclasses import dataclass

import numpy as np
from simulated import simulator, table

import fastql as fq
from fastql.variants import FROZEN, Algorithm, Backup


@dataclass(frozen=True)
class TargetQ(Algorithm):
    """As the manual of 0.1.0 gave it."""

    period: int = 1000

    def begin(self, setup):
        return Backup(setup)

    def advance(self, backup, n):
        behind = backup.done % self.period
        if behind == 0:
            backup.set_w(backup.values(backup.q))
        k = backup.upcoming(min(n, self.period - behind)) - (backup.done - behind)
        backup.run(FROZEN, 1 / k)

    def estimate(self, backup):
        return backup.unpack(backup.q)


def unseeded(state, action, rng):
    return random.randrange(3), random.random(), False


def waiting_room():
    """Waiting is free, and leaving pays 1."""
    return fq.MDP.from_transitions(0, [0, 1], 0, 1, [0, 1], [False, True], gamma=1)


RUNS = {
    "default-variance-reduced": (table(), fq.VarianceReducedQ()),
    "custom": (table(), TargetQ(5)),
    "vectorized": (simulator("vectorized"), fq.QLearning()),
    "undiscounted-counts": (simulator("plain", gamma=1), fq.ModelBased()),
    "unseeded": (fq.Simulator(unseeded, 3, 2), fq.QLearning()),
    "looping": (waiting_room(), fq.QLearning()),
}


def digest(*arrays):
    contents = b"".join(np.asarray(array, "<f8").tobytes() for array in arrays)
    return hashlib.sha256(contents).hexdigest()[:16]
