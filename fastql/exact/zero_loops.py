"""Finding the loops in which play with gamma = 1 can go on for ever, and mislead a learner.

Q-learning needs every endless policy to lose without bound (Tsitsiklis 1994). In a loop of zero
reward, the loop's action is always worth what its state is. So the state keeps the highest value
that noise ever gave it, and the greedy policy may stay there.

A table's loops are read from its graph. A simulator's are estimated from samples.
"""

from typing import Any, NamedTuple

import numpy as np

from .. import kernels
from .._util.threads import Team
from ..kernels.arrays import Flags, Floats, Ints
from ..models.criterion import Kind
from ..models.labels import Names
from ..models.model import Model
from ..models.outcomes import Outcomes, rows_of
from ..models.table import MDP, rows_of_stage
from ..sampling import sampler_for
from ..sampling.protocols import Generative, generative
from .bellman import Bellman
from .dead_ends import doomed_pairs
from .errors import SolveError, Unbounded, stranded
from .graph import Graph
from .optimum import in_ordinary_units, optimum

FIRST_SAMPLES = 16  # of every pair; each further round takes eight times as many of those in doubt
SAMPLES_TO_ACCEPT = 1024  # the limit for pairs in or after a loop, which may hide a rare reward
SAMPLES_TO_REFUSE = 8192  # the limit before refusing a model, whose loop may have a rare exit
NOISE = 4.5  # a mean reward within this many standard errors of 0 is taken to be 0


class Loops(NamedTuple):
    """The loops of zero reward. Arrays are by pair, flat, except where noted."""

    unbounded: str | None  # why the model has no finite values, if it has none
    inside: Flags  # the pairs that stay in a loop
    onward: Flags  # the pairs of the states in a loop or reachable from one
    may_gain: Flags  # whether some play from the pair's state can meet a positive reward
    may_lose: Flags
    doomed: Flags | None = None  # (S, A); if dead ends are all that is unbounded, their pairs


def _require_bounded(bellman: Bellman, graph: Graph) -> None:
    """Checks a model in which every state can end or rest.

    Only a cycle with a positive reward can then make a value unbounded. Whether it does depends on
    the cycle's other rewards, which takes a solve.
    """
    reward = bellman.rows.reward
    if (reward[graph.end_components(reward > -np.inf)[0]] > 0).any():
        try:
            in_ordinary_units(optimum, bellman, 1.0)
        except Unbounded:
            raise
        except SolveError:  # a model that is too hard to solve can still be learned
            pass


def _avoidable(bellman: Bellman, names: Names) -> Flags | None:
    """The doomed pairs, or None if that is all of them. The rest must have bounded values."""
    doomed = doomed_pairs(bellman)
    reward = np.where(doomed, -np.inf, bellman.rows.reward.reshape(doomed.shape))
    if not len(safe := np.flatnonzero(reward.max(axis=1) > -np.inf)):
        return None
    rest = bellman.with_reward(reward.ravel()).restricted(safe)
    with Names([names.states[s] for s in safe.tolist()], names.actions).in_errors():
        _require_bounded(rest, Graph(rest.rows))
    return doomed


def find_loops(bellman: Bellman, gains: Flags, losses: Flags, names: Names) -> Loops:
    """`gains` and `losses` mark the pairs that can yield a positive or a negative reward."""
    graph = Graph(bellman.rows)
    inside, _ = graph.end_components(bellman.rows.reward == 0)
    may_gain, may_lose = (
        graph.reaches(graph.owner[marked] + 1)[graph.owner] for marked in (gains, losses)
    )
    onward = graph.reached_from(graph.owner[inside])[graph.owner]
    ends = graph.reaches(np.append(0, graph.owner[inside] + 1), bellman.rows.reward > -np.inf)
    doomed = None
    try:
        with names.in_errors():
            if not ends.all():
                doomed = _avoidable(bellman, names)
                raise stranded(int(ends.argmin()))
            _require_bounded(bellman, graph)
    except Unbounded as error:
        return Loops(str(error), inside, onward, may_gain, may_lose, doomed)
    return Loops(None, inside, onward, may_gain, may_lose)


def has_cheap_loop(table: MDP) -> bool:
    """Whether play can circulate at a cost that is small beside the model's other rewards.

    Q-learning then converges, but an over-estimate shrinks only by that cost on each lap, and the
    greedy policy stays in the loop meanwhile. Random outcomes keep causing new over-estimates, so
    with them a cost is small up to a tenth of the largest reward, and otherwise up to a hundredth.
    """
    rows, outcomes = rows_of_stage(table), table.outcomes
    graph = Graph(rows)
    bar = abs(outcomes.each_reward()).max() / (10 if outcomes.widest > 1 else 100)
    cheap = graph.end_components(rows.reward > -bar)[0] & (rows.reward != 0)
    # Gains and losses along a cycle may nearly cancel, however large each is.
    mixed = graph.end_components(rows.reward > -np.inf)[0] & (rows.reward > 0)
    return bool(cheap.any() or mixed.any())


def _loops(table: MDP, row: Ints, reward: Floats) -> tuple[Loops, Bellman]:
    bellman = Bellman.of(table, kernels.nearest(), Team(1))
    gains, losses = (
        np.bincount(row[sign * reward > 0], minlength=len(bellman.q)) > 0 for sign in (1, -1)
    )
    return find_loops(bellman, gains, losses, table.names), bellman


def _from_table(table: MDP) -> Loops:
    return _loops(table, rows_of(table.outcomes.start), table.outcomes.each_reward())[0]


def _hopeful_table(model: Model, row: Ints, target: Any, reward: Floats) -> MDP:
    """An optimistic table made from the samples.

    A mean reward within NOISE standard errors of 0 becomes 0. Any other is raised by that much.
    """
    size, unit = model.available_by_stage.size, abs(reward).max() or 1.0
    n, total = np.maximum(np.bincount(row, minlength=size), 1), np.bincount(row, reward, size)
    squares = np.bincount(row, ((reward - (total / n)[row]) / unit) ** 2, size)
    noise = NOISE * np.sqrt(np.where(squares > 1e-20, squares, 0)) * unit / n
    mean = np.where(abs(total / n) <= noise, 0, total / n + noise)
    outcomes = Outcomes.from_list(row, target, 1 / n[row], mean[row], model.available_by_stage)
    return MDP.from_outcomes(outcomes, model.available_by_stage, model.criterion, None, model.names)


def _from_samples(model: Model, sampler: Generative) -> Loops:
    """Estimates a simulator's loops, with more and more samples of the pairs that are in doubt.

    The seeds are fixed, so that whether a model is refused never depends on a run's own seed.
    """
    doubtful: Flags = model.available_by_stage.ravel()
    samples: Any = np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0)
    n = FIRST_SAMPLES
    while True:
        row = np.tile(np.flatnonzero(doubtful), n)
        drawn: Any = row, *sampler.sample(row, seed=n)
        kept = ~doubtful[samples[0]]
        samples = [np.append(old[kept], new) for old, new in zip(samples, drawn, strict=True)]
        loops, bellman = _loops(_hopeful_table(model, *samples), samples[0], samples[2])

        doubtful = loops.onward & model.available_by_stage.ravel()
        if loops.unbounded:
            doubtful |= Graph(bellman.rows).end_components(model.available_by_stage.ravel())[0]
        n *= 8
        refused = loops.unbounded or (loops.inside & loops.may_gain).any()
        wanted = n <= (SAMPLES_TO_REFUSE if refused else SAMPLES_TO_ACCEPT) and doubtful.any()
        if not wanted or n * doubtful.sum() > max(2**17, 128 * model.n_pairs):
            seen = f" (as far as {n // 8:,} samples of each pair in doubt show)"
            return loops._replace(unbounded=loops.unbounded and loops.unbounded + seen)


def loops_of(model: Model) -> Loops:
    sampler = sampler_for(model)
    table = sampler.table
    return model.cached(
        "loops", lambda: _from_table(table) if table else _from_samples(model, generative(sampler))
    )


def known_dead_ends(model: Model) -> Flags | None:
    """The doomed pairs of a table, if it has any. Unlike a simulator's, they are certain."""
    is_known = model.criterion.kind is Kind.TOTAL and sampler_for(model).table
    return loops_of(model).doomed if is_known else None
