"""Several vectors as one value, as many as the CPU's registers allow."""

from typing import Any

import numba
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from gslfast.kernels.lanes import Vector, emit_view

_FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
# AVX-512 holds 32 vectors in registers, and AVX2 or NEON only 8. A loop keeps half of them for its sums.
BUNDLE = 4 if "+avx512f" in _FEATURES else 1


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
