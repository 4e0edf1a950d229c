"""Drops the candidates that a few kept boxes surely suppress, a vector at a time, before any time goes on their order.

It only thins a list: whatever is in doubt stays, for `admit` to decide.
"""

from ...language import Pointer, Value, int64, like, routine, rule
from ...routines.detection import Proposals, read_proposal
from ...rules.boxes import Box, area
from ..vectors import advanced, bits_of, count_bits, load, low_bits, pointer_like, spread
from .overlap import area_as_rival, doubt_about, raised_excess, share_at
from .proposals import read_proposals
from .ranking import Ranked, append_chosen
from .strided import LANES

MOST_SIEVES = 256
STAGING_BYTES = 6 * 8 * MOST_SIEVES
# In the time that one kept box takes to test LANES candidates: what reading those costs, and what dropping one saves.
_READING_COST, _SAVING = 8, 10


@rule
def _stage(staged: Pointer, labels: Pointer, at: int64, box: Box, label: Value, threshold: Value) -> None:
    for field, value in enumerate((*box, area_as_rival(box) * share_at(threshold))):
        staged[5 * at + field] = value
    labels[at] = label


@rule
def _raised_by(
    proposals: Proposals, excess: Value, boxes: Box, classes: Value, staged: Pointer, labels: Pointer, at: int64
) -> Value:
    *edges, share = (staged[5 * at + field] for field in range(5))
    return raised_excess(excess, boxes, Box(*edges), share, classes == labels[at] if proposals.HAS_CLASSES else True)


@routine
def sieve(
    proposals: Proposals, threshold: Value, items: Ranked, count: int64, sieves: Pointer, size: int64, staging: Pointer
) -> tuple[int64, bool]:
    """Thin `items` by the `size` boxes that `sieves` lists. Returns how many stay, and whether that paid.

    It stops testing as soon as it has cost more than it saved, so it cannot lose much.
    """
    staged = pointer_like(staging, threshold)
    labels = pointer_like(advanced(staged, 5 * size), read_proposal(proposals, int64(sieves[0]))[1])
    for at in range(size):
        box, label = read_proposal(proposals, int64(sieves[at]))
        _stage(staged, labels, at, box, label, threshold)
    cost = size + (size >> 1 if proposals.HAS_CLASSES else 0) + _READING_COST
    credit, left = 2 * cost, 0
    for first in range(0, count, LANES):
        keys, indices = load(items.keys, first, LANES), load(items.indices, first, LANES)
        staying = low_bits(min(count - first, LANES))
        if credit >= 0:
            boxes, classes = read_proposals(proposals, advanced(items.indices, first), count - first)
            excess = spread(like(threshold, 0.0), LANES)
            for at in range(size):
                excess = _raised_by(proposals, excess, boxes, classes, staged, labels, at)
            dropped = bits_of(excess > area(boxes) * share_at(threshold) + doubt_about(boxes, threshold)) & staying
            credit += _SAVING * count_bits(dropped) - cost
            staying ^= dropped
        left = append_chosen(items, left, keys, indices, staying)
    return left, credit >= 0
