"""Calling a simulator for the pairs of an allocation, here or on an executor.

Each call has a seed of its own, and so does each batch of a vectorized simulator. So the answers do
not depend on how the calls are divided, or on where they run.
"""

import uuid
from collections import defaultdict, deque
from concurrent.futures import wait
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._util.threads import Team
from ..kernels.arrays import Flags, Floats, Int32s, Ints
from ..kernels.structs import TERMINAL
from ..models.simulator import Simulator, SimulatorError
from .allocation import Allocation, round_of
from .simulator_calls import (
    Limits,
    call_batch,
    call_once,
    compiled,
    failure,
    limits_of,
    refuse_shared_draws,
    require_compiles,
)
from .simulator_drawer import ENOUGH_COPIES, PYTHON_COST
from .streams import SEED_WORDS, Reseedable, Streams, batch_of, longest_batch, reseed

TASKS = 256  # the most that one replicate's calls are divided into, for an executor
_RESIDENT: dict[str, Simulator] = {}  # in a worker, the latest model, with all that it has compiled


class Calls(NamedTuple):
    """Consecutive calls of one replicate, with room for their answers."""

    pairs: Ints  # among the available ones
    target: Int32s
    reward: Floats
    answered: Flags

    def part(self, lo: int, hi: int | None = None) -> "Calls":
        return Calls._make(column[lo:hi] for column in self)

    def take_from(self, other: "Calls") -> None:
        """Copies the same calls, or the first of them."""
        columns: Any = zip(self, other, strict=True)
        for own, known in columns:
            own[: len(known)] = known


def _call_listed(
    step: Any, rng: Any, rng_state: Ints, seeds: Ints, states: Any, actions: Any, limits: Limits,
    target: Int32s, reward: Floats, answered: Flags,
) -> None:  # fmt: skip
    for i in range(len(states)):
        if not answered[i]:
            reseed(rng_state, seeds, i)
            following, earned, ended = call_once(step, states[i], actions[i], rng, limits)
            target[i], reward[i], answered[i] = TERMINAL if ended else int(following), earned, True


def _states_and_actions(model: Simulator, pairs: Ints) -> tuple[Ints, Ints]:
    rows = model.cached("rows", partial(np.flatnonzero, model.available_by_stage))
    return np.divmod(rows[pairs], model.n_actions)


def _answer(model: Simulator, seeds: Ints, calls: Calls) -> int:
    """Fills in the answers. Returns the random words that the last call drew."""
    generator, (states, actions) = Reseedable(), _states_and_actions(model, calls.pairs)
    if model.vectorized:
        reseed(generator.state, seeds, 0)
        following, reward, ended = call_batch(model, states, actions, generator.rng)
        calls.target[:], calls.reward[:] = np.where(ended, TERMINAL, following), reward
        calls.answered[:] = True
        return generator.words_drawn
    loop: Any = compiled(_call_listed) if model.compiled else _call_listed
    pairs: Any = (states, actions) if model.compiled else (states.tolist(), actions.tolist())
    step, limits = model.step_by_node, limits_of(model)
    try:
        loop(step, generator.rng, generator.state, seeds, *pairs, limits, *calls[1:])
    except Exception as error:
        i = calls.answered.argmin()
        raise failure(model, (states[i], actions[i]), error) from error
    return generator.words_drawn


def _answer_elsewhere(key: str, model: Simulator, seeds: Ints, calls: Calls) -> tuple[Calls, int]:
    if (resident := _RESIDENT.get(key)) is None:
        _RESIDENT.clear()
        resident = _RESIDENT[key] = model
    calls = Calls._make(column.copy() for column in calls)  # they may have come read-only
    return calls, _answer(resident, seeds, calls)


class ListedCaller:
    """Answers are kept until they are counted, so that an error or a pause repeats no call."""

    def __init__(self, model: Simulator, streams: Streams, team: Team) -> None:
        self._model, self._streams, self._team, self._key = model, streams, team, uuid.uuid4().hex
        self._kept: dict[int, tuple[int, Calls]] = {}  # by replicate, from this iteration on
        self._copies: dict[int, deque[Any]] = defaultdict(partial(deque, maxlen=4))
        if model.compiled:
            require_compiles(model)

    def batch_of(self, t: int) -> range:
        """The iterations that share a call with iteration t."""
        n_pairs = self._model.n_pairs
        if not self._model.vectorized:
            return range(t, t + 1)
        longest = min(longest_batch(n_pairs), len(round_of(t, n_pairs)))
        return batch_of(t, longest, self._streams.limit)

    def _calls(self, r: int, allocation: Allocation) -> Calls:
        """The calls of these whole batches, with any answers that are already known."""
        pairs, first = allocation.pairs(r), allocation.iterations.start
        calls = Calls(pairs, *(np.zeros(len(pairs), kind) for kind in (np.int32, float, bool)))
        since, kept = self._kept.get(r, (first, calls))
        kept = kept.part((first - since) * self._model.n_pairs)
        if len(kept.pairs) >= len(pairs):
            calls = kept
        calls.take_from(kept)
        self._kept[r] = first, calls
        return calls.part(0, len(pairs))

    def _tasks(self, r: int, iterations: range, calls: Calls, most: int) -> list[Any]:
        """The calls in parts, each with its seeds: a vectorized one's batches, or else `most`."""
        n_pairs, size = self._model.n_pairs, len(calls.pairs)
        edges = [size * i // min(most, size) for i in range(min(most, size) + 1)]
        if self._model.vectorized:
            edges = [0]
            while edges[-1] < size:
                stop = self.batch_of(iterations[edges[-1] // n_pairs]).stop
                edges.append((stop - iterations.start) * n_pairs)
        tasks = []
        for lo, hi in pairwise(edges):
            if not calls.answered[lo:hi].all():
                n = 1 if self._model.vectorized else hi - lo
                seeds = self._streams.batch_seeds(r, iterations.start * n_pairs + lo, n)
                tasks.append((seeds[: SEED_WORDS * n], calls.part(lo, hi)))
        return tasks

    def _on_executor(self, executor: Any, tasks: list[Any]) -> list[int]:
        pending: list[Any] = []
        try:
            for task in tasks:
                pending.append(executor.submit(_answer_elsewhere, self._key, self._model, *task))
            wait(pending)  # even after a failure, so that every finished call is kept
            return [future.result()[1] for future in pending]
        except SimulatorError:
            raise
        except Exception as error:
            raise SimulatorError(
                f"the executor failed with {error!r}; to go on with another, pass it to resume()"
            ) from error
        finally:
            for future, (_, calls) in zip(pending, tasks, strict=False):
                if not future.cancel() and future.done() and not future.exception(0):
                    calls.take_from(future.result()[0])

    def _refuse_shared_draws(self, calls: Calls) -> None:
        """Compares the answers for the commonest pairs of a batch, within it and with others."""
        times = np.bincount(calls.pairs)
        for pair in np.argsort(-times, kind="stable")[:16]:
            if len(at := np.flatnonzero(calls.pairs == pair)[:ENOUGH_COPIES]) == ENOUGH_COPIES:
                answers = calls.target[at], calls.reward[at], calls.target[at] == TERMINAL
                (batches := self._copies[pair]).append(np.array(answers)[..., None])
                if len(batches) == batches.maxlen:
                    pairs = _states_and_actions(self._model, pair[None])
                    refuse_shared_draws(self._model, list(batches), *pairs)

    def answers(self, allocation: Allocation) -> list[Calls]:
        """For each replicate, the allocation's calls with their answers."""
        model, wanted, team = self._model, allocation.iterations, self._team
        batches = range(self.batch_of(wanted.start).start, self.batch_of(wanted[-1]).stop)
        whole = allocation._replace(iterations=batches)
        each = [self._calls(r, whole) for r in range(len(self._streams))]
        most = TASKS if team.executor else team.size
        tasks = [task for r, own in enumerate(each) for task in self._tasks(r, batches, own, most)]
        if team.executor:
            words = self._on_executor(team.executor, tasks)
        else:
            work = (10 if model.compiled else PYTHON_COST) * len(each) * len(each[0].pairs)
            shares = team.split(
                len(tasks), work, lambda lo, hi: [_answer(model, *task) for task in tasks[lo:hi]]
            )
            words = [drawn for share in shares for drawn in share]
        for drawn, (_, calls) in zip(words, tasks, strict=True):
            if model.vectorized and 0 < drawn < len(calls.pairs) // 8:  # too few for each its own
                self._refuse_shared_draws(calls)
        lo = (wanted.start - batches.start) * model.n_pairs
        return [calls.part(lo, lo + len(wanted) * model.n_pairs) for calls in each]
