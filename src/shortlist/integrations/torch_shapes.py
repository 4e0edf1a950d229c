"""The shapes and dtypes of each operator's results, for sizes that may be symbolic.

Planning would fix every size, so it is not used here, and a compiled call is validated when it runs.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from ..dtypes import dtype_name
from ..ops.axes import plain_axis, resolve_axes
from ..ops.detect import detect

Results = list[tuple[Any, torch.dtype]]


def _shape_of(array: Any) -> list[Any]:
    if isinstance(array, tuple):
        return [len(array), *(_shape_of(array[0]) if array else ())]
    return list(getattr(array, "shape", ()))


def _size(value: Any) -> Any:
    """`value` if it is an integer; otherwise the size is known only when the call runs."""
    if isinstance(value, int | torch.SymInt):
        return torch.sym_max(value, 0)
    return torch.library.get_ctx().new_dynamic_size()


def axes_of(op: str, axis: Any, layout: Any, rank: int) -> tuple[int, ...]:
    if isinstance(axis, torch.Tensor):
        raise TypeError(f"{op}: axis decides the result's shape, so a compiled call needs an integer, got an array")
    return resolve_axes(op, plain_axis(op, axis), layout, rank)


def _index_dtype(op: str, index_dtype: Any) -> torch.dtype:
    if not isinstance(dtype := getattr(torch, dtype_name(index_dtype), None), torch.dtype):
        raise TypeError(f"{op}: index_dtype must be an integer dtype such as int64, got {index_dtype!r}")
    return dtype


def _best_index(op: str, x: Any, axis: Any, keepdims: Any, index_dtype: Any, layout: Any, **others: Any) -> Results:
    axes = axes_of(op, axis, layout, x.ndim)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes]
    return [(shape, _index_dtype(op, index_dtype))]


def _topk(op: str, x: Any, k: Any, axis: Any, index_dtype: Any, layout: Any, **others: Any) -> Results:
    axes = axes_of(op, axis, layout, x.ndim)
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    shape.insert(min(axes, default=0), _size(k))
    return [(shape, x.dtype), (shape, _index_dtype(op, index_dtype))]


def _index_select(op: str, x: Any, indices: Any, axis: Any, mode: Any, layout: Any) -> Results:
    shape = list(x.shape)
    if picks := _shape_of(indices):  # If not, it is torch's argument order, which the call will point out.
        for position in sorted(axes_of(op, axis, layout, x.ndim), reverse=True):
            shape[position : position + 1] = picks
    return [(shape, x.dtype)]


def _take_along_axis(op: str, x: Any, indices: Any, axis: Any, mode: Any) -> Results:
    axes = axes_of(op, axis, None, x.ndim)
    others = [1 if position in axes else size for position, size in enumerate(x.shape)]
    return [(torch.broadcast_shapes(others, _shape_of(indices)), x.dtype)]


def _flip(op: str, x: Any, **others: Any) -> Results:
    return [(x.shape, x.dtype)]


def _to_image(op: str, boxes: Any, **others: Any) -> Results:
    return [(boxes.shape, torch.float32)]


def _take(op: str, extra: Any, indices: Any) -> Results:
    return [((*indices.shape, *extra.shape[2:]), extra.dtype)]


def _nms(op: str, **arguments: Any) -> Results:
    return [([torch.library.get_ctx().new_dynamic_size()], torch.int64)]


def _detections(op: str, **arguments: Any) -> Results:
    first = next(iter(arguments.values()))
    images = getattr(first, "array", first).shape[0]
    slots = _size(((detect.__kwdefaults__ or {}) | arguments)["max_detections"])
    columns = [((images, slots), dtype) for dtype in (torch.float32, torch.int64, torch.int64)]
    return [((images, slots, 4), torch.float32), *columns, ((images,), torch.int64)]


def _detection_output(
    op: str, conf: Any, priors: Any, top_k: Any, keep_top_k: Any, normalized: Any, **others: Any
) -> Results:
    images, *scores = _shape_of(conf)
    keep_top_k = keep_top_k[0] if isinstance(keep_top_k, tuple) else keep_top_k
    if isinstance(keep_top_k, torch.Tensor) or isinstance(top_k, torch.Tensor):
        rows = _size(None)
    elif keep_top_k > 0:
        rows = images * keep_top_k
    else:
        anchors = _shape_of(priors)[-1] // (4 if normalized else 5)
        rows = images * (math.prod(scores) // anchors * top_k if top_k > 0 else math.prod(scores))
    return [((1, 1, rows, 7), torch.float32)]


# Each takes the operator's name, then the public function's arguments by name.
RESULTS: dict[str, Callable[..., Results]] = {
    **dict.fromkeys(("argmax", "argmin"), _best_index),
    "topk": _topk,
    "index_select": _index_select,
    "take_along_axis": _take_along_axis,
    "flip": _flip,
    "nms": _nms,
    **dict.fromkeys(("detect", "yolov5", "yolov8", "yolox", "detr", "tflite_ssd"), _detections),
    "detection_output": _detection_output,
    "take": _take,
    "to_image": _to_image,
}
