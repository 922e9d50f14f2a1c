"""The `@kernel` and `@inline` decorators, and the compilation of a kernel with Numba."""

import contextlib
import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

from .numba_arrays import numba_type
from .primitives import LANES

F = TypeVar("F", bound=Callable[..., Any])

KERNELS: dict[str, Callable[..., Any]] = {}

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


try:
    from .numba_helpers import register_helper
except Exception:  # that module compiles faster, but uses private parts of Numba that may change
    register_helper = register_jitable(forceinline=True, **_OPTIONS)


def inline(function: F) -> F:
    """A helper. It is always inlined, so an argument that is a constant costs no branch."""
    register_helper(function)
    return function


def kernel(function: F) -> F:
    """An entry point: Python calls it, with positional arguments, and it releases the GIL."""
    KERNELS[function.__name__] = function
    return function


@cache
def _sources_digest() -> str:
    digest = hashlib.sha256(repr((numba.config.BOUNDSCHECK, LANES)).encode())
    for file in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


def compile_kernel(name: str) -> Any:
    """The kernel's Numba dispatcher, compiled for the types in its annotations."""
    function = KERNELS[name]
    # Numba names its cache files after the function, and would miss an edit to a helper in another
    # file. So the name includes a digest of all the sources.
    function.__qualname__ = f"{name}_{_sources_digest()}"
    annotations = [kind for key, kind in function.__annotations__.items() if key != "return"]
    signature = tuple(map(numba_type, annotations))
    make = numba.njit(nogil=True, **_OPTIONS)

    # The cache only saves time, so nothing that goes wrong with it may stop a run.
    dispatcher = make(function)
    with contextlib.suppress(Exception):
        dispatcher.enable_caching()
        dispatcher.compile(signature)
    if not dispatcher.overloads:  # a kernel is usable even if writing it to the cache failed
        with contextlib.suppress(Exception):
            dispatcher.recompile()  # this empties a damaged cache, which the next process refills
        dispatcher = make(function)
        dispatcher.compile(signature)
    return dispatcher
