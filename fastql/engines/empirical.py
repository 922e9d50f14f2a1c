"""The engine of `ModelBased`: it counts outcomes, and solves the empirical model."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..confidence.evidence import Evidence, evidence_of, solver_method
from ..exact.dead_ends import around_dead_ends
from ..exact.errors import SolveError, Unbounded, overflow
from ..exact.solver import solve, solve_table
from ..exact.zero_loops import SAMPLES_TO_ACCEPT, known_dead_ends, loops_of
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
    def n_estimates(self) -> int:
        """None need be finite: dead ends are not, and the solver finds any overflow."""
        return 0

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


def plug_in(
    counted: MDP, evidence: Callable[[], Evidence], samples: int, threads: int,
    if_unbounded: Callable[[MDP], Solution | None] = lambda _: None,
) -> Solution:  # fmt: skip
    """Solves a table of frequencies. The `evidence` that it came from is needed if gamma = 1.

    If its total reward cannot be solved for, it is solved at gamma = 1 - 1 / samples, unless the
    values are unbounded and `if_unbounded` answers or raises.
    """
    reward, method = counted.outcomes.mean_reward, solver_method(counted.criterion)
    if not np.isfinite(reward).all():
        raise overflow()
    if counted.criterion.kind is not Kind.TOTAL:
        return solve_table(counted, method=method, threads=threads)
    seen = replace(counted.outcomes, mean_reward=np.where(evidence().fair_loops(), 0.0, reward))

    def table(criterion: Criterion) -> MDP:
        return MDP.from_outcomes(seen, counted.available, criterion, None, counted.names)

    try:
        return solve_table(table(counted.criterion), method=method, threads=threads)
    except SolveError as error:
        if isinstance(error, Unbounded) and (found := if_unbounded(table(counted.criterion))):
            return found
    return solve_table(table(Criterion.read(1 - 1 / samples)), method=method, threads=threads)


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
    counted = MDP.from_outcomes(seen, available, model.criterion, None, model.names)
    evidence = partial(evidence_of, counter, replicate)
    solver = partial(plug_in, evidence=evidence, samples=counter.done, threads=counter.team.size)

    def if_unbounded(table: MDP) -> Solution | None:
        """None if the cause may be too few samples."""
        if counter.streams.limit is not None and counter.runs_user_code:
            # Under a cap on the samples, the simulator may not be probed.
            try:
                return solve(table) if counter.done >= SAMPLES_TO_ACCEPT else None
            except Unbounded as error:
                why = f"{error} (as far as {counter.done:,} samples of each pair show)"
                raise SolveError(why) from None
        loops = loops_of(model)
        if loops.doomed is not None:
            return around_dead_ends(table, loops.doomed, solver)
        if loops.unbounded:
            raise SolveError(loops.unbounded) from None
        return None

    if (doomed := known_dead_ends(model)) is not None:
        return around_dead_ends(counted, doomed, solver)
    return solver(counted, if_unbounded=if_unbounded) if final else solver(counted)
