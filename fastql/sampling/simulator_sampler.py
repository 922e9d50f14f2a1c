"""The sampler of a simulator, with its counter of outcomes and its stepper for trajectories."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._util import checks
from .._util.interactive import Interrupts
from .._util.threads import Team
from ..kernels import Kernels
from ..kernels.arrays import NO_FLOATS, NO_INTS, Floats, Int32s, Ints
from ..kernels.structs import TERMINAL, Draws, Seen, SeenOutcome, Window
from ..kernels.trajectory_structs import NO_PAIR
from ..models.outcomes import Outcomes, rows_of, starts
from ..models.simulator import Simulator
from .allocation import Allocation
from .layout import Layout
from .listed_calls import ListedCaller
from .protocols import Counter, Generative, Probe, Steering, Stepper
from .simulator_calls import (
    BadAnswer,
    Limits,
    PairCaller,
    call_batch,
    call_once,
    compiled,
    failure,
    limits_of,
    require_compiles,
)
from .simulator_drawer import PYTHON_COST, SimulatorDrawer
from .streams import BATCH, SEED_WORDS, Reseedable, Streams, reseed
from .tally import Tally

# An entry is a distinct outcome that has been seen. Counting a window copies every entry, so
# windows are lengthened to hold this many samples for each, which amortises the copy.
SAMPLES_PER_ENTRY = 4
MANY_ENTRIES = 2**21  # beyond this, chunks are lengthened too, as the copy takes much of one
MOST_CALLS = 2**20  # in a chunk of uneven iterations, unless one has more
BLOCK = 2048  # steps whose seeds are drawn at a time
PROBES = 256  # calls in a `Probe`


class Listing(NamedTuple):
    """The outcomes seen. A key is `pair * (S + 1) + next state - TERMINAL`."""

    keys: Ints
    counts: Ints
    first_rewards: Floats
    moments: Floats  # the sums of (reward - first reward) / unit, and of its square


class SimulatorCounter(Counter):
    runs_user_code = True

    def __init__(self, model: Simulator, layout: Layout, streams: Streams, team: Team) -> None:
        super().__init__(model, streams, team)
        self._simulator, self._layout, self._base = model, layout, model.n_states + 1
        self._keys = self.pairs * self._base  # of one replicate
        if self.replicates * self._keys >= 2**63:
            raise ValueError("replicates x pairs x states exceeds 2**63; run fewer replicates")
        checks.fits_in_memory(
            f"counts for {self.replicates} replicates of {model.n_pairs:,} pairs",
            self.replicates * (100 * model.n_pairs + 1000),
            "run fewer replicates at a time",
        )
        self._earned = np.zeros((self.replicates, self.repeats, self.pairs))
        # Differences between a pair's rewards are divided by its unit, so that their squares
        # neither overflow nor underflow.
        self._units = np.zeros((self.replicates, self.pairs))
        self._counted = [0] * self.replicates  # iterations by replicate; equal between chunks
        self._seen, self._spare = (
            [Seen(np.zeros(self.pairs + 1, np.int64), SeenOutcome.zeros(0)) for _ in self._units]
            for _ in range(2)
        )

    @cached_property
    def _drawer(self) -> SimulatorDrawer:
        return SimulatorDrawer(self._simulator, self._layout, self.streams, self.team)

    def chunk_size(self, wanted: int) -> int:
        entries = int(self._seen[0].start[-1])
        least = entries // self.model.n_pairs if entries * self.replicates > MANY_ENTRIES else 0
        return self._drawer.chunk_size(self.done, max(wanted, least))

    def _reserve(self, r: int, samples: int) -> None:
        needed = min(int(self._seen[r].start[-1]) + samples, self._keys)
        if len(self._spare[r].entries) < needed:
            # Only the existing entries are checked. The rest is room in case every sample is a new
            # outcome, and most of its pages are never touched.
            checks.fits_in_memory(
                f"the counts of {self._seen[r].start[-1]:,} transitions",
                2 * SeenOutcome.dtype().itemsize * self._seen[r].start[-1],
                "use an algorithm that keeps none, such as VarianceReducedQ(), with iterations=",
            )
            self._spare[r] = self._spare[r]._replace(entries=SeenOutcome.zeros(needed * 5 // 4))

    def _count(self, drawer: SimulatorDrawer, draws: Draws, window: Window, team: Team) -> None:
        first, last, done, n, _ = window
        # Allocation may fail, so it comes first: a window is counted wholly or not at all.
        for r in range(first, last):
            self._reserve(r, n * self.model.n_pairs)
        kernel, seen, spare = self.streams.kernels.tally_draws, self._seen, self._spare

        def share(lo: int, hi: int) -> None:
            scratch = np.empty(self._base, np.int64)
            for r in range(first + lo, first + hi):
                # After an error, the engine whose draws are being counted repeats its whole chunk.
                # The iterations that were counted the first time are skipped.
                if (skip := max(self._counted[r] - done, 0)) >= n:
                    continue
                lines, sums = ((r - first) * n + skip, n - skip), (self._units[r], self._earned[r])
                kernel(seen[r], spare[r], draws, *lines, drawer.places, *sums, scratch, NO_INTS)
                self._counted[r] = done + n
                seen[r], spare[r] = spare[r], seen[r]

        def count_all() -> None:
            team.split(last - first, 4 * n * (last - first) * self.model.n_pairs, share)
            self.done = max(self.done, done + n)

        with Interrupts(True) as interrupts:
            interrupts.held(count_all)
        drawer.lengthen(SAMPLES_PER_ENTRY * int(seen[first].start[-1]) // self.model.n_pairs)

    def _listing(self, replicate: int) -> Listing:
        start, entries = self._seen[replicate]
        keys = rows_of(start) * self._base + entries["target"][: start[-1]] - TERMINAL
        found = entries[:].take(order := np.argsort(keys))
        moments = np.column_stack([found["total"], found["squares"]])
        return Listing(keys[order], found["times"], found["first_reward"], moments)

    def add(self, n: int) -> None:
        for draws, window in self._drawer.abreast(self.done, n, self.team):
            self._count(self._drawer, draws, window, self.team)
            self._drawer.forget_before(self.done)

    @cached_property
    def _caller(self) -> ListedCaller:
        return ListedCaller(self._simulator, self.streams, self.team)

    def uneven_chunk_size(self, wanted: int) -> int:
        """An executor is kept busy only by long chunks, since each waits for its slowest call."""
        most = max(1, MOST_CALLS // (self.replicates * self.model.n_pairs))
        wanted = most if self.team.executor else min(wanted, most)
        return self._caller.batch_of(self.done + wanted - 1).stop - self.done

    def add_unevenly(self, allocation: Allocation) -> None:
        seen, spare, each = self._seen, self._spare, self._caller.answers(allocation)
        scratch, slots = np.empty(self._base, np.int64), np.arange(self.pairs)
        for r, calls in enumerate(each):
            self._reserve(r, len(calls.pairs))

        def count_all() -> None:
            for r, calls in enumerate(each):
                order = np.argsort(calls.pairs, kind="stable")
                draws = Draws(calls.target[order], calls.reward[order], 0)
                sums, listed = (self._units[r], self._earned[r]), starts(allocation.counts(r))
                self.streams.kernels.tally_draws(
                    seen[r], spare[r], draws, 0, 0, slots, *sums, scratch, listed
                )
                seen[r], spare[r] = spare[r], seen[r]
            self.done += len(allocation.iterations)

        with Interrupts(True) as interrupts:
            interrupts.held(count_all)

    def listen(self) -> None:
        self.streams.listener = self._count

    def tally(self, replicate: int) -> Tally:
        keys, counts, first, moments = self._listing(replicate)
        pair, target = np.divmod(keys, self._base)
        unit, (mean, square) = self._units[replicate, pair], moments.T / counts
        _, low, high = limits_of(self._simulator)
        return Tally(
            starts(self._by_row(np.bincount(pair, minlength=self.pairs))),
            (target + TERMINAL).astype(np.int32),
            counts.astype(np.float64),
            first + unit * mean,
            unit * np.sqrt(np.maximum(square - mean * mean, 0)),
            self._simulator.reward_range and (low, high),
        )

    def frequencies(self, replicate: int) -> Outcomes:
        keys, counts, _, _ = self._listing(replicate)
        pair, target = np.divmod(keys, self._base)
        mean = self._earned[replicate].sum(axis=0) / np.bincount(pair, counts, self.pairs)
        return self._table(np.bincount(pair, minlength=self.pairs), target + TERMINAL, counts, mean)

    def export(self) -> dict[str, Any]:
        each = [self._listing(r) for r in range(self.replicates)]
        each = [one._replace(keys=one.keys + r * self._keys) for r, one in enumerate(each)]
        columns: Any = zip(Listing._fields, zip(*each, strict=True), strict=True)
        return {name: np.concatenate(column) for name, column in columns} | {
            "earned": self._earned,
            "units": self._units,
        }

    def restore(self, arrays: dict[str, Any]) -> None:
        whole = Listing(*(arrays[name] for name in Listing._fields))
        keys = checks.indices("keys", whole.keys, self.replicates * self._keys)
        if any(len(column) != len(keys) for column in whole) or (keys[1:] <= keys[:-1]).any():
            raise ValueError("the counts' keys are out of order")
        self._earned[...], self._units[...] = arrays["earned"], arrays["units"]
        edges = keys.searchsorted(np.arange(self.replicates + 1) * self._keys)
        pair, target = np.divmod(keys % self._keys, self._base)
        entries = SeenOutcome.zeros(len(keys))
        entries["target"], entries["times"] = target + TERMINAL, whole.counts
        entries["first_reward"] = whole.first_rewards
        entries["total"], entries["squares"] = whole.moments.T
        for r, own in enumerate(map(slice, edges[:-1], edges[1:])):
            self._seen[r] = Seen(starts(np.bincount(pair[own], minlength=self.pairs)), entries[own])


def _stepping(next_pair: Callable[..., Any], learn_from: Callable[..., Any]) -> Callable[..., Any]:
    def call_along(
        step: Any, rng: Any, rng_state: Ints, seeds: Ints, states: Any, actions: Any,
        limits: Limits, walk: Any, r: int, n: int,
    ) -> None:  # fmt: skip
        for i in range(n):
            pair = next_pair(walk, r)
            if pair == NO_PAIR:
                return
            reseed(rng_state, seeds, i)
            following, reward, ended = call_once(step, states[pair], actions[pair], rng, limits)
            learn_from(walk, r, TERMINAL if ended else int(following), float(reward))

    return call_along


@lru_cache(64)
def _compiled_stepping(steering: Steering | None = None) -> Any:
    from ..kernels.numba_backend import dispatcher

    if steering:
        return compiled(_stepping(steering.next_pair, steering.learn_from))
    return compiled(_stepping(dispatcher("next_pair"), dispatcher("learn_from")))


class SimulatorStepper(Stepper):
    _address = 0  # of a compiled agent that steers a compiled loop

    def __init__(self, model: Simulator, streams: Streams) -> None:
        self._model, self._streams = model, streams
        pairs = np.flatnonzero(model.available_by_stage)
        pairs = np.tile(pairs, model.n_pairs // len(pairs))
        self._pairs: Any = np.divmod(pairs, model.n_actions)
        if model.compiled:
            require_compiles(model)
            self.cost, self._loop = 40, _compiled_stepping()
        else:
            kernels = streams.kernels
            self.cost, self._loop = PYTHON_COST, _stepping(kernels.next_pair, kernels.learn_from)
            self._pairs = [column.tolist() for column in self._pairs]

    def attach(self, agents: Any) -> None:
        self._agents = agents

    def steer(self, steering: Steering, compiled: tuple[Steering, int] | None) -> None:
        if compiled and self._model.compiled:
            self._loop, self._address = _compiled_stepping(compiled[0]), compiled[1]
        else:
            self._loop = _stepping(steering.next_pair, steering.learn_from)

    def _batch_of_one(self, state: int, action: int, rng: Any) -> Any:
        answer = call_batch(self._model, np.array([state]), np.array([action]), rng)
        return [column.item() for column in answer]

    def run(self, walk: Any, lo: int, hi: int) -> None:
        model, agents, generator = self._model, self._agents, Reseedable()
        step = self._batch_of_one if model.vectorized else model.step_by_node
        until, goal, limits = int(walk.struct.until[0]), walk.struct.goal, limits_of(model)
        rng, walk = generator.rng, (walk, self._address) if self._address else walk
        for r in range(lo, hi):
            while (done := int(agents.steps[r])) < until and agents.finished[r] < goal:
                n = min(BLOCK, until - done)
                seeds = self._streams.step_seeds(r, done, n)
                try:
                    self._loop(step, rng, generator.state, seeds, *self._pairs, limits, walk, r, n)
                except Exception as error:
                    if model.vectorized:  # `call_batch` has named the pair already
                        raise
                    last = agents.struct.walkers["chosen"][r] - r * model.n_pairs
                    raise failure(model, [column[last] for column in self._pairs], error) from error


class SimulatorSampler(Generative):
    def __init__(self, model: Simulator) -> None:
        self.model, self.runs_python = model, not model.compiled
        self.rewards_are_bounded = model.reward_range is not None

    def lanes_are_states(self, replicates: int, lanes: int) -> bool:
        return True

    def layout(self, lanes: int, by_state: bool) -> Layout:
        return Layout.of(self.model, lanes, by_state, NO_FLOATS)

    def drawer(
        self, layout: Layout, kernels: Kernels, streams: Streams, team: Team
    ) -> SimulatorDrawer:
        return SimulatorDrawer(self.model, layout, streams, team)

    def counter(self, streams: Streams, team: Team) -> SimulatorCounter:
        layout = self.layout(streams.kernels.lanes, by_state=True)
        return SimulatorCounter(self.model, layout, streams, team)

    def stepper(self, streams: Streams) -> SimulatorStepper:
        return SimulatorStepper(self.model, streams)

    def sample(self, pairs: Ints, seed: int) -> tuple[Int32s, Floats]:
        model, generator = self.model, Reseedable()
        states, actions = np.divmod(pairs, model.n_actions)
        words = np.random.SeedSequence(seed).generate_state(SEED_WORDS, np.uint64).view(np.int64)
        target, reward = np.empty(len(pairs), np.int32), np.empty(len(pairs))
        if not model.vectorized:
            caller = PairCaller(model, states, actions, np.arange(len(pairs)))
            caller.fill(generator, words, target[None], reward[None])
            return target, reward
        reseed(generator.state, words, 0)
        size = max(BATCH, model.n_pairs)
        for part in (slice(i, i + size) for i in range(0, len(pairs), size)):
            following, reward[part], ended = call_batch(
                model, states[part], actions[part], generator.rng
            )
            target[part] = np.where(ended, TERMINAL, following)
        return target, reward

    def fingerprint(self) -> dict[str, str]:
        return {"kind": "Simulator"}

    def _fixed_answers(self) -> Floats:
        model, rng = self.model, np.random.Generator(np.random.SFC64(0))
        pairs = np.flatnonzero(model.available_by_stage)
        chosen = pairs[np.arange(PROBES) * 1_000_003 % len(pairs)]
        states, actions = np.divmod(chosen, model.n_actions)
        if model.vectorized:
            return np.array(call_batch(model, states, actions, rng), np.float64).T
        answers: list[Any] = []
        for pair in zip(states.tolist(), actions.tolist(), strict=True):
            try:
                answers.append(call_once(model.step_by_node, *pair, rng, limits_of(model)))
            except BadAnswer as answer:  # a trajectory may never come to this pair
                answers.append(answer.args)
            except Exception as error:
                raise failure(model, pair, error) from error
        return np.array(answers, np.float64)

    def probe(self) -> Probe:
        def ask_twice() -> Probe:
            answers = self._fixed_answers()
            repeatable = np.array_equal(answers, self._fixed_answers(), equal_nan=True)
            return Probe(answers, repeatable)

        return self.model.cached("probe", ask_twice)
