"""The engine of `ModelBased`: it counts outcomes, and solves the empirical model."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from ..confidence.evidence import evidence_of, solver_method
from ..exact.errors import SolveError, Unbounded, overflow
from ..exact.solver import solve
from ..exact.zero_loops import SAMPLES_TO_ACCEPT, loops_of
from ..kernels.arrays import Floats
from ..models.criterion import Criterion, Kind
from ..models.table import MDP
from ..results import Solution
from ..sampling.protocols import Counter
from .engine import Engine, Setup


class Empirical(Engine):
    grain = 16

    def __init__(self, setup: Setup) -> None:
        self.counter = setup.generative.counter(setup.streams, setup.team)
        super().__init__(setup)

    @property
    def done(self) -> int:
        return self.counter.done

    @done.setter
    def done(self, done: int) -> None:
        self.counter.done = done

    def chunk_size(self, wanted: int) -> int:
        return self.counter.chunk_size(wanted)

    def all_or_nothing(self) -> AbstractContextManager[None]:
        """A counter keeps every whole iteration, so there is nothing to undo."""
        return nullcontext()

    def export(self) -> dict[str, Any]:
        return self.counter.export()

    def restore(self, arrays: dict[str, Any]) -> None:
        self.counter.restore(arrays)


def _why_unbounded(counter: Counter, error: Unbounded) -> str | None:
    """Why the true model is unbounded, or None if the error may come from too few samples."""
    if counter.streams.limit is None or not counter.runs_user_code:
        return loops_of(counter.model).unbounded
    # Under a cap on the samples, the simulator may not be probed.
    enough = counter.done >= SAMPLES_TO_ACCEPT
    return f"{error} (as far as {counter.done:,} samples of each pair show)" if enough else None


def counted_optimum(
    counter: Counter, replicate: int, bonus: Floats | float = 0.0, final: bool = False
) -> Solution:
    """Solves the empirical model, with a bonus added to each available pair's reward.

    If its total reward cannot be solved for, it is solved at gamma = 1 - 1/n for n iterations. But
    a `final` answer, unlike a record, raises if the true total reward seems to be unbounded.
    """
    model, seen = counter.model, counter.frequencies(replicate)
    available, reward = model.available_by_stage, seen.mean_reward.copy()
    if not np.isfinite(reward).all():
        raise overflow()
    reward[available.ravel()] += bonus

    def solve_with(criterion: Criterion) -> Solution:
        table = MDP.from_outcomes(
            replace(seen, mean_reward=reward), available, criterion, None, model.names
        )
        return solve(table, method=solver_method(model.criterion), threads=counter.team.size)

    if model.criterion.kind is not Kind.TOTAL:
        return solve_with(model.criterion)
    reward[evidence_of(counter, replicate).fair_loops()] = 0
    try:
        return solve_with(model.criterion)
    except SolveError as error:
        if final and isinstance(error, Unbounded) and (why := _why_unbounded(counter, error)):
            raise SolveError(why) from None
    return solve_with(Criterion.read(1 - 1 / counter.done))
