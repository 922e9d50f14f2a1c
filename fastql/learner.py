"""The one driver: chunks, recording, progress and stopping."""

import os
import threading
import time
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from . import _checks as checks
from . import checkpoint, kernels
from ._interactive import HeldInterrupt, Progress
from ._slotted import Slotted
from ._threads import Team
from .admission import admit, default_algorithm
from .algorithms.base import Algorithm
from .engine.base import Setup, root_seed
from .exact.bellman import SolveError, overflow
from .kernels.arrays import Floats
from .models.base import Model, require_model
from .models.mdp import MDP
from .models.simulator import Simulator, SimulatorError
from .recording import Record, Recorder, Recording, read_record
from .results import Result, Solution

CHUNK_SECONDS = 0.04
MAX_CHUNK = 2**16  # iterations; their rates then stay in the cache


def read_replicates(replicates: int | range | None) -> range:
    if not isinstance(replicates, range):
        return range(1 if replicates is None else checks.count("replicates", replicates, 1))
    if replicates.step != 1 or not 0 <= replicates.start < replicates.stop <= checks.MAX_COUNT:
        raise ValueError(f"replicates is {replicates}; give a count, or a range like range(8, 16)")
    return replicates


class Learner(Slotted):
    """A run, held open: any sequence of `run` calls equals one call of their total length.

    Args:
        model: An `MDP` or a `Simulator`.
        algorithm: The default is `QLearning()`. With gamma = 1 and no horizon it is `ModelBased()`
            for a simulator, and for a table with a loop of zero reward that would mislead others.
        replicates: How many independent runs to make, along a new first axis. A range picks which:
            `range(8, 16)` gives the second half of what 16 would.
        rng: Anything that `numpy.random.default_rng` takes. A seed fixes the result, bit for bit.
        q0: The first estimate: a number, a table, a table for each replicate, or a result.
        record: Iterations at which to keep the table; "log"; a solution, to keep only the error
            against it; or a `Record`.
        backend: "numba", "cython", or "auto" for Numba if it works.
        threads: The most to use; the default is one for each core. Small runs use one.
        progress: Whether to show a bar. By default, long runs in a terminal or notebook do.
    """

    __slots__ = (
        "_algorithm", "_chunk", "_engine", "_holds_interrupts", "_least", "_lock",
        "_options", "_recorder", "_replicated", "_setup",
    )  # fmt: skip

    def __init__(
        self,
        model: Model,
        algorithm: Algorithm | None = None,
        *,
        replicates: int | range | None = None,
        rng: Any = None,
        q0: ArrayLike | Result | Solution = 0.0,
        record: Recording = None,
        backend: str = "auto",
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        require_model(model)
        if not isinstance(algorithm, Algorithm | None):
            raise TypeError(
                f"algorithm must be one such as QLearning(), not {algorithm!r}; "
                "a rate goes in QLearning(lr=...) and a count in iterations="
            )
        which = read_replicates(replicates)
        first = model._read_q("q0", getattr(q0, "q", q0), 0 if replicates is None else len(which))
        wanted = read_record(record)
        if algorithm is None:
            algorithm = default_algorithm(model, first)
        first = admit(model, algorithm, first)
        options = {"backend": backend, "threads": threads, "progress": progress}
        self._begin(model, algorithm, which, root_seed(rng), first, wanted, options)
        self._replicated = replicates is not None

    def _begin(
        self, model: Model, algorithm: Algorithm, which: range, root: int, q0: Floats,
        record: Record | None, options: dict[str, Any],
    ) -> None:  # fmt: skip
        self._algorithm, self._options = algorithm, options
        self._recorder = Recorder(record, model, len(which)) if record else None
        team = Team(model._default_threads if options["threads"] is None else options["threads"])
        self._setup = Setup(model, kernels.load(options["backend"]), team, root, which, q0)
        self._engine = algorithm.begin(self._setup)
        self._lock = threading.RLock()
        # Python code on this thread may be slow, so it is interrupted at once, and rolled back.
        self._holds_interrupts = model._default_threads is None or team.size > 1

        # A table's speed is known well enough to start near full size; a simulator's is not.
        samples = len(which) * self._engine.samples_per_iteration
        grain = self._engine.grain
        self._least = (
            max(1, min(grain, grain * 5_000_000 // samples)) if isinstance(model, MDP) else 1
        )
        self._chunk = min(MAX_CHUNK, 4_000_000 // samples) if isinstance(model, MDP) else 1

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
            self._setup.team,
            Progress(self._options["progress"], iterations, "it") as bar,
        ):
            first, last = engine.done, engine.done + iterations
            engine.until = last
            if recorder:
                recorder.require_room(last)
            while True:
                self._record()
                if engine.done == last:
                    return self
                self._advance(int(min(last, recorder.due if recorder else last)) - engine.done)
                bar.reach(engine.done - first)

    def _advance(self, most: int) -> None:
        """One chunk, sized by how long the one before took."""
        engine = self._engine
        size = engine.chunk_size(max(self._chunk, self._least))
        before, began = engine.done, time.perf_counter()
        with HeldInterrupt(self._holds_interrupts), engine.all_or_nothing():
            self._algorithm.advance(engine, allowed := min(size, most))
        n, elapsed = engine.done - before, time.perf_counter() - began
        if not 1 <= n <= allowed:
            raise ValueError(
                f"{type(self._algorithm).__name__}.advance did {n} iterations when n was "
                f"{allowed}; it must do at least one and at most n"
            )
        if n == size or elapsed > CHUNK_SECONDS:
            self._chunk = min(MAX_CHUNK, 8 * n, int(n * CHUNK_SECONDS / max(elapsed, 1e-6)))

    def _estimate(self) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return self._finite(self._algorithm.estimate(self._engine))

    def _finite(self, q: Floats) -> Floats:
        if np.count_nonzero(np.isfinite(q)) < len(q) * self.model.n_pairs:
            raise overflow()
        return q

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
            with np.errstate(over="ignore", invalid="ignore"):
                q, policy = self._algorithm.conclude(engine)
            q, samples, history = self._finite(q), engine.samples_per_iteration, None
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
                _policy=policy if policy is None or self._replicated else policy[0],
            )

    def _state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        setup, recorder = self._setup, self._recorder
        with self._lock:
            arrays = {f"state.{name}": a.copy() for name, a in self._engine.export().items()}
            header = {
                "iterations": self.iterations,
                "root": setup.root,
                "replicates": [setup.replicates.start, setup.replicates.stop],
                "replicated": self._replicated,
                "record": recorder.settings() if recorder else None,
            }
            if recorder:
                arrays |= {f"history.{name}": a for name, a in recorder.export().items()}
        return header, arrays

    def _resume(
        self,
        model: Model,
        algorithm: Algorithm,
        header: dict[str, Any],
        arrays: dict[str, Any],
        **options: Any,
    ) -> None:
        def under(prefix: str) -> dict[str, Any]:
            return {k.removeprefix(prefix): a for k, a in arrays.items() if k.startswith(prefix)}

        history = under("history.")
        record = header["record"] and Record(**header["record"], error=history.pop("exact", None))
        which = read_replicates(range(*header["replicates"]))
        self._begin(model, algorithm, which, int(header["root"]), np.zeros(()), record, options)
        self._replicated = bool(header["replicated"])
        checkpoint.require_like(under("state."), self._engine.export())
        self._engine.done = checks.count("iterations", header["iterations"])
        self._engine.restore(under("state."))
        if self._recorder:
            self._recorder.restore(history)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.model, self.algorithm, *self._state(), self._options

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._resume(*state[:-1], **state[-1])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the run, its records included, to exactly this path, atomically."""
        header, arrays = self._state()
        names, answers = checkpoint.identify(self.model, self.algorithm)
        checkpoint.write(path, header | names, arrays | answers)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        model: Model,
        algorithm: Algorithm | None = None,
        *,
        backend: str = "auto",
        threads: int | None = None,
        progress: bool | None = None,
        check_simulator: bool = True,
    ) -> Self:
        """A saved run, which goes on bit for bit. Give `algorithm` if it held code of your own.

        Args:
            check_simulator: Whether a simulator must answer some fixed calls as the saved one did.

        Raises:
            CheckpointError: The file is damaged, or the model or algorithm is not the saved one.
        """
        require_model(model)
        kernels.load(backend), Team(threads)  # a mistake in these is not the file's
        header, arrays = checkpoint.read(path)
        learner = cls.__new__(cls)
        try:
            checkpoint.require_same_model(header, model, str(path))
            if isinstance(model, Simulator) and check_simulator:
                checkpoint.require_same_answers(header, arrays, model, str(path))
            algorithm = checkpoint.saved_algorithm(header, algorithm, str(path))
            learner._resume(
                model,
                algorithm,
                header,
                arrays,
                backend=backend,
                threads=threads,
                progress=progress,
            )
        except (checkpoint.CheckpointError, SimulatorError):
            raise
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise checkpoint.CheckpointError(f"{path} is damaged: {error!r}") from error
        if header["format"] == 1:  # such a run may be one that would now be refused
            try:
                admit(model, algorithm, np.zeros(()))
            except (ValueError, SolveError) as error:
                warnings.warn(f"{path} holds a run that will not converge: {error}", stacklevel=2)
        return learner
