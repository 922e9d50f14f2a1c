"""What a live environment does, as one stream of moves, whether it is single or a vector.

A move is (walker, state, reward, truncated, mask). Its state is TERMINAL on termination, and its
reward is None if it begins an episode. Before asking for the next move, the caller writes that
walker's next action into `chosen`, or a negative number if the episode is over.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..kernels.structs import TERMINAL
from ..models.labels import number_of
from ..models.observations import Bins, Observations, leaves

Move: TypeAlias = tuple[int, int, Any, Any, Any]
MASK = "action_mask"


class _Remembered(dict[Any, int]):
    """Numbers observations that are hashable and finitely many, with one lookup once seen."""

    def __init__(self, states: Sequence[Any]) -> None:
        self._states = states

    def __missing__(self, observation: Any) -> int:
        self[observation] = state = number_of(self._states, "the observation", observation)
        return state

    def number(self, observation: Any) -> int:
        try:
            return self[observation]
        except TypeError:  # it is an array or a list, or holds one
            alone = not isinstance(self._states, Observations)
            return self[observation.item()] if alone else self._states.index(observation)


def _numbering(states: Sequence[Any], example: Any) -> Callable[[Any], int]:
    if isinstance(states, Observations) and (
        not isinstance(example, tuple) or any(isinstance(a, Bins) for a in states.axes.values())
    ):
        return states.index
    return _Remembered(states).number


def single_moves(
    env: Any, states: Sequence[Any], actions: Sequence[Any], chosen: list[int], seed: int | None
) -> Iterator[Move]:
    from gymnasium.spaces import MultiBinary, MultiDiscrete

    labels: Any = list(actions)
    if isinstance(env.action_space, MultiDiscrete | MultiBinary):
        labels = np.array(labels, env.action_space.dtype)
        labels.flags.writeable = False
    observation, info = env.reset(seed=seed)
    step, number = env.step, _numbering(states, observation)
    while True:
        yield 0, number(observation), None, False, info.get(MASK)
        while (action := chosen[0]) >= 0:
            observation, reward, terminated, truncated, info = step(labels[action])
            if terminated:
                yield 0, TERMINAL, reward + 0, False, None
            else:
                yield 0, number(observation), reward + 0, truncated, info.get(MASK)
        observation, info = env.reset()


def _rows(states: Sequence[Any], batch: Any, n: int) -> list[Any]:
    """Each environment's observation, flat. Those that terminated may lie outside the space."""
    if not isinstance(states, Observations):
        return batch.tolist()
    columns = [part.reshape(n, -1) for part in leaves(batch)]
    return (columns[0] if len(columns) == 1 else np.hstack(columns)).tolist()


def _masks(info: dict[str, Any], n: int) -> list[Any]:
    if MASK not in info:
        return [None] * n
    given = info.get(f"_{MASK}", [True] * n)
    return [mask if has else None for mask, has in zip(info[MASK], given, strict=True)]


def vector_moves(
    env: Any, states: Sequence[Any], actions: Sequence[Any], chosen: list[int], seed: int | None
) -> Iterator[Move]:
    """Under each of Gymnasium's modes of autoreset, no step is learned across a reset."""
    from gymnasium.spaces import Tuple
    from gymnasium.vector import AutoresetMode

    mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
    n, labels = env.num_envs, np.array(list(actions), env.single_action_space.dtype)
    in_tuples = isinstance(env.single_action_space, Tuple)
    number = states.number if isinstance(states, Observations) else _Remembered(states).number

    def beginnings(batch: Any, info: Any, among: Any) -> Iterator[Move]:
        rows, masks = _rows(states, batch, n), _masks(info, n)
        return ((w, number(rows[w]), None, False, masks[w]) for w in among)

    batch, info = env.reset(seed=seed)
    yield from beginnings(batch, info, range(n))
    while True:
        taken = labels[chosen]
        batch, *columns, info = env.step(tuple(taken.T) if in_tuples else taken)
        rows, masks = _rows(states, batch, n), _masks(info, n)
        rewards, terminated, truncated = (np.asarray(column).tolist() for column in columns)
        for w, row in enumerate(rows):
            if chosen[w] < 0:  # this step was spent on a reset
                yield w, number(row), None, False, masks[w]
            elif terminated[w]:
                yield w, TERMINAL, rewards[w], False, None
            elif truncated[w] and mode is AutoresetMode.SAME_STEP:
                last = number_of(states, "the observation", info["final_obs"][w])
                yield w, last, rewards[w], True, _masks(info["final_info"], n)[w]
            else:
                yield w, number(row), rewards[w], truncated[w], masks[w]
        if mode is not AutoresetMode.NEXT_STEP and min(chosen) < 0:
            over = np.less(chosen, 0)
            if mode is AutoresetMode.DISABLED:
                batch, info = env.reset(options={"reset_mask": over})
            yield from beginnings(batch, info, np.flatnonzero(over).tolist())
