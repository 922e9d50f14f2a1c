"""Sampling a live environment, which can only be stepped. sampler.py describes the methods."""

import json
from typing import Any, NoReturn

import numpy as np

from .._util.hashing import digest
from ..models.environment import Environment
from ..models.labels import plain
from .environment_stepper import EnvironmentStepper
from .streams import Streams

ABOUT_RUNNING = "render_mode", "vectorization_mode", "vector_kwargs"  # and not about the task


def refuse_sampling(*_: Any, **__: Any) -> NoReturn:
    raise ValueError(
        "synchronous algorithms and bounds sample every state at will, but an Environment can only "
        "go on from where it is; learn it with AsyncQ(), Sarsa() or UCBQ() and episodes= or "
        "iterations=, or read its table, if it has one, with MDP.from_gymnasium(env)"
    )


def _with_json_keys(value: Any) -> Any:
    """JSON sorts a dictionary's keys, which must be all text or all numbers."""
    if isinstance(value, list | tuple):
        return list(map(_with_json_keys, value))
    if not isinstance(value, dict):
        return value
    are_numbers = all(isinstance(key, int | float) for key in value)
    return {key if are_numbers else str(plain(key)): _with_json_keys(x) for key, x in value.items()}


class EnvironmentSampler:
    table = None
    runs_user_code = runs_python = is_live = True
    rewards_are_bounded = False
    draw_kernels = ()
    lanes_are_states = layout = drawer = counter = sample = refuse_sampling

    def __init__(self, model: Environment) -> None:
        self.model = model

    def stepper(self, streams: Streams) -> EnvironmentStepper:
        return EnvironmentStepper(self.model, streams)

    def fingerprint(self) -> dict[str, str]:
        env = self.model.env
        name = env.spec.id if env.spec else type(env.unwrapped).__name__
        given = env.spec.kwargs if env.spec else {}
        settings = {key: value for key, value in given.items() if key not in ABOUT_RUNNING}
        text = json.dumps(
            _with_json_keys(settings), sort_keys=True, default=lambda x: getattr(x, "tolist", str)()
        )
        return {
            "kind": f"{name} x {env.num_envs}" if self.model.is_vector else name,
            "arguments": digest(np.frombuffer(text.encode(), np.uint8)),
        }

    def probe(self) -> None:
        return None
