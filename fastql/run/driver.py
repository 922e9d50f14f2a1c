"""The one driver: it runs any algorithm in chunks, with records, progress and Ctrl-C."""

import threading
import time
from typing import Any, NamedTuple

import numpy as np

from .. import kernels
from .._util import checks
from .._util.interactive import Interrupts, Progress
from ..algorithms.algorithm import Algorithm
from ..engines.engine import Setup
from ..exact.errors import overflow
from ..kernels.arrays import Floats
from ..models.model import Model
from ..results import Result
from ..sampling import sampler_for, team_for
from ..sampling.streams import Streams
from .records import Record, recorder_for

CHUNK_SECONDS = 0.04


def read_replicates(replicates: int | range | None) -> range:
    if not isinstance(replicates, range):
        return range(1 if replicates is None else checks.count("replicates", replicates, 1))
    if replicates.step != 1 or not 0 <= replicates.start < replicates.stop <= checks.MAX_COUNT:
        raise ValueError(f"replicates is {replicates}; give a count, or a range like range(8, 16)")
    return replicates


class Plan(NamedTuple):
    """Everything that determines a run's results, apart from `q0`."""

    model: Model
    algorithm: Algorithm
    root: int
    replicates: range
    replicated: bool  # whether results have an axis for the replicates
    record: Record | None


class Options(NamedTuple):
    """The settings that do not affect a run's results."""

    backend: str
    threads: int | None
    progress: bool | None
    executor: Any = None


class Driver:
    def __init__(self, plan: Plan, q0: Floats, options: Options) -> None:
        self.plan, self.options, sampler = plan, options, sampler_for(plan.model)
        self.recorder = recorder_for(plan.record, plan.model, len(plan.replicates))
        checks.fits_in_memory(
            f"{len(plan.replicates):,} replicates",
            16 * len(plan.replicates),
            "run fewer replicates",
        )
        team = team_for(sampler, options.threads, options.executor)
        streams = Streams(kernels.load(options.backend), plan.root, plan.replicates)
        self.setup = Setup(plan.model, sampler, streams, team, q0)
        self.engine = engine = plan.algorithm.begin(self.setup)
        if team.executor and (sampler.table or not engine.takes_executor):
            raise ValueError(
                "executor= spreads the calls of a Simulator under AdaptiveSampling(), where each "
                "call has a seed of its own; that algorithm needs the states listed"
            )
        if self.recorder:
            self.recorder.attach(engine)
        self._snapshots = None
        dense = plan.record and (plan.record.every or len(plan.record.at or ()) > 1)
        if dense and plan.algorithm.reads_snapshots and not engine.runs_user_code:
            self._snapshots = engine.take_snapshots()
        self.lock = threading.RLock()
        # Ctrl-C is normally deferred to the end of a chunk. A Python simulator on this thread may
        # be slow, so it is interrupted at once. An environment is not, because it could not go on
        # with its episode after being stopped within a step.
        self._holds_interrupts = sampler.is_live or not sampler.runs_python or team.size > 1

        # The kernels' speed is predictable, so their first chunk can be near full size. A user's
        # code may be arbitrarily slow, so it starts with a chunk of one iteration.
        self._chunk = self._least = 1
        if not engine.runs_user_code:
            work = len(plan.replicates) * engine.work_per_iteration
            self._least = max(1, min(engine.grain, engine.grain * 5_000_000 // work))
            self._chunk = min(engine.longest_chunk, 4_000_000 // work)

    def count_in(self, episodes: bool) -> None:
        """Sets whether the run counts episodes or iterations, which is fixed once it begins."""
        engine = self.engine
        if episodes == engine.counts_episodes:
            return
        if engine.counts_episodes or engine.done or engine.effort:
            unit = "episodes" if engine.counts_episodes else "iterations"
            raise ValueError(f"this run counts {unit}, as its records do; go on with {unit}=")
        engine.count_episodes()
        self._snapshots = None  # snapshots are scheduled by step, not by episode

    def run(self, count: int) -> None:
        """Runs this many more iterations or episodes, whichever the run counts."""
        engine, recorder = self.engine, self.recorder
        unit = "episode" if engine.counts_episodes else "it"
        bar = Progress(self.options.progress, count, unit)
        interrupts = Interrupts(self._holds_interrupts, may_hang=self.setup.sampler.is_live)
        with self.lock, self.setup.team, bar, interrupts:
            first = now = engine.clock
            engine.until = last = first + count
            if recorder:
                recorder.require_memory(last)
            self._record()
            while now < last:
                interrupts.held(self._advance, last)
                bar.reach((now := engine.clock) - first)
                self._record()

    def _most(self, last: int, size: int) -> int:
        """The length of the next chunk. It stops at the next record, unless snapshots take that."""
        engine, recorder, snapshots = self.engine, self.recorder, self._snapshots
        if not (recorder and snapshots):
            return min(size, engine.aim_at(int(min(last, recorder.due if recorder else last))))
        until = min(last, engine.done + size)
        snapshots.times = times = recorder.record.between(engine.done, until, snapshots.capacity)
        return (int(times[-1]) if len(times) == snapshots.capacity else until) - engine.done

    def _advance(self, last: int) -> None:
        """Runs one chunk, and sizes the next so that it takes about CHUNK_SECONDS."""
        engine, algorithm, snapshots = self.engine, self.plan.algorithm, self._snapshots
        size = engine.chunk_size(max(self._chunk, self._least))
        allowed, before, began = self._most(last, size), engine.effort, time.perf_counter()
        with engine.all_or_nothing():
            algorithm.advance(engine, allowed)
            if self.recorder and snapshots and len(snapshots.times):
                self.recorder.take(snapshots.times.tolist(), self._kept_estimates, snapshots)
        n, elapsed = engine.effort - before, time.perf_counter() - began
        if not 1 <= n <= allowed:
            raise ValueError(
                f"{type(algorithm).__name__}.advance did {n} iterations when n was {allowed}; "
                "it must do at least one and at most n"
            )
        # Replicates stop once they finish their episodes, so a chunk may do less than its size.
        if n == size or elapsed > CHUNK_SECONDS or engine.counts_episodes:
            fitting = int(n * CHUNK_SECONDS / max(elapsed, 1e-6))
            if elapsed <= CHUNK_SECONDS:
                fitting = max(fitting, size)
            self._chunk = min(engine.longest_chunk, max(size, 8 * n), fitting)

    def _checked(self, q: Floats) -> Floats:
        """Checks an estimate's shape and finiteness, and copies it if the engine still uses it."""
        if q.shape != (shape := (self.engine.replicates, *self.engine.listed_model().shape)):
            name = type(self.plan.algorithm).__name__
            raise ValueError(f"{name}.estimate gave shape {q.shape}; expected {shape}")
        if np.count_nonzero(np.isfinite(q)) < self.engine.n_estimates:
            error = overflow()
            if not type(self.plan.algorithm).__module__.startswith("fastql."):
                error.add_note(
                    "Or the algorithm diverges, or mixes in an unavailable action's -inf."
                )
            raise error
        return self.engine.detached(q)

    @np.errstate(over="ignore", invalid="ignore")
    def _estimate(self) -> Floats:
        return self._checked(self.plan.algorithm.estimate(self.engine))

    @np.errstate(over="ignore", invalid="ignore")
    def _kept_estimates(self) -> Floats:
        q = self.plan.algorithm.estimate(self._snapshots).reshape(-1, *self.plan.model.shape)
        if np.count_nonzero(np.isfinite(q)) < len(q) * self.plan.model.n_pairs:
            raise overflow()
        return q

    def _record(self) -> None:
        recorder, engine = self.recorder, self.engine
        if recorder and recorder.due == engine.clock:
            recorder.take([engine.clock], self._estimate, engine)

    def result(self, final: bool = True) -> Result:
        engine, recorder, replicated = self.engine, self.recorder, self.plan.replicated

        def shown(array: Any) -> Any:
            return array if array is None or replicated else array[0]

        with self.lock, self.setup.team:
            self._record()
            with np.errstate(over="ignore", invalid="ignore"):
                estimate, policy, gain = self.plan.algorithm.conclude(engine, final)
            q, totals = self._checked(estimate), engine.statistics()
            iterations, episodes = engine.done, None
            if totals:
                steps, episodes = totals["steps"], totals["episodes"]
                iterations = steps if engine.counts_episodes and replicated else int(steps.min())
            return Result(
                shown(q),
                iterations,
                iterations * engine.samples_per_iteration,
                recorder.history(q, replicated) if recorder else None,
                engine.kernels.name,
                engine.replicates if replicated else None,
                gain=shown(gain),
                names=engine.listed_model().names,
                episodes=episodes if episodes is None or replicated else int(episodes[0]),
                algorithm=self.plan.algorithm,
                arrays=engine.kept_arrays(replicated),
                _policy=shown(policy),
                _visits=shown(engine.visits()),
            )
