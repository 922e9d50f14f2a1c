"""When a run stops: at a count of iterations, episodes or samples, or at a certified accuracy.

`Goal` holds the stopping arguments of `learn`, `Assessor` computes confidence bounds from the run's
samples, and `Job` runs the driver until the goal is met.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._util import checks
from ..confidence.asymptotic import Asymptotic
from ..confidence.evidence import evidence_of
from ..confidence.proven import Proven
from ..engines.empirical import Empirical, counted_optimum
from ..results import Result
from ..sampling.streams import CERTIFICATE_STREAMS, Streams
from .driver import Driver

GUARANTEES = ("proven", "asymptotic")
DEFAULT_BUDGET = 10**11  # samples, over all replicates
FIRST_CHECK = {"proven": 64, "asymptotic": 256}  # in samples per pair


class Assessor:
    """Computes confidence bounds for a run, each when it is first asked for.

    It must be created before the run starts, so that it can count the samples as they are drawn.
    """

    def __init__(self, driver: Driver, guarantee: str, delta: float) -> None:
        self._driver, self.guarantee, self._delta = driver, guarantee, delta
        engine, setup = driver.engine, driver.setup
        self.replicates = engine.replicates
        # A trajectory may never visit some pairs, so its bounds use separate samples of every pair.
        self.draws_its_own = not engine.samples_every_pair
        if isinstance(engine, Empirical):
            self._counter = engine.counter
        elif self.draws_its_own:
            root = setup.streams.root ^ CERTIFICATE_STREAMS ^ 1
            streams = Streams(setup.streams.kernels, root, setup.streams.replicates)
            self._counter = setup.generative.counter(streams, setup.team)
        else:
            self._counter = setup.generative.counter(setup.streams, setup.team)
            self._counter.listen()

    def update(self) -> None:
        """Brings the estimate and the sample counts up to date, and discards the old bounds."""
        driver, model = self._driver, self._driver.plan.model
        self._result = driver.result(final=False)
        wanted = self._result.samples // model.n_pairs
        if self.draws_its_own:
            self._counter.streams.limit = wanted  # so that no sample is drawn in excess
        with driver.setup.team:
            self._counter.catch_up(wanted)
        self._q = self._result.q.reshape(-1, *model.shape)
        self._policy = self._result.policy.reshape(self._q.shape[:-1])
        self._methods: dict[int, Proven | Asymptotic] = {}
        self._losses: dict[int, float] = {}

    def _method(self, r: int) -> Proven | Asymptotic:
        if r not in self._methods:
            counter, q = self._counter, self._q[r]
            if not counter.done:
                raise ValueError("a bound needs at least one sample of every pair; run for longer")
            evidence = evidence_of(counter, r)
            if not isinstance(self._driver.engine, Empirical):
                q = counted_optimum(counter, r).q
            q = np.where(evidence.available & (q == -np.inf), 0.0, q)  # as dead ends are there
            if self.guarantee == "proven":
                self._methods[r] = Proven(evidence, self._delta, q.max(axis=-1))
            else:
                seed = int(counter.streams.seed[r]) % 2**64
                self._methods[r] = Asymptotic(evidence, self._delta, q, seed)
        return self._methods[r]

    def error_bound(self, replicate: int) -> float:
        with self._driver.setup.team:
            return self._method(replicate).bounds.error_of(self._q[replicate])

    def policy_loss_bound(self, replicate: int) -> float:
        if replicate not in self._losses:
            with self._driver.setup.team:
                self._losses[replicate] = self._method(replicate).policy_loss(
                    self._policy[replicate]
                )
        return self._losses[replicate]

    def result(self) -> Result:
        result, every = self._result, range(self.replicates)

        def stacked(values: list[Any]) -> Any:
            return np.array(values) if result.replicates else values[0]

        errors = stacked([self.error_bound(r) for r in every])
        if not np.isfinite(errors).all():
            self._driver.result()  # which raises if the model's values are unbounded
        finite = result.q > -np.inf
        lower, upper = zip(*(self._method(r).bounds for r in every), strict=True)
        return replace(
            result,
            lower=np.where(finite, np.reshape(lower, finite.shape), -np.inf),
            upper=np.where(finite, np.reshape(upper, finite.shape), -np.inf),
            error_bound=errors,
            policy_loss_bound=stacked([self.policy_loss_bound(r) for r in every]),
            certificate_samples=self._counter.done
            * self._counter.model.n_pairs
            * self.draws_its_own,
        )


class BudgetError(RuntimeError):
    """The budget ran out before the tolerance was certified. `result` is the run so far."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message, result)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])


@dataclass(frozen=True)
class Goal:
    """The arguments of `learn` that say when to stop. `guarantee` is None if no bound is wanted."""

    iterations: int | None
    episodes: int | None
    samples: int | None
    tolerance: float | None
    policy_tolerance: float | None
    guarantee: str | None
    delta: float

    @classmethod
    def read(
        cls, iterations: Any, episodes: Any, samples: Any, tolerance: Any, policy_tolerance: Any,
        guarantee: Any, delta: Any,
    ) -> Self:  # fmt: skip
        accuracy = tolerance is not None or policy_tolerance is not None
        counts = {"iterations": iterations, "episodes": episodes, "samples": samples}
        given = [name for name, count in counts.items() if count is not None]
        if not given and not accuracy:
            raise TypeError(
                "learn needs to know when to stop; give iterations=, episodes=, samples=, "
                "tolerance= or policy_tolerance="
            )
        if len(given) > 1:
            raise TypeError(f"{' and '.join(given)} each say how long to run; give only one")
        if episodes is not None and (accuracy or guarantee or delta is not None):
            raise TypeError(
                "bounds take as many samples as the run has steps, which episodes= does not fix; "
                "give iterations=, or certify the result"
            )
        if guarantee not in (None, *GUARANTEES):
            raise ValueError(f"guarantee is {guarantee!r}; choose 'proven' or 'asymptotic'")
        if delta is not None and not (accuracy or guarantee or samples is not None):
            raise TypeError("delta is the risk of a bound; give tolerance= or guarantee= with it")

        def positive(name: str, value: Any) -> float | None:
            return None if value is None else checks.real(name, value, 0, ends="()")

        return cls(
            None if iterations is None else checks.count("iterations", iterations),
            None if episodes is None else checks.count("episodes", episodes),
            None if samples is None else checks.count("samples", samples, 1),
            positive("tolerance", tolerance),
            positive("policy_tolerance", policy_tolerance),
            guarantee or ("proven" if accuracy or delta is not None else None),
            checks.real("delta", 0.05 if delta is None else delta, 0, 1, "()"),
        )

    @property
    def seeks_accuracy(self) -> bool:
        return bool(self.tolerance or self.policy_tolerance)


def _budget(driver: Driver, goal: Goal, assessor: Assessor | None) -> int:
    """The most iterations, or episodes, that may be run."""
    if goal.episodes is not None:
        return goal.episodes
    if goal.iterations is not None:
        return goal.iterations
    each = driver.engine.samples_per_iteration * (2 if assessor and assessor.draws_its_own else 1)
    if goal.samples is None:
        return max(1, DEFAULT_BUDGET // (each * driver.engine.replicates))
    if goal.samples < each:
        raise ValueError(
            f"samples is {goal.samples:,}, but one iteration takes {each:,}, one for each pair; "
            "allow that many, or follow trajectories with AsyncQ()"
        )
    driver.setup.streams.limit = goal.samples // each
    return goal.samples // each


def _shortfall(assessor: Assessor, goal: Goal) -> tuple[float, float]:
    """How far the run is from its goal, judged by the first replicate that misses it.

    Returns the ratio of that replicate's bound to the tolerance, and the factor by which to
    increase the samples. Both are 0 if every replicate meets the goal.
    """
    for replicate in range(assessor.replicates):
        ratio = assessor.error_bound(replicate) / goal.tolerance if goal.tolerance else 0
        if not ratio <= 1:
            # A bound falls as 1/n at first and as 1/sqrt(n) in the end. Far from the goal, assume
            # 1/n so as not to overshoot. Near it, assume 1/sqrt(n) to avoid another round.
            return ratio, min(16, 1.05 * ratio**2 if ratio < 2 else max(ratio, 4))
        if goal.policy_tolerance:
            ratio = assessor.policy_loss_bound(replicate) / goal.policy_tolerance
            if not ratio <= 1:  # this bound can drop to 0 at any time, so it is checked more often
                return ratio, min(3, max(1.2, math.sqrt(ratio)))
    return 0.0, 0.0


class Job:
    """A run on its way to a goal. If `finish` is interrupted, calling it again carries on."""

    def __init__(self, driver: Driver, goal: Goal) -> None:
        self._driver, self._goal = driver, goal
        driver.count_in(goal.episodes is not None)
        self._assessor = Assessor(driver, goal.guarantee, goal.delta) if goal.guarantee else None
        self._budget = _budget(driver, goal, self._assessor)
        self._next_check = FIRST_CHECK[goal.guarantee or "proven"]
        self._ratios: dict[int, float] = {}  # bound / tolerance, keyed by the samples per pair

    def _run_to(self, count: int) -> None:
        self._driver.run(max(count - self._driver.engine.clock, 0))

    def finish(self) -> Result:
        driver, assessor = self._driver, self._assessor
        if assessor and self._goal.seeks_accuracy:
            return self._until_certified(assessor)
        if driver.plan.record:
            unit = "episode" if driver.engine.counts_episodes else "iteration"
            driver.plan.record.require_within(self._budget, unit)
        self._run_to(self._budget)
        if not assessor:
            return driver.result()
        assessor.update()
        return assessor.result()

    def _until_certified(self, assessor: Assessor) -> Result:
        engine, goal = self._driver.engine, self._goal
        gives_up = goal.iterations is None and goal.samples is None
        while True:
            n = self._next_check
            self._run_to(
                min(n * engine.model.n_pairs // engine.samples_per_iteration, self._budget)
            )
            assessor.update()
            ratio, growth = _shortfall(assessor, goal)
            if not ratio:
                return assessor.result()
            # A thousand times as many samples should shrink the bound about thirtyfold. If they
            # have not even halved it, the run has stalled.
            long_ago = [then for at, then in self._ratios.items() if 1000 <= at <= n // 1000]
            stalled = gives_up and bool(long_ago) and not ratio < long_ago[-1] / 2
            if stalled or engine.done >= self._budget:
                raise _budget_error(assessor.result(), goal, stalled)
            self._ratios[n], self._next_check = ratio, math.ceil(n * growth)


def _budget_error(result: Result, goal: Goal, stalled: bool) -> BudgetError:
    what, found, wanted = "error", np.max(result.error_bound), goal.tolerance
    if not wanted or found <= wanted:
        what, found = "loss of the policy", np.max(result.policy_loss_bound)
        wanted = goal.policy_tolerance
    advice = f"allow more with {'iterations' if goal.samples is None else 'samples'}="
    if wanted and found < 1e9 * wanted:
        advice += f", up to about {(found / wanted) ** 2:.2g} times as many"
    if stalled:
        advice = "it has stopped falling, as it does with a constant rate or an endless episode"
    return BudgetError(
        f"after {result.iterations:,} iterations the certified {what} is {found:.3g}, above the "
        f"tolerance {wanted:g}; {advice}. This error's .result is the run so far",
        result,
    )
