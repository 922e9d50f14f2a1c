"""Moving agents along their trajectories, through a table or through a simulator."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._util.undo import Undo
from ..kernels.arrays import NO_INT32S, Floats, Ints, whole_vectors
from ..kernels.structs import (
    TERMINAL,
    WORDS_PER_STEP,
    Agent,
    DrawTable,
    Episodes,
    Rates,
    Transitions,
)
from ..models.simulator import Simulator
from ..models.table import MDP
from .draw_tables import labelled
from .generators import Reseedable, reseed
from .simulator_calls import (
    Limits,
    call_batch,
    call_once,
    compiled,
    failure,
    limits_of,
    require_compiles,
)
from .simulator_drawer import PYTHON_COST
from .streams import Streams

SCRATCH = WORDS_PER_STEP * 128  # words drawn at a time


class Stepper(Protocol):
    cost: int  # of a step, in updates

    def run(
        self, r: int, episodes: Episodes, agent: Agent, rates: Rates, done: int, n: int
    ) -> None:
        """Takes n more steps of replicate r."""

    def mark(self, agents: list[Agent]) -> Undo:
        """What takes back the changes that the next `run` makes to `q` and `visits`."""


def _transitions(model: MDP, table: DrawTable) -> Transitions:
    if len(table.cut) >= 2**31:
        raise ValueError(f"the model has {len(table.cut):,} transitions; AsyncQ takes up to 2**31")
    if len(table.reward):
        outcomes = np.arange(len(table.cut), dtype=np.int32)
        return Transitions(labelled(table, outcomes), table.target, table.reward)
    reward = model.outcomes.mean_reward[model.available_by_stage.ravel()]
    return Transitions(labelled(table, table.target - TERMINAL), NO_INT32S, reward)


class TableStepper:
    cost = 20

    def __init__(self, model: MDP, table: DrawTable, streams: Streams) -> None:
        self._transitions = model.cached("transitions", lambda: _transitions(model, table))
        self._walk = streams.kernels.walk
        self._streams = list(zip(streams.seed.tolist(), streams.increment.tolist(), strict=True))

    def run(
        self, r: int, episodes: Episodes, agent: Agent, rates: Rates, done: int, n: int
    ) -> None:
        scratch = np.empty(SCRATCH, np.int64)
        self._walk(episodes, agent, rates, self._transitions, *self._streams[r], done, n, scratch)

    def mark(self, agents: list[Agent]) -> Undo:
        return lambda: None  # a table cannot fail midway


class Journal(NamedTuple):
    """What each step of a chunk found, so that a failed chunk is undone without a full copy."""

    pair: Ints
    q: Floats
    visits: Ints
    length: Ints  # one entry


class Buffers(NamedTuple):
    """One replicate's working space, which is kept because fresh pages cost more than steps."""

    journal: Journal
    generator: Reseedable
    choices: Ints
    seeds: Ints


def _stepping(next_pair: Callable[..., Any], learn_from: Callable[..., Any]) -> Callable[..., Any]:
    def call_along(
        step: Any, rng: Any, rng_state: Ints, seeds: Ints, choices: Ints, states: Any, actions: Any,
        limits: Limits, episodes: Episodes, agent: Agent, rates: Rates, n: int, journal: Journal,
    ) -> None:  # fmt: skip
        for i in range(n):
            pair = journal.pair[i] = next_pair(episodes, agent, rates, choices, i)
            journal.q[i], journal.visits[i] = agent.q[pair], agent.visits[pair]
            journal.length[0] = i + 1
            reseed(rng_state, seeds, i)
            following, reward, ended = call_once(step, states[pair], actions[pair], rng, limits)
            target = TERMINAL if ended else int(following)
            learn_from(episodes, agent, rates, i, pair, target, float(reward))

    return call_along


@cache
def _compiled_stepping() -> Any:
    from ..kernels.compiler import inline
    from ..kernels.loops.trajectory_steps import learn_from, next_pair

    return compiled(_stepping(inline(next_pair), inline(learn_from)))


class SimulatorStepper:
    def __init__(self, model: Simulator, streams: Streams) -> None:
        self._model, self._streams = model, streams
        self._buffers: dict[int, Buffers] = {}
        self._answers: dict[int, tuple[int, list[Any]]] = {}  # the first step, and from there on
        pairs = np.flatnonzero(model.available_by_stage)
        pairs = np.tile(pairs, model.n_pairs // len(pairs))
        self._pairs: Any = np.divmod(pairs, model.n_actions)
        if model.compiled:
            require_compiles(model)
            self.cost, self._loop = 40, _compiled_stepping()
        else:
            kernels = streams.kernels
            self.cost, self._loop = PYTHON_COST, _stepping(kernels.next_pair, kernels.learn_from)
            self._pairs = [column.tolist() for column in self._pairs]

    def _remembering(self, r: int, done: int, step: Any) -> Any:
        """A Python `step` that is not asked again for what it answered before a chunk failed."""
        first, answers = self._answers.get(r, (done, []))
        self._answers[r] = done, (answers := answers[done - first :])
        earlier = iter(answers.copy())

        def answer(state: int, action: int, rng: Any) -> Any:
            if (found := next(earlier, None)) is None:
                answers.append(found := tuple(step(state, action, rng)))
            return found

        return answer

    def _batch_of_one(self, state: int, action: int, rng: Any) -> Any:
        answer = call_batch(self._model, np.array([state]), np.array([action]), rng)
        return [column.item() for column in answer]

    def run(
        self, r: int, episodes: Episodes, agent: Agent, rates: Rates, done: int, n: int
    ) -> None:
        model, words = self._model, whole_vectors(WORDS_PER_STEP * n)
        if r not in self._buffers or len(self._buffers[r].journal.pair) < n:
            pair, visits = np.zeros((2, n), np.int64)
            journal = Journal(pair, np.empty(n), visits, np.zeros(1, np.int64))
            self._buffers[r] = Buffers(journal, Reseedable(), *np.empty((2, words), np.int64))
        journal, generator, choices, seeds = self._buffers[r]
        self._streams.trajectory_words(r, done, choices[:words], seeds[:words])
        step = self._batch_of_one if model.vectorized else model.step_by_node
        step = step if model.compiled else self._remembering(r, done, step)
        try:
            self._loop(
                step, generator.rng, generator.state, seeds, choices, *self._pairs,
                limits_of(model), episodes, agent, rates, n, journal,
            )  # fmt: skip
        except Exception as error:
            if not model.compiled:  # the last answer may be the faulty one
                del self._answers[r][1][journal.length[0] - 1 :]
            if model.vectorized:  # `call_batch` has named the pair already
                raise
            last = journal.pair[journal.length[0] - 1]
            raise failure(model, [column[last] for column in self._pairs], error) from error

    def mark(self, agents: list[Agent]) -> Undo:
        for buffers in self._buffers.values():
            buffers.journal.length[0] = 0

        def undo() -> None:
            for r, (journal, *_) in self._buffers.items():
                pairs, first = np.unique(journal.pair[: journal.length[0]], return_index=True)
                agents[r].q[pairs] = journal.q[first]
                agents[r].visits[pairs] = journal.visits[first]

        return undo
