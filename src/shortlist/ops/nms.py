"""nms."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import described
from ..dtypes import DTYPES, DType, dtype_name
from ..integrations.tracing import is_traced, traced
from ..language import float32, float64, int8, int64
from ..planning.dispatch import call, roomy_runner
from ..planning.operator import Description, Operator, plannable
from ..planning.schedule import WORD_FORMATS, Ref, Scalar, no_array
from ..routines.detection import MAX_CANDIDATES, Proposals
from ..rules.order import KEYS_AS_THEY_ARE, order_for
from ..spec import Spec
from .checks import eta_factor, float32_number, fraction, limit, number, one_of, required
from .pipeline import BOX_FORMATS, Input, or_no_limit
from .thresholds import lowest_key_above

COUNT, LOWEST, IOU_THRESHOLD, ETA = map(Scalar, range(4))


@dataclass
class Suppression:
    """Greedy NMS of COUNT boxes, at most `capacity`. The kernels report how many they kept."""

    proposals: Proposals
    score_dtype: DType
    capacity: int
    max_candidates: int
    max_kept: int
    kept: Ref
    adapts: bool  # Whether eta is under 1.

    def tuning_class(self) -> tuple[Any, ...]:
        return self.proposals.REAL.name, self.capacity.bit_length(), self.max_kept.bit_length(), self.adapts


def _keep_reported(report: int, inputs: Any, output: Any, libraries: Any, scalars: Any) -> Any:
    return libraries[0].first(output, report)


def _describe(
    boxes: Spec,
    scores: Spec | None,
    classes: Spec | None,
    box_format: Any,
    max_candidates: Any,
    max_detections: Any,
    adapts: bool,
) -> Description:
    scores = required("nms", "scores", scores)
    if len(boxes.shape) != 2 or boxes.shape[1] != 4:
        raise ValueError(f"nms: boxes must have shape [N, 4], got {boxes.shape}")
    count = boxes.shape[0]
    if count > MAX_CANDIDATES:
        raise ValueError(f"nms: boxes may have up to {MAX_CANDIDATES} rows, got {count}")
    for name, spec in (("scores", scores), ("classes", classes)):
        if spec is not None and spec.shape != (count,):
            raise ValueError(f"nms: {name} must have shape [{count}], one for each box, got {spec.shape}")
    for name, spec in (("boxes", boxes), ("scores", scores)):
        if spec.dtype == "bool":
            raise TypeError(f"nms: {name} must have a float or integer dtype, got bool")
    form, _ = BOX_FORMATS[one_of("nms", "box_format", box_format, BOX_FORMATS)]
    real = float64 if boxes.dtype == "float64" else float32
    proposals = Proposals(
        Input(0, boxes).field(0, boxes.steps[0], 0, boxes.steps[1]),
        form,
        real,
        IOU_THRESHOLD,
        ETA,
        Ref(1, scores.element.bits),
        scores.steps[0],
        order_for(scores.element, largest=True, nan_wins=False),
        LOWEST,
        Ref(2, classes.element.bits) if classes else no_array(int8),
        classes.steps[0] if classes else 0,
        order_for(classes.element, largest=True, nan_wins=False) if classes else KEYS_AS_THEY_ARE,
        classes is not None,
    )
    considered = min(count, or_no_limit(max_candidates))
    most = min(considered, or_no_limit(max_detections))
    return Description(
        Suppression(proposals, scores.element, count, considered, most, Ref(3, int64), adapts) if most else None,
        (Spec((most,), "int64", boxes.device),),
        scalar_format=WORD_FORMATS["int64"] * 2 + WORD_FORMATS[real.name] * 2,
        finish=_keep_reported,
        instead_of_waiting="detect, whose result has a fixed shape",
    )


NMS = Operator("nms", ("boxes", "scores", "classes"), _describe)


@functools.lru_cache(maxsize=256, typed=True)
def _lowest_key(score_dtype: Any, threshold: float | None) -> int | None:
    """The lowest score key that passes, or None if none does."""
    dtype = DTYPES[dtype_name(score_dtype)]
    if threshold is None:
        return dtype.bits.min + (dtype.kind == "f")  # The lowest key of all is NaN's.
    if dtype.kind == "f":
        threshold = (number if dtype.itemsize == 8 else float32_number)("nms", "score_threshold", threshold)
    lowest = lowest_key_above(threshold, dtype)
    return lowest if lowest <= dtype.bits.max else None


def _count_and_lowest(boxes: Any, scores: Any, threshold: float | None) -> tuple[int, int | None]:
    """For arrays whose own attributes do not tell. If the adapters cannot either, validation refuses the call."""
    shape = getattr(described(boxes, "nms", "boxes"), "shape", ())
    dtype = getattr(described(scores, "nms", "scores"), "dtype", None)
    return (shape[0], _lowest_key(dtype, threshold)) if shape and dtype_name(dtype) in DTYPES else (0, None)


def _plain_threshold(threshold: Any) -> float:
    """An integer stays one, because a float64 cannot tell all 64-bit scores apart."""
    is_integer = isinstance(threshold, int | np.integer) and not isinstance(threshold, bool)
    return int(threshold) if is_integer else number("nms", "score_threshold", threshold)


@plannable
def nms(
    boxes: Any,
    scores: Any,
    iou_threshold: float,
    *,
    classes: Any = None,
    score_threshold: float | None = None,
    max_candidates: int | None = None,
    max_detections: int | None = None,
    box_format: str = "xyxy",
    eta: float = 1.0,
) -> Any:
    """Greedy non-maximum suppression of `boxes`, [N, 4]. Returns the int64 indices of those kept, best first.

    A box is dropped if its IoU with a better, kept box of its class is above `iou_threshold`. Equal scores go by
    index, and a NaN score is no candidate. `max_candidates` cuts before suppression and `max_detections` after.
    With `eta` under 1, each keep multiplies its class's threshold by `eta` while that is above 0.5.
    The length of the result depends on the data, so on a GPU this waits for the device; `detect` does not.

    >>> import numpy as np
    >>> nms(np.float32([[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]]), np.float32([0.8, 0.9, 0.7]), 0.5)
    array([1, 2])
    """
    if is_traced(boxes):
        cuts = score_threshold, max_candidates, max_detections
        return traced("nms", boxes, scores, iou_threshold, classes, *cuts, box_format, eta)
    if type(iou_threshold) is not float or type(eta) is not float or not (0 <= iou_threshold <= 1 and 0 < eta <= 1):
        iou_threshold, eta = fraction("nms", "iou_threshold", iou_threshold), eta_factor("nms", eta)
    if score_threshold is not None:
        score_threshold = _plain_threshold(score_threshold)
    if max_candidates is not None or max_detections is not None:
        max_candidates = limit("nms", "max_candidates", max_candidates)
        max_detections = limit("nms", "max_detections", max_detections)
    arrays, options = (boxes, scores, classes), (box_format, max_candidates, max_detections, eta < 1)
    try:
        count, lowest = boxes.shape[0], _lowest_key(scores.dtype, score_threshold)
    except (AttributeError, LookupError):
        count, lowest = _count_and_lowest(boxes, scores, score_threshold)
    scalars = (0, 0, iou_threshold, eta) if lowest is None else (count, lowest, iou_threshold, eta)
    runner = None
    if getattr(scores, "shape", None) == (count,) and (classes is None or getattr(classes, "shape", None) == (count,)):
        runner = roomy_runner(NMS, arrays, options)  # The number of boxes changes from call to call.
    return runner(arrays, scalars) if runner else call(NMS, arrays, options, scalars)
