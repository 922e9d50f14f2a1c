"""Draws from a simulator, in the same buffers that a table fills."""

from functools import partial
from typing import Any

import numpy as np

from .._util.threads import WORK_PER_THREAD, Team
from ..kernels.arrays import Floats, Int32s
from ..kernels.structs import Draws
from ..models.simulator import Simulator
from .drawers import IN_CACHE, Buffered, Window
from .generators import Reseedable, reseed
from .layout import Layout
from .simulator_calls import PairCaller, call_batch, require_own_draws
from .streams import Streams, batch_of, longest_batch

# Python code gets threads only on request, and may be slow, so each call is worth a thread.
PYTHON_COST = WORK_PER_THREAD


class SimulatorDrawer(Buffered):
    """A batch is one iteration of one replicate, or several if the simulator is vectorized."""

    def __init__(self, model: Simulator, layout: Layout, streams: Streams, team: Team) -> None:
        super().__init__(layout, streams, with_rewards=True)
        self.model = model
        self.cost, self._threads = (10, 1) if model.compiled else (PYTHON_COST, team.size)
        pairs, placement = np.flatnonzero(model.available_by_stage), layout.placement
        self._states, self._actions = np.divmod(np.tile(pairs, placement.repeats), model.n_actions)
        stage_starts = np.arange(placement.repeats)[:, None] * len(placement.pair)
        self.places = (stage_starts + layout.slot[pairs]).ravel()  # in a line, by stage and pair
        self._longest = longest = longest_batch(model.n_pairs) if model.vectorized else 1
        self.lines = max(
            4 if self.slots < 2**21 else 1,
            IN_CACHE // self.slots // longest * longest,
            self._threads * longest,
        )
        self._generators: list[Reseedable] = []
        if model.vectorized:
            self._batch = np.tile(self._states, longest), np.tile(self._actions, longest)
        else:
            self._caller = PairCaller(model, self._states, self._actions, self.places)

    def chunk_size(self, done: int, wanted: int) -> int:
        """At least `wanted` iterations: whole batches, and one for each thread."""
        end = done
        for _ in range(-(-self._threads // len(self.streams))):
            end = batch_of(end, self._longest).stop
        return max(end, batch_of(done + wanted - 1, self._longest).stop) - done

    def by_line(self, draws: Draws, window: Window) -> tuple[Int32s, Floats]:
        """The next states and the rewards, as (replicates, iterations, pitch)."""
        shape = window.last_group - window.first_group, window.n, self.pitch
        size = shape[0] * shape[1] * shape[2]
        return draws.target[:size].reshape(shape), draws.reward[:size].reshape(shape)

    def fill(self, draws: Draws, window: Window, team: Team) -> None:
        first, last, done, n, _ = window
        target, reward = self.by_line(draws, window)
        fill = self._fill_batches if self.model.vectorized else self._fill_each
        edges: Any = range(n + 1)  # of the batches, in lines
        if self.model.vectorized:
            edges = [0]
            while edges[-1] < n:
                edges.append(min(n, batch_of(done + edges[-1], self._longest).stop - done))
        each = len(edges) - 1

        def share(lo: int, hi: int) -> None:
            """Batches are numbered through one replicate and then the next."""
            try:
                generator = self._generators.pop()
            except IndexError:
                generator = Reseedable()
            for r in range(lo // each, -(-hi // each)):
                lines = slice(edges[max(lo - r * each, 0)], edges[min(hi - r * each, each)])
                fill(generator, first + r, done + lines.start, target[r, lines], reward[r, lines])
            self._generators.append(generator)

        team.split((last - first) * each, self.cost * n * (last - first) * self.slots, share)

    def _fill_each(
        self, generator: Reseedable, r: int, t: int, target: Int32s, reward: Floats
    ) -> None:
        self._caller.fill(generator, self.streams.batch_seeds(r, t, len(target)), target, reward)

    def _fill_batches(
        self, generator: Reseedable, r: int, t: int, target: Int32s, reward: Floats
    ) -> None:
        model, pairs, line = self.model, self.model.n_pairs, 0
        while line < len(target):
            batch = batch_of(t + line, self._longest)
            reseed(generator.state, self.streams.batch_seeds(r, batch.start, 1), 0)
            states, actions = (column[: len(batch) * pairs] for column in self._batch)
            answer = call_batch(model, states, actions, generator.rng)
            if 0 < generator.words_drawn < len(states) // 8:
                check = partial(require_own_draws, model, self._states, self._actions)
                model.cached("own draws", check)
            skip = t + line - batch.start
            used = min(len(batch) - skip, len(target) - line)
            wanted = (column[skip * pairs : (skip + used) * pairs] for column in answer)
            self.streams.kernels.place_draws(
                *wanted, self.places, self.pitch, target[line:], reward[line:]
            )
            line += used
