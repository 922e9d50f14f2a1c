"""`learn` and `Learner`, the two ways in which users start a run."""

import os
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._util import checks
from .._util.checks import Slotted
from .._util.threads import read_executor
from ..algorithms.algorithm import Algorithm, LoopSafety
from ..confidence.certificate import require_bounds
from ..kernels.arrays import Floats
from ..models.criterion import Kind
from ..models.labelled import by_pair
from ..models.model import Model, require_model
from ..models.simulator import SimulatorError
from ..models.validation import read_q
from ..results import Result, Solution
from ..sampling import sampler_for
from ..sampling.streams import root_seed
from . import checkpoints
from .admission import admit, default_algorithm
from .driver import Driver, Options, Plan, read_replicates
from .records import EachEpisode, Recording, read_record
from .stopping import Goal, Job


def _require_algorithm(algorithm: Any) -> None:
    if isinstance(algorithm, type):
        raise TypeError(f"algorithm is a class; give an instance, such as {algorithm.__name__}()")
    if not isinstance(algorithm, Algorithm | None):
        raise TypeError(
            f"algorithm must be one such as QLearning(), not {algorithm!r}; "
            "a rate goes in QLearning(lr=...) and a count in iterations="
        )


def _read_q0(model: Model, q0: Any, replicates: int | range | None) -> Floats:
    if not (model.lists_states or isinstance(q0, Real) or getattr(q0, "shape", None) == ()):
        raise ValueError("this model does not list its states, so q0 must be a number")
    given = checks.floats("q0", by_pair("q0", q0, model.names, model.available))
    if sampler_for(model).is_live:  # an environment's masks will exclude the -inf actions again
        given = np.where(given == -np.inf, 0.0, given)
    count = 0 if replicates is None else len(read_replicates(replicates))
    return read_q("q0", given, model.available, model.shape, count)


class Learner(Slotted):
    """A run that can be continued. Several `run` calls equal one call of their total length.

    Args:
        model: An `MDP`, a `Simulator` or an `Environment`.
        algorithm: The default is `QLearning()` on most models; docs/learning.md lists the others.
        replicates: How many independent runs to make, along a new first axis. A range picks which:
            `range(8, 16)` gives the second half of what 16 would.
        rng: Anything that `numpy.random.default_rng` takes. A seed fixes the result, bit for bit.
        q0: The first estimate: a number, a table, a table for each replicate, or a result.
        record: Iterations at which to keep the table; "log"; a solution, to keep only the error
            against it; "episodes", for each one's return and length; or a `Record`.
        backend: "numba", "cython", or "auto" for Numba if it works.
        threads: The most to use; the default is one for each core. Small runs use one.
        executor: A `concurrent.futures.Executor` or a Dask `Client`, on which `AdaptiveSampling`
            calls a slow simulator. The result is the same as without it.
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
        executor: Any = None,
        progress: bool | None = None,
    ) -> None:
        require_model(model)
        _require_algorithm(algorithm)
        which, replicated = read_replicates(replicates), replicates is not None
        first, wanted = _read_q0(model, q0, replicates), read_record(record)
        if algorithm is None:
            plays = isinstance(wanted, EachEpisode)
            algorithm = default_algorithm(model, plays=plays, warm=bool(first.any()))
        first = admit(model, algorithm, first)
        plan = Plan(model, algorithm, root_seed(rng), which, replicated, wanted)
        self._driver = Driver(plan, first, Options(backend, threads, progress, executor))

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
        """The number of iterations done; if the replicates differ, the smallest."""
        engine = self._driver.engine
        return int(engine.statistics()["steps"].min()) if engine.counts_episodes else engine.done

    def run(self, iterations: int | None = None, *, episodes: int | None = None) -> Self:
        """Runs this many more iterations or episodes. A learner must always use the same unit.

        After Ctrl-C or an error, the learner can go on.
        """
        if (iterations is None) == (episodes is None):
            raise TypeError("give either iterations or episodes=")
        unit, count = ("iterations", iterations) if episodes is None else ("episodes", episodes)
        count = checks.count(unit, count)
        self._driver.count_in(episodes is not None)
        self._driver.run(count)
        return self

    def result(self) -> Result:
        """The run so far. Later iterations do not change it."""
        return self._driver.result()

    def __getstate__(self) -> tuple[Any, ...]:
        options = self._driver.options._replace(executor=None)  # a pool cannot be copied
        return self.model, self.algorithm, *checkpoints.snapshot(self._driver), options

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
        executor: Any = None,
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
        learner, options = cls.__new__(cls), Options(backend, threads, progress, executor)
        learner._driver = checkpoints.load(path, model, algorithm, options, check_simulator)
        return learner


def learn(
    model: Model,
    algorithm: Algorithm | None = None,
    iterations: int | None = None,
    *,
    episodes: int | None = None,
    samples: int | None = None,
    tolerance: float | None = None,
    policy_tolerance: float | None = None,
    guarantee: str | None = None,
    delta: float | None = None,
    replicates: int | range | None = None,
    rng: Any = None,
    q0: ArrayLike | Result | Solution = 0.0,
    record: Recording = None,
    backend: str = "auto",
    threads: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Result:
    """Learns a model's optimal Q-table from samples. `Learner` describes the other arguments.

    Args:
        algorithm: docs/learning.md lists the defaults, and `result.algorithm` says what ran. With
            `samples` or a tolerance the default counts outcomes, which uses samples best.
        iterations: How many to run. With a tolerance it is the budget, by default 1e11 samples.
        episodes: Instead, how many episodes each replicate is to play.
        samples: Instead, a strict cap on each replicate's draws, including those for bounds.
        tolerance: Run until `result.error_bound`, a bound on max |q - Q*|, is at most this.
        policy_tolerance: Run until `result.policy_loss_bound` is at most this.
        guarantee: "proven", the default, or "asymptotic", which stops sooner and needs no
            `reward_range`. Without a tolerance, it asks for bounds on the final result.
        delta: The chance that a bound is wrong, in each replicate. The default is 0.05.

    Raises:
        BudgetError: The budget ran out first. The error holds the result so far.
        SimulatorError: Once the run has begun, this and `KeyboardInterrupt` have `resume()`, which
            finishes this call, and `learner`, the run so far.
    """
    require_model(model)
    _require_algorithm(algorithm)
    goal = Goal.read(iterations, episodes, samples, tolerance, policy_tolerance, guarantee, delta)
    sampler, total = sampler_for(model), model.criterion.kind is Kind.TOTAL
    may_probe = goal.samples is None or not sampler.runs_user_code or sampler.is_live
    if goal.guarantee:
        require_bounds(model, goal.guarantee, may_probe)
    if goal.episodes is not None or goal.samples or goal.guarantee:
        q0, record = _read_q0(model, q0, replicates), read_record(record)
        plays = goal.episodes is not None or isinstance(record, EachEpisode)
        defaults = [
            default_algorithm(model, plays=plays, warm=bool(q0.any()), frugal=True, aims=aims)
            for aims in (not goal.guarantee, False)
        ]
        algorithm = algorithm or defaults[0]
        # With samples=, the default algorithms also report bounds if they need no extra samples.
        provable = sampler.rewards_are_bounded and not (plays or model.average)
        if provable and type(algorithm) in map(type, defaults):
            goal = replace(goal, guarantee=goal.guarantee or "proven")
    if total and not may_probe and getattr(algorithm, "loop_safety", None) is not LoopSafety.ANY:
        raise ValueError(
            "with gamma = 1, a simulator must be probed for loops before this algorithm runs, and "
            "samples= leaves no calls for that; use ModelBased() without q0, or iterations="
        )
    learner = Learner(
        model, algorithm, replicates=replicates, rng=rng, q0=q0, record=record, backend=backend,
        threads=threads, executor=executor, progress=progress,
    )  # fmt: skip
    job = Job(learner._driver, goal)

    def resume(executor: Any = None) -> Result:
        if executor is not None:
            learner._driver.setup.team.executor = read_executor(executor)
        try:
            return job.finish()
        except (SimulatorError, KeyboardInterrupt) as error:
            vars(error).update(learner=learner, resume=resume)
            error.add_note("This exception's .resume() carries on, and its .learner holds the run.")
            raise

    return resume()
