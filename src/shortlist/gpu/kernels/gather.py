"""Gathers and flips on a GPU. They move words of 1 to 16 bytes, so one kernel serves every dtype."""

import math

from ...language import (
    Const,
    Pointer,
    Table,
    Values,
    int32,
    int64,
    integer_type,
    kernel,
    length,
    routine,
    uint128,
    unrolled,
)
from ...ops.gather import Gather, Step, step_arrays, walk_of
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import REPORT, Launch, Ref, Schedule, Scratch, ceil_div, flat_table
from ...routines.addressing import NOWHERE, Walk, count_positions, locate, pointer_as, shift_for
from ...rules.indices import divide, in_range
from ...spec import WIDEST_LOAD
from ..primitives import atomic_or, global_id, group_id, group_size, local_id, packed


@kernel
def clear_report(report: Pointer) -> None:
    if local_id() == 0:
        report[0] = 0


@kernel
def check_indices(indices: Pointer, dims: Table, bound: int64, report: Pointer) -> None:
    """Raises the report if an index is out of range, and `gather_words` then writes nothing."""
    if global_id() < count_positions(dims) and not in_range(indices[locate(global_id(), dims)[0]], bound):
        atomic_or(pointer_as(report, int32), 0, 1)


@routine
def _read_vector(walk: Walk, position: int64, total: int64, ITEMS: int, INDEXED: bool) -> Values:
    """The words at ITEMS positions in a row. Only the first is located by division; the rest step like an odometer."""
    dims, RANK = walk.dims, length(walk.dims) // 3
    counters = [position for _ in unrolled(RANK)]
    offset, index_at = int64(0), int64(0)
    for dim in unrolled(RANK):
        if dim < RANK - 1:
            counters[dim + 1], counters[dim] = divide(counters[dim], dims[3 * dim])
        offset, index_at = offset + counters[dim] * dims[3 * dim + 1], index_at + counters[dim] * dims[3 * dim + 2]
    places = [int64(NOWHERE) for _ in unrolled(ITEMS)]
    for item in unrolled(ITEMS):
        if position + item < total:
            places[item] = offset + shift_for(walk, index_at) if INDEXED else offset
        counters[0], offset, index_at = counters[0] + 1, offset + dims[1], index_at + dims[2]
        if RANK > 1 and item < ITEMS - 1 and counters[0] == dims[0]:
            for inner in unrolled(RANK - 1):
                at = 3 * inner
                if counters[inner] == dims[at]:
                    counters[inner], counters[inner + 1] = 0, counters[inner + 1] + 1
                    offset += dims[at + 4] - dims[at] * dims[at + 1]
                    index_at += dims[at + 5] - dims[at] * dims[at + 2]
    words = [walk.x.type(0) for _ in unrolled(ITEMS)]
    for item in unrolled(ITEMS):
        if places[item] > NOWHERE // 2:
            words[item] = walk.x[places[item]]
    return words


@kernel
def gather_words(walk: Walk, out: Pointer, report: Pointer, is_checked: int32, VECTORS: Const, INDEXED: Const) -> None:
    """Each work-item fills VECTORS vectors of the output, so that writes are always whole and coalesced."""
    if is_checked != 0 and report[0] != 0:
        return
    ITEMS, total = WIDEST_LOAD // walk.x.type.bytes, count_positions(walk.dims)
    vectors = [(group_id() * VECTORS + at) * group_size() + int64(local_id()) for at in unrolled(VECTORS)]
    if vectors[0] * ITEMS >= total:
        return
    loaded = [_read_vector(walk, vector * ITEMS, total, ITEMS, INDEXED) for vector in vectors]
    for at in unrolled(VECTORS):
        if (vectors[at] + 1) * ITEMS <= total:
            pointer_as(out, uint128)[vectors[at]] = packed(loaded[at])
        else:
            for item in unrolled(ITEMS - 1):
                if vectors[at] * ITEMS + item < total:
                    out[vectors[at] * ITEMS + item] = loaded[at][item]


def _gather_launch(problem: Gather, device: Device, vectors: int, step: Step, source: Ref, target: Ref) -> Launch:
    alignment = problem.alignment if source.array == problem.x.array else WIDEST_LOAD
    size = math.gcd(alignment, step.unit, step.offset, step.axis_stride, *(stride for _, stride, _ in step.dims))
    word = integer_type(size, signed=False)
    if step.unit > size:
        step = step._replace(dims=((step.unit // size, size, 0), *step.dims))
    total = ceil_div(step.positions * step.unit, WIDEST_LOAD)
    vectors = vectors or (2 if size >= 4 else 1)
    group = min(device.max_group_size, 128)
    arguments = walk_of(problem, step, source.cast(word)), target.cast(word), REPORT, problem.check is not None
    return Launch(
        gather_words, (*arguments, vectors, problem.indices is not None), ceil_div(total, vectors * group), group
    )


@register(Gather, "gpu", vectors=(1, 2, 4))
def words(problem: Gather, device: Device, vectors: int = 0) -> Schedule:
    launches, scratch = [], Scratch()
    if problem.check:
        dims, count, bound = problem.check
        group = min(device.max_group_size, 256)
        launches.append(Launch(clear_report, (REPORT,), 1, 32))
        launches.append(
            Launch(check_indices, (problem.indices, flat_table(dims), bound, REPORT), ceil_div(count, group), group)
        )
    launches += [_gather_launch(problem, device, vectors, *arrays) for arrays in step_arrays(problem, scratch)]
    return Schedule(launches, scratch.bytes, reports=problem.check is not None)
