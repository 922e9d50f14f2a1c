"""The Numba back end: each kernel is compiled, or read from the cache, when first asked for."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Any

import numba

from . import loops
from .compiler import KERNELS, compile_kernel
from .primitives import LANES

if numba.config.DISABLE_JIT:
    raise ImportError("NUMBA_DISABLE_JIT is set")

for _module in pkgutil.walk_packages(loops.__path__, f"{loops.__name__}."):
    import_module(_module.name)

lanes = LANES
dispatcher = cache(compile_kernel)  # the cache also keeps the machine code alive


def __getattr__(name: str) -> Any:
    if name not in KERNELS:
        raise AttributeError(name)
    (compiled,) = dispatcher(name).overloads.values()
    return compiled.entry_point  # the types are fixed, so calls can skip Numba's dispatch
