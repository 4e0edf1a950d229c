"""Device times of our calls on PyOpenCL arrays."""

import statistics
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.tools
import torch

from .case import Job
from .convert import storage_of, to_numpy
from .cuda_timing import Runs, call_all

_SPIN = """
kernel void spin(global uint *state, int steps) {
    uint x = *state;
    for (int i = 0; i < steps; i++) x = (x ^ x >> 7) * 2654435761u + 1;
    *state = x;
}
"""
_SPIN_STEPS = 2**20  # Several milliseconds.
_CALLS = 16
_SAMPLES = 3


class OpenCL:
    def __init__(self, model: str) -> None:
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
        matches = [device for device in devices if device.name == model]
        if not matches:
            raise RuntimeError(f"OpenCL has no {model}, only {[device.name for device in devices]}")
        context = cl.Context(matches[:1])
        self._queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(self._queue))
        self._spin = cl.Kernel(cl.Program(context, _SPIN).build(), "spin")
        self._state = cl.array.to_device(self._queue, np.zeros(1, np.uint32))

    def copies(self, job: Job, count: int) -> list[Job]:
        """The job on PyOpenCL arrays with the tensors' strides and offsets, `count` times over if needed."""
        self._pool.free_held()
        on_host = {}

        def upload(tensor: torch.Tensor) -> Any:
            if id(tensor) not in on_host:
                on_host[id(tensor)] = to_numpy(storage_of(tensor))
            flat = cl.array.to_device(self._queue, on_host[id(tensor)], allocator=self._pool)
            return cl.array.Array(
                self._queue,
                tuple(tensor.shape),
                flat.dtype,
                allocator=self._pool,
                data=flat.base_data,
                offset=tensor.storage_offset() * tensor.itemsize,
                strides=tuple(stride * tensor.itemsize for stride in tensor.stride()),
            )

        return [job.converted(upload) for _ in range(min(count, _CALLS))]

    def device_us(self, runs: Runs) -> tuple[float, Any]:
        """The median time of a call, and a result.

        The calls queue up behind a spinning kernel, so that the device runs them without waiting for the host.
        A call that itself waits for the device, as `nms` does, has the host's share in its time.
        """
        calls = [runs[i % len(runs)] for i in range(_CALLS)]
        call_all(calls)
        samples = []
        for _ in range(_SAMPLES):
            before = self._mark(_SPIN_STEPS)
            result = call_all(calls)
            after = self._mark(0)
            self._queue.finish()
            samples.append((after.profile.start - before.profile.end) / 1e3 / _CALLS)
        return statistics.median(samples), result

    def _mark(self, steps: int) -> Any:
        return self._spin(self._queue, (1,), (1,), self._state.data, np.int32(steps))
