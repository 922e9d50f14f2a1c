"""`learn` and `Learner`, the two ways in which users start a run."""

import os
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._util import checks
from .._util.slotted import Slotted
from ..algorithms.algorithm import Algorithm
from ..algorithms.model_based import ModelBased
from ..algorithms.variance_reduced import VarianceReducedQ
from ..confidence.certificate import require_certifiable
from ..models.model import Model, read_q, require_model
from ..results import Result, Solution
from ..sampling.sampler import sampler_for
from ..sampling.streams import root_seed
from . import checkpoints
from .admission import admit, default_algorithm
from .driver import Driver, Options, Plan, read_replicates
from .recording import Recording, read_record
from .stopping import until_certified


def _start(
    model: Model, algorithm: Algorithm | None, replicates: int | range | None, rng: Any, q0: Any,
    record: Recording, options: Options,
) -> Driver:  # fmt: skip
    require_model(model)
    if not isinstance(algorithm, Algorithm | None):
        raise TypeError(
            f"algorithm must be one such as QLearning(), not {algorithm!r}; "
            "a rate goes in QLearning(lr=...) and a count in iterations="
        )
    which, replicated = read_replicates(replicates), replicates is not None
    first = read_q("q0", q0, model.available, model.shape, len(which) * replicated)
    wanted = read_record(record)
    if algorithm is None:
        algorithm = default_algorithm(model, first)
    first = admit(model, algorithm, first)
    return Driver(Plan(model, algorithm, root_seed(rng), which, replicated, wanted), first, options)


class Learner(Slotted):
    """A run, held open: any sequence of `run` calls equals one call of their total length.

    Args:
        model: An `MDP` or a `Simulator`.
        algorithm: The default is `QLearning()`. With gamma = 1 and no horizon it is `ModelBased()`
            for a simulator, and for a table with a loop that costs little or nothing.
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

    __slots__ = ("_driver",)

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
        options = Options(backend, threads, progress)
        self._driver = _start(model, algorithm, replicates, rng, q0, record, options)

    def __repr__(self) -> str:
        return f"Learner({self.model!r}, {self.algorithm!r}, iterations={self.iterations})"

    @property
    def model(self) -> Model:
        return self._driver.plan.model

    @property
    def algorithm(self) -> Algorithm:
        return self._driver.plan.algorithm

    @property
    def iterations(self) -> int:
        """How many have been done."""
        return self._driver.engine.done

    def run(self, iterations: int) -> Self:
        """Does this many more iterations. After Ctrl-C or an error, the learner can go on."""
        self._driver.run(checks.count("iterations", iterations))
        return self

    def result(self) -> Result:
        """The run so far. Later iterations do not change it."""
        return self._driver.result()

    def __getstate__(self) -> tuple[Any, ...]:
        return self.model, self.algorithm, *checkpoints.snapshot(self._driver), self._driver.options

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._driver = checkpoints.resume(*state)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the run, its records included, to exactly this path, atomically."""
        checkpoints.save(self._driver, path)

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
        learner, options = cls.__new__(cls), Options(backend, threads, progress)
        learner._driver = checkpoints.load(path, model, algorithm, options, check_simulator)
        return learner


def learn(
    model: Model,
    algorithm: Algorithm | None = None,
    iterations: int | None = None,
    *,
    tolerance: float | None = None,
    delta: float | None = None,
    replicates: int | range | None = None,
    rng: Any = None,
    q0: ArrayLike | Result | Solution = 0.0,
    record: Recording = None,
    backend: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Result:
    """Learns a model's optimal Q-table from samples. `Learner` describes the other arguments.

    Args:
        algorithm: The default is `Learner`'s. With a tolerance it is `ModelBased()` for a table,
            and `VarianceReducedQ()` for a simulator or from a `q0`.
        iterations: How many to run. With a tolerance it is the budget, by default 1e11 samples.
        tolerance: Run until `result.error_bound`, a bound on max |q - Q*|, is at most this.
        delta: The chance that this bound is wrong, in each replicate. The default is 0.05.

    Raises:
        BudgetError: The budget ran out first. The error holds the result so far.
    """
    require_model(model)
    if iterations is not None:
        iterations = checks.count("iterations", iterations)
    if tolerance is not None:
        tolerance = checks.real("tolerance", tolerance, 0, ends="()")
        delta = checks.real("delta", 0.05 if delta is None else delta, 0, 1, "()")
        require_certifiable(model)
        if algorithm is None:
            counts = sampler_for(model).table and np.isscalar(q0) and q0 == 0
            algorithm = ModelBased() if counts else VarianceReducedQ()
    elif delta is not None:
        raise TypeError("delta is the risk of a certified run; give tolerance= with it")
    options = Options(backend, threads, progress)
    driver = _start(model, algorithm, replicates, rng, q0, record, options)
    if tolerance is not None and delta is not None:
        return until_certified(driver, tolerance, delta, iterations)
    if iterations is None:
        raise TypeError("learn needs to know when to stop; give iterations= or tolerance=")
    if driver.plan.record:
        driver.plan.record.require_within(iterations)
    driver.run(iterations)
    return driver.result()
