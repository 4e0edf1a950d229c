"""CuPy arrays."""

import functools
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from ..spec import WIDEST_LOAD
from .base import Library, Operand, UnsupportedError, element_strides, make_operand, numpy_dtype


class CuPy(Library):
    kind = "CuPy array"

    def __init__(self, index: int) -> None:
        self.device = f"cuda:{index}"
        self._index = index

    def pointer(self, array: Any) -> int:
        return array.data.ptr

    def allocator(self, dtype: str) -> Callable[[tuple[int, ...]], Any]:
        element = numpy_dtype(dtype)

        def allocate(shape: tuple[int, ...]) -> Any:
            with cupy.cuda.Device(self._index):
                return cupy.empty(shape, element)

        return allocate

    def to_host(self, array: Any) -> np.ndarray:
        return array.get()

    def from_host(self, array: np.ndarray) -> Any:
        with cupy.cuda.Device(self._index):
            return cupy.asarray(array)

    def stream(self) -> int:
        return cupy.cuda.get_current_stream(self._index).ptr

    def is_capturing(self) -> bool:
        return cupy.cuda.get_current_stream(self._index).is_capturing()

    def synchronize(self) -> None:
        cupy.cuda.Device(self._index).synchronize()


_library = functools.cache(CuPy)


def _inspect(shape: Any, byte_strides: Any, dtype: np.dtype, index: int, misalignment: int) -> Operand:
    strides = element_strides(shape, byte_strides, dtype.itemsize)
    if strides is None or not dtype.isnative:
        raise UnsupportedError("must have native byte order and strides of whole elements; pass a copy")
    return make_operand(_library(index), shape, dtype.name, strides, misalignment)


def signature(array: Any) -> tuple[Any, ...]:
    memory = array.data
    return _inspect, array.shape, array.strides, array.dtype, memory.device_id, memory.ptr % WIDEST_LOAD
