"""Flips on the CPU whose innermost axis is reversed, stepped or transposed. Others are gathers with no indices."""

import math
from typing import NamedTuple

from ...language import Const, Pointer, Table, Value, int64, integer_type, kernel, length, rule
from ...ops.axes import Dim
from ...ops.gather import Gather
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import Launch, Ref, Refusal, Schedule, flat_table
from ...routines.addressing import count_positions, locate
from ...rules.indices import divide
from ..vectors import VECTOR_BYTES, advanced, lanes_of, load, prefetch, store
from .strided import LANES, copy_strided, transpose_square
from .work import share_of, task_count

_AHEAD_BYTES = 1024
_MAX_RUN = VECTOR_BYTES


class _Plane(NamedTuple):
    """Two axes: x is contiguous down the rows, and the output across the columns."""

    rows: int64
    columns: int64
    column_stride: int64
    row_step: int64  # In the output; negative if the rows are flipped.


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


@kernel
def copy_runs(task: int64, workspace: Pointer, x: Pointer, dims: Table, out: Pointer, tasks: int64) -> None:
    position, stop = share_of(task, tasks, count_positions(dims))
    while position < stop:
        count = min(stop - position, dims[0] - divide(position, dims[0])[1])
        copy_strided(advanced(out, position), advanced(x, locate(position, dims)[0]), dims[1], count)
        position += count


@kernel
def transpose_strips(
    task: int64, workspace: Pointer, x: Pointer, dims: Table, plane: _Plane, out: Pointer, tasks: int64
) -> None:
    """`dims` walks over planes, with their offsets in x and in `out`. A strip is LANES rows of the output."""
    strips = (plane.rows + LANES - 1) // LANES
    first, stop = share_of(task, tasks, strips * count_positions(dims))
    for unit in range(first, stop):
        number, strip = divide(unit, strips)
        base, at = locate(number, dims)
        row = min(strip * LANES, plane.rows - LANES)  # The last square each way steps back to stay inside.
        for start in range(0, plane.columns, LANES):
            column = min(start, plane.columns - LANES)
            source = advanced(x, base + row + column * plane.column_stride)
            target = advanced(out, at + row * plane.row_step + column)
            transpose_square(target, plane.row_step, source, plane.column_stride, int64(lanes_of(x)))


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


def _in_words(problem: Gather) -> tuple[Ref, list[Dim], Ref] | Refusal:
    """x, the walk through it and the output, in words as wide as the units that are copied."""
    if problem.indices is not None:
        return Refusal("it takes no indices")
    (step,) = problem.steps
    if step.unit not in (1, 2, 4, 8) or any(stride % step.unit for _, stride, _ in step.dims):
        return Refusal("the axes do not step by whole words")
    word, sizes = integer_type(step.unit), [size for size, _, _ in step.dims]
    dims = [(size, stride // step.unit, math.prod(sizes[:at])) for at, (size, stride, _) in enumerate(step.dims)]
    return problem.x.advanced(step.offset).cast(word), dims, problem.output.cast(word)


def _tasks_for(problem: Gather, device: Device, units: int) -> int:
    return task_count(device, 4 * problem.steps[0].positions * problem.steps[0].unit, units)


@register(Gather, "cpu")
def stepped(problem: Gather, device: Device) -> Schedule | Refusal:
    if isinstance(words := _in_words(problem), Refusal):
        return words
    x, dims, out = words
    (size, stride, _), tasks = dims[0], _tasks_for(problem, device, problem.steps[0].positions)
    is_suited = size * x.element.bytes >= 2 * VECTOR_BYTES and abs(stride) <= 4
    launch = Launch(copy_runs, (x, flat_table(dims), out, tasks), tasks)
    return Schedule([launch], drawback="" if is_suited else "the runs are short, or their steps are long")


@register(Gather, "cpu")
def transposed(problem: Gather, device: Device) -> Schedule | Refusal:
    if isinstance(words := _in_words(problem), Refusal):
        return words
    x, ((columns, column_stride, _), *others), out = words
    down = next((dim for dim in others if abs(dim[1]) == 1), (0, 0, 0))
    rows, direction, row_step = down
    if min(rows, columns) < LANES:
        return Refusal(f"x is not contiguous along an outer axis, or that or the innermost is shorter than {LANES}")
    if direction < 0:
        x, out, row_step = x.advanced(1 - rows), out.advanced((rows - 1) * row_step), -row_step
    planes = [dim for dim in others if dim is not down] or [(1, 0, 0)]
    tasks = _tasks_for(problem, device, math.prod(size for size, _, _ in planes) * (rows // LANES))
    arguments = x, flat_table(planes), _Plane(rows, columns, column_stride, row_step), out, tasks
    return Schedule([Launch(transpose_strips, arguments, tasks)])
