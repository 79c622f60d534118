"""Short vectors for kernels: a numba type whose values stay in the processor's vector registers.

The compiler vectorises a plain loop, but it will not hold a tile of sums in registers across one, and
that is where a matrix product gets its speed. `Lanes` are LLVM's portable vectors, so the same source
becomes AVX-512, AVX2, SSE2 or NEON. They work with the usual operators, `min`, `max`, `abs`, `math.exp`
and `math.tanh`; a plain number beside them goes to every lane. They exist only inside kernels.

`load` and `store` check bounds only under NUMBA_BOUNDSCHECK=1. Buffers come from `padded_zeros`, with sizes
from `round_up`.
"""

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model, type_callable
from numpy.typing import NDArray

from pwlnn.numerics.compiled import source_stamp
from pwlnn.numerics.inner_code import CALLED, INLINED

source_stamp(__name__)

# numba keys its cache on these same features, so cached kernels always match the widths.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
NARROW, WIDE = (8, 32) if "+avx512f" in _FEATURES else (4, 8)
"""Lanes in a vector: twelve narrow ones, or four wide ones, fit in the registers beside their operands."""

_CACHE_LINE = 64

# Neither may allocate or return an array.
inlined = register_jitable(**INLINED)
"""Marks a step that becomes part of each kernel that calls it, so that its vectors stay in registers."""
subroutine = register_jitable(**CALLED)
"""Marks a function that only kernels call. It compiles sooner than a kernel, as Python needs no way in."""


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def padded_zeros(*shape: int, dtype: type = np.float64) -> NDArray:
    """Zeros of 8 bytes each that start on a cache line: a vector that straddles two loads at half speed."""
    size = math.prod(shape)
    memory: NDArray = np.zeros(size + _CACHE_LINE // 8, dtype)
    skip = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % _CACHE_LINE // 8
    return memory[skip : skip + size].reshape(shape)


class Lanes(types.Type):
    """`count` values of float64, int64 or boolean."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order))


def _spread(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    """`value`, of the type `kind`, as a vector like `lanes`."""
    if isinstance(kind, Lanes):  # As in Python, truths count as 0 and 1.
        return value if kind == lanes else builder.uitofp(value, context.get_value_type(lanes))
    blank = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, kind, lanes.dtype), cgutils.int32_t(0))
    return _shuffle(builder, first, blank, [0] * lanes.count)


def _address(context: Any, builder: Any, signature: Any, values: Any, lanes: Lanes, used: bool = True) -> Any:
    """The address of array[row, column], which are the first three arguments."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    index = [context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2)]
    if used and config.BOUNDSCHECK:
        last = builder.add(index[1], index[1].type(lanes.count - 1))
        for place, size in zip((index[0], last), cgutils.unpack_tuple(builder, array.shape), strict=True):
            cgutils.do_boundscheck(context, builder, place, size)
    element = cgutils.get_item_pointer(context, builder, signature.args[0], array, index, wraparound=False)
    return builder.bitcast(element, context.get_value_type(lanes).as_pointer())


def _loader(count: int) -> Any:
    def load(_: Any, array: Any, row: Any, column: Any) -> Any:
        lanes = Lanes(array.dtype, count)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(_address(context, builder, signature, values, lanes), align=8)

        return lanes(array, row, column), emit

    return intrinsic(load)


def _filler(count: int) -> Any:
    def fill(_: Any, value: Any) -> Any:
        lanes = Lanes(types.float64 if isinstance(value, types.Float) else types.int64, count)
        return lanes(value), lambda context, builder, _, v: _spread(context, builder, v[0], value, lanes)

    return intrinsic(fill)


load, load_wide, load_half, load_four = _loader(NARROW), _loader(WIDE), _loader(WIDE // 2), _loader(4)
"""load(array, row, column): the lanes that start at that element of a C-ordered 2-D array."""
fill, fill_wide = _filler(NARROW), _filler(WIDE)
"""fill(number): that number in every lane."""
load_eight, fill_eight = _loader(8), _filler(8)
"""The same with eight lanes on any processor, for work that comes in small batches."""


def _store(_: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, signature, values, lanes), align=8)

    return types.none(array, row, column, lanes), emit


def _prefetch(_: Any, array: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first = _address(context, builder, signature, values, Lanes(array.dtype, WIDE), used=False)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in range(0, 8 * WIDE, _CACHE_LINE):
            line = cgutils.pointer_add(builder, first, offset, cgutils.voidptr_t)
            builder.call(fetch, [line, *map(cgutils.int32_t, (0, 2, 1))])  # to read, into L2, as data

    return types.none(array, row, column), emit


def _where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    lanes = next((kind for kind in (yes, no) if isinstance(kind, Lanes)), Lanes(types.float64, mask.count))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(
            values[0], *(_spread(context, builder, values[i], signature.args[i], lanes) for i in (1, 2))
        )

    return lanes(mask, yes, no), emit


def _fold(builder: Any, vector: Any, count: int) -> Any:
    """Add the halves of `vector` until `count` lanes are left."""
    while (half := vector.type.count // 2) >= count:
        vector = builder.fadd(
            *(_shuffle(builder, vector, vector, list(range(i, i + half))) for i in (0, half))
        )
    return vector


def _weave(builder: Any, a: Any, b: Any, run: int) -> Any:
    """Add neighbouring runs of lanes in each of `a` and `b`, and let the two take turns in the result."""
    count = a.type.count
    order = [i + count - run if i & run else i for i in range(count)]
    return builder.fadd(_shuffle(builder, a, b, order), _shuffle(builder, a, b, [i + run for i in order]))


def _total(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(_fold(builder, values[0], 1), cgutils.int32_t(0))

    return types.float64(lanes), emit


def _totals(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = (_weave(builder, values[i], values[i + 1], 1) for i in (0, 2))
        return _fold(builder, _weave(builder, next(pairs), next(pairs), 2), 4)

    return Lanes(types.float64, 4)(a, b, c, d), emit


def _lane_bits(_: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), emit


def _zeros_like(_: Any, lanes: Any) -> Any:
    return lanes(lanes), lambda context, builder, _, values: _constant(values[0], 0.0)


def _lowest_bit(_: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, _, values: builder.cttz(values[0], cgutils.true_bit)


store: Any = intrinsic(_store)
"""store(array, row, column, lanes)."""
prefetch: Any = intrinsic(_prefetch)
"""prefetch(array, row, column): start to bring a wide vector's worth into the cache. Any place is safe."""
where: Any = intrinsic(_where)
"""where(mask, yes, no), lane by lane."""
total: Any = intrinsic(_total)
"""total(lanes): their sum."""
totals: Any = intrinsic(_totals)
"""totals(a, b, c, d): four lanes that hold the sum of each."""
lane_bits: Any = intrinsic(_lane_bits)
"""lane_bits(mask): an integer with bit i set where lane i is true."""
zeros_like: Any = intrinsic(_zeros_like)
"""zeros_like(lanes): as many zeros."""
lowest_bit: Any = intrinsic(_lowest_bit)
"""lowest_bit(integer): the place of its lowest set bit. It must have one."""


def _binary(emit: Callable[..., Any], *functions: Any, compares: bool = False) -> None:
    """Teach numba `functions` of two vectors, or of a vector and a number, as `emit(builder, a, b)`."""

    def vector_among(*kinds: Any) -> Any:
        lanes = next((kind for kind in kinds if isinstance(kind, Lanes)), None)
        return Lanes(types.float64, lanes.count) if lanes and types.float64 in kinds else lanes

    def typer(a: Any, b: Any) -> Any:
        lanes = vector_among(a, b)
        return Lanes(types.boolean, lanes.count) if lanes is not None and compares else lanes

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = vector_among(*signature.args)
        return emit(
            builder, *(_spread(context, builder, values[i], signature.args[i], lanes) for i in (0, 1))
        )

    for function in functions:
        type_callable(function)(lambda _: typer)
        for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
            lower_builtin(function, *kinds)(lower)


def _unary(emit: Callable[..., Any], function: Any) -> None:
    type_callable(function)(lambda _: lambda a: a if isinstance(a, Lanes) else None)
    lower_builtin(function, Lanes)(lambda context, builder, _, values: emit(builder, values[0]))


def _constant(like: Any, value: float) -> Any:
    return ir.Constant(like.type, [value] * like.type.count)


# Products may fuse with sums. Nothing is reordered: `_exp` depends on the order of its rounding.
_FUSE = ("contract",)


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=_FUSE)


def _subtract(builder: Any, a: Any, b: Any) -> Any:
    return builder.fsub(a, b, flags=_FUSE)


def _multiply(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b, flags=_FUSE)


def _least(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", b, a), b, a)  # A NaN in `a` comes through.


def _most(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", b, a), b, a)


def _magnitude(builder: Any, a: Any) -> Any:
    name, kind = f"llvm.fabs.v{a.type.count}f64", ir.FunctionType(a.type, [a.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [a])


def _exp(builder: Any, x: Any) -> Any:
    """2^n e^r, with n = round(x / ln 2) and a Taylor series for |r| <= 0.35.

    x is held to +-150, so that no product of a few results overflows or turns subnormal, which is slow.
    """
    x = _least(builder, _most(builder, x, _constant(x, -150.0)), _constant(x, 150.0))
    shift = _constant(x, 1.5 * 2.0**52 + 1023)  # Adding it rounds, and leaves n + 1023 in the low bits.
    shifted = _add(builder, _multiply(builder, x, _constant(x, 1 / math.log(2))), shift)
    n = _subtract(builder, shifted, shift)
    for part in (0.6931471803691238, 1.9082149292705877e-10):  # ln 2, split so that n x the first is exact
        x = _subtract(builder, x, _multiply(builder, n, _constant(x, part)))
    # Estrin's scheme joins the terms in pairs, so that a free run does not wait for twelve steps in a row.
    parts = [_constant(x, 1 / math.factorial(power)) for power in range(13)]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        parts = [_add(builder, _multiply(builder, b, x), a) for a, b in pairs] + parts[-1:] * (len(parts) % 2)
        x = _multiply(builder, x, x)
    bits = builder.bitcast(shifted, ir.VectorType(ir.IntType(64), x.type.count))
    return _multiply(builder, parts[0], builder.bitcast(builder.shl(bits, _constant(bits, 52)), x.type))


def _tanh(builder: Any, x: Any) -> Any:
    one = _constant(x, 1.0)
    below = _add(builder, one, _exp(builder, _add(builder, x, x)))
    return _subtract(builder, one, builder.fdiv(_constant(x, 2.0), below, flags=_FUSE))


_binary(_add, operator.add, operator.iadd)
_binary(_subtract, operator.sub, operator.isub)
_binary(_multiply, operator.mul, operator.imul)
_binary(lambda builder, a, b: builder.fdiv(a, b, flags=_FUSE), operator.truediv)
_binary(_least, min)
_binary(_most, max)
_binary(lambda builder, a, b: builder.and_(a, b), operator.and_)
_binary(lambda builder, a, b: builder.or_(a, b), operator.or_)
_binary(lambda builder, a, b: builder.xor(a, b), operator.xor)
_binary(lambda builder, a, b: builder.fcmp_ordered("<", a, b), operator.lt, compares=True)
_binary(lambda builder, a, b: builder.fcmp_ordered(">", a, b), operator.gt, compares=True)
_binary(lambda builder, a, b: builder.icmp_signed("!=", a, b), operator.ne, compares=True)
_unary(lambda builder, a: builder.fneg(a), operator.neg)
_unary(_magnitude, abs)
_unary(_exp, math.exp)
_unary(_tanh, math.tanh)
