"""Gathers and flips on a GPU: the check of the indices, and which kernel moves the data."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

from ...language import Pointer, Table, int32, int64, integer_type, kernel
from ...ops.gather import Gather, Step, step_arrays, walk_of
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import (
    REPORT,
    Launch,
    Ref,
    Refusal,
    Schedule,
    Scratch,
    ceil_div,
    flat_table,
    power_of_two_from,
)
from ...routines.addressing import count_positions, locate, pointer_as
from ...rules.indices import in_range
from ...spec import WIDEST_LOAD
from ..primitives import atomic_or, global_id, local_id
from .estimates import SECTOR_BYTES
from .moving import Side, gather_in_rows, gather_tiles, gather_words

MOST_BYTES_FOR_INT32 = 2**31 - 2**24  # The last group reaches a little past the end.
_MOST_ROW_LOADS = 8
_LEAST_COPIED_BYTES = 4096
_MOST_INDICES_IN_A_ROW = 4  # With more for each work-item, a sub-group's loads of indices would scatter.


@kernel
def clear_report(report: Pointer) -> None:
    if local_id() == 0:
        report[0] = 0


@kernel
def check_indices(indices: Pointer, dims: Table, bound: int64, report: Pointer) -> None:
    """Raises the report if an index is out of range, and the gather then writes nothing."""
    if global_id() < count_positions(dims) and not in_range(indices[locate(global_id(), dims)[0]], bound):
        atomic_or(pointer_as(report, int32), 0, 1)


def _word_bytes(problem: Gather, step: Step) -> int:
    alignment = problem.alignment if step is problem.steps[0] else WIDEST_LOAD
    return math.gcd(alignment, step.unit, step.offset, step.axis_stride, *(stride for _, stride, _ in step.dims))


def _shared_arguments(problem: Gather, step: Step, source: Ref, target: Ref, size: int) -> tuple[Any, ...]:
    word = integer_type(size, signed=False)
    longest = max(problem.span, *(each.positions * each.unit for each in problem.steps))
    arrays = walk_of(problem, step, source.cast(word)), target.cast(word), REPORT, problem.check is not None
    return *arrays, problem.indices is not None, int32 if longest < MOST_BYTES_FOR_INT32 else int64


def _words_launch(problem: Gather, device: Device, step: Step, source: Ref, target: Ref, vectors: int = 0) -> Launch:
    size, is_indexed = _word_bytes(problem, step), problem.indices is not None
    items = WIDEST_LOAD // size
    if is_indexed and step.unit < WIDEST_LOAD:
        items = min(items, _MOST_INDICES_IN_A_ROW)
    if step.unit > size:
        step = step._replace(dims=((step.unit // size, size, 0), *step.dims))
    total, run = ceil_div(step.positions * step.unit, items * size), step.dims[0][0]
    is_small = is_indexed and total <= 1024 * device.units  # It is done soonest with little for each work-item.
    vectors, group = vectors or (1 if is_small or items > 4 else 2), min(device.max_group_size, 128)
    is_in_one_run = items == 1 or (isinstance(run, int) and run % items == 0)
    arguments = *_shared_arguments(problem, step, source, target, size), items, vectors, is_in_one_run
    return Launch(gather_words, arguments, ceil_div(total, vectors * group), group)


def _reaches(step: Step) -> list[int]:
    """For each dimension, the least bytes between the places that two neighbours are read from."""
    return [abs(stride) + abs(step.axis_stride) * (index_stride != 0) for _, stride, index_stride in step.dims]


def _nearest_dimension(step: Step) -> int | None:
    """The dimension to read along, if that is not the output's innermost."""
    reaches, is_inner_indexed = _reaches(step), step.dims[0][2] != 0
    # Indices that vary along both dimensions would be read against their grain.
    usable = [
        at for at, dim in enumerate(step.dims) if 0 < reaches[at] < reaches[0] and not (is_inner_indexed and dim[2])
    ]
    return min(usable, key=reaches.__getitem__, default=None)


def _tiles_launch(problem: Gather, device: Device, step: Step, source: Ref, target: Ref, nearest: int) -> Launch:
    size, group = step.unit, min(device.max_group_size, 256)
    loads = 8 if size <= 4 else 4
    # Only the outermost size can be a Scalar, and `positions` allows for the most that it can be.
    out_strides = list(itertools.accumulate((dim[0] for dim in step.dims[:-1]), operator.mul, initial=1))
    sizes = [*(dim[0] for dim in step.dims[:-1]), step.positions // out_strides[-1]]
    bits = (loads * group).bit_length() - 1
    read_bits = min((sizes[nearest] - 1).bit_length() or 1, max(bits // 2, bits - (sizes[0] - 1).bit_length()))
    sides = []
    for at, shift in (nearest, read_bits), (0, bits - read_bits):
        length, stride, index_stride = step.dims[at]
        sides.append(
            Side(length, stride // size, index_stride, out_strides[at], ceil_div(sizes[at], 1 << shift), shift)
        )
    others = [at for at in range(1, len(sizes)) if at != nearest]
    rest = step._replace(dims=tuple(step.dims[at] for at in others) or ((1, 0, 0),))
    out_dims = flat_table((step.dims[at][0], out_strides[at], 0) for at in others) or (1, 0, 0)
    groups = math.prod(sizes[at] for at in others) * sides[0].tiles * sides[1].tiles
    return Launch(
        gather_tiles, (*_shared_arguments(problem, rest, source, target, size), *sides, out_dims, loads), groups, group
    )


def _schedule(
    problem: Gather, device: Device, launch_for: Callable[[Step, Ref, Ref], Launch], only: Step | None = None
) -> Schedule:
    """With `only`, `launch_for` serves that one step, and the others move words."""
    launches, scratch = [], Scratch()
    if problem.check:
        dims, count, bound = problem.check
        group = min(device.max_group_size, 256)
        launches.append(Launch(clear_report, (REPORT,), 1, 32))
        launches.append(
            Launch(check_indices, (problem.indices, flat_table(dims), bound, REPORT), ceil_div(count, group), group)
        )
    for step, source, target in step_arrays(problem, scratch):
        if only is None or step is only:
            launches.append(launch_for(step, source, target))
        else:
            launches.append(_words_launch(problem, device, step, source, target))
    return Schedule(launches, scratch.bytes, reports=problem.check is not None)


@register(Gather, "gpu")
def tiles(problem: Gather, device: Device) -> Schedule | Refusal:
    """Transposed and channels-last inputs. Only the first step reads those."""
    nearest = _nearest_dimension(problem.steps[0]) if problem.steps else None
    if nearest is None or _word_bytes(problem, first := problem.steps[0]) != first.unit:
        return Refusal("x can be read in the order of the output")

    launch_for = functools.partial(_tiles_launch, problem, device, nearest=nearest)
    is_suited = _reaches(first)[0] >= 8 * first.unit and first.positions >= 2**21
    drawback = "" if is_suited else "the cache makes up for so little scattering"
    return _schedule(problem, device, launch_for, only=first)._replace(drawback=drawback)


def _picks_in_rows(problem: Gather, step: Step) -> tuple[int, int] | None:
    """The length of a row and its number of picks, if the step picks single elements from contiguous rows."""
    picks, stride, index_stride = step.dims[0]
    is_dense = step.axis_stride == step.unit == _word_bytes(problem, step) < WIDEST_LOAD
    if is_dense and stride == 0 and index_stride != 0 and isinstance(step.bound, int) and isinstance(picks, int):
        return step.bound, picks
    return None


def _drawback_of_copying(row_bytes: int, picks: int, row_count: int, device: Device) -> str:
    if row_bytes < _LEAST_COPIED_BYTES:
        return "the cache serves such short rows as well"
    if picks * SECTOR_BYTES < row_bytes:
        return "a direct gather skips much of each row"
    return "too few rows would leave much of the device idle" if row_count < device.units else ""


@register(Gather, "gpu", group=(128, 256, 512))
def copied_rows(problem: Gather, device: Device, group: int = 0) -> Schedule | Refusal:
    """Picks along the innermost axis, which only the last step can make."""
    sizes = _picks_in_rows(problem, problem.steps[-1]) if problem.steps else None
    if sizes is None:
        return Refusal("the indices do not pick single elements from contiguous rows")
    (n, picks), last = sizes, problem.steps[-1]
    row_count = last.positions // picks
    vectors = ceil_div((n - 1) * last.unit, WIDEST_LOAD) + 1  # Wherever a row starts.
    written_each = 64 if row_count >= 16 * device.units else 32  # A small job is done sooner by more work-items.
    group = group or power_of_two_from(max(vectors // 4, picks * last.unit // written_each, 64))
    group = min(group, 512, device.max_group_size)
    loads = ceil_div(vectors, group)
    room = min((device.local_bytes - 1) // (group * WIDEST_LOAD), _MOST_ROW_LOADS)  # A driver may keep a few bytes.
    if loads > room or picks > MOST_BYTES_FOR_INT32:
        return Refusal(f"it takes rows of under {room * group * WIDEST_LOAD} bytes, and {MOST_BYTES_FOR_INT32} picks")

    def launch_for(step: Step, source: Ref, target: Ref) -> Launch:
        rows = step._replace(dims=step.dims[1:] or ((1, 0, 0),))
        walk, out, report, is_checked, *_ = _shared_arguments(problem, rows, source, target, step.unit)
        arguments = walk, out, report, is_checked, picks, step.dims[0][2], loads
        return Launch(gather_in_rows, arguments, row_count, group)

    drawback = _drawback_of_copying(n * last.unit, picks, row_count, device)
    return _schedule(problem, device, launch_for, only=last)._replace(drawback=drawback)


@register(Gather, "gpu", vectors=(1, 2, 4))
def words(problem: Gather, device: Device, vectors: int = 0) -> Schedule:
    return _schedule(problem, device, functools.partial(_words_launch, problem, device, vectors=vectors))
