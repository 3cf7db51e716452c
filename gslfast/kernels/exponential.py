"""`exp` on vectors. Numba's own is a scalar library call, six times slower."""

import math
from typing import Any, NamedTuple

from llvmlite import ir

from gslfast.kernels.lanes import call_llvm, unary

# ln 2 in two parts, the first so short that its product with any exponent is exact without an FMA.
_LN2_HIGH = 0.693145751953125
_LN2_LOW = 1.42860682030941723212e-6


class _Format(NamedTuple):
    bits: int
    mantissa_bits: int
    degree: int  # of the Taylor polynomial that reaches rounding error on |r| ≤ ln(2)/2
    limit: float  # beyond ±limit the result saturates


_FLOAT64 = _Format(64, 52, 12, 700.0)
_FLOAT32 = _Format(32, 23, 6, 80.0)
_ROUGH = _Format(32, 23, 5, 30.0)


def _emit_exp(builder: Any, x: Any, rough: bool = False) -> Any:
    form = _ROUGH if rough else _FLOAT64 if isinstance(x.type.element, ir.DoubleType) else _FLOAT32
    integers = ir.VectorType(ir.IntType(form.bits), x.type.count)

    def constant(value: float, kind: Any = x.type) -> Any:
        return ir.Constant(kind, [value] * kind.count)

    def multiply_add(*operands: Any) -> Any:
        return call_llvm(builder, "fmuladd", *operands)

    underflows = builder.fcmp_ordered("<", x, constant(-form.limit))
    x = builder.select(builder.fcmp_ordered("<", constant(form.limit), x), constant(form.limit), x)
    if rough:
        x = builder.select(builder.fcmp_ordered("<", x, constant(-form.limit)), constant(-form.limit), x)

    # Adding this rounds to an integer and leaves that integer, with the exponent's bias, in the low bits.
    bias = 2 ** (form.bits - form.mantissa_bits - 2) - 1
    shifter = constant(1.5 * 2.0**form.mantissa_bits + bias)
    shifted = multiply_add(x, constant(1 / math.log(2)), shifter)
    exponent = builder.fsub(shifted, shifter)
    rest = x
    for part in [math.log(2)] if rough else [_LN2_HIGH, _LN2_LOW]:
        rest = multiply_add(exponent, constant(-part), rest)

    polynomial = constant(1 / math.factorial(form.degree))
    for power in reversed(range(form.degree)):
        polynomial = multiply_add(polynomial, rest, constant(1 / math.factorial(power)))
    scale = builder.shl(builder.bitcast(shifted, integers), constant(form.mantissa_bits, integers))
    value = builder.fmul(polynomial, builder.bitcast(scale, x.type))
    return value if rough else builder.select(underflows, constant(0.0), value)


exp = unary(_emit_exp)
"""e^x: exactly 0 below −700 and e^700 above 700 (±80 in float32), so never subnormal or infinite."""
rough_exp = unary(lambda builder, x: _emit_exp(builder, x, rough=True))
"""e^x in float32 to five digits, with x held within ±30."""
