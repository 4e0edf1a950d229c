"""detect."""

from typing import Any, NamedTuple

import numpy as np

from ..integrations.tracing import is_traced, traced
from ..planning.dispatch import call
from ..planning.operator import Description, Operator, plannable
from ..routines.detection import Field, Variance
from ..spec import Spec
from .checks import PLAIN, float32_number, one_of, remembered
from .detect_options import (
    Quantized,
    Settings,
    checked_input,
    describe_detection,
    host_list,
    parse_options,
    unquantized,
)
from .detections import Detections
from .pipeline import BOX_FORMATS, CODINGS, Input, Quantization, decoding_of


class Priors(NamedTuple):
    """The boxes that a network's offsets are relative to."""

    boxes: Any  # [N, 4], in `detect`'s `box_format`.
    variances: Any = 1.0  # One number, four, or an array [N, 4]; they multiply the offsets.
    coding: str = "center_size"  # Or "corner", or "corner_size".


def table_field(op: str, name: str, table: Input, images: int, anchors: int) -> Field:
    """Four numbers for each anchor, for all images or for each."""
    shape = table.spec.shape
    if shape not in ((anchors, 4), (1, anchors, 4), (images, anchors, 4)):
        raise ValueError(f"{op}: {name} must have shape [{anchors}, 4], one row an anchor, got {shape}")
    *image, anchor, coordinate = table.spec.steps
    return table.field(image[0] if image and shape[0] > 1 else 0, anchor, 0, coordinate)


def score_shape(op: str, name: str, scores: Spec) -> tuple[int, int, int]:
    if len(scores.shape) != 3:
        raise ValueError(f"{op}: {name} must have shape [B, N, C], got {scores.shape}; add missing axes with None")
    return scores.shape


def box_field(op: str, boxes: Input, shape: tuple[int, int, int]) -> Field:
    images, anchors, classes = shape
    if boxes.spec.shape not in ((images, anchors, 4), (images, anchors, classes, 4), (images, anchors, 1, 4)):
        raise ValueError(
            f"{op}: boxes must have shape [{images}, {anchors}, 4] or [{images}, {anchors}, {classes}, 4] "
            f"to go with scores of shape {shape}, got {boxes.spec.shape}"
        )
    image, anchor, *label, coordinate = boxes.spec.steps
    return boxes.field(image, anchor, label[0] if label and boxes.spec.shape[2] > 1 else 0, coordinate)


def _describe(
    boxes: Spec,
    scores: Spec | None,
    objectness: Spec | None,
    priors: Spec | None,
    variances: Spec | None,
    settings: Settings,
    quantizations: tuple[Quantization, ...],
    coding: str | None,
    variance: tuple[float, ...],
) -> Description:
    def read(position: int, spec: Spec | None, integers: bool = False) -> Input:
        return checked_input("detect", DETECT.inputs[position], position, spec, quantizations[position], integers)

    score_input = read(1, scores)
    shape = images, anchors, _ = score_shape("detect", "scores", score_input.spec)
    decoding = decoding_of(box_field("detect", read(0, boxes, integers=True), shape), *BOX_FORMATS[settings.box_format])
    if coding is not None:
        prior_field = table_field("detect", "priors", read(3, priors, integers=True), images, anchors)
        decoding = decoding._replace(coding=CODINGS[coding], priors=prior_field, variance=Variance(*variance))
    if variances is not None:
        table = read(4, variances)
        if variances.shape == (4,):
            decoding = decoding._replace(variances=table.field(coordinate=variances.steps[0]))
        else:
            decoding = decoding._replace(variances=table_field("detect", "variances", table, images, anchors))
    weights = None
    if objectness is not None:
        if objectness.shape not in ((images, anchors), (images, anchors, 1)):
            raise ValueError(f"detect: objectness must have shape [{images}, {anchors}], got {objectness.shape}")
        weights = read(2, objectness).field(*objectness.steps[:2])
    score_field = score_input.field(*score_input.spec.steps)
    return describe_detection("detect", settings, boxes.device, shape, score_field, weights, decoding, inputs=5)


DETECT = Operator("detect", ("boxes", "scores", "objectness", "priors", "variances"), _describe)
_NO_VARIANCE: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
_NOT_QUANTIZED = (None,) * len(DETECT.inputs)


def four_numbers(op: str, name: str, values: Any) -> tuple[float, ...]:
    values = host_list(op, name, values)
    return _four_numbers(op, name, *(values if isinstance(values, list) else [values] * 4))


@remembered
def _four_numbers(op: str, name: str, *values: Any) -> tuple[float, ...]:
    if len(values) != 4:
        raise ValueError(f"{op}: {name} must be one number or four, got {len(values)}")
    return tuple(float32_number(op, name, value) for value in values)


def columns_of(scores: Any) -> int:
    shape = np.shape(scores.array if isinstance(scores, Quantized) else scores)
    return shape[-1] if shape else 0


@plannable
def detect(
    boxes: Any,
    scores: Any,
    *,
    objectness: Any = None,
    priors: Priors | None = None,
    box_format: str = "xyxy",
    activation: str | None = None,
    background: int | None = None,
    score_threshold: Any = 0.25,
    iou_threshold: float | None = 0.45,
    multi_label: bool = False,
    agnostic: bool = False,
    only_classes: Any = None,
    max_candidates: int | None = None,
    max_per_class: int | None = None,
    max_detections: int | None = 300,
) -> Detections:
    """Turn a detector's `boxes`, [B, N, 4] or [B, N, C, 4], and `scores`, [B, N, C], into its detections.

    A score is objectness times class score, each after `activation`, and must exceed `score_threshold`: one number
    or one for each class. Without `multi_label` an anchor offers only its best class that is not `background`.
    `max_candidates` cuts before NMS, which `iou_threshold=None` skips; `max_per_class` and `max_detections` cut after.
    With `priors`, `boxes` holds offsets. Any input may be `Quantized`.

    >>> import numpy as np
    >>> boxes = np.float32([[[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]]])
    >>> found = detect(boxes, np.float32([[[0.8], [0.9], [0.7]]]), max_detections=4)
    >>> found.indices, found.counts
    (array([[ 1,  2, -1, -1]]), array([2]))
    """
    if is_traced(boxes):
        scoring = activation, background, score_threshold, iou_threshold, multi_label, agnostic, only_classes
        cuts = max_candidates, max_per_class, max_detections
        return traced("detect", boxes, scores, objectness, priors, box_format, *scoring, *cuts)
    settings, scalars = parse_options(
        "detect",
        lambda: columns_of(scores),
        box_format,
        activation,
        background,
        score_threshold,
        iou_threshold,
        multi_label,
        agnostic,
        only_classes,
        max_candidates,
        max_per_class,
        max_detections,
    )
    prior_boxes, variances, coding, variance = None, None, None, _NO_VARIANCE
    if priors is not None:
        if not isinstance(priors, Priors):
            raise TypeError(f"detect: priors must be Priors(boxes, variances, coding), got {type(priors).__name__}")
        prior_boxes, variances, coding = priors
        one_of("detect", "the coding of priors", coding, CODINGS)
        on_host = isinstance(variances, float | int | list | tuple | np.ndarray | np.generic)
        is_flat = type(variances) is tuple and PLAIN.issuperset(map(type, variances))  # np.ndim would make an array.
        if is_flat or (on_host and not isinstance(variances, Quantized) and np.ndim(variances) < 2):
            variances, variance = None, four_numbers("detect", "variances", variances)
    arrays, quantizations = (boxes, scores, objectness, prior_boxes, variances), _NOT_QUANTIZED
    if Quantized in map(type, arrays):
        pairs = (unquantized("detect", name, array) for name, array in zip(DETECT.inputs, arrays, strict=True))
        arrays, quantizations = zip(*pairs, strict=True)  # type: ignore[assignment]
    return call(DETECT, arrays, (settings, quantizations, coding, variance), scalars)
