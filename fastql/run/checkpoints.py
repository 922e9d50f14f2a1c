"""Saving a run, and resuming it once its model and algorithm have been recognised."""

import json
import os
import warnings
from typing import Any

import numpy as np

from .. import kernels
from .._util import archives, checks
from .._util.archives import CheckpointError
from .._util.threads import Team
from ..algorithms.algorithm import Algorithm
from ..algorithms.descriptions import NotStored, describe, rebuild
from ..algorithms.variance_reduced import VarianceReducedQ
from ..exact.errors import SolveError
from ..models.model import Model
from ..models.simulator import SimulatorError
from ..sampling.sampler import sampler_for
from ..sampling.simulator_sampler import Probe
from . import checkpoint_files
from .admission import admit
from .driver import Driver, Options, Plan, read_replicates
from .fingerprints import describe_model
from .records import Record, read_record


def _require_same_model(header: dict[str, Any], model: Model, name: str) -> None:
    saved = header["model"]
    for key, value in describe_model(model).items():
        if saved.get(key) != value:
            detail = f"its {key} differ"
            if key in ("kind", "n_states", "n_actions", "gamma", "horizon", "average"):
                detail = f"its {key} was {saved.get(key)}, and this one's is {value}"
            raise CheckpointError(f"{name} was saved with a different model: {detail}")


def _require_same_answers(
    header: dict[str, Any], arrays: dict[str, Any], probe: Probe, name: str
) -> None:
    """A simulator that does not repeat its own answers cannot be held to the saved ones."""
    answers, repeatable, hashed = probe
    if header["format"] == 1:
        same, numpy = not repeatable or hashed == header["model"]["simulated outcomes"], None
    else:
        saved, numpy = arrays["simulator.answers"], header["simulator"]["numpy"]
        # Functions such as exp may round differently on another machine.
        close = np.isclose(answers, saved, rtol=[0, 1e-6, 0], atol=0, equal_nan=True)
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
    # In format 1 the default ran Wainwright's epochs, which must now be asked for.
    if given is None or (given == VarianceReducedQ() and header["format"] == 1):
        rebuilt: Algorithm = rebuild(saved, model.states)
        if given is None or rebuilt == VarianceReducedQ(growth=2):
            return rebuilt
    described = describe(given)
    if "custom" in saved and "settings" not in saved:  # format 1 holds only the name
        described.pop("settings")
    if json.dumps(described, sort_keys=True) != json.dumps(saved, sort_keys=True):
        old, new = saved.get("settings", {}), described.get("settings", {})
        changed = [f", with {key}={old[key]!s:.80}" for key in old if old[key] != new.get(key)]
        raise CheckpointError(
            f"{name} was saved with a different algorithm or schedule than this "
            f"{type(given).__name__}: {saved.get('type') or saved['custom']}{''.join(changed)}"
        )
    return given


def _require_like(arrays: dict[str, Any], fresh: dict[str, Any]) -> None:
    """An array that starts empty may have grown."""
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

    def under(prefix: str) -> dict[str, Any]:
        return {k.removeprefix(prefix): a for k, a in arrays.items() if k.startswith(prefix)}

    history, state = under("history."), under("state.")
    record = header["record"]
    if isinstance(record, dict):
        record = Record(**record, error=history.pop("exact", None))
    replicates = read_replicates(range(*header["replicates"]))
    plan = Plan(
        model, algorithm, int(header["root"]), replicates, header["replicated"], read_record(record)
    )
    driver = Driver(plan, np.zeros(()), options)
    driver.count_in(bool(header.get("counts_episodes")))
    if (limit := header.get("limit")) is not None:
        driver.setup.streams.limit = checks.count("limit", limit)
    fresh = driver.engine.export()
    state = checkpoint_files.completed(header, state, fresh)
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
    # These are tried first, so that a mistake in them is not blamed on the file.
    kernels.load(options.backend), Team(options.threads)
    header, arrays = checkpoint_files.read(path)
    try:
        _require_same_model(header, model, str(path))
        if check_simulator and (probe := sampler_for(model).probe()):
            _require_same_answers(header, arrays, probe, str(path))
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
    if header["format"] == 1:  # such a run may be one that would now be refused
        try:
            admit(model, algorithm, np.zeros(()))
        except (ValueError, SolveError) as error:
            warnings.warn(f"{path} holds a run that will not converge: {error}", stacklevel=3)
    return driver
