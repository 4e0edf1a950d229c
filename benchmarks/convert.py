"""Untimed conversions between torch tensors and other libraries' arrays."""

from typing import Any

import ml_dtypes
import numpy as np
import torch


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """Shares a CPU tensor's memory and strides."""
    if tensor.dtype == torch.bfloat16:
        return tensor.cpu().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.cpu().numpy()


def to_tensor(array: Any) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array
    if type(array).__module__.startswith("pyopencl"):
        array = array.get()
    if not isinstance(array, np.ndarray | np.generic):
        return torch.from_dlpack(array)
    array = np.asarray(array, order="C")
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def storage_of(tensor: torch.Tensor) -> torch.Tensor:
    """All the memory that a view lies in, flat."""
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)


def duplicate(tensor: torch.Tensor) -> torch.Tensor:
    """A copy with the same strides and misalignment, which `clone` would tidy away."""
    return storage_of(tensor).clone().as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
