"""`fit`: a policy from a log, and an honest account of what it earns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import kernels
from .._util import checks
from .._util.threads import Team
from ..confidence.evidence import Bounds, Evidence
from ..confidence.proven import Proven
from ..kernels.arrays import Floats, Ints
from ..models.criterion import Criterion
from ..models.labels import Names, either
from ..models.model import read_only
from ..models.policies import read_policy
from ..results import Answer, Solution
from .log import Log, read_log
from .logged_model import LoggedModel
from .valuation import Value, one_hot, value_of_chosen, value_of_given


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Answer):
    """What `fit` found. `value`, `lower` and `upper` are worked out when they are first read.

    Attributes:
        policy: An action for each state. Where the log has none, it is the log's commonest.
        q, v: Cautious values, for which `policy` is greedy. A pair never tried has -inf.
        visits: How often each pair was tried.
        start: The distribution of first states, from which values are measured.
    """

    policy: Ints
    q: Floats
    v: Floats
    visits: Ints
    start: Floats
    _log: Log
    _model: LoggedModel
    _solution: Solution
    _delta: float

    @property
    def names(self) -> Names:
        return self._log.names

    def __repr__(self) -> str:
        return (
            f"Fit(shape={self.q.shape}, transitions={self.visits.sum()}, "
            f"pairs_tried={np.count_nonzero(self.visits)})"
        )

    @cached_property
    def value(self) -> Value:
        """What `policy` earns from the start, allowing for its having been chosen from this log."""
        return value_of_chosen(self._log, self._model, self._solution, self._delta)

    def evaluate(self, policy: Any) -> Value:
        """The same for another policy, as `with_policy` takes it, not chosen from this log."""
        weights = read_policy(
            np.ones((1, *self.q.shape), np.bool_), self.q.shape, self.names, policy
        )[0]
        if np.array_equal(weights, one_hot(self.policy, self.q.shape[1])):
            return self.value
        return value_of_given(self._log, self._model, weights, self._delta)

    @cached_property
    def _bounds(self) -> Bounds:
        every = np.ones((1, *self.q.shape), np.bool_)
        with Team(None) as team:
            evidence = Evidence(
                self._log.tally(), self._model.criterion, every, kernels.nearest(), team
            )
            return Proven(evidence, self._delta, self.v).bounds

    @property
    def lower(self) -> Floats:
        """With `upper`, proven bounds on Q*, if no reward lies outside `reward_range`."""
        return np.asarray(self._bounds.lower[0])

    @property
    def upper(self) -> Floats:
        return np.asarray(self._bounds.upper[0])


def fit(
    state: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    terminated: ArrayLike | None = None,
    gamma: float = 1,
    episode: ArrayLike | None = None,
    *,
    n_states: int | None = None,
    n_actions: int | None = None,
    states: Any = None,
    actions: Any = None,
    start: Any = None,
    reward_range: tuple[float, float] | None = None,
    delta: float = 0.05,
) -> Fit:
    """Learns a cautious policy from the columns of a log, with one entry for each transition.

    Args:
        next_state: It may be blank or -1 where the episode ended, or where the log of it did.
        terminated: Whether the episode ended. A log that was cut short has not terminated.
        gamma: The discount. The default, 1, maximises the total reward of an episode.
        episode: A label for each line's episode. It helps to find the first states.
        n_states, n_actions: The defaults are just enough for the log.
        states, actions: Labels, in the order wanted. The default is those of the log, sorted.
        start: A first state, or a probability for each. The default is counted from the log.
        reward_range: (lowest, highest), for `lower` and `upper`. The default is the log's range.
        delta: The chance that an interval misses. The default is 0.05.
    """
    criterion = Criterion.read(checks.real("gamma", gamma, 0, 1))
    delta = checks.real("delta", delta, 0, 1, "()")
    columns = state, action, reward, next_state, terminated, episode
    log = read_log(
        *columns,
        either("states", n_states, states),
        either("actions", n_actions, actions),
        start,
        reward_range,
    )
    model = LoggedModel(log.tally(), log.shape, criterion)
    found, visits = model.cautious_optimum(), model.visits[:-1].round().astype(np.int64)
    arrays: Any = found.policy[:-1], found.q[:-1], found.v[:-1], visits, log.start
    policy, q, v, visits, begins = map(read_only, arrays)
    return Fit(policy, q, v, visits, begins, log, model, found, delta)
