"""The vector operations that kernels are written in, for Numba. csrc/primitives.h is C's copy.

A `Vector` is `LANES` doubles and `Words` is `LANES` 64-bit words. Arithmetic operators work by
lane, with a scalar allowed on the right. Words wrap around and shift in zeros, but compare as
signed. Explicit vectors stay in registers and need no alias checks, so even a loop over three
outcomes runs at full width, on both compilers.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba import config, types
from numba.core.cgutils import get_or_insert_function
from numba.core.typing import signature as signature_of
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .numba_arrays import INT64, Span, address
from .widths import LANES_OF, up_to


def _choose_lanes() -> int:
    """The processor's own lanes, unless FASTQL_VECTORS holds Numba to an older instruction set."""
    has = binding.get_host_cpu_features()
    widest = "avx512" if has.get("avx512dq") else "avx2" if has.get("avx2") else "portable"
    width = up_to(widest)[0]
    if width != widest:
        config.CPU_NAME, config.CPU_FEATURES = "x86-64-v3" if width == "avx2" else "x86-64", ""
    return LANES_OF[width]


LANES = _choose_lanes()
INFINITY = math.inf

Vector: TypeAlias = Any
Words: TypeAlias = Any


class _Lanes(types.Type):
    """The Numba type of `Vector` and of `Words`."""


_VECTOR, _WORDS = _Lanes("Vector"), _Lanes("Words")
_DOUBLES, _INTEGERS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(INT64, LANES)
_HALVES = ir.VectorType(ir.IntType(32), 2 * LANES)
_LOW_HALVES = _INTEGERS([2**32 - 1] * LANES)
_FLOATS, _INTS, _INT32S = Span(types.float64), Span(types.int64), Span(types.int32)
_INT, _FLOAT = types.int64, types.float64


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, _DOUBLES if kind == _VECTOR else _INTEGERS)


def _pack(builder: Any, items: list[Any]) -> Any:
    packed = ir.Constant(ir.VectorType(items[0].type, len(items)), ir.Undefined)
    for lane, item in enumerate(items):
        packed = builder.insert_element(packed, item, INT64(lane))
    return packed


def _define_operator(function: Any, instructions: dict[_Lanes, str]) -> None:
    @type_callable(function)
    def infer(context: Any) -> Any:
        return lambda left, right: left if left in instructions else None

    @lower_builtin(function, _Lanes, types.Any)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (kind, other), (left, right) = signature.args, args
        if other != kind:
            scalar = context.cast(builder, right, other, _FLOAT if kind == _VECTOR else _INT)
            right = _pack(builder, [scalar] * LANES)
        return getattr(builder, instructions[kind])(left, right)


_define_operator(operator.add, {_VECTOR: "fadd", _WORDS: "add"})
_define_operator(operator.sub, {_VECTOR: "fsub", _WORDS: "sub"})
_define_operator(operator.mul, {_VECTOR: "fmul", _WORDS: "mul"})
_define_operator(operator.truediv, {_VECTOR: "fdiv"})
_define_operator(operator.xor, {_WORDS: "xor"})
_define_operator(operator.and_, {_WORDS: "and_"})
_define_operator(operator.or_, {_WORDS: "or_"})
_define_operator(operator.rshift, {_WORDS: "lshr"})
_define_operator(operator.lshift, {_WORDS: "shl"})


def _primitive(signature: Any, emit: Callable[..., Any]) -> Any:
    """A function for kernels to call, which emits `emit(context, builder, *arguments)` in place."""

    def lower(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return emit(context, builder, *args)

    def function(*args: Any) -> Any:
        raise TypeError("primitives exist only inside compiled kernels")

    class Template(ConcreteTemplate):
        key, cases = function, (signature,)

    infer_global(function, types.Function(Template))
    lower_builtin(function, *signature.args)(lower)
    return function


def _pointer(context: Any, builder: Any, span: Any, i: Any) -> Any:
    first = address(context, builder, span, i, LANES)
    return builder.bitcast(first, ir.VectorType(span.type.elements[0].pointee, LANES).as_pointer())


def _load(context: Any, builder: Any, span: Any, i: Any) -> Any:
    return builder.load(_pointer(context, builder, span, i), align=8)


def _store(context: Any, builder: Any, span: Any, i: Any, vector: Any) -> Any:
    builder.store(vector, _pointer(context, builder, span, i), align=8)
    return context.get_dummy_value()


def _store_low_halves(context: Any, builder: Any, span: Any, i: Any, words: Any) -> Any:
    return _store(
        context, builder, span, i, builder.trunc(words, ir.VectorType(ir.IntType(32), LANES))
    )


def _tail(context: Any, builder: Any, span: Any, i: Any) -> Any:
    data, size = builder.extract_value(span, 0), builder.extract_value(span, 1)
    moved = builder.insert_value(span, builder.gep(data, [i]), 0)
    return builder.insert_value(moved, builder.sub(size, i), 1)


def _splat(context: Any, builder: Any, scalar: Any) -> Any:
    return _pack(builder, [scalar] * LANES)


def _look_up(context: Any, builder: Any, span: Any, base: Any, index: Any, i: Any) -> Any:
    places = [address(context, builder, index, builder.add(i, INT64(k))) for k in range(LANES)]
    listed = [builder.add(base, builder.sext(builder.load(place), INT64)) for place in places]
    return _pack(builder, [builder.load(address(context, builder, span, j)) for j in listed])


def _gather(context: Any, builder: Any, span: Any, index: Any, i: Any) -> Any:
    return _look_up(context, builder, span, INT64(0), index, i)


def _pick_lanes(context: Any, builder: Any, vector: Any, words: Any) -> Any:
    """LLVM recognises this pattern as one permutation, which AVX2 has for 32-bit lanes only."""
    source, index = builder.bitcast(vector, _HALVES), _doubled(builder, words, 0)
    index = builder.or_(builder.add(index, index), _HALVES([0, 1] * LANES))
    index = builder.and_(index, _HALVES([2 * LANES - 1] * 2 * LANES))
    places = (builder.extract_element(index, INT64(k)) for k in range(2 * LANES))
    halves = _pack(builder, [builder.extract_element(source, place) for place in places])
    picked = builder.bitcast(halves, _DOUBLES)
    signs = builder.shl(words, _INTEGERS([32] * LANES))
    return _if_below(context, builder, signs, _INTEGERS(None), _DOUBLES(None), picked)


def _if_greater(context: Any, builder: Any, a: Any, b: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), x, y)


def _unpredictable(builder: Any, selection: Any) -> Any:
    selection.set_metadata("unpredictable", builder.module.add_metadata([]))  # discourages a branch
    return selection


def _if_below(context: Any, builder: Any, a: Any, b: Any, x: Any, y: Any) -> Any:
    return _unpredictable(builder, builder.select(builder.icmp_signed("<", a, b), x, y))


def _if_high_below(context: Any, builder: Any, a: Any, b: Any, x: Any, y: Any) -> Any:
    """AVX-512 selects by a mask of whole lanes. The others compare 32 bits more quickly."""
    if LANES == 8:
        return _if_below(context, builder, builder.or_(a, _LOW_HALVES), b, x, y)
    below = builder.icmp_signed("<", builder.bitcast(a, _HALVES), builder.bitcast(b, _HALVES))
    signs = builder.bitcast(builder.sext(below, _HALVES), _INTEGERS)
    return _if_below(context, builder, signs, _INTEGERS(None), x, y)


def _half_if_below(context: Any, builder: Any, *words: Any) -> Any:
    halves = (builder.bitcast(x, _HALVES) for x in words)
    return builder.bitcast(_if_below(context, builder, *halves), _INTEGERS)


def _doubled(builder: Any, words: Any, half: int) -> Any:
    """Half 0 or half 1 of each word, in the place of both, as 32-bit lanes."""
    halves = builder.bitcast(words, _HALVES)
    order = _HALVES([k // 2 * 2 + half for k in range(2 * LANES)])
    return builder.shuffle_vector(halves, halves, order)


def _if_equal(context: Any, builder: Any, a: Any, b: Any, x: Any, y: Any) -> Any:
    """Without AVX-512, LLVM would branch to choose a double, so its bits are chosen instead."""
    if LANES < 8:
        x, y = (_hidden(context, builder, builder.bitcast(z, INT64)) for z in (x, y))
    chosen = _unpredictable(builder, builder.select(builder.icmp_signed("==", a, b), x, y))
    return builder.bitcast(chosen, ir.DoubleType())


def _scalar_if_greater(context: Any, builder: Any, a: Any, b: Any, x: Any, y: Any) -> Any:
    return _unpredictable(builder, _if_greater(context, builder, a, b, x, y))


def _low_product(context: Any, builder: Any, a: Any, b: Any) -> Any:
    return builder.mul(builder.and_(a, _LOW_HALVES), builder.and_(b, _LOW_HALVES))


def _sum(context: Any, builder: Any, words: Any) -> Any:
    signature = ir.FunctionType(INT64, [_INTEGERS])
    name = f"llvm.vector.reduce.add.v{LANES}i64"
    return builder.call(get_or_insert_function(builder.module, signature, name), [words])


def _rarely(context: Any, builder: Any, condition: Any) -> Any:
    bit = ir.IntType(1)
    hint = get_or_insert_function(
        builder.module, ir.FunctionType(bit, [bit, bit]), "llvm.expect.i1"
    )
    return builder.call(hint, [condition, bit(0)])


def _hidden(context: Any, builder: Any, number: Any) -> Any:
    return builder.asm(ir.FunctionType(INT64, [INT64]), "", "=r,0", [number], False)


# The number itself, hidden from the optimiser. A loop that counts with it is not unrolled, which on
# a loop of two or three turns would cost more to set up than it saves.
hidden = _primitive(_INT(_INT), _hidden)

# The condition itself, with a hint that moves the code it guards out of the hot path.
rarely = _primitive(types.boolean(types.boolean), _rarely)

# array[i:]. It spares a loop the register that would hold i.
floats_from = _primitive(_FLOATS(_FLOATS, _INT), _tail)
ints_from = _primitive(_INTS(_INTS, _INT), _tail)
int32s_from = _primitive(_INT32S(_INT32S, _INT), _tail)

load = _primitive(_VECTOR(_FLOATS, _INT), _load)
load_words = _primitive(_WORDS(_INTS, _INT), _load)
store = _primitive(types.none(_FLOATS, _INT, _VECTOR), _store)
store_words = _primitive(types.none(_INTS, _INT, _WORDS), _store)
store_int32 = _primitive(types.none(_INT32S, _INT, _WORDS), _store_low_halves)
splat = _primitive(_VECTOR(_FLOAT), _splat)
splat_word = _primitive(_WORDS(_INT), _splat)
lane_numbers = _primitive(signature_of(_WORDS), lambda c, b: _INTEGERS(list(range(LANES))))
sum_words = _primitive(_INT(_WORDS), _sum)
low_product = _primitive(_WORDS(_WORDS, _WORDS), _low_product)  # of the unsigned low halves

# Each word's low or high 32 bits, in both of its halves.
low_halves = _primitive(_WORDS(_WORDS), lambda c, b, x: b.bitcast(_doubled(b, x, 0), _INTEGERS))
high_halves = _primitive(_WORDS(_WORDS), lambda c, b, x: b.bitcast(_doubled(b, x, 1), _INTEGERS))

# array[base + index[i + lane]]
look_up = _primitive(_VECTOR(_FLOATS, _INT, _INT32S, _INT), _look_up)

# array[index[i + lane]]
gather = _primitive(_VECTOR(_FLOATS, _INTS, _INT), _gather)
gather_words = _primitive(_WORDS(_INTS, _INTS, _INT), _gather)
gather_int32 = _primitive(
    _WORDS(_INT32S, _INTS, _INT), lambda c, b, *args: b.zext(_gather(c, b, *args), _INTEGERS)
)

# vector[index] in each lane, where the index is a word's low 32 bits; 0 if that is negative
pick_lanes = _primitive(_VECTOR(_VECTOR, _WORDS), _pick_lanes)

# Selections without a branch: each takes (a, b, x, y), and gives x if a > b, a < b or a == b, as
# its name says, and else y. `if_below` compares the high halves of words, and `half_if_below`
# treats each half as a lane. `maximum(x, y)` is y where x is NaN.
if_greater = _primitive(_VECTOR(_VECTOR, _VECTOR, _VECTOR, _VECTOR), _if_greater)
if_below = _primitive(_VECTOR(_WORDS, _WORDS, _VECTOR, _VECTOR), _if_high_below)
half_if_below = _primitive(_WORDS(_WORDS, _WORDS, _WORDS, _WORDS), _half_if_below)
int_if_below = _primitive(_INT(_INT, _INT, _INT, _INT), _if_below)
float_if_equal = _primitive(_FLOAT(_INT, _INT, _FLOAT, _FLOAT), _if_equal)
float_if_greater = _primitive(_FLOAT(_FLOAT, _FLOAT, _FLOAT, _FLOAT), _scalar_if_greater)
int_if_greater = _primitive(_INT(_FLOAT, _FLOAT, _INT, _INT), _scalar_if_greater)
maximum = _primitive(_VECTOR(_VECTOR, _VECTOR), lambda c, b, x, y: _if_greater(c, b, x, y, x, y))

# The same bits under another type, and conversions that keep the value.
bits_of = _primitive(_WORDS(_VECTOR), lambda c, b, x: b.bitcast(x, _INTEGERS))
from_bits = _primitive(_VECTOR(_WORDS), lambda c, b, x: b.bitcast(x, _DOUBLES))
float_bits = _primitive(_INT(_FLOAT), lambda c, b, x: b.bitcast(x, INT64))
unsigned_word = _primitive(types.uint64(_INT), lambda c, b, x: x)
signed_word = _primitive(_INT(types.uint64), lambda c, b, x: x)
as_int = _primitive(_INT(_FLOAT), lambda c, b, x: b.fptosi(x, INT64))
as_float = _primitive(_FLOAT(_INT), lambda c, b, x: b.sitofp(x, ir.DoubleType()))


def _function(name: str) -> Any:
    return _primitive(
        _FLOAT(_FLOAT), lambda c, b, x: b.call(b.module.declare_intrinsic(name, [x.type]), [x])
    )


# The last two come from the C library, whose last bits vary, so no seeded result may use them.
square_root = _function("llvm.sqrt")
exponential = _function("llvm.exp")
logarithm = _function("llvm.log")


@intrinsic
def length(_: Any, array: Any) -> Any:
    """The number of items in a span or in an ordinary Numba array.

    Helpers meet ordinary arrays when they are compiled into a loop around a user's function.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(array, Span):
            return builder.extract_value(args[0], 1)
        return context.make_array(array)(context, builder, args[0]).nitems

    return _INT(array), emit


@intrinsic
def prefetch(_: Any, span: Span, i: Any) -> Any:
    """A hint that never faults, so `i` may lie past the end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        int32, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        item = builder.bitcast(builder.gep(builder.extract_value(args[0], 0), [args[1]]), pointer)
        kind = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        hint = get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [item, int32(0), int32(3), int32(1)])

    return types.none(span, _INT), emit
