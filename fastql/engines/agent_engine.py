"""The engine behind `Agent`: fastql keeps the episodes, and the user's methods act and learn."""

from collections import namedtuple
from copy import deepcopy
from dataclasses import fields, is_dataclass
from functools import cache, partial
from numbers import Real
from typing import Any

import numpy as np

from .._util import checks
from ..kernels.arrays import Floats
from ..kernels.trajectory_structs import NO_LEARNING, NO_PAIR, UpdateRule
from ..sampling.protocols import Steering
from ..sampling.streams import Reseedable, reseed
from .agent_steps import ACTING, BUSY, CHOSE_WRONGLY, ENDED, NODE, Mind, steering, step_of
from .engine import Setup
from .trajectories import LONGEST_CHUNK, NO_RATES, EpisodeSettings, Trajectories

NOTES = 32  # numbers for each replicate, so that no two share a line of the cache

_named_tuple = cache(namedtuple)  # Numba would compile anew for each new class


def _numeric_fields(agent: Any) -> dict[str, Any]:
    """The settings that compiled code can hold, constants in the class's body included."""
    declared = {f.name: f.type for f in fields(agent)} if is_dataclass(agent) else {}
    found: dict[str, Any] = {}
    for name in dir(agent):
        value = None if name.startswith("_") else getattr(agent, name)
        if isinstance(value, Real | np.bool_):
            # An int in a field for floats must not be another type, which would compile again.
            found[name] = float(value) if declared.get(name) in (float, "float") else value
        elif isinstance(value, np.ndarray | list | tuple) and np.array(value).dtype.kind in "biuf":
            found[name] = np.array(value)
            found[name].flags.writeable = False
    return found


def _arrays_from(given: Any) -> dict[str, Any]:
    arrays = {name: np.array(array, order="C") for name, array in (given or {}).items()}
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf" or not array.ndim:
            raise TypeError(
                f"start gave {name!r} as {array.dtype} {array.shape}; give arrays of numbers, and "
                "for a single number that changes, one such as np.zeros(1)"
            )
    return arrays


class AgentEngine(Trajectories):
    """An agent's table has a row for each node, with -inf for the actions that are unavailable."""

    longest_chunk = LONGEST_CHUNK

    def __init__(self, setup: Setup, agent: Any, settings: EpisodeSettings) -> None:
        model = setup.model
        if not model.lists_states:
            raise ValueError("an Agent's arrays cannot grow, so it needs the states listed")
        super().__init__(setup, UpdateRule(NO_LEARNING, model.gamma), settings)
        if self._stepper.walkers > 1:
            raise ValueError(
                "an Agent may remember its last steps, so it cannot follow the trajectories "
                "of a vector environment; give it a single one"
            )
        self._agent, self.work_per_iteration = agent, 4
        has = self._mask.reshape(-1, model.n_actions)
        first = np.broadcast_to(setup.q0, (self.replicates, *model.shape))
        self._q = np.where(has, first.reshape(-1, *has.shape), -np.inf)
        allowed = self.agents.struct.tables.allowed.reshape(self.replicates, -1, model.n_actions)
        self._hidden, self._notes = np.zeros(allowed.shape), np.zeros((self.replicates, NOTES))
        self._generators = [Reseedable() for _ in self._q]
        pair_of = np.where(has, has.cumsum().reshape(has.shape) - 1, NO_PAIR)
        episodes, constants = self._episodes.struct, _numeric_fields(agent)
        self._arrays, self._minds = [], []
        for r, (q, generator) in enumerate(zip(self._q, self._generators, strict=True)):
            reseed(generator.state, setup.streams.agent_seed(r), 0)
            self._arrays.append(arrays := _arrays_from(agent.start(q)))
            if not r:
                self.require_memory(q.nbytes + sum(array.nbytes for array in arrays.values()))
            elif self._kinds(r) != self._kinds(0):
                raise ValueError(
                    "start must give each replicate arrays of the same types and shapes"
                )
            if clash := arrays.keys() & constants.keys():
                raise ValueError(f"start gave an array named {clash.pop()!r}, which is a field too")
            own = _named_tuple(type(agent).__name__, (*constants, *arrays))(**constants, **arrays)
            self._minds.append(Mind(
                own, q, generator.rng, self._notes[r], self._hidden[r], allowed[r], pair_of,
                self.agents.struct.walkers, model.n_pairs, model.gamma, episodes.horizon,
                episodes.stage_size, episodes.terminal,
            ))  # fmt: skip
        self._steer()

    def _kinds(self, r: int) -> list[Any]:
        return [(name, array.dtype, array.shape) for name, array in self._arrays[r].items()]

    def _steer(self) -> None:
        kind, minds = type(self._agent), self._minds
        self._is_compiled = self.kernels.name == "numba"
        if self._is_compiled:
            from .agent_compiling import compile_agent, without_dispatch

            steps, self._rows = compile_agent(self._agent, minds)
            address = self._rows.ctypes.data
            bound = [without_dispatch(function, address) for function in steps]
            self._stepper.steer(Steering(*bound), (steps, address))
        else:
            kernel = partial(getattr, self.kernels)
            steps = steering(kind.act, kind.update, list.__getitem__, kernel, lambda f: f)
            bound = [lambda walk, *rest, f=f: f((walk, minds), *rest) for f in steps]
            self._stepper.steer(Steering(*bound), None)

    def play(self, n: int) -> None:
        try:
            self.run(NO_RATES, n)
        except Exception as error:
            if not (failed := np.flatnonzero(self._notes[:, BUSY])).size:
                raise
            # A stepper blames any error on the user's model, so its wrapping is taken off.
            fault = self._fault(self._minds[failed[0]], error.__cause__ or error)
            raise fault from fault.__cause__
        finally:
            self._notes[:, BUSY] = 0

    def _fault(self, mind: Mind, error: BaseException) -> BaseException:
        """The error of a method, with a traceback that reaches the user's line."""
        node, action, target, reward, time, ended = mind.notes[NODE : ENDED + 1].tolist()
        doing, kind = int(mind.notes[BUSY]), type(self._agent)
        method = kind.act if doing in (ACTING, CHOSE_WRONGLY) else kind.update
        code = getattr(method, "py_func", method).__code__
        name = f"{kind.__name__}.{code.co_name} ({code.co_filename}, line {code.co_firstlineno})"
        if doing == CHOSE_WRONGLY:
            reason = f"actions are numbered from 0 to {mind.q.shape[1] - 1}"
            if action in range(mind.q.shape[1]):
                reason = "it is unavailable there, as the -inf in q shows"
            return ValueError(f"{name} chose the action {action:g} in state {node:.0f}; {reason}")
        given: Any = int(node)
        if doing != ACTING:
            given = step_of(mind, given, int(action), int(target), reward, int(time), bool(ended))
        if self._is_compiled:  # compiled code has no line numbers, so Python makes the call again
            own, q = deepcopy((tuple(mind.own), mind.q))
            try:
                method(mind.own._make(own), q, given, np.random.default_rng(0))
            except Exception as again:
                error = again if type(again) is type(error) else error
        error.add_note(f"{name} failed on {'state ' * (doing == ACTING)}{given}.")
        return error

    def tables(self) -> Floats:
        q = self._q
        if self._hidden.size:
            q = np.where(q == -np.inf, self._hidden, q)
        return np.where(self.allowed(), q.reshape(-1, *self.model.shape), -np.inf)

    def take_snapshots(self) -> None:
        return None

    def kept_arrays(self, replicated: bool) -> dict[str, Any]:
        each = {name: np.stack([own[name] for own in self._arrays]) for name in self._arrays[0]}
        return {name: array if replicated else array[0] for name, array in each.items()}

    def export(self) -> dict[str, Any]:
        arrays = {f"agent.{name}": array for name, array in self.kept_arrays(True).items()}
        arrays["agent_generators"] = np.array([own.state for own in self._generators])
        return super().export() | arrays | {"table": self._q, "hidden": self._hidden}

    def restore(self, arrays: dict[str, Any]) -> None:
        super().restore(arrays)
        self._q[...], self._hidden[...] = checks.floats("table", arrays["table"]), arrays["hidden"]
        for r, own in enumerate(self._arrays):
            self._generators[r].state[:] = arrays["agent_generators"][r]
            for name, array in own.items():
                array[...] = arrays[f"agent.{name}"][r]
