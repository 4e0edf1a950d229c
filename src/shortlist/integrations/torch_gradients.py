"""The gradient of each differentiable operator for its first input, written in torch so that it has one in turn."""

import math
from collections.abc import Callable
from typing import Any

import torch

from .torch_shapes import axes_of


def _in_range(indices: torch.Tensor, size: Any, mode: str) -> torch.Tensor:
    """The positions, from 0, that a gather read."""
    signed = indices.long()
    if size == 0:  # Nothing was read, and there is no remainder by 0.
        return signed
    if indices.dtype is torch.uint64:  # Those from 2**63 on became negative.
        wrapped = signed % size + 4 * (2**62 % size)
        signed = torch.where(signed < 0, wrapped if mode == "wrap" else size - 1, signed)
    return (signed if mode == "wrap" else signed.clamp(-size, size - 1)) % size


def _topk(gradient: Any, shape: Any, indices: Any, axis: Any, layout: Any, **others: Any) -> torch.Tensor:
    axes = axes_of("topk", axis, layout, len(shape))
    slot, lengths = min(axes, default=0), [shape[axis] for axis in axes]
    flat_shape = [*gradient.shape[:slot], math.prod(lengths), *gradient.shape[slot + 1 :]]
    flat = gradient.new_zeros(flat_shape).scatter(slot, indices.long(), gradient)
    unflattened = flat.reshape([*flat_shape[:slot], *lengths, *flat_shape[slot + 1 :]])
    return unflattened.movedim(tuple(range(slot, slot + len(axes))), axes)


def _index_select(
    gradient: Any, shape: Any, indices: Any, axis: Any, mode: str, layout: Any, **others: Any
) -> torch.Tensor:
    for position in axes_of("index_select", axis, layout, len(shape)):
        picked = gradient.flatten(position, position + indices.ndim - 1)
        zeros = picked.new_zeros([*picked.shape[:position], shape[position], *picked.shape[position + 1 :]])
        gradient = zeros.index_add(position, _in_range(indices.flatten(), shape[position], mode), picked)
    return gradient


def _take_along_axis(gradient: Any, shape: Any, indices: Any, axis: Any, mode: str, **others: Any) -> torch.Tensor:
    (along,) = axes_of("take_along_axis", axis, None, len(shape))
    zeros = gradient.new_zeros([*gradient.shape[:along], shape[along], *gradient.shape[along + 1 :]])
    positions = _in_range(indices.expand(gradient.shape), shape[along], mode)
    return zeros.scatter_add(along, positions, gradient).sum_to_size(shape)


def _flip(gradient: Any, shape: Any, axis: Any, layout: Any, **others: Any) -> torch.Tensor:
    return gradient.flip(axes_of("flip", axis, layout, len(shape)))


def _take(gradient: Any, shape: Any, indices: Any, **others: Any) -> torch.Tensor:
    if shape[1] == 0:  # Every slot is unused, and there is no row to clip its index to.
        return gradient.new_zeros(shape)
    rows = indices.reshape([*indices.shape, *[1] * (len(shape) - 2)])
    used = torch.where((rows >= 0) & (rows < shape[1]), gradient, 0)
    return _take_along_axis(used, shape, rows, axis=1, mode="clip")


# Each takes the gradient of the first result, the shape of the first input, and by name the indices that were given or
# found and the public function's options.
GRADIENTS: dict[str, Callable[..., torch.Tensor]] = {
    "topk": _topk,
    "index_select": _index_select,
    "take_along_axis": _take_along_axis,
    "flip": _flip,
    "take": _take,
}


def as_saved(indices: Any, device: torch.device) -> torch.Tensor | None:
    """Indices as autograd can keep them. Any but a tensor are copied, since autograd would not notice a change."""
    if indices is None or isinstance(indices, torch.Tensor):
        return indices
    return torch.tensor(indices, device=device)


def no_gradient_error(op: str) -> RuntimeError:
    return RuntimeError(
        f"{op}: has no gradient, yet backward reached its result; detach its inputs, "
        "and use Detections.take to pick differentiable rows"
    )
