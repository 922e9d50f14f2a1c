"""Draws from a simulator, in the same buffers that a table fills."""

import threading
import time
from collections import deque
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._util.threads import WORK_PER_THREAD, Team
from ..kernels.arrays import Floats, Int32s
from ..kernels.structs import TERMINAL, Draws, Window
from ..models.simulator import Simulator
from .drawers import Buffered
from .layout import Layout
from .simulator_calls import Mark, PairCaller, call_batch, refuse_shared_draws, require_own_draws
from .streams import Reseedable, Streams, batch_of, longest_batch, reseed
from .table_draws import IN_CACHE

# The assumed cost of a call to Python code. Such code gets threads only on request and may be slow,
# so even a single call counts as enough work for a thread.
PYTHON_COST = WORK_PER_THREAD
SLOW = 5e-8  # seconds a sample; the answers of a slower vectorized batch are kept for a retry
ENOUGH_COPIES = 16  # of a pair in a batch, before equal answers are evidence of a shared draw


class Unfinished(NamedTuple):
    """One replicate's lines of draws from a Python `step`, and how far the calls have got."""

    first: int  # the iteration of the first line
    target: Int32s
    reward: Floats
    trail: deque[Mark]
    lock: Any  # a retry may divide these lines among several threads


class SimulatorDrawer(Buffered):
    """Fills buffers by calling a simulator, one batch at a time.

    A batch is one iteration of one replicate, or several if the simulator is vectorized. Answers
    from Python code are kept until `forget_before` passes them, so that finished calls are not
    repeated when a failed chunk is retried or a chunk ends within a batch. The exception is a fast
    vectorized batch that was used in full, which is simply called again.
    """

    def __init__(self, model: Simulator, layout: Layout, streams: Streams, team: Team) -> None:
        super().__init__(layout, streams, with_rewards=True)
        self.model = model
        self.cost, self._threads = (10, 1) if model.compiled else (PYTHON_COST, team.size)
        pairs, placement = np.flatnonzero(model.available_by_stage), layout.placement
        self._states, self._actions = np.divmod(np.tile(pairs, placement.repeats), model.n_actions)
        stage_starts = np.arange(placement.repeats)[:, None] * len(placement.pair)
        self.places = (stage_starts + layout.slot[pairs]).ravel()  # each pair's index in a line
        self._longest = longest = longest_batch(model.n_pairs) if model.vectorized else 1
        self.lines = max(
            4 if self.slots < 2**21 else 1,
            IN_CACHE // self.slots // longest * longest,
            self._threads * longest,
        )
        self._generators: list[Reseedable] = []
        self._lines: dict[int, list[Unfinished]] = {}  # by replicate
        self._answers: dict[tuple[int, range], list[Any]] = {}  # by replicate and batch
        self._suspect: deque[Any] = deque(maxlen=4)
        if model.vectorized:
            self._batch = np.tile(self._states, longest), np.tile(self._actions, longest)
        else:
            self._caller = PairCaller(model, self._states, self._actions, self.places)

    def _batch_of(self, t: int) -> range:
        return batch_of(t, self._longest, self.streams.limit)

    def forget_before(self, done: int) -> None:
        self._answers = {key: kept for key, kept in self._answers.items() if key[1].stop > done}
        for lines in self._lines.values():
            lines[:] = [kept for kept in lines if kept.first + len(kept.target) > done]

    def chunk_size(self, done: int, wanted: int) -> int:
        """At least `wanted` iterations, rounded up to whole batches and a batch for each thread."""
        end = done
        for _ in range(-(-self._threads // len(self.streams))):
            end = self._batch_of(end).stop
        return max(end, self._batch_of(done + wanted - 1).stop) - done

    def by_line(self, draws: Draws, window: Window) -> tuple[Int32s, Floats]:
        """The next states and the rewards, as (replicates, iterations, pitch)."""
        shape = window.last_group - window.first_group, window.n, self.pitch
        size = shape[0] * shape[1] * shape[2]
        return draws.target[:size].reshape(shape), draws.reward[:size].reshape(shape)

    def fill(self, draws: Draws, window: Window, team: Team) -> None:
        first, last, done, n, _ = window
        target, reward = self.by_line(draws, window)
        fill = self._fill_batches if self.model.vectorized else self._fill_each
        edges: Any = range(n + 1)  # the lines at which batches begin and end
        if self.model.vectorized:
            edges = [0]
            while edges[-1] < n:
                edges.append(min(n, self._batch_of(done + edges[-1]).stop - done))
        each = len(edges) - 1

        def share(lo: int, hi: int) -> None:
            """Fills batches lo to hi, which are numbered through each replicate in turn."""
            try:
                generator = self._generators.pop()
            except IndexError:
                generator = Reseedable()
            for r in range(lo // each, -(-hi // each)):
                lines = slice(edges[max(lo - r * each, 0)], edges[min(hi - r * each, each)])
                fill(generator, first + r, done + lines.start, target[r, lines], reward[r, lines])
            self._generators.append(generator)

        team.split((last - first) * each, self.cost * n * (last - first) * self.slots, share)
        self.has_terminated = self.has_terminated or bool(target.min() == TERMINAL)
        if self.streams.listener:
            self.streams.listener(self, draws, window, team)

    def _fill_each(
        self, generator: Reseedable, r: int, t: int, target: Int32s, reward: Floats
    ) -> None:
        if self.model.compiled:
            self._caller.fill(
                generator, self.streams.batch_seeds(r, t, len(target)), target, reward
            )
            return
        known, line = self._lines.setdefault(r, []), 0
        while line < len(target):
            now = t + line
            kept = next((k for k in known if 0 <= now - k.first < len(k.target)), None)
            if kept is None:
                n = min([len(target) - line, *(k.first - now for k in known if k.first > now)])
                kept = Unfinished(
                    now, target[:n].copy(), reward[:n].copy(), deque(maxlen=1), threading.Lock()
                )
                known.append(kept)
            skip = now - kept.first
            stop = min(len(kept.target), skip + len(target) - line)
            seeds = self.streams.batch_seeds(r, kept.first, stop)
            with kept.lock:
                self._caller.fill(
                    generator, seeds, kept.target[:stop], kept.reward[:stop], kept.trail
                )
            lines = slice(line, line + stop - skip)
            target[lines], reward[lines] = kept.target[skip:stop], kept.reward[skip:stop]
            line = lines.stop

    def _call_batch(self, generator: Reseedable, r: int, batch: range) -> list[Any]:
        model = self.model
        reseed(generator.state, self.streams.batch_seeds(r, batch.start, 1), 0)
        states, actions = (column[: len(batch) * model.n_pairs] for column in self._batch)
        answer = call_batch(model, states, actions, generator.rng)
        # So few random words suggest that `step` shares one draw across the batch.
        if 0 < generator.words_drawn < len(states) // 8:
            if self.streams.limit is None:
                check = partial(require_own_draws, model, self._states, self._actions)
                model.cached("own draws", check)
            elif len(batch) >= ENOUGH_COPIES:  # a cap on samples forbids extra calls
                self._suspect.append(np.reshape(answer, (3, len(batch), -1)))
                refuse_shared_draws(model, list(self._suspect), self._states, self._actions)
        return answer

    def _fill_batches(
        self, generator: Reseedable, r: int, t: int, target: Int32s, reward: Floats
    ) -> None:
        pairs, line = self.model.n_pairs, 0
        while line < len(target):
            batch = self._batch_of(t + line)
            skip = t + line - batch.start
            used = min(len(batch) - skip, len(target) - line)
            if (answer := self._answers.get((r, batch))) is None:
                began = time.perf_counter()
                answer = self._call_batch(generator, r, batch)
                if used < len(batch) or time.perf_counter() - began > SLOW * len(answer[0]):
                    # They are copied, since `step` may write its next answer into the same arrays.
                    self._answers[r, batch] = [column.copy() for column in answer]
            wanted = (column[skip * pairs : (skip + used) * pairs] for column in answer)
            self.streams.kernels.place_draws(
                *wanted, self.places, self.pitch, target[line:], reward[line:]
            )
            line += used
