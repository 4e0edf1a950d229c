"""`nms` on a GPU: sort, then settle block after block.

The whole device compares a block's candidates with the boxes already kept, and with each other. One group then
settles the block from that. With eta, a threshold depends on every earlier keep, so the group takes the block in turn.
"""

import math
from typing import NamedTuple

from ...language import Pointer, boolean, float64, int8, int32, int64, kernel, like, select, uint32
from ...ops.nms import COUNT, Suppression
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import REPORT, Launch, Ref, Refusal, Schedule, Scratch, ceil_div, round_up
from ...routines.addressing import Winners
from ...routines.detection import Proposals, read_proposal, thresholds_of
from ...rules.boxes import Box, has_area, still_adapting
from ...rules.indices import divide
from ...rules.order import order_for, order_key
from ..primitives import (
    advanced,
    atomic_add,
    atomic_or,
    barrier,
    global_id,
    group_id,
    group_size,
    local_array,
    local_id,
)
from .grid import TEAM, Grid, file_box, finds_rival, make_grid
from .ranks import Rows, rank_type
from .rounds import BLOCK, UNIT, WORDS, Rivalry, settle_by_rounds
from .sorting import sort_launches, whole_rows
from .suppression import (
    Boxes,
    Entrant,
    box_at,
    make_stage,
    meet_kept,
    refuse_inexact,
    rivals_in,
    settle_batch,
    stage_boxes,
    write_box,
)
from .teams import count_flags

_GROUP = 128
_MOST_SLICES = 32
_SMALL_BLOCK = 2048  # So few candidates leave the device idle, unless more work-items share each.
_GRID_FROM = 1024  # Kept boxes; so many are quicker to scan.


class Queue(NamedTuple):
    """The candidates, best first, and what has been kept of them."""

    proposals: Proposals
    order: Pointer
    length: int32  # In whole units.
    boxes: Boxes  # The candidates'; then those of the listed: the kept that are not in the grid.
    dropped: Pointer
    summaries: Pointer
    max_kept: int32
    kept_count: Pointer
    listed_count: Pointer
    grid: Grid


@kernel
def line_up(queue: Queue, count: int64, max_candidates: int64) -> None:
    """Copy the boxes into the sorted order, since each is read many times, and clear what the blocks add to."""
    proposals, position = queue.proposals, global_id()
    if position == 0:
        queue.kept_count[0], queue.listed_count[0], queue.grid.levels[0] = 0, 0, 0
    if position < int64(queue.grid.buckets):
        queue.grid.fills[position] = 0
    if position < int64(queue.length):
        nothing = proposals.REAL(math.nan)
        box, label, passes = (
            Box(nothing, nothing, nothing, nothing),
            queue.boxes.labels.type(0),
            position < min(count, max_candidates),
        )
        if passes:
            index = int64(queue.order[position])
            found, label = read_proposal(proposals, index)
            key = order_key(proposals.scores[index * proposals.score_stride], proposals.score_order)
            passes = int64(key) >= proposals.lowest
            box = Box(select(passes, found.x1, nothing), found.y1, found.x2, found.y2)
        write_box(queue.boxes, position, box, label)
        queue.dropped[position], queue.summaries[position] = int32(~passes), 0


@kernel
def compare_block(
    queue: Queue, start: int32, size: int32, matrix: Pointer, units: int32, slices: int32, rows: int32
) -> None:
    """Each group takes some `rows`, and one job: a unit of the matrix, a slice of the listed, or a part of the grid.

    Several work-items share a row, and each takes some words of the unit.
    """
    parts = divide(size, rows)[0]
    job, part = divide(int32(group_id()), parts)
    first_word, row = divide(local_id(), rows)
    threshold, row = thresholds_of(queue.proposals)[0], part * rows + row
    searches = job >= units + slices
    if searches:
        row = ((int32(group_id()) - (units + slices) * parts) * group_size() + local_id()) // TEAM
    position = int64(start + row)
    box, label = box_at(queue.boxes, position), queue.boxes.labels[position]
    if start > 0 and queue.kept_count[0] >= int64(queue.max_kept):
        job, searches = units + slices, searches & False
    first, stop, offset = int32(0), int32(0), int64(start)
    if job < units:
        first, stop = job * UNIT, min(job * UNIT + 1, (part + 1) * rows)
    elif job < units + slices:
        first, stop, offset = (job - units) * UNIT, queue.listed_count[0], int64(queue.length)
    stage = make_stage(queue.proposals.REAL, label.type)
    # A threshold only ever falls, so what the first one suppresses stays suppressed.
    is_beaten = (
        searches and has_area(box) and finds_rival(queue.grid, queue.boxes, box, label, threshold, local_id() % TEAM)
    )
    while first < stop:
        count = select(job < units, UNIT, min(stop - first, UNIT))
        stage_boxes(stage, queue.boxes, offset + int64(first), count)
        better = select(has_area(box) & ~is_beaten, select(job < units, min(row - first, UNIT), count), 0)
        has_rival = boolean(False)
        for word in range(first_word, WORDS, divide(int32(group_size()), rows)[0]):
            rivals = rivals_in(stage, word, better, box, label, threshold)
            has_rival |= rivals != 0
            if job < units:
                matrix[(job * size + row) * WORDS + word] = rivals
        if has_rival and job < units:
            atomic_or(queue.summaries, position, 1 << uint32(job))
        is_beaten |= has_rival & (job >= units)
        first += max(slices, 1) * UNIT
    if is_beaten:
        atomic_or(queue.dropped, position, 1)


@kernel
def settle_block(queue: Queue, start: int32, size: int32, matrix: Pointer, out: Pointer) -> None:
    """One group decides the candidates, appends the kept to `out`, and files their boxes for later blocks."""
    before, levels, rows = int32(queue.kept_count[0]), queue.grid.levels[0], local_array(uint32, BLOCK)
    rivalry = Rivalry(matrix, size, advanced(queue.summaries, start))
    own_kept, count = settle_by_rounds(rivalry, advanced(queue.dropped, start), size, rows), int32(0)
    for first in range(0, size, group_size()):
        place, more = count_flags(own_kept & 1 != 0)
        if own_kept & 1 != 0:
            rows[count + place] = uint32(first + local_id())
        own_kept, count = own_kept >> 1, count + more
    barrier()
    count = min(count, queue.max_kept - before)
    for at in range(local_id(), count, group_size()):
        position = start + int32(rows[at])
        box, label = box_at(queue.boxes, int64(position)), queue.boxes.labels[position]
        out[before + at] = int64(queue.order[position])
        if start + size < queue.length and has_area(box):
            threshold = thresholds_of(queue.proposals)[0]
            if before + at < _GRID_FROM or not file_box(queue.grid, position, box, label, threshold, levels):
                listed = int64(atomic_add(queue.listed_count, 0, 1))
                write_box(queue.boxes, int64(queue.length) + listed, box, label)
    if local_id() == 0:
        queue.kept_count[0] = int64(before + count)


@kernel
def settle_in_turn(queue: Queue, start: int32, size: int32, listed: Boxes, out: Pointer) -> None:
    """Likewise under eta, a batch at a time. All that it keeps are listed."""
    threshold, eta = thresholds_of(queue.proposals)
    stage, count = make_stage(queue.proposals.REAL, listed.labels.type), queue.listed_count[0]
    # The comparison knows nothing of eta, so its survivors meet the earlier keeps again.
    already_met = select(still_adapting(threshold, eta), 0, count)
    for first in range(0, select(count < queue.max_kept, size, 0), group_size()):
        position = int64(start + min(first + local_id(), size - 1))
        is_open = (first + local_id() < size) & (queue.dropped[position] == 0)
        entrant = Entrant(
            box_at(queue.boxes, position), queue.boxes.labels[position], is_open, threshold, like(threshold, 0.0)
        )
        entrant = meet_kept(entrant, listed, already_met, count, stage, eta)
        place, count = settle_batch(entrant, listed, count, queue.max_kept, stage, eta)
        if place >= 0:
            out[place] = int64(queue.order[position])
    barrier()
    if local_id() == 0:
        queue.kept_count[0], queue.listed_count[0] = int64(count), count


def _sorting(problem: Suppression, order: Ref, device: Device, scratch: Scratch) -> list[Launch]:
    proposals, dtype = problem.proposals, problem.score_dtype
    keys = order_for(dtype, largest=True, nan_wins=False, key_bytes=4)
    rank = rank_type(dtype.itemsize, problem.capacity, narrow=False)
    along = COUNT, proposals.score_stride, 0
    rows = Rows(proposals.scores, (1, 0, 0), along, 1, COUNT, keys, False, rank, False, False)
    winners = Winners(order.cast(int8), 4, proposals.scores, False, 1)
    return sort_launches(rows, whole_rows(rows), winners, problem.capacity, problem.max_candidates, device, scratch)


def _make_queue(problem: Suppression, scratch: Scratch) -> Queue:
    proposals, length = problem.proposals, round_up(problem.max_candidates, UNIT)
    label = int64 if proposals.HAS_CLASSES and proposals.classes.element is int64 else int32
    room = length + problem.max_kept
    boxes = Boxes(scratch.take(proposals.REAL, 4 * room), scratch.take(label, room))
    order, dropped, summaries = (scratch.take(word, length) for word in (int32, int32, uint32))
    grid = make_grid(0 if problem.adapts else max(problem.max_kept - _GRID_FROM, 0), scratch)
    return Queue(
        proposals, order, length, boxes, dropped, summaries, problem.max_kept, REPORT, scratch.take(int32, 1), grid
    )


@register(Suppression, "gpu", block=(1024, 2048, 4096))
def blocks(problem: Suppression, device: Device, block: int = 0) -> Schedule | Refusal:
    is_double, scratch = problem.proposals.REAL is float64, Scratch()
    if refusal := refuse_inexact(device, is_double):
        return refusal
    queue = _make_queue(problem, scratch)
    small, large = min(_GROUP, device.max_group_size), min(512 if is_double else 1024, device.max_group_size)
    block = min(block or (BLOCK // 2 if problem.adapts else BLOCK), 32 * large, queue.length)
    matrix = scratch.take(uint32, 0 if problem.adapts else block * block // 32)
    listed = Boxes(queue.boxes.corners.advanced(4 * queue.length), queue.boxes.labels.advanced(queue.length))
    launches = _sorting(problem, queue.order, device, scratch)
    launches.append(Launch(line_up, (queue, COUNT, problem.max_candidates), queue.length // small, small))
    for start in range(0, queue.length, block):
        size, most_kept = min(block, queue.length - start), min(start, problem.max_kept)
        units, slices = 0 if problem.adapts else size // UNIT, min(ceil_div(most_kept, UNIT), _MOST_SLICES)
        rows = small // (WORDS if size <= _SMALL_BLOCK else 2)
        searchers = size * TEAM if most_kept > _GRID_FROM and not problem.adapts else 0
        if groups := size // rows * (units + slices) + searchers // small:
            launches.append(Launch(compare_block, (queue, start, size, matrix, units, slices, rows), groups, small))
        settle, tool = (settle_in_turn, listed) if problem.adapts else (settle_block, matrix)
        launches.append(Launch(settle, (queue, start, size, tool, problem.kept), 1, large))
    return Schedule(launches, scratch.bytes, reports=True)
