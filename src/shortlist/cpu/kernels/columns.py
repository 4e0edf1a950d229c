"""argmax and top-k on the CPU along an axis that is not innermost, or is short.

Lanes run across neighbouring rows, so memory is read in order. Each lane inserts into its own sorted list of k, a band
of positions at a time. If the rows do not lie side by side, each band is first copied so that they do.
"""

import math
from typing import NamedTuple

from ...language import (
    Const,
    Pointer,
    Value,
    inlined,
    int64,
    integer_type,
    kernel,
)
from ...ops.selection import BestIndex, BestK, Selection
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import Refusal, Schedule, ceil_div, round_up
from ...routines.addressing import Winners, locate, pointer_as
from ..vectors import REGISTER_BYTES, VECTOR_BYTES, advanced, finish_stores, lanes_of, pointer_like
from .insertion import Band, Lists, insert_in_memory, insert_in_registers
from .rows import CHUNK, Rows, cycles_along_rows, piece_of, schedule_selection
from .strided import LANES
from .tiles import locate_tile, stage_band, store_slot
from .work import outgrows_cache, share_of

_STREAMS = 8  # More long runs than this, a power of two apart, would evict each other from the cache.
_DEEPEST_BAND = 64
_REGISTER_LISTS = (1, 2, 3, 4, 6, 8, 12, 16)  # Lengths that are compiled in. Longer lists stay in memory.
_MAX_K = 256
_STAGED_BYTES = 512  # Of each position.


class Tiling(NamedTuple):
    k: int64
    slots: int64  # Of a list: k or more.
    width: int64  # Columns whose lists are held at once.
    extent: int64  # Rows that are cut into tiles together: a run, or all those of the next dimension too.
    depth: int64  # Of a band.
    pitch: int64  # From one slot of the lists to the next.
    staging_pitch: int64
    past_cache: int64  # Whether to write the winners past the cache.
    K: Const  # The slots again, or 0 for lists in memory.
    INDEX: Const  # As narrow as the keys if that will do, so that an index takes no more registers than a key.
    LAST_TIE: Const


@inlined
def _select(task: int64, workspace: Pointer, rows: Rows, winners: Winners, tiling: Tiling, insert: Value) -> None:
    lanes, slots, pitch = lanes_of(rows.x), tiling.slots, tiling.pitch
    offsets = pointer_as(workspace, int64)
    indices = pointer_as(advanced(offsets, _DEEPEST_BAND), tiling.INDEX)
    keys = pointer_like(advanced(indices, slots * pitch + CHUNK - 1 & -CHUNK), rows.x)
    staging = advanced(keys, slots * pitch)
    first, last = share_of(task, rows.tasks, rows.count * rows.pieces)
    for unit in range(first, last):
        number, start, stop, piece_at = piece_of(rows, unit)
        tile = locate_tile(rows, number, tiling.width, tiling.extent)
        for seen in range(0, stop - start, tiling.depth):
            depth, furthest = min(tiling.depth, stop - start - seen), 0
            for step in range(depth):
                offsets[step] = tile.base + locate(start + seen + step, rows.along)[0]
                furthest = max(furthest, offsets[step])
            onward, in_place = depth * rows.along[1], 0
            if seen + depth == stop - start:
                onward = locate_tile(rows, number + 1, tiling.width, tiling.extent).base - offsets[0]
            if rows.dims[1] == 1 and tile.run == tile.columns:
                # A last vector that would reach past the array's end is staged.
                is_safe = furthest + (tile.columns + lanes - 1 & -lanes) <= rows.end
                in_place = tile.columns if is_safe else tile.columns & -lanes
                lists = Lists(keys, indices, pitch, slots, tiling.K, tiling.LAST_TIE)
                insert(lists, Band(rows.x, offsets, seen, depth, in_place, onward, rows.order))
            if in_place < tile.columns:
                band = Band(rows.x, offsets, seen, depth, tile.columns, onward, rows.order)
                lists = Lists(
                    advanced(keys, in_place), advanced(indices, in_place), pitch, slots, tiling.K, tiling.LAST_TIE
                )
                insert(lists, stage_band(rows, tile, band, in_place, furthest, staging, tiling.staging_pitch))
        for slot in range(tiling.k):
            at = tile.at + piece_at + slot * winners.slot_stride
            slot_keys, slot_indices = advanced(keys, slot * pitch), advanced(indices, slot * pitch)
            store_slot(rows, winners, tile, at, start, slot_keys, slot_indices, tiling.past_cache != 0)
    if tiling.past_cache != 0:
        finish_stores()


@kernel
def short_lists_down_columns(task: int64, workspace: Pointer, rows: Rows, winners: Winners, tiling: Tiling) -> None:
    _select(task, workspace, rows, winners, tiling, insert_in_registers)


@kernel
def long_lists_down_columns(task: int64, workspace: Pointer, rows: Rows, winners: Winners, tiling: Tiling) -> None:
    _select(task, workspace, rows, winners, tiling, insert_in_memory)


@register(BestIndex, "cpu", list_bytes=(16 << 10, 128 << 10))
@register(BestK, "cpu", list_bytes=(16 << 10, 256 << 10))
def columns(problem: Selection, device: Device, list_bytes: int = 0) -> Schedule | Refusal:
    n, k, itemsize = problem.n, problem.k, problem.dtype.itemsize
    lanes, (count, spacing, _) = VECTOR_BYTES // itemsize, problem.rows[0]
    if count < 2:
        return Refusal("there is only one row")
    if k > _MAX_K:
        return Refusal(f"insertion is for k up to {_MAX_K}, not {k}")
    slots = next((size for size in _REGISTER_LISTS if k <= size <= n), 0)
    index = integer_type(next((size for size in (1, 2) if size >= itemsize and n <= 256**size), 4), signed=False)
    column_bytes = (slots or k) * (itemsize + index.bytes)
    widest = (list_bytes or min(k, 3) * 32 << 10) // column_bytes
    runs = _runs_in_a_tile(problem)
    is_staged = spacing != 1 or runs > 1
    if runs > 1:
        width, extent = runs * count, problem.rows[1][0] * count
    else:
        across = ceil_div(count, max(lanes, min(widest, _STAGED_BYTES // itemsize) if is_staged else widest))
        planes = problem.row_count // count
        if n < 64 * k and planes * across < 4 * device.units:  # Rows this short are not cut up, so make more tiles.
            across = max(across, min(ceil_div(4 * device.units, planes), count // (16 * lanes)))
        width, extent = round_up(ceil_div(count, across), max(lanes, LANES)), count
    depth = max(_STREAMS, min(_DEEPEST_BAND, (16 << 10) // (width * itemsize)))
    depth = round_up(depth, LANES) if is_staged else max(ceil_div(n, ceil_div(n, depth)), slots)
    pitch = round_up(width, max(lanes, LANES)) | lanes  # Lists a power of two apart would fall in one cache set.
    staging_pitch = pitch + 2 * lanes if is_staged else lanes
    workspace = 8 * _DEEPEST_BAND + (pitch + 2 * CHUNK) * column_bytes + depth * staging_pitch * itemsize
    cycles = _cycles_down_columns(problem, slots, index.bytes)
    winner_bytes = problem.winners.index_bytes + problem.winners.has_values * itemsize
    past_cache = outgrows_cache(problem.row_count * n * itemsize, problem.row_count * k * winner_bytes)
    schedule = schedule_selection(
        problem,
        device,
        short_lists_down_columns if slots else long_lists_down_columns,
        problem.row_count // extent * ceil_div(extent, width),
        workspace,
        Tiling(k, slots or k, width, extent, depth, pitch, staging_pitch, past_cache, slots, index, problem.last_tie),
        cycles=cycles,
    )
    is_slower = cycles > cycles_along_rows(problem)
    return schedule._replace(drawback="the rows are quicker to read along their length" if is_slower else "")


def _runs_in_a_tile(problem: Selection) -> int:
    """Short runs are packed together if they would leave lanes idle, or not repay a tile's overhead."""
    itemsize, (count, spacing, _) = problem.dtype.itemsize, problem.rows[0]
    is_short = count < LANES or (spacing == 1 and count * itemsize <= (VECTOR_BYTES * (2 if problem.n < 16 else 0.5)))
    if not is_short or len(problem.rows) == 1:
        return 1
    return min(problem.rows[1][0], _STAGED_BYTES // (count * itemsize))


def _cycles_down_columns(problem: Selection, slots: int, index_bytes: int) -> float:
    """About what one row costs. The constants are fitted to timings of both kernels over n, k, type and layout."""
    n, k, itemsize = problem.n, problem.k, problem.dtype.itemsize
    lanes, (count, spacing, _) = VECTOR_BYTES // itemsize, problem.rows[0]
    insertion = (1.5 * slots if slots else 24 + 1.8 * k) * max(1, (itemsize + index_bytes) / (2 * itemsize))
    if slots > 2 and REGISTER_BYTES < VECTOR_BYTES:  # The longer the list, the more of it spills.
        insertion *= 1 + slots / 8
    early = 2 * k * lanes
    insertions = n if n <= early or k <= 2 else early + k * min(lanes, problem.row_count) * math.log(n / early)
    columns = count * _runs_in_a_tile(problem)
    if columns > count:
        staging = (2 + count / lanes) / count if spacing == 1 else 1.2 + 3 / count
    elif spacing == 1:
        staging = 0
    else:
        is_transposed = problem.rows_are_contiguous and count >= LANES and spacing > 0
        staging = 0.03 + 0.12 * itemsize if is_transposed or abs(spacing) <= 4 else 2
    each_vector, each_tile = 4 * n + insertion * insertions, 3 * n + 80 + 25 * k
    return (each_vector * ceil_div(columns, lanes) + each_tile) / columns + staging * n + 3 * k
