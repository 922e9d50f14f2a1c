"""The one driver: it runs any algorithm in chunks, with records, progress and Ctrl-C."""

import threading
import time
from typing import NamedTuple

import numpy as np

from .. import kernels
from .._util import checks
from .._util.interactive import HeldInterrupt, Progress
from ..algorithms.algorithm import Algorithm
from ..engines.engine import Setup
from ..exact.errors import overflow
from ..kernels.arrays import Floats
from ..models.model import Model
from ..results import Result
from ..sampling.sampler import sampler_for, team_for
from ..sampling.streams import Streams
from .recording import Record, Recorder

CHUNK_SECONDS = 0.04
MAX_CHUNK = 2**16  # iterations; their rates then stay in the cache


def read_replicates(replicates: int | range | None) -> range:
    if not isinstance(replicates, range):
        return range(1 if replicates is None else checks.count("replicates", replicates, 1))
    if replicates.step != 1 or not 0 <= replicates.start < replicates.stop <= checks.MAX_COUNT:
        raise ValueError(f"replicates is {replicates}; give a count, or a range like range(8, 16)")
    return replicates


class Plan(NamedTuple):
    """What decides a run's results, apart from its start."""

    model: Model
    algorithm: Algorithm
    root: int
    replicates: range
    replicated: bool  # whether results have an axis for the replicates
    record: Record | None


class Options(NamedTuple):
    """What does not decide them."""

    backend: str
    threads: int | None
    progress: bool | None


class Driver:
    def __init__(self, plan: Plan, q0: Floats, options: Options) -> None:
        self.plan, self.options, sampler = plan, options, sampler_for(plan.model)
        self.recorder = plan.record and Recorder(plan.record, plan.model, len(plan.replicates))
        checks.fits_in_memory(
            f"{len(plan.replicates):,} replicates",
            16 * len(plan.replicates),
            "run fewer replicates",
        )
        team = team_for(sampler, options.threads)
        streams = Streams(kernels.load(options.backend), plan.root, plan.replicates)
        self.setup = Setup(plan.model, sampler, streams, team, q0)
        self.engine = engine = plan.algorithm.begin(self.setup)
        self.lock = threading.RLock()
        # A Python simulator on this thread may be slow, so Ctrl-C stops it at once.
        self._holds_interrupts = not sampler.runs_python or team.size > 1

        # The kernels' speed is known well enough to start near full size; a user's code's is not.
        self._chunk = self._least = 1
        if not engine.runs_user_code:
            samples = len(plan.replicates) * engine.samples_per_iteration
            self._least = max(1, min(engine.grain, engine.grain * 5_000_000 // samples))
            self._chunk = min(MAX_CHUNK, 4_000_000 // samples)

    def run(self, iterations: int) -> None:
        engine, recorder = self.engine, self.recorder
        with self.lock, self.setup.team, Progress(self.options.progress, iterations, "it") as bar:
            first, last = engine.done, engine.done + iterations
            engine.until = last
            if recorder:
                recorder.require_memory(last)
            self._record()
            while engine.done < last:
                self._advance(int(min(last, recorder.due if recorder else last)) - engine.done)
                bar.reach(engine.done - first)
                self._record()

    def _advance(self, most: int) -> None:
        """One chunk, sized by how long the one before took."""
        engine, algorithm = self.engine, self.plan.algorithm
        size = engine.chunk_size(max(self._chunk, self._least))
        before, began = engine.done, time.perf_counter()
        with HeldInterrupt(self._holds_interrupts), engine.all_or_nothing():
            algorithm.advance(engine, allowed := min(size, most))
        n, elapsed = engine.done - before, time.perf_counter() - began
        if not 1 <= n <= allowed:
            raise ValueError(
                f"{type(algorithm).__name__}.advance did {n} iterations when n was {allowed}; "
                "it must do at least one and at most n"
            )
        if n == size or elapsed > CHUNK_SECONDS:
            self._chunk = min(MAX_CHUNK, 8 * n, int(n * CHUNK_SECONDS / max(elapsed, 1e-6)))

    def _checked(self, q: Floats) -> Floats:
        """An estimate that is finite and that later iterations cannot change."""
        if q.shape != (shape := (self.engine.replicates, *self.plan.model.shape)):
            name = type(self.plan.algorithm).__name__
            raise ValueError(f"{name}.estimate gave shape {q.shape}; expected {shape}")
        if np.count_nonzero(np.isfinite(q)) < len(q) * self.plan.model.n_pairs:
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

    def _record(self) -> None:
        recorder, engine = self.recorder, self.engine
        if recorder and recorder.due == engine.done:
            entry = recorder.measure(self._estimate, engine.statistics())
            recorder.taken.append((engine.done, entry))

    def result(self, final: bool = True) -> Result:
        engine, recorder, replicated = self.engine, self.recorder, self.plan.replicated
        with self.lock, self.setup.team:
            self._record()
            with np.errstate(over="ignore", invalid="ignore"):
                estimate, policy, gain = self.plan.algorithm.conclude(engine, final)
            q, samples, history = self._checked(estimate), engine.samples_per_iteration, None
            if recorder:
                now = recorder.measure(lambda: q, engine.statistics())
                history = recorder.history(engine.done, now, samples, replicated)
            return Result(
                q if replicated else q[0],
                engine.done,
                engine.done * samples,
                history,
                engine.kernels.name,
                engine.replicates if replicated else None,
                gain=gain if gain is None or replicated else gain[0],
                names=self.plan.model.names,
                _policy=policy if policy is None or replicated else policy[0],
            )
