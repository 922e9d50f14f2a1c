"""Saving and loading a learner, as a plain .npz file. docs/checkpoints.md gives the format."""

import json
import os
import secrets
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from .algorithms.base import Algorithm
from .algorithms.variance_reduced import VarianceReducedQ
from .fingerprints import BUILT_IN, describe, describe_model, digest, probe
from .models.base import Model
from .models.simulator import Simulator

FORMAT = 2


class CheckpointError(ValueError):
    """A checkpoint is damaged, or belongs to another model or algorithm."""


def identify(model: Model, algorithm: Algorithm) -> tuple[dict[str, Any], dict[str, Any]]:
    """The entries of the header, and the arrays, by which both are recognised again."""
    header = {"model": describe_model(model), "algorithm": describe(algorithm)}
    if not isinstance(model, Simulator):
        return header, {}
    answers, repeatable = probe(model)
    header["simulator"] = {"repeatable": repeatable, "numpy": np.__version__}
    return header, {"simulator.answers": answers}


def require_same_model(header: dict[str, Any], model: Model, name: str) -> None:
    saved = header["model"]
    for key, value in describe_model(model).items():
        if saved.get(key) != value:
            detail = f"its {key} differ"
            if key in ("kind", "n_states", "n_actions", "gamma", "horizon"):
                detail = f"its {key} was {saved.get(key)}, and this one's is {value}"
            raise CheckpointError(f"{name} was saved with a different model: {detail}")


def require_same_answers(
    header: dict[str, Any], arrays: dict[str, Any], model: Simulator, name: str
) -> None:
    """A simulator that does not repeat its own answers cannot be held to the saved ones."""
    answers, repeatable = probe(model)
    if header["format"] == 1:
        hashed = digest((answers.T if model.vectorized else answers).astype(np.float32))
        same, numpy = not repeatable or hashed == header["model"]["simulated outcomes"], None
    else:
        saved, numpy = arrays["simulator.answers"], header["simulator"]["numpy"]
        # Functions such as exp may round differently on another machine.
        slack = np.array([0, 1e-6, 0]) * abs(saved)
        same = not header["simulator"]["repeatable"] or (abs(answers - saved) <= slack).all()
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


def _rebuild(described: Any, name: str) -> Any:
    if not isinstance(described, dict):
        return described
    if "custom" in described:
        raise CheckpointError(
            f"{name} was saved with a custom {described['custom']}, and code is never stored; "
            "pass the same algorithm again, as Learner.load(path, model, algorithm)"
        )
    settings = {key: _rebuild(value, name) for key, value in described["settings"].items()}
    return BUILT_IN[described["type"]](**settings)


def saved_algorithm(header: dict[str, Any], given: Algorithm | None, name: str) -> Algorithm:
    saved = header["algorithm"]
    # In format 1 the default ran Wainwright's epochs, which must now be asked for.
    if given is None or (given == VarianceReducedQ() and header["format"] == 1):
        rebuilt: Algorithm = _rebuild(saved, name)
        if given is None or rebuilt == VarianceReducedQ(growth=2):
            return rebuilt
    described = describe(given)
    if "custom" in saved and "settings" not in saved:  # format 1 holds only the name
        described.pop("settings")
    if json.dumps(described, sort_keys=True) != json.dumps(saved, sort_keys=True):
        raise CheckpointError(
            f"{name} was saved with a different algorithm or schedule than {given!r}: "
            f"{saved.get('type') or saved['custom']}, with {saved.get('settings')!s:.300}"
        )
    return given


def _migrate(header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Adds the state that format 1 lacks."""
    model = header["model"]
    if "state.keys" in arrays and model["gamma"] == 1 and model["horizon"] is None:
        # The rewards so far count as if they had not varied, which later samples outweigh.
        arrays["state.norm"] = abs(arrays["state.earned"]) / max(header["iterations"], 1) ** 0.5


def write(path: str | os.PathLike[str], header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """The path holds the old file or the whole new one, whenever the process dies."""
    final = Path(path).resolve()
    if not final.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: the folder {final.parent} does not exist")
    partial = final.with_name(f".{final.name}.{secrets.token_hex(4)}.partial")
    text = json.dumps({"format": FORMAT, "arrays": sorted(arrays), **header})
    try:
        with partial.open("xb") as file:
            np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        if final.exists():
            partial.chmod(final.stat().st_mode)
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                # NumPy can stop short of a member's end, where its checksum is tested.
                if zipfile.ZipFile(file).testzip() is not None:
                    raise ValueError("a checksum does not match")
                header = json.loads(stored["header"].tobytes())
                known = header["format"] in (1, FORMAT)
                arrays = {name: stored[name] for name in header["arrays"]} if known else {}
                if header["format"] == 1:
                    _migrate(header, arrays)
        except MemoryError:
            raise
        except Exception as error:  # zipfile, NumPy and json each fail in several ways
            raise CheckpointError(
                f"{path} is damaged or is not a fastql checkpoint: {error!r}"
            ) from error
    if not known:
        raise CheckpointError(
            f"{path} has format {header['format']}, and this fastql reads up to {FORMAT}; "
            "upgrade fastql"
        )
    return header, arrays


def require_like(arrays: dict[str, Any], fresh: dict[str, Any]) -> None:
    """An array that starts empty may have grown."""
    for name, like in fresh.items():
        array = arrays[name]
        if array.dtype != like.dtype or (like.size and array.shape != like.shape):
            raise ValueError(
                f"{name} is {array.dtype} {array.shape}, not {like.dtype} {like.shape}"
            )
