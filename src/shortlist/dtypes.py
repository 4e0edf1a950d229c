"""The element types that arrays may have, independent of any array library."""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from .language import ScalarType, integer_type


class DType(NamedTuple):
    name: str
    kind: str  # NumPy's letters: b, i, u or f.
    itemsize: int
    infinity: int = 0  # The bits of +inf; a greater magnitude is a NaN.

    @property
    def bits(self) -> ScalarType:
        """The signed integer type that kernels read an element as."""
        return integer_type(self.itemsize)

    @property
    def integer(self) -> ScalarType:
        """The kernel type with the same values, for an integer dtype."""
        return integer_type(self.itemsize, signed=self.kind == "i")


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("bool", "b", 1),
        *(DType(f"int{8 * size}", "i", size) for size in (1, 2, 4, 8)),
        *(DType(f"uint{8 * size}", "u", size) for size in (1, 2, 4, 8)),
        DType("float16", "f", 2, 0x7C00),
        DType("bfloat16", "f", 2, 0x7F80),
        DType("float32", "f", 4, 0x7F80_0000),
        DType("float64", "f", 8, 0x7FF0_0000_0000_0000),
    )
}


def dtype_name(dtype: Any) -> str:
    """The name of a dtype given as a string, or as a NumPy or torch type. It need not be one of `DTYPES`."""
    if isinstance(dtype, type | np.dtype):
        with contextlib.suppress(TypeError):  # An abstract type, such as np.integer, is left for the caller to refuse.
            return np.dtype(dtype).name
    return str(dtype).removeprefix("torch.")
