"""Gathers on the CPU. They move bytes, so one kernel serves every dtype."""

from ...language import (
    Pointer,
    Table,
    Value,
    inlined,
    int8,
    int16,
    int32,
    int64,
    kernel,
    length,
    routine,
    rule,
)
from ...ops.gather import Gather, Step, step_arrays, walk_of
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import REPORT, Launch, Ref, Schedule, Scratch, ceil_div, flat_table
from ...routines.addressing import NOWHERE, Walk, count_positions, locate, pointer_as
from ...rules.indices import ZERO, divide, in_range
from ..system import address_of
from ..vectors import (
    PAST_CACHE_ALIGNMENT,
    VECTOR_BYTES,
    advanced,
    finish_stores,
    load,
    prefetch,
    store,
    store_past_cache,
)
from .offsets import LONGEST_PERIOD, PATTERN_WORDS, lay_pattern, resolve
from .ranking import key_range
from .work import CACHE_BYTES, outgrows_cache, share_of, task_count

_TILE = 2048
_PIECE_BYTES = 64 << 10
_LOOKAHEAD, _WORDS_AHEAD = 8, 64
_SCATTERED = -1


@kernel
def check_indices(
    task: int64, workspace: Pointer, indices: Pointer, dims: Table, bound: int64, tasks: int64, report: Pointer
) -> None:
    position, stop = share_of(task, tasks, count_positions(dims))
    stride, faults = dims[1], 0
    while position < stop:
        run = advanced(indices, locate(position, dims)[0])
        count = min(stop - position, dims[0] - divide(position, dims[0])[1])
        for at in range(count):
            faults |= int64(not in_range(run[at * stride], bound))
        position += count
    if faults != 0:
        report[0] = 1


@rule
def _copy_ends(target: Pointer, source: Pointer, size: int64, LANES: int) -> None:
    """Copies from LANES to twice as many bytes, as two moves that may overlap."""
    head, tail = load(source, 0, LANES), load(source, size - LANES, LANES)
    store(target, 0, head)
    store(target, size - LANES, tail)


@inlined
def _copy(target: Pointer, source: Pointer, size: int64) -> None:
    if size >= VECTOR_BYTES:
        for at in range(0, size - VECTOR_BYTES, VECTOR_BYTES):
            store(target, at, load(source, at))
        store(target, size - VECTOR_BYTES, load(source, size - VECTOR_BYTES))
    elif size >= 32:
        _copy_ends(target, source, size, 32)
    elif size >= 16:
        _copy_ends(target, source, size, 16)
    elif size >= 8:
        _copy_ends(target, source, size, 8)
    elif size >= 4:
        _copy_ends(target, source, size, 4)
    elif size >= 2:
        _copy_ends(target, source, size, 2)
    elif size == 1:
        target[0] = source[0]


@routine
def _copy_words(
    target: Pointer, source: Pointer, offsets: Pointer, count: int64, ahead: int64, pace: int64, WORD: Value
) -> None:
    """Meanwhile fetches from `ahead` on, `pace` bytes for each word, if the next row will be read as densely.

    If the pace is _SCATTERED, it fetches the words that are to come.
    """
    words = pointer_as(target, WORD)
    early = count & -4 if pace > 0 else max(0, count - _WORDS_AHEAD) if pace == _SCATTERED else 0
    if pace > 0:
        for first in range(0, early, 4):
            prefetch(source, ahead + first * pace)
            for at in range(first, first + 4):
                words[at] = pointer_as(advanced(source, offsets[at]), WORD)[0]
    else:
        for at in range(early):
            prefetch(source, offsets[at + _WORDS_AHEAD])
            words[at] = pointer_as(advanced(source, offsets[at]), WORD)[0]
    for at in range(early, count):
        words[at] = pointer_as(advanced(source, offsets[at]), WORD)[0]


@routine
def _is_scattered(walk: Walk) -> bool:
    """Whether most positions will find their cache line in main memory."""
    reach = walk.bound * abs(walk.axis_stride)
    for dim in range(0, length(walk.dims), 3):
        reach += walk.dims[dim] * abs(walk.dims[dim + 1])
    lines = reach // VECTOR_BYTES
    return walk.has_indices != 0 and reach > CACHE_BYTES and count_positions(walk.dims) < 2 * lines


@routine
def _copy_records(target: Pointer, source: Pointer, offsets: Pointer, count: int64, unit: int64, pace: int64) -> None:
    """Units of 16 to 64 bytes, such as boxes. Fetching ahead costs as much as the copy, so it is for the scattered."""
    early = count - _WORDS_AHEAD if pace == _SCATTERED else 0
    for at in range(count):
        if at < early:
            prefetch(source, offsets[at + _WORDS_AHEAD])
            prefetch(source, offsets[at + _WORDS_AHEAD] + unit - 1)
        if unit <= 32:
            _copy_ends(advanced(target, at * unit), advanced(source, offsets[at]), unit, 16)
        else:
            _copy_ends(advanced(target, at * unit), advanced(source, offsets[at]), unit, 32)


@routine
def _copy_units(
    target: Pointer, source: Pointer, offsets: Pointer, count: int64, unit: int64, size: int64, past_cache: bool
) -> None:
    """`size` bytes of each of `count` units, fetching ahead since no hardware can guess where the next lies."""
    for at in range(count):
        if offsets[at] <= NOWHERE // 2:
            for byte in range(size):
                target[at * unit + byte] = 0
            continue
        if size >= 16:
            ahead = offsets[min(at + _LOOKAHEAD, count - 1)]
            for line in range(0, min(size, 512) + VECTOR_BYTES - 1, VECTOR_BYTES):
                prefetch(source, ahead + min(line, size - 1))
        if past_cache:
            for byte in range(0, size, PAST_CACHE_ALIGNMENT):
                store_past_cache(target, at * unit + byte, load(source, offsets[at] + byte, PAST_CACHE_ALIGNMENT))
        else:
            _copy(advanced(target, at * unit), advanced(source, offsets[at]), size)


@kernel
def gather_units(
    task: int64,
    workspace: Pointer,
    walk: Walk,
    row_rank: int64,
    out: Pointer,
    unit: int64,
    tile: int64,
    is_big: int64,
    tasks: int64,
    report: Pointer,
) -> None:
    """Resolves a tile of a row to offsets, and keeps those for as many rows as share them.

    A row is the innermost `row_rank` dimensions. Long units are cut into pieces, so that even one can be shared among
    threads.
    """
    offsets = advanced(pointer_as(workspace, int64), PATTERN_WORDS)
    across, pieces = 1, (unit + _PIECE_BYTES - 1) // _PIECE_BYTES
    for dim in range(row_rank):
        across *= walk.dims[3 * dim]
    if report[0] != 0 or across == 0:
        return
    rows = count_positions(walk.dims) // across
    resolved_first, resolved_at, low, pace, has_pace = -1, 0, 0, 0, False
    strips = (across + tile - 1) // tile * pieces
    start, stop = share_of(task, tasks, strips * rows)
    if start == stop:
        return
    pattern = lay_pattern(walk.dims, row_rank, pointer_as(workspace, int64))
    row_stride = walk.dims[3 * row_rank + 1] if rows > 1 else 0
    first_pace = _SCATTERED if _is_scattered(walk) else 0
    past_cache = is_big != 0 and (address_of(out) | unit) % PAST_CACHE_ALIGNMENT == 0
    # A row with its own indices and its own part of x is finished while that part is in the cache.
    reach = walk.bound * abs(walk.axis_stride)
    finishes_rows = rows > 1 and walk.dims[3 * row_rank + 2] != 0 and abs(row_stride) >= reach
    for turn in range(start, stop):
        outer, inner = divide(turn, strips if finishes_rows else rows)
        row, strip = (outer, inner) if finishes_rows else (inner, outer)
        tile_number, piece = divide(strip, pieces) if pieces > 1 else (strip, 0)
        first = tile_number * tile
        count = min(tile, across - first)
        base, index_at = locate(row * across, walk.dims)
        if first != resolved_first or index_at != resolved_at:
            resolved_first, resolved_at, pace, has_pace = first, index_at, first_pace, False
            resolve(walk, pattern, first, count, index_at, offsets)
            if finishes_rows and 0 < row_stride < VECTOR_BYTES * across:
                # The next row will be read as densely, so each tile fetches its share of that.
                pace = row_stride // across + 1
                low = first * pace
        elif not has_pace and walk.has_indices != 0:
            low, high = key_range(offsets, count)
            pace = (high - low) // count + 1 if high - low < VECTOR_BYTES * count else first_pace
            has_pace = True
        skipped = piece * _PIECE_BYTES
        target, source = advanced(out, (row * across + first) * unit + skipped), advanced(walk.x, base + skipped)
        word = unit if walk.mode != ZERO else 0
        if word == 4:
            _copy_words(target, source, offsets, count, low + row_stride, pace, int32)
        elif word == 8:
            _copy_words(target, source, offsets, count, low + row_stride, pace, int64)
        elif word == 2:
            _copy_words(target, source, offsets, count, low + row_stride, pace, int16)
        elif word == 1:
            _copy_words(target, source, offsets, count, low + row_stride, pace, int8)
        elif 16 <= word <= 64:
            _copy_records(target, source, offsets, count, unit, pace)
        else:
            _copy_units(target, source, offsets, count, unit, min(unit - skipped, _PIECE_BYTES), past_cache)
    if past_cache:
        finish_stores()


def _cost(problem: Gather, step: Step) -> int:
    """In a big array, each index leads to a cache line of its own, and often to a page of its own."""
    is_far = problem.indices is not None and problem.span > CACHE_BYTES
    return step.positions * (2 * step.unit + (64 if is_far else 32))


def _row_rank(step: Step) -> int:
    """Dimensions join the row until it is long enough to repay its overhead."""
    across = 1
    for rank, (size, _, _) in enumerate(step.dims, start=1):
        across *= size if isinstance(size, int) else _TILE
        if across >= LONGEST_PERIOD:
            return rank
    return len(step.dims)


def _gather_launch(problem: Gather, device: Device, step: Step, source: Ref, target: Ref) -> Launch:
    tasks = task_count(device, _cost(problem, step), step.positions * ceil_div(step.unit, _PIECE_BYTES))
    tile = max(1, min(_TILE, step.positions // (4 * tasks) if tasks > 1 else step.positions))
    is_big = step.unit > VECTOR_BYTES and outgrows_cache(step.positions * step.unit, step.positions * step.unit)
    arguments = walk_of(problem, step, source), _row_rank(step), target, step.unit, tile, is_big, tasks, REPORT
    return Launch(gather_units, arguments, tasks, workspace_bytes=8 * (PATTERN_WORDS + tile) + VECTOR_BYTES)


@register(Gather, "cpu")
def units(problem: Gather, device: Device) -> Schedule:
    launches, scratch = [], Scratch()
    if problem.check:
        dims, count, bound = problem.check
        tasks = task_count(device, 16 * count, count)
        launches.append(Launch(check_indices, (problem.indices, flat_table(dims), bound, tasks, REPORT), tasks))
    launches += [_gather_launch(problem, device, *arrays) for arrays in step_arrays(problem, scratch)]
    return Schedule(launches, scratch.bytes, reports=problem.check is not None)
