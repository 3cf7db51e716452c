"""Emit shorter LLVM IR than Numba does for common operations, since compile time grows with its length."""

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
    """Lower indexing, arithmetic and loops over ranges directly, and leave all else to Numba."""

    def pre_lower(self) -> None:
        """Prepare as Numba does, and note in the library whether the function uses arrays of vectors."""
        super().pre_lower()
        kinds = self.fndesc.typemap.values()
        self.library.has_vectors = any(isinstance(getattr(kind, "dtype", None), Vector) for kind in kinds)

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        """Emit a direct load for one element of an array, and leave other indexing to Numba."""
        if (address := self._address(value, index)) is None:
            return super().lower_getitem(resty, expr, value, index, signature)
        element = self.context.unpack_value(self.builder, signature.return_type, address, align=1)
        return self.context.cast(self.builder, element, signature.return_type, resty)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        """Emit a direct store for one element of an array, and leave other indexing to Numba."""
        if (address := self._address(target, index)) is None:
            return super().lower_setitem(target, index, value, signature)
        dtype = signature.args[0].dtype
        return self.context.pack_value(self.builder, dtype, self._cast_var(value, dtype), address, align=1)

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        """Emit a binary operation without seeking a form for a constant operand, which only a power has."""
        if op is operator.pow or op is not expr.fn:
            return super().lower_binop(resty, expr, op)
        signature = self.fndesc.calltypes[expr]
        function = self.context.typing_context.resolve_value_type(op)
        operands = [self._cast_var(*pair) for pair in zip((expr.lhs, expr.rhs), signature.args, strict=True)]
        value = self.context.get_function(function, signature)(self.builder, operands)
        return self.context.cast(self.builder, value, signature.return_type, resty)

    def delvar(self, name: str) -> None:
        """Release a variable only if it holds reference-counted memory."""
        if not self.context.enable_nrt:
            return
        if self.context.data_model_manager[self.typeof(name)].contains_nrt_meminfo():
            super().delvar(name)

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        """Emit an expression, without copying records through memory for ranges, `len` and `shape`."""
        builder = self.builder
        if expr.op == "call" and len(expr.args) > 0 and not expr.vararg:
            function = getattr(self.typeof(expr.func.name), "typing_key", None)
            first = expr.args[0].name
            if function is len and isinstance(self.typeof(first), types.Array):
                return builder.extract_value(self.loadvar(first), [_SHAPE, 0])
            if function is range and resty == types.range_state64_type:
                return self._record(resty, self._start_stop_step(expr.args))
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
            below = builder.icmp_signed("<", value, stop)
            above = builder.icmp_signed(">", value, stop)
            is_in_range = builder.select(builder.icmp_signed(">", step, _ZERO), below, above)
            return self._record(resty, [value, is_in_range])
        if expr.op in ("pair_first", "pair_second") and resty in (types.int64, types.boolean):
            return builder.extract_value(self.loadvar(expr.value.name), int(expr.op == "pair_second"))
        return super().lower_expr(resty, expr)

    def post_block(self, block: Any) -> None:
        """Finish a block as Numba does, and attach `_loop_hints` to the jump that ends it."""
        super().post_block(block)
        if isinstance(block.terminator, numba_ir.Jump | numba_ir.Branch):
            self.builder.block.terminator.set_metadata("llvm.loop", self._loop_hints)

    @cached_property
    def _loop_hints(self) -> Any:
        """Return LLVM metadata that forbids unrolling a loop of unknown length.

        On vectors this wide, such unrolling only makes more code.
        """
        hint = self.module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        hints = ir.MDValue(self.module, [hint], name=str(len(self.module.metadata)))
        hints.operands = (hints, hint)
        return hints

    def _start_stop_step(self, arguments: list[Any]) -> list[Any]:
        """Emit the start, stop and step of a call of `range` with one, two or three arguments."""
        values = [self._cast_var(each, types.int64) for each in arguments]
        if len(values) == 1:
            return [_ZERO, *values, _ONE]
        if len(values) == 2:
            return [*values, _ONE]
        return values

    def _record(self, kind: Any, members: list[Any]) -> Any:
        """Emit a struct of the Numba type `kind` with these members."""
        record = ir.Constant(self.context.get_value_type(kind), ir.Undefined)
        for place, member in enumerate(members):
            record = self.builder.insert_value(record, member, place)
        return record

    def _address(self, array: Any, index: Any) -> Any:
        """Emit the address of one element of an array. An array of vectors takes no negative index.

        Return None for any other kind of indexing, and when bounds are to be checked.
        """
        builder = self.builder
        kind, index_kind = self.typeof(array.name), self.typeof(index.name)
        index_kinds = index_kind.types if isinstance(index_kind, types.BaseTuple) else [index_kind]
        is_element = isinstance(kind, types.Array) and kind.ndim == len(index_kinds)
        if not (is_element and all(isinstance(each, types.Integer) for each in index_kinds)):
            return None
        if self.context.enable_boundscheck:
            return None
        members, given = self.loadvar(array.name), self.loadvar(index.name)
        indices = cgutils.unpack_tuple(builder, given) if isinstance(index_kind, types.BaseTuple) else [given]
        offset = None
        for axis, (value, value_kind) in enumerate(zip(indices, index_kinds, strict=True)):
            value = self.context.cast(builder, value, value_kind, types.intp)
            length = builder.extract_value(members, [_SHAPE, axis])
            if value_kind.signed and not isinstance(kind.dtype, Vector):
                is_negative = builder.icmp_signed("<", value, _ZERO)
                value = builder.select(is_negative, builder.add(value, length), value)
            if kind.layout != "C":
                value = builder.mul(value, builder.extract_value(members, [_STRIDES, axis]))
            elif offset is not None:
                offset = builder.mul(offset, length)
            offset = value if offset is None else builder.add(offset, value)
        data = builder.extract_value(members, _DATA)
        if kind.layout == "C":
            return builder.gep(data, [offset])
        return cgutils.pointer_add(builder, data, offset)
