"""What the stages of detection are given, and how they read a score or a box from it."""

from typing import NamedTuple

from ..language import (
    Const,
    Pointer,
    Table,
    Value,
    Values,
    bitcast,
    convert,
    float32,
    inlined,
    int32,
    int64,
    integer_type,
    length,
    routine,
    rule,
    unrolled,
)
from ..rules.boxes import (
    CORNERS,
    NO_PRIORS,
    Box,
    clipped_if,
    decode,
    divided,
    multiplied,
    reported,
    swapped_if,
    to_corners,
    to_image_coordinate,
)
from ..rules.indices import divide
from ..rules.numbers import real_value
from ..rules.order import Order, order_key, score_of
from ..rules.scores import anchor_weight

_LAST_PLACE = 2**32 - 1
MAX_CANDIDATES = 2**31 - 2**24  # Loops count them in an int32, and may step a little past the end.


class Field(NamedTuple):
    """A strided view, [image, anchor, class, coordinate], of real or quantised numbers."""

    data: Pointer
    present: int32
    image_stride: int64
    anchor_stride: int64
    class_stride: int64
    coordinate_stride: int64
    scale: float32
    zero_point: float32
    DTYPE: Const


class Scoring(NamedTuple):
    scores: Field
    objectness: Field
    gate: float32
    anchors: int64
    classes: int64
    background: int64  # -1 for none.
    multi_label: int32
    lowest: int32  # The lowest score key that passes in any class.
    ROLE: Const
    ACTIVATION: Const


class Variance(NamedTuple):
    x1: float32
    y1: float32
    x2: float32
    y2: float32


class Decoding(NamedTuple):
    boxes: Field
    form: int32
    y_first: int32
    coding: int32
    priors: Field
    prior_width: float32  # Divisors for priors in pixels.
    prior_height: float32
    grid: Table  # In place of priors, for each level: its first anchor, its width in cells and its stride.
    variance: Variance
    variances: Field
    refinements: Field
    clip_before: int32


class Limits(NamedTuple):
    threshold: float32
    eta: float32
    suppresses: int32
    agnostic: int32
    max_candidates: int64
    candidates_per_class: int64
    max_per_class: int64
    max_detections: int64


class Proposals(NamedTuple):
    """The inputs of `nms`."""

    boxes: Field
    form: int32
    REAL: Const  # The type that overlap is computed in.
    threshold_bits: int64  # These two are numbers of that type.
    eta_bits: int64
    scores: Pointer
    score_stride: int64
    score_order: Order
    lowest: int64  # The lowest score key that passes.
    classes: Pointer
    class_stride: int64
    class_order: Order
    HAS_CLASSES: Const


class Found(NamedTuple):
    """The arrays of a `Detections`."""

    boxes: Pointer
    scores: Pointer
    classes: Pointer
    indices: Pointer
    counts: Pointer
    slots: int64
    clip_after: int32
    label_shift: int64  # Taken off each class, where the background is not counted.


@rule
def value_in(field: Field, bits: Value) -> Value:
    return float32(real_value(bits, field.DTYPE, field.scale, field.zero_point))


@rule
def offset_in(field: Field, image: int64, anchor: int64, label: int64) -> int64:
    return image * field.image_stride + anchor * field.anchor_stride + label * field.class_stride


@rule
def read_number(field: Field, image: int64, anchor: int64, label: int64) -> Value:
    return value_in(field, field.data[offset_in(field, image, anchor, label)])


@rule
def real_box(field: Field, stored: Values, REAL: Value) -> Box:
    return Box(*(convert(real_value(bits, field.DTYPE, field.scale, field.zero_point), REAL) for bits in stored))


@rule
def read_box(field: Field, image: int64, anchor: int64, label: int64, REAL: Value = float32) -> Box:
    first = offset_in(field, image, anchor, label)
    return real_box(field, [field.data[first + coordinate * field.coordinate_stride] for coordinate in range(4)], REAL)


@rule
def weight_of(scoring: Scoring, objectness: Value) -> Value:
    return anchor_weight(objectness, scoring.gate, scoring.ROLE, scoring.ACTIVATION)


@rule
def read_weight(scoring: Scoring, image: int64, anchor: int64) -> Value:
    return weight_of(scoring, read_number(scoring.objectness, image, anchor, 0)) if scoring.ROLE else float32(1.0)


@rule
def read_proposal(proposals: Proposals, index: int64) -> tuple[Box, Value]:
    """A box of `nms` and its class. Overlap is the same with x and y exchanged, so their order does not matter."""
    box = to_corners(read_box(proposals.boxes, 0, index, 0, proposals.REAL), proposals.form)
    if not proposals.HAS_CLASSES:
        return box, int32(0)
    label = order_key(proposals.classes[index * proposals.class_stride], proposals.class_order)
    return box, label if label.type is int64 else int32(label)


@rule
def thresholds_of(proposals: Proposals) -> tuple[Value, Value]:
    """The IoU threshold and eta."""
    word = integer_type(proposals.REAL.bytes)
    return bitcast(word(proposals.threshold_bits), proposals.REAL), bitcast(word(proposals.eta_bits), proposals.REAL)


@rule
def candidate_word(key: Value, anchor: Value, label: Value, classes: int64) -> Value:
    """One int64 that orders candidates by falling score, then anchor, then class."""
    return int64(key) << 32 | _LAST_PLACE - (anchor * classes + label)


@rule
def label_in(word: int64, anchor: int64, classes: int64) -> int64:
    return (~word & _LAST_PLACE) - anchor * classes


@rule
def split_candidate(word: int64, classes: int64) -> tuple[float32, int64, int64]:
    """The score, anchor and class in a candidate's word."""
    return score_of(int32(word >> 32)), *divide(_LAST_PLACE - (word & _LAST_PLACE), classes)


@rule
def _grid_cell(cell: int64, width: int64, stride: int64) -> Box:
    row, column = divide(cell, width)
    return Box(float32(column * stride), float32(row * stride), float32(stride), float32(stride))


@routine
def _read_prior(decoding: Decoding, image: int64, anchor: int64) -> Box:
    zero = float32(0.0)
    prior = Box(zero, zero, zero, zero)
    if decoding.priors.present != 0:
        prior = divided(read_box(decoding.priors, image, anchor, 0), decoding.prior_width, decoding.prior_height)
    for at in unrolled(0, length(decoding.grid), 3):
        if anchor >= decoding.grid[at]:
            prior = _grid_cell(anchor - decoding.grid[at], decoding.grid[at + 1], decoding.grid[at + 2])
    return prior


@inlined
def decode_box(decoding: Decoding, image: int64, anchor: int64, label: int64) -> Box:
    """The xyxy corners that suppression sees for one candidate."""
    box = read_box(decoding.boxes, image, anchor, label)
    if decoding.coding == NO_PRIORS:
        box = to_corners(box, decoding.form)
    else:
        prior = _read_prior(decoding, image, anchor)
        variance = Box(decoding.variance.x1, decoding.variance.y1, decoding.variance.x2, decoding.variance.y2)
        if decoding.variances.present != 0:
            variance = multiplied(variance, read_box(decoding.variances, image, anchor, 0))
        if decoding.refinements.present != 0:
            refinement = read_box(decoding.refinements, image, anchor, label)
            prior = clipped_if(decoding.clip_before != 0, decode(refinement, variance, prior, CORNERS, decoding.coding))
        box = decode(box, variance, prior, decoding.form, decoding.coding)
    return swapped_if(decoding.y_first != 0, clipped_if(decoding.clip_before != 0, box))


@routine
def store_detection(found: Found, at: int64, box: Box, score: float32, label: int64, anchor: int64) -> None:
    box = reported(clipped_if(found.clip_after != 0, box))
    found.boxes[4 * at] = box.x1
    found.boxes[4 * at + 1] = box.y1
    found.boxes[4 * at + 2] = box.x2
    found.boxes[4 * at + 3] = box.y2
    found.scores[at] = score
    found.classes[at] = label - found.label_shift
    found.indices[at] = anchor


@routine
def store_no_detection(found: Found, at: int64) -> None:
    zero = float32(0.0)
    store_detection(found, at, Box(zero, zero, zero, zero), zero, found.label_shift - 1, int64(-1))


@routine
def store_row(rows: Pointer, row: int64, found: Found, at: int64, image: int64) -> None:
    """One row of DetectionOutput: image, label, score and corners."""
    rows[7 * row] = float32(image)
    rows[7 * row + 1] = float32(found.classes[at])
    rows[7 * row + 2] = found.scores[at]
    for coordinate in unrolled(4):
        rows[7 * row + 3 + coordinate] = found.boxes[4 * at + coordinate]


@routine
def store_empty_row(rows: Pointer, row: int64) -> None:
    rows[7 * row] = float32(-1.0)
    for column in unrolled(1, 7):
        rows[7 * row + column] = float32(0.0)


@routine
def store_in_image(boxes: Pointer, moved: Pointer, at: int64, frame: Pointer, first: int64) -> None:
    """Coordinate `at`, mapped by the float32 bits of (padding, scale, size) that start at `frame[first]`."""
    padding = bitcast(int32(frame[first]), float32)
    scale = bitcast(int32(frame[first + 1]), float32)
    size = bitcast(int32(frame[first + 2]), float32)
    moved[at] = to_image_coordinate(boxes[at], padding, scale, size)
