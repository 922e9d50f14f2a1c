"""Draws from a simulator, in the same buffers that a table fills."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from .._threads import WORK_PER_THREAD, Team
from ..kernels import Kernels
from ..kernels.arrays import Floats, Int32s, Ints
from ..kernels.structs import Draws
from ..models.simulator import Simulator
from . import calling
from .base import whole_vectors
from .draws import Source
from .layout import Layout

WINDOW = 2**17
# Python code gets threads only on request, and may be slow, so each call is worth a thread.
PYTHON_COST = WORK_PER_THREAD


def seed_words(kernels: Kernels, seed: int, step: int, first: int, batches: int) -> Ints:
    words = np.empty(whole_vectors(batches * calling.SEED_WORDS), np.int64)
    kernels.words(int(seed), int(step), first * calling.SEED_WORDS, words)
    return words


class SimulatorSource(Source):
    """A batch is one iteration of one replicate, or, if vectorized, a fixed run of iterations."""

    varying = True
    cost = 10

    def __init__(
        self, model: Simulator, layout: Layout, kernels: Kernels, seed: Ints, step: Ints, team: Team
    ) -> None:
        super().__init__(layout)
        self.model, self.kernels, self.seed, self.step = model, kernels, seed, step
        self.threads = 1 if model._compiled else team.size
        pairs, grid = np.flatnonzero(model._available), layout.grid
        self.states, self.actions = np.divmod(np.tile(pairs, grid.laps), model.n_actions)
        laps = np.arange(grid.laps)[:, None] * len(grid.pair)
        self.places = (laps + layout.slot[pairs]).ravel()
        self.run = 1 << max(0, (calling.BATCH // model.n_pairs).bit_length() - 1)
        self.lines = max(
            4 if self.slots < 2**21 else 1,
            WINDOW // self.slots // self.run * self.run,
            self.threads * (self.run if model.vectorized else 1),
        )
        self.generators: list[calling.Reseedable] = []
        if model._compiled:
            calling.require_compiles(model)
            self.loop = calling.compiled(calling.call_each)
            self.pairs: Any = self.states, self.actions, self.places.astype(np.uint64)
        else:
            self.cost = PYTHON_COST
            self.loop = calling.call_each
            if model.vectorized:
                self.pairs = np.tile(self.states, self.run), np.tile(self.actions, self.run)
            else:
                self.pairs = self.states.tolist(), self.actions.tolist(), self.places.tolist()

    def _batch_of(self, t: int) -> range:
        """The iterations that share their batch with iteration t."""
        # Runs double up to their full length, so that a short job draws little in excess.
        length = min(self.run, 1 << max(0, t.bit_length() - 1)) if self.model.vectorized else 1
        return range(t - t % length, t - t % length + length)

    def chunk_size(self, done: int, wanted: int, replicates: int) -> int:
        """At least `wanted` iterations: whole batches, and one for each thread."""
        end = done
        for _ in range(-(-self.threads // replicates)):
            end = self._batch_of(end).stop
        return max(end, self._batch_of(done + wanted - 1).stop) - done

    def fill(self, draws: Draws, window: tuple[int, ...], team: Team) -> None:
        first, last, done, n = window
        target, reward = self._by_line(draws, window)
        fill = self._fill_batches if self.model.vectorized else self._fill_each
        edges: Any = range(n + 1)  # of the batches, in lines
        if self.model.vectorized:
            edges = [0]
            while edges[-1] < n:
                edges.append(min(n, self._batch_of(done + edges[-1]).stop - done))
        each = len(edges) - 1

        def share(lo: int, hi: int) -> None:
            """Batches are numbered through one replicate and then the next."""
            try:
                generator = self.generators.pop()
            except IndexError:
                generator = calling.Reseedable()
            for r in range(lo // each, -(-hi // each)):
                lines = slice(edges[max(lo - r * each, 0)], edges[min(hi - r * each, each)])
                fill(generator, first + r, done + lines.start, target[r, lines], reward[r, lines])
            self.generators.append(generator)

        team.split((last - first) * each, self.cost * n * (last - first) * self.slots, share)

    def _by_line(self, draws: Draws, window: tuple[int, ...]) -> tuple[Int32s, Floats]:
        first, last, _, n = window
        size, shape = (last - first) * n * self.pitch, (last - first, n, self.pitch)
        return draws.target[:size].reshape(shape), draws.reward[:size].reshape(shape)

    def _fill_each(
        self, generator: calling.Reseedable, r: int, t: int, target: Int32s, reward: Floats
    ) -> None:
        words = seed_words(self.kernels, self.seed[r], self.step[r], t, len(target))
        calling.run_loop(self.model, self.loop, generator, words, self.pairs, target, reward)

    def _fill_batches(
        self, generator: calling.Reseedable, r: int, t: int, target: Int32s, reward: Floats
    ) -> None:
        line = 0
        while line < len(target):
            batch = self._batch_of(t + line)
            length, skip = len(batch), t + line - batch.start
            words = seed_words(self.kernels, self.seed[r], self.step[r], batch.start, 1)
            calling.reseed(generator.state, words, 0)
            pairs = self.model.n_pairs
            states, actions = (column[: length * pairs] for column in self.pairs)
            answer = calling.call_batch(self.model, states, actions, generator.rng)
            drawn = generator.state[3] - 1  # the generator's counter
            if 0 < drawn < len(states) // 8:
                check = partial(calling.require_own_draws, self.model, self.states, self.actions)
                self.model._derived("own draws", check)
            used = min(length - skip, len(target) - line)
            wanted = (column[skip * pairs : (skip + used) * pairs] for column in answer)
            self.kernels.place_draws(*wanted, self.places, self.pitch, target[line:], reward[line:])
            line += used

    def samples(
        self, replicates: int, done: int, n: int, team: Team
    ) -> Iterator[tuple[tuple[int, ...], Any, Any]]:
        """Windows of next states and rewards, as new (replicates, iterations, stages, pairs)."""
        draws = self.borrow(n * replicates)
        for window in self.windows(0, replicates, done, n):
            self.fill(draws, window, team)
            target, reward = (a.take(self.places, axis=2) for a in self._by_line(draws, window))
            shape = (*target.shape[:2], self.layout.grid.laps, -1)
            yield window, target.reshape(shape), reward.reshape(shape)
        self.give_back(draws)
