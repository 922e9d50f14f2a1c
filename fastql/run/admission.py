"""Whether an algorithm can learn a model's values, and which one to use if none is named."""

import numpy as np

from ..algorithms.adaptive import AdaptiveSampling
from ..algorithms.algorithm import Algorithm, LoopSafety
from ..algorithms.asynchronous import AsyncQ
from ..algorithms.model_based import ModelBased
from ..algorithms.qlearning import QLearning
from ..algorithms.relative import RelativeQ
from ..algorithms.ucbvi import UCBVI
from ..algorithms.variance_reduced import VarianceReducedQ
from ..exact.errors import SolveError
from ..exact.solver import solve
from ..exact.zero_loops import has_cheap_loop, loops_of
from ..kernels.arrays import Floats
from ..models.criterion import Kind
from ..models.model import Model
from ..sampling import sampler_for


def _trapping_state(model: Model, safety: LoopSafety) -> int | None:
    """A state in a loop of zero reward that would mislead an algorithm, if there is one."""
    if safety is LoopSafety.ANY:
        return None
    loops = loops_of(model)
    traps = loops.inside & (loops.may_gain | (loops.may_lose & (safety is LoopSafety.NO_REWARDS)))
    return int(traps.argmax()) // model.n_actions if traps.any() else None


def _may_have_cheap_loops(model: Model) -> bool:
    """Whether, with gamma = 1, play may loop at little or no cost, or for ever.

    Each misleads Q-learning. It is always true of a simulator, since no number of samples can rule
    such loops out.
    """
    table = sampler_for(model).table
    if not table or loops_of(table).doomed is not None:
        return True
    if _trapping_state(table, QLearning.loop_safety) is not None:
        return True
    return table.cached("cheap loop", lambda: has_cheap_loop(table))


def default_algorithm(
    model: Model, *, plays: bool, warm: bool, frugal: bool = False, aims: bool = False
) -> Algorithm:
    """The algorithm to use if none is named. docs/learning.md has these rules as a table.

    Args:
        plays: Whether the run counts or records episodes.
        warm: Whether it starts from a `q0`, which algorithms that count cannot use.
        frugal: Whether it has a cap on its samples, or asks for bounds.
        aims: Whether it has that cap, and asks for no bounds.
    """
    total = model.criterion.kind is Kind.TOTAL
    if sampler_for(model).is_live:
        return AsyncQ() if warm else UCBVI()
    if plays:
        return AsyncQ()
    if aims and not warm and model.start is not None:
        return AdaptiveSampling()
    if not warm and (frugal or model.average or (total and _may_have_cheap_loops(model))):
        return ModelBased()
    if model.average:
        return RelativeQ()
    if frugal and not total:
        return VarianceReducedQ()
    return QLearning()


def admit(model: Model, algorithm: Algorithm, q0: Floats) -> Floats:
    """Refuses a run that would not converge to Q*. Returns `q0`, adjusted so that it does."""
    sampler = sampler_for(model)
    table = sampler.table
    if model.average:
        if not algorithm.learns_averages:
            raise ValueError(
                f"with average=True, {type(algorithm).__name__}'s values would grow without bound; "
                "use RelativeQ() or ModelBased()"
            )
        return q0
    if sampler.is_live:  # it cannot be analysed in advance
        return q0
    if model.criterion.kind is not Kind.TOTAL:
        if table and table.outcomes.largest_reward > 1e308 / model.effective_horizon:
            solve(table)  # which raises if the values do overflow
        return q0
    if algorithm.loop_safety is LoopSafety.ANY and not table:
        return q0  # its own samples will show whether the values are finite
    loops = loops_of(model)
    if loops.doomed is not None and isinstance(algorithm, ModelBased):
        return q0
    if loops.unbounded:
        remedy = "; or ModelBased(), which gives such states -inf" * (loops.doomed is not None)
        raise SolveError(loops.unbounded + remedy)
    if (state := _trapping_state(model, algorithm.loop_safety)) is not None:
        raise ValueError(
            f"with gamma = 1, play can loop for ever at zero reward from state "
            f"{model.states[state]!r}. "
            f"{type(algorithm).__name__} never corrects an over-estimate in such a loop, and its "
            f"greedy policy may stay there; use ModelBased(){' without q0' * bool(q0.any())}, "
            "gamma < 1, or a horizon"
        )
    if not (q0.any() and loops.inside.any()):
        return q0
    # The remaining zero-reward loops are worth 0, but updates would preserve any other initial
    # value in them. So pairs known to be worth 0 start at 0, and the others that can be reached
    # from a loop start no higher than 0.
    known = loops.inside | (loops.onward & ~loops.may_lose)
    start = np.where(loops.onward.reshape(model.shape), np.minimum(q0, 0), q0)
    return np.where(known.reshape(model.shape), 0.0, start)
