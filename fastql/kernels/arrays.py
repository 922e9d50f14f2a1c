"""The array types that kernels take: C-contiguous, and read as flat whatever their shape."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Int32s = NDArray[np.int32]
Flags = NDArray[np.bool_]

MAX_LANES = 8

NO_FLOATS: Floats = np.empty(0)
NO_INTS: Ints = np.empty(0, np.int64)
NO_INT32S: Int32s = np.empty(0, np.int32)
NO_FLAGS: Flags = np.empty(0, np.bool_)


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = 1
    for extent in shape:
        size *= extent
    block = np.zeros(size + 7)
    skip = -block.__array_interface__["data"][0] % 64 // 8
    return block[skip : skip + size].reshape(shape)


def whole_vectors(n: int) -> int:
    """n, rounded up to what a kernel that writes whole vectors needs on any back end."""
    return -(-n // MAX_LANES) * MAX_LANES
