"""`certify`: a bound on the error of any Q-table, from fresh samples."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import kernels
from .._util import checks
from ..exact.errors import SolveError
from ..exact.zero_loops import known_dead_ends, loops_of
from ..models.criterion import Kind
from ..models.labelled import by_pair
from ..models.model import Model, require_model
from ..models.validation import read_q
from ..sampling import sampler_for, team_for
from ..sampling.protocols import generative
from ..sampling.streams import CERTIFICATE_STREAMS, Streams, root_seed
from .evidence import evidence_of
from .proven import Proven


def require_bounds(model: Model, guarantee: str, may_probe: bool = True) -> None:
    """Refuses a model on which no number of samples gives finite bounds.

    Unless `may_probe`, it skips the checks for loops at gamma = 1, which may call a simulator.
    """
    sampler, proven = generative(sampler_for(model)), guarantee == "proven"
    if model.average:
        raise ValueError(
            "bounds from samples need a discount, a horizon or episodes that end: with "
            "average=True, a move too rare to have been seen can change the gain by any amount; "
            "give iterations= or samples=, or use gamma near 1"
        )
    if proven and not sampler.rewards_are_bounded:
        raise ValueError(
            "a proven bound needs Simulator(..., reward_range=(lowest, highest)); "
            'learn(..., guarantee="asymptotic") does not'
        )
    if model.criterion.kind is not Kind.TOTAL or not may_probe:
        return
    loops = loops_of(model)
    if loops.unbounded and known_dead_ends(model) is None:
        remedy = "; or ask for no bounds, as samples prove no dead end" * (loops.doomed is not None)
        raise SolveError(loops.unbounded + remedy)
    # Asymptotic bounds take a loop's reward to be 0, and measure the noise outside the loops.
    only_loops = np.count_nonzero(loops.inside) == model.n_pairs
    if not sampler.table and (only_loops or (proven and loops.inside.any())):
        raise ValueError(
            "with gamma = 1, this simulator can loop at zero reward from state "
            f"{model.states[int(loops.inside.argmax()) // model.n_actions]!r}. No samples rule out "
            "a rare reward in the loop, so no finite bound can be proven; return terminated=True "
            "where play is over, or use gamma < 1"
            + ' or learn(..., guarantee="asymptotic")'
            * (not only_loops)
        )


def certify(
    model: Model,
    q: ArrayLike,
    samples: int,
    delta: float = 0.05,
    *,
    rng: Any = None,
    backend: str = "auto",
    threads: int | None = None,
) -> Any:
    """A bound on max |q - Q*| that holds with probability at least 1 - delta.

    With gamma = 1 it is inf until there are enough samples to show that episodes end.

    Args:
        model: A `Simulator` must state its `reward_range`.
        q: A table, or a result. With replicates in front, each gets a bound of its own.
        samples: How many to draw for each pair, at least 2. They are independent of those of any
            `learn` call, even one with the same seed.
    """
    require_model(model)
    n, delta = checks.count("samples", samples, 2), checks.real("delta", delta, 0, 1, "()")
    given = checks.floats("q", by_pair("q", q, model.names, model.available))
    replicates = len(given) if given.ndim > len(model.shape) else 0
    doomed = known_dead_ends(model)
    has = model.available if doomed is None else model.available & ~doomed
    read = read_q("q", given, has, model.shape, replicates)
    tables = np.broadcast_to(read, (replicates or 1, *model.shape))
    require_bounds(model, "proven")
    sampler, root = generative(sampler_for(model)), root_seed(rng) ^ CERTIFICATE_STREAMS
    found = np.empty(len(tables))
    with team_for(sampler, threads) as team:
        for r, table in enumerate(tables):
            streams = Streams(kernels.load(backend), root, range(r, r + 1), limit=n)
            counter = sampler.counter(streams, team)
            counter.catch_up(n)
            bounds = Proven(evidence_of(counter, 0), delta).bounds
            found[r] = bounds.error_of(np.where(has, table, -np.inf))
    if doomed is not None:
        found[(np.broadcast_to(given, tables.shape)[:, doomed] > -np.inf).any(axis=1)] = np.inf
    return found if replicates else float(found[0])
