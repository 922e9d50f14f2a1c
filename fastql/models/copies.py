"""Deep copies of an environment, with a trial run to check that they behave like the original.

A deep copy can differ in two ways. It shares the original's functions, so a lambda that reads
`env.unwrapped` still reads the original. And an `EzPickle` environment is copied by calling its
constructor again, which loses any later changes to it.
"""

import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, VectorEnv

TRIAL_STEPS = 200


def layers_of(env: Any) -> list[Any]:
    """`env` itself, and every wrapper and environment inside it."""
    inner = [env.env] if env is not env.unwrapped else vars(env).get("envs", [])
    return [env, *(layer for each in inner for layer in layers_of(each))]


@contextmanager
def _undisturbed(env: Any) -> Iterator[None]:
    """Swaps the environment's attributes for copies within the block, so a trial leaves no trace.

    `EzPickle` layers keep their own attributes.
    """
    layers = layers_of(env)
    memo = {id(layer): layer for layer in layers}
    own = [(layer, vars(layer)) for layer in layers if not isinstance(layer, EzPickle)]
    try:
        for layer, attributes in own:
            layer.__dict__ = copy.deepcopy(attributes, memo)
        yield
    finally:
        for layer, attributes in own:
            layer.__dict__ = attributes


def _trial(env: Any, actions: list[Any]) -> tuple[Any, ...]:
    """What the environment returns for these actions from a fixed seed.

    The numbers, strings and arrays held by its `EzPickle` layers follow, since a copy may lose
    those.
    """
    if not isinstance(env, VectorEnv):  # for a `reset` that forgets to pass its seed on
        env.np_random = np.random.default_rng(0)
    shown, global_states = [], (random.getstate(), np.random.get_state())
    try:
        shown.append(copy.deepcopy(env.reset(seed=0)[0]))
        for action in actions:
            shown.append(copy.deepcopy(env.step(action)[:4]))
            if np.any(shown[-1][2:]):
                shown.append(copy.deepcopy(env.reset()[0]))
    except Exception as error:  # such as for a masked action, which the original refuses too
        shown.append(type(error).__name__)
    random.setstate(global_states[0])
    np.random.set_state(global_states[1])
    made_anew = [vars(layer) for layer in layers_of(env) if isinstance(layer, EzPickle)]
    plain = int, float, str, np.generic, np.ndarray
    return *shown, *({k: x for k, x in each.items() if isinstance(x, plain)} for each in made_anew)


def faithful_copies(env: Any, n: int) -> list[Any]:
    space = copy.deepcopy(env.action_space)
    space.seed(0)
    actions = [space.sample() for _ in range(TRIAL_STEPS)]
    try:
        if isinstance(env.unwrapped, AsyncVectorEnv):  # a failed copy would close its pipes
            raise TypeError("it runs in other processes")
        copies = [copy.deepcopy(env) for _ in range(n + 2)]
        first, second = (_trial(copies.pop(), actions) for _ in range(2))
        # If two copies differ, the environment has randomness that the seed does not fix, and
        # comparing a copy with the original would show nothing.
        if data_equivalence(first, second, exact=True):
            with _undisturbed(env):
                if not data_equivalence(first, _trial(env, actions), exact=True):
                    raise ValueError("the copy behaves differently")
    except Exception as error:
        raise ValueError(
            f"each replicate needs a copy of the environment, and none can be made ({error!r}); "
            "pass a function that makes one, as in Environment(lambda: gymnasium.make(...))"
        ) from error
    return copies
