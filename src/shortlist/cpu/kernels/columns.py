"""argmax and top-k on the CPU along an axis that is not innermost, or is very short.

Lanes run across neighbouring rows, so memory is read in order and nothing is transposed. Each lane inserts into its own
sorted list of K, which stays in registers for a band of positions and in the workspace between bands. If the rows
do not lie side by side, each band is first copied so that they do.
"""

from ...language import Const, Pointer, Value, int32, int64, kernel, routine, rule, select
from ...ops.selection import BestIndex, BestK, Selection
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import Refusal, Schedule, ceil_div, power_of_two_from, round_up
from ...routines.addressing import Winners, locate, pointer_as
from ...rules.indices import divide
from ...rules.order import element_of, order_key
from ..vectors import (
    VECTOR_BYTES,
    advanced,
    bits_of,
    lanes_of,
    load,
    load_first,
    low_bits,
    pointer_like,
    prefetch,
    store,
)
from .rows import CHUNK, Rows, copy_strided, piece_of, schedule_selection, store_winner
from .work import share_of

_BAND = 8  # More streams than this, a power of two apart, would evict each other from the cache.
_MAX_K = 32
_STAGED_COLUMNS = 256
_AHEAD_VECTORS = 32


@rule
def _read_lists(keys: Pointer, indices: Pointer, column: int64, pitch: int64, K: int) -> tuple[Value, ...]:
    places = [column + slot * pitch for slot in range(K)]
    return tuple((load(keys, at), load(indices, at, lanes_of(keys))) for at in places)


@rule
def _write_lists(keys: Pointer, indices: Pointer, column: int64, pitch: int64, lists: tuple[Value, ...]) -> None:
    for slot, (key, index) in enumerate(lists):
        store(keys, column + slot * pitch, key)
        store(indices, column + slot * pitch, index)


@rule
def _inserted(lists: tuple[Value, ...], keys: Value, seen: int64, LAST_TIE: bool, FILLING: bool) -> tuple[Value, ...]:
    """Each slot takes the entry above it, or the newcomer, or stays. While FILLING, those from `seen` on are empty."""
    result, above, displaced = [], (keys, int32(seen)), False
    for slot, held in enumerate(lists):
        displaces = keys >= held[0] if LAST_TIE else keys > held[0]
        displaces = displaces | (seen <= slot) if FILLING else displaces
        incoming = [select(displaced, old, new) for old, new in zip(above, (keys, int32(seen)), strict=True)]
        result.append(tuple(select(displaces, new, old) for new, old in zip(incoming, held, strict=True)))
        above, displaced = held, displaces
    return tuple(result)


@rule
def _known_elements(keys: Value, rows: Rows) -> tuple[Value, int64]:
    """The elements behind keys, and a bit for each lane whose key does not tell."""
    elements, is_known = element_of(keys, rows.order)
    return elements, int64(0) if is_known is True else bits_of(~is_known)


@routine
def _store_slot(
    rows: Rows, winners: Winners, at: int64, base: int64, start: int64, keys: Pointer, indices: Pointer, count: int64
) -> None:
    """One winner for each of `count` neighbouring rows. `indices` count from `start`."""
    step = rows.dims[2]
    for column in range(0, count, 16):
        elements, unknown = _known_elements(load(keys, column, 16), rows)
        if step != 1 or column + 16 > count or winners.index_bytes == 2 or (winners.has_values != 0 and unknown != 0):
            for one in range(column, min(column + 16, count)):
                store_winner(rows, winners, at + one * step, base + one * rows.dims[1], start + indices[one])
            continue
        wide = int64(load(indices, column, 16)) + start
        if winners.index_bytes == 8:
            store(pointer_as(winners.indices, int64), at + column, wide)
        elif winners.index_bytes == 4:
            store(pointer_as(winners.indices, int32), at + column, wide)
        else:
            store(winners.indices, at + column, wide)
        if winners.has_values != 0:
            store(winners.values, at + column, elements)


@kernel
def insert_down_columns(
    task: int64, workspace: Pointer, rows: Rows, winners: Winners, k: int64, width: int64, K: Const, LAST_TIE: Const
) -> None:
    lanes, slots, spacing = lanes_of(rows.x), int64(K), rows.dims[1]
    pitch = width + CHUNK  # Lists a power of two apart would fall in one cache set.
    offsets = pointer_as(workspace, int64)
    indices = pointer_as(advanced(offsets, _BAND), int32)
    keys = pointer_like(advanced(indices, slots * pitch), rows.x)
    staging = advanced(keys, slots * pitch)
    x, end = (rows.x, rows.end) if spacing == 1 else (staging, _BAND * pitch)
    # Fetch further along the same run or, where runs are short, the same columns of the next band.
    ahead = _AHEAD_VECTORS * lanes if width > 2 * _AHEAD_VECTORS * lanes else _BAND * rows.along[1]
    first, last = share_of(task, rows.tasks, rows.count * rows.pieces)
    for unit in range(first, last):
        tile, start, stop, piece_at = piece_of(rows, unit)
        outer, across = divide(tile, (rows.dims[0] + width - 1) // width)
        base, at = locate(outer * rows.dims[0] + across * width, rows.dims)
        columns = min(width, rows.dims[0] - across * width)
        for band in range(0, stop - start, _BAND):
            depth, furthest = min(_BAND, stop - start - band), 0
            for step in range(depth):
                offsets[step] = base + locate(start + band + step, rows.along)[0]
                if spacing != 1:
                    copy_strided(advanced(staging, step * pitch), advanced(rows.x, offsets[step]), spacing, columns)
                    offsets[step] = step * pitch
                furthest = max(furthest, offsets[step])
            for column in range(0, columns, lanes):
                lists = _read_lists(keys, indices, column, pitch, K)
                careful = depth if furthest + column + lanes > end else min(max(slots - band, 0), depth)
                for step in range(careful):
                    source = offsets[step] + column
                    found = load(x, source) if source + lanes <= end else load_first(x, source, end - source)
                    prefetch(x, source + ahead)
                    lists = _inserted(lists, order_key(found, rows.order), band + step, LAST_TIE, True)
                for step in range(careful, depth):
                    prefetch(x, offsets[step] + column + ahead)
                    found = order_key(load(x, offsets[step] + column), rows.order)
                    # Far down a column, a newcomer seldom enters a long list in any lane.
                    if (
                        slots > 2
                        and band > 2 * slots * lanes
                        and bits_of(found > lists[-1][0]) & low_bits(columns - column) == 0
                    ):
                        continue
                    lists = _inserted(lists, found, band + step, LAST_TIE, False)
                _write_lists(keys, indices, column, pitch, lists)
        for slot in range(k):
            place, row = at + piece_at + slot * winners.slot_stride, slot * pitch
            _store_slot(rows, winners, place, base, start, advanced(keys, row), advanced(indices, row), columns)


@register(BestIndex, "cpu", list_bytes=(16 << 10, 256 << 10))
@register(BestK, "cpu", list_bytes=(16 << 10, 256 << 10))
def columns(problem: Selection, device: Device, list_bytes: int = 96 << 10) -> Schedule | Refusal:
    itemsize, k, lanes = problem.dtype.itemsize, problem.k, VECTOR_BYTES // problem.dtype.itemsize
    count, spacing, _ = problem.rows[0]
    if count < 2:
        return Refusal("there is only one row")
    if k > _MAX_K:
        return Refusal(f"insertion is for k up to {_MAX_K}, not {k}")
    slots = k if k <= 4 else power_of_two_from(k)
    widest = list_bytes // (slots * (itemsize + 4)) if spacing == 1 else _STAGED_COLUMNS
    across, planes = ceil_div(count, max(lanes, widest)), problem.row_count // count
    if problem.n < 64 * k and planes * across < 4 * device.units:
        across = max(across, min(ceil_div(4 * device.units, planes), count // (16 * lanes)))  # Too short to cut up.
    width = round_up(ceil_div(count, across), lanes)
    workspace = 8 * _BAND + (width + CHUNK) * (slots * (itemsize + 4) + _BAND * itemsize * (spacing != 1))
    tiles, effort = planes * ceil_div(count, width), slots * ceil_div(width, count) * (1 if spacing == 1 else 8)
    arguments = k, width, slots, problem.last_tie
    return schedule_selection(
        problem, device, insert_down_columns, tiles, workspace, *arguments, effort=effort, drawback=_drawback(problem)
    )


def _drawback(problem: Selection) -> str:
    count, lanes = problem.rows[0][0], VECTOR_BYTES // problem.dtype.itemsize
    if count < min(lanes, max(problem.k, 6)) and problem.n > 8:
        return "most lanes would be idle"
    # What a row costs the other kernel before its first element, in elements copied.
    overhead = 48 if isinstance(problem, BestK) else 12
    longest = overhead * (1 if problem.rows_are_contiguous else 3)
    if not problem.rows_interleave and problem.n * (1 + problem.k / lanes) > longest:
        return "the rows are long enough to be read along their length"
    return ""
