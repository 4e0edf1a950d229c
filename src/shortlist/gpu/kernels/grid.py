"""A hashed grid of the boxes that `nms` has kept, so that a candidate need not meet them all.

A box is filed under the cell of its first corner, at the finest level whose cells are longer than its sides. A bucket
that is full takes no more, and the caller lists those boxes apart. So a dense scene costs no more than having no grid.
"""

from typing import NamedTuple

from ...language import Pointer, Value, boolean, int32, int64, like, maximum, minimum, routine, rule, select, uint32
from ...planning.schedule import Scratch, power_of_two_from
from ...rules.boxes import Box, core_of, least_cover
from ...rules.indices import divide
from ..primitives import atomic_add, atomic_or, last_bit
from .suppression import Boxes, overlap_with

_SLOTS = 8
TEAM = 4 * _SLOTS  # Work-items that search for one candidate. From a threshold of 0.5, four cells of a level will do.
_FINEST = 2.0**-15  # The side of a cell at level 0. It doubles with each level.
_TOP_LEVEL = 30
_CELL_LIMIT = 2.0**29
_LEAST_THRESHOLD = 0.05  # Under this, a big candidate would have to search very many small cells.


class Grid(NamedTuple):
    levels: Pointer  # One word, with a bit for each level in use.
    fills: Pointer  # For each bucket, how many boxes were offered to it. Both start as zeros.
    slots: Pointer
    buckets: int32  # A power of two.


def make_grid(boxes: int, scratch: Scratch) -> Grid:
    buckets = power_of_two_from(boxes // 2)
    return Grid(scratch.take(uint32, 1), scratch.take(int32, buckets), scratch.take(int32, _SLOTS * buckets), buckets)


@rule
def _side_of(box: Box) -> Value:
    """The longer one, in cells of level 0."""
    return maximum(box.x2 - box.x1, box.y2 - box.y1) * (1 / _FINEST)


@rule
def _cells_under(box: Box, level: int32) -> Box:
    """The cell of each edge. The scale is a power of two, so edges under a side apart are at most one cell apart."""
    scale = like(box.x1, 1 << _TOP_LEVEL - level) * (2.0**-_TOP_LEVEL / _FINEST)
    return Box(*(int32(minimum(maximum(edge * scale, -_CELL_LIMIT), _CELL_LIMIT)) for edge in box))


@rule
def _bucket_of(grid: Grid, column: int32, row: int32, level: int32, label: Value) -> int32:
    kind = uint32(label ^ label >> label.type.bits - 16) * 32 + uint32(level)  # Float labels differ in their high bits.
    mixed = (uint32(row) + kind * 0x2545F491) * 0x9E3779B1
    return int32(uint32(column) + (mixed ^ mixed >> 15)) & grid.buckets - 1


@routine
def file_box(grid: Grid, position: int32, box: Box, label: Value, threshold: Value, known_levels: uint32) -> Value:
    """Whether the grid took this box, which must have an area."""
    is_filed = boolean(False)
    if _side_of(box) < 2.0**_TOP_LEVEL and threshold >= _LEAST_THRESHOLD:
        level = last_bit(2 * uint32(_side_of(box)) + 1)
        cells = _cells_under(box, level)
        bucket = _bucket_of(grid, cells.x1, cells.y1, level, label)
        slot = atomic_add(grid.fills, bucket, 1)
        is_filed = slot < _SLOTS
        if is_filed:
            grid.slots[int64(bucket) * _SLOTS + int64(slot)] = position
        if known_levels & 1 << uint32(level) == 0:
            atomic_or(grid.levels, 0, 1 << uint32(level))
    return is_filed


@routine
def finds_rival(grid: Grid, boxes: Boxes, box: Box, label: Value, threshold: Value, member: int32) -> Value:
    """Whether this member of a TEAM, in its share of the search, finds a filed box that suppresses `box`."""
    core, least_side = core_of(box, threshold), least_cover(box, threshold) * _side_of(box)
    levels, is_found = grid.levels[0], boolean(False)
    while levels != 0 and like(least_side, 1 << last_bit(levels)) > least_side:
        level = last_bit(levels)
        levels ^= 1 << uint32(level)
        # A box that touches the core has its first corner under it, or one cell before.
        cells = _cells_under(core, level)
        columns, rows = max(cells.x2 - cells.x1 + 2, 0), max(cells.y2 - cells.y1 + 2, 0)
        count = int32(min(int64(columns) * int64(rows), int64(grid.buckets)))
        slot = member % _SLOTS
        for cell in range(member // _SLOTS, count, TEAM // _SLOTS):
            row, column = divide(cell, columns)
            bucket = _bucket_of(grid, cells.x1 - 1 + column, cells.y1 - 1 + row, level, label)
            bucket = select(count == grid.buckets, cell, bucket)
            if slot < grid.fills[bucket]:
                position = int64(grid.slots[int64(bucket) * _SLOTS + int64(slot)])
                is_found |= overlap_with(boxes, position, box, label, threshold) > threshold
    return is_found
