"""The first stage of detection on the CPU: read the scores once, in memory order, and list those that pass.

A cheap bound on an anchor's best score rules most anchors out before any activation is computed. Each task appends
to a list of its own, which grows as needed; the order within a list does not matter.
"""

from typing import NamedTuple

from ...language import (
    Pointer,
    Table,
    Value,
    float32,
    inlined,
    int32,
    int64,
    kernel,
    length,
    maximum,
    routine,
    rule,
    select,
)
from ...planning.schedule import OUT_OF_MEMORY
from ...routines.detection import Field, Scoring, candidate_word, offset_in, read_number, value_in, weight_of
from ...rules.activations import activate, higher_logit, softmax_term, softmax_total
from ...rules.indices import divide
from ...rules.order import score_key
from ...rules.scores import GATE, may_pass, weighted
from ..system import pointer_to, reallocate
from ..vectors import (
    advanced,
    bits_of,
    first_bit,
    lane,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
    load,
    low_bits,
    lowest,
    pointer_like,
    prefetch,
    spread,
    store,
)
from .strided import LANES, load_strided
from .work import share_of

BAND = 2048  # Anchors whose peaks are found together, so that each class's scores are read as one long run.
_ANCHORS_AHEAD = 8
WORKSPACE_BYTES = 8 * LANES + 4 * BAND
LIST_ADDRESS, LIST_COUNT, LIST_CAPACITY, LIST_WORDS = 0, 1, 2, 8


class Scan(NamedTuple):
    floors: Table  # The lowest key that passes: one for all classes, or one each.
    tags: Field
    parts: int64  # Of each image; a task scans one.
    lists: Pointer
    report: Pointer


@rule
def _negative_infinity(scoring: Scoring) -> Value:
    return spread(float32(float("-inf")), LANES)


@rule
def _is_softmax(scoring: Scoring) -> bool:
    return scoring.ACTIVATION == "softmax"


@rule
def _higher(scoring: Scoring, logits: Value, best: Value) -> Value:
    return higher_logit(logits, best, scoring.ACTIVATION)


@rule
def _highest_of_each(scoring: Scoring, stored: Pointer) -> Value:
    """Lane i is the highest of stored vector i. Halving two vectors into one takes a quarter of the shuffles."""
    vectors = [load(stored, at * LANES, LANES) for at in range(LANES)]
    while len(vectors) > 1:
        halves = [range(half, 2 * LANES, 2) for half in (0, 1)]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [_higher(scoring, *(first.shuffled([*half], second) for half in halves)) for first, second in pairs]
    return vectors[0]


@rule
def _may_pass(scoring: Scoring, peaks: Value, tops: Value, weights: Value) -> int64:
    return bits_of(may_pass(peaks, tops, 1.0, weights, scoring.lowest, scoring.ROLE, scoring.ACTIVATION))


@rule
def _weights_may_decide(scoring: Scoring) -> bool:
    """Whether objectness alone can rule an anchor out. A factor cannot, unless an activation bounds the scores."""
    return scoring.ROLE == GATE or bool(scoring.ROLE and scoring.ACTIVATION)


@rule
def _may_pass_at_best(scoring: Scoring, weights: Value) -> int64:
    highest = spread(float32(0.0 if _is_softmax(scoring) else float("inf")), LANES)
    return _may_pass(scoring, highest, highest, weights)


@rule
def _keys(scoring: Scoring, logits: Value, top: Value, total: Value, weight: Value) -> Value:
    return score_key(weighted(activate(logits, top, total, scoring.ACTIVATION), weight, scoring.ROLE))


@inlined
def _across_anchors(field: Field, image: int64, anchor: int64, label: int64, stop: int64, staging: Pointer) -> Value:
    at = offset_in(field, image, anchor, label)
    return value_in(field, load_strided(field.data, at, field.anchor_stride, stop - anchor, staging))


@inlined
def _weights(scoring: Scoring, image: int64, anchor: int64, stop: int64, staging: Pointer) -> Value:
    if scoring.objectness.present == 0:
        return spread(float32(1), LANES)
    return weight_of(scoring, _across_anchors(scoring.objectness, image, anchor, int64(0), stop, staging))


@inlined
def _tops(scoring: Scoring, peaks: Value, image: int64, anchor: int64, stop: int64, staging: Pointer) -> Value:
    """The highest logits with the background's among them, which only softmax needs."""
    if not _is_softmax(scoring) or scoring.background < 0:
        return peaks
    return _higher(scoring, _across_anchors(scoring.scores, image, anchor, scoring.background, stop, staging), peaks)


@routine
def _append(own: Pointer, report: Pointer, hits: int64, words: Value, staging: Pointer) -> None:
    count = own[LIST_COUNT]
    if count + 2 * LANES > own[LIST_CAPACITY]:
        grown = reallocate(own[LIST_ADDRESS], 8 * (2 * count + 256))
        if grown == 0:
            report[0] = OUT_OF_MEMORY
            return
        own[LIST_ADDRESS], own[LIST_CAPACITY] = grown, 2 * count + 256
    listed, staged = pointer_to(own[LIST_ADDRESS]), pointer_like(staging, own)
    store(staged, 0, words)
    while hits != 0:
        listed[count] = staged[first_bit(hits)]
        count += 1
        hits &= hits - 1
    own[LIST_COUNT] = count


@routine
def _begin(task: int64, scoring: Scoring, scan: Scan) -> tuple[int64, int64, int64, Pointer]:
    """A task's image, its first and last anchors, and its empty list."""
    image, part = divide(task, scan.parts)
    start, stop = share_of(part, scan.parts, (scoring.anchors + LANES - 1) // LANES)
    stop = min(stop * LANES, scoring.anchors)
    if scan.tags.present != 0:
        for anchor in range(stop):
            if read_number(scan.tags, image, anchor, 0) == -1:
                stop = anchor
                break
    own = advanced(scan.lists, LIST_WORDS * task)
    own[LIST_ADDRESS], own[LIST_COUNT], own[LIST_CAPACITY] = 0, 0, 0
    return image, start * LANES, stop, own


@inlined
def _floor(scan: Scan, label: int64) -> int32:
    return int32(scan.floors[label if length(scan.floors) > 1 else 0])


@routine
def _score_anchors(
    scoring: Scoring,
    scan: Scan,
    own: Pointer,
    image: int64,
    anchor: int64,
    stop: int64,
    hopeful: int64,
    tops: Value,
    weights: Value,
    staging: Pointer,
) -> None:
    """The exact scores of LANES anchors, a class at a time."""
    sums = spread(int64(0), LANES)
    if _is_softmax(scoring):
        for label in range(scoring.classes):
            sums += softmax_term(_across_anchors(scoring.scores, image, anchor, label, stop, staging), tops)
    totals, anchors = softmax_total(sums), lane_numbers(sums) + anchor
    best = spread(lowest(scoring.lowest), LANES)
    best_labels, best_floors = spread(int32(0), LANES), ~best
    for label in range(scoring.classes):
        if label == scoring.background:
            continue
        keys = _keys(
            scoring, _across_anchors(scoring.scores, image, anchor, label, stop, staging), tops, totals, weights
        )
        if scoring.multi_label == 0:
            wins = keys > best
            best_labels, best_floors = (
                select(wins, int32(label), best_labels),
                select(wins, _floor(scan, label), best_floors),
            )
            best = select(wins, keys, best)
            continue
        hits = bits_of(keys >= _floor(scan, label)) & hopeful
        if hits != 0:
            _append(own, scan.report, hits, candidate_word(keys, anchors, label, scoring.classes), staging)
    hits = bits_of(best >= best_floors) & hopeful
    if hits != 0:
        _append(own, scan.report, hits, candidate_word(best, anchors, int64(best_labels), scoring.classes), staging)


@routine
def _raise_peaks(
    scoring: Scoring,
    image: int64,
    label: int64,
    band: int64,
    band_stop: int64,
    stop: int64,
    peaks: Pointer,
    staging: Pointer,
) -> None:
    scores = scoring.scores
    row = offset_in(scores, image, band, label)
    whole = (band_stop - band) & -LANES if scores.anchor_stride == 1 else 0
    for at in range(0, whole, LANES):
        prefetch(scores.data, row + scores.class_stride + at)  # The next class's run, which no hardware would guess.
        store(peaks, at, _higher(scoring, value_in(scores, load(scores.data, row + at, LANES)), load(peaks, at)))
    for at in range(whole, band_stop - band, LANES):
        logits = _across_anchors(scores, image, band + at, label, stop, staging)
        store(peaks, at, _higher(scoring, logits, load(peaks, at)))


@kernel
def scan_across_anchors(task: int64, workspace: Pointer, scoring: Scoring, scan: Scan) -> None:
    """Lanes are neighbouring anchors: for heads that store each class's scores together, or have few classes."""
    image, start, stop, own = _begin(task, scoring, scan)
    peaks = pointer_like(advanced(workspace, 8 * LANES), scoring.gate)
    for band in range(start, stop, BAND):
        band_stop = min(band + BAND, stop)
        for anchor in range(band, band_stop, LANES):
            store(peaks, anchor - band, _negative_infinity(scoring))
        for label in range(scoring.classes):
            if label != scoring.background:
                _raise_peaks(scoring, image, label, band, band_stop, stop, peaks, workspace)
        for anchor in range(band, band_stop, LANES):
            peak = load(peaks, anchor - band)
            tops = _tops(scoring, peak, image, anchor, stop, workspace)
            weights = _weights(scoring, image, anchor, stop, workspace)
            hopeful = _may_pass(scoring, peak, tops, weights) & low_bits(stop - anchor)
            if hopeful != 0:
                _score_anchors(scoring, scan, own, image, anchor, stop, hopeful, tops, weights, workspace)


@rule
def _logits_from(scoring: Scoring, row: int64, label: int64) -> tuple[Value, Value, Value]:
    """The logits of LANES classes, their labels, and which are new: the last load steps back to stay in the row."""
    first = select(label + LANES > scoring.classes, scoring.classes - LANES, label)
    logits = value_in(scoring.scores, load(scoring.scores.data, row + first, LANES))
    labels = lane_numbers(spread(int32(0), LANES)) + int32(first)
    return logits, labels, labels >= int32(label)


@routine
def _score_classes(
    scoring: Scoring, scan: Scan, own: Pointer, image: int64, anchor: int64, top: Value, weight: Value, staging: Pointer
) -> None:
    """The exact scores of one anchor, LANES classes at a time."""
    row, sums = offset_in(scoring.scores, image, anchor, 0), spread(int64(0), LANES)
    if _is_softmax(scoring):
        for label in range(0, scoring.classes, LANES):
            logits, labels, is_new = _logits_from(scoring, row, label)
            sums += select(is_new, softmax_term(logits, top), 0)
    total, best = softmax_total(lane_sum(sums)), spread(lowest(scoring.lowest), LANES)
    best_labels = spread(int32(0), LANES)
    for label in range(0, scoring.classes, LANES):
        logits, labels, is_new = _logits_from(scoring, row, label)
        # The background gets NaN's key, which is under every floor.
        keys = select(labels == int32(scoring.background), lowest(best), _keys(scoring, logits, top, total, weight))
        if scoring.multi_label == 0:
            best_labels, best = select(keys > best, labels, best_labels), maximum(keys, best)
            continue
        floors = spread(scoring.lowest, LANES)
        if length(scan.floors) > 1:
            floors = int32(load(scan.floors, lane(labels, 0), LANES))
        hits = bits_of(is_new & (keys >= floors))
        if hits != 0:
            _append(own, scan.report, hits, candidate_word(keys, anchor, int64(labels), scoring.classes), staging)
    if scoring.multi_label != 0:
        return
    key = lane_max(best)
    winner = int64(lane_min(select(best == key, best_labels, int32(scoring.classes))))
    if key >= _floor(scan, winner):
        word = candidate_word(key, anchor, winner, scoring.classes)
        _append(own, scan.report, int64(1), spread(word, LANES), staging)


@kernel
def scan_across_classes(task: int64, workspace: Pointer, scoring: Scoring, scan: Scan) -> None:
    """Lanes are the classes of one anchor: for heads that store an anchor's scores together, LANES or more."""
    image, start, stop, own = _begin(task, scoring, scan)
    peaks, scores = pointer_like(advanced(workspace, 8 * LANES), scoring.gate), scoring.scores
    # A background at either end is stepped over; elsewhere it only loosens the bound.
    first = int64(scoring.background == 0 and scoring.classes > LANES)
    last = scoring.classes - LANES - int64(scoring.background == scoring.classes - 1 and scoring.classes > LANES)
    ahead = _ANCHORS_AHEAD * scores.anchor_stride
    for block in range(start, stop, LANES):
        if _weights_may_decide(scoring):
            for anchor in range(block + 2 * LANES, block + 3 * LANES):
                prefetch(scoring.objectness.data, offset_in(scoring.objectness, image, anchor, 0))
            if _may_pass_at_best(scoring, _weights(scoring, image, block, stop, workspace)) == 0:
                continue
        for anchor in range(block, min(block + LANES, stop)):
            row = offset_in(scores, image, anchor, 0)
            peak = _higher(scoring, value_in(scores, load(scores.data, row + last, LANES)), _negative_infinity(scoring))
            prefetch(scores.data, row + ahead + last)
            for label in range(first, last, LANES):
                prefetch(scores.data, row + ahead + label)
                peak = _higher(scoring, value_in(scores, load(scores.data, row + label, LANES)), peak)
            store(peaks, (anchor - block) * LANES, peak)
        peak = _highest_of_each(scoring, peaks)
        tops = _tops(scoring, peak, image, block, stop, workspace)
        weights = _weights(scoring, image, block, stop, workspace)
        hopeful = _may_pass(scoring, peak, tops, weights) & low_bits(stop - block)
        while hopeful != 0:
            at = first_bit(hopeful)
            _score_classes(scoring, scan, own, image, block + at, lane(tops, at), lane(weights, at), workspace)
            hopeful &= hopeful - 1
