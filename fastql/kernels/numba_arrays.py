"""Numba types for kernels' arguments, which behave like their counterparts in Cython.

An array is a span: a pointer and a size. Unlike Numba's own arrays, it has no reference count and
no wrap-around of negative indices, and one compiled kernel serves read-only and writable arrays of
any shape. A record or a pinned struct is a pointer, from which a field is read when it is needed.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    overload,
    register_model,
    typeof_impl,
    unbox,
)

from . import structs, trajectory_structs
from .arrays import Pinned, Record, field_kinds

INT64 = ir.IntType(64)
STRUCTS = vars(structs) | vars(trajectory_structs)


class Span(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.size = dtype, 16
        self.itemsize = dtype.size if isinstance(dtype, Fields) else dtype.bitwidth // 8
        super().__init__(f"Span({dtype})")


class Fields(types.Type):
    """A record, whose fields may be assigned, or a pinned struct, whose fields never change."""

    def __init__(self, name: str) -> None:
        self.fields: dict[str, tuple[Any, int]] = {}  # each one's type and offset
        self.is_record, self.size = issubclass(STRUCTS[name], Record), 0
        for field, annotation in field_kinds(STRUCTS[name]).items():
            kind = numba_type(annotation, pinned=True)
            self.fields[field] = kind, self.size
            self.size += getattr(kind, "size", 8)
        if self.is_record:
            self.size = STRUCTS[name].dtype().itemsize
        super().__init__(f"Fields({name})")


PLAIN_TYPES = {
    "int": types.int64,
    "float": types.float64,
    "bool": types.boolean,
    "Floats": Span(types.float64),
    "Ints": Span(types.int64),
    "Int32s": Span(types.int32),
    "Flags": Span(types.uint8),
}


def numba_type(annotation: str, pinned: bool = False) -> Any:
    if annotation in PLAIN_TYPES:
        return PLAIN_TYPES[annotation]
    if annotation.startswith("Many["):
        return Span(Fields(annotation[5:-1]))
    if pinned or not hasattr(structs, annotation):
        return Fields(annotation)
    kinds = field_kinds(STRUCTS[annotation]).values()
    return types.NamedTuple([*map(numba_type, kinds)], STRUCTS[annotation])


register_model(Fields)(models.OpaqueModel)


@register_model(Span)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, span: Span) -> None:
        item = types.uint8 if isinstance(span.dtype, Fields) else span.dtype
        super().__init__(manager, span, [("data", types.CPointer(item)), ("size", types.int64)])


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
        expected = INT64(span.itemsize)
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

    def emit_record(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address(context, builder, *args)  # called only for its bounds check
        offset = builder.mul(args[1], INT64(span.itemsize))
        return builder.gep(builder.extract_value(args[0], 0), [offset], inbounds=True)

    if isinstance(span.dtype, Fields):
        return span.dtype(span, types.int64), emit_record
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


@typeof_impl.register(Pinned)
def _type_of(pinned: Pinned, _: Any) -> Fields:
    return Fields(type(pinned.struct).__name__)


@unbox(Fields)
def _contents(kind: Fields, pinned: Any, c: Any) -> Any:
    """The caller's reference keeps the memory alive for the length of the call."""
    return NativeValue(c.pyapi.bytes_as_string(pinned), is_error=c.pyapi.c_api_error())


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Fields

    def generic_resolve(self, kind: Fields, name: str) -> Any:
        return kind.fields[name][0] if name in kind.fields else None


def _field(context: Any, builder: Any, kind: Fields, pointer: Any, name: str) -> Any:
    field, offset = kind.fields[name]
    place = builder.gep(pointer, [INT64(offset)], inbounds=True)
    if isinstance(field, Fields):
        return place
    return builder.bitcast(place, ir.PointerType(context.get_value_type(field)))


@lower_getattr_generic(Fields)
def _read(context: Any, builder: Any, kind: Fields, pointer: Any, name: str) -> Any:
    place = _field(context, builder, kind, pointer, name)
    if isinstance(kind.fields[name][0], Fields):
        return place
    value = builder.load(place)
    if not kind.is_record:  # no store can change it, so it may stay in a register
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@lower_setattr_generic(Fields)
def _write(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    kind, given = signature.args
    value = context.cast(builder, args[1], given, kind.fields[name][0])
    builder.store(value, _field(context, builder, kind, args[0], name))
