"""Gathers and flips on the CPU. They move bytes, so one kernel serves every dtype."""

from ...language import Const, Pointer, Table, Value, int8, int16, int32, int64, kernel, routine, rule
from ...ops.gather import Gather, Step, step_arrays, walk_of
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import REPORT, Launch, Ref, Refusal, Schedule, Scratch, ceil_div, flat_table
from ...routines.addressing import NOWHERE, Walk, count_positions, locate, pointer_as, shift_for
from ...rules.indices import ZERO, divide, in_range
from ..vectors import VECTOR_BYTES, advanced, load, prefetch, reversed_units, store
from .work import share_of, task_count

_TILE = 2048
_PIECE_BYTES = 64 << 10
_LOOKAHEAD = 8
_MAX_REVERSED_UNIT = 16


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


@routine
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
def _copy_words(target: Pointer, source: Pointer, offsets: Pointer, count: int64, WORD: Value) -> None:
    words = pointer_as(target, WORD)
    for at in range(count):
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


@kernel
def gather_units(
    task: int64,
    workspace: Pointer,
    walk: Walk,
    out: Pointer,
    unit: int64,
    tile: int64,
    pieces: int64,
    tasks: int64,
    report: Pointer,
) -> None:
    """Resolves a tile of the innermost positions to offsets, and keeps those for as many rows as share them.

    Long units are cut into pieces, so that even one can be shared among threads.
    """
    offsets = pointer_as(workspace, int64)
    across, stride, index_stride = walk.dims[0], walk.dims[1], walk.dims[2]
    if report[0] != 0 or across == 0:
        return
    rows = count_positions(walk.dims) // across
    resolved_first, resolved_at = -1, 0
    start, stop = share_of(task, tasks, (across + tile - 1) // tile * pieces * rows)
    if start == stop:
        return
    strip, row = divide(start, rows)
    for _ in range(start, stop):
        tile_number, piece = divide(strip, pieces) if pieces > 1 else (strip, 0)
        first = tile_number * tile
        count = min(tile, across - first)
        base, index_at = locate(row * across, walk.dims)
        if first != resolved_first or index_at != resolved_at:
            resolved_first, resolved_at = first, index_at
            for at in range(count):
                shift = shift_for(walk, index_at + (first + at) * index_stride) if walk.has_indices != 0 else 0
                offsets[at] = (first + at) * stride + shift
        skipped = piece * _PIECE_BYTES
        target, source = advanced(out, (row * across + first) * unit + skipped), advanced(walk.x, base + skipped)
        word = unit if walk.mode != ZERO else 0
        if word == 4:
            _copy_words(target, source, offsets, count, int32)
        elif word == 8:
            _copy_words(target, source, offsets, count, int64)
        elif word == 2:
            _copy_words(target, source, offsets, count, int16)
        elif word == 1:
            _copy_words(target, source, offsets, count, int8)
        else:
            _copy_units(target, source, offsets, count, unit, min(unit - skipped, _PIECE_BYTES))
        row += 1
        if row == rows:
            strip, row = strip + 1, 0


@kernel
def reverse_runs(
    task: int64, workspace: Pointer, x: Pointer, dims: Table, out: Pointer, tasks: int64, UNIT: Const
) -> None:
    """The innermost dimension runs backwards through memory: load a vector, reverse its units, store it."""
    unit = int64(UNIT)
    step = VECTOR_BYTES // unit * unit
    position, stop = share_of(task, tasks, count_positions(dims))
    while position < stop:
        source, target = advanced(x, locate(position, dims)[0] + unit), advanced(out, position * unit)
        count = min(stop - position, dims[0] - divide(position, dims[0])[1])
        size, done = count * unit, 0
        # A store may spill past its last whole unit; the next one overwrites that.
        while done + VECTOR_BYTES <= size:
            store(target, done, reversed_units(load(source, -done - VECTOR_BYTES), UNIT))
            done += step
        while done < size:
            for byte in range(unit):
                target[done + byte] = source[byte - done - unit]
            done += unit
        position += count


def _cost(step: Step) -> int:
    return step.count * (2 * step.unit + 32)


@register(Gather, "cpu")
def reverse(problem: Gather, device: Device) -> Schedule | Refusal:
    if problem.indices is not None:
        return Refusal("it takes no indices")
    (step,) = problem.steps
    size, stride, _ = step.dims[0]
    if stride != -step.unit or step.unit > _MAX_REVERSED_UNIT:
        return Refusal(f"the innermost axis is not a reversed run of items of up to {_MAX_REVERSED_UNIT} bytes")
    tasks = task_count(device, 2 * step.count * step.unit, step.count)
    arguments = problem.x.advanced(step.offset), flat_table(step.dims), problem.output, tasks, step.unit
    drawback = "the runs are shorter than two vectors" if size * step.unit < 2 * VECTOR_BYTES else ""
    return Schedule([Launch(reverse_runs, arguments, tasks)], drawback=drawback)


def _gather_launch(problem: Gather, device: Device, step: Step, source: Ref, target: Ref) -> Launch:
    pieces = ceil_div(step.unit, _PIECE_BYTES)
    tasks = task_count(device, _cost(step), step.count * pieces)
    tile = max(1, min(_TILE, step.count // (4 * tasks) if tasks > 1 else step.count))
    arguments = walk_of(problem, step, source), target, step.unit, tile, pieces, tasks, REPORT
    return Launch(gather_units, arguments, tasks, workspace_bytes=8 * tile)


@register(Gather, "cpu")
def units(problem: Gather, device: Device) -> Schedule:
    launches, scratch = [], Scratch()
    if problem.check:
        dims, count, bound = problem.check
        tasks = task_count(device, 16 * count, count)
        launches.append(Launch(check_indices, (problem.indices, flat_table(dims), bound, tasks, REPORT), tasks))
    launches += [_gather_launch(problem, device, *arrays) for arrays in step_arrays(problem, scratch)]
    return Schedule(launches, scratch.bytes, reports=problem.check is not None)
