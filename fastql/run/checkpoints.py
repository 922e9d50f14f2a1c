"""Saving a run, and resuming it after checking that the model and algorithm are the same."""

import json
import os
from typing import Any

import numpy as np

from .. import kernels
from .._util import archives, checks
from .._util.archives import CheckpointError, digest
from .._util.threads import Team
from ..algorithms.algorithm import Algorithm
from ..algorithms.descriptions import NotStored, describe, rebuild
from ..models.labels import Names
from ..models.model import Model
from ..models.simulator import SimulatorError
from ..models.stored_labels import describe_labels
from ..sampling import sampler_for
from ..sampling.protocols import Probe
from . import migrations
from .driver import Driver, Options, Plan, read_replicates
from .records import Record, read_record


def _hash_of_labels(names: Names) -> str:
    """A user's own objects are all hashed as None, since their text may differ among processes."""
    text = json.dumps([describe_labels(labels, lambda _: None) for labels in names])
    return digest(np.frombuffer(text.encode(), np.uint8))


def _fingerprint(model: Model) -> dict[str, Any]:
    sampler = sampler_for(model)
    return {
        # The sampler fills this in. It is first so that a mismatch of kind is the one reported.
        "kind": None,
        "n_states": model.n_states,
        "n_actions": model.n_actions,
        "gamma": model.gamma,
        "horizon": model.horizon,
        "terminal values": None if model.terminal is None else digest(model.terminal),
        "average": model.average or None,  # None matches older checkpoints, which lack this key
        "labels": None if model.names.numbered else _hash_of_labels(model.names),
        "available actions": digest(model.available_by_stage),
        "start": None if model.start is None else digest(model.start.astype(np.float32)),
        **sampler.fingerprint(),
    }


def describe_model(model: Model) -> dict[str, Any]:
    return dict(model.cached("fingerprint", lambda: _fingerprint(model)))


def _require_same_model(header: dict[str, Any], model: Model, name: str) -> None:
    saved = header["model"]
    for key, value in describe_model(model).items():
        if saved.get(key) != value:
            detail = f"its {key} differ"
            if key in ("kind", "n_states", "n_actions", "gamma", "horizon", "average"):
                detail = f"its {key} was {saved.get(key)}, and this one's is {value}"
            raise CheckpointError(f"{name} was saved with a different model: {detail}")


def _require_same_answers(
    header: dict[str, Any], arrays: dict[str, Any], model: Model, probe: Probe, name: str
) -> None:
    """Checks that a simulator answers the probe's fixed calls as the saved one did.

    A simulator that does not repeat its own answers is exempt.
    """
    if header["format"] == 1:
        same, numpy = migrations.hashed_answers_match(header, probe, model), None
    else:
        saved, numpy = arrays["simulator.answers"], header["simulator"]["numpy"]
        # Functions such as exp may round differently on another machine.
        close = np.isclose(probe.answers, saved, rtol=[0, 1e-6, 0], atol=0, equal_nan=True)
        same = not header["simulator"]["repeatable"] or close.all()
    if not same:
        cause = "step has changed"
        if numpy != np.__version__:
            cause += (
                f", or NumPy {np.__version__} draws from a distribution differently than the "
                f"version that saved it{f', {numpy},' if numpy else ''} did"
            )
        raise CheckpointError(
            f"{name} was saved with a simulator whose answers to fixed calls differ from this "
            f"one's: {cause}. If the model is the same, load it with check_simulator=False"
        )


def _saved_algorithm(
    header: dict[str, Any], given: Algorithm | None, model: Model, name: str
) -> Algorithm:
    saved = header["algorithm"]
    if given is None:
        rebuilt: Algorithm = rebuild(saved, model.states)
        return rebuilt
    if header["format"] == 1 and (meant := migrations.algorithm_of_format_1(saved, given)):
        return meant
    described = describe(given)
    if json.dumps(described, sort_keys=True) != json.dumps(saved, sort_keys=True):
        old, new = saved.get("settings", {}), described.get("settings", {})
        changed = [f", with {key}={old[key]!s:.80}" for key in old if old[key] != new.get(key)]
        raise CheckpointError(
            f"{name} was saved with a different algorithm or schedule than this "
            f"{type(given).__name__}: {saved.get('type') or saved['custom']}{''.join(changed)}"
        )
    return given


def _require_like(arrays: dict[str, Any], fresh: dict[str, Any]) -> None:
    """Checks saved arrays against the dtypes and shapes of a fresh run's.

    An array that starts empty may have grown, so its shape is not checked.
    """
    for name, like in fresh.items():
        array = arrays[name]
        if array.dtype != like.dtype or (like.size and array.shape != like.shape):
            raise ValueError(
                f"{name} is {array.dtype} {array.shape}, not {like.dtype} {like.shape}"
            )


def snapshot(driver: Driver) -> tuple[dict[str, Any], dict[str, Any]]:
    """A header and arrays that hold all of a run but its model and its algorithm."""
    plan, recorder = driver.plan, driver.recorder
    with driver.lock:
        arrays = {f"state.{name}": array.copy() for name, array in driver.engine.export().items()}
        header = {
            "iterations": driver.engine.done,
            "root": plan.root,
            "replicates": [plan.replicates.start, plan.replicates.stop],
            "limit": driver.setup.streams.limit,
            "replicated": plan.replicated,
            "counts_episodes": driver.engine.counts_episodes,
            "record": recorder.settings() if recorder else None,
        }
        if recorder:
            arrays |= {f"history.{name}": array for name, array in recorder.export().items()}
    return header, arrays


def resume(
    model: Model, algorithm: Algorithm, header: dict[str, Any], arrays: dict[str, Any],
    options: Options,
) -> Driver:  # fmt: skip
    """The inverse of `snapshot`."""
    history, state = archives.under("history.", arrays), archives.under("state.", arrays)
    record = header["record"]
    if isinstance(record, dict):
        record = Record(**record, error=history.pop("exact", None))
    replicates = read_replicates(range(*header["replicates"]))
    plan = Plan(
        model, algorithm, int(header["root"]), replicates, header["replicated"], read_record(record)
    )
    driver = Driver(plan, np.zeros(()), options)
    driver.count_in(bool(header["counts_episodes"]))
    if (limit := header["limit"]) is not None:
        driver.setup.streams.limit = checks.count("limit", limit)
    driver.engine.expect(state)
    fresh = driver.engine.export()
    state = migrations.completed(header, state, fresh)
    _require_like(state, fresh)
    driver.engine.done = checks.count("iterations", header["iterations"])
    driver.engine.restore(state)
    if driver.recorder:
        driver.recorder.restore(history)
    return driver


def save(driver: Driver, path: str | os.PathLike[str]) -> None:
    header, arrays = snapshot(driver)
    header["model"] = describe_model(driver.plan.model)
    header["algorithm"] = describe(driver.plan.algorithm)
    if probe := driver.setup.sampler.probe():
        header["simulator"] = {"repeatable": probe.repeatable, "numpy": np.__version__}
        arrays["simulator.answers"] = probe.answers
    archives.write(path, "Learner", header, arrays)


def load(
    path: str | os.PathLike[str], model: Model, algorithm: Algorithm | None, options: Options,
    check_simulator: bool,
) -> Driver:  # fmt: skip
    # The options are checked first, so that a mistake in them is not blamed on the file.
    kernels.load(options.backend), Team(options.threads)
    holds, header, arrays = migrations.read(path)
    if holds != "Learner":
        raise CheckpointError(f"{path} holds a saved {holds}, not a run; open it with fastql.load")
    try:
        _require_same_model(header, model, str(path))
        if check_simulator and (probe := sampler_for(model).probe()):
            _require_same_answers(header, arrays, model, probe, str(path))
        algorithm = _saved_algorithm(header, algorithm, model, str(path))
        driver = resume(model, algorithm, header, arrays, options)
    except NotStored as error:
        raise CheckpointError(
            f"{path} was saved with a custom {error}, and code is never stored; "
            "pass the same algorithm again, as Learner.load(path, model, algorithm)"
        ) from None
    except (CheckpointError, SimulatorError):
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise CheckpointError(f"{path} is damaged: {error!r}") from error
    if header["format"] == 1:
        migrations.warn_if_inadmissible(path, model, algorithm)
    return driver
