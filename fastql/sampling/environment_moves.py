"""What a live environment does, as one stream of moves, whether it is single or a vector.

A move is (walker, state, reward, truncated, mask). Its state is TERMINAL on termination, and its
reward is None if it begins an episode. Before asking for the next move, the caller writes that
walker's next action into `chosen`, or a negative number if the episode is over.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..kernels.structs import TERMINAL
from ..models.index import Index
from ..models.observations import Observations

Move: TypeAlias = tuple[int, int, Any, Any, Any]
MASK = "action_mask"


def _numbering(states: Sequence[Any], first: Any) -> Callable[[Any], int]:
    """The quickest way for observations that are like the first."""
    index = Index("the observation", states)
    try:
        hash(first)
    except TypeError:
        if isinstance(states, Observations):
            return states.numbering(getattr(first, "shape", ()))
        return lambda observation: index[np.asarray(observation).item()]
    return index.__getitem__ if getattr(states, "are_finite", True) else states.index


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
                yield 0, TERMINAL, float(reward), False, None
            else:
                yield 0, number(observation), float(reward), truncated, info.get(MASK)
        observation, info = env.reset()


def _numbers(states: Any, batch: Any, unread: Any) -> list[int]:
    """Of each environment's observation. Those that are to stay `unread` may lie anywhere."""
    if isinstance(states, Observations):
        found = states.numbers(batch, len(unread))
    else:
        found = np.where(batch < states.stop, batch - np.int64(states.start), -1)
    if found.min() < 0 and (wrong := (found < 0) & ~np.asarray(unread)).any():
        raise ValueError(f"the observation of environment {wrong.argmax()} is not in {states}")
    return found.tolist()


def _each(info: Any, key: str, n: int) -> list[Any]:
    """Each environment's entry, or None. `info` is a dict of batches, or else a list of dicts."""
    if isinstance(info, list | tuple):
        return [own.get(key) for own in info]
    if key not in info:
        return [None] * n
    batch = info[key]
    if isinstance(batch, dict):  # which is a batch by being a dict of batches
        parts = {name: _each(batch, name, n) for name in batch if not str(name).startswith("_")}
        batch = [{name: part[w] for name, part in parts.items()} for w in range(n)]
    given = info.get(f"_{key}", [True] * n)
    return [entry if has else None for entry, has in zip(batch, given, strict=True)]


def vector_moves(
    env: Any, states: Sequence[Any], actions: Sequence[Any], chosen: list[int], seed: int | None
) -> Iterator[Move]:
    """Under each of Gymnasium's modes of autoreset, no step is learned across a reset."""
    from gymnasium.spaces import Tuple
    from gymnasium.vector import AutoresetMode

    # Before Gymnasium 1.4, all vectors of one class of environment share their metadata.
    listed = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", listed))
    n, labels = env.num_envs, np.array(list(actions), env.single_action_space.dtype)
    in_tuples = isinstance(env.single_action_space, Tuple)

    def beginnings(batch: Any, info: Any, among: Any) -> Iterator[Move]:
        found, masks = _numbers(states, batch, [False] * n), _each(info, MASK, n)
        return ((w, found[w], None, False, masks[w]) for w in among)

    batch, info = env.reset(seed=seed)
    yield from beginnings(batch, info, range(n))
    while True:
        taken = labels[chosen]
        batch, *columns, info = env.step(tuple(taken.T) if in_tuples else taken)
        rewards, terminated, truncated = (
            np.asarray(column, kind).tolist()
            for column, kind in zip(columns, (float, bool, bool), strict=True)
        )
        masks = _each(info, MASK, n)
        for w, state in enumerate(_numbers(states, batch, terminated)):
            if chosen[w] < 0:  # this step was spent on a reset
                yield w, state, None, False, masks[w]
            elif terminated[w]:
                yield w, TERMINAL, rewards[w], False, None
            elif truncated[w] and mode is AutoresetMode.SAME_STEP:
                last = Index("the observation", states).of(_each(info, "final_obs", n)[w])
                yield w, last, rewards[w], True, (_each(info, "final_info", n)[w] or {}).get(MASK)
            else:
                yield w, state, rewards[w], truncated[w], masks[w]
        if mode is not AutoresetMode.NEXT_STEP and min(chosen) < 0:
            over = np.less(chosen, 0)
            if mode is AutoresetMode.DISABLED:
                batch, info = env.reset(options={"reset_mask": over})
            yield from beginnings(batch, info, np.flatnonzero(over).tolist())
