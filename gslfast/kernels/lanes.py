"""Define an explicit SIMD vector type for Numba, 64 bytes wide: 8 float64 lanes or 16 float32 lanes.

LLVM splits it to fit the CPU, so the same code runs on AVX-512, AVX2, NEON and plain SSE2. Vectors take
`+ - * /`, `abs`, and comparisons, mixed with scalars; comparisons give masks, which take `& | ~`. No
operation lets one lane affect another, except `lane_sum`, `lane_max`, `neighbour_sums` and `any_lane`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model
from numba.np.arrayobj import populate_array

VECTOR_BYTES = 64
LANES = VECTOR_BYTES // 8
WIDE_LANES = 16
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
REGISTERS = 32 if "+avx512f" in _FEATURES else 8  # how many vectors fit in the CPU's registers
REGISTER_BYTES = 64 if REGISTERS == 32 else 32


class Vector(types.Type):
    """Describe to Numba a vector of `width` lanes of type `element`. A mask has boolean elements."""

    def __init__(self, element: types.Type, width: int) -> None:
        """Make the Numba type of a vector with `width` lanes of type `element`."""
        self.element, self.width = element, width
        super().__init__(name=f"Vector({element}x{width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """Tell Numba to represent a `Vector` as an LLVM vector."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        """Map a `Vector` type to the LLVM vector of its element type and width."""
        element = manager[vector.element].get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def vector_of(element: types.Float) -> Vector:
    """Return the type of a 64-byte vector of this floating-point type."""
    return Vector(element, 8 * VECTOR_BYTES // element.bitwidth)


def aligned_zeros(shape: int | tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """Return zeros that start on a vector boundary, so that no load straddles two cache lines."""
    count = math.prod(shape) if isinstance(shape, tuple) else shape
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + VECTOR_BYTES, np.uint8)
    start = -raw.__array_interface__["data"][0] % VECTOR_BYTES
    return raw[start : start + size].view(dtype).reshape(shape)


def call_llvm(builder: Any, name: str, *operands: Any) -> Any:
    """Emit a call of an element-wise LLVM intrinsic."""
    vector = operands[0].type
    bits = 64 if isinstance(vector.element, ir.DoubleType) else 32
    signature = ir.FunctionType(vector, [vector] * len(operands))
    full_name = f"llvm.{name}.v{vector.count}f{bits}"
    function = cgutils.get_or_insert_function(builder.module, signature, full_name)
    return builder.call(function, operands)


def _broadcast(context: Any, builder: Any, value: Any, given: types.Type, vector: Vector) -> Any:
    """Emit a vector with the scalar `value`, of type `given`, in every lane. A vector stays as it is."""
    if isinstance(given, Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), None)
    scalar = context.cast(builder, value, given, vector.element)
    in_first_lane = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    zero_indices = ir.Constant(ir.VectorType(ir.IntType(32), vector.width), None)
    return builder.shuffle_vector(in_first_lane, blank, zero_indices)


def _common_vector(*operands: types.Type) -> Vector | None:
    """Return the vector type among these operand types, or None unless there is exactly one."""
    vectors = {operand for operand in operands if isinstance(operand, Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def unary(emit: Callable[..., Any]) -> Any:
    """Make a lane-wise function from `emit(builder, operand)`."""

    @intrinsic
    def operation(_: Any, operand: Any) -> Any:
        """Return the signature and code generator of the lane-wise function, or None for a non-vector."""
        if not isinstance(operand, Vector):
            return None

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            """Emit the LLVM code of the operation on its one operand."""
            return emit(builder, values[0])

        return operand(operand), generate

    return operation


def _binary(emit: Callable[..., Any], gives_mask: bool = False) -> Any:
    """Make a function of two vectors, or of a vector and a scalar, from `emit(builder, left, right)`."""

    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        """Return the signature and code generator for two operands, or None if they share no vector type."""
        vector = _common_vector(left, right)
        if vector is None:
            return None

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            """Emit the LLVM code of the operation, after broadcasting any scalar to a vector."""
            pairs = zip(values, signature.args, strict=True)
            return emit(builder, *(_broadcast(context, builder, *pair, vector) for pair in pairs))

        result = Vector(types.boolean, vector.width) if gives_mask else vector
        return result(left, right), generate

    return operation


def _overload(symbols: tuple[Any, ...], operation: Any, arity: int = 2) -> None:
    """Make these Python operators call the intrinsic `operation` when an operand is a vector."""
    # Lowering the operator directly compiles several times faster than an overload per use.
    for symbol in symbols:

        class Template(AbstractTemplate):
            def generic(self, operands: Any, _: Any) -> Any:
                """Return the operation's signature for these operand types, or None if it has none."""
                typed = operation._defn(self.context, *operands)
                return typed and typed[0]

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            """Emit the LLVM code of the overloaded operator, by the operation's own code generator."""
            _, generate = operation._defn(None, *signature.args)
            return generate(context, builder, signature, values)

        infer_global(symbol)(Template)
        pairs = [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]
        for operands in pairs if arity == 2 else [(Vector,)]:
            lower_builtin(symbol, *operands)(lower)


def _is_product(value: Any) -> bool:
    """Say whether an LLVM value is the result of a floating-point multiplication."""
    return getattr(value, "opname", None) == "fmul"


def _emit_add(builder: Any, left: Any, right: Any) -> Any:
    """Emit a sum, fused with a product that the source writes as one of its operands.

    Left to itself, LLVM would choose what to fuse after unrolling. A kernel compiled for a fixed k would then
    round differently from the same kernel compiled for any k.
    """
    if _is_product(right):
        return call_llvm(builder, "fmuladd", *right.operands, left)
    if _is_product(left):
        return call_llvm(builder, "fmuladd", *left.operands, right)
    return builder.fadd(left, right)


def _emit_subtract(builder: Any, left: Any, right: Any) -> Any:
    """Emit a difference, fused with a product as in `_emit_add`."""
    if _is_product(right):
        first, second = right.operands
        return call_llvm(builder, "fmuladd", builder.fneg(first), second, left)
    if _is_product(left):
        return call_llvm(builder, "fmuladd", *left.operands, builder.fneg(right))
    return builder.fsub(left, right)


def _comparison(symbol: str) -> Any:
    """Make a lane-wise comparison, such as `<`, that gives a mask. It is false where either side is NaN."""
    return _binary(lambda builder, left, right: builder.fcmp_ordered(symbol, left, right), gives_mask=True)


_overload((operator.add, operator.iadd), _binary(_emit_add))
_overload((operator.sub, operator.isub), _binary(_emit_subtract))
_overload((operator.mul, operator.imul), _binary(ir.IRBuilder.fmul))
_overload((operator.truediv, operator.itruediv), _binary(ir.IRBuilder.fdiv))
_overload((operator.and_, operator.iand), _binary(ir.IRBuilder.and_))
_overload((operator.or_, operator.ior), _binary(ir.IRBuilder.or_))
_overload((operator.lt,), _comparison("<"))
_overload((operator.le,), _comparison("<="))
_overload((operator.gt,), _comparison(">"))
_overload((operator.ge,), _comparison(">="))
_overload((operator.eq,), _comparison("=="))
_overload((operator.neg,), unary(ir.IRBuilder.fneg), 1)
_overload((operator.invert,), unary(ir.IRBuilder.not_), 1)
_overload((abs,), unary(lambda builder, operand: call_llvm(builder, "fabs", operand)), 1)

sqrt = unary(lambda builder, operand: call_llvm(builder, "sqrt", operand))
zero_like = unary(lambda builder, operand: ir.Constant(operand.type, None))


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    """Emit the larger of two vectors in each lane."""
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _emit_minimum(builder: Any, left: Any, right: Any) -> Any:
    """Emit the smaller of two vectors in each lane."""
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


# Both give their second operand where either is NaN, as the x86 instructions do.
maximum = _binary(_emit_maximum)
minimum = _binary(_emit_minimum)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane. It is float32 for a float32, and otherwise float64."""
    vector = vector_of(types.float32 if value == types.float32 else types.float64)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        """Emit the LLVM code that copies a scalar to every lane."""
        return _broadcast(context, builder, values[0], value, vector)

    return vector(value), generate


@intrinsic
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Return `chosen` in the lanes where `mask` is true, and `other` in the rest.

    Either may be a scalar. If both are, the result has the float type with as many lanes as the mask.
    """
    element = types.float64 if mask.width == LANES else types.float32
    vector = _common_vector(chosen, other) or vector_of(element)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """Emit the LLVM code that selects by the mask, after broadcasting any scalar to a vector."""
        pairs = zip(values[1:], signature.args[1:], strict=True)
        return builder.select(values[0], *(_broadcast(context, builder, *pair, vector) for pair in pairs))

    return vector(mask, chosen, other), generate


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    """Return one lane of a vector or a mask, as a scalar."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        """Emit the LLVM code that extracts one lane of a vector."""
        return builder.extract_element(*values)

    return vector.element(vector, types.intp), generate


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    """Say whether a mask is true in any lane."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        """Emit the LLVM code that tests whether any lane of a mask is true."""
        bits = ir.IntType(mask.width)
        return builder.icmp_unsigned("!=", builder.bitcast(values[0], bits), bits(0))

    return types.boolean(mask), generate


def _pick_lanes(builder: Any, left: Any, right: Any, lanes: range) -> Any:
    """Emit a vector of these lanes, where those of `right` are numbered after those of `left`."""
    numbers = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(left, right, numbers)


def _reduction(emit: Callable[..., Any]) -> Any:
    """Make a function that combines a vector's lanes by halves, in the same order on every CPU."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        """Emit the LLVM code that combines a vector's halves repeatedly, until one lane is left."""
        vector = values[0]
        while vector.type.count > 1:
            half = vector.type.count // 2
            low = _pick_lanes(builder, vector, vector, range(half))
            high = _pick_lanes(builder, vector, vector, range(half, 2 * half))
            vector = emit(builder, low, high)
        return builder.extract_element(vector, ir.IntType(32)(0))

    @intrinsic
    def operation(_: Any, vector: Any) -> Any:
        """Return the signature and code generator that reduce a vector to one of its element type."""
        return vector.element(vector), generate

    return operation


def _emit_neighbour_sums(builder: Any, left: Any, right: Any) -> Any:
    """Emit one vector with the sums of adjacent pairs of lanes, first of `left` and then of `right`."""
    lanes = 2 * left.type.count
    even = _pick_lanes(builder, left, right, range(0, lanes, 2))
    odd = _pick_lanes(builder, left, right, range(1, lanes, 2))
    return builder.fadd(even, odd)


lane_sum = _reduction(ir.IRBuilder.fadd)
lane_max = _reduction(_emit_maximum)
neighbour_sums = _binary(_emit_neighbour_sums)
"""Add lanes 0 and 1, 2 and 3, and so on, of the first vector and then of the second."""


def _viewer(vector_for: Callable[[types.Float], Vector]) -> Any:
    """Make a function that views the last axis of an array as one vector, of type `vector_for(dtype)`."""

    @intrinsic
    def view(_: Any, array: Any) -> Any:
        """Return the signature and code generator of the view, or None unless the array suits one."""
        if not isinstance(array, types.Array) or array.layout != "C" or array.ndim < 2:
            return None
        view_type = types.Array(vector_for(array.dtype), array.ndim - 1, "C", aligned=False)

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            """Emit the LLVM code that views the array's last axis as one vector, without copying."""
            source = context.make_array(array)(context, builder, values[0])
            shape = cgutils.unpack_tuple(builder, source.shape)[:-1]
            return emit_view(context, builder, view_type, source.data, shape)

        return view_type(array), generate

    return view


vectors = _viewer(vector_of)
"""View a C-contiguous array whose last axis is one vector wide as an array of vectors.

The view takes no negative index. It does not keep the array alive, so take it of an argument.
"""
register_vectors = _viewer(lambda element: Vector(element, 8 * REGISTER_BYTES // element.bitwidth))
"""View an array as `vectors` does, with vectors of `REGISTER_BYTES`, for a loop that needs many at once."""
wide_vectors = _viewer(lambda element: Vector(element, WIDE_LANES))
"""View an array as `vectors` does, with `WIDE_LANES` lanes, so that both precisions share one layout."""


def emit_view(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """Emit a C-contiguous array over memory that it does not own."""
    size = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    strides = [size]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(length, strides[0]))
    view = context.make_array(kind)(context, builder)
    populate_array(view, builder.bitcast(data, view.data.type), shape, strides, size, meminfo=None)
    return view._getvalue()


@intrinsic
def flattened(_: Any, array: Any) -> Any:
    """View a C-contiguous array as one with a single axis."""
    flat_type = types.Array(array.dtype, 1, "C", aligned=False)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        """Emit the LLVM code that views the array's data as one axis, without copying."""
        source = context.make_array(array)(context, builder, values[0])
        return emit_view(context, builder, flat_type, source.data, [source.nitems])

    return flat_type(array), generate


@intrinsic
def registers(_: Any, rows: Any, columns: Any, like: Any) -> Any:
    """Make an uninitialised (rows, columns) array of vectors on the stack, which lasts until the caller ends.

    If its shape is known at compile time, the vectors stay in registers.
    """
    array_type = types.Array(like, 2, "C")

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        """Emit the LLVM code that allocates the array of vectors on the stack."""
        shape = values[:2]
        data = builder.alloca(context.get_data_type(like), size=builder.mul(*shape))
        return emit_view(context, builder, array_type, data, list(shape))

    return array_type(types.intp, types.intp, like), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading an element into the cache. An index beyond the end is harmless."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        """Emit a call of LLVM's prefetch on the address of the element."""
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 2, 1)]  # to read, into the second level, as data
        signature = ir.FunctionType(ir.VoidType(), [each.type for each in (address, *flags)])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [address, *flags])
        return context.get_dummy_value()

    return types.void(array, types.int64), generate
