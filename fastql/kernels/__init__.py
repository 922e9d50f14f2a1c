"""The hot loops, and the choice between their two back ends, Numba and Cython.

`loops/` holds each loop once. Numba compiles it on first use; Cython compiled it at install time.
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from .widths import LIMIT, up_to

BACKENDS = ("auto", "numba", "cython")
REMEDIES = {"numba": "install numba", "cython": "reinstall fastql with GCC or Clang on PATH"}


class BackendError(ImportError):
    """The back end that was asked for cannot be used here."""


class Kernels:
    """One back end: every `@kernel` of `loops/` is an attribute."""

    def __init__(self, name: str, module: Any) -> None:
        self.name = name
        self.lanes: int = module.lanes
        self._module = module

    def serving(self, *kernels: str) -> "Kernels":
        """Loads or compiles these kernels, and returns the back end that has them.

        Ask for kernels that share a layout together, as back ends may differ in their lanes.
        """
        for kernel in kernels:
            if kernel in vars(self):
                continue
            try:
                setattr(self, kernel, getattr(self._module, kernel))
            except Exception as error:
                raise BackendError(
                    f"the {self.name} back end cannot compile {kernel} ({error!r}); "
                    'leave backend as "auto"'
                ) from error
        return self

    def __getattr__(self, kernel: str) -> Any:
        if kernel.startswith("_"):
            raise AttributeError(kernel)
        found = vars(self.serving(kernel))[kernel]
        setattr(self, kernel, found)
        return found


class Automatic(Kernels):
    """Numba until a kernel fails to compile, and Cython from then on. Both give the same bits."""

    def __init__(self, first: Kernels) -> None:
        self._use(first)

    def _use(self, kernels: Kernels) -> None:
        self._current, self.name, self.lanes = kernels, kernels.name, kernels.lanes

    def serving(self, *kernels: str) -> Kernels:
        try:
            return self._current.serving(*kernels)
        except BackendError:
            if not isinstance(spare := _attempt("cython"), Kernels):
                raise
        self._use(spare)
        return spare.serving(*kernels)


def usable_widths() -> list[str]:
    """The vector widths that were built and that may be used here, widest first."""
    widest = import_module(f"{__name__}._scalar").widest
    return [width for width in up_to(widest) if find_spec(f"{__name__}._{width}")]


def compiled_for(width: str) -> Kernels:
    """The Cython back end. Kernels that use no vectors are in one module, shared by all widths."""
    scalar, vector = (vars(import_module(f"{__name__}._{part}")) for part in ("scalar", width))
    return Kernels("cython", SimpleNamespace(**scalar | vector))


@cache
def _attempt(name: str) -> Kernels | Exception:
    try:
        if name == "numba":
            return Kernels(name, import_module(f"{__name__}.numba_backend"))
        return compiled_for(usable_widths()[0])
    except Exception as error:  # a Numba too old for this NumPy or Python fails in many ways
        return error


def _first_of(*names: str) -> Kernels:
    reasons = []
    for name in names:
        found = _attempt(name)
        if isinstance(found, Kernels):
            return found
        reasons.append(f"the {name} back end is unavailable ({found!r}): {REMEDIES[name]}")
    raise BackendError("; ".join(reasons))


_automatic = cache(Automatic)


def load(backend: str) -> Kernels:
    """The named back end. "auto" is Numba, with Cython as the fallback if Numba fails."""
    if backend not in BACKENDS:
        raise ValueError(f"backend is {backend!r}; choose one of {', '.join(map(repr, BACKENDS))}")
    return _automatic(_first_of("numba", "cython")) if backend == "auto" else _first_of(backend)


def nearest() -> Kernels:
    """The back end that starts soonest, for work that has no `backend` argument."""
    return _first_of("cython", "numba")


def for_solving(backend: str) -> Kernels:
    """The back end for exact sweeps. Both run them equally fast, so "auto" is `nearest()`."""
    return nearest() if backend == "auto" else load(backend)


if LIMIT != "avx512":  # Numba fixes its instruction set at the first @njit, which may be the user's
    _attempt("numba")
