"""detection_output: the SSD layer of Caffe, clDNN and OpenVINO."""

import math
from typing import Any

from ..integrations.tracing import is_traced, traced
from ..planning.dispatch import call
from ..planning.operator import Description, Operator, plannable
from ..routines.detection import Limits, Scoring
from ..rules.boxes import CORNERS
from ..rules.scores import GATE
from ..spec import Spec
from . import pipeline
from .checks import eta_factor, flag, float32_number, fraction, integer, positive, remembered, required
from .pipeline import ABSENT, NO_LIMIT, Input, or_no_limit
from .thresholds import float_key

_OP = "detection_output"
_CAFFE_PREFIX = "caffe.priorboxparameter."


def _float_input(position: int, spec: Spec | None) -> Input:
    name = DETECTION_OUTPUT.inputs[position]
    spec = required(_OP, name, spec)
    if spec.element.kind != "f":
        raise TypeError(f"{_OP}: {name} must have a float dtype, got {spec.dtype}")
    return Input(position, spec)


def _strides_as(source: Input, images: int, sizes: tuple[int, ...]) -> list[int]:
    """The strides of an input read as [images, *sizes]. It may come so, or flattened after its first axis."""
    shape, steps = source.spec.shape, source.spec.steps
    if shape and shape[0] == images:
        real = [(size, step) for size, step in zip(shape[1:], steps[1:], strict=True) if size != 1]
        if [size for size, _ in real] == [size for size in sizes if size != 1]:
            return [steps[0], *(0 if size == 1 else real.pop(0)[1] for size in sizes)]
        if len(real) == 1 and real[0][0] == math.prod(sizes):
            inner = [math.prod(sizes[axis + 1 :]) * (sizes[axis] != 1) for axis in range(len(sizes))]
            return [steps[0], *(real[0][1] * count for count in inner)]
    raise ValueError(
        f"{_OP}: {DETECTION_OUTPUT.inputs[source.position]} must have shape {[images, math.prod(sizes)]} or "
        f"{[images, *sizes]} to go with the other inputs and share_location, got {shape}"
    )


def _coding(code_type: Any) -> int:
    name = code_type.lower().removeprefix(_CAFFE_PREFIX) if isinstance(code_type, str) else None
    if name not in pipeline.CODINGS:
        raise ValueError(f"{_OP}: code_type must be 'CORNER', 'CENTER_SIZE' or 'CORNER_SIZE', got {code_type!r}")
    return pipeline.CODINGS[name]


def _cut(name: str, value: Any) -> int:
    if (value := integer(_OP, name, value)) < -1:
        raise ValueError(f"{_OP}: {name} must be 0 or more, or -1 for no limit, got {value}")
    return value


def _prior_fields(source: Input, images: int, normalized: bool, has_variances: bool) -> tuple[int, dict[str, Any], Any]:
    """The number of priors, their fields for `Decoding`, and their tags."""
    shape, steps = source.spec.shape, source.spec.steps
    if len(shape) == 2:
        shape, steps = (1, *shape), (0, *steps)
    record, planes = 4 if normalized else 5, 1 + has_variances
    if len(shape) != 3 or shape[0] not in (1, images) or shape[1] != planes or shape[2] % record:
        raise ValueError(
            f"{_OP}: priors must have shape [1 or {images}, {planes}, {record} * P] with normalized={normalized} and "
            f"variance_encoded_in_target={not has_variances}, got {source.spec.shape}"
        )
    image, plane, step = steps[0] * (shape[0] > 1), steps[1], steps[2]
    fields = {
        "priors": source.field(image, record * step, 0, step, offset=(record - 4) * step),
        "variances": source.field(image, 4 * step, 0, step, offset=plane) if has_variances else ABSENT,
    }
    return shape[2] // record, fields, ABSENT if normalized else source.field(image, record * step)


def _describe(
    loc: Spec,
    conf: Spec | None,
    priors: Spec | None,
    arm_conf: Spec | None,
    arm_loc: Spec | None,
    num_classes: Any,
    background: Any,
    share_location: Any,
    code_type: Any,
    variance_encoded_in_target: Any,
    top_k: Any,
    keep_top_k: Any,
    normalized: Any,
    input_width: Any,
    input_height: Any,
    clip_before_nms: Any,
    clip_after_nms: Any,
    decrease_label_id: Any,
) -> Description:
    offsets, scores = _float_input(0, loc), _float_input(1, conf)
    if len(scores.spec.shape) < 2:
        raise ValueError(f"{_OP}: conf must have shape [N, P * C] or [N, P, C], got {scores.spec.shape}")
    images, score_count = scores.spec.shape[0], math.prod(scores.spec.shape[1:])
    normalized = flag(_OP, "normalized", normalized)
    has_variances = not flag(_OP, "variance_encoded_in_target", variance_encoded_in_target)
    anchors, prior_fields, tags = _prior_fields(_float_input(2, priors), images, normalized, has_variances)
    if anchors == 0 or score_count == 0 or score_count % anchors:
        raise ValueError(f"{_OP}: conf must hold C scores for each of the {anchors} priors, got {scores.spec.shape}")
    classes = score_count // anchors
    if num_classes is not None and integer(_OP, "num_classes", num_classes) != classes:
        raise ValueError(f"{_OP}: num_classes must be {classes} to go with conf and priors, got {num_classes}")
    pipeline.check_capacity(_OP, anchors, classes, None)
    background = integer(_OP, "background_label_id", background)
    best_class_only = flag(_OP, "decrease_label_id", decrease_label_id)
    if best_class_only and background != 0:
        raise ValueError(f"{_OP}: decrease_label_id needs background_label_id=0, got {background}")
    top_k, keep_top_k = _cut("top_k", top_k), _cut("keep_top_k", keep_top_k)

    box_sizes = (anchors, 1 if flag(_OP, "share_location", share_location) else classes, 4)
    width, height = positive(_OP, "input_width", input_width), positive(_OP, "input_height", input_height)
    decoding = pipeline.decoding_of(
        offsets.field(*_strides_as(offsets, images, box_sizes)),
        CORNERS,
        coding=_coding(code_type),
        prior_width=1.0 if normalized else width,
        prior_height=1.0 if normalized else height,
        clip_before=flag(_OP, "clip_before_nms", clip_before_nms),
        **prior_fields,
    )
    gates = ABSENT
    if (arm_conf is None) != (arm_loc is None):
        raise ValueError(f"{_OP}: arm_conf and arm_loc must both be given, or neither")
    if arm_conf is not None:
        objectness, refinements = _float_input(3, arm_conf), _float_input(4, arm_loc)
        image, anchor, column = _strides_as(objectness, images, (anchors, 2))
        gates = objectness.field(image, anchor, offset=column)
        decoding = decoding._replace(refinements=refinements.field(*_strides_as(refinements, images, box_sizes)))
    scoring = Scoring(
        scores.field(*_strides_as(scores, images, (anchors, classes))),
        gates,
        pipeline.GATE_THRESHOLD,
        anchors,
        classes,
        background if 0 <= background < classes else -1,
        not best_class_only,
        pipeline.LOWEST,
        GATE if gates.present else None,
        None,
    )
    before = (or_no_limit(top_k), NO_LIMIT) if best_class_only else (NO_LIMIT, or_no_limit(top_k))
    limits = Limits(pipeline.IOU_THRESHOLD, pipeline.ETA, True, False, *before, NO_LIMIT, or_no_limit(keep_top_k))
    row_count = images * (keep_top_k if keep_top_k > 0 else classes * (top_k if top_k > 0 else anchors))
    problem = pipeline.Detection(
        images,
        scoring,
        pipeline.class_floors(0),
        decoding,
        limits,
        slots=pipeline.most_detections(scoring, limits),
        first_output=len(DETECTION_OUTPUT.inputs),
        label_shift=int(best_class_only),
        clip_after=flag(_OP, "clip_after_nms", clip_after_nms),
        tags=tags,
        row_count=row_count,
    )
    output = Spec((1, 1, row_count, 7), "float32", loc.device)
    return Description(problem if images else None, (output,), scalar_format=pipeline.scalar_format(0))


DETECTION_OUTPUT = Operator(_OP, ("loc", "conf", "priors", "arm_conf", "arm_loc"), _describe)


@remembered
def _scalars_and_cuts(
    overlap: Any, eta: Any, objectness: Any, confidence: Any, decrease_label_id: Any, top_k: Any, keep_top_k: Any
) -> tuple[tuple[Any, ...], int, int]:
    inclusive = flag(_OP, "decrease_label_id", decrease_label_id)
    scalars = (
        fraction(_OP, "nms_threshold", overlap),
        eta_factor(_OP, eta),
        float32_number(_OP, "objectness_score", objectness),
        float_key(float32_number(_OP, "confidence_threshold", confidence)) + (not inclusive),
    )
    return scalars, _cut("top_k", top_k), _cut("keep_top_k", keep_top_k)


@plannable
def detection_output(
    loc: Any,
    conf: Any,
    priors: Any,
    arm_conf: Any = None,
    arm_loc: Any = None,
    *,
    nms_threshold: float,
    num_classes: int | None = None,
    background_label_id: int = 0,
    share_location: bool = True,
    code_type: str = "CORNER",
    variance_encoded_in_target: bool = False,
    confidence_threshold: float = 0.0,
    top_k: int = -1,
    keep_top_k: Any = -1,
    eta: float = 1.0,
    normalized: bool = True,
    input_width: int = 1,
    input_height: int = 1,
    clip_before_nms: bool = False,
    clip_after_nms: bool = False,
    decrease_label_id: bool = False,
    objectness_score: float = 0.0,
) -> Any:
    """SSD's DetectionOutput layer, under OpenVINO's attribute names. Returns float32 [1, 1, R, 7].

    A row is (image, label, score, x1, y1, x2, y2), ordered by image, class and falling score. Unused rows come last
    and are (-1, 0, 0, 0, 0, 0, 0). docs/api.md describes each attribute.

    >>> import numpy as np
    >>> priors = np.float32([[[0, 0, 0.5, 0.5], [1, 1, 1, 1]]])
    >>> detection_output(np.zeros((1, 4), "float32"), np.float32([[0.25, 0.75]]), priors, nms_threshold=0.5)[0, 0]
    array([[ 0.  ,  1.  ,  0.75,  0.  ,  0.  ,  0.5 ,  0.5 ],
           [-1.  ,  0.  ,  0.  ,  0.  ,  0.  ,  0.  ,  0.  ]], dtype=float32)
    """
    if is_traced(loc):
        inputs = loc, conf, priors, arm_conf, arm_loc
        coding = num_classes, background_label_id, share_location, code_type, variance_encoded_in_target
        cuts = confidence_threshold, top_k, keep_top_k, eta
        frame = normalized, input_width, input_height, clip_before_nms, clip_after_nms
        return traced(_OP, *inputs, nms_threshold, *coding, *cuts, *frame, decrease_label_id, objectness_score)
    if isinstance(keep_top_k, list | tuple) and keep_top_k:
        keep_top_k = keep_top_k[0]  # OpenVINO takes a list, and uses its first entry.
    scalars, top_k, keep_top_k = _scalars_and_cuts(
        nms_threshold, eta, objectness_score, confidence_threshold, decrease_label_id, top_k, keep_top_k
    )
    options = (
        num_classes,
        background_label_id,
        share_location,
        code_type,
        variance_encoded_in_target,
        top_k,
        keep_top_k,
        normalized,
        input_width,
        input_height,
        clip_before_nms,
        clip_after_nms,
        decrease_label_id,
    )
    return call(DETECTION_OUTPUT, (loc, conf, priors, arm_conf, arm_loc), options, scalars)
