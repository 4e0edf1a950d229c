"""Greedy suppression on the CPU, for every entrance: candidates in batches, best first, against the boxes kept so far.

Kept boxes are stored in blocks of LANES, one array for each coordinate, so that a vector tests a block at once.
Each is in a list of all of them and, once there are many, in a hashed grid by its centre. An IoU above t puts the
other box's centre within (1 - t) / 2t of a box's own size from its centre, so only a few cells need a look.
"""

from typing import NamedTuple

from ...language import (
    Pointer,
    Value,
    bitcast,
    float64,
    int32,
    int64,
    maximum,
    minimum,
    routine,
    rule,
)
from ...routines.addressing import pointer_as
from ...rules.boxes import Box, adapted, intersects, iou, still_adapting
from ..system import address_of, pointer_to, reallocate
from ..vectors import (
    advanced,
    bits_of,
    count_bits,
    first_bit,
    lanes_of,
    load,
    low_bits,
    pointer_like,
)
from .ranking import HISTOGRAM_BYTES, Ranked, bar_for, sort_best_first

_LANES = 8
_GRID_FROM = 128  # Kept boxes; fewer are quicker to scan.
_CELL_IN_BOXES = 3.0
_CELL_LIMIT = 2.0**30
_SLACK = 128  # Entries of room after a list, for vector loads and for the sort.
# The words at the start of a Kept's memory.
_COUNT, _BLOCKS, _CELLS_PER_UNIT_X, _CELLS_PER_UNIT_Y, _STATE_WORDS = 0, 1, 2, 3, 8


class Kept(NamedTuple):
    state: Pointer
    corners: Pointer  # For each block, LANES of x1, then of y1, x2 and y2.
    labels: Pointer
    fills: Pointer  # For each block of the grid, how many it holds...
    links: Pointer  # ...and its bucket's previous block, or -1.
    buckets: Pointer  # For each bucket, its newest block, or -1.
    bucket_mask: int64
    listed_blocks: int64  # Those of the list come first, then those of the grid.


@rule
def _bytes_of(model: Value) -> int:
    return model.type.bytes


@routine
def make_kept(capacity: int64, threshold: Value) -> Kept:
    """Room for `capacity` boxes of the threshold's type. `state` is null if there is no memory."""
    listed_blocks, buckets = capacity // _LANES + 1, 1
    while capacity > _GRID_FROM and 4 * buckets < capacity:
        buckets *= 2
    blocks = 2 * listed_blocks + buckets
    size = 8 * _STATE_WORDS + 64 + blocks * (_LANES * (4 * _bytes_of(threshold) + 8) + 8) + 4 * buckets
    state = pointer_to(reallocate(0, size))
    labels = pointer_to((address_of(state) + 8 * _STATE_WORDS + 63) & -64)
    corners = pointer_like(advanced(labels, blocks * _LANES), threshold)
    fills = pointer_as(advanced(corners, 4 * blocks * _LANES), int32)
    if address_of(state) != 0:
        state[_COUNT], state[_BLOCKS] = 0, listed_blocks
    links = advanced(fills, blocks)
    return Kept(state, corners, labels, fills, links, advanced(links, blocks), buckets - 1, listed_blocks)


@rule
def kept_count(kept: Kept) -> int64:
    return kept.state[_COUNT]


@rule
def _write(kept: Kept, block: int64, slot: int64, box: Box, label: int64) -> None:
    for coordinate, edge in enumerate(box):
        kept.corners[(4 * block + coordinate) * _LANES + slot] = edge
    kept.labels[block * _LANES + slot] = label


@rule
def _box_at(kept: Kept, index: int64) -> Box:
    return Box(*(kept.corners[(index // _LANES * 4 + coordinate) * _LANES + index % _LANES] for coordinate in range(4)))


@rule
def _block(kept: Kept, block: int64) -> Box:
    return Box(*(load(kept.corners, (4 * block + coordinate) * _LANES, _LANES) for coordinate in range(4)))


@rule
def _of_class(kept: Kept, block: int64, fill: int64, label: int64) -> int64:
    return bits_of(load(kept.labels, block * _LANES, _LANES) == label) & low_bits(fill)


def _cell(position: Value, kept: Kept, axis: int) -> Value:
    """Never decreases with `position`, which is all that exactness needs. NaN goes anywhere: it overlaps nothing."""
    cell = position * bitcast(kept.state[_CELLS_PER_UNIT_X + axis], float64) + _CELL_LIMIT
    return int64(minimum(maximum(cell, 0.0), 2 * _CELL_LIMIT))


def _centre(low: Value, high: Value) -> Value:
    return float64(low) * 0.5 + float64(high) * 0.5


@rule
def _bucket(kept: Kept, column: int64, row: int64, label: int64) -> int64:
    return (column + (row * 0x9E3779B97F4A7C1 + label * 0x2545F4914F6CDD1D >> 24)) & kept.bucket_mask


@rule
def _home_bucket(kept: Kept, box: Box, label: int64) -> int64:
    return _bucket(kept, _cell(_centre(box.x1, box.x2), kept, 0), _cell(_centre(box.y1, box.y2), kept, 1), label)


@rule
def _cells_in_reach(kept: Kept, box: Box, threshold: Value) -> tuple[Value, ...]:
    """The first and last column and row to look in, and whether rounding is small enough to trust them."""
    ratio = (1.0 - float64(threshold)) / (2.0 * float64(threshold)) * 1.001 + 0.001
    ends = []
    for axis, (low, high) in enumerate(((box.x1, box.x2), (box.y1, box.y2))):
        centre = _centre(low, high)
        reach = (float64(high) - float64(low)) * ratio + maximum(centre, -centre) * 1e-15
        ends += _cell(centre - reach, kept, axis), _cell(centre + reach, kept, axis)
    area = (box.x2 - box.x1) * (box.y2 - box.y1)
    return *ends, (area > 1e-25) & (area < 1e37) & (threshold > 0.001)


@rule
def _log_size(low: Value, high: Value) -> Value:
    """The bits of a positive float are close to linear in its logarithm."""
    return bitcast(minimum(maximum(float64(high) - float64(low), 1e-12), 1e12), int64) // _GRID_FROM


@rule
def _cells_per_unit(mean_log_size: int64) -> Value:
    return bitcast(1.0 / (_CELL_IN_BOXES * bitcast(mean_log_size, float64)), int64)


@routine
def _add_to_grid(kept: Kept, box: Box, label: int64) -> None:
    bucket = _home_bucket(kept, box, label)
    block = int64(kept.buckets[bucket])
    if block < 0 or kept.fills[block] == _LANES:
        newest = kept.state[_BLOCKS]
        kept.state[_BLOCKS] = newest + 1
        kept.fills[newest], kept.links[newest], kept.buckets[bucket] = 0, block, newest
        block = newest
    _write(kept, block, int64(kept.fills[block]), box, label)
    kept.fills[block] += 1


@routine
def keep(kept: Kept, box: Box, label: int64) -> None:
    count = kept.state[_COUNT]
    _write(kept, count // _LANES, count % _LANES, box, label)
    kept.state[_COUNT] = count + 1
    if count < _GRID_FROM:
        return
    if count == _GRID_FROM:
        widths, heights = 0, 0
        for index in range(count):
            sample = _box_at(kept, index)
            widths += _log_size(sample.x1, sample.x2)
            heights += _log_size(sample.y1, sample.y2)
        kept.state[_CELLS_PER_UNIT_X], kept.state[_CELLS_PER_UNIT_Y] = _cells_per_unit(widths), _cells_per_unit(heights)
        for bucket in range(kept.bucket_mask + 1):
            kept.buckets[bucket] = -1
    for index in range(0 if count == _GRID_FROM else count, count + 1):
        _add_to_grid(kept, _box_at(kept, index), kept.labels[index])


@routine
def _block_suppresses(kept: Kept, block: int64, fill: int64, box: Box, label: int64, threshold: Value) -> bool:
    others = _block(kept, block)
    near = bits_of(intersects(box, others)) & _of_class(kept, block, fill, label)
    return near != 0 and bits_of(iou(box, others) > threshold) & near != 0


@routine
def is_suppressed(kept: Kept, box: Box, label: int64, threshold: Value, eta: Value) -> bool:
    count = kept.state[_COUNT]
    blocks = (count + _LANES - 1) // _LANES
    # Each box kept in this class has tightened its threshold once.
    block = 0
    while block < blocks and still_adapting(threshold, eta):
        for _ in range(count_bits(_of_class(kept, block, count - block * _LANES, label))):
            threshold = adapted(threshold, eta)
        block += 1
    if count > _GRID_FROM:
        left, right, top, bottom, trusted = _cells_in_reach(kept, box, threshold)
        if trusted and 3 * (right - left + 1) * min(bottom - top + 1, blocks) < blocks:
            for row in range(top, bottom + 1):
                for column in range(left, right + 1):
                    block = int64(kept.buckets[_bucket(kept, column, row, label)])
                    while block >= 0:
                        if _block_suppresses(kept, block, int64(kept.fills[block]), box, label, threshold):
                            return True
                        block = int64(kept.links[block])
            return False
    for block in range(blocks):
        if _block_suppresses(kept, block, count - block * _LANES, box, label, threshold):
            return True
    return False


@routine
def next_batch(
    keys: Pointer, count: int64, floor: Value, ceiling: Value, wanted: int64
) -> tuple[Ranked, int64, Value, int64]:
    """Sort the keys from `ceiling` down to where about `wanted` of all are taken, and never under `floor`.

    Returns them with their positions, their number, the lowest key allowed in, and the memory to free (0 if none
    could be had).
    """
    if count > 2 * wanted:
        floor = maximum(floor, bar_for(keys, count, wanted, wanted >> 1))
    size = 0
    for at in range(0, count, lanes_of(keys)):
        vector = load(keys, at)
        size += count_bits(bits_of((vector >= floor) & (vector <= ceiling)) & low_bits(count - at))
    room = (size + _SLACK) & -16
    memory = reallocate(0, HISTOGRAM_BYTES + 2 * room * (4 + _bytes_of(keys)))
    positions = pointer_to(memory + HISTOGRAM_BYTES, int32)
    batch = Ranked(pointer_like(advanced(positions, 2 * room), keys), positions)
    if memory == 0:
        return batch, 0, floor, memory
    size = 0
    for at in range(0, count, lanes_of(keys)):
        vector = load(keys, at)
        hits = bits_of((vector >= floor) & (vector <= ceiling)) & low_bits(count - at)
        while hits != 0:
            batch.keys[size], batch.indices[size] = keys[at + first_bit(hits)], int32(at + first_bit(hits))
            size += 1
            hits &= hits - 1
    spare = Ranked(advanced(batch.keys, room), advanced(positions, room))
    return sort_best_first(batch, size, spare, pointer_to(memory, int32)), size, floor, memory
