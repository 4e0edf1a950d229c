"""Eager calls on tensors that autograd follows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..arrays import to_host
from ..ops.detections import Detections
from ..ops.topk import TopK
from ..planning.operator import Request
from .torch_gradients import GRADIENTS, as_saved, no_gradient_error

_INDICES_ONLY = ("argmax", "argmin", "nms")
_OPTION_NAMES = {
    "topk": ("k", "axis", "largest", "sorted", "index_dtype", "layout"),
    "index_select": ("axis", "mode", "layout"),
    "take_along_axis": ("axis", "mode"),
    "flip": ("axis", "layout"),
    "take": (),
}


def _detached(request: Request) -> Request:
    return request._replace(arrays=tuple(a.detach() if isinstance(a, torch.Tensor) else a for a in request.arrays))


class Shortlist(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, request: Request, run: Callable[[Request], Any], *arrays: Any) -> Any:
        result = run(_detached(request))
        ctx.name, ctx.options, ctx.shape = request.operator.name, request.options, np.shape(arrays[0])
        if ctx.name in GRADIENTS:
            indices = result.indices if ctx.name == "topk" else arrays[1] if len(arrays) > 1 else None
            if not isinstance(indices, torch.Tensor | None):
                indices = to_host(indices, ctx.name, "indices").copy()  # torch takes no negative strides.
            ctx.save_for_backward(as_saved(indices, arrays[0].device))
        return result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor, *others: Any) -> Any:
        if ctx.name not in GRADIENTS:
            raise no_gradient_error(ctx.name)
        options = dict(zip(_OPTION_NAMES[ctx.name], ctx.options, strict=False))
        for_first = GRADIENTS[ctx.name](gradient, ctx.shape, indices=ctx.saved_tensors[0], **options)
        return None, None, for_first, *[None] * (len(ctx.needs_input_grad) - 3)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise NotImplementedError(f"{ctx.name}: has no forward-mode gradient; use backward, or detach its inputs")


def run_with_gradient(request: Request, operands: list[Any], run: Callable[[Request], Any]) -> Any:
    name = request.operator.name
    if name in _INDICES_ONLY:
        return run(_detached(request))
    if request.out is not None:
        raise ValueError(
            f"{name}: out cannot carry a gradient, and an input requires one; leave out `out`, or use torch.no_grad()"
        )
    if not isinstance(request.arrays[0], torch.Tensor):
        raise TypeError(
            f"{name}: {request.operator.inputs[0]} must be a tensor, because another input requires a gradient, "
            f"got {type(request.arrays[0]).__name__}; or detach that input"
        )
    result = Shortlist.apply(request, run, *request.arrays)
    return (TopK if name == "topk" else Detections)(*result) if isinstance(result, tuple) else result
