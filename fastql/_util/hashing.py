"""Hashes of arrays, as checkpoints store them."""

import hashlib
from typing import Any

import numpy as np


def digest(*arrays: Any) -> str:
    found = hashlib.sha256()
    for array in arrays:
        found.update(np.ascontiguousarray(array + 0).data)  # adding 0 turns -0.0 into 0.0
    return found.hexdigest()
