"""Recognising the user's code, so that nothing that was made from it outlives a change in it."""

import dis
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

_AS_COMPILED: WeakKeyDictionary[Any, list[str]] = WeakKeyDictionary()  # by @njit function


def globals_read(code: CodeType, names: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    """The global values that code names, each with the module that it is read from, or None."""
    value = None
    for each in dis.get_instructions(code):
        if each.opname == "LOAD_GLOBAL":
            yield None, (value := names.get(each.argval))
        elif each.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, ModuleType):
            module, value = value, getattr(value, each.argval, None)
            yield module, value
        elif each.opname != "EXTENDED_ARG":
            value = None
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from globals_read(inner, names)


def _compiled_traits(function: Any) -> list[str]:
    """Numba keeps the values that globals had when it compiled a function."""
    if not function.signatures or function not in _AS_COMPILED:
        _AS_COMPILED[function] = list(_traits(function.py_func, {id(function): function}))
    elif _AS_COMPILED[function] != list(_traits(function.py_func, {id(function): function})):
        raise ValueError(
            f"a global value that the @njit function {function.__name__} reads has changed since "
            "Numba compiled it with the old one; define that function again"
        )
    return _AS_COMPILED[function]


def _traits(thing: Any, seen: dict[int, Any]) -> Iterator[str]:
    """Text that changes when the user's code does, or a constant or a function that it reads.

    Line numbers and comments do not show in it. Installed packages are not looked into.
    """
    parts: Any = ()
    if thing is None or isinstance(thing, int | float | str | bytes | np.generic):
        yield repr(thing)
    elif isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
        yield f"{thing.shape} {hashlib.sha256(thing.tobytes()).hexdigest()}"
    elif isinstance(thing, set | frozenset):  # whose order differs among processes
        yield from sorted(" ".join(_traits(item, {})) for item in thing)
    elif id(thing) in seen:
        return
    elif hasattr(thing, "py_func") and hasattr(thing, "signatures"):
        yield from _compiled_traits(thing)
    elif isinstance(thing, list | tuple | np.ndarray):
        parts = thing
    elif isinstance(thing, Mapping):
        parts = thing.items()
    elif isinstance(thing, CodeType):
        parts = thing.co_code, thing.co_names, thing.co_consts
    elif isinstance(thing, partial):
        parts = thing.func, thing.args, thing.keywords
    elif hasattr(thing, "__func__"):
        parts = thing.__func__, getattr(thing, "__self__", None)
    elif isinstance(thing, FunctionType):
        yield thing.__qualname__
        if "site-packages" not in thing.__code__.co_filename and not _is_ours(thing):
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            read = [value for _, value in globals_read(thing.__code__, thing.__globals__)]
            parts = thing.__code__, thing.__defaults__, thing.__kwdefaults__, cells, read
    elif isinstance(thing, type):
        own = (kind for kind in thing.__mro__ if not _is_ours(kind))
        parts = [x for kind in own for name, x in vars(kind).items() if name[:2] != "__"]
        parts.append(vars(thing).get("__call__"))
    elif is_dataclass(thing) or hasattr(thing, "advance") or callable(thing):
        parts = type(thing), getattr(thing, "__name__", None), getattr(thing, "__dict__", None)
    seen[id(thing)] = thing  # which keeps it alive, so that its id is not used again
    for part in parts:
        yield from _traits(part, seen)


def _is_ours(code: Any) -> bool:
    return (code.__module__ or "").startswith("fastql.")


def fingerprint(*things: Any) -> str:
    """A hash of values and code; see `_traits`."""
    return hashlib.sha256("\0".join(_traits(things, {})).encode()).hexdigest()
