"""The first stage of detection on a GPU: read the scores once, coalesced, and list those that pass.

A cheap bound on an anchor's best score rules most anchors out before any activation is computed.
"""

from typing import NamedTuple

from ...language import (
    Const,
    Pointer,
    Value,
    float32,
    int32,
    int64,
    kernel,
    maximum,
    routine,
    rule,
    select,
    uint64,
    unrolled,
)
from ...routines.detection import Field, Scoring, candidate_word, read_number, read_weight
from ...rules.activations import activate, higher_logit, softmax_term, softmax_total
from ...rules.indices import divide
from ...rules.order import score_key
from ...rules.scores import may_pass, weighted
from ..primitives import atomic_add, atomic_min, barrier, group_id, group_size, local_array, local_id

_LOADS = 6


class Lists(NamedTuple):
    """Each image's candidates as ranks, in no order."""

    ranks: Pointer
    pitch: int64
    counts: Pointer
    anchors: Pointer  # How many of each image's anchors count.


@rule
def rank_of(word: int64) -> uint64:
    return uint64(word ^ int64.min)


@rule
def word_of(rank: uint64) -> int64:
    return int64(rank) ^ int64.min


@kernel
def start_lists(lists: Lists, anchors: int32, tags: Field) -> None:
    """A group for each image empties its list, and finds the first prior whose tag is -1."""
    image, end = group_id(), local_array(int32, 1)
    if local_id() == 0:
        end[0] = anchors
    barrier()
    for anchor in range(local_id(), select(tags.present != 0, anchors, 0), group_size()):
        if read_number(tags, image, int64(anchor), 0) == -1.0:
            atomic_min(end, 0, anchor)
    barrier()
    if local_id() == 0:
        lists.counts[image], lists.anchors[image] = 0, end[0]


@rule
def _add(first: Value, second: Value, ACTIVATION: str | None) -> Value:
    return first + second


@rule
def _higher_word(first: Value, second: Value, ACTIVATION: str | None) -> Value:
    return maximum(first, second)


@routine
def _across_slices(
    value: Value, combine: Value, seat: int32, own_slice: int32, SLICES: int, ACTIVATION: str | None
) -> Value:
    """`value` combined over the work-items that share an anchor, given to them all."""
    if SLICES > 1:
        PITCH = group_size() // SLICES + 4  # Keeps both ways of seating clear of bank conflicts.
        exchange = local_array(value.type, PITCH * SLICES)
        exchange[own_slice * PITCH + seat] = value
        barrier()
        value = exchange[seat]
        for other in unrolled(1, SLICES):
            value = combine(exchange[other * PITCH + seat], value, ACTIVATION)
    return value


@routine
def _append(lists: Lists, image: int64, word: int64) -> None:
    lists.ranks[image * lists.pitch + int64(atomic_add(lists.counts, image, 1))] = rank_of(word)


@routine
def _floor(scoring: Scoring, floors: Pointer, has_floors: int32, label: int64) -> int32:
    floor = scoring.lowest
    if has_floors != 0:
        floor = floors[label]
    return floor


@kernel
def scan_scores(
    scoring: Scoring,
    lists: Lists,
    floors: Pointer,
    has_floors: int32,
    groups_per_image: int64,
    SLICES: Const,
    CLASSES_INNERMOST: Const,
) -> None:
    """SLICES work-items share an anchor's classes. Neighbours take whichever of anchors and classes is contiguous."""
    SEATS, ACTIVATION, classes = group_size() // SLICES, scoring.ACTIVATION, scoring.classes
    seat = local_id() // SLICES if CLASSES_INNERMOST else local_id() % SEATS
    own_slice = local_id() % SLICES if CLASSES_INNERMOST else local_id() // SEATS
    image, part = divide(group_id(), groups_per_image)
    anchor = min(part * SEATS + int64(seat), scoring.anchors - 1)
    is_real = int32(part) * SEATS + seat < lists.anchors[image]
    weight, peak = read_weight(scoring, image, anchor), float32(float("-inf"))
    top = read_number(scoring.scores, image, anchor, max(scoring.background, 0)) if ACTIVATION == "softmax" else peak
    for first in range(int64(own_slice), classes, _LOADS * SLICES):
        labels = [min(first + load * SLICES, classes - 1) for load in unrolled(_LOADS)]
        logits = [read_number(scoring.scores, image, anchor, label) for label in labels]
        for load in unrolled(_LOADS):
            peak = select(labels[load] == scoring.background, peak, higher_logit(logits[load], peak, ACTIVATION))
    peak = _across_slices(peak, higher_logit, seat, own_slice, SLICES, ACTIVATION)
    top = higher_logit(top, peak, ACTIVATION)
    stop = select(is_real & may_pass(peak, top, weight, scoring.lowest, scoring.ROLE, ACTIVATION), classes, 0)

    terms = int64(0)
    if ACTIVATION == "softmax":
        for label in range(int64(own_slice), stop, SLICES):
            terms += softmax_term(read_number(scoring.scores, image, anchor, label), top)
        terms = _across_slices(terms, _add, seat, own_slice, SLICES, ACTIVATION)
    total, best = softmax_total(terms), int64(int64.min)
    for label in range(int64(own_slice), stop, SLICES):
        if label != scoring.background:
            score = activate(read_number(scoring.scores, image, anchor, label), top, total, ACTIVATION)
            key = score_key(weighted(score, weight, scoring.ROLE))
            best = maximum(best, candidate_word(key, anchor, label, classes))
            if scoring.multi_label != 0 and key >= _floor(scoring, floors, has_floors, label):
                _append(lists, image, candidate_word(key, anchor, label, classes))
    best = _across_slices(best, _higher_word, seat, own_slice, SLICES, ACTIVATION)
    if scoring.multi_label == 0 and own_slice == 0 and int32(best >> 32) >= scoring.lowest:
        if int32(best >> 32) >= _floor(scoring, floors, has_floors, (~best & 0xFFFFFFFF) - anchor * classes):
            _append(lists, image, best)
