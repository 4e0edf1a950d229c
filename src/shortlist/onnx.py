"""Operators for `onnx.reference.ReferenceEvaluator(model, new_ops=shortlist.onnx.OPS)`.

They take the place of the evaluator's ArgMax, ArgMin, TopK, Gather, GatherElements and NonMaxSuppression, and add
OpenVINO's DetectionOutput and PriorBox in the domain "org.openvinotoolkit".
"""

from typing import Any

import numpy as np

try:
    from onnx.reference.op_run import OpRun
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("shortlist.onnx needs the onnx package: pip install onnx") from error

from . import argmax, argmin, detection_output, index_select, nms, prior_boxes, take_along_axis, topk
from .dtypes import DTYPES

__all__ = ["OPS"]

_OPENVINO = "org.openvinotoolkit"


def _single(op: str, name: str, value: Any) -> Any:
    """The number in an input of one element, which exporters give rank 0 or 1."""
    if np.size(value) != 1:
        raise ValueError(f"{op}: {name} must have one element, got shape {np.shape(value)}")
    return np.asarray(value).item()


def _gathered(gather: Any, data: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
    """ONNX also gathers strings, complex numbers and small floats, which kernels do not read: gather positions."""
    if data.dtype.name in DTYPES:
        return gather(data, indices, axis)
    return data.ravel()[gather(np.arange(data.size).reshape(data.shape), indices, axis)]


def _best_index(select: Any, data: np.ndarray, axis: int, keepdims: int, select_last_index: int) -> tuple[np.ndarray]:
    return (select(data, axis, keepdims=bool(keepdims), ties="last" if select_last_index else "first"),)


class ArgMax(OpRun):
    def _run(self, data: np.ndarray, **attributes: Any) -> Any:
        return _best_index(argmax, data, **attributes)


class ArgMin(OpRun):
    def _run(self, data: np.ndarray, **attributes: Any) -> Any:
        return _best_index(argmin, data, **attributes)


class TopK(OpRun):
    def _run(self, x: np.ndarray, count: Any = None, *, axis: int, largest: int, sorted: int, k: Any = None) -> Any:
        k = _single("TopK", "K", k if count is None else count)  # Before opset 10 it was an attribute.
        return tuple(topk(x, k, axis, largest=bool(largest), sorted=bool(sorted)))


class Gather(OpRun):
    def _run(self, data: np.ndarray, indices: np.ndarray, *, axis: int) -> Any:
        picked = _gathered(index_select, np.asarray(data), np.atleast_1d(indices), axis)
        return (picked if np.ndim(indices) else picked.squeeze(axis),)


class GatherElements(OpRun):
    def _run(self, data: np.ndarray, indices: np.ndarray, *, axis: int) -> Any:
        # ONNX does not broadcast: the result has the indices' shape, which off the axis may be less than the data's.
        if data.ndim != indices.ndim or not -data.ndim <= axis < data.ndim:
            raise ValueError(
                f"GatherElements: data and indices must have one rank that holds axis {axis}, "
                f"got shapes {data.shape} and {indices.shape}"
            )
        reach = [slice(size) for size in indices.shape]
        reach[axis] = slice(None)
        if any(np.delete(np.greater(indices.shape, data.shape), axis)):
            raise ValueError(f"GatherElements: indices must fit in {data.shape} off axis {axis}, got {indices.shape}")
        return (_gathered(take_along_axis, data[*reach], indices, axis),)


class NonMaxSuppression(OpRun):
    def _run(
        self,
        boxes: np.ndarray,
        scores: np.ndarray,
        max_output_boxes_per_class: Any = None,
        iou_threshold: Any = None,
        score_threshold: Any = None,
        *,
        center_point_box: int,
    ) -> Any:
        op = "NonMaxSuppression"
        if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
            raise ValueError(
                f"{op}: boxes must have shape [B, N, 4] and scores [B, C, N], got {boxes.shape} and {scores.shape}"
            )
        most = 0 if max_output_boxes_per_class is None else _single(op, "the most boxes", max_output_boxes_per_class)
        options: dict[str, Any] = {
            "iou_threshold": 0.0 if iou_threshold is None else _single(op, "iou_threshold", iou_threshold),
            "score_threshold": None if score_threshold is None else _single(op, "score_threshold", score_threshold),
            "max_detections": max(most, 0),
            "box_format": "cxcywh" if center_point_box else "yxyx",
        }
        if not center_point_box:  # ONNX takes either diagonal pair of corners.
            pair = boxes[..., :2], boxes[..., 2:]
            boxes = np.concatenate([np.minimum(*pair), np.maximum(*pair)], axis=-1)
        groups = np.indices(scores.shape[:2], np.int64).reshape(2, -1).T
        kept = [nms(boxes[image], scores[image, label], **options) for image, label in groups.tolist()]
        owners = groups.repeat([len(indices) for indices in kept], axis=0)
        return (np.column_stack([owners, np.concatenate([np.empty(0, np.int64), *kept])]),)


def _with_flags(function: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    """ONNX has no booleans, so the attributes whose default is one come as integers."""
    defaults = function.__kwdefaults__
    return {name: bool(value) if type(defaults.get(name)) is bool else value for name, value in attributes.items()}


class DetectionOutput(OpRun):
    op_domain = _OPENVINO

    def _run(self, *inputs: np.ndarray, **attributes: Any) -> Any:
        attributes.setdefault("keep_top_k", 1)  # As OpenVINO reads an ONNX node.
        return (detection_output(*inputs, **_with_flags(detection_output, attributes)),)


class PriorBox(OpRun):
    op_domain = _OPENVINO

    def _run(self, features: np.ndarray, image: np.ndarray, **attributes: Any) -> Any:
        if features.ndim != 4 or image.ndim != 4:
            raise ValueError(
                f"PriorBox: the feature map and the image must be [N, C, H, W], got {features.shape} and {image.shape}"
            )
        attributes.setdefault("offset", 0.0 if attributes.get("step") else 0.5)  # As OpenVINO reads an ONNX node.
        return (prior_boxes(features.shape[2:], image.shape[2:], **_with_flags(prior_boxes, attributes))[None],)


OPS = [ArgMax, ArgMin, TopK, Gather, GatherElements, NonMaxSuppression, DetectionOutput, PriorBox]
