"""The engine of `ModelBased`: it counts outcomes, and solves the empirical model."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..confidence.evidence import Evidence, evidence_of, solver_method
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


def plug_in(
    counted: MDP, evidence: Callable[[], Evidence], samples: int, threads: int,
    if_unbounded: Callable[[Unbounded], str | None] = lambda _: None,
) -> Solution:  # fmt: skip
    """Solves a table of frequencies. The `evidence` that it came from is needed if gamma = 1.

    If its total reward cannot be solved for, it is solved at gamma = 1 - 1 / samples, unless the
    values are unbounded and `if_unbounded` gives a reason to raise.
    """
    reward, method = counted.outcomes.mean_reward, solver_method(counted.criterion)
    if not np.isfinite(reward).all():
        raise overflow()
    if counted.criterion.kind is not Kind.TOTAL:
        return solve(counted, method=method, threads=threads)
    seen = replace(counted.outcomes, mean_reward=np.where(evidence().fair_loops(), 0.0, reward))

    def solve_with(criterion: Criterion) -> Solution:
        table = MDP.from_outcomes(seen, counted.available, criterion, None, counted.names)
        return solve(table, method=method, threads=threads)

    try:
        return solve_with(counted.criterion)
    except SolveError as error:
        if isinstance(error, Unbounded) and (why := if_unbounded(error)):
            raise SolveError(why) from None
    return solve_with(Criterion.read(1 - 1 / samples))


def counted_optimum(
    counter: Counter, replicate: int, bonus: Floats | float = 0.0, final: bool = False
) -> Solution:
    """Solves the empirical model, with a bonus added to each available pair's reward.

    A `final` answer, unlike a record, raises if the true total reward seems to be unbounded.
    """
    model, seen = counter.model, counter.frequencies(replicate)
    available, reward = model.available_by_stage, seen.mean_reward.copy()
    reward[available.ravel()] += bonus
    seen = replace(seen, mean_reward=reward)
    return plug_in(
        MDP.from_outcomes(seen, available, model.criterion, None, model.names),
        partial(evidence_of, counter, replicate),
        counter.done,
        counter.team.size,
        lambda error: _why_unbounded(counter, error) if final else None,
    )
