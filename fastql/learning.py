"""`learn`: a whole run in one call, for a number of iterations or to a certified accuracy."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _checks as checks
from .algorithms.base import Algorithm
from .algorithms.model_based import ModelBased
from .algorithms.variance_reduced import VarianceReducedQ
from .certificate import bounds, require_certifiable
from .learner import Learner
from .models.base import Model, require_model
from .models.mdp import MDP
from .recording import Recording
from .results import Result, Solution

DEFAULT_BUDGET = 10**11  # samples, over all replicates
FIRST_CHECK = 64  # samples a pair


class BudgetError(RuntimeError):
    """The iterations ran out before the tolerance was certified. `result` is the run so far."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message, result)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])


def _until_certified(
    learner: Learner, tolerance: float, delta: float, budget: int | None
) -> Result:
    setup, pairs = learner._setup, learner.model.n_pairs
    per_iteration = learner._engine.samples_per_iteration
    gives_up = budget is None
    if budget is None:
        budget = max(1, DEFAULT_BUDGET // (per_iteration * len(setup.replicates)))
    n, check, spent = FIRST_CHECK, 0, 0
    best, best_at = math.inf, 0
    while True:
        learner.run(min(n * pairs // per_iteration, budget) - learner.iterations)
        result, check = learner.result(), check + 1
        samples = max(2, result.samples // pairs)
        # Check k takes delta / (k (k + 1)), and these sum to delta. Each has its own streams.
        with setup.team:
            found = bounds(
                replace(setup, root=setup.root ^ check),
                result.q.reshape(-1, *setup.model.shape),
                samples,
                delta / (check * (check + 1)),
            )
        spent += samples * pairs
        bound = found if result.replicates else float(found[0])
        result = replace(result, error_bound=bound, certificate_samples=spent)
        if found.max() <= tolerance:
            return result
        if found.max() < best / 2:
            best, best_at = found.max(), n
        stalled = gives_up and n > 1000 * max(best_at, 1000)
        if stalled or learner.iterations == budget:
            advice = (
                "it has stopped falling, as with a constant rate"
                if stalled
                else "allow more with iterations="
            )
            raise BudgetError(
                f"after {learner.iterations:,} iterations the certified error is "
                f"{found.max():.3g}, above the tolerance {tolerance:g}; {advice}. "
                "This error's .result is the run so far",
                result,
            )
        # The bound falls as 1/n at first and as 1/sqrt(n) in the end. Far off, assume the faster,
        # so as not to overshoot; close by, the slower, so as not to need another round.
        ratio = found.max() / tolerance
        n = math.ceil(n * min(16, 1.3 * ratio**2 if ratio < 2 else max(ratio, 4)))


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
            counts = isinstance(model, MDP) and np.isscalar(q0) and q0 == 0
            algorithm = ModelBased() if counts else VarianceReducedQ()
    elif delta is not None:
        raise TypeError("delta is the risk of a certified run; give tolerance= with it")
    learner = Learner(
        model, algorithm, replicates=replicates, rng=rng, q0=q0, record=record, backend=backend,
        threads=threads, progress=progress,
    )  # fmt: skip
    if tolerance is not None and delta is not None:
        return _until_certified(learner, tolerance, delta, iterations)
    if iterations is None:
        raise TypeError("learn needs to know when to stop; give iterations= or tolerance=")
    if learner._recorder:
        learner._recorder.record.require_within(iterations)
    return learner.run(iterations).result()
