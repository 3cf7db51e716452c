"""Products of thin matrices, in blocks that fill the CPU's registers.

BLAS spends most of such a product on packing it. These are written as LLVM instructions, which also
compile many times faster than the same loops in Python. All arrays are C-contiguous, of one float type.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gslfast.kernels.lanes import REGISTER_BYTES, call_llvm

LEFT_BLOCK, RIGHT_BLOCK = 4, 3  # twelve sums and their operands take the 16 registers of AVX2
COLUMN_BLOCK = 48  # a multiple of RIGHT_BLOCK registers, for any CPU and precision
_STRETCH_BYTES = 2048  # of each row at a time, in dot products, so that they stay in the first cache


class _Matrix:
    """Emits reads and writes of a two-dimensional array."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.builder, self.data = builder, array.data
        self.rows, self.columns = cgutils.unpack_tuple(builder, array.shape)
        self.size = kind.dtype.bitwidth // 8
        self.register = ir.VectorType(context.get_value_type(kind.dtype), REGISTER_BYTES // self.size)

    def address(self, row: Any, column: Any) -> Any:
        return self.builder.gep(self.data, [self.builder.add(self.builder.mul(row, self.columns), column)])

    def load(self, row: Any, column: Any) -> Any:
        return self.builder.load(self._register_at(row, column), align=self.size)

    def store(self, row: Any, column: Any, value: Any) -> None:
        self.builder.store(value, self._register_at(row, column), align=self.size)

    def broadcast(self, row: Any, column: Any) -> Any:
        blank, index = self.register(None), ir.IntType(32)
        first = self.builder.insert_element(blank, self.builder.load(self.address(row, column)), index(0))
        return self.builder.shuffle_vector(first, blank, ir.VectorType(index, self.register.count)(None))

    def add_lanes(self, row: Any, column: Any, value: Any) -> None:
        builder, index, address = self.builder, ir.IntType(32), self.address(row, column)
        while half := value.type.count // 2:
            picks = (ir.VectorType(index, half)(list(range(at, at + half))) for at in (0, half))
            value = builder.fadd(*(builder.shuffle_vector(value, value, pick) for pick in picks))
        builder.store(builder.fadd(builder.load(address), builder.extract_element(value, index(0))), address)

    def _register_at(self, row: Any, column: Any) -> Any:
        return self.builder.bitcast(self.address(row, column), self.register.as_pointer())


def _emit_blocks(
    builder: Any, ends: tuple[Any, Any], stride: int, depth: tuple[Any, Any, int], *access: Callable[..., Any]
) -> None:
    """finish(i, j, start(i, j) + Σ left(i, t) · right(j, t)), with j in steps of `stride`, t in `depth`."""
    start, left, right, finish, *meanwhile = access
    integer = ends[0].type
    with (
        cgutils.for_range_slice(builder, integer(0), ends[1], integer(RIGHT_BLOCK * stride)) as (first_j, _),
        cgutils.for_range_slice(builder, integer(0), ends[0], integer(LEFT_BLOCK)) as (first_i, _),
    ):
        rows = [builder.add(first_i, integer(at)) for at in range(LEFT_BLOCK)]
        columns = [builder.add(first_j, integer(at * stride)) for at in range(RIGHT_BLOCK)]
        sums = {(i, j): cgutils.alloca_once_value(builder, start(i, j)) for i, j in product(rows, columns)}
        with cgutils.for_range_slice(builder, depth[0], depth[1], integer(depth[2])) as (t, _):
            for task in meanwhile:
                task()
            factors = [right(j, t) for j in columns]
            for i in rows:
                own = left(i, t)
                for j, factor in zip(columns, factors, strict=True):
                    total = call_llvm(builder, "fmuladd", own, factor, builder.load(sums[i, j]))
                    builder.store(total, sums[i, j])
        for (i, j), total in sums.items():
            finish(i, j, builder.load(total))


def _matrices(context: Any, builder: Any, signature: Any, values: Any) -> list[_Matrix]:
    return [_Matrix(context, builder, *each) for each in zip(signature.args[:3], values[:3], strict=True)]


def _product(add: bool) -> Any:
    @intrinsic
    def operation(_: Any, out: Any, left: Any, right: Any, soon: Any, begin: Any, end: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            out, left, right = _matrices(context, builder, signature, values)
            integer, data = out.rows.type, context.make_array(soon)(context, builder, values[3]).data
            work = builder.mul(builder.mul(out.rows, out.columns), left.columns)
            steps = builder.udiv(work, integer(LEFT_BLOCK * RIGHT_BLOCK * out.register.count))
            fetch = _prefetcher(builder, builder.gep(data, values[4:5]), builder.gep(data, values[5:]), steps)
            start = out.load if add else lambda *_: out.register(None)
            access = start, left.broadcast, lambda j, t: right.load(t, j), out.store, fetch
            _emit_blocks(
                builder, (out.rows, out.columns), out.register.count, (integer(0), left.columns, 1), *access
            )
            return context.get_dummy_value()

        return types.void(out, left, right, soon, types.uint64, types.uint64), generate

    return operation


def _prefetcher(builder: Any, begin: Any, end: Any, steps: Any) -> Callable[[], None]:
    """What emits one of `steps` requests that bring the memory between two addresses into the cache."""
    integer = steps.type
    size = builder.sub(builder.ptrtoint(end, integer), builder.ptrtoint(begin, integer))
    stride = builder.add(builder.udiv(size, builder.add(steps, integer(1))), integer(1))
    cursor = cgutils.alloca_once_value(builder, builder.bitcast(begin, cgutils.voidptr_t))
    flags = [cgutils.int32_t(flag) for flag in (0, 2, 1)]  # to read, into the second level, as data
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")

    def fetch() -> None:
        builder.call(function, [address := builder.load(cursor), *flags])
        builder.store(builder.gep(address, [stride]), cursor)

    return fetch


multiply, add_product = _product(add=False), _product(add=True)
"""out = left @ right, or out += that. The sides of `out` are multiples of LEFT_BLOCK and COLUMN_BLOCK.

Meanwhile soon[begin:end] is fetched from memory, which would otherwise be idle.
"""


@intrinsic
def add_dots(_: Any, out: Any, left: Any, right: Any) -> Any:
    """out += left @ right.T. The sides of `out` are multiples of LEFT_BLOCK and RIGHT_BLOCK."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        out, left, right = _matrices(context, builder, signature, values)
        integer, length = left.columns.type, left.columns
        stretch = integer(_STRETCH_BYTES // out.size)
        with cgutils.for_range_slice(builder, integer(0), length, stretch) as (begin, _):
            end = builder.add(begin, stretch)
            depth = (
                begin,
                builder.select(builder.icmp_signed("<", end, length), end, length),
                out.register.count,
            )
            access = lambda *_: out.register(None), left.load, right.load, out.add_lanes
            _emit_blocks(builder, (out.rows, out.columns), 1, depth, *access)
        return context.get_dummy_value()

    return types.void(out, left, right), generate
