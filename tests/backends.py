"""Moves NumPy arrays to each back end and back, keeping their strides and offsets."""

import ctypes
import functools
import os

import ml_dtypes
import numpy as np
import pytest

import shortlist as sl

HOW_TO_GET_OPENCL = (
    "no OpenCL device: put micromamba, mamba or conda on the PATH and run `make test` again, which then installs "
    "PoCL 7 from conda-forge, or install your GPU's OpenCL driver"
)


def spanned_memory(array):
    """The bytes that a view spans, gaps included, from a 16-byte boundary, and the view's offset in them."""
    low, high = np.lib.array_utils.byte_bounds(array)
    offset = array.ctypes.data - low + low % 16
    memory = np.zeros(high - low + low % 16, np.uint8)
    if array.size:
        ctypes.memmove(memory.ctypes.data + low % 16, low, high - low)
    return memory, offset


class Backend:
    name = device = "cpu"
    compiles_slowly = False  # If so, tests keep to a few kernel variants.

    def put(self, array):
        return array

    def get(self, array):
        return array

    def fetch(self, result):
        """An array, or a TopK or Detections of them, on the host."""
        return result._make(map(self.get, result)) if hasattr(result, "_fields") else self.get(result)

    def moved(self, value):
        if isinstance(value, sl.Quantized | sl.Priors):
            return value._make(map(self.moved, value))
        return self.put(value) if isinstance(value, np.ndarray) else value

    def run(self, op, *args, kernel=None, **options):
        """Call `op` with every NumPy argument moved to the device, through a plan if a kernel is named."""
        args = [self.moved(value) for value in args]
        options = {name: self.moved(value) for name, value in options.items()}
        if kernel is None:
            return self.fetch(op(*args, **options))
        arrays = [
            value
            for value in args
            if hasattr(value, "strides") or hasattr(value, "stride") or isinstance(value, sl.Quantized)
        ]
        return self.fetch(sl.plan(op, *args, kernel=kernel, **options)(*arrays))


class OpenCL(Backend):
    name = "opencl"

    def __init__(self):
        import pyopencl as cl
        import pyopencl.array

        from shortlist.arrays.pyopencl import all_devices

        self.cl = cl
        usable = [all_devices()[int(found.name[7:])] for found in sl.devices() if found.name.startswith("opencl:")]
        chosen = max(usable, key=lambda device: bool(device.type & cl.device_type.GPU))
        self.device = f"opencl:{all_devices().index(chosen)}"
        self.queue = cl.CommandQueue(cl.Context([chosen]))
        self.compiles_slowly = not chosen.type & cl.device_type.GPU

    def put(self, array):
        if not array.size:
            return self.cl.array.empty(self.queue, array.shape, array.dtype)
        memory, offset = spanned_memory(array)
        data = self.cl.array.to_device(self.queue, memory).data
        return self.cl.array.Array(
            self.queue, array.shape, array.dtype, strides=array.strides, data=data, offset=offset
        )

    def get(self, array):
        assert isinstance(array, self.cl.array.Array)
        return array.get()


class Cuda(Backend):
    """torch tensors. torch has no negative strides, so such views are copied."""

    name, device = "cuda", "cuda:0"

    def __init__(self):
        import torch

        self.torch = torch

    def put(self, array):
        dtype = getattr(self.torch, array.dtype.name)
        if not array.size:
            return self.torch.empty(array.shape, dtype=dtype, device=self.device)
        array = array.copy() if min(array.strides, default=0) < 0 else array
        memory, offset = spanned_memory(array)
        flat = self.torch.from_numpy(memory).to(self.device).view(dtype)
        return flat.as_strided(
            array.shape, [step // array.itemsize for step in array.strides], offset // array.itemsize
        )

    def get(self, array):
        assert array.is_cuda
        if array.dtype is self.torch.bfloat16:
            return array.view(self.torch.int16).cpu().numpy().view(ml_dtypes.bfloat16)
        return array.cpu().numpy()


@functools.cache
def backend(name):
    """The named back end; skips the test if it has no device, except that CI must have OpenCL."""
    if name == "cpu":
        return Backend()
    reason = sl.unavailable_backends().get(name)
    if reason and name == "opencl":
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{HOW_TO_GET_OPENCL} ({reason})")
    if reason:
        pytest.skip(reason)
    return OpenCL() if name == "opencl" else Cuda()
