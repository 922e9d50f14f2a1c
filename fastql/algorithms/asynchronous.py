"""Q-learning along a trajectory: Watkins (1989); Li, Wei, Chi, Gu and Chen (2020)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._util import checks
from ..engines.engine import Setup
from ..engines.trajectory.trajectories import Trajectories
from ..kernels.arrays import Floats
from ..kernels.structs import Rates
from ..models.model import read_start
from ..models.policies import read_policy
from .algorithm import Algorithm, LoopSafety
from .schedules import Rate, RescaledLinear, Schedule, check_rate, default_rate, evaluate

EPSILON = 0.5  # high, since Q-learning learns the greedy policy whatever it does itself


@dataclass(frozen=True, eq=False)
class AsyncQ(Algorithm):
    """Follows one trajectory and updates only the pair it visits; an iteration is one step.

    An episode ends on termination, at the horizon, or at the time limit, which alone is
    bootstrapped through. While acting, ties are broken at random.

    Args:
        lr: As for `QLearning`, with the same default.
        epsilon: The chance of a uniformly random action: a number, a schedule, or a function of
            the step. The default is 0.5.
        behavior: A fixed policy to follow instead, as `MDP.with_policy` takes it.
        rate_by: What `lr` counts: "visit", the pair's own updates, or "step", all of them.
        start: The first state of an episode, or a probability for each. The default is the
            model's `start` if it has one, and else uniform.
        time_limit: The most steps in an episode, or None. The default is 1,000 or the horizon.
    """

    lr: Rate | None = None
    epsilon: Rate | None = None
    behavior: Any = None
    rate_by: str = "visit"
    start: Any = None
    time_limit: int | str | None = "auto"

    loop_safety = LoopSafety.NO_GAINS
    learns_averages = False

    def __post_init__(self) -> None:
        check_rate(self.lr)
        if self.epsilon is not None:
            if self.behavior is not None:
                raise ValueError("epsilon and behavior each say how to act; give only one")
            if not (callable(self.epsilon) or isinstance(self.epsilon, Schedule)):
                checks.real("epsilon", self.epsilon, 0, 1)
        if self.rate_by not in ("visit", "step"):
            raise ValueError(f"rate_by is {self.rate_by!r}; choose 'visit' or 'step'")
        if self.time_limit not in ("auto", None):
            object.__setattr__(self, "time_limit", checks.count("time_limit", self.time_limit, 1))
        for name in ("behavior", "start"):
            if isinstance(given := getattr(self, name), list | np.ndarray):
                object.__setattr__(self, name, np.array(given))

    def begin(self, setup: Setup) -> Trajectories:
        model = setup.model
        start = model.start if self.start is None else read_start(self.start, model.states)
        if start is None:
            start = np.full(model.n_states, 1 / model.n_states)
        behavior = self.behavior
        if behavior is not None:
            behavior = read_policy(
                model.available_by_stage, model.shape, model.names, behavior, "behavior"
            )
        limit = (model.horizon or 1000) if isinstance(self.time_limit, str) else self.time_limit
        return Trajectories(setup, start, behavior, limit or 0)

    def advance(self, trajectories: Trajectories, n: int) -> None:
        horizon = trajectories.model.effective_horizon
        lr = self.lr or default_rate(trajectories.model.criterion, RescaledLinear())
        if self.rate_by == "visit":
            rate = trajectories.visit_rates.up_to(
                trajectories.done + n, lambda t: evaluate(lr, t, horizon)
            )
        else:
            rate = evaluate(lr, trajectories.upcoming(n), horizon)
        if callable(self.epsilon) or isinstance(self.epsilon, Schedule):
            epsilon = evaluate(
                self.epsilon, trajectories.upcoming(n), horizon, "epsilon", zero=True
            )
        else:
            epsilon = np.array([EPSILON if self.epsilon is None else float(self.epsilon)])
        trajectories.run(Rates(rate, self.rate_by == "visit", epsilon, int(len(epsilon) > 1)), n)

    def estimate(self, trajectories: Trajectories) -> Floats:
        return trajectories.tables()
