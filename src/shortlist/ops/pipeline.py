"""The problem behind `detect`, the heads and `detection_output`: scan scores, order, decode and suppress."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..language import float32, int32, int64
from ..planning.schedule import WORD_FORMATS, Ref, Scalar, Scratch, no_array
from ..routines.detection import MAX_CANDIDATES, Decoding, Field, Found, Limits, Scoring, Variance
from ..rules.activations import MAX_SOFTMAX_CLASSES
from ..rules.boxes import CENTER_SIZE, CENTRE_AND_SIZE, CORNER, CORNER_AND_SIZE, CORNER_SIZE, CORNERS, NO_PRIORS
from ..spec import Spec

NO_LIMIT = MAX_CANDIDATES
# For each format: what its four numbers are, and whether y comes before x.
BOX_FORMATS = {
    "xyxy": (CORNERS, False),
    "xywh": (CORNER_AND_SIZE, False),
    "cxcywh": (CENTRE_AND_SIZE, False),
    "yxyx": (CORNERS, True),
}
CODINGS = {"corner": CORNER, "center_size": CENTER_SIZE, "corner_size": CORNER_SIZE}
ABSENT = Field(no_array(int32), False, 0, 0, 0, 0, 1.0, 0.0, "float32")

# A call's scalars: these four, then the lowest passing key of each class if they differ.
IOU_THRESHOLD, ETA, GATE_THRESHOLD, LOWEST = map(Scalar, range(4))

Quantization = tuple[float, float] | None


def scalar_format(per_class: int) -> str:
    return WORD_FORMATS["float32"] * 3 + WORD_FORMATS["int32"] * (1 + per_class)


def class_floors(per_class: int) -> tuple[Scalar, ...]:
    return tuple(Scalar(LOWEST.index + 1 + label) for label in range(per_class)) or (LOWEST,)


def or_no_limit(limit: int | None) -> int:
    return NO_LIMIT if limit is None or limit < 0 else min(limit, NO_LIMIT)


class Input(NamedTuple):
    """One array of a call, from which fields are cut."""

    position: int
    spec: Spec
    quantization: Quantization = None

    def field(self, image: int = 0, anchor: int = 0, label: int = 0, coordinate: int = 0, offset: int = 0) -> Field:
        """A view with these strides."""
        data = Ref(self.position, self.spec.element.bits).advanced(offset)
        return Field(data, True, image, anchor, label, coordinate, *self.quantization or (1.0, 0.0), self.spec.dtype)


def decoding_of(boxes: Field, form: int, y_first: bool = False, **settings: Any) -> Decoding:
    plain = Decoding(boxes, form, y_first, NO_PRIORS, ABSENT, 1.0, 1.0, (), Variance(1, 1, 1, 1), ABSENT, ABSENT, False)
    return plain._replace(**settings)


def check_capacity(op: str, anchors: int, classes: int, activation: str | None) -> None:
    if anchors * classes > MAX_CANDIDATES:
        raise ValueError(f"{op}: an image may have up to {MAX_CANDIDATES} scores, got {anchors} x {classes}")
    if activation == "softmax" and classes > MAX_SOFTMAX_CLASSES:
        raise ValueError(f"{op}: activation='softmax' takes up to {MAX_SOFTMAX_CLASSES} classes, got {classes}")


def most_candidates(scoring: Scoring) -> int:
    foreground = scoring.classes - (scoring.background >= 0)
    return scoring.anchors * (foreground if scoring.multi_label else min(foreground, 1))


def most_detections(scoring: Scoring, limits: Limits) -> int:
    foreground = scoring.classes - (scoring.background >= 0)
    per_class = min(limits.candidates_per_class, limits.max_per_class)
    return min(most_candidates(scoring), foreground * per_class, limits.max_candidates, limits.max_detections)


@dataclass
class Detection:
    images: int
    scoring: Scoring
    floors: tuple[Scalar, ...]  # One for all classes, or one each.
    decoding: Decoding
    limits: Limits
    slots: int
    first_output: int
    label_shift: int = 0
    clip_after: bool = False
    tags: Field = ABSENT  # The first anchor whose tag is -1 ends an image's list.
    row_count: int | None = None  # If given, the one output is DetectionOutput's table, with this many rows.

    def found_in(self, scratch: Scratch) -> Found:
        """Where suppression writes: the outputs, or scratch if they are to be rearranged into rows."""
        total = self.images * self.slots
        arrays = [(float32, 4 * total), (float32, total), (int64, total), (int64, total), (int64, self.images)]
        refs = [
            Ref(self.first_output + position, element) if self.row_count is None else scratch.take(element, count)
            for position, (element, count) in enumerate(arrays)
        ]
        return Found._make([*refs, self.slots, self.clip_after, self.label_shift])

    @property
    def rows(self) -> Ref:
        return Ref(self.first_output, float32)

    def tuning_class(self) -> tuple[Any, ...]:
        scoring = self.scoring
        sizes = map(int.bit_length, (self.images, scoring.anchors, scoring.classes, self.slots))
        contiguous = scoring.scores.anchor_stride == 1, scoring.scores.class_stride == 1
        return scoring.scores.DTYPE, scoring.ACTIVATION, scoring.multi_label, *contiguous, *sizes
