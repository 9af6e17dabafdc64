"""Emit LLVM vector instructions with Python operators.

An *intrinsic* is a function that runs once, at compile time. Its arguments represent run-time
values, and each operator on them emits one instruction. Python loops are unrolled; `Emitter.loop`
and `Emitter.if_then` emit run-time control flow. Vectors may be wider than the CPU's registers.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from adframe._kernels import numba_internals

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
_RETURN_TYPES: dict[type | None, Any] = {None: types.none, int: types.int64, float: types.float64}

type Index = Value | int


def _make_type(element: Any, lanes: int) -> Any:
    return element if lanes == 1 else ir.VectorType(element, lanes)


def _emit_call(builder: Any, name: str, return_type: Any, operands: list[Any]) -> Any:
    signature = ir.FunctionType(return_type, [operand.type for operand in operands])
    return builder.call(numba_internals.declare_function(builder.module, signature, name), operands)


def _define_operator(integer_opcode: str, float_opcode: str = "") -> Callable[[Value, Any], Value]:
    def apply_operator(self: Value, other: Any) -> Value:
        emit = getattr(self.builder, float_opcode if self.is_float else integer_opcode)
        return self.wrap_raw(emit(self.raw, self.broadcast(other).raw))

    return apply_operator


def _define_comparison(symbol: str) -> Callable[[Value, Any], Value]:
    def apply_comparison(self: Value, other: Any) -> Value:
        emit = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self.wrap_raw(emit(symbol, self.raw, self.broadcast(other).raw))

    return apply_comparison


class Value:
    """A scalar or vector. The right operand of an operator is broadcast to the left one."""

    def __init__(self, builder: Any, raw: Any) -> None:
        self.builder, self.raw = builder, raw
        self.lanes: int = getattr(raw.type, "count", 1)
        self.element = getattr(raw.type, "element", raw.type)
        self.is_float = self.element in (F32, F64)

    __add__, __sub__ = _define_operator("add", "fadd"), _define_operator("sub", "fsub")
    __mul__, __truediv__ = _define_operator("mul", "fmul"), _define_operator("sdiv", "fdiv")
    __and__, __or__, __xor__ = map(_define_operator, ("and_", "or_", "xor"))
    __lshift__, __rshift__ = map(_define_operator, ("shl", "ashr"))
    __lt__, __le__, __gt__, __ge__, equals = map(_define_comparison, ("<", "<=", ">", ">=", "=="))

    def __abs__(self) -> Value:
        return self.call_math("fabs")

    def __invert__(self) -> Value:
        """Negate a boolean scalar or vector."""
        return self ^ 1

    def __getitem__(self, lanes: int | Iterable[int]) -> Value:
        if isinstance(lanes, int):
            return self.wrap_raw(self.builder.extract_element(self.raw, I32(lanes)))
        return self.shuffle_lanes(self, list(lanes))

    def shuffle_lanes(self, other: Value, indices: list[int]) -> Value:
        """Select `indices` from the concatenation of this vector and `other`."""
        mask = ir.Constant(ir.VectorType(I32, len(indices)), indices)
        return self.wrap_raw(self.builder.shuffle_vector(self.raw, other.raw, mask))

    def wrap_raw(self, raw: Any) -> Value:
        return Value(self.builder, raw)

    def broadcast(self, other: Any) -> Value:
        """Convert a number, a list of numbers or a scalar `Value` to this value's shape."""
        if isinstance(other, Value):
            return other if other.lanes == self.lanes else other.splat(self.lanes)
        if self.lanes > 1 and not isinstance(other, list):
            other = [other] * self.lanes
        return self.wrap_raw(ir.Constant(self.raw.type, other))

    def splat(self, lanes: int) -> Value:
        undefined = ir.Constant(ir.VectorType(self.element, lanes), ir.Undefined)
        return self.wrap_raw(self.builder.insert_element(undefined, self.raw, I32(0)))[[0] * lanes]

    def cast_to(self, element: Any) -> Value:
        """Convert each lane to `element`. Integers are signed, except for single bits."""
        if element == self.element:
            return self
        if self.is_float:
            opcode = {F32: "fptrunc", F64: "fpext"}.get(element, "fptosi")
        elif element in (F32, F64):
            opcode = "sitofp"
        elif element.width < self.element.width:
            opcode = "trunc"
        else:
            opcode = "zext" if self.element == I1 else "sext"
        result_type = _make_type(element, self.lanes)
        return self.wrap_raw(getattr(self.builder, opcode)(self.raw, result_type))

    def view_as(self, element: Any, lanes: int = 1) -> Value:
        """Reinterpret the bits as another type."""
        return self.wrap_raw(self.builder.bitcast(self.raw, _make_type(element, lanes)))

    def pack_bits(self) -> Value:
        """Pack a boolean vector into an int64, with lane 0 as the least significant bit."""
        packed = self.view_as(ir.IntType(self.lanes))
        return packed if self.lanes == 64 else self.wrap_raw(self.builder.zext(packed.raw, I64))

    def count_bits(self) -> Value:
        return self.call_math("ctpop")

    def count_trailing_zeros(self) -> Value:
        return self.call_llvm("llvm.cttz.i64", self, self.wrap_raw(I1(0)))

    def select(self, if_true: Value, if_false: Any) -> Value:
        operands = if_true.raw, if_true.broadcast(if_false).raw
        return self.wrap_raw(self.builder.select(self.raw, *operands))

    def max(self, other: Any) -> Value:
        return (self > other).select(self, other)

    def min(self, other: Any) -> Value:
        return (self < other).select(self, other)

    def reduce_lanes(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Reduce the vector to a scalar by repeatedly combining its two halves."""
        if self.lanes == 2:
            return combine(self[0], self[1])
        half = self.lanes // 2
        return combine(self[range(half)], self[range(half, self.lanes)]).reduce_lanes(combine)

    def sum_lanes(self) -> Value:
        return self.reduce_lanes(Value.__add__)

    def call_math(self, name: str, *others: Any) -> Value:
        """Call the portable LLVM function `name`, whose operands all have this value's type."""
        suffix = (f"v{self.lanes}" if self.lanes > 1 else "") + self.element.intrinsic_name
        return self.call_llvm(f"llvm.{name}.{suffix}", self, *map(self.broadcast, others))

    def call_llvm(self, name: str, *operands: Value) -> Value:
        """Call an LLVM function by its full `name`. The result has this value's type."""
        raw_operands = [operand.raw for operand in operands]
        return self.wrap_raw(_emit_call(self.builder, name, self.raw.type, raw_operands))


class Pointer:
    """An address in a C-contiguous array. Offsets count elements; subscripts access scalars."""

    def __init__(self, builder: Any, raw: Any, element: Any, shape: Iterable[Any] = ()) -> None:
        self.builder, self.raw, self.element = builder, raw, element
        self.shape = tuple(Value(builder, size) for size in shape)

    def __add__(self, offset: Index) -> Pointer:
        index = offset.raw if isinstance(offset, Value) else I64(offset)
        return Pointer(self.builder, self.builder.gep(self.raw, [index]), self.element)

    def __getitem__(self, index: Index | tuple[Index, Index]) -> Value:
        return self._get_element(index).load(0, 1)

    def __setitem__(self, index: Index | tuple[Index, Index], value: Value) -> None:
        self._get_element(index).store(0, value)

    def _get_element(self, index: Index | tuple[Index, Index]) -> Pointer:
        return self.get_row(index[0]) + index[1] if isinstance(index, tuple) else self + index

    def get_row(self, index: Index) -> Pointer:
        return self + self.shape[1] * index

    def view_as(self, element: Any) -> Pointer:
        return Pointer(self.builder, self.builder.bitcast(self.raw, element.as_pointer()), element)

    def load(self, offset: Index, lanes: int, count: Value | None = None) -> Value:
        """Load a vector. With `count`, only the first `count` lanes are read; the rest are 0."""
        address = (self + offset).view_as(_make_type(self.element, lanes))
        if count is None:
            return Value(self.builder, self.builder.load(address.raw, align=1))
        zeros = Value(self.builder, ir.Constant(address.element, None))
        mask = count.splat(lanes).broadcast(list(range(lanes))) < count
        name = f"llvm.masked.load.v{lanes}{self.element.intrinsic_name}.p0"
        return zeros.call_llvm(name, *map(zeros.wrap_raw, (address.raw, I32(1))), mask, zeros)

    def store(self, offset: Index, value: Value) -> None:
        self.builder.store(value.raw, (self + offset).view_as(value.raw.type).raw, align=1)

    def store_unmasked(self, offset: Index, value: Value) -> None:
        """Store 64-bit lanes. After a select, LLVM would use a masked store: slow on AMD."""
        self.store(offset, value.view_as(F64, value.lanes).call_math("arithmetic.fence"))

    def prefetch(self, offset: Index) -> None:
        """Prefetch a cache line for reading. The address need not be valid."""
        operands = [(self + offset).view_as(I8).raw, I32(0), I32(2), I32(1)]
        _emit_call(self.builder, "llvm.prefetch.p0", ir.VoidType(), operands)


class Variable:
    """A value that changes inside a run-time loop. LLVM promotes it to a register."""

    def __init__(self, initial: Value) -> None:
        self._builder = initial.builder
        self._slot = numba_internals.allocate_stack_slot(initial.builder, initial.raw)

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    @value.setter
    def value(self, value: Value) -> None:
        self._builder.store(value.raw, self._slot)


class Emitter:
    """Emit the constants and control flow of an intrinsic."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def make_constant(self, element: Any, number: Any, lanes: int = 1) -> Value:
        return Value(self.builder, ir.Constant(_make_type(element, lanes), None)).broadcast(number)

    def make_variable(self, element: Any, number: Any, lanes: int = 1) -> Variable:
        return Variable(self.make_constant(element, number, lanes))

    def make_vector(self, scalars: list[Value]) -> Value:
        raw = ir.Constant(ir.VectorType(scalars[0].element, len(scalars)), ir.Undefined)
        for lane, scalar in enumerate(scalars):
            raw = self.builder.insert_element(raw, scalar.raw, I32(lane))
        return Value(self.builder, raw)

    def make_pointer(self, address: Value, element: Any) -> Pointer:
        raw = self.builder.inttoptr(address.raw, element.as_pointer())
        return Pointer(self.builder, raw, element)

    @contextlib.contextmanager
    def loop(
        self, start: Index, stop: Index, step: int = 1, *, at_least_once: bool = False
    ) -> Iterator[Value]:
        """Emit a loop. With `at_least_once`, variables' initial values need no extra registers."""
        index, builder = Variable(self.make_constant(I64, 0).broadcast(start)), self.builder
        body, exit_block = builder.append_basic_block(), builder.append_basic_block()
        if at_least_once:
            builder.branch(body)
        else:
            builder.cbranch((index.value < stop).raw, body, exit_block)
        builder.position_at_end(body)
        yield index.value
        index.value += step
        back_edge = builder.cbranch((index.value < stop).raw, body, exit_block)
        builder.position_at_end(exit_block)
        # These loops are blocked manually; further unrolling only increases compile time.
        module = builder.module
        hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
        loop_id = ir.MDValue(module, [], name=str(len(module.metadata)))
        loop_id.operands = (loop_id, hint)
        back_edge.set_metadata("llvm.loop", loop_id)

    @contextlib.contextmanager
    def loop_while(self, emit_condition: Callable[[], Value]) -> Iterator[Callable[[Value], None]]:
        """Emit a loop, and yield a function that leaves it unless a further condition holds."""
        builder = self.builder
        header, exit_block = builder.append_basic_block(), builder.append_basic_block()

        def exit_unless(condition: Value) -> None:
            builder.cbranch(condition.raw, block := builder.append_basic_block(), exit_block)
            builder.position_at_end(block)

        builder.branch(header)
        builder.position_at_end(header)
        exit_unless(emit_condition())
        yield exit_unless
        builder.branch(header)
        builder.position_at_end(exit_block)

    @contextlib.contextmanager
    def loop_set_bits(self, word: Value) -> Iterator[Value]:
        """Emit a loop over the indices of the set bits of `word`."""
        remaining = Variable(word)
        with self.loop(0, word.count_bits()):
            index = remaining.value.count_trailing_zeros()
            remaining.value &= remaining.value - 1
            yield index

    def if_then(self, condition: Value) -> contextlib.AbstractContextManager[None]:
        return self.builder.if_then(condition.raw)


def _wrap_argument(context: Any, builder: Any, numba_type: Any, raw: Any) -> Any:
    if isinstance(numba_type, types.Array):
        return Pointer(builder, *numba_internals.unpack_array(context, builder, numba_type, raw))
    if isinstance(numba_type, types.BaseNamedTuple):
        fields = zip(numba_type, numba_internals.unpack_tuple(builder, raw), strict=True)
        return numba_type.instance_class(*(_wrap_argument(context, builder, *f) for f in fields))
    return Value(builder, raw)


def define_intrinsic(
    returns: type | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Define `function(emitter, *arguments)` as an intrinsic that kernels call with `arguments`."""

    def decorate_function(function: Callable[..., Any]) -> Callable[..., Any]:
        def generate_code(context: Any, builder: Any, signature: Any, raw_arguments: Any) -> Any:
            pairs = zip(signature.args, raw_arguments, strict=True)
            result = function(
                Emitter(builder), *(_wrap_argument(context, builder, *p) for p in pairs)
            )
            return numba_internals.get_none_value(context) if returns is None else result.raw

        def resolve_types(_: Any, *argument_types: Any) -> Any:
            return _RETURN_TYPES[returns](*argument_types), generate_code

        resolve_types.__name__ = function.__name__
        resolve_types.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        return intrinsic(resolve_types)

    return decorate_function


@define_intrinsic(int)
def count_trailing_zeros(emit: Emitter, word: Value) -> Value:
    return word.count_trailing_zeros()
