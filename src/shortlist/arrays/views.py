"""The library of `View`s, which stand in for DLPack producers: a producer can lend memory but not allocate it."""

import dataclasses
import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ..dtypes import DTYPES
from ..spec import WIDEST_LOAD, Spec, c_strides
from .base import Library, Operand, make_operand
from .capsule import View

_XLA_ALIGNMENT = 64  # JAX copies memory that is less aligned.


class HostViews(Library):
    kind = "DLPack array"
    device = "cpu"

    def pointer(self, array: View) -> int:
        return array.pointer

    def _reserve(self, size: int) -> tuple[int, Any]:
        """The address of so many bytes, and their owner."""
        memory = np.empty(size + _XLA_ALIGNMENT, np.uint8)
        return (memory.ctypes.data + _XLA_ALIGNMENT - 1) & -_XLA_ALIGNMENT, memory

    def _empty(self, dtype: str, shape: tuple[int, ...]) -> View:
        pointer, owner = self._reserve(math.prod(shape) * DTYPES[dtype].itemsize)
        return View(pointer, tuple(shape), c_strides(shape), dtype, self.device, owner)

    def allocator(self, dtype: str) -> Callable[[tuple[int, ...]], View]:
        return functools.partial(self._empty, dtype)

    def to_host(self, array: View) -> np.ndarray:
        if array.dtype == "bfloat16":
            return np.asarray(array.bits().astype(np.uint32) << 16).view(np.float32)
        return array.bits().view(array.dtype)

    def from_host(self, array: np.ndarray) -> View:
        view = self._empty(array.dtype.name, array.shape)
        self.to_host(view)[...] = array
        return view

    def first(self, array: View, count: int) -> View:
        return array[:count]


def _driver(function: str, *arguments: Any) -> Any:
    from cuda.bindings import driver

    status, *results = getattr(driver, function)(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        error = MemoryError if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else RuntimeError
        raise error(f"shortlist: {function} failed with {status.name}")
    return results[0] if results else None


class _Allocation:
    """Device memory is freed when this is."""


class CudaViews(HostViews):
    """Everything happens on the default stream."""

    def __init__(self, device: str) -> None:
        self.device = device

    @functools.cached_property
    def _context(self) -> Any:
        _driver("cuInit", 0)
        return _driver("cuDevicePrimaryCtxRetain", _driver("cuDeviceGet", int(self.device.partition(":")[2])))

    def _call(self, function: str, *arguments: Any) -> Any:
        _driver("cuCtxPushCurrent", self._context)
        try:
            return _driver(function, *arguments)
        finally:
            _driver("cuCtxPopCurrent")

    def _reserve(self, size: int) -> tuple[int, Any]:
        pointer, owner = int(self._call("cuMemAllocAsync", max(size, 1), self.stream())), _Allocation()
        weakref.finalize(owner, self._call, "cuMemFreeAsync", pointer, self.stream()).atexit = False
        return pointer, owner

    def to_host(self, array: View) -> np.ndarray:
        start, end = Spec(array.shape, array.dtype, strides=array.strides).extent
        itemsize = DTYPES[array.dtype].itemsize
        pointer, owner = super()._reserve((end - start) * itemsize)
        if end > start:
            self._call("cuMemcpyDtoH", pointer, array.pointer + start * itemsize, (end - start) * itemsize)
        return super().to_host(dataclasses.replace(array, pointer=pointer - start * itemsize, owner=owner))

    def from_host(self, array: np.ndarray) -> View:
        view, source = self._empty(array.dtype.name, array.shape), np.ascontiguousarray(array)
        if array.size:
            self._call("cuMemcpyHtoD", view.pointer, source.ctypes.data, source.nbytes)
        return view

    def synchronize(self) -> None:
        self._call("cuStreamSynchronize", self.stream())


@functools.cache
def library_on(device: str) -> HostViews:
    return HostViews() if device == "cpu" else CudaViews(device)


def _inspect(shape: Any, strides: Any, dtype: str, device: str, misalignment: int) -> Operand:
    return make_operand(library_on(device), shape, dtype, strides, misalignment * (device != "cpu"))


def signature(view: View) -> tuple[Any, ...]:
    return _inspect, view.shape, view.strides, view.dtype, view.device, view.pointer % WIDEST_LOAD
