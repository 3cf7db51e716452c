"""Shorter LLVM IR than Numba's own for what kernels mostly do, since compiling takes as long as the IR is."""

import operator
from functools import cached_property
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core import ir as numba_ir
from numba.core.lowering import Lower

from gslfast.kernels.lanes import Vector

_DATA, _SHAPE, _STRIDES = 4, 5, 6  # among the members of Numba's array
_ZERO, _ONE = cgutils.intp_t(0), cgutils.intp_t(1)
_UNARY = ("getattr", "getiter", "iternext")


class LeanLower(Lower):
    def pre_lower(self) -> None:
        super().pre_lower()
        kinds = self.fndesc.typemap.values()
        self.library.has_vectors = any(isinstance(getattr(kind, "dtype", None), Vector) for kind in kinds)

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
        """Without looking for a special form for a constant operand, which only a power has."""
        if op is operator.pow or op is not expr.fn:
            return super().lower_binop(resty, expr, op)
        signature, function = self.fndesc.calltypes[expr], self.context.typing_context.resolve_value_type(op)
        operands = [self._cast_var(*pair) for pair in zip((expr.lhs, expr.rhs), signature.args, strict=True)]
        value = self.context.get_function(function, signature)(self.builder, operands)
        return self.context.cast(self.builder, value, signature.return_type, resty)

    def delvar(self, name: str) -> None:
        if (
            self.context.enable_nrt
            and self.context.data_model_manager[self.typeof(name)].contains_nrt_meminfo()
        ):
            super().delvar(name)

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        """Loops over a range, and the lengths of arrays, without copying records through memory."""
        builder = self.builder
        if expr.op == "call" and len(expr.args) > 0 and not expr.vararg:
            function, first = getattr(self.typeof(expr.func.name), "typing_key", None), expr.args[0].name
            if function is len and isinstance(self.typeof(first), types.Array):
                return builder.extract_value(self.loadvar(first), [_SHAPE, 0])
            if function is range and resty == types.range_state64_type:
                given = [self._cast_var(each, types.int64) for each in expr.args]
                return self._record(resty, [_ZERO] * (len(given) == 1) + given + [_ONE] * (len(given) < 3))
        kind = self.typeof(expr.value.name) if expr.op in _UNARY else None
        if expr.op == "getattr" and expr.attr == "shape" and isinstance(kind, types.Array):
            return builder.extract_value(self.loadvar(expr.value.name), _SHAPE)
        if expr.op == "getiter" and kind == types.range_state64_type:
            start, stop, step = cgutils.unpack_tuple(builder, self.loadvar(expr.value.name), 3)
            index = cgutils.alloca_once_value(builder, start)
            return self._record(resty, [index, stop, step, index])
        if expr.op == "iternext" and kind == types.range_iter64_type:
            index, stop, step = cgutils.unpack_tuple(builder, self.loadvar(expr.value.name), 3)
            value = builder.load(index)
            builder.store(builder.add(value, step, flags=["nsw"]), index)
            below, above = (builder.icmp_signed(symbol, value, stop) for symbol in "<>")
            return self._record(
                resty, [value, builder.select(builder.icmp_signed(">", step, _ZERO), below, above)]
            )
        if expr.op in ("pair_first", "pair_second") and resty in (types.int64, types.boolean):
            return builder.extract_value(self.loadvar(expr.value.name), int(expr.op == "pair_second"))
        return super().lower_expr(resty, expr)

    def post_block(self, block: Any) -> None:
        super().post_block(block)
        if isinstance(block.terminator, numba_ir.Jump | numba_ir.Branch):
            self.builder.block.terminator.set_metadata("llvm.loop", self._loop_hints)

    @cached_property
    def _loop_hints(self) -> Any:
        """Do not unroll a loop of unknown length: on vectors this wide it only makes more code."""
        hint = self.module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        hints = ir.MDValue(self.module, [hint], name=str(len(self.module.metadata)))
        hints.operands = (hints, hint)
        return hints

    def _record(self, kind: Any, members: list[Any]) -> Any:
        record = ir.Constant(self.context.get_value_type(kind), ir.Undefined)
        for place, member in enumerate(members):
            record = self.builder.insert_value(record, member, place)
        return record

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
        offset = None
        for axis, (value, own) in enumerate(zip(indices, index_kinds, strict=True)):
            value = self.context.cast(builder, value, own, types.intp)
            length = builder.extract_value(members, [_SHAPE, axis])
            if own.signed and not isinstance(kind.dtype, Vector):
                value = builder.select(
                    builder.icmp_signed("<", value, _ZERO), builder.add(value, length), value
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
