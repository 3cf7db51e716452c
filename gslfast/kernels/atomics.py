"""Provide atomic operations on elements of int64 arrays, by which threads share work inside a kernel."""

from typing import Any

from numba import types
from numba.extending import intrinsic


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit the address of the element that an intrinsic's first two arguments, array and index, select."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(data, [values[1]])


@intrinsic
def atomic_read(_: Any, array: Any, index: Any) -> Any:
    """Read an element, and see all that other threads wrote before they changed it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """Emit the LLVM code of a sequentially consistent atomic load of the element."""
        return builder.load_atomic(_address(context, builder, signature, values), "seq_cst", 8)

    return types.int64(array, types.intp), generate


@intrinsic
def atomic_add(_: Any, array: Any, index: Any, amount: Any) -> Any:
    """Add to an element, and return its earlier value."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """Emit the LLVM code of an atomic addition, which gives the element's earlier value."""
        return builder.atomic_rmw("add", _address(context, builder, signature, values), values[2], "seq_cst")

    return types.int64(array, types.intp, types.int64), generate


@intrinsic
def compare_and_swap(_: Any, array: Any, index: Any, expected: Any, new: Any) -> Any:
    """Set an element to `new` if it still has the expected value, and return whether it had."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """Emit the LLVM code of an atomic compare-and-swap, which gives whether it succeeded."""
        outcome = builder.cmpxchg(_address(context, builder, signature, values), *values[2:], "seq_cst")
        return builder.extract_value(outcome, 1)

    return types.boolean(array, types.intp, types.int64, types.int64), generate


sleep_microseconds = types.ExternalFunction("usleep", types.int32(types.uint32))
yield_core = types.ExternalFunction("sched_yield", types.int32())
