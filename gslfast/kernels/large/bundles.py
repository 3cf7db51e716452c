"""Several vectors as one value, as many as the CPU's registers allow."""

from typing import Any

from numba.core import cgutils
from numba.extending import intrinsic

from gslfast.kernels.lanes import REGISTERS, Vector, emit_view

BUNDLE = REGISTERS // 8  # a loop keeps four bundles of sums, in half of the registers


@intrinsic
def bundles(_: Any, array: Any) -> Any:
    """View a C-contiguous array of vectors as one of bundles, with a last axis that much shorter.

    The instructions of a bundle's vectors alternate, which hides the latency of `exp`.
    """
    view_type = array.copy(dtype=Vector(array.dtype.element, BUNDLE * array.dtype.width))

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        *shape, last = cgutils.unpack_tuple(builder, source.shape)
        shape.append(builder.udiv(last, last.type(BUNDLE)))
        return emit_view(context, builder, view_type, source.data, shape)

    return view_type(array), generate
