"""Reading the boxes and classes of `nms` a vector at a time."""

from ...language import Pointer, Value, inlined, int64, minimum, rule, select
from ...routines.detection import Proposals, read_proposal, real_box
from ...rules.boxes import Box, to_corners
from ..vectors import first_lanes, joined, load, prefetch, spread
from .strided import LANES

_CACHED_LIST = 2048  # Fetching ahead only slows a list whose boxes are in the cache already.


@rule
def _read_rows(proposals: Proposals, indices: Pointer, count: int64) -> Box:
    """A load for each box and a transposition, which is several times quicker than a gather for each coordinate."""
    field = proposals.boxes
    places = (int64(indices[minimum(at, count - 1)]) for at in range(LANES))
    rows = joined([load(field.data, place * field.anchor_stride, 4) for place in places])
    stored = [rows.shuffled([*range(coordinate, 4 * LANES, 4)]) for coordinate in range(4)]
    return to_corners(real_box(field, stored, proposals.REAL), proposals.form)


@inlined
def prefetch_proposals(proposals: Proposals, indices: Pointer, first: int64, stop: int64, count: int64) -> None:
    """Start to fetch those from `first` to `stop` of the `count` that `indices` list, unless the list is short."""
    if count > _CACHED_LIST and stop <= count:
        for at in range(first, stop):
            prefetch(proposals.boxes.data, indices[at] * proposals.boxes.anchor_stride)
            if proposals.HAS_CLASSES:
                prefetch(proposals.classes, indices[at] * proposals.class_stride)


@rule
def _in_lanes(labels: Value) -> Value:
    return spread(labels, LANES)


@inlined
def read_proposals(proposals: Proposals, indices: Pointer, count: int64) -> tuple[Box, Value]:
    """The first LANES of the `count` that `indices` list. Further lanes repeat one of them."""
    places = load(indices, 0, LANES)
    places = int64(select(first_lanes(places, count), places, indices[0]))
    if proposals.boxes.coordinate_stride != 1:
        boxes = read_proposal(proposals, places)[0]
    elif count >= LANES:
        boxes = _read_rows(proposals, indices, int64(LANES))
    else:
        boxes = _read_rows(proposals, indices, count)
    return boxes, _in_lanes(read_proposal(proposals, places)[1])
