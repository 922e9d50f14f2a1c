"""The draws of 0.1.0 and 0.2.0, for working out what a run that they saved should go on to."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import oracle

from fastql.sampling.table_draws import TableDrawer
from fastql.sampling.table_sampler import TableCounter, TableSampler


@contextmanager
def released_draws(model, until):
    """Runs on this table of narrow rows take a word for each draw before iteration `until`."""
    rows, stride = model.outcomes, (model.n_pairs + 1) | 1
    available = np.flatnonzero(model.available)

    def outcomes(streams, r, t):
        stream = oracle.Stream(0)
        stream.seed, stream.step = int(streams.seed[r]), int(streams.increment[r])
        for pair in range(model.n_pairs):
            word = stream.word(t * stride + pair) if t < until else stream.draw(t, stride, pair)
            row = available[pair % len(available)]
            lo, hi = rows.start[row : row + 2]
            yield pair // len(available), row, lo + oracle.pick(rows.p[lo:hi], word)

    def fill(drawer, draws, window, team):
        groups, layout = range(window.first_group, window.last_group), drawer.layout
        for line, (r, i) in enumerate((r, i) for r in groups for i in range(window.n)):
            for repeat, row, j in outcomes(drawer.streams, r, window.done + i):
                at = line * draws.pitch + repeat * len(layout.entry) + layout.slot[row]
                draws.target[at] = rows.target[j]
                if len(draws.reward):
                    draws.reward[at] = rows.reward[j]

    def add(counter, n):
        for r, t in np.ndindex(counter.replicates, n):
            for _, _, j in outcomes(counter.streams, r, counter.done + t):
                counter._counts[r, j] += 1
        counter.done += n

    with (
        patch.object(TableDrawer, "fill", fill),
        patch.object(TableCounter, "add", add),
        patch.object(TableSampler, "lanes_are_states", lambda *_: True),
        patch("fastql.engines.sweeper._kernels_for", lambda *_: ("back_up_states", "draw")),
    ):
        yield
