"""NumPy arrays."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from .base import Detour, Library, Operand, converting, element_strides, make_operand, numpy_dtype

# NumPy's ABI puts the data pointer right after the object header, where its PyArray_DATA macro reads it.
# `array.ctypes.data` gives the same number in ten times as long, which a tiny call would feel.
_DATA_FIELD = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


class NumPy(Library):
    kind = "NumPy array"
    device = "cpu"

    # The CPU's back end reads that field itself, so this is only the quickest function that returns its argument.
    pointer = staticmethod(np.asanyarray)  # type: ignore[assignment]

    def address(self, array: np.ndarray) -> int:
        return _word_at(id(array) + _DATA_FIELD).value

    def allocator(self, dtype: str) -> Callable[[tuple[int, ...]], np.ndarray]:
        empty, element = np.empty, numpy_dtype(dtype)
        return lambda shape: empty(shape, element)

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def from_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def claim_for_writing(self, array: np.ndarray) -> bool:
        return array.flags.writeable

    def first(self, array: np.ndarray, count: int) -> np.ndarray:
        array.resize(count, refcheck=False)  # Gives the rest back, where a view would keep it.
        return array


_LIBRARY = NumPy()
_NATIVE_COPY = converting(lambda array, home: array.astype(array.dtype.newbyteorder("="), order="C"), stage=2)


def _inspect(shape: tuple[int, ...], byte_strides: tuple[int, ...], dtype: np.dtype) -> Operand | Detour:
    strides = element_strides(shape, byte_strides, dtype.itemsize)
    operand = make_operand(_LIBRARY, shape, dtype.name, strides)
    return operand if dtype.isnative and strides is not None else _NATIVE_COPY


def signature(array: np.ndarray) -> tuple[Any, ...]:
    return _inspect, array.shape, array.strides, array.dtype
