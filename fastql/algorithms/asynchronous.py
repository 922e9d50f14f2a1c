"""Q-learning along a trajectory: Watkins (1989); Li, Wei, Chi, Gu and Chen (2020).

Its variants are those of van Hasselt (2010) and Sutton (1990). The updates are in
kernels/loops/trajectory/td_rules.py.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from .._util import checks
from ..engines.engine import Setup
from ..kernels.trajectory_structs import DOUBLE_Q, Q_LEARNING, UpdateRule
from ..models.criterion import Criterion
from .algorithm import LoopSafety
from .schedules import Rate
from .trajectory_algorithm import TrajectoryAlgorithm

MOST_PLANNING = 10**6


@dataclass(frozen=True, eq=False)
class AsyncQ(TrajectoryAlgorithm, snapshots=True):
    """Follows one trajectory and updates the pair it visits; an iteration is one step.

    An episode ends on termination, in a state of a table that only loops to itself at reward 0, at
    the horizon, or at the time limit. Only at the time limit does the update still bootstrap from
    the next state. While acting, ties are broken at random.

    Args:
        lr: As for `QLearning`, with the same default; with `double`, as for `DoubleQ`. Where the
            episodes turn out to be shorter than H, the default falls faster to match.
        epsilon: The chance of a uniformly random action: a number, a schedule, or a function of
            the step. The default is 0.5.
        behavior: A fixed policy to follow instead, as `MDP.with_policy` takes it.
        rate_by: What `lr` counts: "visit", the pair's own updates; "step"; or "episode".
        start: The first state of an episode, or a probability for each. The default is the
            model's `start` if it has one, and else uniform.
        time_limit: The most steps in an episode, or None. The default only frees a trajectory
            that seems to be stuck; docs/playing.md gives it.
        epsilon_by: What `epsilon` counts: "step" or "episode".
        double: Double Q-learning. It acts on the mean of its two tables, and returns that.
        trace: The lambda of Watkins's Q(lambda), from 0 to 1. With one action this is TD(lambda).
        planning: Dyna-Q: how many updates to make after each step, from remembered outcomes.
    """

    lr: Rate | None = None
    epsilon: Rate | None = None
    behavior: Any = None
    rate_by: str = "visit"
    start: Any = None
    time_limit: int | str | None = "auto"
    _: KW_ONLY
    epsilon_by: str = "step"
    double: bool = False
    trace: float = 0.0
    planning: int = 0

    # A weight above 1 would lower the rate enough to slow convergence, so 0.5 leaves a margin.
    ending_weight = 0.5
    default_epsilon = 0.5  # high, since Q-learning is off-policy: its target stays Q*

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.flag("double", self.double)
        self._store("trace", checks.real("trace", self.trace, 0, 1))
        self._store("planning", checks.count("planning", self.planning))
        if self.planning > MOST_PLANNING:
            raise ValueError(f"planning is {self.planning:,}; the limit is {MOST_PLANNING:,}")
        if len(given := [k for k in ("double", "trace", "planning") if getattr(self, k)]) > 1:
            raise ValueError(
                f"{' and '.join(given)} are different algorithms, with no standard way to combine "
                "them; give only one"
            )

    @property
    def loop_safety(self) -> LoopSafety:  # type: ignore[override]
        """A trace would carry a later loss back into a loop, whose values would never recover."""
        return LoopSafety.NO_REWARDS if self.trace else LoopSafety.NO_GAINS

    @property
    def pace(self) -> float:
        return 0.5 if self.double else 1.0  # each of two tables gets half of the updates

    def rule(self, criterion: Criterion, setup: Setup | None) -> UpdateRule:
        kind, gamma = DOUBLE_Q if self.double else Q_LEARNING, criterion.gamma
        return UpdateRule(kind, gamma, gamma * self.trace, self.planning)
