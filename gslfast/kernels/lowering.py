"""Shorter LLVM IR than Numba's own for what kernels mostly do, since compiling takes as long as the IR is."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core import ir as numba_ir
from numba.core.lowering import Lower

from gslfast.kernels.lanes import Vector

_DATA, _SHAPE, _STRIDES = 4, 5, 6  # among the members of Numba's array


class LeanLower(Lower):
    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        if (address := self._address(value, index)) is None:
            return super().lower_getitem(resty, expr, value, index, signature)
        element = self.context.unpack_value(self.builder, signature.return_type, address, align=1)
        return self.context.cast(self.builder, element, signature.return_type, resty)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        if (address := self._address(target, index)) is None:
            return super().lower_setitem(target, index, value, signature)
        dtype = signature.args[0].dtype
        return self.context.pack_value(self.builder, dtype, self._cast_var(value, dtype), address, align=1)

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        if op is not operator.pow:  # the one operator with a special form for a constant operand
            expr.static_lhs = expr.static_rhs = numba_ir.UNDEFINED
        return super().lower_binop(resty, expr, op)

    def delvar(self, name: str) -> None:
        if (
            self.context.enable_nrt
            and self.context.data_model_manager[self.typeof(name)].contains_nrt_meminfo()
        ):
            super().delvar(name)

    def post_block(self, block: Any) -> None:
        """Forbid unrolling a loop of unknown length: on vectors this wide it only makes more code."""
        super().post_block(block)
        if isinstance(block.terminator, numba_ir.Jump):
            flag = self.module.add_metadata(["llvm.loop.unroll.runtime.disable"])
            loop = ir.MDValue(self.module, [flag], name=str(len(self.module.metadata)))
            loop.operands = (loop, flag)
            self.builder.block.terminator.set_metadata("llvm.loop", loop)

    def _address(self, array: Any, index: Any) -> Any:
        """Of one element of an array, or None for any other indexing. Vectors take no negative index."""
        kind, index_kind, builder = self.typeof(array.name), self.typeof(index.name), self.builder
        index_kinds = index_kind.types if isinstance(index_kind, types.BaseTuple) else [index_kind]
        is_element = isinstance(kind, types.Array) and kind.ndim == len(index_kinds)
        if not (is_element and all(isinstance(each, types.Integer) for each in index_kinds)):
            return None
        if self.context.enable_boundscheck:
            return None
        members, given = self.loadvar(array.name), self.loadvar(index.name)
        indices = cgutils.unpack_tuple(builder, given) if isinstance(index_kind, types.BaseTuple) else [given]
        offset, zero = None, cgutils.intp_t(0)
        for axis, (value, own) in enumerate(zip(indices, index_kinds, strict=True)):
            value = self.context.cast(builder, value, own, types.intp)
            length = builder.extract_value(members, [_SHAPE, axis])
            if own.signed and not isinstance(kind.dtype, Vector):
                value = builder.select(
                    builder.icmp_signed("<", value, zero), builder.add(value, length), value
                )
            if kind.layout != "C":
                value = builder.mul(value, builder.extract_value(members, [_STRIDES, axis]))
            elif offset is not None:
                offset = builder.mul(offset, length)
            offset = value if offset is None else builder.add(offset, value)
        data = builder.extract_value(members, _DATA)
        return (
            builder.gep(data, [offset]) if kind.layout == "C" else cgutils.pointer_add(builder, data, offset)
        )
