"""`pyopencl.array` arrays. Work goes to the first input's queue, and results come from its allocator."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from ..spec import WIDEST_LOAD, c_strides
from .base import Library, Operand, UnsupportedError, element_strides, make_operand, numpy_dtype

_MAX_BUFFER_BITS = 48


@functools.cache
def all_devices() -> list[Any]:
    """Every platform's devices, in the order that the names "opencl:N" follow."""
    return [device for platform in cl.get_platforms() for device in platform.get_devices()]


class PyOpenCL(Library):
    kind = "PyOpenCL array"
    assigns_views = False

    def __init__(self, queue: Any, allocate: Any) -> None:
        self.queue = queue
        self._user_allocator = allocate
        device = queue.device
        while device not in all_devices():
            device = device.parent_device
        self.device = f"opencl:{all_devices().index(device)}"

    def pointer(self, array: Any) -> Any:
        return array  # The back end needs its buffer, its offset and its events.

    def address(self, array: Any) -> int:
        if not array.size:
            return 0
        memory = array.base_data
        return array.offset + (
            memory.svm_ptr if isinstance(memory, cl.SVMPointer) else memory.int_ptr << _MAX_BUFFER_BITS
        )

    def allocator(self, dtype: str) -> Callable[[tuple[int, ...]], Any]:
        return functools.partial(cl.array.Array, self.queue, dtype=numpy_dtype(dtype), allocator=self._user_allocator)

    def to_host(self, array: Any) -> np.ndarray:
        if not array.size:
            return np.empty(array.shape, array.dtype)
        # `get` refuses strided arrays, so copy the bytes that the view spans.
        reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
        start = sum(min(reach, 0) for reach in reaches)
        spanned = np.empty(sum(map(abs, reaches)) + array.dtype.itemsize, np.uint8)
        cl.enqueue_copy(self.queue, spanned, array.base_data, src_offset=array.offset + start, wait_for=array.events)
        return np.ndarray(array.shape, array.dtype, spanned, -start, array.strides)

    def from_host(self, array: np.ndarray) -> Any:
        return cl.array.to_device(self.queue, array.copy())

    def assign(self, destination: Any, source: Any) -> None:
        """Both are contiguous. A copy of bytes serves the dtypes that PyOpenCL has no kernels for."""
        if source.size:
            place = {"byte_count": source.nbytes, "dst_offset": destination.offset}
            waits = source.events + destination.events
            # Waits, because the source is a temporary, which a pool would hand out again at once.
            cl.enqueue_copy(self.queue, destination.base_data, source.data, wait_for=waits, **place).wait()

    def synchronize(self) -> None:
        self.queue.finish()

    def shares_memory_with(self, other: Library) -> bool:
        return isinstance(other, PyOpenCL) and other.queue.context == self.queue.context

    def claim_for_writing(self, array: Any) -> bool:
        return not (isinstance(array.base_data, cl.Buffer) and array.base_data.flags & cl.mem_flags.READ_ONLY)


def _inspect(shape: Any, byte_strides: Any, dtype: np.dtype, queue: Any, allocate: Any, misalignment: int) -> Operand:
    if queue is None:
        raise UnsupportedError("must have a command queue; pass array.with_queue(queue)")
    strides = element_strides(shape, byte_strides, dtype.itemsize) if math.prod(shape) else c_strides(shape)
    if strides is None or not dtype.isnative:
        raise UnsupportedError("must have native byte order and strides of whole elements; pass a copy")
    return make_operand(PyOpenCL(queue, allocate), shape, dtype.name, strides, misalignment)


def signature(array: Any) -> tuple[Any, ...]:
    return _inspect, array.shape, array.strides, array.dtype, array.queue, array.allocator, array.offset % WIDEST_LOAD
