"""Calling a user's simulator: its generator, the loop around it, and what is wrong with an answer.

A simulator may take any number of random numbers, so it cannot be handed single words of a stream.
It gets NumPy's SFC64 instead, seeded afresh from three words for each batch of calls.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..kernels.arrays import Floats, Int32s, Ints
from ..kernels.structs import TERMINAL
from ..models.simulator import Simulator, SimulatorError

LARGEST = float(np.finfo(np.float64).max)
SEED_WORDS = 3
BATCH = 2**14  # samples in a vectorized call, unless one iteration has more


class _Spawner(np.random.bit_generator.ISpawnableSeedSequence):
    """Seeds the children of `rng.spawn` from draws of `rng`, so that they follow the run's seed."""

    rng: np.random.Generator

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.zeros(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        return np.random.SeedSequence(self.rng.integers(2**63, size=2)).spawn(n_children)


class Reseedable:
    """A `Generator`, and its state as an array that compiled code can write to."""

    def __init__(self) -> None:
        spawner: Any = _Spawner()
        self.rng = spawner.rng = np.random.Generator(np.random.SFC64(spawner))
        # Three words, a counter, and a spare half word with its flag.
        memory = (ctypes.c_int64 * 5).from_address(self.rng.bit_generator.ctypes.state_address)
        self.state: Ints = np.ctypeslib.as_array(memory)


def reseed(state: Ints, words: Ints, batch: int) -> None:
    for k in range(SEED_WORDS):
        state[k] = words[SEED_WORDS * batch + k]
    state[3] = 1
    state[4] = 0


def limits(model: Simulator) -> tuple[int, float, float]:
    if model.reward_range is None:
        return model.n_states, -LARGEST, LARGEST
    low, high = model.reward_range
    slack = 1e-6 * max(abs(low), abs(high))  # for rewards that were rounded, in float32 too
    return model.n_states, low - slack, high + slack


def acceptable(following: Any, reward: Any, ended: Any, limit: tuple[int, float, float]) -> Any:
    """For scalars and arrays alike, and without branches."""
    n_states, low, high = limit
    in_range = (following >= 0) & (following < n_states) & (reward >= low) & (reward <= high)
    return in_range & (following // 1 == following) & ((ended == 0) | (ended == 1))


def call_each(
    step: Any,
    rng: np.random.Generator,
    rng_state: Ints,
    words: Ints,
    states: Ints,
    actions: Ints,
    slots: Ints,
    limit: tuple[int, float, float],
    target: Int32s,
    reward: Floats,
    at: Ints,
) -> Any:
    """Fills a line of draws for each batch of `words`. Returns the first bad answer, if any.

    Plain Python around a Python `step`, and compiled around a compiled one. `at` says which call
    is under way, in case it raises.
    """
    for line in range(target.shape[0]):
        reseed(rng_state, words, line)
        for i in range(len(states)):
            at[0] = i
            following, earned, ended = step(states[i], actions[i], rng)
            if not acceptable(following, earned, ended, limit):
                return following, earned, ended
            target[line, slots[i]] = TERMINAL if ended else int(following)
            reward[line, slots[i]] = earned
    return None


@cache
def compiled(loop: Callable[..., Any]) -> Any:
    """Numba compiles the loop anew for each simulator, with its `step` inside."""
    import numba
    from numba.extending import register_jitable

    if loop in (reseed, acceptable):
        return register_jitable(forceinline=True)(loop)
    compiled(reseed), compiled(acceptable)
    return numba.njit(nogil=True, error_model="numpy")(loop)


def require_compiles(model: Simulator) -> None:
    """Compiles `step` up front, so that its own mistakes are not buried in those of the loop."""
    from numba import typeof, types

    step: Any = model.step
    arguments = types.int64, types.int64, typeof(Reseedable().rng)
    try:
        returned = typeof(step).get_call_type(step.typingctx, arguments, {}).return_type
    except Exception as error:
        raise SimulatorError(f"Numba cannot compile step(state, action, rng): {error}") from error
    scalar = types.Integer, types.Float, types.Boolean
    if not (
        isinstance(returned, types.BaseTuple)
        and [isinstance(t, scalar) for t in returned] == [True] * 3
    ):
        raise SimulatorError(f"step returns {returned}; expected (next_state, reward, terminated)")


def raised(pair: Sequence[Any], error: Exception) -> SimulatorError:
    problem = f"failed with {error!r}"
    if isinstance(error, TypeError | ValueError):  # which is also how a malformed answer shows
        problem += "; it must return (next_state, reward, terminated), one number each a state"
    return SimulatorError(f"step(state={pair[0]}, action={pair[1]}) {problem}")


def refused(model: Simulator, pair: Sequence[Any], answer: Any) -> SimulatorError:
    following, reward, ended = answer
    if not acceptable(following, 0, 0, (model.n_states, 0, 0)):
        problem = f"next_state {following}; states are whole numbers from 0 to {model.n_states - 1}"
    elif not math.isfinite(reward):
        problem = f"reward {reward}; it must be finite"
    elif ended not in (0, 1):
        problem = f"terminated {ended!r}; it must be True or False"
    else:
        problem = f"reward {reward}, outside reward_range {model.reward_range}"
    return SimulatorError(f"step(state={pair[0]}, action={pair[1]}) returned {problem}")


def _culprit(states: Ints, actions: Ints, attempt: Any) -> tuple[Any, Any]:
    """The pair at which a batch raised, found by halving it."""
    while len(states) > 1:
        middle = len(states) // 2
        for half in (slice(middle), slice(middle, None)):
            try:
                attempt(states[half], actions[half])
            except Exception:
                states, actions = states[half], actions[half]
                break
        else:
            return np.array2string(states, threshold=6), np.array2string(actions, threshold=6)
    return states[0], actions[0]


def call_batch(model: Simulator, states: Ints, actions: Ints, rng: Any) -> list[Any]:
    """A vectorized simulator's three columns, checked."""

    def attempt(states: Ints, actions: Ints) -> list[Any]:
        following, reward, ended = model.step(states.copy(), actions.copy(), rng)
        columns = map(np.asarray, (following, reward, ended))
        return [c if c.shape == states.shape else np.full(states.shape, c.item()) for c in columns]

    try:
        following, reward, ended = attempt(states, actions)
        n_states, low, high = limit = limits(model)
        plain = following.dtype.kind in "iu" and ended.dtype == np.bool_
        in_range = following.min() >= 0 and following.max() < n_states
        quick = plain and in_range and reward.min() >= low and reward.max() <= high
        with np.errstate(invalid="ignore"):
            good = np.True_ if quick else acceptable(following, reward, ended, limit)
    except Exception as error:
        raise raised(_culprit(states, actions, attempt), error) from error
    if not good.all():
        i = good.argmin()
        raise refused(model, (states[i], actions[i]), (following[i], reward[i], ended[i].item()))
    columns = (following, np.int64), (reward, np.float64), (ended, np.bool_)
    return [np.ascontiguousarray(column, kind) for column, kind in columns]


def sample(model: Simulator, states: Ints, actions: Ints, seed: int) -> tuple[Int32s, Floats]:
    """The next state, or TERMINAL, and the reward of one call for each pair given."""
    generator, target = Reseedable(), np.empty((1, len(states)), np.int32)
    words = np.random.SeedSequence(seed).generate_state(SEED_WORDS, np.uint64).view(np.int64)
    reward = np.empty(target.shape)
    if model.vectorized:
        reseed(generator.state, words, 0)
        size = max(BATCH, model.n_pairs)
        for part in (slice(i, i + size) for i in range(0, len(states), size)):
            answer = call_batch(model, states[part], actions[part], generator.rng)
            target[0, part], reward[0, part] = np.where(answer[2], TERMINAL, answer[0]), answer[1]
        return target[0], reward[0]
    loop: Any = call_each
    pairs: Any = np.ascontiguousarray(states), np.ascontiguousarray(actions)
    if model._compiled:
        require_compiles(model)
        loop, pairs = compiled(call_each), (*pairs, np.arange(len(states), dtype=np.uint64))
    else:
        pairs = states.tolist(), actions.tolist(), range(len(states))
    run_loop(model, loop, generator, words, pairs, target, reward)
    return target[0], reward[0]


def run_loop(
    model: Simulator, loop: Any, generator: Reseedable, words: Ints, pairs: Any, target: Int32s,
    reward: Floats,
) -> None:  # fmt: skip
    """Runs `call_each` or its compiled form, and names the pair at which `step` went wrong."""
    at, rng = np.zeros(1, np.int64), (generator.rng, generator.state, words)
    try:
        bad = loop(model.step, *rng, *pairs, limits(model), target, reward, at)
    except Exception as error:
        raise raised((pairs[0][at[0]], pairs[1][at[0]]), error) from error
    if bad is not None:
        raise refused(model, (pairs[0][at[0]], pairs[1][at[0]]), bad)


def require_own_draws(model: Simulator, states: Ints, actions: Ints) -> None:
    """Refuses a vectorized `step` that draws once for a whole batch, as when `size=` is forgotten.

    Copies of one pair then agree within every batch, and yet differ from batch to batch.
    """
    tried, copies = np.arange(16) * 1_000_003 % len(states), 64
    batch = np.repeat(states[tried], copies), np.repeat(actions[tried], copies)
    rng = np.random.default_rng(0)
    answers = np.array([call_batch(model, *batch, rng) for _ in range(32)])
    answers = answers.reshape(32, 3, len(tried), copies)
    shared = (answers == answers[..., :1]).all(axis=(0, 3)) & (answers != answers[0]).any(
        axis=(0, 3)
    )
    if shared.any():
        column, i = np.argwhere(shared)[0]
        raise SimulatorError(
            f"step(state={states[tried[i]]}, action={actions[tried[i]]}) shares one random "
            f"{('next_state', 'reward', 'terminated')[column]} across a batch; a vectorized step "
            "must draw for each entry, as in rng.random(len(state))"
        )
