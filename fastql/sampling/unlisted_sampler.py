"""Playing a simulator whose states are numbered as they are met."""

from typing import Any

from ..kernels.structs import TERMINAL
from ..kernels.trajectory_structs import NO_PAIR
from ..models.labels import plain
from ..models.simulator import Simulator, SimulatorError
from ..models.unlisted import Unlisted
from .protocols import Sampler, Stepper
from .simulator_calls import acceptable, fault_in, limits_of
from .simulator_drawer import PYTHON_COST
from .streams import Reseedable, Streams, reseed


class UnlistedStepper(Stepper):
    cost = PYTHON_COST
    met: Unlisted

    def __init__(self, model: Simulator, streams: Streams) -> None:
        self._model, self._streams, self._actions = model, streams, list(model.actions)
        assert isinstance(model.states, Unlisted)
        self.met = model.states.copy()
        self.met.available = model.available_in
        self._masked = 0  # the states whose masks the agent has
        # Labels are looked up in Python, where calling an @njit function would only be slower.
        self._step = getattr(model.step, "py_func", model.step)
        self._limits = limits_of(model)._replace(n_states=1)

    def attach(self, agents: Any) -> None:
        self._agents = agents
        agents.take_masks()

    def _mask_new_states(self) -> None:
        met, actions = self.met, self._model.actions
        while self._masked < len(met) and (met.available or self.policy):
            flags = met.actions_in(state := met[self._masked], actions)
            allowed = self._agents.struct.tables.allowed.reshape(-1, len(actions))
            allowed[self._masked] = self.policy(state, flags) if self.policy else flags
            self._masked += 1

    def _outcome(self, state: Any, action: Any, rng: Any) -> tuple[int, float]:
        try:
            following, reward, ended = self._step(state, action, rng)
            if acceptable(0, reward, ended, self._limits):
                return TERMINAL if ended else self.met.number(following), float(reward)
        except Exception as error:
            call = f"step(state={plain(state)!r}, action={action!r})"
            raise SimulatorError(f"{call} failed with {error!r}") from error
        fault = fault_in(self._model, 0, reward, ended)
        raise SimulatorError(f"step(state={plain(state)!r}, action={action!r}) returned {fault}")

    def run(self, walk: Any, lo: int, hi: int) -> None:
        kernels, generator, done = self._streams.kernels, Reseedable(), int(self._agents.steps[0])
        next_pair, learn_from, met = kernels.next_pair, kernels.learn_from, self.met
        seeds = self._streams.step_seeds(0, done, n := int(walk.struct.until[0]) - done)
        self._mask_new_states()
        for i in range(n):
            if (pair := next_pair(walk, 0)) == NO_PAIR:
                return
            state, action = divmod(pair, len(self._actions))
            reseed(generator.state, seeds, i)
            target, reward = self._outcome(met[state], self._actions[action], generator.rng)
            if target >= self._masked:
                self._mask_new_states()
            learn_from(walk, 0, target, reward)


class UnlistedSampler(Sampler):
    runs_python = True
    why_only_played = (
        "this Simulator does not list its states; give it states=, or learn it with UCBVI() or "
        "AsyncQ(), which meet them by playing"
    )

    def __init__(self, model: Simulator) -> None:
        self.model = model

    def stepper(self, streams: Streams) -> UnlistedStepper:
        return UnlistedStepper(self.model, streams)

    def fingerprint(self) -> dict[str, str]:
        return {"kind": "Simulator of unlisted states"}
