"""Typed values that record arithmetic instead of doing it.

The typing rules live here once, for the CPU's LLVM and the GPUs' C: both operands have one type, a Python literal
takes the type of the other operand, integers wrap and never widen, and every float operation rounds once.
"""

import abc
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from .markers import Value, rule
from .scalars import ScalarType, boolean


class LanguageError(TypeError):
    """A rule or a kernel steps outside the kernel language."""


class Emitter(abc.ABC):
    """Writes the code for one target."""

    @abc.abstractmethod
    def constant(self, value: bool | int | float, scalar: ScalarType) -> "Traced": ...

    @abc.abstractmethod
    def apply(self, operation: str, result: ScalarType, *operands: "Traced") -> "Traced": ...


emitter: ContextVar[Emitter] = ContextVar("emitter")

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_KINDS = {"+": "iuf", "-": "iuf", "*": "iuf", "/": "f", "quotient": "iu", "<<": "iu", ">>": "iu"}
_KINDS |= dict.fromkeys("&|^", "biu") | dict.fromkeys(COMPARISONS, "iuf")


def as_type(value: Any, scalar: ScalarType) -> "Traced":
    """`value` if it has this type already, or a literal given this type. Nothing is converted in silence."""
    if isinstance(value, Traced):
        if value.type is not scalar:
            raise LanguageError(f"{value.type} and {scalar} are mixed; cast one of them")
        return value
    if scalar.kind == "f" and isinstance(value, int | float):
        return emitter.get().constant(float(value), scalar)
    if not isinstance(value, int) or not scalar.min <= value <= scalar.max:
        raise LanguageError(f"{value!r} is not a value of {scalar}")
    return emitter.get().constant(int(value), scalar)


def _unify(first: Any, second: Any) -> tuple["Traced", "Traced"]:
    if not isinstance(first, Traced) and not isinstance(second, Traced):
        raise LanguageError(f"neither {first!r} nor {second!r} has a type; cast one of them")
    scalar = first.type if isinstance(first, Traced) else second.type
    return as_type(first, scalar), as_type(second, scalar)


def _binary(operation: str, first: Any, second: Any) -> "Traced":
    first, second = _unify(first, second)
    if first.type.kind not in _KINDS[operation] or (first.type.bits > 64 and operation not in COMPARISONS):
        raise LanguageError(f"{first.type} has no operation {operation}")
    return emitter.get().apply(operation, boolean if operation in COMPARISONS else first.type, first, second)


def _shift(operation: str, value: Any, amount: Any) -> "Traced":
    if not isinstance(value, Traced):
        value = as_type(value, amount.type)
    if isinstance(amount, Traced):
        amount = amount & value.type.bits - 1  # Devices disagree about longer shifts.
    elif not 0 <= amount < value.type.bits:
        raise LanguageError(f"{value.type} cannot be shifted by {amount}")
    return _binary(operation, value, amount)


def _floor_divide(dividend: Any, divisor: Any) -> "Traced":
    if isinstance(divisor, int) and divisor.bit_count() == 1 and divisor > 0:
        return dividend >> divisor.bit_length() - 1
    dividend, divisor = _unify(dividend, divisor)
    quotient = _binary("quotient", dividend, divisor)
    if dividend.type.kind == "u":
        return quotient
    return select((quotient * divisor != dividend) & ((dividend ^ divisor) < 0), quotient - 1, quotient)


def _modulo(dividend: Any, divisor: Any) -> "Traced":
    return dividend - _floor_divide(dividend, divisor) * divisor


def _methods(implementation: Callable[..., "Traced"], *operation: str) -> tuple[Any, Any]:
    return (
        lambda self, other: implementation(*operation, self, other),
        lambda self, other: implementation(*operation, other, self),
    )


class Traced:
    type: ScalarType

    __add__, __radd__ = _methods(_binary, "+")
    __sub__, __rsub__ = _methods(_binary, "-")
    __mul__, __rmul__ = _methods(_binary, "*")
    __truediv__, __rtruediv__ = _methods(_binary, "/")
    __floordiv__, __rfloordiv__ = _methods(_floor_divide)
    __mod__, __rmod__ = _methods(_modulo)
    __and__, __rand__ = _methods(_binary, "&")
    __or__, __ror__ = _methods(_binary, "|")
    __xor__, __rxor__ = _methods(_binary, "^")
    __lshift__, __rlshift__ = _methods(_shift, "<<")
    __rshift__, __rrshift__ = _methods(_shift, ">>")
    __lt__, __gt__ = _methods(_binary, "<")
    __le__, __ge__ = _methods(_binary, "<=")
    __eq__ = _methods(_binary, "==")[0]
    __ne__ = _methods(_binary, "!=")[0]

    def __neg__(self) -> "Traced":
        return (-0.0 if self.type.kind == "f" else 0) - self

    def __invert__(self) -> "Traced":
        return self ^ (-1 if self.type.kind == "i" else self.type.max)

    def __bool__(self) -> bool:
        raise LanguageError("a rule cannot branch on a run-time value; use select")


@rule
def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    """One of two values, both already computed."""
    if not isinstance(condition, Traced):
        return if_true if condition else if_false
    if_true, if_false = _unify(if_true, if_false)
    return emitter.get().apply("select", if_true.type, as_type(condition, boolean), if_true, if_false)


@rule
def maximum(first: Value, second: Value) -> Value:
    """The greater value; `second` if either is NaN."""
    return select(first > second, first, second)


@rule
def minimum(first: Value, second: Value) -> Value:
    """The lesser value; `second` if either is NaN."""
    return select(first < second, first, second)


@rule
def convert(value: Value, scalar: ScalarType) -> Value:
    """The same number in another type. Integers wrap; a float that becomes an integer must fit, and is truncated."""
    if not isinstance(value, Traced) or value.type is scalar:
        return as_type(value, scalar)
    if scalar is boolean:
        return value != 0
    if max(value.type.bits, scalar.bits) > 64:
        raise LanguageError(f"{value.type} cannot be converted to {scalar}")
    return emitter.get().apply("convert", scalar, value)


@rule
def like(model: Value, value: Value) -> Value:
    """`value` converted to the type of `model`, or to its element type if that is a pointer."""
    return convert(value, model.type)


@rule
def bitcast(value: Value, scalar: ScalarType) -> Value:
    """The same bits read as another type of the same width."""
    if value.type.bits != scalar.bits:
        raise LanguageError(f"{value.type} and {scalar} differ in width")
    if (value.type.kind == "f") == (scalar.kind == "f"):
        return convert(value, scalar)
    return emitter.get().apply("bitcast", scalar, value)
