"""Reading and writing a checkpoint, as a plain .npz file. docs/checkpoints.md gives the format."""

import json
import os
import secrets
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = 2


class CheckpointError(ValueError):
    """A checkpoint is damaged, or belongs to another model or algorithm."""


def _migrate(header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Turns the arrays of format 1 into those of today."""
    if "state.place" in arrays:
        node, age, finished = arrays.pop("state.place").T
        episode_return, total_return = arrays.pop("state.earned").T
        arrays["state.node"], arrays["state.age"], arrays["state.finished"] = node, age, finished
        arrays["state.episode_return"], arrays["state.total_return"] = episode_return, total_return
    if "state.keys" in arrays:
        # The rewards so far count as if they had not varied, which later samples outweigh.
        earned, keys = arrays["state.earned"], arrays["state.keys"]
        mean = earned.mean(axis=1) / max(header["iterations"], 1)
        arrays["state.first_rewards"] = mean.ravel()[keys // (header["model"]["n_states"] + 1)]
        arrays["state.moments"], arrays["state.units"] = (
            np.zeros((len(keys), 2)),
            np.zeros_like(mean),
        )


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
