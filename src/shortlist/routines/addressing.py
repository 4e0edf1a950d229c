"""From positions to memory offsets, and the outputs that selection kernels share."""

from typing import NamedTuple

from ..language import Pointer, Table, Value, inlined, int8, int16, int32, int64, length, routine, rule, unrolled
from ..rules.indices import WRAP, ZERO, clipped, divide, in_range, wrapped

NOWHERE = -(2**62)


@rule
def pointer_as(pointer: Pointer, ELEMENT: Value) -> Pointer:
    """The same address, read as another element type."""
    return pointer.cast(ELEMENT)


@inlined
def locate(position: int64, dims: Table) -> tuple[int64, int64]:
    """The offsets of a flat position in two arrays. `dims` holds (size, stride, other stride), innermost first."""
    offset, other_offset = int64(0), int64(0)
    outermost = length(dims) - 3
    for at in unrolled(0, outermost, 3):
        position, step = divide(position, dims[at])
        offset += step * dims[at + 1]
        other_offset += step * dims[at + 2]
    return offset + position * dims[outermost + 1], other_offset + position * dims[outermost + 2]


@routine
def count_positions(dims: Table) -> int64:
    count = int64(1)
    for at in unrolled(0, length(dims), 3):
        count *= dims[at]
    return count


@inlined
def resolve_index(index: Value, bound: int64, mode: int32) -> int64:
    """A position inside the axis for any index, so that a gather never reads out of bounds."""
    position = clipped(index, bound)
    if mode == WRAP and not in_range(index, bound):
        position = wrapped(index, bound)
    return position


class Winners(NamedTuple):
    """Where argmax and top-k write. The index width is a run-time value, so it compiles nothing new."""

    indices: Pointer
    index_bytes: int32
    values: Pointer
    has_values: int32
    slot_stride: int64  # From one of a row's k results to the next.


@inlined
def store_index(winners: Winners, at: int64, index: int64) -> None:
    if winners.index_bytes == 8:
        pointer_as(winners.indices, int64)[at] = index
    elif winners.index_bytes == 4:
        pointer_as(winners.indices, int32)[at] = int32(index)
    elif winners.index_bytes == 2:
        pointer_as(winners.indices, int16)[at] = int16(index)
    else:
        winners.indices[at] = int8(index)


class Walk(NamedTuple):
    """One step of a gather. Strides in x count its elements, whatever type the launch reads it as."""

    x: Pointer
    dims: Table
    indices: Pointer
    has_indices: int32
    axis_stride: int64
    bound: int64
    mode: int32


@inlined
def shift_for(walk: Walk, at: int64) -> int64:
    return shift_of(walk, walk.indices[at])


@inlined
def shift_of(walk: Walk, index: Value) -> int64:
    """How far along x an index leads, or NOWHERE if its place is to be filled with zeros."""
    shift = resolve_index(index, walk.bound, walk.mode) * walk.axis_stride
    if walk.mode == ZERO and (int64(index) < 0 or not in_range(index, walk.bound)):
        shift = int64(NOWHERE)
    return shift
