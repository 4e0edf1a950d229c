"""The `torch.library` operators that compiled and exported graphs call. Importing this module registers them.

Each has the schema below, for the reasons in `torch_arguments`, and runs the public function of its name.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import shortlist

from ..ops.detect_options import Quantized
from ..ops.detections import Detections
from ..ops.topk import TopK
from .torch_arguments import pack, unpack
from .torch_gradients import GRADIENTS, as_saved, no_gradient_error
from .torch_shapes import RESULTS

_SCHEMA = "(Tensor[] tensors, SymInt[] integers, float[] floats, str template) -> Tensor[]"
_MAY_WAIT_FOR_THE_DEVICE = ("nms", "index_select", "take_along_axis", "to_image")


def _take(extra: Any, indices: Any) -> Any:
    return Detections(None, None, None, indices, None).take(extra)


def _to_image(boxes: Any, input_size: Any, image_sizes: Any, fit: str) -> Any:
    return Detections(boxes, None, None, None, None).to_image(input_size, image_sizes, fit).boxes


@torch.library.custom_op("shortlist::refuse_gradient", mutates_args=())
def _refuse_gradient(gradients: list[torch.Tensor], op: str) -> torch.Tensor:
    """Backward is traced whether or not it will run, and runs with zeros for unused results. So only this raises."""
    if any(gradient.any() for gradient in gradients):
        raise no_gradient_error(op)
    return gradients[0].new_zeros(())


_refuse_gradient.register_fake(lambda gradients, op: gradients[0].new_empty(()))


class _Operator:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function
        self._parameters = [parameter for parameter in inspect.signature(function).parameters if parameter != "out"]

    def register(self) -> None:
        tags = [torch.Tag.cudagraph_unsafe] * (self._name in _MAY_WAIT_FOR_THE_DEVICE)
        operator = torch.library.custom_op(
            f"shortlist::{self._name}", self._run, mutates_args=(), schema=_SCHEMA, tags=tags
        )
        operator.register_fake(self._empty_results)
        operator.register_autograd(self._backward, setup_context=self._save)

    def _arguments(self, packed: Any, has_data: bool) -> dict[str, Any]:
        arguments = dict(zip(self._parameters, unpack(*packed, has_data=has_data), strict=True))  # type: ignore[misc]
        forwarded = arguments.pop("options", {})
        return arguments | forwarded

    def _run(self, *packed: Any) -> list[torch.Tensor]:
        result = self._function(**self._arguments(packed, has_data=True))
        return list(result) if isinstance(result, tuple) else [result]

    def _empty_results(self, *packed: Any) -> list[torch.Tensor]:
        results = RESULTS[self._name](self._name, **self._arguments(packed, has_data=False))
        return [packed[0][0].new_empty(shape, dtype=dtype) for shape, dtype in results]

    def _save(self, ctx: Any, inputs: Any, output: list[torch.Tensor]) -> None:
        ctx.inputs = [(tensor.shape, tensor.dtype) for tensor in inputs[0]]
        if self._name in GRADIENTS:
            arguments = self._arguments(inputs, has_data=False)
            ctx.options = {name: arguments[name] for name in ("axis", "mode", "layout") if name in arguments}
            indices = output[1] if self._name == "topk" else arguments.get("indices")
            ctx.save_for_backward(as_saved(indices, output[0].device))

    def _backward(self, ctx: Any, gradients: list[torch.Tensor]) -> Any:
        nothing = [[None] * len(needed) if isinstance(needed, list) else None for needed in ctx.needs_input_grad]
        if self._name in GRADIENTS:
            shape, indices = ctx.inputs[0][0], ctx.saved_tensors[0]
            for_first = GRADIENTS[self._name](gradients[0], shape, indices=indices, **ctx.options)
            return [for_first, *[None] * (len(ctx.inputs) - 1)], *nothing[1:]
        zero = _refuse_gradient(gradients[:2], self._name)  # Only boxes and scores are floats.
        inputs = zip(ctx.inputs, ctx.needs_input_grad[0], strict=True)
        return [zero.to(dtype).expand(shape) if needed else None for (shape, dtype), needed in inputs], *nothing[1:]


def _register_all() -> None:
    functions: dict[str, Any] = vars(shortlist) | vars(shortlist.heads) | {"take": _take, "to_image": _to_image}
    for name in RESULTS:
        _Operator(name, functions[name]).register()


_register_all()


def _written(op: str, out: Any, results: list[torch.Tensor]) -> list[torch.Tensor]:
    targets = [out] if len(results) == 1 else list(out)
    for target, result in zip(targets, results, strict=True):
        if target.shape != result.shape or target.dtype != result.dtype or target.device != result.device:
            raise ValueError(f"{op}: out must have the shape, dtype and device of the result")
        target.copy_(result)
    return targets


def call_operator(name: str, arguments: tuple[Any, ...], out: Any) -> Any:
    """What the public function returns, by way of its operator. Dynamo traces this."""
    first = arguments[0]
    array = first.array if isinstance(first, Quantized) else first
    is_tensor = isinstance(array, torch.Tensor)
    if not is_tensor:  # Dynamo compiles NumPy code too.
        array = torch.as_tensor(np.asarray(array))
        first = Quantized(array, first.scale, first.zero_point) if isinstance(first, Quantized) else array
    tensors: list[Any] = []
    integers: list[Any] = []
    floats: list[Any] = []
    template = pack(name, (first, *arguments[1:]), tensors, integers, floats)
    results = getattr(torch.ops.shortlist, name)(tensors, integers, floats, template)
    if out is not None:
        results = _written(name, out, results)
    elif not is_tensor:
        results = [result.numpy() for result in results]
    return results[0] if len(results) == 1 else TopK(*results) if name == "topk" else Detections(*results)
