"""Flips on the CPU whose innermost axis is reversed or has a step. Any other flip is a gather with no indices."""

from ...language import Const, Pointer, Table, Value, int64, integer_type, kernel, length, rule
from ...ops.gather import Gather, walk_of
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import Launch, Refusal, Schedule, flat_table
from ...routines.addressing import count_positions, locate
from ...rules.indices import divide
from ..vectors import VECTOR_BYTES, advanced, load, prefetch, store
from .strided import copy_strided
from .work import share_of, task_count

_AHEAD_BYTES = 1024
_MAX_RUN = VECTOR_BYTES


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


@register(Gather, "cpu")
def stepped(problem: Gather, device: Device) -> Schedule | Refusal:
    if problem.indices is not None:
        return Refusal("it takes no indices")
    (step,) = problem.steps
    if step.unit not in (1, 2, 4, 8) or any(stride % step.unit for _, stride, _ in step.dims):
        return Refusal("the innermost axis does not step by whole words")
    word, (size, stride, _) = integer_type(step.unit), step.dims[0]
    walk = walk_of(problem, step, problem.x.advanced(step.offset).cast(word))
    tasks = task_count(device, 4 * step.positions * step.unit, step.positions)
    launch = Launch(copy_runs, (walk.x, walk.dims, problem.output.cast(word), tasks), tasks)
    is_suited = size * step.unit >= 2 * VECTOR_BYTES and abs(stride) <= 4 * step.unit
    return Schedule([launch], drawback="" if is_suited else "the runs are short, or their steps are long")
