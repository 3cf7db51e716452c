"""Scratch vectors on the stack. Where their number is known at compile time, they stay in registers."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from gslfast.kernels.lanes import emit_view


@intrinsic
def registers(_: Any, rows: Any, columns: Any, like: Any) -> Any:
    """An uninitialised (rows, columns) array of such vectors, which lasts until the caller returns."""
    kind = types.Array(like, 2, "C")

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        shape = values[:2]
        data = builder.alloca(context.get_data_type(kind.dtype), size=builder.mul(*shape))
        return emit_view(context, builder, kind, data, list(shape))

    return kind(types.intp, types.intp, like), generate
