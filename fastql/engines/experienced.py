"""The answer of UCBVI: the optimum of the model that an agent has counted along its trajectory."""

from dataclasses import replace

import numpy as np

from ..confidence.evidence import Evidence
from ..kernels.arrays import NO_FLOATS, Flags, Floats, Ints
from ..kernels.structs import TERMINAL
from ..models.outcomes import Outcomes, starts
from ..models.table import MDP
from ..results import Solution
from ..sampling.tally import Tally
from .empirical import plug_in
from .trajectories import Trajectories


def _owners(head: Ints, older: Ints) -> Ints:
    """The pair whose list each entry is in."""
    owner, pairs = np.empty(len(older), np.int64), np.flatnonzero(head >= 0)
    entries = head[pairs]
    while len(entries):
        owner[entries] = pairs
        goes_on = (entries := older[entries]) >= 0
        entries, pairs = entries[goes_on], pairs[goes_on]
    return owner


def _tally(engine: Trajectories, available: Flags, r: int, stand_ins: Ints) -> Tally:
    """Replicate r's counts. Each row of `stand_ins` gets one termination, of reward 0."""
    agents = engine.agents.struct
    counts, used, plans = agents.experience, agents.replicates["entries"][r], agents.plans
    pair = _owners(counts.head[r], counts.older[r, :used])
    variance = plans.squares[r, pair] / counts.total[r, pair]
    row = np.append(np.flatnonzero(available)[pair], stand_ins)
    columns = [
        (counts.following[r, :used], TERMINAL),
        (counts.times[r, :used], 1.0),
        (counts.reward[r, :used], 0.0),
        (np.sqrt(variance) * plans.planners["unit"][r], 0.0),
    ]
    target, times, reward, deviation = (np.append(a, [x] * len(stand_ins)) for a, x in columns)
    order, start = np.lexsort((target, row)), starts(np.bincount(row, minlength=available.size))
    target = target[order].astype(np.int32)
    tally = Tally(start, target, times[order], reward[order], deviation[order], None)
    return replace(tally, reward=tally.mean_reward[tally.row])  # as the deviations are by pair


def experienced_optimum(engine: Trajectories, r: int, allowed: Flags) -> tuple[Floats, Ints]:
    """Replicate r's Q-table and policy. They use only the pairs that it has tried.

    Nothing is known of the others, so they get a value below all the rest, and at most 0. A state
    in which nothing was tried is given its first `allowed` action, which ends the episode there.
    """
    model, agents = engine.listed_model(), engine.agents.struct
    available = model.available_by_stage
    if not available.size:  # no state has been met yet
        return np.zeros(model.shape), np.zeros(0, np.int64)
    tried = np.zeros_like(available)
    tried[available] = agents.experience.total[r, : np.count_nonzero(available)] > 0
    unknown = np.flatnonzero(~tried.any(axis=2))
    first = allowed.reshape(-1, model.n_actions)[unknown].argmax(axis=1)
    stand_ins = unknown * model.n_actions + first
    tally, listed = _tally(engine, available, r, stand_ins), tried.copy()
    listed.flat[stand_ins] = True
    evidence = Evidence(tally, model.criterion, listed, engine.kernels, engine.team)

    def solved(unknown_value: float) -> Solution:
        reward = tally.mean_reward.copy()
        reward[stand_ins] = unknown_value
        seen = Outcomes(tally.start, tally.target, tally.frequency, reward, NO_FLOATS)
        table = MDP.from_outcomes(seen, listed, model.criterion, None, model.names)
        return plug_in(table, lambda: evidence, int(engine.agents.steps[r]) + 2, engine.team.size)

    found = solved(0.0)
    if found.v.min() < 0 and np.isin(tally.target, unknown % model.n_states).any():
        found = solved(float(found.v.min()))  # so that the policy is not drawn to the unknown
    tried = np.broadcast_to(tried, (model.criterion.stages, *tried.shape[1:])).reshape(model.shape)
    lowest = found.q.min(where=tried, initial=np.inf)
    untried = 0.0 if lowest > 0 else lowest - max(abs(lowest) * 1e-9, np.finfo(float).tiny)
    return np.where(tried, found.q, np.where(allowed, untried, -np.inf)), found.policy
