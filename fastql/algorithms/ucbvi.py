"""Optimistic planning on counts: Azar, Osband and Munos (2017); Strehl and Littman (2008).

kernels/loops/trajectory/planning.py has the planning.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._util import checks
from ..engines.engine import Setup
from ..engines.experienced import experienced_optimum
from ..engines.trajectories import Trajectories
from ..kernels.arrays import Floats
from ..kernels.trajectory_structs import UCB_VI, UpdateRule
from ..models.criterion import Criterion
from ..models.table import rests_of
from ..sampling import sampler_for
from .algorithm import Conclusion, LoopSafety
from .trajectory_algorithm import ScheduledTrajectories, TrajectoryAlgorithm


@dataclass(frozen=True, eq=False)
class UCBVI(TrajectoryAlgorithm):
    """Plays, counts each pair's outcomes, and acts on an optimistic plan made from the counts.

    A falling share of its steps seek the pairs that it has tried least. The result is the exact
    optimum of the counted model, so each record costs a solve. It needs no range of rewards.
    `AsyncQ` describes the other settings.

    Args:
        bonus: How many standard errors are added to each backup.
    """

    bonus: float = 0.5
    _: KW_ONLY
    start: Any = None
    time_limit: int | str | None = "auto"

    lr, epsilon, behavior = 1.0, None, None
    rate_by, epsilon_by, default_epsilon = "visit", "step", 0.0
    loop_safety = LoopSafety.ANY

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store("bonus", checks.real("bonus", self.bonus, 0))

    def rule(self, criterion: Criterion, setup: Setup | None) -> UpdateRule:
        if setup is None:
            raise TypeError(
                "UCBVI solves a model afresh, and keeps no table for a QTable to hold; use "
                "AsyncQ(planning=10), or let learn play an Environment or a Simulator"
            )
        return UpdateRule(UCB_VI, criterion.gamma, bonus=self.bonus)

    def begin(self, setup: Setup) -> ScheduledTrajectories:
        if setup.q0.any():
            raise ValueError("UCBVI solves its model afresh and has no use for q0; leave it out")
        return super().begin(setup)

    def estimate(self, engine: Trajectories) -> Floats:
        return self.conclude(engine, final=False).q

    def conclude(self, engine: Trajectories, final: bool) -> Conclusion:
        allowed = engine.allowed()
        each = [experienced_optimum(engine, r, own) for r, own in enumerate(allowed)]
        q, policy = map(np.array, zip(*each, strict=True))
        if table := sampler_for(engine.model).table:  # a rest ends an episode, so none is tried
            q[allowed & rests_of(table)[:, None]] = 0
        return Conclusion(q, policy)
