"""Detection as applications write it: a vectorised filter, decoding of the survivors only, then a library's NMS.

The same code runs on NumPy arrays and torch tensors; `xp` is that module.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

import shortlist as sl

from .case import Job

OPERATORS = ("detect", "detection_output", "yolov8", "yolox", "detr", "tflite_ssd")

# Takes boxes and scores by falling score, classes or None, the IoU threshold, and how many boxes will be used.
# Returns the positions that it keeps, in order.
Suppress = Callable[[Any, Any, Any, float, int], Any]


class Head(NamedTuple):
    """One detector's arrays and settings."""

    scores: Callable[[int], Any]  # An image's [N, C] scores, background left out.
    boxes: Callable[[int, Any], Any]  # An image's corners at some anchors.
    score_threshold: float
    iou_threshold: float | None
    max_detections: int
    multi_label: bool = False
    agnostic: bool = False
    first_label: int = 0
    candidates_per_class: int | None = None
    objectness: Callable[[int], Any] | None = None


def _corners(xp: Any, centres: Any, sizes: Any) -> Any:
    return xp.concatenate([centres - sizes / 2, centres + sizes / 2], 1)


def _from_centred(xp: Any, boxes: Any) -> Any:
    return _corners(xp, boxes[:, :2], boxes[:, 2:4])


def _from_priors(xp: Any, offsets: Any, priors: Any) -> Any:
    sizes = priors[:, 2:] - priors[:, :2]
    return _corners(xp, (priors[:, :2] + priors[:, 2:]) / 2 + offsets[:, :2] * sizes, sizes * xp.exp(offsets[:, 2:]))


def _softmax(logits: Any) -> Any:
    if isinstance(logits, torch.Tensor):
        return logits.softmax(1)
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def _sigmoid(logits: Any) -> Any:
    return logits.sigmoid() if isinstance(logits, torch.Tensor) else 1 / (1 + np.exp(-logits.clip(-80)))


def _detect(
    xp: Any,
    boxes: Any,
    logits: Any,
    activation: str,
    priors: Any = None,
    background: int | None = None,
    box_format: str = "xyxy",
    **settings: Any,
) -> Head:
    """Either SSD's form, with corner priors and the background first, or decoded centres and sizes."""
    activate = {"softmax": _softmax, "sigmoid": _sigmoid}[activation]
    first = 0 if background is None else 1
    variances = priors and xp.asarray(priors.variances, dtype=xp.float32, device=boxes.device)

    def decode(image: int, anchors: Any) -> Any:
        if box_format == "cxcywh":
            return _from_centred(xp, boxes[image][anchors])
        return _from_priors(xp, boxes[image][anchors] * variances, priors.boxes[anchors])

    return Head(lambda image: activate(logits[image])[:, first:], decode, first_label=first, **settings)


def _detection_output(xp: Any, loc: Any, conf: Any, priors: Any, **settings: Any) -> Head:
    corners, variances = priors.reshape(2, -1, 4)
    offsets, scores = loc.reshape(len(loc), -1, 4), conf.reshape(len(loc), len(corners), -1)
    return Head(
        lambda image: scores[image, :, 1:],
        lambda image, anchors: _from_priors(xp, offsets[image][anchors] * variances[anchors], corners[anchors]),
        settings["confidence_threshold"],
        settings["nms_threshold"],
        settings["keep_top_k"],
        multi_label=True,
        first_label=1,
        candidates_per_class=settings["top_k"],
    )


def _yolov8(xp: Any, head: Any, **settings: Any) -> Head:
    return Head(
        lambda image: head[image, 4:].T,
        lambda image, anchors: _from_centred(xp, head[image, :4].T[anchors]),
        **settings,
    )


@functools.cache
def _yolox_grid(xp: Any, height: int, width: int, device: Any) -> Any:
    cells = [(x, y, step) for step in (8, 16, 32) for y in range(height // step) for x in range(width // step)]
    return xp.asarray(cells, dtype=xp.float32, device=device)


def _yolox(xp: Any, head: Any, input_size: tuple[int, int], **settings: Any) -> Head:
    grid = _yolox_grid(xp, *input_size, head.device)

    def decode(image: int, anchors: Any) -> Any:
        offsets, cells = head[image, :, :4][anchors], grid[anchors]
        return _corners(xp, (offsets[:, :2] + cells[:, :2]) * cells[:, 2:], xp.exp(offsets[:, 2:]) * cells[:, 2:])

    return Head(lambda image: head[image, :, 5:], decode, objectness=lambda image: head[image, :, 4], **settings)


def _detr(xp: Any, logits: Any, boxes: Any, **settings: Any) -> Head:
    return Head(
        lambda image: _softmax(logits[image])[:, :-1],
        lambda image, anchors: _from_centred(xp, boxes[image][anchors]),
        iou_threshold=None,
        **settings,
    )


def _tflite_ssd(xp: Any, encodings: Any, scores: Any, anchors: Any, **settings: Any) -> Head:
    def real(quantized: Any, part: Any) -> Any:
        return (xp.asarray(quantized.array[part], dtype=xp.float32) - quantized.zero_point) * quantized.scale

    priors = real(anchors, ...)

    def decode(image: int, chosen: Any) -> Any:
        offsets, centres, sizes = real(encodings, image)[chosen], priors[chosen, :2], priors[chosen, 2:]
        y_first = _corners(xp, centres + offsets[:, :2] / 10 * sizes, sizes * xp.exp(offsets[:, 2:] / 5))
        return y_first[:, [1, 0, 3, 2]]

    return Head(lambda image: real(scores, image)[:, 1:], decode, agnostic=True, **settings)


_HEADS = dict(zip(OPERATORS, (_detect, _detection_output, _yolov8, _yolox, _detr, _tflite_ssd), strict=True))


def _candidates(xp: Any, head: Head, image: int) -> tuple[Any, Any, Any]:
    """Anchors, classes and scores, by falling score."""
    scores = head.scores(image)
    bound = head.objectness(image) if head.objectness else xp.amax(scores, 1)
    (anchors,) = xp.where(bound > head.score_threshold)
    scores = scores[anchors] * bound[anchors, None] if head.objectness else scores[anchors]
    if head.multi_label:
        rows, classes = xp.where(scores > head.score_threshold)
    else:
        (rows,) = xp.where(xp.amax(scores, 1) > head.score_threshold)
        classes = scores[rows].argmax(1)
    scores = scores[rows, classes]
    order = xp.argsort(-scores, stable=True)
    if head.candidates_per_class is not None and len(order) > head.candidates_per_class:
        by_class = xp.argsort(classes[order], stable=True)
        grouped = classes[order][by_class]
        places = xp.empty_like(order)
        places[by_class] = xp.arange(len(order), device=order.device) - xp.searchsorted(grouped, grouped)
        order = order[places < head.candidates_per_class]
    return anchors[rows[order]], classes[order], scores[order]


def batch_size(job: Job) -> int:
    first = job.arrays[0]
    return len(first.array if isinstance(first, sl.Quantized) else first)


def pipeline(xp: Any, job: Job, suppress: Suppress, images: int | None = None) -> Callable[[], list[Any]]:
    """A function that gives (classes, scores, boxes) for each of the job's first `images`, or for all."""
    head = _HEADS[job.operator](xp, *job.arrays, **job.options)
    batch = range(images or batch_size(job))

    def detect(image: int) -> tuple[Any, Any, Any]:
        anchors, classes, scores = _candidates(xp, head, image)
        boxes = head.boxes(image, anchors)
        kept: Any = slice(head.max_detections)
        if head.iou_threshold is not None and len(scores):
            labels = None if head.agnostic else classes
            kept = suppress(boxes, scores, labels, head.iou_threshold, head.max_detections)[kept]
        return classes[kept] + head.first_label, scores[kept], boxes[kept]

    return lambda: [detect(image) for image in batch]
