"""Compiling an `Agent` with Numba.

Numba takes microseconds to unpack a generator or a tuple of arrays, and counts references to each
array at every call. So each `Mind` is laid out once in a row of bytes, with arrays that own no
memory, and compiled code is given the address of those rows. Python keeps the originals alive.
"""

from functools import lru_cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.errors import NumbaError
from numba.extending import intrinsic

from .._util.user_code import fingerprint
from ..kernels.numba_backend import dispatcher
from ..sampling.protocols import Steering
from .agent_steps import Mind, Step, steering

STEP = numba.typeof(Step(0, 0, 0.0, 0, 0.0, False, False, 0))


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        parts = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [_borrowed(context, builder, *x) for x in parts])
    if isinstance(kind, types.Array | types.NumPyRandomGeneratorType):
        struct = cgutils.create_struct_proxy(kind)(context, builder, value=value)
        struct.meminfo = cgutils.get_null_value(struct.meminfo.type)
        return struct._getvalue()
    return value


@intrinsic
def _lay_out(_: Any, mind: Any, address: Any) -> Any:
    """Writes a mind there unless the address is 0, and returns its size."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        value = _borrowed(context, builder, mind, arguments[0])
        with builder.if_then(cgutils.is_not_null(builder, arguments[1])):
            builder.store(value, builder.inttoptr(arguments[1], value.type.as_pointer()))
        return context.get_constant(types.int64, context.get_abi_sizeof(value.type))

    return types.int64(mind, types.int64), build


@numba.njit
def _write(mind: Any, address: int) -> Any:
    return _lay_out(mind, address)


def _reader(kind: Any) -> Any:
    @intrinsic
    def mind_of(_: Any, address: Any, r: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            first = builder.inttoptr(arguments[0], context.get_value_type(kind).as_pointer())
            return builder.load(builder.gep(first, [arguments[1]]))

        return kind(types.int64, types.int64), build

    return mind_of


def _method(agent: type, name: str, boundscheck: bool, *arguments: Any) -> Any:
    function = getattr(agent, name)
    options = {"boundscheck": boundscheck, "error_model": "numpy", "forceinline": True}
    try:
        return numba.njit(arguments, **options)(getattr(function, "py_func", function))
    except NumbaError as error:
        raise TypeError(
            f"Numba cannot compile {agent.__name__}.{name}: {error}\n"
            "An agent's `self` has only the fields that are numbers or arrays, and the arrays from "
            '`start`. Its helpers need @njit. backend="cython" runs it as plain Python.'
        ) from None


@lru_cache(64)
def _compiled(agent: type, boundscheck: bool, kind: Any, _: str) -> Steering:
    """The last argument changes with any global that the methods read, which Numba freezes."""
    own, q, rng = kind.types[:3]
    act = _method(agent, "act", boundscheck, own, q, types.int64, rng)
    update = _method(agent, "update", boundscheck, own, q, STEP, rng)
    if not isinstance(
        returned := act.nopython_signatures[0].return_type, types.Number | types.Boolean
    ):
        raise TypeError(f"{agent.__name__}.act must always return an action, and gives {returned}")
    # Only the user's methods allocate, so the code around them need count no references.
    jit = numba.njit(nogil=True, error_model="numpy", forceinline=True, _nrt=False)
    return steering(act, update, _reader(kind), dispatcher, jit)


def compile_agent(agent: Any, minds: list[Mind]) -> tuple[Steering, Any]:
    """Its steps, and the rows that hold these minds."""
    kind = numba.typeof(minds[0])
    own: Any = type(agent)
    steps = _compiled(own, agent.boundscheck, kind, fingerprint(own.act, own.update))
    write = _write.compile((kind, types.int64))
    rows = np.empty((len(minds), write(minds[0], 0)), np.uint8)
    for mind, row in zip(minds, rows, strict=True):
        write(mind, row.ctypes.data)
    return steps, rows


def without_dispatch(function: Any, address: int) -> Any:
    """A function of (walk, *arguments), for calling at every step with arguments of fixed types."""
    entry = None

    def call(walk: Any, *arguments: Any) -> Any:
        nonlocal entry
        entry = entry or function.compile(tuple(map(numba.typeof, ((walk, address), *arguments))))
        return entry((walk, address), *arguments)

    return call
