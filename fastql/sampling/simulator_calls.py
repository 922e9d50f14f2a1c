"""Calling a user's simulator, checking its answers, and explaining any that are wrong."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..kernels.arrays import Floats, Int32s, Ints
from ..kernels.structs import TERMINAL
from ..models.index import UnknownState
from ..models.labels import labels_at, plain
from ..models.simulator import Simulator, SimulatorError
from .streams import Reseedable, reseed

LARGEST = float(np.finfo(np.float64).max)
Mark = tuple[int, bytes]  # how many calls have finished, and the generator's state after them


class Limits(NamedTuple):
    n_states: int
    lowest_reward: float
    highest_reward: float


class BadAnswer(Exception):
    """An invalid answer from `step`. The exception's arguments are what `step` returned."""


def limits_of(model: Simulator) -> Limits:
    if model.reward_range is None:
        return Limits(model.n_states, -LARGEST, LARGEST)
    low, high = model.reward_range
    slack = 1e-6 * max(abs(low), abs(high))  # for rewards that were rounded, in float32 too
    return Limits(model.n_states, low - slack, high + slack)


def acceptable(following: Any, reward: Any, ended: Any, limits: Limits) -> Any:
    """Whether an answer is valid. It has no branches, so it works on scalars and arrays alike."""
    is_state = (following >= 0) & (following < limits.n_states) & (following // 1 == following)
    is_reward = (reward >= limits.lowest_reward) & (reward <= limits.highest_reward)
    return is_state & is_reward & ((ended == 0) | (ended == 1))


def call_once(step: Any, state: int, action: int, rng: Any, limits: Limits) -> Any:
    """Every call for a single pair goes through here, from Python and from compiled loops."""
    following, reward, ended = step(state, action, rng)
    if not acceptable(following, reward, ended, limits):
        raise BadAnswer(following, reward, ended)
    return following, reward, ended


def call_each(
    step: Any, rng: Any, rng_state: Ints, seeds: Ints, states: Ints, actions: Ints, slots: Ints,
    limits: Limits, target: Int32s, reward: Floats, finished: Ints, note: Any,
) -> None:  # fmt: skip
    """Fills a line of draws for each batch of `seeds`, counting the calls in `finished[0]`.

    If that count is not 0 at first, it resumes after that many calls, with the generator as it is.
    Unless `note` is None, it is called with a `Mark` after each answer has been stored.
    """
    first = finished[0] % len(states)
    for line in range(finished[0] // len(states), target.shape[0]):
        if first == 0:
            reseed(rng_state, seeds, line)
        for i in range(first, len(states)):
            following, earned, ended = call_once(step, states[i], actions[i], rng, limits)
            target[line, slots[i]] = TERMINAL if ended else int(following)
            reward[line, slots[i]] = earned
            finished[0] += 1
            if note is not None:
                note((finished[0], rng_state.tobytes()))
        first = 0


@cache
def _register_helpers() -> None:
    from numba.extending import register_jitable

    for helper in (reseed, acceptable, call_once):
        register_jitable(forceinline=True)(helper)


@cache
def compiled(loop: Callable[..., Any]) -> Any:
    """Numba compiles the loop anew for each simulator, with its `step` inside."""
    import numba

    _register_helpers()
    return numba.njit(nogil=True, error_model="numpy")(loop)


class PairCaller:
    """Calls a `step` that is not vectorized for a list of pairs, in a compiled loop if it can."""

    def __init__(self, model: Simulator, states: Ints, actions: Ints, slots: Ints) -> None:
        self._model, self._loop = model, call_each
        if model.compiled:
            require_compiles(model)
            self._loop = compiled(call_each)
            self._pairs: Any = states, actions, slots.astype(np.uint64)
        else:
            self._pairs = states.tolist(), actions.tolist(), slots.tolist()

    def fill(
        self, generator: Reseedable, seeds: Ints, target: Int32s, reward: Floats,
        trail: deque[Mark] | None = None,
    ) -> None:  # fmt: skip
        """Fills lines of draws. For a Python `step`, `trail` records progress and resumes it."""
        model, (states, actions, slots) = self._model, self._pairs
        finished: Any = np.zeros(1, np.int64) if model.compiled else [0]
        if trail:
            finished[0], generator.state[:] = trail[-1][0], np.frombuffer(trail[-1][1], np.int64)
        try:
            self._loop(
                model.step_by_node, generator.rng, generator.state, seeds, states, actions, slots,
                limits_of(model), target, reward, finished, None if trail is None else trail.append,
            )  # fmt: skip
        except Exception as error:
            i = finished[0] % len(states)
            raise failure(model, (states[i], actions[i]), error) from error


def _signature(model: Simulator) -> str:
    return f"step(state, action, rng{', stage' * model.staged})"


def _call(model: Simulator, node: Any, action: Any) -> str:
    """For error messages: one call, or a batch, written as the user's `step` saw it."""
    stage, state = np.divmod(node, model.n_states)
    named = {
        "state": labels_at(model.states, state),
        "action": labels_at(model.actions, np.asarray(action)),
    }
    named |= {"stage": stage} if model.staged else {}
    shown = (
        f"{name}={np.array2string(x, threshold=6) if np.ndim(node) else repr(plain(x))}"
        for name, x in named.items()
    )
    return f"step({', '.join(shown)})"


def require_compiles(model: Simulator) -> None:
    """Compiles `step` alone first, so that its errors are not buried in those of the loop."""
    from numba import typeof, types

    step: Any = model.step_by_node
    arguments = types.int64, types.int64, typeof(Reseedable().rng)
    try:
        returned = typeof(step).get_call_type(step.typingctx, arguments, {}).return_type
    except Exception as error:
        raise SimulatorError(f"Numba cannot compile {_signature(model)}: {error}") from error
    scalar = types.Integer, types.Float, types.Boolean
    if not (
        isinstance(returned, types.BaseTuple)
        and [isinstance(t, scalar) for t in returned] == [True] * 3
    ):
        raise SimulatorError(f"step returns {returned}; expected (next_state, reward, terminated)")


def fault_in(model: Simulator, following: Any, reward: Any, ended: Any) -> str:
    if not acceptable(following, 0, 0, Limits(model.n_states, 0, 0)):
        return f"next_state {following}; states are whole numbers from 0 to {model.n_states - 1}"
    if not math.isfinite(reward):
        return f"reward {reward}; it must be finite"
    if ended not in (0, 1):
        return f"terminated {ended!r}; it must be True or False"
    return f"reward {reward}, outside reward_range {model.reward_range}"


def failure(model: Simulator, pair: Sequence[Any], error: Exception) -> SimulatorError:
    """The error to raise when a call for this pair has gone wrong."""
    if isinstance(error, BadAnswer):
        problem = f"returned {fault_in(model, *error.args)}"
    elif isinstance(error, UnknownState):
        problem = f"returned next_state {plain(error.args[0])!r}, which is not in {model.states}"
    else:
        problem = f"failed with {error!r}"
    if model.staged and isinstance(error, AttributeError):
        problem += f"; it is called as {_signature(model)}"
    if not model.staged and "missing 1 required positional" in str(error):
        problem += "; a step that takes the stage needs staged=True"
    elif isinstance(error, TypeError | ValueError):  # a malformed answer raises these too
        problem += f"; {_signature(model)} must return (next_state, reward, terminated)"
        problem += ", as arrays with an entry for each state" * model.vectorized
    return SimulatorError(f"{_call(model, *pair)} {problem}")


def _culprit(states: Ints, actions: Ints, attempt: Any) -> tuple[Any, Any]:
    """The pair that made a batch raise, by bisection; or the smallest part found that raises."""
    while len(states) > 1:
        middle = len(states) // 2
        for half in (slice(middle), slice(middle, None)):
            try:
                attempt(states[half], actions[half])
            except Exception:
                states, actions = states[half], actions[half]
                break
        else:
            return states, actions
    return states[0], actions[0]


def call_batch(model: Simulator, states: Ints, actions: Ints, rng: Any) -> list[Any]:
    """Calls a vectorized `step`, and returns its checked next states, rewards and terminations."""

    def attempt(states: Ints, actions: Ints) -> list[Any]:
        following, reward, ended = model.step_by_node(states.copy(), actions.copy(), rng)
        columns = map(np.asarray, (following, reward, ended))
        return [c if c.shape == states.shape else np.full(states.shape, c.item()) for c in columns]

    try:
        following, reward, ended = attempt(states, actions)
        n_states, low, high = limits = limits_of(model)
        plain = following.dtype.kind in "iu" and ended.dtype == np.bool_
        in_range = following.min() >= 0 and following.max() < n_states
        quick = plain and in_range and reward.min() >= low and reward.max() <= high
        with np.errstate(invalid="ignore"):
            good = np.True_ if quick else acceptable(following, reward, ended, limits)
    except Exception as error:
        raise failure(model, _culprit(states, actions, attempt), error) from error
    if not good.all():
        i = good.argmin()
        answer = BadAnswer(following[i], reward[i], ended[i].item())
        raise failure(model, (states[i], actions[i]), answer)
    columns = (following, np.int64), (reward, np.float64), (ended, np.bool_)
    return [np.ascontiguousarray(column, kind) for column, kind in columns]


def _shared_draw(call: str, column: int) -> SimulatorError:
    return SimulatorError(
        f"{call} shares one random "
        f"{('next_state', 'reward', 'terminated')[column]} across a batch; a vectorized step "
        "must draw for each entry, as in rng.random(len(state))"
    )


def refuse_shared_draws(model: Simulator, batches: list[Any], states: Ints, actions: Ints) -> None:
    """Refuses a vectorized `step` that draws once for a whole batch, as when `size=` is forgotten.

    Copies of one pair then agree within every batch, and yet differ from batch to batch. Each
    batch holds answers as (3, copies, pairs).
    """
    agree = np.all([(batch == batch[:, :1]).all(axis=1) for batch in batches], axis=0)
    differ = np.any([batch[:, 0] != batches[0][:, 0] for batch in batches], axis=0)
    if (shared := agree & differ).any():
        column, i = np.argwhere(shared)[0]
        raise _shared_draw(_call(model, states[i], actions[i]), column)


def require_own_draws(model: Simulator, states: Ints, actions: Ints) -> None:
    """Calls `step` on copies of a few of these pairs, and applies `refuse_shared_draws`."""
    tried, copies, rng = np.arange(16) * 1_000_003 % len(states), 64, np.random.default_rng(0)
    batch = np.tile(states[tried], copies), np.tile(actions[tried], copies)
    answers = [np.reshape(call_batch(model, *batch, rng), (3, copies, -1)) for _ in range(32)]
    refuse_shared_draws(model, answers, states[tried], actions[tried])
