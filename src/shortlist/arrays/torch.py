"""torch tensors, on the CPU and on CUDA."""

import ctypes
import functools
import mmap
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from ..dtypes import dtype_name
from ..integrations.torch_autograd import run_with_gradient
from ..spec import WIDEST_LOAD, c_strides
from .base import Detour, Library, Operand, UnsupportedError, converting, make_operand, refused

_FRESH_BYTES = 32 << 20  # From this size the C library maps new memory for each allocation.


def _ask_for_huge_pages(tensor: torch.Tensor) -> None:
    """As NumPy does. Faulting in a new result a small page at a time takes several times as long as computing it."""
    start = ctypes.c_void_p(tensor.data_ptr() & -mmap.PAGESIZE)
    ctypes.CDLL(None).madvise(start, ctypes.c_size_t(tensor.nbytes), mmap.MADV_HUGEPAGE)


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
        empty, element, device = torch.empty, getattr(torch, dtype), self._device

        # Inductor's allocators take half as long as torch.empty, but know only the current device.
        quick = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}")
        if device.type == "cpu":

            def allocate_on_host(shape: tuple[int, ...]) -> torch.Tensor:
                tensor = quick(shape, _strides_of(shape), element)
                if tensor.nbytes >= _FRESH_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
                    _ask_for_huge_pages(tensor)
                return tensor

            return allocate_on_host

        def allocate(shape: tuple[int, ...]) -> torch.Tensor:
            # torch parses sizes given one by one 0.4 microseconds sooner than a tuple of them.
            return empty(*(shape or ((),)), dtype=element, device=device)

        current, index = torch._C._cuda_getDevice, device.index  # type: ignore[attr-defined]
        return lambda shape: quick(shape, _strides_of(shape), element) if current() == index else allocate(shape)

    def to_host(self, array: torch.Tensor) -> np.ndarray:
        return (array.float() if array.dtype is torch.bfloat16 else array).numpy(force=True)

    def from_host(self, array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array, device=self._device)

    def first(self, array: torch.Tensor, count: int) -> torch.Tensor:
        # Resizing takes a third of the time of a slice, which is nothing beside the wait for a GPU.
        return array.resize_(count) if self.device == "cpu" else array[:count]

    def is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    def synchronize(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)

    def claim_for_writing(self, array: torch.Tensor) -> bool:
        torch.autograd.graph.increment_version(array)  # So that autograd notices if it saved this tensor.
        return True


_library = functools.cache(Torch)
_strides_of = functools.lru_cache(maxsize=256)(c_strides)
_RESOLVE_NEGATION = converting(lambda tensor, home: tensor.resolve_neg(), stage=2)
_AUTOGRAD = Detour(run_with_gradient, stage=1, convert=lambda tensor, home: tensor.detach())
_is_grad_enabled = torch.is_grad_enabled


def _inspect(
    shape: Any, strides: Any, dtype: Any, device: Any, misalignment: int, negated: bool, differentiated: bool
) -> Operand | Detour:
    """`misalignment` is 0 for a null pointer, and otherwise counts from WIDEST_LOAD."""
    if device.type not in ("cpu", "cuda") or (device.type == "cuda" and torch.version.hip):
        raise UnsupportedError(f"must be on the CPU or an NVIDIA GPU, got a tensor on {device}; move it there")
    if torch.jit.is_tracing():  # Its sizes are new objects each time, so no cached plan hides it.
        raise UnsupportedError("cannot be followed by torch.jit.trace; use torch.compile or torch.export")
    if not misalignment and all(shape):
        raise UnsupportedError("must have its data in memory, got a tensor with no storage")
    if differentiated:
        return _AUTOGRAD
    if negated:
        return _RESOLVE_NEGATION
    misalignment = misalignment % WIDEST_LOAD if device.type == "cuda" else 0
    return make_operand(_library(device), shape, dtype_name(dtype), strides, misalignment)


def _why_unreadable(tensor: torch.Tensor) -> str:
    if tensor.is_nested:
        return "must be a dense tensor, got a nested one; pass its .to_padded_tensor(value)"
    if tensor.layout is not torch.strided:
        return f"must be a dense tensor, got the layout {tensor.layout}; pass its .to_dense()"
    if type(tensor) is not torch.Tensor:
        return f"must be a plain tensor, got a {type(tensor).__name__}; pass the tensor that holds its data"
    return "must have its data in memory, which tensors inside torch.func's transforms, such as vmap, do not"


def signature(tensor: torch.Tensor) -> tuple[Any, ...]:
    try:
        address = tensor.data_ptr()
        return (
            _inspect,
            tensor.shape,
            tensor.stride(),
            tensor.dtype,
            tensor.device,
            address and address % WIDEST_LOAD + WIDEST_LOAD,
            tensor.is_neg(),
            (tensor.requires_grad and _is_grad_enabled())
            or (forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None),
        )
    except RuntimeError:
        return refused(_why_unreadable(tensor))


def signature_for(tensor_type: Any) -> Callable[[torch.Tensor], tuple[Any, ...]]:
    """A subclass that takes over torch's operators, as DTensor does, need not mean what its memory holds."""
    if tensor_type.__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        return signature
    return lambda tensor: refused(_why_unreadable(tensor))
