"""Writes traced values as C, one operation to a line."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from ...language import LanguageError, ScalarType, boolean, int32, integer_type
from ...language.traced import COMPARISONS, Emitter, Traced, as_type, emitter
from .dialects import Dialect

_U128_COMPARISONS = {
    "<": "u128_less({0}, {1})",
    "<=": "!u128_less({1}, {0})",
    "==": "u128_equal({0}, {1})",
    "!=": "!u128_equal({0}, {1})",
}


def c_type(scalar: ScalarType) -> str:
    return "bool" if scalar is boolean else f"{scalar.kind}{scalar.bits}"


def writer() -> "Writer":
    return emitter.get()  # type: ignore[return-value]


class Expression(Traced):
    may_guard_barriers = False

    def __init__(self, code: str, scalar: ScalarType, assignable: bool = False) -> None:
        self.code, self.type, self.assignable = code, scalar, assignable

    def __format__(self, specification: str) -> str:
        return self.code


class Memory:
    """A typed pointer to global or local memory."""

    def __init__(self, code: str, scalar: ScalarType, space: str, assignable: bool = False) -> None:
        self.code, self.type, self.space, self.assignable = code, scalar, space, assignable

    def __format__(self, specification: str) -> str:
        return self.code

    def __iter__(self) -> NoReturn:
        raise LanguageError("a pointer has no length to loop over")  # Python would index it for ever.

    def _element(self, index: Any) -> str:
        if not (index.type.kind in "iu" if isinstance(index, Expression) else isinstance(index, int)):
            raise LanguageError("memory is indexed by one integer")
        return f"{self.code}[{index}]"

    def __getitem__(self, index: Any) -> Expression:
        return writer().value(self._element(index), self.type)

    def __setitem__(self, index: Any, value: Any) -> None:
        writer().line(f"{self._element(index)} = {as_type(value, self.type)};")

    def cast(self, scalar: ScalarType) -> "Memory":
        return Memory(f"(({writer().pointer_type(scalar, self.space)}){self.code})", scalar, self.space)

    def advanced(self, elements: Any) -> "Memory":
        name = writer().fresh("p")
        writer().line(f"{writer().pointer_type(self.type, self.space)} const {name} = &{self._element(elements)};")
        return Memory(name, self.type, self.space)


class Writer(Emitter):
    def __init__(self, dialect: Dialect, group_size: int) -> None:
        self.dialect, self.group_size = dialect, group_size
        self.declarations: list[str] = []
        self.lines: list[str] = []
        self.depth = 0  # Of run-time loops and branches.
        self.local_bytes = 0
        self.starts_early = False
        self._numbers = itertools.count()

    def fresh(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"

    def line(self, text: str) -> None:
        self.lines.append("    " * (self.depth + 1) + text)

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(head + " {")
        self.depth += 1
        yield
        self.depth -= 1
        self.line("}")

    def pointer_type(self, scalar: ScalarType, space: str) -> str:
        return f"{self.dialect.address_spaces[space]}{c_type(scalar)}*"

    def value(self, code: str, scalar: ScalarType) -> Expression:
        name = self.fresh("t")
        self.line(f"const {c_type(scalar)} {name} = {code};")
        return Expression(name, scalar)

    def variable_like(self, model: Expression | Memory, stem: str) -> Expression | Memory:
        """Declared at the top of the kernel, because a Python name outlives the block that first sets it."""
        name = self.fresh(stem)
        if isinstance(model, Memory):
            self.declarations.append(f"    {self.pointer_type(model.type, model.space)} {name};")
            return Memory(name, model.type, model.space, assignable=True)
        self.declarations.append(f"    {c_type(model.type)} {name};")
        return Expression(name, model.type, assignable=True)

    def local_array(self, scalar: ScalarType, count: int) -> Memory:
        name = self.fresh("shared")
        self.declarations.append("    " + self.dialect.local_array.format(type=c_type(scalar), name=name, count=count))
        self.local_bytes += (scalar.bytes * count + 15) & -16
        return Memory(name, scalar, "local")

    def primitive(self, name: str, result: ScalarType, *operands: Any) -> Expression:
        return self.value(self.dialect.primitives[name].format(*operands, type=c_type(result)), result)

    def constant(self, value: bool | int | float, scalar: ScalarType) -> Expression:
        if scalar.kind == "f":
            with np.errstate(over="ignore"):
                number = np.dtype(scalar.name).type(value)
            if np.isfinite(number):
                return Expression(f"({float(number).hex()}{'f' * (scalar.bits == 32)})", scalar)
            bits = self.constant(int(number.view(f"u{scalar.bytes}")), integer_type(scalar.bytes, signed=False))
            return self.apply("bitcast", scalar, bits)
        if scalar.bits == 128:
            halves = (f"(u64){half}UL" for half in divmod(int(value), 2**64))
            return self.primitive("join", scalar, *halves)
        if scalar is int32 and abs(value) < 2**31:
            return Expression(f"({value})" if value < 0 else str(value), scalar)
        return Expression(f"(({c_type(scalar)}){int(value) % 2**64:#x}UL)", scalar)

    def apply(self, operation: str, result: ScalarType, *operands: Any) -> Expression:
        source, name = operands[-1].type, c_type(result)
        if operation == "bitcast":
            return self.primitive(
                f"{name} from bits" if result.kind == "f" else f"bits of {c_type(source)}", result, *operands
            )
        if operation == "select":
            template = "{0} ? {1} : {2}"
        elif operation == "convert":
            template = f"({name}){{0}}"
        elif source.bits == 128:
            template = _U128_COMPARISONS[operation]
        elif operation in COMPARISONS or source.kind in "bf":
            template = f"{{0}} {operation} {{1}}"
        elif operation in ("+", "-", "*", "<<"):
            # Signed overflow is undefined in C, and narrow types are promoted to int; unsigned arithmetic wraps.
            unsigned = f"u{max(32, source.bits)}"
            template = f"({name})(({unsigned}){{0}} {operation} ({unsigned}){{1}})"
        else:
            template = f"({name})({{0}} {'/' if operation == 'quotient' else operation} {{1}})"
        return self.value(template.format(*operands), result)
