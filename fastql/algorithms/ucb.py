"""Q-learning with a Hoeffding bonus: Jin, Allen-Zhu, Bubeck and Jordan (2018).

kernels/loops/trajectory/td_rules.py has the update.
"""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from .._util import checks
from ..engines.engine import Setup
from ..kernels.arrays import Floats
from ..kernels.structs import TERMINAL
from ..kernels.trajectory_structs import UCB_Q, UpdateRule
from ..models.criterion import Criterion
from .schedules import Rate, Schedule, default_rate
from .trajectory_algorithm import TrajectoryAlgorithm


class PapersRate(Schedule):
    """(H + 1) / (H + n), which is 1 on a first visit, and forgets early targets quickly."""

    def rates(self, t: Floats, horizon: float) -> Floats:
        return (self._finite(horizon) + 1) / (horizon + t)


class Rewards(NamedTuple):
    """Bounds on the rewards, which are all that the algorithm is told of a model."""

    lowest: float
    highest_onward: float  # of the steps that do not end an episode
    highest_last: float  # of the steps that do


def _rewards(setup: Setup | None) -> Rewards | None:
    if setup and (table := setup.sampler.table):
        reward, ends = table.outcomes.each_reward(), table.outcomes.target == TERMINAL
        highest = (float(reward.max(where=kind, initial=0)) for kind in (~ends, ends))
        return Rewards(float(reward.min(initial=0)), *highest)
    if setup and (given := getattr(setup.model, "reward_range", None)):
        return Rewards(min(given[0], 0), max(given[1], 0), max(given[1], 0))
    return None


def _highest_value(rewards: Rewards, criterion: Criterion) -> float:
    _, onward, last = rewards
    endless = onward * criterion.effective_horizon if onward else 0.0
    if criterion.horizon is None:
        return max(endless, last)
    terminal = 0.0 if criterion.terminal is None else float(criterion.terminal.max())
    return endless + max(last - onward, terminal, 0)


@dataclass(frozen=True, eq=False)
class UCBQ(TrajectoryAlgorithm, snapshots=True):
    """Explores by optimism: it acts greedily on a table that starts high and gets a bonus.

    The result is a second table, learned from the same steps without the high start or the bonus.
    Every eighth episode acts greedily on that table, to correct its mistakes. `AsyncQ` describes
    the other settings.

    Args:
        bonus: The scale of the noise in returns. A step's reward is raised by
            `bonus * sqrt(lr) / L`, where L is the mean length of the episodes so far, or H if
            that is less. A terminating step gets up to L times as much, as far as `upper` allows.
            The default is the range of the rewards, or failing that `abs(upper)`.
        upper: An upper bound on the values, at which the optimistic table starts. The default
            comes from a table's highest rewards, or from a simulator's `reward_range`.
        lr: The default is the paper's (H + 1) / (H + n).
    """

    bonus: float | None = None
    upper: float | None = None
    _: KW_ONLY
    lr: Rate | None = None
    start: Any = None
    time_limit: int | str | None = "auto"

    epsilon = behavior = None
    rate_by, epsilon_by, default_epsilon = "visit", "step", 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bonus is not None:
            self._store("bonus", checks.real("bonus", self.bonus, 0))
        if self.upper is not None:
            self._store("upper", checks.real("upper", self.upper, -1e300, 1e300))

    def default_lr(self, criterion: Criterion) -> Rate:
        return default_rate(criterion, PapersRate())

    def rule(self, criterion: Criterion, setup: Setup | None) -> UpdateRule:
        rewards, upper, bonus = _rewards(setup), self.upper, self.bonus
        if upper is None:
            upper = _highest_value(rewards, criterion) if rewards else math.inf
        if upper == math.inf:
            raise ValueError(
                "UCBQ starts from the most that a state can be worth, which does not follow from "
                "this model; give it, as in UCBQ(upper=1)"
            )
        if bonus is None:
            bonus = max(rewards[1:]) - rewards.lowest if rewards else abs(upper)
        horizon = float(criterion.effective_horizon)
        return UpdateRule(UCB_Q, criterion.gamma, bonus=bonus, upper=upper, horizon=horizon)
