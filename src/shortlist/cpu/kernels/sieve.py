"""Suppression with lanes across candidates: each kept box tests a vector of them, with no upkeep for any one.

That is how a short list is settled. In a long one it only thins the list, before any time goes on its order, and
whatever is in doubt stays for `admit` to decide.
"""

from typing import NamedTuple

from ...language import Pointer, Value, int32, int64, like, routine, rule
from ...routines.addressing import pointer_as
from ...routines.detection import Proposals, read_proposal
from ...rules.boxes import Box, area, iou
from ..vectors import advanced, bits_of, count_bits, first_bit, load, low_bits, pointer_like, spread, store
from .batches import SLACK
from .overlap import area_as_rival, doubt_about, raised_excess, share_at
from .proposals import prefetch_proposals, read_proposals
from .ranking import HISTOGRAM_BYTES, Ranked, append_chosen, sort_best_first
from .strided import LANES

MOST_SIEVES = 256
SHORT_LIST = 384  # Beyond this, testing every pair costs more than chains and a grid do.
_PITCH = SHORT_LIST + SLACK + LANES
# For each entry: a rival, its place among the kept, and a spare key and index for the sort.
STAGING_BYTES = HISTOGRAM_BYTES + (6 * 8 + 4 + 8 + 4) * _PITCH
# In the time that one kept box takes to test LANES candidates: what reading those costs, and what dropping one saves.
_READING_COST, _SAVING = 8, 10


class Rivals(NamedTuple):
    numbers: Pointer  # _PITCH of each edge, and of the share of the area.
    labels: Pointer


@rule
def _rivals_in(staging: Pointer, proposals: Proposals) -> Rivals:
    numbers = pointer_as(staging, proposals.REAL)
    label = read_proposal(proposals, int64(0))[1]
    return Rivals(numbers, pointer_like(advanced(numbers, 5 * _PITCH), label))


@rule
def _stage(rivals: Rivals, at: int64, box: Box, label: Value, threshold: Value) -> None:
    """One box, or a vector of them."""
    for field, value in enumerate((*box, area_as_rival(box) * share_at(threshold))):
        store(rivals.numbers, at + field * _PITCH, value)
    store(rivals.labels, at, label)


def _rival(proposals: Proposals, rivals: Rivals, at: int64, classes: Value) -> tuple[Box, Value, Value]:
    """Its box, its share, and which of `classes` it can suppress."""
    *edges, share = (rivals.numbers[int64(at) + field * _PITCH] for field in range(5))
    return Box(*edges), share, classes == rivals.labels[at] if proposals.HAS_CLASSES else True


@rule
def _raised_by(proposals: Proposals, rivals: Rivals, at: int64, excess: Value, boxes: Box, classes: Value) -> Value:
    return raised_excess(excess, boxes, *_rival(proposals, rivals, at, classes))


@rule
def _suppressed_by(
    proposals: Proposals, rivals: Rivals, at: int64, boxes: Box, classes: Value, threshold: Value
) -> int64:
    rival, _, is_rival = _rival(proposals, rivals, at, classes)
    return bits_of((iou(boxes, rival) > threshold) & is_rival)


@rule
def _verdicts(excess: Value, boxes: Box, threshold: Value) -> tuple[int64, int64]:
    """Bits for the boxes that are surely suppressed, and for those that surely are not."""
    share, doubt = area(boxes) * share_at(threshold), doubt_about(boxes, threshold)
    return bits_of(excess > share + doubt), bits_of(excess < share - doubt)


@routine
def sieve(
    proposals: Proposals, threshold: Value, items: Ranked, count: int64, sieves: Pointer, size: int64, staging: Pointer
) -> tuple[int64, bool]:
    """Thin `items` by the `size` boxes that `sieves` lists. Returns how many stay, and whether that paid.

    It stops testing as soon as it has cost more than it saved, so it cannot lose much.
    """
    rivals = _rivals_in(staging, proposals)
    for at in range(size):
        box, label = read_proposal(proposals, int64(sieves[at]))
        _stage(rivals, at, box, label, threshold)
    cost = size + (size >> 1 if proposals.HAS_CLASSES else 0) + _READING_COST
    credit, left = 2 * cost, 0
    for first in range(0, count, LANES):
        keys, indices = load(items.keys, first, LANES), load(items.indices, first, LANES)
        staying = low_bits(min(count - first, LANES))
        if credit >= 0:
            prefetch_proposals(proposals, items.indices, first + 2 * LANES, first + 3 * LANES, count)
            boxes, classes = read_proposals(proposals, advanced(items.indices, first), count - first)
            excess = spread(like(threshold, 0.0), LANES)
            for at in range(size):
                excess = _raised_by(proposals, rivals, at, excess, boxes, classes)
            dropped = _verdicts(excess, boxes, threshold)[0] & staying
            credit += _SAVING * count_bits(dropped) - cost
            staying ^= dropped
        left = append_chosen(items, left, keys, indices, staying)
    return left, credit >= 0


@routine
def settle_short_list(
    proposals: Proposals, threshold: Value, items: Ranked, count: int64, max_kept: int64, out: Pointer, staging: Pointer
) -> int64:
    """Write the indices of those kept among up to SHORT_LIST items, best first, and return their number."""
    rivals = _rivals_in(staging, proposals)
    kept = pointer_as(advanced(rivals.labels, _PITCH), int32)
    histogram = advanced(kept, _PITCH)
    spare = advanced(histogram, HISTOGRAM_BYTES // 4)
    order = sort_best_first(items, count, Ranked(pointer_like(advanced(spare, _PITCH), items.keys), spare), histogram)
    total = 0
    for first in range(0, count, LANES):
        boxes, classes = read_proposals(proposals, advanced(order.indices, first), count - first)
        _stage(rivals, first, boxes, classes, threshold)
        staying = low_bits(min(count - first, LANES))
        excess = spread(like(threshold, 0.0), LANES)
        for at in range(total):
            excess = _raised_by(proposals, rivals, kept[at], excess, boxes, classes)
        dropped, clear = _verdicts(excess, boxes, threshold)
        staying &= ~dropped
        for at in range(total if staying & ~clear != 0 else 0):
            staying &= ~_suppressed_by(proposals, rivals, kept[at], boxes, classes, threshold)
        # Boxes that an earlier lane suppresses are tested too, so that no test has to wait for the one before.
        untested = staying
        while untested != 0:
            place = first_bit(untested)
            is_kept = staying >> place & 1
            staying &= ~(_suppressed_by(proposals, rivals, first + place, boxes, classes, threshold) & -is_kept)
            kept[total] = first + place
            total += is_kept
            untested &= untested - 1
        if total >= max_kept:
            break
    for at in range(min(total, max_kept)):
        out[at] = order.indices[kept[at]]
    return min(total, max_kept)
