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
    uint32,
    uint64,
    unrolled,
)
from ...routines.detection import (
    Field,
    Scoring,
    candidate_word,
    label_in,
    offset_in,
    read_number,
    read_weight,
    value_in,
)
from ...rules.activations import activate, higher_logit, softmax_term, softmax_total
from ...rules.order import score_key
from ...rules.scores import may_pass, weighted
from ..primitives import (
    advanced,
    atomic_add,
    atomic_min,
    barrier,
    group_id,
    group_size,
    last_bit,
    local_array,
    local_id,
)

_LOADS = 12
_MOST_SHARES = 16
COUNT_PITCH = 32  # Atomics on one cache line take turns, so each image's count has its own.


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
        lists.counts[image * COUNT_PITCH], lists.anchors[image] = 0, end[0]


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
def _append(lists: Lists, image: int64, staged: Pointer, counter: Pointer, room: int, word: int64) -> None:
    """Candidates gather in local memory, since an atomic on the image's count for each would be the bottleneck."""
    at = atomic_add(counter, 0, 1)
    if at < room:
        staged[at] = rank_of(word)
    else:
        lists.ranks[image * lists.pitch + int64(atomic_add(lists.counts, image * COUNT_PITCH, 1))] = rank_of(word)


@routine
def _flush(lists: Lists, image: int64, staged: Pointer, counter: Pointer, room: int) -> None:
    barrier()
    count = min(counter[0], room)
    if local_id() == 0 and count > 0:
        counter[1] = atomic_add(lists.counts, image * COUNT_PITCH, count)
    barrier()
    for at in range(local_id(), count, group_size()):
        lists.ranks[image * lists.pitch + int64(counter[1] + at)] = staged[at]


@routine
def _floor(scoring: Scoring, floors: Pointer, has_floors: int32, label: int32) -> int32:
    floor = scoring.lowest
    if has_floors != 0:
        floor = floors[label]
    return floor


@rule
def _logit(scores: Field, row: Pointer, label: int32) -> Value:
    return value_in(scores, row[int64(uint32(label)) * scores.class_stride])


@routine
def _two_highest(scoring: Scoring, row: Pointer, first: int32, SLICES: int) -> tuple[float32, int32, float32]:
    """The highest foreground logit of a slice of the classes, its label, and the second highest."""
    peak, peak_label, second = float32(float("-inf")), first, float32(float("-inf"))
    classes, start, stride = int32(scoring.classes), first, scoring.scores.class_stride
    source = advanced(row, int64(first) * stride)  # Stepping a pointer takes less work than indexing the row.
    while start < classes:
        logits = [float32(float("-inf")) for _ in unrolled(_LOADS if SLICES > 1 else 2)]
        left, background, peak_step = classes - start, int32(scoring.background) - start, peak_label - start
        for load in unrolled(len(logits)):
            if (load * SLICES < left) & (load * SLICES != background):
                logits[load] = value_in(scoring.scores, source[0])
            source = advanced(source, SLICES * stride)
        for load in unrolled(len(logits)):
            logit = logits[load]
            second = maximum(select(logit > peak, peak, logit), second)
            peak_step = select(logit > peak, load * SLICES, peak_step)
            peak = higher_logit(logit, peak, scoring.ACTIVATION)
        peak_label, start = start + peak_step, start + len(logits) * SLICES
    return peak, peak_label, second


@routine
def _softmax_terms(
    scoring: Scoring, image: int64, anchor: int64, top: float32, is_wanted: Value, seat: int32, leads: Value, SEATS: int
) -> int64:
    """The sum of a wanted anchor's terms. Few are wanted, so the whole group is shared out anew among those."""
    anchors, tops, turns = local_array(int32, SEATS), local_array(float32, SEATS), local_array(int32, SEATS)
    sums, count = local_array(int64, group_size()), local_array(int32, 1)
    if local_id() == 0:
        count[0] = 0
    barrier()
    if is_wanted & leads:
        turn = atomic_add(count, 0, 1)
        anchors[turn], tops[turn], turns[seat] = int32(anchor), top, turn
    barrier()
    shift = last_bit(uint32(min(group_size() // max(count[0], 1), int32(scoring.classes), _MOST_SHARES)))
    turn, terms = local_id() >> shift, int64(0)
    if turn < count[0]:
        row = advanced(scoring.scores.data, offset_in(scoring.scores, image, int64(anchors[turn]), 0))
        for label in range(local_id() & (1 << shift) - 1, int32(scoring.classes), 1 << shift):
            terms += softmax_term(_logit(scoring.scores, row, label), tops[turn])
    sums[local_id()], terms = terms, int64(0)
    barrier()
    if is_wanted:
        for share in range(1 << shift):
            terms += sums[(turns[seat] << shift) + share]
    return terms


@kernel
def scan_scores(
    scoring: Scoring,
    lists: Lists,
    floors: Pointer,
    has_floors: int32,
    groups_per_image: int32,
    SLICES: Const,
    CLASSES_INNERMOST: Const,
) -> None:
    """SLICES work-items share an anchor's classes. Neighbours take whichever of anchors and classes is contiguous."""
    SEATS, ACTIVATION, ROOM = group_size() // SLICES, scoring.ACTIVATION, 6 * group_size()
    staged, counter = local_array(uint64, ROOM), local_array(int32, 2)
    if local_id() == 0:
        counter[0] = 0
    seat = local_id() // SLICES if CLASSES_INNERMOST else local_id() % SEATS
    own_slice = local_id() % SLICES if CLASSES_INNERMOST else local_id() // SEATS
    image = int64(uint32(group_id()) // uint32(groups_per_image))
    position = (int32(group_id()) - int32(image) * groups_per_image) * SEATS + seat
    anchor, classes = min(int64(uint32(position)), scoring.anchors - 1), int32(scoring.classes)
    row = advanced(scoring.scores.data, offset_in(scoring.scores, image, anchor, 0))
    is_real, weight = uint32(position) < uint32(lists.anchors[image]), read_weight(scoring, image, anchor)
    top, total = float32(0.0), float32(1.0)
    if ACTIVATION == "softmax":
        top = _logit(scoring.scores, row, max(int32(scoring.background), 0))
    peak, peak_label, second = _two_highest(scoring, row, own_slice, SLICES)
    if ACTIVATION == "softmax":
        highest = _across_slices(peak, higher_logit, seat, own_slice, SLICES, ACTIVATION)
        top = higher_logit(top, highest, ACTIVATION)
        is_real &= may_pass(highest, top, total, weight, scoring.lowest, scoring.ROLE, ACTIVATION)
        total = softmax_total(_softmax_terms(scoring, image, anchor, top, is_real, seat, own_slice == 0, SEATS))
    barrier()

    # Exact scores: for none of the slice's classes, for its highest alone, or for all.
    label, stop, best = own_slice, int32(0), int64(int64.min)
    if is_real and may_pass(peak, top, total, weight, scoring.lowest, scoring.ROLE, ACTIVATION):
        needs_all = may_pass(second, top, total, weight, scoring.lowest, scoring.ROLE, ACTIVATION)
        label, stop = select(needs_all, own_slice, peak_label), select(needs_all, classes, min(peak_label + 1, classes))
    while label < stop:
        if label != int32(scoring.background):
            score = activate(_logit(scoring.scores, row, label), top, total, ACTIVATION)
            key = score_key(weighted(score, weight, scoring.ROLE))
            word = candidate_word(key, anchor, int64(label), scoring.classes)
            best = maximum(best, word)
            if scoring.multi_label != 0 and key >= _floor(scoring, floors, has_floors, label):
                _append(lists, image, staged, counter, ROOM, word)
        label += SLICES
    best = _across_slices(best, _higher_word, seat, own_slice, SLICES, ACTIVATION)
    if scoring.multi_label == 0 and own_slice == 0 and int32(best >> 32) >= scoring.lowest:
        if int32(best >> 32) >= _floor(scoring, floors, has_floors, int32(label_in(best, anchor, scoring.classes))):
            _append(lists, image, staged, counter, ROOM, best)
    _flush(lists, image, staged, counter, ROOM)
