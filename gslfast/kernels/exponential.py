"""Compute exponentials and logarithms of vectors. Numba's own are scalar library calls, six times slower."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from gslfast.kernels.lanes import call_llvm, unary

# ln 2 in two parts, the first so short that its product with any exponent is exact without an FMA.
_LN2_HIGH = 0.693145751953125
_LN2_LOW = 1.42860682030941723212e-6


class _Emitter:
    """Emit LLVM instructions on vectors of one floating-point type."""

    def __init__(self, builder: Any, vector_type: Any) -> None:
        """Derive the matching integer type and the float format's constants from the vector type."""
        self.builder = builder
        self.floats = vector_type
        self.is_double = isinstance(vector_type.element, ir.DoubleType)
        self.integers = ir.VectorType(ir.IntType(64 if self.is_double else 32), vector_type.count)
        self.mantissa_bits = 52 if self.is_double else 23
        self.exponent_bias = 1023 if self.is_double else 127
        self._mantissa_width = ir.Constant(self.integers, [self.mantissa_bits] * vector_type.count)

    def constant(self, value: float) -> Any:
        """Return a constant vector with `value` in every lane."""
        return ir.Constant(self.floats, [float(value)] * self.floats.count)

    def multiply_add(self, left: Any, right: Any, addend: Any) -> Any:
        """Emit left · right + addend, fused where the CPU can."""
        return call_llvm(self.builder, "fmuladd", left, right, addend)

    def polynomial(self, coefficients: Sequence[float], x: Any) -> Any:
        """Evaluate the polynomial with these coefficients, the constant first, by Horner's rule."""
        value = self.constant(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            value = self.multiply_add(value, x, self.constant(coefficient))
        return value

    def replace_where(self, x: Any, comparison: str, bound: float, replacement: float, value: Any) -> Any:
        """Emit `value`, with `replacement` in the lanes where `x <comparison> bound` holds."""
        beyond = self.builder.fcmp_ordered(comparison, x, self.constant(bound))
        return self.builder.select(beyond, self.constant(replacement), value)

    def bits(self, x: Any) -> Any:
        """Reinterpret a vector of floats as integers of the same width."""
        return self.builder.bitcast(x, self.integers)

    def from_bits(self, bits: Any) -> Any:
        """Reinterpret a vector of integers as floats of the same width."""
        return self.builder.bitcast(bits, self.floats)

    def to_exponent_field(self, bits: Any) -> Any:
        """Shift integers left, into the bits where a float keeps its exponent."""
        return self.builder.shl(bits, self._mantissa_width)

    def from_exponent_field(self, bits: Any) -> Any:
        """Shift a positive float's bits right, which leaves its biased exponent as an integer."""
        return self.builder.lshr(bits, self._mantissa_width)


def _emit_exp(builder: Any, x: Any) -> Any:
    """Emit e^x as a power of two times a Taylor series in the remainder, for `exp`."""
    emit = _Emitter(builder, x.type)
    limit, degree = (700.0, 12) if emit.is_double else (80.0, 6)
    clipped = emit.replace_where(x, ">", limit, limit, x)

    # Adding this rounds to an integer and leaves that integer, with the exponent's bias, in the low bits.
    shifter = emit.constant(1.5 * 2.0**emit.mantissa_bits + emit.exponent_bias)
    shifted = emit.multiply_add(clipped, emit.constant(1 / math.log(2)), shifter)
    exponent = builder.fsub(shifted, shifter)
    remainder = emit.multiply_add(exponent, emit.constant(-_LN2_HIGH), clipped)
    remainder = emit.multiply_add(exponent, emit.constant(-_LN2_LOW), remainder)

    series = emit.polynomial([1 / math.factorial(power) for power in range(degree + 1)], remainder)
    power_of_two = emit.from_bits(emit.to_exponent_field(emit.bits(shifted)))
    return emit.replace_where(x, "<", -limit, 0.0, builder.fmul(series, power_of_two))


def _emit_bounded_exp(builder: Any, x: Any) -> Any:
    """Emit e^x of a clipped x as a power of two times a Chebyshev interpolant, for `bounded_exp`."""
    emit = _Emitter(builder, x.type)
    least, most, degree = (-400.0, 400.0, 11) if emit.is_double else (-30.0, 50.0, 5)
    x = emit.replace_where(x, ">", most, most, x)
    x = emit.replace_where(x, "<", least, least, x)

    shifter = emit.constant(1.5 * 2.0**emit.mantissa_bits)
    bits_per_nat = emit.constant(1 / math.log(2))
    shifted = emit.multiply_add(x, bits_per_nat, shifter)
    remainder = emit.multiply_add(x, bits_per_nat, builder.fsub(shifter, shifted))

    interpolant = np.polynomial.Chebyshev.interpolate(np.exp2, degree, [-0.5, 0.5])
    coefficients = interpolant.convert(kind=np.polynomial.Polynomial).coef.astype(float)
    fraction = emit.polynomial(list(coefficients), remainder)
    return emit.from_bits(builder.add(emit.bits(fraction), emit.to_exponent_field(emit.bits(shifted))))


def _emit_log_of_sum(builder: Any, x: Any, addend: float) -> Any:
    """Emit log(x + addend), without losing the digits of a small x."""
    emit = _Emitter(builder, x.type)
    # Write the sum as a power of two times a number between √½ and √2.
    raised = emit.multiply_add(x, emit.constant(math.sqrt(2)), emit.constant(addend * math.sqrt(2)))
    biased_exponent = emit.from_exponent_field(emit.bits(raised))
    power_of_two = emit.from_bits(emit.to_exponent_field(biased_exponent))
    shifter = 2.0**emit.mantissa_bits
    exponent = emit.from_bits(builder.or_(biased_exponent, emit.bits(emit.constant(shifter))))
    exponent = builder.fsub(exponent, emit.constant(shifter + emit.exponent_bias))

    # The logarithm of that number is 2 artanh(ratio). A small x keeps its digits, as the sum is not formed.
    excess = builder.fadd(x, builder.fsub(emit.constant(addend), power_of_two))
    ratio = builder.fdiv(excess, emit.multiply_add(power_of_two, emit.constant(2), excess))
    terms = 10 if emit.is_double else 4
    series = emit.polynomial([2 / (2 * term + 1) for term in range(terms)], builder.fmul(ratio, ratio))
    return emit.multiply_add(exponent, emit.constant(math.log(2)), builder.fmul(series, ratio))


exp = unary(_emit_exp)
"""Compute e^x: exactly 0 below −700 and e^700 above 700 (±80 in float32), so never subnormal or infinite."""
bounded_exp = unary(_emit_bounded_exp)
"""Compute e^x more quickly, with x clipped within ±400 (−30 to 50 in float32) and a little more error."""
log = unary(partial(_emit_log_of_sum, addend=0))
"""Compute log x for a finite, positive and normal x."""
log1p = unary(partial(_emit_log_of_sum, addend=1))
"""Compute log(1 + x) for a finite x above −1."""
