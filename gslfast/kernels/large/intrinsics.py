"""What the sweep needs of LLVM beyond `lanes`."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from gslfast.kernels.jit import subroutine
from gslfast.kernels.lanes import VECTOR_BYTES, Vector


def inlined(function: Callable[..., Any]) -> Any:
    """A subroutine that is never a call, which would pass its vectors through memory."""
    compiled = subroutine(function)
    compiled.targetoptions["forceinline"] = True
    return compiled


@intrinsic
def quads(_: Any, array: Any) -> Any:
    """View a C-contiguous array of vectors as one of quads, with a last axis a quarter as long.

    A quad is four vectors as one value. Their instructions alternate, which hides the latency of `exp`.
    """
    view_type = array.copy(dtype=Vector(array.dtype.element, 4 * array.dtype.width))

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        view = context.make_array(view_type)(context, builder)
        *shape, last = cgutils.unpack_tuple(builder, source.shape)
        populate_array(
            view,
            data=builder.bitcast(source.data, view.data.type),
            shape=[*shape, builder.udiv(last, last.type(4))],
            strides=[*cgutils.unpack_tuple(builder, source.strides)[:-1], last.type(4 * VECTOR_BYTES)],
            itemsize=4 * VECTOR_BYTES,
            meminfo=None,
        )
        return view._getvalue()

    return view_type(array), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading an element into the cache. An index beyond the end is harmless."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 2, 1)]  # to read, into the second level, as data
        signature = ir.FunctionType(ir.VoidType(), [each.type for each in (address, *flags)])
        builder.call(
            cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0"), [address, *flags]
        )
        return context.get_dummy_value()

    return types.void(array, types.int64), generate
