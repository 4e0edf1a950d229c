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
    int16,
    int32,
    int64,
    integer_type,
    kernel,
    length,
    like,
    routine,
    rule,
)
from ...ops.selection import BestIndex, BestK, Selection
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import Refusal, Schedule, ceil_div, round_up
from ...routines.addressing import Winners, locate, pointer_as
from ...rules.indices import divide
from ...rules.order import element_of
from ..vectors import VECTOR_BYTES, advanced, bits_of, first_bit, lanes_of, load, low_bits, pointer_like, store
from .insertion import Band, Lists, insert_in_memory, insert_in_registers
from .rows import CHUNK, Rows, cycles_along_rows, piece_of, schedule_selection
from .strided import LANES, copy_strided, transpose_square
from .work import share_of

_STREAMS = 8  # More long runs than this, a power of two apart, would evict each other from the cache.
_DEEPEST_BAND = 64
_REGISTER_LISTS = (1, 2, 3, 4, 6, 8, 12, 16)  # Lengths that are compiled in. Longer lists stay in memory.
_MAX_K = 256
_STAGED_BYTES = 512  # Of each position.


class Tiling(NamedTuple):
    k: int64
    slots: int64  # Of a list: k or more.
    width: int64  # Columns whose lists are held at once.
    depth: int64  # Of a band.
    K: Const  # The slots again, or 0 for lists in memory.
    INDEX: Const  # As narrow as the keys if that will do, so that an index takes no more registers than a key.
    LAST_TIE: Const


@rule
def _known_elements(keys: Value, rows: Rows) -> tuple[Value, int64]:
    """The elements behind keys, and a bit for each lane whose key does not tell."""
    elements, is_known = element_of(keys, rows.order)
    return elements, int64(0) if is_known is True else bits_of(~is_known)


@inlined
def _store_indices(target: Pointer, step: int64, indices: Pointer, start: int64, count: int64) -> None:
    whole = count if step == 1 and count >= LANES else 0
    for column in range(0, whole, LANES):
        at = min(column, count - LANES)  # The last vector steps back to stay inside.
        store(target, at, int64(load(indices, at, LANES)) + start)
    for column in range(whole, count):
        target[column * step] = like(target, int64(indices[column]) + start)


@routine
def _store_slot(
    rows: Rows, winners: Winners, at: int64, base: int64, start: int64, keys: Pointer, indices: Pointer, count: int64
) -> None:
    """One winner for each of `count` neighbouring rows. `indices` count from `start`."""
    step, lanes = rows.dims[2], lanes_of(keys)
    if winners.index_bytes == 8:
        _store_indices(advanced(pointer_as(winners.indices, int64), at), step, indices, start, count)
    elif winners.index_bytes == 4:
        _store_indices(advanced(pointer_as(winners.indices, int32), at), step, indices, start, count)
    elif winners.index_bytes == 2:
        _store_indices(advanced(pointer_as(winners.indices, int16), at), step, indices, start, count)
    else:
        _store_indices(advanced(winners.indices, at), step, indices, start, count)
    for column in range(0, count if winners.has_values != 0 else 0, lanes):
        elements, unknown = _known_elements(load(keys, column), rows)
        if step == 1 and column + lanes <= count:
            store(winners.values, at + column, elements)
        else:
            store(keys, column, elements)
            for one in range(column, min(column + lanes, count)):
                winners.values[at + one * step] = keys[one]
        unknown &= low_bits(count - column)
        while unknown != 0:
            one = column + first_bit(unknown)
            along = locate(start + int64(indices[one]), rows.along)[0]
            winners.values[at + one * step] = rows.x[base + one * rows.dims[1] + along]
            unknown &= unknown - 1


@routine
def _stage_band(
    rows: Rows, offsets: Pointer, depth: int64, first: int64, stop: int64, staging: Pointer, pitch: int64
) -> None:
    """Copy some columns of each position so that they lie side by side, and point `offsets` at the copies."""
    spacing, column, x = rows.dims[1], first, rows.x
    if length(rows.along) == 3 and rows.along[1] == 1 and spacing > 4 and depth > 4:
        while column < stop and offsets[0] + (column + LANES - 1) * spacing + (depth + LANES - 1 & -LANES) <= rows.end:
            for step in range(0, depth, LANES):
                source, target = advanced(x, offsets[step] + column * spacing), step * pitch + column - first
                transpose_square(advanced(staging, target), pitch, source, spacing, 2 * LANES * spacing)
            column += LANES
    for step in range(depth):
        if column < stop:
            source, target = advanced(x, offsets[step] + column * spacing), step * pitch + column - first
            copy_strided(advanced(staging, target), source, spacing, stop - column)
        offsets[step] = step * pitch


@inlined
def _locate_tile(rows: Rows, tile: int64, width: int64) -> tuple[int64, int64, int64]:
    """Its offset in x and in the winners, and how many columns it has."""
    outer, across = divide(tile, (rows.dims[0] + width - 1) // width)
    base, at = locate(outer * rows.dims[0] + across * width, rows.dims)
    return base, at, min(width, rows.dims[0] - across * width)


@inlined
def _select(task: int64, workspace: Pointer, rows: Rows, winners: Winners, tiling: Tiling, insert: Value) -> None:
    lanes, slots, spacing = lanes_of(rows.x), tiling.slots, rows.dims[1]
    pitch = tiling.width | lanes  # Lists a power of two apart would fall in one cache set.
    offsets = pointer_as(workspace, int64)
    indices = pointer_as(advanced(offsets, _DEEPEST_BAND), tiling.INDEX)
    keys = pointer_like(advanced(indices, slots * pitch + CHUNK - 1 & -CHUNK), rows.x)
    staging = advanced(keys, slots * pitch)
    first, last = share_of(task, rows.tasks, rows.count * rows.pieces)
    for unit in range(first, last):
        tile, start, stop, piece_at = piece_of(rows, unit)
        base, at, columns = _locate_tile(rows, tile, tiling.width)
        for seen in range(0, stop - start, tiling.depth):
            depth, furthest = min(tiling.depth, stop - start - seen), 0
            for step in range(depth):
                offsets[step] = base + locate(start + seen + step, rows.along)[0]
                furthest = max(furthest, offsets[step])
            # A last vector that would reach past the array's end is staged, as rows that are not side by side are.
            in_place = columns if furthest + (columns + lanes - 1 & -lanes) <= rows.end else columns & -lanes
            in_place = in_place if spacing == 1 else 0
            if in_place > 0:
                onward = depth * rows.along[1]
                if seen + depth == stop - start:
                    onward = _locate_tile(rows, tile + 1, tiling.width)[0] - offsets[0]
                lists = Lists(keys, indices, pitch, slots, tiling.K, tiling.LAST_TIE)
                insert(lists, Band(rows.x, offsets, seen, depth, in_place, onward, rows.order))
            if in_place < columns:
                _stage_band(rows, offsets, depth, in_place, columns, staging, pitch if spacing != 1 else lanes)
                lists = Lists(
                    advanced(keys, in_place), advanced(indices, in_place), pitch, slots, tiling.K, tiling.LAST_TIE
                )
                insert(lists, Band(staging, offsets, seen, depth, columns - in_place, int64(0), rows.order))
        for slot in range(tiling.k):
            place, row = at + piece_at + slot * winners.slot_stride, slot * pitch
            _store_slot(rows, winners, place, base, start, advanced(keys, row), advanced(indices, row), columns)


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
    widest = widest if spacing == 1 else min(widest, _STAGED_BYTES // itemsize)
    across, planes = ceil_div(count, max(lanes, widest)), problem.row_count // count
    if n < 64 * k and planes * across < 4 * device.units:
        across = max(across, min(ceil_div(4 * device.units, planes), count // (16 * lanes)))  # Too short to cut up.
    width = round_up(ceil_div(count, across), max(lanes, LANES))
    depth = max(_STREAMS, min(_DEEPEST_BAND, (16 << 10) // (width * itemsize)))
    depth = max(ceil_div(n, ceil_div(n, depth)), slots) if spacing == 1 else round_up(depth, LANES)
    staging = depth * (VECTOR_BYTES if spacing == 1 else (width + CHUNK) * itemsize)
    workspace = 8 * _DEEPEST_BAND + (width + 2 * CHUNK) * column_bytes + staging
    cycles = _cycles_down_columns(problem, slots, index.bytes)
    schedule = schedule_selection(
        problem,
        device,
        short_lists_down_columns if slots else long_lists_down_columns,
        planes * ceil_div(count, width),
        workspace,
        Tiling(k, slots or k, width, depth, slots, index, problem.last_tie),
        cycles=cycles,
    )
    is_slower = cycles > cycles_along_rows(problem)
    return schedule._replace(drawback="the rows are quicker to read along their length" if is_slower else "")


def _cycles_down_columns(problem: Selection, slots: int, index_bytes: int) -> float:
    """About what one row costs. The constants are fitted to timings of both kernels over n, k, type and layout."""
    n, k, itemsize = problem.n, problem.k, problem.dtype.itemsize
    lanes, (count, spacing, _) = VECTOR_BYTES // itemsize, problem.rows[0]
    insertion = (1.5 * slots if slots else 24 + 1.8 * k) * max(1, (itemsize + index_bytes) / (2 * itemsize))
    early = 2 * k * lanes
    insertions = n if n <= early or k <= 2 else early + k * min(lanes, count) * math.log(n / early)
    vectors = ceil_div(count, lanes) / count
    is_transposed = problem.rows_are_contiguous and count >= LANES and spacing > 0
    staging = 0 if spacing == 1 else 0.03 + 0.12 * itemsize if is_transposed or abs(spacing) <= 4 else 2
    return (4 * n + insertion * insertions) * vectors + (staging + 3 / count) * n + (80 + 25 * k) / count + 3 * k
