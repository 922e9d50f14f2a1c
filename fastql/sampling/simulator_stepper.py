"""Following trajectories through a simulator."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ..kernels.arrays import Ints
from ..kernels.structs import TERMINAL
from ..kernels.trajectory_structs import NO_PAIR
from ..models.simulator import Simulator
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
from .steppers import Stepper
from .streams import Streams

BLOCK = 2048  # steps whose seeds are drawn at a time


def _stepping(next_pair: Callable[..., Any], learn_from: Callable[..., Any]) -> Callable[..., Any]:
    def call_along(
        step: Any, rng: Any, rng_state: Ints, seeds: Ints, states: Any, actions: Any,
        limits: Limits, walk: Any, r: int, n: int,
    ) -> None:  # fmt: skip
        for i in range(n):
            pair = next_pair(walk, r)
            if pair == NO_PAIR:
                return
            reseed(rng_state, seeds, i)
            following, reward, ended = call_once(step, states[pair], actions[pair], rng, limits)
            learn_from(walk, r, TERMINAL if ended else int(following), float(reward))

    return call_along


@cache
def _compiled_stepping() -> Any:
    from ..kernels.numba_backend import dispatcher

    return compiled(_stepping(dispatcher("next_pair"), dispatcher("learn_from")))


class SimulatorStepper(Stepper):
    def __init__(self, model: Simulator, streams: Streams) -> None:
        self._model, self._streams = model, streams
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

    def attach(self, agents: Any) -> None:
        self._agents = agents

    def _batch_of_one(self, state: int, action: int, rng: Any) -> Any:
        answer = call_batch(self._model, np.array([state]), np.array([action]), rng)
        return [column.item() for column in answer]

    def run(self, walk: Any, lo: int, hi: int) -> None:
        model, agents, generator = self._model, self._agents, Reseedable()
        step = self._batch_of_one if model.vectorized else model.step_by_node
        until, goal, limits = int(walk.struct.until[0]), walk.struct.goal, limits_of(model)
        rng = generator.rng
        for r in range(lo, hi):
            while (done := int(agents.steps[r])) < until and agents.finished[r] < goal:
                n = min(BLOCK, until - done)
                seeds = self._streams.step_seeds(r, done, n)
                try:
                    self._loop(step, rng, generator.state, seeds, *self._pairs, limits, walk, r, n)
                except Exception as error:
                    if model.vectorized:  # `call_batch` has named the pair already
                        raise
                    last = agents.struct.walkers["chosen"][r] - r * model.n_pairs
                    raise failure(model, [column[last] for column in self._pairs], error) from error
