"""Recognising the model of a checkpoint, which does not store it."""

import json
from typing import Any

import numpy as np

from .._util.hashing import digest
from ..models.labels import Names
from ..models.model import Model
from ..models.stored_labels import describe_labels
from ..sampling.sampler import sampler_for


def _hash_of_labels(names: Names) -> str:
    """A user's own objects may print differently in each process, so they all count as one."""
    text = json.dumps([describe_labels(labels, lambda _: None) for labels in names])
    return digest(np.frombuffer(text.encode(), np.uint8))


def _fingerprint(model: Model) -> dict[str, Any]:
    sampler = sampler_for(model)
    return {
        "kind": None,  # first, so that an error names it before what follows from it
        "n_states": model.n_states,
        "n_actions": model.n_actions,
        "gamma": model.gamma,
        "horizon": model.horizon,
        "terminal values": None if model.terminal is None else digest(model.terminal),
        "average": model.average or None,  # as in checkpoints that do not list it
        "labels": None if model.names.numbered else _hash_of_labels(model.names),
        "available actions": digest(model.available_by_stage),
        "start": None if model.start is None else digest(model.start.astype(np.float32)),
        **sampler.fingerprint(),
    }


def describe_model(model: Model) -> dict[str, Any]:
    return dict(model.cached("fingerprint", lambda: _fingerprint(model)))
