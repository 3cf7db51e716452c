"""Two operations on vectors that only these kernels need."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gslfast.kernels.lanes import call_llvm, unary, vectors

log = unary(lambda builder, operand: call_llvm(builder, "log", operand))


@intrinsic
def all_vectors(_: Any, arrays: Any) -> Any:
    """`vectors` of every array in a named tuple."""
    parts = [vectors._defn(None, array) for array in arrays]
    views = types.BaseTuple.from_types([typed.return_type for typed, _ in parts], arrays.instance_class)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        members = zip(parts, cgutils.unpack_tuple(builder, values[0]), strict=True)
        made = [make(context, builder, typed, [member]) for (typed, make), member in members]
        return context.make_tuple(builder, views, made)

    return views(arrays), generate
