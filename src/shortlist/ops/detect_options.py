"""The options that `detect` and the heads share: their checks, and the problem they make of a head's fields."""

import functools
from typing import Any, NamedTuple

from ..arrays import to_host
from ..planning.operator import Description
from ..routines.detection import Decoding, Field, Limits, Scoring
from ..rules.scores import FACTOR
from ..spec import Spec
from . import pipeline
from .checks import (
    PLAIN,
    flag,
    float32_number,
    fraction,
    integer,
    limit,
    number,
    one_of,
    positive,
    remembered,
    required,
)
from .detections import Detections
from .pipeline import Input, Quantization, or_no_limit
from .thresholds import NOTHING_PASSES, float_key


class Quantized(NamedTuple):
    """An integer array that stands for `(array - zero_point) * scale`."""

    array: Any
    scale: float
    zero_point: int = 0


def unquantized(op: str, name: str, value: Any) -> tuple[Any, Quantization]:
    if not isinstance(value, Quantized):
        return value, None
    return value.array, _quantization(op, name, value.scale, value.zero_point)


@remembered
def _quantization(op: str, name: str, scale: Any, zero_point: Any) -> Quantization:
    zero_point = number(op, f"the zero_point of {name}", zero_point)
    if not zero_point.is_integer() or abs(zero_point) > 2**24:
        raise ValueError(f"{op}: the zero_point of {name} must be a whole number up to 2**24, got {zero_point}")
    return positive(op, f"the scale of {name}", scale), zero_point


def checked_input(
    op: str, name: str, position: int, spec: Spec | None, quantization: Quantization, integers: bool = False
) -> Input:
    spec = required(op, name, spec)
    kind = spec.element.kind
    if quantization and kind not in "iu":
        raise TypeError(f"{op}: a Quantized {name} must hold an integer array, got {spec.dtype}")
    if not quantization and kind != "f" and not (integers and kind in "iu"):
        raise TypeError(f"{op}: {name} must be a float array or Quantized(array, scale, zero_point), got {spec.dtype}")
    return Input(position, spec, quantization)


class Settings(NamedTuple):
    """What decides a plan. Thresholds are not here: they travel as scalars."""

    box_format: str
    activation: str | None
    background: int | None
    multi_label: bool
    agnostic: bool
    suppresses: bool
    max_candidates: int | None
    max_per_class: int | None
    max_detections: int | None
    per_class: int  # How many per-class floors the scalars hold.
    label_shift: int


def parse_options(op: str, classes: Any, *options: Any, **rules: Any) -> tuple[Settings, tuple[Any, ...]]:
    """The settings and the scalars. `classes()` gives the number of score columns, which per-class options need."""
    if PLAIN.issuperset(map(type, options)) and options[_ONLY_CLASSES] is None:
        return _parse_plain(op, None, *options, **rules)
    return _parse(op, classes, *options, **rules)


def _parse(
    op: str,
    classes: Any,
    box_format: Any,
    activation: Any,
    background: Any,
    score_threshold: Any,
    iou_threshold: Any,
    multi_label: Any,
    agnostic: Any,
    only_classes: Any,
    max_candidates: Any,
    max_per_class: Any,
    max_detections: Any,
    *,
    inclusive: bool = False,
    label_shift: int = 0,
) -> tuple[Settings, tuple[Any, ...]]:
    floors: list[int] = []
    if only_classes is not None or isinstance(score_threshold, tuple | list) or getattr(score_threshold, "ndim", None):
        floors = _class_floors(op, classes() - label_shift, score_threshold, only_classes, inclusive)
        floors = [NOTHING_PASSES] * label_shift + floors
        lowest = min(floors, default=NOTHING_PASSES)
    else:
        lowest = float_key(float32_number(op, "score_threshold", score_threshold)) + (not inclusive)
    settings = Settings(
        one_of(op, "box_format", box_format, pipeline.BOX_FORMATS),
        one_of(op, "activation", activation, (None, "sigmoid", "softmax")),
        None if background is None else integer(op, "background", background),
        flag(op, "multi_label", multi_label),
        flag(op, "agnostic", agnostic),
        iou_threshold is not None,
        limit(op, "max_candidates", max_candidates),
        limit(op, "max_per_class", max_per_class),
        limit(op, "max_detections", max_detections),
        len(floors),
        label_shift,
    )
    overlap = 1.0 if iou_threshold is None else fraction(op, "iou_threshold", iou_threshold)
    return settings, (overlap, 1.0, 0.0, lowest, *floors)


_parse_plain = functools.lru_cache(maxsize=64, typed=True)(_parse)  # Checking them takes as long as a small head.
_ONLY_CLASSES = _parse.__code__.co_varnames.index("only_classes") - 2


def host_list(op: str, name: str, values: Any) -> Any:
    """A sequence or array of settings as a list; a single number comes back as it is."""
    if isinstance(values, tuple | list | set | frozenset | range):
        return list(values)
    return to_host(values, op, name).tolist() if hasattr(values, "ndim") else values


def _class_floors(op: str, classes: int, thresholds: Any, only_classes: Any, inclusive: bool) -> list[int]:
    thresholds = host_list(op, "score_threshold", thresholds)
    each = thresholds if isinstance(thresholds, list) else [thresholds]
    floors = [float_key(float32_number(op, "score_threshold", value)) + (not inclusive) for value in each]
    if not isinstance(thresholds, list):
        floors *= classes
    elif len(floors) != classes:
        raise ValueError(
            f"{op}: score_threshold must be one number or one for each of {classes} classes, got {len(floors)}"
        )
    if only_classes is None:
        return floors
    labels = host_list(op, "only_classes", only_classes)
    allowed = [NOTHING_PASSES] * classes
    for label in labels if isinstance(labels, list) else [labels]:
        if not 0 <= integer(op, "only_classes", label) < classes:
            raise ValueError(f"{op}: only_classes must be from 0 to {classes - 1}, got {label}")
        allowed[label] = floors[label]
    return allowed


def describe_detection(
    op: str,
    settings: Settings,
    device: str,
    shape: tuple[int, int, int],
    scores: Field,
    objectness: Field | None,
    decoding: Decoding,
    inputs: int,
) -> Description:
    """`shape` is (images, anchors, classes), and `inputs` the number of the operator's inputs."""
    images, anchors, classes = shape
    background = settings.background
    if classes < 1:
        raise ValueError(f"{op}: scores must have at least one class, got {classes}")
    if background is not None and not -classes <= background < classes:
        raise ValueError(f"{op}: background must be from {-classes} to {classes - 1}, or None, got {background}")
    pipeline.check_capacity(op, anchors, classes, settings.activation)
    scoring = Scoring(
        scores,
        objectness or pipeline.ABSENT,
        pipeline.GATE_THRESHOLD,
        anchors,
        classes,
        -1 if background is None else background % classes,
        settings.multi_label,
        pipeline.LOWEST,
        objectness and FACTOR,
        settings.activation,
    )
    cuts = (settings.max_candidates, None, settings.max_per_class, settings.max_detections)
    limits = Limits(
        pipeline.IOU_THRESHOLD, pipeline.ETA, settings.suppresses, settings.agnostic, *map(or_no_limit, cuts)
    )
    slots = pipeline.most_detections(scoring, limits) if settings.max_detections is None else settings.max_detections
    if slots > pipeline.NO_LIMIT:
        raise ValueError(f"{op}: max_detections must be at most {pipeline.NO_LIMIT}, or None, got {slots}")
    floors = pipeline.class_floors(settings.per_class)
    problem = pipeline.Detection(images, scoring, floors, decoding, limits, slots, inputs, settings.label_shift)
    outputs = (
        Spec((images, slots, 4), "float32", device),
        *(Spec((images, slots), dtype, device) for dtype in ("float32", "int64", "int64")),
        Spec((images,), "int64", device),
    )
    return Description(problem if images else None, outputs, Detections, pipeline.scalar_format(settings.per_class))
