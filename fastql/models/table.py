"""A Markov decision process whose table is known."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._util import archives, display
from .._util.archives import Where
from ..kernels.arrays import Flags, Floats
from ..kernels.structs import TERMINAL, Rows
from .criterion import Criterion
from .labels import Names, either
from .model import Model
from .outcomes import Outcomes, rows_of
from .policies import follow, read_policy
from .readers.columns import read_transitions
from .readers.functions import read_function
from .readers.gymnasium import read_gymnasium
from .readers.matrices import read_matrices, read_quantecon, replace_rewards
from .stored_labels import describe_names
from .validation import read_only


class MDP(Model):
    """A finite MDP: immutable, validated once, and sparse inside.

    Args:
        P: `P[s, a, s']`, or a dense or sparse matrix of shape (S*A, S) with row `s*A + a`.
        r: `r[s]`, `r[s, a]`, or `r[s, a, s']` (dense, or sparse like `P`). A reward of -inf
            marks an action as unavailable.
        gamma: The discount, in [0, 1]. It defaults to 0.99, and to 1 with a horizon.
        horizon: The number of stages, if finite.
        terminal: With a horizon, what each state is worth after the last stage. An episode that
            terminates earlier does not get it.
        average: Maximise the reward per step in the long run, with no discount or horizon.
        available: `available[s, a]` says whether state s has action a.
        start: The state in which episodes begin, or a probability for each.
        states, actions: Labels, in the order of the arrays. `start` and `terminal` may then be
            dictionaries by label.
    """

    __slots__ = ("_outcomes",)
    _outcomes: Outcomes

    def __init__(
        self,
        P: Any,
        r: Any,
        gamma: float | None = None,
        *,
        horizon: int | None = None,
        terminal: Any = None,
        average: bool = False,
        available: ArrayLike | None = None,
        start: Any = None,
        states: Iterable[Any] | None = None,
        actions: Iterable[Any] | None = None,
    ) -> None:
        self._outcomes, mask, names = read_matrices(P, r, available, states, actions)
        criterion = Criterion.read(gamma, horizon, terminal, average)
        super().__init__(mask[None], criterion, start, names)

    @classmethod
    def from_outcomes(
        cls,
        outcomes: Outcomes,
        available: Flags,
        criterion: Criterion,
        start: Any = None,
        names: Names | None = None,
    ) -> Self:
        """From the stored form, which is trusted. This is for fastql's own use."""
        mdp = cls.__new__(cls)
        Model.__init__(mdp, available.reshape(-1, *available.shape[-2:]), criterion, start, names)
        mdp._outcomes = outcomes
        return mdp

    @classmethod
    def from_transitions(
        cls,
        state: ArrayLike,
        action: ArrayLike,
        next_state: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike,
        terminated: ArrayLike | None = None,
        gamma: float | None = None,
        *,
        horizon: int | None = None,
        terminal: Any = None,
        average: bool = False,
        n_states: int | None = None,
        n_actions: int | None = None,
        states: Iterable[Any] | None = None,
        actions: Iterable[Any] | None = None,
        start: Any = None,
    ) -> Self:
        """From columns with one entry for each outcome, in any order.

        A pair that is not listed is unavailable. A terminated outcome has no future value.

        States and actions are numbers, or any labels: strings, tuples, categoricals or sparse ids.
        Labels are sorted, unless `states` or `actions` lists them or they are categories.
        """
        columns = state, action, next_state, probability, reward, terminated
        labels = either("states", n_states, states), either("actions", n_actions, actions)
        outcomes, available, names = read_transitions(*columns, *labels)
        criterion = Criterion.read(gamma, horizon, terminal, average)
        return cls.from_outcomes(outcomes, available, criterion, start, names)

    @classmethod
    def from_function(
        cls,
        outcomes: Callable[..., Iterable[tuple[Any, ...]]],
        start: Any = None,
        actions: Any = None,
        gamma: float | None = None,
        *,
        states: Any = None,
        horizon: int | None = None,
        terminal: Any = None,
        average: bool = False,
        max_states: int = 1_000_000,
    ) -> Self:
        """From a function `outcomes(state, action)`.

        It yields (probability, next_state, reward), with `terminated` as a fourth if wanted.
        An action that yields nothing is unavailable. The next state of a terminated outcome is
        ignored. An `@njit` function is called in a compiled loop if `states` is given.

        Args:
            start: A state, or a dictionary of probabilities.
            actions: A list of labels, a count, a `Grid`, or a function from a state to its actions.
            states: A list, a count or a `Grid`. By default they are found from `start`, and sorted.
            max_states: The limit on the number of states that this search may find.
        """
        criterion = Criterion.read(gamma, horizon, terminal, average)
        table, available, names = read_function(outcomes, start, actions, states, max_states)
        if isinstance(actions, list | tuple) and not (used := available.any(axis=0)).all():
            unused = names.actions[int(used.argmin())]
            warnings.warn(f"the action {unused!r} yields no outcome in any state", stacklevel=2)
        return cls.from_outcomes(table, available, criterion, start, names)

    @classmethod
    def from_gymnasium(
        cls,
        env: Any,
        gamma: float | None = None,
        *,
        horizon: int | None = None,
        terminal: Any = None,
        average: bool = False,
        start: Any = None,
    ) -> Self:
        """From an environment with a table, or from `env.unwrapped.P`.

        Time limits and recorders play no part. A wrapper that may change the problem is refused,
        unless it has a `P` of its own. `start` replaces the environment's.
        """
        outcomes, available, names, own_start = read_gymnasium(env)
        start = own_start if start is None else start
        criterion = Criterion.read(gamma, horizon, terminal, average)
        return cls.from_outcomes(outcomes, available, criterion, start, names)

    @classmethod
    def from_quantecon(
        cls,
        discrete_dp: Any,
        *,
        horizon: int | None = None,
        terminal: Any = None,
        average: bool = False,
    ) -> Self:
        """From a `quantecon.markov.DiscreteDP` in either form, infeasible actions included.

        `horizon` and `terminal` are the `T` and `v_term` of its `backward_induction`. The discount
        is its `beta`, unless `average=True` replaces that.
        """
        P, r = read_quantecon(discrete_dp)
        gamma = None if average else discrete_dp.beta
        return cls(P, r, gamma, horizon=horizon, terminal=terminal, average=average)

    @classmethod
    def from_stages(
        cls,
        stages: Iterable["MDP"],
        gamma: float | None = None,
        *,
        terminal: Any = None,
    ) -> Self:
        """A finite-horizon model from an MDP for each stage.

        An MDP that has a horizon of its own fills that many stages. `gamma` defaults to the
        discount that the stages were given, or to 1 if they had none, and `terminal` to that of the
        last stage.
        """
        stages = list(stages)
        if not stages:
            raise ValueError("stages is empty; a model needs at least one")
        for h, stage in enumerate(stages):
            if not isinstance(stage, MDP):
                raise TypeError(f"stages[{h}] must be an MDP, not {type(stage).__name__}")
            if stage.shape[-2:] != stages[0].shape[-2:]:
                raise ValueError(
                    f"stages[{h}] has (states, actions) {stage.shape[-2:]}, but stages[0] has "
                    f"{stages[0].shape[-2:]}; give all the same, and mask actions with available="
                )
            if stage.names != stages[0].names:
                raise ValueError(
                    f"stages[{h}] has other labels than stages[0]; "
                    "give all the same states and actions"
                )
            if stage.average:
                raise ValueError(
                    f"stages[{h}] has average=True, which no horizon has; leave it out"
                )
            if stage.terminal is not None and h < len(stages) - 1:
                raise ValueError(f"stages[{h}] has terminal values, but only the last stage can")
        if gamma is None:
            given = {
                stage.criterion.stated_gamma
                for stage in stages
                if stage.criterion.stated_gamma is not None
            }
            if len(given) > 1:
                raise ValueError(
                    f"the stages have discounts {sorted(given)}; choose one with gamma="
                )
            gamma = given.pop() if given else None
        terminal = stages[-1].terminal if terminal is None else terminal
        criterion = Criterion.read(gamma, sum(stage.criterion.stages for stage in stages), terminal)
        first = stages[0]
        if len(first.available_by_stage) == 1 and all(stage is first for stage in stages):
            return cls.from_outcomes(
                first.outcomes, first.available_by_stage, criterion, first.start, first.names
            )
        parts = [
            stage
            for stage in stages
            for _ in range(stage.criterion.stages // len(stage.available_by_stage))
        ]
        outcomes = Outcomes.concatenate([part.outcomes for part in parts])
        available = np.concatenate([part.available_by_stage for part in parts])
        return cls.from_outcomes(outcomes, available, criterion, first.start, first.names)

    def with_policy(self, policy: Any) -> Self:
        """The process that a policy induces, which has one action. Learning on it is TD(0).

        `policy` holds actions, (S,), or probabilities, (S, A), with an optional first axis for the
        stages. It may also be a solution, a result, or a dict or function from states to actions.
        """
        weights = read_policy(self.available_by_stage, self.shape, self.names, policy)
        weights = np.broadcast_to(
            weights, np.broadcast_shapes(weights.shape, self.available_by_stage.shape)
        )
        available = np.ones((*weights.shape[:2], 1), np.bool_)
        outcomes = follow(self.outcomes, weights)
        return self.from_outcomes(
            outcomes, available, self.criterion, self.start, Names(self.states, range(1))
        )

    def with_rewards(self, r: Any) -> Self:
        """The same model with other rewards, in any form that `MDP` takes, or shaped like `self.r`.

        The transitions are shared, and are neither checked nor ordered again, unless the rewards
        depend on the next state or a new -inf takes an action away.
        """
        other = self.from_outcomes(*replace_rewards(self, r), self.criterion, None, self.names)
        other._start = self._start  # which needs no second check
        return other

    def save(self, path: Where) -> None:
        """Writes the model and its labels to exactly this path, atomically, for `fastql.load`."""
        archives.write(path, "MDP", *self.stored())

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The header and the arrays of a saved file. This is for fastql's own use."""
        table, criterion = self.outcomes, self.criterion
        header: dict[str, Any] = {
            "gamma": criterion.stated_gamma,
            "horizon": self.horizon,
            "average": self.average,
        }
        arrays = {
            "available": self.available_by_stage, "first": table.start, "next_state": table.target,
            "probability": table.p,
            "reward": table.reward if len(table.reward) else table.mean_reward,
            "start": self.start, "terminal": self.terminal,
        }  # fmt: skip
        header |= {"by_outcome": bool(len(table.reward)), "names": describe_names(self.names)}
        return header, {k: v for k, v in arrays.items() if v is not None}

    def _repr_html_(self) -> str:
        table = self.outcomes
        at = np.arange(min(len(table.p), display.LINES))
        row = table.start.searchsorted(at, "right") - 1
        states, actions = np.divmod(row % (self.n_states * self.n_actions), self.n_actions)
        columns = {
            "state": [self.states[s] for s in states.tolist()],
            "action": [self.actions[a] for a in actions.tolist()],
            "next state": [
                "(ends)" if s < 0 else self.states[s] for s in table.target[at].tolist()
            ],
            "probability": table.p[at].tolist(),
            "reward": (table.reward[at] if len(table.reward) else table.mean_reward[row]).tolist(),
        }
        return display.as_html(repr(self), (columns, f"{len(at)} of {len(table.p):,} outcomes"))

    def to_gymnasium(self) -> Any:
        """An environment that plays this model. Observations and actions are their numbers."""
        from .table_env import TableEnv

        return TableEnv(self, self.outcomes, with_rests_as_ends(self).outcomes.target == TERMINAL)

    @property
    def outcomes(self) -> Outcomes:
        return self._outcomes

    @property
    def P(self) -> Any:
        """A new sparse matrix (S*A, S), stacked by stage if they differ, without terminations."""
        from scipy import sparse

        table = self.outcomes
        goes_on = table.target >= 0
        entries = table.p[goes_on], (rows_of(table.start)[goes_on], table.target[goes_on])
        return sparse.csr_array(entries, shape=(self.available_by_stage.size, self.n_states))

    @property
    def r(self) -> Floats:
        """The expected rewards, shaped like `available`, with -inf for unavailable actions."""
        mean = self.outcomes.mean_reward.reshape(self.available.shape)
        return read_only(np.where(self.available, mean, -np.inf))


def as_table(model: Model) -> MDP:
    if not isinstance(model, MDP):
        raise TypeError(model.instead_of_table)
    return model


def rows_of_stage(mdp: MDP, stage: int = 0) -> Rows:
    """One stage's table, as exact sweeps read it."""

    def make() -> Rows:
        table, pairs = mdp.outcomes, mdp.n_states * mdp.n_actions
        lo = stage * pairs
        reward = table.mean_reward[lo : lo + pairs]
        if mdp.n_pairs < pairs * mdp.criterion.stages:
            reward = np.where(mdp.available_by_stage[stage].ravel(), reward, -np.inf)
        plain = table.widest == mdp.n_states and not len(table.reward) and not table.terminates
        first, start = np.arange(0, pairs + 1, mdp.n_actions), table.start[lo : lo + pairs + 1]
        full = mdp.n_states if plain else -1
        return Rows(first, start, table.target, table.p, reward, mdp.gamma, full)

    return make() if stage else mdp.cached("rows", make)


def absorbing(table: MDP) -> Flags:
    """The states that no action can leave."""
    if table.horizon:
        return np.zeros(table.n_states, np.bool_)
    # Outcomes are sorted by next state, so a row is a self-loop if its first and last outcomes are.
    first, target = table.outcomes.start, table.outcomes.target
    state, rows = np.arange(table.n_states)[:, None], np.minimum(first, len(target) - 1)
    stays = (target[rows[:-1]] == target[first[1:] - 1]).reshape(table.shape)
    stays &= target[rows[:-1]].reshape(table.shape) == state
    return np.asarray((stays | ~table.available).all(axis=1))


def rests_of(table: MDP) -> Flags:
    """The rests: absorbing states whose rewards are all 0, such as goals.

    A move into one ends an episode, whether or not it is marked as terminated. A model with a
    horizon has none, since its stage keeps advancing.
    """

    def find() -> Flags:
        if (rests := absorbing(table)).any():
            paying = table.outcomes.each_reward() != 0
            rests[rows_of(table.outcomes.start)[paying] // table.n_actions] = False
        return rests

    return table.cached("rests", find)


def with_rests_as_ends(table: MDP) -> MDP:
    """The same table, in which every move into a rest is terminated."""

    def make() -> MDP:
        outcomes, ends = table.outcomes, np.append(rests_of(table), True)
        target = np.where(ends[outcomes.target], np.int32(TERMINAL), outcomes.target)
        return table.from_outcomes(
            replace(outcomes, target=target), table.available, table.criterion, None, table.names
        )

    return table.cached("rests as ends", make) if rests_of(table).any() else table
