"""How Numba sees a pinned struct: as a pointer, from which a field is read when it is needed."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

from . import trajectory_structs
from .numba_arrays import INT64, PLAIN_TYPES
from .pinning import Pinned, field_kinds


class PinnedType(types.Type):
    def __init__(self, struct: str) -> None:
        self.fields: dict[str, tuple[Any, int]] = {}  # each one's type and offset
        self.size = 0
        for name, kind in field_kinds(getattr(trajectory_structs, struct)).items():
            field = PLAIN_TYPES[kind] if kind in PLAIN_TYPES else PinnedType(kind)
            self.fields[name] = field, self.size
            self.size += 8 if kind in ("int", "float") else getattr(field, "size", 16)
        super().__init__(f"Pinned({struct})")


register_model(PinnedType)(models.OpaqueModel)


@typeof_impl.register(Pinned)
def _type_of(pinned: Pinned, _: Any) -> PinnedType:
    return PinnedType(type(pinned.struct).__name__)


@unbox(PinnedType)
def _contents(kind: PinnedType, pinned: Any, c: Any) -> Any:
    """The caller's reference keeps the memory alive for the length of the call."""
    return NativeValue(c.pyapi.bytes_as_string(pinned), is_error=c.pyapi.c_api_error())


@infer_getattr
class _Fields(AttributeTemplate):
    key = PinnedType

    def generic_resolve(self, kind: PinnedType, name: str) -> Any:
        return kind.fields[name][0] if name in kind.fields else None


@lower_getattr_generic(PinnedType)
def _read(context: Any, builder: Any, kind: PinnedType, pointer: Any, name: str) -> Any:
    field, offset = kind.fields[name]
    place = builder.gep(pointer, [INT64(offset)], inbounds=True)
    if isinstance(field, PinnedType):
        return place
    value = builder.load(builder.bitcast(place, ir.PointerType(context.get_value_type(field))))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))  # no store can change it
    return value
