"""Recognising the model and the algorithm of a checkpoint, which stores neither."""

import dataclasses
import enum
import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .algorithms import schedules
from .algorithms.asynchronous import AsyncQ
from .algorithms.base import Algorithm
from .algorithms.double import DoubleQ
from .algorithms.model_based import ModelBased
from .algorithms.qlearning import QLearning
from .algorithms.speedy import SpeedyQ
from .algorithms.variance_reduced import VarianceReducedQ
from .engine import calling
from .kernels.arrays import Floats
from .models.base import Model
from .models.mdp import MDP
from .models.simulator import Simulator

PROBES = 256
RATE_NAMES = ("lr", "rate", "epsilon")  # only functions under these names are safe to call
_SCHEDULES = [kind for kind in vars(schedules).values() if dataclasses.is_dataclass(kind)]
BUILT_IN: dict[str, Any] = {
    kind.__name__: kind  # type: ignore[union-attr]
    for kind in [QLearning, SpeedyQ, DoubleQ, VarianceReducedQ, ModelBased, AsyncQ, *_SCHEDULES]
}


def digest(*arrays: Any) -> str:
    found = hashlib.sha256()
    for array in arrays:
        found.update(np.ascontiguousarray(array + 0).data)  # adding 0 turns -0.0 into 0.0
    return found.hexdigest()


class Probe(NamedTuple):
    """A function cannot be compared, but its answers to fixed questions can."""

    answers: Floats  # a row of next state, reward and terminated for each question
    repeatable: bool  # false if the simulator has randomness of its own


def _answers(model: Simulator) -> Floats:
    pairs = np.flatnonzero(model._available)
    states, actions = np.divmod(pairs[np.arange(PROBES) * 1_000_003 % len(pairs)], model.n_actions)
    rng = np.random.Generator(np.random.SFC64(0))
    if model.vectorized:
        return np.array(calling.call_batch(model, states, actions, rng), np.float64).T
    answers = []
    for state, action in zip(states.tolist(), actions.tolist(), strict=True):
        try:
            answers.append(np.array(model.step(state, action, rng), np.float64))
        except Exception as error:
            raise calling.raised((state, action), error) from error
    return np.array(answers)


def probe(model: Simulator) -> Probe:
    def ask_twice() -> Probe:
        answers = _answers(model)
        return Probe(answers, np.array_equal(answers, _answers(model)))

    return model._derived("probe", ask_twice)


def _fingerprint(model: Model) -> dict[str, Any]:
    contents = {}
    if isinstance(model, MDP):
        table = model._outcomes
        transitions = digest(table.start, table.target, table.p)
        contents = {"transitions": transitions, "rewards": digest(table.each_reward())}
    return {
        "kind": "MDP" if isinstance(model, MDP) else "Simulator",
        "n_states": model.n_states,
        "n_actions": model.n_actions,
        "gamma": model.gamma,
        "horizon": model.horizon,
        "available actions": digest(model._available),
        "start": None if model.start is None else digest(model.start.astype(np.float32)),
        **contents,
    }


def describe_model(model: Model) -> dict[str, Any]:
    return dict(model._derived("fingerprint", lambda: _fingerprint(model)))


def _settings(value: Any) -> dict[str, Any]:
    names = [name for name in getattr(value, "__dict__", ()) if not name.startswith("_")]
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.compare]
    return {name: describe(getattr(value, name), name) for name in names}


def _describe_rate(rate: Any) -> dict[str, Any]:
    try:
        rates = schedules.evaluate(rate, np.ldexp(1.0, np.arange(20)), 10.0, zero=True)
    except Exception:  # it need be valid only for the iterations that are run
        return {"custom": "schedule"}
    return {"custom": "schedule", "rates": rates.astype(np.float32).tolist()}


def describe(value: Any, name: str = "") -> Any:
    """An algorithm or a setting as JSON. Code is not stored, only enough to recognise it."""
    kind = type(value)
    if BUILT_IN.get(kind.__name__) is kind:
        return {"type": kind.__name__, "settings": _settings(value)}
    if isinstance(value, schedules.Schedule) or (callable(value) and name in RATE_NAMES):
        return _describe_rate(value)
    if isinstance(value, Algorithm) or dataclasses.is_dataclass(kind):
        return {"custom": kind.__qualname__, "settings": _settings(value)}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype.kind in "biuf" else describe(value.tolist())
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, int | float | str):
        return value
    return {"custom": getattr(value, "__name__", kind.__qualname__)}
