"""nms."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import to_host
from ..dtypes import DTYPES, DType, dtype_name
from ..integrations.tracing import is_traced, traced
from ..language import float32, float64, int8, int64
from ..planning.dispatch import cached_runner, call, roomy_signature
from ..planning.operator import Description, Operator, plannable
from ..planning.schedule import SCRATCH, Ref, Scalar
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

    def tuning_class(self) -> tuple[Any, ...]:
        return self.proposals.REAL.name, self.capacity.bit_length(), self.max_kept.bit_length()


def _keep_reported(report: int, inputs: Any, output: Any, libraries: Any, scalars: Any) -> Any:
    return libraries[0].first(output, report)


def _describe(
    boxes: Spec, scores: Spec | None, classes: Spec | None, box_format: Any, max_candidates: Any, max_detections: Any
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
        Ref(2, classes.element.bits) if classes else Ref(SCRATCH, int8),
        classes.steps[0] if classes else 0,
        order_for(classes.element, largest=True, nan_wins=False) if classes else KEYS_AS_THEY_ARE,
        classes is not None,
    )
    considered = min(count, or_no_limit(max_candidates))
    most = min(considered, or_no_limit(max_detections))
    return Description(
        Suppression(proposals, scores.element, count, considered, most, Ref(3, int64)) if most else None,
        (Spec((most,), "int64", boxes.device),),
        scalar_format="qq" + ("dd" if real is float64 else "f4xf4x"),
        finish=_keep_reported,
        instead_of_waiting="detect, whose result has a fixed shape",
    )


NMS = Operator("nms", ("boxes", "scores", "classes"), _describe)


def _lowest_key(scores: Any, threshold: Any) -> int | None:
    """The lowest score key that passes, or None if none does."""
    if not hasattr(scores, "dtype"):
        scores = to_host(scores, "nms", "scores")
    dtype = _dtypes.get(scores.dtype)
    if dtype is None:
        dtype = _dtypes[scores.dtype] = DTYPES.get(
            dtype_name(scores.dtype), DTYPES["int8"]
        )  # Others are refused later.
    if threshold is None:
        return dtype.bits.min + (dtype.kind == "f")  # The lowest key of all is NaN's.
    is_narrow_float = dtype.kind == "f" and dtype.itemsize < 8
    lowest = lowest_key_above(
        (float32_number if is_narrow_float else number)("nms", "score_threshold", threshold), dtype
    )
    return lowest if lowest <= dtype.bits.max else None


_dtypes: dict[Any, DType] = {}  # Naming a NumPy dtype takes microseconds.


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
    arrays = (boxes, scores, classes)
    options = (
        box_format,
        limit("nms", "max_candidates", max_candidates),
        limit("nms", "max_detections", max_detections),
    )
    shape = boxes.shape if hasattr(boxes, "shape") else np.shape(boxes)
    count = shape[0] if shape else 0
    lowest = _lowest_key(scores, score_threshold)
    thresholds = fraction("nms", "iou_threshold", iou_threshold), eta_factor("nms", eta)
    scalars = (0, 0, *thresholds) if lowest is None else (count, lowest, *thresholds)
    # The number of boxes changes from call to call, so plan for a few more.
    if getattr(scores, "shape", None) == (count,) and (classes is None or getattr(classes, "shape", None) == (count,)):
        try:
            runner = cached_runner(NMS, *map(roomy_signature, arrays), *options)
        except (TypeError, ValueError):
            pass  # The exact call below raises it again, with the true shapes.
        else:
            return runner(arrays, scalars)
    return call(NMS, arrays, options, scalars)
