"""SARSA (Rummery and Niranjan 1994) and expected SARSA.

kernels/loops/trajectory/td_rules.py has the updates.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from .._util import checks
from ..engines.engine import Setup
from ..kernels.trajectory_structs import EXPECTED_SARSA, SARSA, UpdateRule
from ..models.criterion import Criterion
from .schedules import Rate
from .trajectory_algorithm import TrajectoryAlgorithm


@dataclass(frozen=True, eq=False)
class Sarsa(TrajectoryAlgorithm, snapshots=True):
    """Learns the values of the policy that it follows, exploration included, which are not Q*.

    With a `behavior`, it evaluates that policy. `AsyncQ` describes the other settings.

    Args:
        epsilon: The default is 0.1.
        expected: Bootstrap from the mean over the policy's actions, not from the one it takes.
        trace: The lambda of SARSA(lambda), from 0 to 1.
    """

    lr: Rate | None = None
    epsilon: Rate | None = None
    expected: bool = False
    trace: float = 0.0
    _: KW_ONLY
    behavior: Any = None
    rate_by: str = "visit"
    epsilon_by: str = "step"
    start: Any = None
    time_limit: int | str | None = "auto"

    default_epsilon = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.flag("expected", self.expected)
        self._store("trace", checks.real("trace", self.trace, 0, 1))

    def rule(self, criterion: Criterion, setup: Setup | None) -> UpdateRule:
        gamma = criterion.gamma
        return UpdateRule(EXPECTED_SARSA if self.expected else SARSA, gamma, gamma * self.trace)
