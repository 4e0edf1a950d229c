"""Greedy suppression by one work-group. It takes a batch of candidates, one each, best first.

The batch is tested against the boxes kept so far. Then the best survivors form a tile, which is settled exactly on bit
masks; the rest of the batch is tested against what the tile kept; and so on until no candidate is left undecided.
"""

from typing import NamedTuple

from ...language import (
    Pointer,
    Value,
    bitcast,
    boolean,
    float32,
    int32,
    int64,
    like,
    maximum,
    routine,
    rule,
    select,
    uint32,
    uint64,
    uint128,
    unrolled,
)
from ...planning.devices import Device
from ...planning.schedule import Refusal
from ...rules.boxes import Box, adapted, area, core_of, intersects, iou, may_exceed, share_for, still_adapting, touches
from ..primitives import (
    atomic_min,
    atomic_or,
    barrier,
    count_bits,
    from_words,
    group_size,
    last_bit,
    local_array,
    local_id,
    packed,
    words_of,
)
from .teams import count_flags

_TILE = 64
_AT_ONCE = 8
_FEW = 6
_CLASS_SLOTS = 128
STAGED = 128  # Kept boxes in local memory at a time.
LOCAL_BYTES = 7 << 10  # More than suppression takes, with float32 boxes.


def refuse_inexact(device: Device, needs_float64: bool = False) -> Refusal | None:
    if not device.exact_division:
        return Refusal(f"{device.model} does not round float32 division correctly, so its results would differ")
    if needs_float64 and not device.has_float64:
        return Refusal(f"{device.model} has no float64; convert the inputs to float32")
    return None


class Boxes(NamedTuple):
    corners: Pointer
    labels: Pointer


class Stage(NamedTuple):
    """Boxes in local memory."""

    boxes: Boxes
    classmates: Pointer  # For each class, modulo _CLASS_SLOTS, a bit for each kept box of it.


class Entrant(NamedTuple):
    """A work-item's candidate."""

    box: Box
    label: Value
    undecided: Value
    threshold: Value  # Its class's, after the keeps that it has met.
    overlap: Value  # Its highest IoU with those, of the ones that could matter.


@rule
def box_at(boxes: Boxes, at: Value) -> Box:
    if boxes.corners.type is not float32:
        return Box(*(boxes.corners[4 * at + coordinate] for coordinate in range(4)))
    return Box(*(bitcast(word, float32) for word in words_of(boxes.corners.cast(uint128)[at])))


@rule
def write_box(boxes: Boxes, at: Value, box: Box, label: Value) -> None:
    if boxes.corners.type is float32:
        boxes.corners.cast(uint128)[at] = packed(tuple(bitcast(edge, uint32) for edge in box))
    else:
        for coordinate, edge in enumerate(box):
            boxes.corners[4 * at + coordinate] = edge
    boxes.labels[at] = label


@routine
def make_stage(REAL: Value, LABEL: Value) -> Stage:
    boxes = Boxes(local_array(REAL, 4 * STAGED), local_array(LABEL, STAGED))
    return Stage(boxes, local_array(uint32, _CLASS_SLOTS * STAGED // 32))


@rule
def _classmates_of(label: Value) -> int32:
    """Float labels differ in their high bits, so those are mixed in."""
    mixed = int32(label ^ label >> label.type.bits - 16)
    return mixed % _CLASS_SLOTS * (STAGED // 32)


@routine
def _clear_classmates(stage: Stage) -> None:
    for word in range(local_id(), _CLASS_SLOTS * STAGED // 32, group_size()):
        stage.classmates[word] = 0


@routine
def _seat_kept(stage: Stage, at: int32, box: Box, label: Value) -> None:
    write_box(stage.boxes, at, box, label)
    atomic_or(stage.classmates, _classmates_of(label) + at // 32, 1 << uint32(at))


@routine
def stage_boxes(stage: Stage, boxes: Boxes, first: int64, count: int32) -> None:
    """Up to STAGED of them."""
    barrier()
    _clear_classmates(stage)
    barrier()
    for at in range(local_id(), count, group_size()):
        _seat_kept(stage, at, box_at(boxes, first + int64(at)), boxes.labels[first + int64(at)])
    barrier()


@routine
def _suspects_in(stage: Stage, word: int32, count: int32, core: Box, label: Value) -> uint32:
    """A bit for each of 32 staged boxes that may be of this class and touch this core."""
    suspects = stage.classmates[_classmates_of(label) + word]
    if count_bits(suspects) > _FEW:
        # The cheap test has no branch, so a sub-group stays together; few boxes then need the exact one.
        near, first = uint32(0), int32(0)
        while first < min(count - 32 * word, 32):
            eight = uint32(0)
            for step in unrolled(_AT_ONCE):
                if touches(core, box_at(stage.boxes, 32 * word + first + step)):
                    eight |= 1 << step
            near |= eight << uint32(first)
            first += _AT_ONCE
        suspects &= near
    return suspects


@routine
def overlap_with(boxes: Boxes, at: Value, box: Box, label: Value, threshold: Value) -> Value:
    """The IoU with a box of the same class. It may be given as 0 where it is not above `threshold`."""
    rival, overlap = box_at(boxes, at), like(threshold, 0.0)
    if may_exceed(box, rival, area(box) + area(rival), share_for(threshold)) and boxes.labels[at] == label:
        overlap = iou(box, rival)
    return overlap


@routine
def rivals_in(stage: Stage, word: int32, count: int32, box: Box, label: Value, threshold: Value) -> uint32:
    """A bit for each of 32 staged boxes, of the first `count`, that would suppress this one if it were kept."""
    suspects = _suspects_in(stage, word, count, core_of(box, threshold), label)
    suspects &= uint32(_bits_below(max(count - 32 * word, 0)))
    rivals = uint32(0)
    while suspects != 0:
        bit = last_bit(suspects)
        suspects ^= 1 << uint32(bit)
        # Most suspects are rivals, so a cheaper test before this one would only add to the wait.
        overlap = iou(box, box_at(stage.boxes, 32 * word + bit))
        rivals |= uint32((overlap > threshold) & (stage.boxes.labels[32 * word + bit] == label)) << uint32(bit)
    return rivals


@routine
def _meet(entrant: Entrant, stage: Stage, count: int32, eta: Value) -> Entrant:
    """The entrant after the first `count` staged boxes have been kept."""
    box, label, undecided, threshold, overlap = entrant
    if undecided:
        lowest = select(still_adapting(threshold, eta), 0.5 * eta, threshold)  # As low as it can fall.
        core, word = core_of(box, lowest), int32(0)
        while 32 * word < count and not overlap > threshold:
            suspects = _suspects_in(stage, word, count, core, label)
            while suspects != 0:
                suspect = 32 * word + last_bit(suspects)
                suspects ^= 1 << uint32(suspect)
                overlap = maximum(overlap, overlap_with(stage.boxes, suspect, box, label, lowest))
            word += 1
        other = select(still_adapting(threshold, eta), 0, count)
        while other < count:
            threshold = select(stage.boxes.labels[other] == label, adapted(threshold, eta), threshold)
            other += 1
    return Entrant(box, label, undecided & ~(overlap > threshold), threshold, overlap)


@routine
def meet_kept(entrant: Entrant, kept: Boxes, start: int32, stop: int32, stage: Stage, eta: Value) -> Entrant:
    """The entrant after meeting the kept boxes from `start` up to `stop`."""
    for first in range(start, stop, STAGED):
        count = min(stop - first, STAGED)
        stage_boxes(stage, kept, int64(first), count)
        entrant = _meet(entrant, stage, count, eta)
    return entrant


@rule
def _bits_below(count: int32) -> uint64:
    return select(count >= 64, uint64.max, (1 << uint64(count)) - 1)


@routine
def _settle_tile(stage: Stage, thresholds: Pointer, size: int32, eta: Value) -> tuple[uint64, int32]:
    """Which of the staged boxes are kept, and how many were decided. A keep that tightens a later box's threshold
    ends the tile there."""
    victims, outcome = local_array(uint32, 2 * _TILE), local_array(uint32, 2)
    decided, boxes = local_array(int32, 1), stage.boxes
    for word in range(local_id(), 2 * _TILE, group_size()):
        victims[word] = 0
    if local_id() == 0:
        decided[0] = size
    barrier()
    # Rows i and TILE - 1 - i of the triangle of pairs make one row of a rectangle.
    pair = local_id()
    while pair < min(size, _TILE // 2) * _TILE:
        row, column = pair // _TILE, pair % _TILE
        better = select(column > row, row, _TILE - 1 - row)
        worse = select(column > row, column, _TILE - column)
        if worse < size and boxes.labels[better] == boxes.labels[worse]:
            first, second = box_at(boxes, better), box_at(boxes, worse)
            if intersects(first, second) and iou(first, second) > thresholds[worse]:
                atomic_or(victims, 2 * better + worse // 32, 1 << uint32(worse % 32))
            elif still_adapting(thresholds[worse], eta):
                atomic_min(decided, 0, worse)
        pair += group_size()
    barrier()
    if local_id() == 0:
        kept = words_of(_bits_below(decided[0]))
        for own_half in unrolled(2):
            for eight in range(int32(32 * own_half), min(size, 32 * own_half + 32), 8):
                for step in unrolled(8):
                    seat = (eight & -8) + step
                    # The seat's bit goes to the top and is spread over the word, which is quicker than a condition.
                    if_kept = uint32(int32(kept[own_half] << uint32(~seat)) >> 31)
                    for half in unrolled(own_half, 2):
                        kept[half] &= ~(victims[2 * seat + half] & if_kept)
        outcome[0], outcome[1] = kept
    barrier()
    return from_words((outcome[0], outcome[1])), decided[0]


@routine
def settle_batch(
    entrant: Entrant, kept: Boxes, count: int32, most: int32, stage: Stage, eta: Value
) -> tuple[int32, int32]:
    """Decide a batch that has met the `count` boxes kept so far, stopping at `most`.

    Returns this work-item's place among the kept, or -1, and their new count.
    """
    thresholds = local_array(entrant.threshold.type, _TILE)
    place, busy = int32(-1), boolean(True)
    while busy:
        seat, waiting = count_flags(entrant.undecided)
        if waiting == 0 or count >= most:
            break
        is_seated = entrant.undecided & (seat < _TILE)
        if is_seated:
            write_box(stage.boxes, seat, entrant.box, entrant.label)
            thresholds[seat] = entrant.threshold
        _clear_classmates(stage)
        winners, decided = _settle_tile(stage, thresholds, min(waiting, _TILE), eta)
        is_decided = is_seated & (seat < decided)
        if is_decided and winners >> uint64(seat) & 1 != 0:
            order = count_bits(winners & _bits_below(seat))
            _seat_kept(stage, order, entrant.box, entrant.label)
            if count + order < most:
                place = count + order
                write_box(kept, int64(place), entrant.box, entrant.label)
        barrier()
        entrant = Entrant(
            entrant.box, entrant.label, entrant.undecided & ~is_decided, entrant.threshold, entrant.overlap
        )
        count = min(count + count_bits(winners), most)
        busy = (waiting > decided) & (count < most)
        entrant = _meet(entrant, stage, select(busy, count_bits(winners), 0), eta)
    return place, count
