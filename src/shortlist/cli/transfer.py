"""Carries arrays to a device and back. The library never does: it works where the data already is."""

import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import shortlist as sl


class Transfer(NamedTuple):
    put: Callable[[np.ndarray], Any]
    get: Callable[[Any], np.ndarray]


def transfer_to(device: str) -> Transfer:
    if device == "cpu":
        return Transfer(np.asarray, np.asarray)
    kind, _, number = device.partition(":")
    names = [known.name for known in sl.devices()]
    if device not in names:
        reason = sl.unavailable_backends().get(kind) or f"the devices are {', '.join(names)}"
        raise ValueError(f"cannot use {device}: {reason}")
    put, get = (_opencl if kind == "opencl" else _cuda)(int(number))
    # A file's array may be read-only, strided or of the other byte order, and the libraries take none of those.
    return Transfer(lambda array: put(array.astype(array.dtype.newbyteorder("="), order="C")), get)


def _opencl(number: int) -> Transfer:
    import pyopencl as cl
    from pyopencl.array import to_device

    device = [device for platform in cl.get_platforms() for device in platform.get_devices()][number]
    queue = cl.CommandQueue(cl.Context([device]))
    return Transfer(lambda array: to_device(queue, array), lambda array: array.get())


def _cuda(number: int) -> Transfer:
    if importlib.util.find_spec("cupy"):
        import cupy

        cupy.cuda.Device(number).use()
        return Transfer(cupy.asarray, cupy.asnumpy)
    if importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            return Transfer(lambda array: torch.from_numpy(array).cuda(number), lambda array: array.cpu().numpy())
    raise ImportError(
        f"cuda:{number} needs CuPy or a CUDA build of torch to hold the arrays: "
        "pip install cupy-cuda13x, or cupy-cuda12x for CUDA 12"
    )
