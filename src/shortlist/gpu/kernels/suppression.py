"""Greedy suppression on a GPU, for every entrance. One group takes a batch of candidates, one each, best first.

The batch is tested against the boxes kept so far. Then the best survivors form a tile, which is settled exactly on bit
masks; the rest of the batch is tested against what the tile kept; and so on until no candidate is left undecided.
"""

from typing import NamedTuple

from ...language import Pointer, Value, boolean, int32, int64, maximum, routine, rule, select, uint32, uint64, unrolled
from ...planning.devices import Device
from ...planning.schedule import Refusal
from ...rules.boxes import Box, adapted, intersects, iou, still_adapting
from ..primitives import (
    atomic_min,
    atomic_or,
    barrier,
    count_bits,
    first_bit,
    from_words,
    group_size,
    local_array,
    local_id,
)
from .teams import count_flags

_TILE = 64
STAGED = 128  # Kept boxes in local memory at a time.
LOCAL_BYTES = 8 << 10  # More than suppression takes, with float64 boxes.


def refuse_inexact(device: Device, needs_float64: bool = False) -> Refusal | None:
    if not device.exact_division:
        return Refusal(f"{device.model} does not round float32 division correctly, so its results would differ")
    if needs_float64 and not device.has_float64:
        return Refusal(f"{device.model} has no float64; convert the inputs to float32")
    return None


class Boxes(NamedTuple):
    corners: Pointer
    labels: Pointer


class Entrant(NamedTuple):
    """A work-item's candidate."""

    box: Box
    label: int64
    undecided: Value
    threshold: Value  # Its class's, after the keeps that it has met.
    overlap: Value  # Its highest IoU with those.


@rule
def _box_at(boxes: Boxes, at: Value) -> Box:
    return Box(*(boxes.corners[4 * at + coordinate] for coordinate in range(4)))


@rule
def _write(boxes: Boxes, at: Value, box: Box, label: int64) -> None:
    for coordinate, edge in enumerate(box):
        boxes.corners[4 * at + coordinate] = edge
    boxes.labels[at] = label


@routine
def make_stage(REAL: Value) -> Boxes:
    return Boxes(local_array(REAL, 4 * STAGED), local_array(int64, STAGED))


@routine
def _meet(entrant: Entrant, stage: Boxes, count: int32, eta: Value) -> Entrant:
    """The entrant after the first `count` staged boxes have been kept."""
    box, label, undecided, threshold, overlap = entrant
    if undecided:
        for first in range(int32(0), count, 4):
            # Most boxes are far apart, so four are dismissed by one branch.
            near = [intersects(box, _box_at(stage, first + step)) & (first + step < count) for step in unrolled(4)]
            if near[0] | near[1] | near[2] | near[3]:
                for step in unrolled(4):
                    if near[step] and stage.labels[first + step] == label:
                        overlap = maximum(overlap, iou(box, _box_at(stage, first + step)))
                if overlap > threshold:
                    break
        if still_adapting(threshold, eta):
            for at in range(count):
                threshold = select(stage.labels[at] == label, adapted(threshold, eta), threshold)
    return Entrant(box, label, undecided & ~(overlap > threshold), threshold, overlap)


@routine
def meet_kept(
    entrant: Entrant, kept: Boxes, start: int32, stop: int32, stride: int32, stage: Boxes, eta: Value
) -> Entrant:
    """The entrant after meeting STAGED kept boxes from `start`, and from every `stride` after it, up to `stop`."""
    for first in range(start, stop, stride):
        count = min(stop - first, STAGED)
        barrier()
        for at in range(local_id(), STAGED, group_size()):
            source = int64(first + min(at, count - 1))
            _write(stage, at, _box_at(kept, source), kept.labels[source])
        barrier()
        entrant = _meet(entrant, stage, count, eta)
    return entrant


@rule
def _bits_below(count: int32) -> uint64:
    return select(count >= 64, uint64.max, (1 << uint64(count)) - 1)


@routine
def _settle_tile(stage: Boxes, thresholds: Pointer, size: int32, eta: Value) -> tuple[uint64, int32]:
    """Which of the staged boxes are kept, and how many were decided. A keep that tightens a later box's threshold
    ends the tile there."""
    victims, state = local_array(uint32, 2 * _TILE), local_array(uint32, 4)
    decided = local_array(int32, 1)
    for word in range(local_id(), 2 * _TILE, group_size()):
        victims[word] = 0
    if local_id() == 0:
        state[0], state[1], decided[0] = 0, 0, size
    barrier()
    # Rows i and TILE - 1 - i of the triangle of pairs make one row of a rectangle.
    for pair in range(local_id(), _TILE * _TILE // 2, group_size()):
        row, column = pair // _TILE, pair % _TILE
        better = select(column > row, row, _TILE - 1 - row)
        worse = select(column > row, column, _TILE - column)
        if (worse < size) & (worse > better) and stage.labels[better] == stage.labels[worse]:
            first, second = _box_at(stage, better), _box_at(stage, worse)
            if intersects(first, second) and iou(first, second) > thresholds[worse]:
                if atomic_or(victims, 2 * better + worse // 32, 1 << uint32(worse % 32)) == 0:
                    atomic_or(state, better // 32, 1 << uint32(better % 32))
            elif still_adapting(thresholds[worse], eta):
                atomic_min(decided, 0, worse)
    barrier()
    if local_id() == 0:
        kept = _bits_below(decided[0])
        attackers = from_words((state[0], state[1])) & kept
        while attackers != 0:
            attacker = first_bit(attackers)
            kept &= ~from_words((victims[2 * attacker], victims[2 * attacker + 1]))
            attackers &= attackers - 1 & kept
        state[2], state[3] = uint32(kept), uint32(kept >> 32)
    barrier()
    return from_words((state[2], state[3])), decided[0]


@routine
def settle_batch(
    entrant: Entrant, kept: Boxes, count: int32, most: int32, stage: Boxes, eta: Value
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
            _write(stage, seat, entrant.box, entrant.label)
            thresholds[seat] = entrant.threshold
        winners, decided = _settle_tile(stage, thresholds, min(waiting, _TILE), eta)
        is_decided = is_seated & (seat < decided)
        if is_decided and winners >> uint64(seat) & 1 != 0:
            order = count_bits(winners & _bits_below(seat))
            _write(stage, order, entrant.box, entrant.label)
            if count + order < most:
                place = count + order
                _write(kept, int64(place), entrant.box, entrant.label)
        barrier()
        entrant = Entrant(
            entrant.box, entrant.label, entrant.undecided & ~is_decided, entrant.threshold, entrant.overlap
        )
        entrant = _meet(entrant, stage, count_bits(winners), eta)
        count, busy = min(count + count_bits(winners), most), waiting > decided
    return place, count
