"""A table as a Gymnasium environment."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from ..kernels.arrays import Flags
from ..kernels.structs import TERMINAL
from .labels import Listed
from .model import Model
from .outcomes import Outcomes


class _Whole(int):
    pass


class _Real(float):
    pass


def _of_one_type(labels: Sequence[Any]) -> Sequence[Any]:
    """Labels of mixed types, made safe for the `info` of a vector environment.

    It stores infos in an array whose dtype suits the first one that it gets. So the numbers among
    mixed labels are wrapped in subclasses, which it stores as objects.
    """
    if not isinstance(labels, Listed) or len(set(map(type, labels))) == 1:
        return labels
    disguise: dict[type, Any] = {int: _Whole, bool: _Whole, float: _Real}
    return [disguise[type(x)](x) if type(x) in disguise else x for x in labels]


class TableEnv(gymnasium.Env[Any, Any]):
    """An environment that samples its steps from a table.

    `info` holds "state" (the state's label), "action_mask" and, with a horizon, "stage".

    An unavailable action is played as the state's first available one, so it cannot change the
    optimal values. After a terminated outcome the observation stays as it was. The last stage of a
    horizon terminates, and its reward includes the terminal value. A move into a state that only
    loops to itself at reward 0 terminates too.
    """

    def __init__(self, mdp: Model, table: Outcomes, ends: Flags) -> None:
        """`ends` marks the outcomes that end an episode."""
        self.mdp, self._table, self._ends, n = mdp, table, ends, mdp.n_states
        self.observation_space = gymnasium.spaces.Discrete(n)
        self.action_space = gymnasium.spaces.Discrete(mdp.n_actions)
        # `Environment` reads these, so that what it learns is matched to the table by label.
        vars(self.observation_space)["fastql_labels"] = mdp.states
        vars(self.action_space)["fastql_labels"] = mdp.actions
        self._labels = _of_one_type(mdp.states)
        self.initial_state_distrib = np.full(n, 1 / n) if mdp.start is None else mdp.start
        self._starts = self.initial_state_distrib.cumsum()
        self._final = mdp.gamma * mdp.criterion.final_values(n)
        self._state: int | None = None
        self._stage = 0

    def _outcomes(
        self, state: int, action: int, stage: int
    ) -> list[tuple[float, int, float, bool]]:
        mdp, table = self.mdp, self._table
        stage %= len(mdp.available_by_stage)
        has = mdp.available_by_stage[stage, state]
        row = (stage * mdp.n_states + state) * mdp.n_actions + (
            action if has[action] else has.argmax()
        )
        own = slice(table.start[row], table.start[row + 1])
        p, targets = table.p[own].tolist(), table.target[own].tolist()
        rewards = (
            table.reward[own].tolist()
            if len(table.reward)
            else [float(table.mean_reward[row])] * len(p)
        )
        return [
            (chance, state if target == TERMINAL else target, reward, ends)
            for chance, target, reward, ends in zip(
                p, targets, rewards, self._ends[own].tolist(), strict=True
            )
        ]

    @cached_property
    def P(self) -> dict[int, dict[int, list[Any]]]:
        """The table of the available actions, as Gymnasium's own small environments have it."""
        if len(self.mdp.available_by_stage) > 1:
            raise AttributeError("the stages differ, so no one table describes them")
        return {
            state: {a: self._outcomes(state, a, 0) for a in np.flatnonzero(has).tolist()}
            for state, has in enumerate(self.mdp.available)
        }

    def _info(self, state: int) -> dict[str, Any]:
        masks = self.mdp.available_by_stage
        mask = masks[min(self._stage, len(masks) - 1), state].astype(np.int8)
        info = {"state": self._labels[state], "action_mask": mask}
        return info | {"stage": self._stage} if self.mdp.horizon else info

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        state = int(self._starts.searchsorted(self.np_random.random() * self._starts[-1], "right"))
        self._state, self._stage = state, 0
        return state, self._info(state)

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("call reset before the first step of an episode")
        plain = type(action) in (int, np.int64) and 0 <= action < self.mdp.n_actions
        if not (plain or self.action_space.contains(action)):
            raise ValueError(
                f"action is {action!r}; it must be a number from 0 to {self.mdp.n_actions - 1}, "
                "which mdp.actions.index(label) gives"
            )
        left = self.np_random.random()
        for outcome in self._outcomes(self._state, int(action), self._stage):
            if (left := left - outcome[0]) < 0:
                break
        _, state, reward, terminated = outcome
        self._stage += 1
        if self._stage == self.mdp.horizon and not terminated:
            reward, terminated = reward + float(self._final[state]), True
        self._state = None if terminated else state
        return state, reward, terminated, False, self._info(state)
