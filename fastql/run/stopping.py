"""Running until an accuracy is certified."""

import math
from dataclasses import replace

from ..confidence.certificate import bounds
from ..results import Result
from ..sampling.streams import Streams
from .driver import Driver

DEFAULT_BUDGET = 10**11  # samples, over all replicates
FIRST_CHECK = 64  # samples a pair


class BudgetError(RuntimeError):
    """The iterations ran out before the tolerance was certified. `result` is the run so far."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message, result)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])


def until_certified(driver: Driver, tolerance: float, delta: float, budget: int | None) -> Result:
    setup, pairs = driver.setup, driver.plan.model.n_pairs
    per_iteration = driver.engine.samples_per_iteration
    gives_up = budget is None
    if budget is None:
        budget = max(1, DEFAULT_BUDGET // (per_iteration * len(setup.streams)))
    n, check, spent = FIRST_CHECK, 0, 0
    best, best_at = math.inf, 0
    while True:
        driver.run(min(n * pairs // per_iteration, budget) - driver.engine.done)
        result, check = driver.result(), check + 1
        samples = max(2, result.samples // pairs)
        # Check k takes delta / (k (k + 1)), and these sum to delta. Each has its own streams.
        with setup.team:
            found = bounds(
                setup.model,
                Streams(
                    setup.streams.kernels, setup.streams.root ^ check, setup.streams.replicates
                ),
                setup.team,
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
        if stalled or driver.engine.done == budget:
            advice = (
                "it has stopped falling, as with a constant rate"
                if stalled
                else "allow more with iterations="
            )
            raise BudgetError(
                f"after {driver.engine.done:,} iterations the certified error is "
                f"{found.max():.3g}, above the tolerance {tolerance:g}; {advice}. "
                "This error's .result is the run so far",
                result,
            )
        # The bound falls as 1/n at first and as 1/sqrt(n) in the end. Far off, assume the faster,
        # so as not to overshoot; close by, the slower, so as not to need another round.
        ratio = found.max() / tolerance
        n = math.ceil(n * min(16, 1.3 * ratio**2 if ratio < 2 else max(ratio, 4)))
