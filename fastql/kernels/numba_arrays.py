"""How Numba sees a kernel's array: a pointer and a size, as Cython does.

Unlike Numba's own arrays, a span has no reference count and no wrap-around of negative indices,
and one compiled kernel serves read-only and writable arrays of any shape.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, overload, register_model, unbox

INT64 = ir.IntType(64)


class Span(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Span({dtype})")


PLAIN_TYPES = {
    "int": types.int64,
    "float": types.float64,
    "bool": types.boolean,
    "Floats": Span(types.float64),
    "Ints": Span(types.int64),
    "Int32s": Span(types.int32),
    "Flags": Span(types.uint8),
}


@register_model(Span)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, span: Span) -> None:
        members = [("data", types.CPointer(span.dtype)), ("size", types.int64)]
        super().__init__(manager, span, members)


@unbox(Span)
def _borrow(span: Span, array: Any, c: Any) -> Any:
    """The caller's reference keeps the memory alive for the length of the call."""
    builder, view = c.builder, c.pyapi.alloca_buffer()
    signature = ir.FunctionType(cgutils.int32_t, [array.type, view.type, cgutils.int32_t])
    get_buffer = cgutils.get_or_insert_function(builder.module, signature, "PyObject_GetBuffer")
    failed = builder.call(get_buffer, [array, view, cgutils.int32_t(0)])
    made = cgutils.create_struct_proxy(span)(c.context, builder)
    with builder.if_then(cgutils.is_null(builder, failed)):
        fields = builder.bitcast(view, INT64.as_pointer())  # Py_buffer: buf, obj, len, itemsize
        data, size, itemsize = (builder.load(builder.gep(fields, [INT64(i)])) for i in (0, 2, 3))
        expected = INT64(span.dtype.bitwidth // 8)
        made.data = builder.inttoptr(data, made.data.type)
        made.size = builder.sdiv(size, expected)
        c.pyapi.release_buffer(view)
        with builder.if_then(builder.icmp_signed("!=", itemsize, expected)):
            message = "a kernel was given an array of the wrong type"
            c.pyapi.err_set_string("PyExc_TypeError", message)
    return NativeValue(made._getvalue(), is_error=c.pyapi.c_api_error())


def address(context: Any, builder: Any, span: Any, index: Any, items: int = 1) -> Any:
    """A pointer to `items` items from `index` on, checked if NUMBA_BOUNDSCHECK is set."""
    if context.enable_boundscheck:
        limit = builder.sub(builder.extract_value(span, 1), INT64(items - 1))
        cgutils.do_boundscheck(context, builder, index, limit)
    return builder.gep(builder.extract_value(span, 0), [index], inbounds=True)


@intrinsic
def _get(_: Any, span: Span, index: Any) -> Any:
    wide = span.dtype if span.dtype == types.float64 else types.int64

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        item = builder.load(address(context, builder, *args))
        return context.cast(builder, item, span.dtype, wide)

    return wide(span, types.int64), emit


@intrinsic
def _set(_: Any, span: Span, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        item = context.cast(builder, args[2], value, span.dtype)
        builder.store(item, address(context, builder, *args[:2]))

    return types.none(span, types.int64, value), emit


@overload(operator.getitem, jit_options={"forceinline": True})
def _getitem(span, index):  # type: ignore[no-untyped-def]
    return (lambda span, index: _get(span, index)) if isinstance(span, Span) else None


@overload(operator.setitem, jit_options={"forceinline": True})
def _setitem(span, index, value):  # type: ignore[no-untyped-def]
    return (lambda span, index, value: _set(span, index, value)) if isinstance(span, Span) else None
