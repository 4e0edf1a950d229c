"""Gathers and flips on the CPU. They move bytes, so one kernel serves every dtype."""

from ...language import (
    Const,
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
    uint32,
    uint64,
)
from ...ops.gather import Gather, Step, step_arrays, walk_of
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import REPORT, Launch, Ref, Refusal, Schedule, Scratch, ceil_div, flat_table
from ...routines.addressing import NOWHERE, Walk, count_positions, locate, pointer_as, shift_for
from ...rules.indices import CLIP, ZERO, clipped, divide, in_range
from ..vectors import VECTOR_BYTES, advanced, lane_numbers, lanes_of, load, load_beside, prefetch, spread, store
from .ranking import key_range
from .work import share_of, task_count

_TILE = 2048
_PIECE_BYTES = 64 << 10
_LOOKAHEAD = 8
_AHEAD_BYTES = 1024
_MAX_RUN = VECTOR_BYTES
_SHORT_ROW = 128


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
    """Meanwhile fetches from `ahead` on, `pace` bytes for each word, if the next row will be read as densely."""
    words = pointer_as(target, WORD)
    fours = count & -4 if pace > 0 else 0
    for first in range(0, fours, 4):
        prefetch(source, ahead + first * pace)
        for at in range(first, first + 4):
            words[at] = pointer_as(advanced(source, offsets[at]), WORD)[0]
    for at in range(fours, count):
        words[at] = pointer_as(advanced(source, offsets[at]), WORD)[0]


@routine
def _copy_units(target: Pointer, source: Pointer, offsets: Pointer, count: int64, unit: int64, size: int64) -> None:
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
        _copy(advanced(target, at * unit), advanced(source, offsets[at]), size)


@rule
def _offsets_in_plane(
    steps: Value, base: int64, size: int64, reciprocal: int64, stride: int64, run_stride: int64
) -> Value:
    """Of the positions `steps` after the start of a run. The reciprocal is exact for a tile of short runs."""
    runs = int64(uint64(uint32(steps)) * uint64(uint32(reciprocal)) >> 31)
    return base + steps * stride + runs * (run_stride - size * stride)


@routine
def _resolve(walk: Walk, first: int64, count: int64, index_base: int64, offsets: Pointer) -> None:
    """The offsets of `count` positions, a vector at a time. Short runs are taken a plane of them at once."""
    dims, lanes, done = walk.dims, lanes_of(offsets), 0
    size, stride, index_stride = dims[0], dims[1], dims[2]
    runs, run_stride, reciprocal = 1, 0, 0
    is_short = length(dims) > 3 and size < _SHORT_ROW
    # If every run has the same indices, as in picking a few columns, the offsets repeat with a constant added.
    repeats = is_short and dims[5] == 0 and index_stride != 0
    period = size * (_SHORT_ROW // 2 // size + 1)
    if repeats or (is_short and dims[5] == size * index_stride):
        runs, run_stride, reciprocal = dims[3], dims[4], (1 << 31) // size + 1
    numbers = lane_numbers(spread(size, offsets))
    while done < count:
        run, skipped = divide(first + done, size)
        base, index_at = locate(first + done - skipped, dims)
        stop = min((runs - divide(run, runs)[1]) * size, skipped + count - done)
        plane, index_at = advanced(offsets, done - skipped), index_base + index_at
        end, stop = stop, min(stop, skipped + period) if repeats else stop
        # A store may spill past the plane; the next one overwrites that.
        is_plain = walk.has_indices != 0 and index_stride == 1 and walk.mode == CLIP and not repeats
        whole = skipped + (stop - skipped & -lanes) if is_plain else skipped
        for at in range(skipped, stop, lanes):
            places = _offsets_in_plane(numbers + at, base, size, reciprocal, stride, run_stride)
            if at < whole:
                places += clipped(load_beside(walk.indices, index_at + at, places), walk.bound) * walk.axis_stride
            store(plane, at, places)
        for at in range(whole, stop if walk.has_indices != 0 else whole):
            plane[at] += shift_for(walk, index_at + (at % size if repeats else at) * index_stride)
        for at in range(stop, end, lanes):
            store(plane, at, load(plane, at - period) + period // size * run_stride)
        done += end - skipped


@kernel
def gather_units(
    task: int64,
    workspace: Pointer,
    walk: Walk,
    row_rank: int64,
    out: Pointer,
    unit: int64,
    tile: int64,
    tasks: int64,
    report: Pointer,
) -> None:
    """Resolves a tile of a row to offsets, and keeps those for as many rows as share them.

    A row is the innermost `row_rank` dimensions. Long units are cut into pieces, so that even one can be shared among
    threads.
    """
    offsets, across, pieces = pointer_as(workspace, int64), 1, (unit + _PIECE_BYTES - 1) // _PIECE_BYTES
    for dim in range(row_rank):
        across *= walk.dims[3 * dim]
    if report[0] != 0 or across == 0:
        return
    rows = count_positions(walk.dims) // across
    resolved_first, resolved_at, low, pace = -1, 0, 0, 0
    start, stop = share_of(task, tasks, (across + tile - 1) // tile * pieces * rows)
    if start == stop:
        return
    strip, row = divide(start, rows)
    row_stride = walk.dims[3 * row_rank + 1] if rows > 1 else 0
    for _ in range(start, stop):
        tile_number, piece = divide(strip, pieces) if pieces > 1 else (strip, 0)
        first = tile_number * tile
        count = min(tile, across - first)
        base, index_at = locate(row * across, walk.dims)
        if first != resolved_first or index_at != resolved_at:
            resolved_first, resolved_at, pace = first, index_at, 0
            _resolve(walk, first, count, index_at, offsets)
        elif pace == 0 and walk.has_indices != 0:
            low, high = key_range(offsets, count)
            pace = (high - low) // count + 1 if high - low < VECTOR_BYTES * count else -1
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
        else:
            _copy_units(target, source, offsets, count, unit, min(unit - skipped, _PIECE_BYTES))
        row += 1
        if row == rows:
            strip, row = strip + 1, 0


@rule
def _reordered(x: Pointer, done: int64, UNIT: int, RUN: int, BACKWARDS: bool) -> Value:
    """A vector of whole runs, from `done` bytes along: the units of each reversed, and the runs too if BACKWARDS."""
    starts = range(0, VECTOR_BYTES - RUN + 1, RUN)
    if BACKWARDS:
        starts = range(VECTOR_BYTES - RUN, -1, -RUN)
    order = [start + unit + byte for start in starts for unit in range(RUN - UNIT, -1, -UNIT) for byte in range(UNIT)]
    return load(x, -done - VECTOR_BYTES if BACKWARDS else done).shuffled(order + [0] * (VECTOR_BYTES - len(order)))


@kernel
def reverse_runs(
    task: int64,
    workspace: Pointer,
    x: Pointer,
    dims: Table,
    out: Pointer,
    tasks: int64,
    UNIT: Const,
    RUN: Const,
    BACKWARDS: Const,
) -> None:
    """Load a vector, shuffle it, store it. Runs of RUN bytes lie end to end, and `dims` counts those."""
    unit, run = int64(UNIT), int64(RUN)
    position, stop = share_of(task, tasks, count_positions(dims))
    while position < stop:
        source, target = (
            advanced(x, locate(position, dims)[0] + (run if BACKWARDS else 0)),
            advanced(out, position * run),
        )
        count = min(stop - position, dims[0] - divide(position, dims[0])[1])
        size, done = count * run, 0
        # A store may spill past its last whole run; the next one overwrites that.
        while done + VECTOR_BYTES <= size:
            prefetch(source, -done - _AHEAD_BYTES if BACKWARDS else done + _AHEAD_BYTES)
            if BACKWARDS:
                prefetch(source, dims[4] - size + done if length(dims) > 3 else 0)  # The next row, in rising order.
            store(target, done, _reordered(source, done, UNIT, RUN, BACKWARDS))
            done += VECTOR_BYTES // run * run
        while done < size:
            end = -done if BACKWARDS else done + run
            for byte in range(run):
                target[done + byte] = source[end - (byte // unit + 1) * unit + byte % unit]
            done += run
        position += count


def _cost(step: Step) -> int:
    return step.positions * (2 * step.unit + 32)


@register(Gather, "cpu")
def reverse(problem: Gather, device: Device) -> Schedule | Refusal:
    if problem.indices is not None:
        return Refusal("it takes no indices")
    (step,) = problem.steps
    (size, stride, _), dims, run = step.dims[0], step.dims, step.unit
    if stride != -step.unit or step.unit > _MAX_RUN:
        return Refusal(f"the innermost axis is not a reversed run of items of up to {_MAX_RUN} bytes")
    if len(dims) > 1 and dims[1][1] == size * step.unit <= _MAX_RUN:
        dims, run = dims[1:], size * step.unit  # Such as the channels of an image: each run is reversed in place.
    runs = step.positions * step.unit // run
    tasks = task_count(device, 2 * runs * run, runs)
    x = problem.x.advanced(step.offset + step.unit - run)
    arguments = x, flat_table(dims), problem.output, tasks, step.unit, run, dims[0][1] < 0
    drawback = "the runs are shorter than two vectors" if dims[0][0] * run < 2 * VECTOR_BYTES else ""
    return Schedule([Launch(reverse_runs, arguments, tasks)], drawback=drawback)


def _row_rank(step: Step) -> int:
    """Dimensions join the row until it is long enough to repay its overhead, or what follows shares its offsets."""
    across = 1
    for rank, (size, _, _) in enumerate(step.dims, start=1):
        across *= size if isinstance(size, int) else _TILE
        if across >= _SHORT_ROW or (across >= 8 and not any(index_stride for _, _, index_stride in step.dims[rank:])):
            return rank
    return len(step.dims)


def _gather_launch(problem: Gather, device: Device, step: Step, source: Ref, target: Ref) -> Launch:
    tasks = task_count(device, _cost(step), step.positions * ceil_div(step.unit, _PIECE_BYTES))
    tile = max(1, min(_TILE, step.positions // (4 * tasks) if tasks > 1 else step.positions))
    arguments = walk_of(problem, step, source), _row_rank(step), target, step.unit, tile, tasks, REPORT
    return Launch(gather_units, arguments, tasks, workspace_bytes=8 * tile + VECTOR_BYTES)


@register(Gather, "cpu")
def units(problem: Gather, device: Device) -> Schedule:
    launches, scratch = [], Scratch()
    if problem.check:
        dims, count, bound = problem.check
        tasks = task_count(device, 16 * count, count)
        launches.append(Launch(check_indices, (problem.indices, flat_table(dims), bound, tasks, REPORT), tasks))
    launches += [_gather_launch(problem, device, *arrays) for arrays in step_arrays(problem, scratch)]
    return Schedule(launches, scratch.bytes, reports=problem.check is not None)
