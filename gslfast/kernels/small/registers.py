"""Scratch vectors on the stack. Where their number is known at compile time, they stay in registers."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from gslfast.kernels.lanes import emit_view, vector_of


@intrinsic
def registers(_: Any, rows: Any, columns: Any) -> Any:
    """An uninitialised (rows, columns) array of vectors that lasts until the calling function returns."""
    kind = types.Array(vector_of(types.float64), 2, "C")

    def generate(context: Any, builder: Any, _: Any, shape: Any) -> Any:
        data = builder.alloca(context.get_data_type(kind.dtype), size=builder.mul(*shape))
        return emit_view(context, builder, kind, data, list(shape))

    return kind(types.intp, types.intp), generate
