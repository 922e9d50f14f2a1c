"""The one driver: chunks, recording, progress and stopping."""

import threading
import time
from typing import Any, Self

from numpy.typing import ArrayLike

from . import _checks as checks
from . import kernels
from ._interactive import HeldInterrupt, Progress
from ._threads import Team
from .algorithms.base import Algorithm
from .algorithms.qlearning import QLearning
from .engine.base import Setup, root_seed
from .kernels.arrays import Floats
from .models.base import Model, require_model
from .models.mdp import MDP
from .recording import Recorder, Recording, read_record
from .results import Result

CHUNK_SECONDS = 0.04
MAX_CHUNK = 2**16  # iterations; their rates then stay in the cache


def read_replicates(replicates: int | range | None) -> range:
    if not isinstance(replicates, range):
        return range(1 if replicates is None else checks.count("replicates", replicates, 1))
    if replicates.step != 1 or not 0 <= replicates.start < replicates.stop <= checks.MAX_COUNT:
        raise ValueError(f"replicates is {replicates}; give a count, or a range like range(8, 16)")
    return replicates


class Learner:
    """A run, held open: any sequence of `run` calls equals one call of their total length.

    Args:
        model: An `MDP` or a `Simulator`.
        algorithm: The default is `QLearning()`.
        replicates: How many independent runs to make, along a new first axis. A range picks which:
            `range(8, 16)` gives the second half of what 16 would.
        rng: Anything that `numpy.random.default_rng` takes. A seed fixes the result, bit for bit.
        q0: The first estimate: a number, a table, or a table for each replicate.
        record: Iterations at which to keep the table; "log"; a solution, to keep only the error
            against it; or a `Record`.
        backend: "numba", "cython", or "auto" for Numba if it imports.
        threads: The most to use; the default is one for each core. Small runs use one.
        progress: Whether to show a bar. By default, long runs in a terminal or notebook do.
    """

    def __init__(
        self,
        model: Model,
        algorithm: Algorithm | None = None,
        *,
        replicates: int | range | None = None,
        rng: Any = None,
        q0: ArrayLike = 0.0,
        record: Recording = None,
        backend: str = "auto",
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        require_model(model)
        if algorithm is None:
            algorithm = QLearning()
        if not isinstance(algorithm, Algorithm):
            raise TypeError(
                f"algorithm must be one such as QLearning(), not {algorithm!r}; "
                "a rate goes in QLearning(lr=...) and a count in iterations="
            )
        self._algorithm, self._progress = algorithm, progress
        self._replicated = replicates is not None
        which = read_replicates(replicates)
        first = model._read_q("q0", q0, len(which) if self._replicated else 0)
        wanted = read_record(record)
        self._recorder = Recorder(wanted, model, len(which)) if wanted else None
        team = Team(model._default_threads if threads is None else threads)
        self._setup = Setup(model, kernels.load(backend), team, root_seed(rng), which, first)
        self._engine = algorithm.begin(self._setup)
        self._lock = threading.RLock()

        # A table's speed is known well enough to start near full size; a simulator's is not.
        samples = len(which) * self._engine.samples_per_iteration
        self._least = max(1, min(8, 40_000_000 // samples)) if isinstance(model, MDP) else 1
        self._chunk = min(MAX_CHUNK, 8_000_000 // samples) if isinstance(model, MDP) else 1

    def __repr__(self) -> str:
        return f"Learner({self.model!r}, {self.algorithm!r}, iterations={self.iterations})"

    @property
    def model(self) -> Model:
        return self._setup.model

    @property
    def algorithm(self) -> Algorithm:
        return self._algorithm

    @property
    def iterations(self) -> int:
        """How many have been done."""
        return self._engine.done

    def run(self, iterations: int) -> Self:
        """Does this many more iterations. After Ctrl-C or an error, the learner can go on."""
        iterations = checks.count("iterations", iterations)
        engine, recorder = self._engine, self._recorder
        with (
            self._lock,
            HeldInterrupt(isinstance(self.model, MDP)) as interrupt,
            self._setup.team,
            Progress(self._progress, iterations, "it") as bar,
        ):
            first, last = engine.done, engine.done + iterations
            if recorder:
                recorder.require_room(last)
            while True:
                self._record()
                if engine.done == last:
                    return self
                interrupt.release()
                self._advance(int(min(last, recorder.due if recorder else last)) - engine.done)
                bar.reach(engine.done - first)

    def _advance(self, most: int) -> None:
        """One chunk, sized by how long the one before took."""
        engine, size = self._engine, max(self._chunk, self._least)
        if size > 8:
            size -= size % 8  # whole vectors of draws
        before, began = engine.done, time.perf_counter()
        with engine.all_or_nothing():
            self._algorithm.advance(engine, min(size, most))
        n, elapsed = engine.done - before, time.perf_counter() - began
        if n == size or elapsed > CHUNK_SECONDS:
            self._chunk = min(MAX_CHUNK, 8 * n, int(n * CHUNK_SECONDS / max(elapsed, 1e-6)))

    def _estimate(self) -> Floats:
        return self._algorithm.estimate(self._engine)

    def _record(self) -> None:
        recorder, engine = self._recorder, self._engine
        if recorder and recorder.due == engine.done:
            entry = recorder.measure(self._estimate, engine.statistics())
            recorder.taken.append((engine.done, entry))

    def result(self) -> Result:
        """The run so far. Later iterations do not change it."""
        engine, recorder = self._engine, self._recorder
        with self._lock, self._setup.team:
            self._record()
            q, samples, history = self._estimate(), engine.samples_per_iteration, None
            if recorder:
                now = recorder.measure(lambda: q, engine.statistics())
                history = recorder.history(engine.done, now, samples, self._replicated)
            return Result(
                q if self._replicated else q[0],
                engine.done,
                engine.done * samples,
                history,
                engine.kernels.name,
                engine.replicates if self._replicated else None,
            )


def learn(
    model: Model,
    algorithm: Algorithm | None = None,
    iterations: int | None = None,
    *,
    replicates: int | range | None = None,
    rng: Any = None,
    q0: ArrayLike = 0.0,
    record: Recording = None,
    backend: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Result:
    learner = Learner(
        model, algorithm, replicates=replicates, rng=rng, q0=q0, record=record, backend=backend,
        threads=threads, progress=progress,
    )  # fmt: skip
    return learner.run(iterations).result()
