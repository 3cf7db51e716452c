"""Scratch vectors on the stack. Where their number is known at compile time, they stay in registers."""

from typing import Any

from numba import types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from gslfast.kernels.lanes import VECTOR_BYTES, vector_of


@intrinsic
def registers(_: Any, rows: Any, columns: Any) -> Any:
    """An uninitialised (rows, columns) array of vectors that lasts until the calling function returns."""
    kind = types.Array(vector_of(types.float64), 2, "C")

    def generate(context: Any, builder: Any, _: Any, shape: Any) -> Any:
        array, item = (
            context.make_array(kind)(context, builder),
            context.get_constant(types.intp, VECTOR_BYTES),
        )
        data = builder.alloca(context.get_data_type(kind.dtype), size=builder.mul(*shape))
        populate_array(array, data, list(shape), [builder.mul(shape[1], item), item], item, meminfo=None)
        return array._getvalue()

    return kind(types.intp, types.intp), generate
