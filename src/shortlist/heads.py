"""One call for the raw output of each common detector. The layout is the one stated, never guessed from a size.

`options` are those of `shortlist.detect`, and any input may be `Quantized`. A head is read in place.
"""

import functools
from typing import Any

import numpy as np

from .integrations.tracing import is_traced, traced
from .ops.checks import PLAIN, height_and_width, integer, limit, positive, remembered
from .ops.detect import box_field, columns_of, detect, four_numbers, score_shape, table_field
from .ops.detect_options import Settings, checked_input, describe_detection, parse_options, unquantized
from .ops.detections import Detections
from .ops.pipeline import BOX_FORMATS, Quantization, decoding_of
from .planning.dispatch import call
from .planning.operator import Description, Operator, plannable
from .routines.detection import Variance
from .rules.boxes import CENTER_SIZE, CENTRE_AND_SIZE
from .spec import Spec

__all__ = ["detr", "tflite_ssd", "yolov5", "yolov8", "yolox"]

_OPTIONS = {
    name: value for name, value in (detect.__kwdefaults__ or {}).items() if name not in ("objectness", "priors")
}
_CENTRED = _OPTIONS | {"box_format": "cxcywh"}
_DETR = _CENTRED | {"activation": "softmax", "background": -1, "iou_threshold": None}
_TFLITE = _CENTRED | {"background": 0, "agnostic": True}
_DEFAULTS = {"yolov5": _CENTRED, "yolov8": _CENTRED, "yolox": _CENTRED, "detr": _DETR, "tflite_ssd": _TFLITE}


def _parse(op: str, classes: Any, options: dict[str, Any], label_shift: int = 0) -> Any:
    if PLAIN.issuperset(map(type, options.values())) and options.get("only_classes") is None:
        return _parse_plain(op, None, label_shift, **options)
    return _parse_given(op, classes, label_shift, **options)


def _parse_given(op: str, classes: Any, label_shift: int, /, **options: Any) -> Any:
    defaults = _DEFAULTS[op]
    merged = defaults | options
    if len(merged) != len(defaults):
        raise TypeError(f"{op}: options must be among {', '.join(defaults)}, got {sorted(options.keys() - defaults)}")
    return parse_options(op, classes, *merged.values(), inclusive=defaults is _TFLITE, label_shift=label_shift)


_parse_plain = functools.lru_cache(maxsize=64, typed=True)(_parse_given)  # Its key holds only the options given.


def _refuse_box_format(op: str, options: dict[str, Any]) -> None:
    if "box_format" in options:
        raise TypeError(f"{op}: takes no box_format, because this head's boxes are offsets in a fixed layout")


def _describe_yolo(
    op: str,
    first_class: int,
    columns_first: bool,
    head: Spec,
    settings: Settings,
    quantization: Quantization,
    num_classes: int | None,
    grid: tuple[int, ...] = (),
    cells: int | None = None,
) -> Description:
    layout = f"[B, {first_class} + C, N]" if columns_first else f"[B, N, {first_class} + C]"
    if len(head.shape) != 3:
        raise ValueError(f"{op}: head must have shape {layout}, got {head.shape}")
    axes = (0, 2, 1) if columns_first else (0, 1, 2)
    images, anchors, columns = (head.shape[axis] for axis in axes)
    image, anchor, column = (head.steps[axis] for axis in axes)
    classes = columns - first_class if num_classes is None else num_classes
    if not 1 <= classes <= columns - first_class:
        given = "" if num_classes is None else f" with C at least num_classes={num_classes}, which must be 1 or more"
        raise ValueError(f"{op}: head must have shape {layout}{given}, got {head.shape}")
    if cells is not None and cells != anchors:
        raise ValueError(f"{op}: input_size and strides make {cells} anchors, but head has shape {head.shape}")
    source = checked_input(op, "head", 0, head, quantization)
    decoding = decoding_of(source.field(image, anchor, 0, column), *BOX_FORMATS[settings.box_format])
    if grid:
        decoding = decoding._replace(coding=CENTER_SIZE, grid=grid)
    scores = source.field(image, anchor, column, offset=first_class * column)
    objectness = source.field(image, anchor, offset=4 * column) if first_class == 5 else None
    return describe_detection(op, settings, head.device, (images, anchors, classes), scores, objectness, decoding, 1)


YOLOV5 = Operator("yolov5", ("head",), functools.partial(_describe_yolo, "yolov5", 5, False))
YOLOV8 = Operator("yolov8", ("head",), functools.partial(_describe_yolo, "yolov8", 4, True))
YOLOX = Operator("yolox", ("head",), functools.partial(_describe_yolo, "yolox", 5, False))


def _yolo(operator: Operator, head: Any, num_classes: Any, options: dict[str, Any], *grid: Any) -> Detections:
    op = operator.name
    head, quantization = unquantized(op, "head", head)
    num_classes = limit(op, "num_classes", num_classes)

    def classes() -> int:
        shape = np.shape(head)
        if len(shape) != 3:
            raise ValueError(f"{op}: head must have three dimensions, got shape {shape}")
        return num_classes or (shape[1] - 4 if operator is YOLOV8 else shape[2] - 5)

    settings, scalars = _parse(op, classes, options)
    return call(operator, (head,), (settings, quantization, num_classes, *grid), scalars)


@plannable
def yolov5(head: Any, *, num_classes: int | None = None, **options: Any) -> Detections:
    """`head` is [B, N, 5 + C]: cx, cy, w, h, objectness and class scores. Give `num_classes` if more columns follow."""
    if is_traced(head):
        return traced("yolov5", head, num_classes, options)
    return _yolo(YOLOV5, head, num_classes, options)


@plannable
def yolov8(head: Any, *, num_classes: int | None = None, **options: Any) -> Detections:
    """`head` is [B, 4 + C, N]: cx, cy, w, h and class scores, as in YOLO11 too. Give `num_classes` if more follow."""
    if is_traced(head):
        return traced("yolov8", head, num_classes, options)
    return _yolo(YOLOV8, head, num_classes, options)


@remembered
def _yolox_grid(height: Any, width: Any, *steps: Any) -> tuple[tuple[int, ...], int]:
    strides = tuple(integer("yolox", "strides", stride) for stride in steps)
    height, width = height_and_width("yolox", "input_size", (height, width))
    if min(strides, default=0) < 1:
        raise ValueError(f"yolox: strides must be one or more integers above 0, got {strides}")
    grid: list[int] = []
    cells = 0
    for stride in strides:
        if height % stride or width % stride:
            raise ValueError(f"yolox: input_size must be a multiple of each of strides {strides}, got {height, width}")
        grid += cells, width // stride, stride
        cells += (height // stride) * (width // stride)
    return tuple(grid), cells


@plannable
def yolox(head: Any, input_size: Any, *, strides: Any = (8, 16, 32), **options: Any) -> Detections:
    """`head` is [B, N, 5 + C]: offsets from a grid cell, log sizes, objectness and class scores.

    `input_size` is the network's (height, width).
    """
    if is_traced(head):
        return traced("yolox", head, input_size, strides, options)
    _refuse_box_format("yolox", options)
    if type(strides) is not tuple and not np.iterable(strides):
        raise TypeError(f"yolox: strides must be a sequence of integers, got {strides!r}")
    if type(input_size) is not tuple or len(input_size) != 2:
        input_size = height_and_width("yolox", "input_size", input_size)
    return _yolo(YOLOX, head, None, options, *_yolox_grid(*input_size, *strides))


def _describe_detr(logits: Spec, boxes: Spec | None, settings: Settings, *quantizations: Quantization) -> Description:
    shape = score_shape("detr", "logits", logits)
    scores = checked_input("detr", "logits", 0, logits, quantizations[0]).field(*logits.steps)
    corners = box_field("detr", checked_input("detr", "boxes", 1, boxes, quantizations[1]), shape)
    decoding = decoding_of(corners, *BOX_FORMATS[settings.box_format])
    return describe_detection("detr", settings, logits.device, shape, scores, None, decoding, 2)


DETR = Operator("detr", ("logits", "boxes"), _describe_detr)


@plannable
def detr(logits: Any, boxes: Any, **options: Any) -> Detections:
    """`logits` is [B, N, C + 1] before the softmax, "no object" last, and `boxes` is [B, N, 4] as cx, cy, w, h.

    There is no NMS unless `iou_threshold` is given.
    """
    if is_traced(logits):
        return traced("detr", logits, boxes, options)
    settings, scalars = _parse("detr", lambda: columns_of(logits), options)
    logits, of_logits = unquantized("detr", "logits", logits)
    boxes, of_boxes = unquantized("detr", "boxes", boxes)
    return call(DETR, (logits, boxes), (settings, of_logits, of_boxes), scalars)


def _describe_tflite(
    encodings: Spec,
    scores: Spec | None,
    anchors: Spec | None,
    settings: Settings,
    variance: tuple[float, ...],
    *quantizations: Quantization,
) -> Description:
    op = "tflite_ssd"
    offsets, classes, priors = (
        checked_input(op, name, position, spec, quantizations[position])
        for position, (name, spec) in enumerate(zip(TFLITE_SSD.inputs, (encodings, scores, anchors), strict=True))
    )
    shape = images, count, _ = score_shape(op, "scores", classes.spec)
    if len(encodings.shape) != 3 or encodings.shape[:2] != (images, count) or encodings.shape[2] < 4:
        raise ValueError(f"{op}: encodings must have shape [{images}, {count}, 4 or more], got {encodings.shape}")
    decoding = decoding_of(
        offsets.field(encodings.steps[0], encodings.steps[1], 0, encodings.steps[2]),
        CENTRE_AND_SIZE,
        y_first=True,
        coding=CENTER_SIZE,
        priors=table_field(op, "anchors", priors, images, count),
        variance=Variance(*variance),
    )
    return describe_detection(
        op, settings, encodings.device, shape, classes.field(*classes.spec.steps), None, decoding, 3
    )


TFLITE_SSD = Operator("tflite_ssd", ("encodings", "scores", "anchors"), _describe_tflite)


@functools.lru_cache(maxsize=64)
def _variance_for(*scales: float) -> tuple[float, ...]:
    return tuple(1 / positive("tflite_ssd", "scales", scale) for scale in scales)


@plannable
def tflite_ssd(
    encodings: Any, scores: Any, anchors: Any, *, scales: Any = (10, 10, 5, 5), **options: Any
) -> Detections:
    """TFLite_Detection_PostProcess in its fast mode: each anchor's best class, then one NMS over all classes.

    `encodings` is [B, N, 4 or more] as ty, tx, th, tw, to be divided by `scales`, and `anchors` is [N, 4] as cy, cx,
    h, w. `scores` is [B, N, 1 + C] with the background first; pass `background=None` if there is none. As in TFLite,
    classes count from 0 without the background, and a score equal to the threshold passes.
    """
    op = "tflite_ssd"
    if is_traced(encodings):
        return traced(op, encodings, scores, anchors, scales, options)
    _refuse_box_format(op, options)
    background = options.get("background", 0)
    if background is not None and integer(op, "background", background) != 0:
        raise ValueError(f"{op}: background must be 0, the first column, or None, got {background}")
    settings, scalars = _parse(op, lambda: columns_of(scores), options, label_shift=int(background is not None))
    variance = _variance_for(*four_numbers(op, "scales", scales))
    encodings, of_encodings = unquantized(op, "encodings", encodings)
    scores, of_scores = unquantized(op, "scores", scores)
    anchors, of_anchors = unquantized(op, "anchors", anchors)
    quantizations = of_encodings, of_scores, of_anchors
    return call(TFLITE_SSD, (encodings, scores, anchors), (settings, variance, *quantizations), scalars)
