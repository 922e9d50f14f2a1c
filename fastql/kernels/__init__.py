"""The hot loops, and the choice of the compiler that serves them.

`source/` holds each loop once. Numba compiles it on first use; Cython compiled it at install time.
"""

from functools import cache
from importlib import import_module
from typing import Any

BACKENDS = ("auto", "numba", "cython")


class BackendError(ImportError):
    """The back end that was asked for cannot be used here."""


class Kernels:
    """One back end: every `@kernel` of `source/` is an attribute."""

    def __init__(self, name: str, module: Any) -> None:
        self.name = name
        self.lanes: int = module.lanes
        self._module = module

    def __getattr__(self, kernel: str) -> Any:
        if kernel.startswith("_"):
            raise AttributeError(kernel)
        found = getattr(self._module, kernel)
        setattr(self, kernel, found)
        return found


@cache
def _attempt(name: str) -> Kernels | Exception:
    try:
        if name == "numba":
            return Kernels(name, import_module(f"{__name__}.numba_backend"))
        widest = import_module(f"{__name__}._portable").widest
        return Kernels(name, import_module(f"{__name__}._{widest}"))
    except Exception as error:  # a Numba that lags NumPy or Python fails in many ways
        return error


def _first_of(*names: str) -> Kernels:
    reasons = []
    for name in names:
        found = _attempt(name)
        if isinstance(found, Kernels):
            return found
        remedy = (
            "install numba" if name == "numba" else "reinstall fastql with GCC or Clang on PATH"
        )
        reasons.append(f"the {name} back end is unavailable ({found!r}): {remedy}")
    raise BackendError("; ".join(reasons))


def load(backend: str) -> Kernels:
    """The named back end; "auto" is Numba if it imports, and else Cython."""
    if backend not in BACKENDS:
        raise ValueError(f"backend is {backend!r}; choose one of {', '.join(map(repr, BACKENDS))}")
    return _first_of("numba", "cython") if backend == "auto" else _first_of(backend)


def nearest() -> Kernels:
    """The back end that starts soonest, for work that has no `backend` argument."""
    return _first_of("cython", "numba")
