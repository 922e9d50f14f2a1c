"""`fit`: a policy from a log, and an honest account of what it earns."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import kernels
from .._util import archives, checks
from .._util.threads import Team
from ..confidence.evidence import Bounds, Evidence
from ..confidence.proven import Proven
from ..kernels.arrays import Floats, Ints
from ..models.criterion import Criterion
from ..models.labels import either
from ..models.policies import as_array, read_policy
from ..models.stored_labels import describe_names
from ..models.validation import read_only
from ..results import Answer, Solution
from .log import Log, read_log
from .logged_model import LoggedModel
from .valuation import Value, one_hot, value_of


class Fit(Answer):
    """What `fit` found. `value`, `lower` and `upper` are worked out when they are first read.

    Attributes:
        policy: An action for each state. A state with no data gets the log's most common action.
        q, v: Cautious values, for which `policy` is greedy. A pair never tried has -inf.
        visits: How often each pair was tried.
        start: The distribution of first states, from which values are measured, or None if the
            log does not show it.
    """

    def __init__(
        self, log: Log, criterion: Criterion, delta: float, found: Solution | None = None
    ) -> None:
        """`found` is the cautious optimum, for a fit that was saved."""
        self._log, self._delta, self.names = log, delta, log.names
        self._model = model = LoggedModel(log.tally, log.shape, criterion)
        self._found = found = found or model.cautious_optimum()
        _, action_of_column = np.unique(log.column, return_index=True)
        self.policy: Ints = read_only(action_of_column[found.policy][log.row])
        self.q: Floats = read_only(log.by_pair(found.q))
        self.v: Floats = read_only(found.v[log.row])
        self.visits: Ints = read_only(log.by_pair(model.visits.round().astype(np.int64)))
        self.start: Floats | None = None if log.start is None else read_only(log.start)

    def _summary(self) -> str:
        return (
            f"Fit(shape={self.q.shape}, gamma={self._model.criterion.gamma:g}, "
            f"transitions={self.visits.sum()}, pairs_tried={np.count_nonzero(self.visits)})"
        )

    @cached_property
    def value(self) -> Value:
        """What `policy` earns from the start, allowing for its having been chosen from this log."""
        weights = one_hot(self._found.policy, self._model.shape[1])
        return value_of(self._log, self._model, weights, self._delta, self._found)

    def evaluate(self, policy: Any) -> Value:
        """Like `value`, for another policy, in any form that `MDP.with_policy` takes.

        The policy must not have been chosen from this log, since no allowance is made for that.
        """
        every, log = np.ones((1, *self.q.shape), np.bool_), self._log
        # Where the log has no data the action does not matter, so a policy may leave it out.
        choices = self.visits.any(axis=1, keepdims=True) | (np.arange(len(log.column)) == 0)
        given = as_array(policy, choices[None], self.q.shape, self.names)
        given = read_policy(every, self.q.shape, self.names, given)[0]
        if (given[np.arange(len(given)), self.policy] == 1)[self.visits.any(axis=1)].all():
            return self.value
        weights = np.zeros(self._model.shape)
        np.add.at(weights[:-1].T, log.column, given[np.unique(log.row, return_index=True)[1]].T)
        return value_of(log, self._model, weights, self._delta)

    @cached_property
    def _bounds(self) -> Bounds:
        log, criterion = self._log, self._model.criterion
        with Team(None) as team:
            every = np.ones((1, *log.shape), np.bool_)
            evidence = Evidence(log.tally, criterion, every, kernels.nearest(), team)
            return Proven(evidence, self._delta, self._found.v[:-1]).bounds

    @property
    def lower(self) -> Floats:
        """With `upper`, proven bounds on Q*, if no reward lies outside `reward_range`."""
        return np.asarray(self._log.by_pair(self._bounds.lower[0]))

    @property
    def upper(self) -> Floats:
        return np.asarray(self._log.by_pair(self._bounds.upper[0]))

    def to_frame(self) -> Any:
        """A solution's frame, with the log's counts: `visits` to the state, and `action_visits`.

        The latter counts the policy's action. `gap` is NaN unless at least two actions were tried.
        """
        frame = super().to_frame()
        return frame.assign(
            gap=frame["gap"].where(np.count_nonzero(self.visits, axis=1) > 1),
            visits=self.visits.sum(axis=1),
            action_visits=self.visits[np.arange(len(frame)), self.policy],
        )

    def save(self, path: archives.Where) -> None:
        """Writes the fit to exactly this path, atomically, for `fastql.load`.

        The file holds the log's counts, but not its individual lines.
        """
        log, found, tally = self._log, self._found, self._log.tally
        header = {
            "gamma": self._model.criterion.gamma,
            "delta": self._delta,
            "reward_range": tally.reward_range,
            "range_is_given": log.range_is_given,
            "episodes": log.episodes if log.episodes < np.inf else None,
            "names": describe_names(log.names),
        }
        arrays = {
            "first": tally.start, "next_state": tally.target, "times": tally.times,
            "reward": tally.reward, "deviation": tally.deviation, "extremes": log.extremes,
            "row": log.row, "column": log.column,
            "q": found.q, "v": found.v, "policy": found.policy,
        }  # fmt: skip
        if log.start is not None:  # `value` needs the lines, which are not saved, so compute it now
            arrays |= {"start": log.start, "value": np.array(self.value)}
        archives.write(path, "Fit", header, arrays)


def fit(
    state: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike | None = None,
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
            If there is none, it is the state of the following line of the same `episode`.
        terminated: Whether the episode ended. A log that was cut short has not terminated.
        gamma: The discount. The default, 1, maximises the total reward of an episode.
        episode: A label for each line's episode. It shows where episodes began.
        n_states, n_actions: The defaults are just enough for the log.
        states, actions: Labels, in the order wanted. The default is those of the log, sorted.
        start: A first state, or a probability for each. The default is counted from the log.
        reward_range: (lowest, highest), which intervals allow for. The default is the log's range.
        delta: The chance that an interval misses. The default is 0.05.
    """
    criterion = Criterion.read(checks.real("gamma", gamma, 0, 1))
    delta = checks.real("delta", delta, 0, 1, "()")
    columns = {"state": state, "action": action, "reward": reward, "next_state": next_state}
    labels = either("states", n_states, states), either("actions", n_actions, actions)
    columns |= {"terminated": terminated, "episode": episode}
    return Fit(read_log(columns, *labels, start, reward_range), criterion, delta)
