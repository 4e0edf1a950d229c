"""Traces rules into LLVM IR, for scalars and vectors alike."""

from typing import Any

import numpy as np
from llvmlite import ir

from ..language import ScalarType, boolean, int64
from ..language.traced import COMPARISONS, Emitter, Traced, as_type, convert, emitter

_INTEGER_OPERATIONS = {"+": "add", "-": "sub", "*": "mul", "&": "and_", "|": "or_", "^": "xor", "<<": "shl"}
_SIGNED_OPERATIONS = _INTEGER_OPERATIONS | {"quotient": "sdiv", ">>": "ashr"}
_UNSIGNED_OPERATIONS = _INTEGER_OPERATIONS | {"quotient": "udiv", ">>": "lshr"}
_FLOAT_OPERATIONS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}
_OPERATIONS = {"i": _SIGNED_OPERATIONS, "u": _UNSIGNED_OPERATIONS, "b": _UNSIGNED_OPERATIONS, "f": _FLOAT_OPERATIONS}
LANE_NUMBER = ir.IntType(32)


def llvm_type(scalar: ScalarType, lanes: int | None = None) -> ir.Type:
    element = (
        ir.IntType(scalar.bits) if scalar.kind != "f" else ir.FloatType() if scalar.bits == 32 else ir.DoubleType()
    )
    return ir.VectorType(element, lanes) if lanes else element


def suffix_for(scalar: ScalarType, lanes: int) -> str:
    """How the name of an LLVM intrinsic gives a vector's type."""
    return f"v{lanes}{'f' if scalar.kind == 'f' else 'i'}{scalar.bits}"


def builder() -> ir.IRBuilder:
    return emitter.get().builder  # type: ignore[attr-defined]


class Register(Traced):
    """A scalar, or a vector of `lanes` scalars."""

    def __init__(self, value: ir.Value, scalar: ScalarType, lanes: int | None = None) -> None:
        self.value, self.type, self.lanes = value, scalar, lanes

    def shuffled(self, order: list[int], second: "Register | None" = None) -> "Register":
        """The lanes at `order`; those of `second` are numbered after our own."""
        mask = ir.Constant(ir.VectorType(LANE_NUMBER, len(order)), order)
        return Register(
            builder().shuffle_vector(self.value, (self if second is None else second).value, mask),
            self.type,
            len(order),
        )

    def spread(self, lanes: int | None) -> "Register":
        if self.lanes == lanes:
            return self
        assert lanes and not self.lanes, f"vectors of {self.lanes} and {lanes} lanes are mixed"
        one_lane = builder().insert_element(llvm_type(self.type, 1)(ir.Undefined), self.value, LANE_NUMBER(0))
        return Register(one_lane, self.type, 1).shuffled([0] * lanes)


class Address:
    """A typed pointer."""

    def __init__(self, value: ir.Value, scalar: ScalarType) -> None:
        self.value, self.type = value, scalar

    def at(self, index: Any, lanes: int | None = None) -> ir.Value:
        element = builder().gep(self.value, [convert(index, int64).value])
        return builder().bitcast(element, llvm_type(self.type, lanes).as_pointer())

    def cast(self, scalar: ScalarType) -> "Address":
        return Address(builder().bitcast(self.value, llvm_type(scalar).as_pointer()), scalar)

    def __getitem__(self, index: Any) -> Register:
        """One element or, for a vector of indices, a vector of them."""
        lanes = getattr(index, "lanes", None)
        if not lanes:
            return Register(builder().load(self.at(index), align=1), self.type)
        start = Register(builder().ptrtoint(self.value, llvm_type(int64)), int64)
        addresses = (start + convert(index, int64) * self.type.bytes).value
        pointers = builder().inttoptr(addresses, ir.VectorType(self.value.type, lanes))
        result = llvm_type(self.type, lanes)
        arguments = pointers, LANE_NUMBER(1), llvm_type(boolean, lanes)([1] * lanes), result(ir.Undefined)
        name = f"llvm.masked.gather.{suffix_for(self.type, lanes)}.v{lanes}p0"
        return Register(call(name, result, *arguments), self.type, lanes)

    def __setitem__(self, index: Any, value: Any) -> None:
        builder().store(as_type(value, self.type).value, self.at(index), align=1)  # type: ignore[attr-defined]


def call(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call an LLVM intrinsic or a C function."""
    module = builder().module
    function = module.globals.get(name) or ir.Function(
        module, ir.FunctionType(result, [a.type for a in arguments]), name
    )
    return builder().call(function, arguments)


class LLVMEmitter(Emitter):
    def __init__(self, code: ir.IRBuilder) -> None:
        self.builder = code

    def constant(self, value: bool | int | float, scalar: ScalarType) -> Register:
        if scalar.kind == "f" and scalar.bits == 32:
            value = float(np.float32(value))
        return Register(llvm_type(scalar)(value), scalar)

    def apply(self, operation: str, result: ScalarType, *operands: Any) -> Register:
        lanes = max(operand.lanes or 0 for operand in operands) or None
        values = [operand.spread(lanes).value for operand in operands]
        source, code = operands[-1].type, self.builder
        if operation == "select":
            value = code.select(*values)
        elif operation in ("convert", "bitcast"):
            value = getattr(code, operation if operation == "bitcast" else _conversion(source, result))(
                values[0], llvm_type(result, lanes)
            )
        elif operation not in COMPARISONS:
            value = getattr(code, _OPERATIONS[source.kind][operation])(*values)
        elif source.kind == "f":
            value = (code.fcmp_unordered if operation == "!=" else code.fcmp_ordered)(operation, *values)
        else:
            value = (code.icmp_signed if source.kind == "i" else code.icmp_unsigned)(operation, *values)
        return Register(value, result, lanes)


def _conversion(source: ScalarType, target: ScalarType) -> str:
    if source.kind == "f":
        widen_or_narrow = "fpext" if target.bits > source.bits else "fptrunc"
        return {"f": widen_or_narrow, "i": "fptosi", "u": "fptoui"}[target.kind]
    if target.kind == "f":
        return "sitofp" if source.kind == "i" else "uitofp"
    if target.bits <= source.bits:
        return "trunc" if target.bits < source.bits else "bitcast"
    return "sext" if source.kind == "i" else "zext"
