"""The scalar types of the kernel language. Each serves as an annotation and as a cast."""

from typing import Any


class ScalarType:
    def __init__(self, name: str, kind: str, bits: int) -> None:
        self.name = name
        self.kind = kind  # NumPy's letters: b, i, u or f.
        self.bits = bits
        self.bytes = max(1, bits // 8)
        self.min = -(1 << bits - 1) if kind == "i" else 0
        self.max = (1 << bits - (kind == "i")) - 1

    def __call__(self, value: Any) -> Any:
        from .traced import convert

        return convert(value, self)

    def __repr__(self) -> str:
        return self.name


# Declared as Any so that type checkers accept them in annotations.
boolean: Any = ScalarType("boolean", "b", 1)
int8: Any = ScalarType("int8", "i", 8)
int16: Any = ScalarType("int16", "i", 16)
int32: Any = ScalarType("int32", "i", 32)
int64: Any = ScalarType("int64", "i", 64)
uint8: Any = ScalarType("uint8", "u", 8)
uint16: Any = ScalarType("uint16", "u", 16)
uint32: Any = ScalarType("uint32", "u", 32)
uint64: Any = ScalarType("uint64", "u", 64)
uint128: Any = ScalarType("uint128", "u", 128)  # GPU only: it is moved and compared, and has no arithmetic.
float32: Any = ScalarType("float32", "f", 32)
float64: Any = ScalarType("float64", "f", 64)

_SIGNED = {1: int8, 2: int16, 4: int32, 8: int64}
_UNSIGNED = {1: uint8, 2: uint16, 4: uint32, 8: uint64, 16: uint128}


def integer_type(size: int, signed: bool = True) -> ScalarType:
    """The integer type of `size` bytes."""
    return (_SIGNED if signed else _UNSIGNED)[size]
