"""Saved files: a plain .npz with a JSON header. tests/fixtures/README.md has the formats."""

import hashlib
import json
import os
import secrets
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

Where: TypeAlias = str | os.PathLike[str]
# The present format of each thing that is saved. A header that names none is a learner's.
FORMATS = {"Learner": 4, "MDP": 1, "Solution": 2, "Result": 3, "QTable": 3, "Fit": 1, "Shard": 1}


class CheckpointError(ValueError):
    """A saved file is damaged, or belongs to another model or algorithm."""


def write(path: Where, holds: str, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Saves atomically: if the process dies, the path holds the old file or the whole new one."""
    final = Path(path).resolve()
    if not final.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: the folder {final.parent} does not exist")
    partial = final.with_name(f".{final.name}.{secrets.token_hex(4)}.partial")
    text = json.dumps(
        {"holds": holds, "format": FORMATS[holds], "arrays": sorted(arrays), **header}
    )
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


@contextmanager
def blaming(path: Where) -> Iterator[None]:
    """Turns errors in reading a file into a `CheckpointError` that names it.

    It catches broadly, since zipfile, NumPy, json and the checks each raise several types.
    """
    try:
        yield
    except (MemoryError, CheckpointError):
        raise
    except Exception as error:
        raise CheckpointError(f"{path} is damaged or was not saved by fastql: {error!r}") from error


def read(path: Where) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """What the file holds, its header and its arrays."""
    with (
        open(path, "rb") as file,
        blaming(path),
        np.lib.npyio.NpzFile(file, allow_pickle=False) as stored,
    ):
        # A member's checksum is tested only on reading to its end, which NumPy may not do.
        if zipfile.ZipFile(file).testzip() is not None:
            raise ValueError("a checksum does not match")
        header = json.loads(stored["header"].tobytes())
        holds = header.get("holds", "Learner")
        if header["format"] not in range(1, FORMATS.get(holds, 0) + 1):
            raise CheckpointError(
                f"{path} holds a {holds} in format {header['format']}, and this fastql reads up to "
                f"{FORMATS.get(holds, 0)}; upgrade fastql"
            )
        return holds, header, {name: stored[name] for name in header["arrays"]}


def under(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {k.removeprefix(prefix): a for k, a in arrays.items() if k.startswith(prefix)}


def digest(*arrays: Any) -> str:
    found = hashlib.sha256()
    for array in arrays:
        found.update(np.ascontiguousarray(array + 0).data)  # adding 0 turns -0.0 into 0.0
    return found.hexdigest()
