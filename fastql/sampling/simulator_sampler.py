"""Sampling a model that is given as a function. sampler.py describes the methods."""

from typing import Any, NamedTuple

import numpy as np

from .._util.hashing import digest
from .._util.threads import Team
from ..kernels import Kernels
from ..kernels.arrays import NO_FLOATS, Floats, Int32s, Ints
from ..kernels.structs import TERMINAL
from ..models.simulator import Simulator
from .generators import Reseedable, reseed
from .layout import Layout
from .simulator_calls import BadAnswer, PairCaller, call_batch, call_once, failure, limits_of
from .simulator_counter import SimulatorCounter
from .simulator_drawer import SimulatorDrawer
from .simulator_stepper import SimulatorStepper
from .streams import BATCH, SEED_WORDS, Streams

PROBES = 256


class Probe(NamedTuple):
    """A function cannot be compared, but its answers to fixed calls can."""

    answers: Floats  # a row of next state, reward and terminated for each call
    repeatable: bool  # false if the simulator has randomness of its own
    format_1_hash: str


class SimulatorSampler:
    table = None
    runs_user_code, is_live = True, False
    draw_kernels = ()

    def __init__(self, model: Simulator) -> None:
        self.model, self.runs_python = model, not model.compiled
        self.rewards_are_bounded = model.reward_range is not None

    def lanes_are_states(self, replicates: int, lanes: int) -> bool:
        return True

    def layout(self, lanes: int, by_state: bool) -> Layout:
        return Layout.of(self.model, lanes, by_state, NO_FLOATS)

    def drawer(
        self, layout: Layout, kernels: Kernels, streams: Streams, team: Team
    ) -> SimulatorDrawer:
        return SimulatorDrawer(self.model, layout, streams, team)

    def counter(self, streams: Streams, team: Team) -> SimulatorCounter:
        layout = self.layout(streams.kernels.lanes, by_state=True)
        return SimulatorCounter(self.model, layout, streams, team)

    def stepper(self, streams: Streams) -> SimulatorStepper:
        return SimulatorStepper(self.model, streams)

    def sample(self, pairs: Ints, seed: int) -> tuple[Int32s, Floats]:
        model, generator = self.model, Reseedable()
        states, actions = np.divmod(pairs, model.n_actions)
        words = np.random.SeedSequence(seed).generate_state(SEED_WORDS, np.uint64).view(np.int64)
        target, reward = np.empty(len(pairs), np.int32), np.empty(len(pairs))
        if not model.vectorized:
            caller = PairCaller(model, states, actions, np.arange(len(pairs)))
            caller.fill(generator, words, target[None], reward[None])
            return target, reward
        reseed(generator.state, words, 0)
        size = max(BATCH, model.n_pairs)
        for part in (slice(i, i + size) for i in range(0, len(pairs), size)):
            following, reward[part], ended = call_batch(
                model, states[part], actions[part], generator.rng
            )
            target[part] = np.where(ended, TERMINAL, following)
        return target, reward

    def fingerprint(self) -> dict[str, str]:
        return {"kind": "Simulator"}

    def _fixed_answers(self) -> Floats:
        model, rng = self.model, np.random.Generator(np.random.SFC64(0))
        pairs = np.flatnonzero(model.available_by_stage)
        chosen = pairs[np.arange(PROBES) * 1_000_003 % len(pairs)]
        states, actions = np.divmod(chosen, model.n_actions)
        if model.vectorized:
            return np.array(call_batch(model, states, actions, rng), np.float64).T
        answers: list[Any] = []
        for pair in zip(states.tolist(), actions.tolist(), strict=True):
            try:
                answers.append(call_once(model.step_by_node, *pair, rng, limits_of(model)))
            except BadAnswer as answer:  # a trajectory may never come to this pair
                answers.append(answer.args)
            except Exception as error:
                raise failure(model, pair, error) from error
        return np.array(answers, np.float64)

    def probe(self) -> Probe:
        def ask_twice() -> Probe:
            answers = self._fixed_answers()
            as_stored = (answers.T if self.model.vectorized else answers).astype(np.float32)
            repeatable = np.array_equal(answers, self._fixed_answers(), equal_nan=True)
            return Probe(answers, repeatable, digest(as_stored))

        return self.model.cached("probe", ask_twice)
