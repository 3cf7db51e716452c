"""What a softmax needs on vectors. Its powers are at most 1, which saves a third of a general `exp`."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from gslfast.kernels.lanes import call_llvm, unary


def _emit_exp2(builder: Any, x: Any) -> Any:
    bits, mantissa_bits, degree = (64, 52, 10) if isinstance(x.type.element, ir.DoubleType) else (32, 23, 5)
    integers, count = ir.VectorType(ir.IntType(bits), x.type.count), x.type.count
    # Adding this rounds to an integer, and leaves that integer in the low bits.
    shifter = x.type([1.5 * 2.0**mantissa_bits] * count)
    shifted = builder.fadd(x, shifter)
    rest = builder.fsub(x, builder.fsub(shifted, shifter))
    nearest = np.polynomial.Chebyshev.interpolate(np.exp2, degree, [-0.5, 0.5])
    *lower, power = (x.type([float(each)] * count) for each in nearest.convert(kind=np.polynomial.Polynomial))
    for coefficient in reversed(lower):
        power = call_llvm(builder, "fmuladd", power, rest, coefficient)
    exponent = builder.shl(builder.bitcast(shifted, integers), integers([mantissa_bits] * count))
    return builder.bitcast(builder.add(builder.bitcast(power, integers), exponent), x.type)


exp2 = unary(_emit_exp2)
"""2^x, for x from LEAST_EXPONENT to 0."""
LEAST_EXPONENT = {
    np.float32: -100.0,
    np.float64: -1020.0,
}  # far enough from subnormal numbers, which are slow


@intrinsic
def lane_max(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        top, index = values[0], ir.IntType(32)
        while half := top.type.count // 2:
            picks = (ir.VectorType(index, half)(list(range(at, at + half))) for at in (0, half))
            low, high = (builder.shuffle_vector(top, top, pick) for pick in picks)
            top = builder.select(builder.fcmp_ordered(">", low, high), low, high)
        return builder.extract_element(top, index(0))

    return vector.element(vector), generate
