"""torch tensors, on the CPU and on CUDA."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..dtypes import dtype_name
from ..spec import WIDEST_LOAD
from .base import Detour, Library, Operand, UnsupportedError, converting, make_operand


class Torch(Library):
    kind = "torch tensor"
    pointer = address = staticmethod(torch.Tensor.data_ptr)  # type: ignore[assignment]

    def __init__(self, device: torch.device) -> None:
        self.device = str(device)
        self._device = device
        if device.type == "cuda":
            # The public getter builds a Stream object, which takes as long as a launch.
            self.stream = functools.partial(torch._C._cuda_getCurrentRawStream, device.index)  # type: ignore[method-assign]

    def allocator(self, dtype: str) -> Callable[[tuple[int, ...]], torch.Tensor]:
        return functools.partial(torch.empty, dtype=getattr(torch, dtype), device=self._device)

    def to_host(self, array: torch.Tensor) -> np.ndarray:
        return (array.float() if array.dtype is torch.bfloat16 else array).numpy(force=True)

    def from_host(self, array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array, device=self._device)

    def is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    def synchronize(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)

    def claim_for_writing(self, array: torch.Tensor) -> bool:
        torch.autograd.graph.increment_version(array)  # So that autograd notices if it saved this tensor.
        return True


_library = functools.cache(Torch)
_RESOLVE_NEGATION = converting(lambda tensor, home: tensor.resolve_neg(), stage=1)


def _inspect(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, device: Any, misalignment: int, negated: bool
) -> Operand | Detour:
    if device.type not in ("cpu", "cuda") or (device.type == "cuda" and torch.version.hip):
        raise UnsupportedError(f"must be on the CPU or an NVIDIA GPU, got a tensor on {device}; move it with .cpu()")
    if negated:
        return _RESOLVE_NEGATION
    return make_operand(_library(device), shape, dtype_name(dtype), strides, misalignment * (device.type == "cuda"))


def signature(tensor: torch.Tensor) -> tuple[Any, ...]:
    misalignment = tensor.data_ptr() % WIDEST_LOAD
    return _inspect, tensor.shape, tensor.stride(), tensor.dtype, tensor.device, misalignment, tensor.is_neg()
