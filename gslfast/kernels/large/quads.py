"""Four vectors as one value."""

from typing import Any

from numba.core import cgutils
from numba.extending import intrinsic

from gslfast.kernels.lanes import Vector, emit_view


@intrinsic
def quads(_: Any, array: Any) -> Any:
    """View a C-contiguous array of vectors as one of quads, with a last axis a quarter as long.

    A quad is four vectors as one value. Their instructions alternate, which hides the latency of `exp`.
    """
    view_type = array.copy(dtype=Vector(array.dtype.element, 4 * array.dtype.width))

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        *shape, last = cgutils.unpack_tuple(builder, source.shape)
        return emit_view(context, builder, view_type, source.data, [*shape, builder.udiv(last, last.type(4))])

    return view_type(array), generate
