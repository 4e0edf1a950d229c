"""Reading a row 16 bytes at a time, wherever it starts and however it is strided."""

from typing import NamedTuple

from ...language import (
    Const,
    Pointer,
    Table,
    Value,
    Values,
    int64,
    integer_type,
    like,
    routine,
    rule,
    select,
    uint32,
    uint64,
    uint128,
    unrolled,
)
from ...ops.selection import Selection
from ...planning.schedule import ceil_div
from ...routines.addressing import locate, pointer_as
from ...spec import WIDEST_LOAD
from ..primitives import advanced, barrier, from_words, group_size, local_array, local_id, misalignment, words_of
from .ranks import Rows, position_type, rows_are_aligned


class Line(NamedTuple):
    """One row. Its vectors are numbered from the 16-byte boundary at or before its start."""

    x: Pointer
    along: Table
    n: Value  # An int32 where that will do, as are all positions in the row.
    head: Value  # Elements between that boundary and the start.
    order: Value  # An Order, if the row is to be ranked.
    CONTIGUOUS: Const
    WHOLE: Const


def vectors_per_row(problem: Selection) -> int:
    """The most that any row has."""
    itemsize = problem.dtype.itemsize
    head = 0 if rows_are_aligned(problem) or not problem.rows_are_contiguous else WIDEST_LOAD - itemsize
    return ceil_div(problem.n * itemsize + head, WIDEST_LOAD)


@rule
def per_vector(line: Line) -> int:
    return WIDEST_LOAD // line.x.type.bytes


@routine
def line_of(rows: Rows, row: int64) -> Line:
    x = advanced(rows.x, locate(row, rows.dims)[0])
    POSITION = position_type(rows)
    head = POSITION(misalignment(x) if rows.CONTIGUOUS and not rows.WHOLE else 0)
    return Line(x, rows.along, POSITION(rows.n), head, rows.order, rows.CONTIGUOUS, rows.WHOLE)


@routine
def element_at(line: Line, index: Value) -> Value:
    return line.x[index if line.CONTIGUOUS else locate(int64(index), line.along)[0]]


@rule
def first_index(line: Line, vector: Value) -> Value:
    return like(line.n, vector) * per_vector(line) - line.head


@rule
def _shifted_in(low: uint64, high: uint64, element: Value) -> tuple[uint64, uint64]:
    bits = element.type.bits
    entering = uint64(integer_type(element.type.bytes, signed=False)(element))
    return (high, entering) if bits == 64 else (low >> bits | high << 64 - bits, high >> bits | entering << 64 - bits)


@rule
def _is_within(line: Line, first: Value) -> Value:
    return first < line.n if line.WHOLE else (first >= 0) & (first <= line.n - per_vector(line))


@routine
def load_vector(line: Line, first: Value) -> Values:
    """Four words from index `first` on. Places outside the row repeat its nearest element; past its end, zeros."""
    words = [uint32(0) for _ in unrolled(4)]
    if line.CONTIGUOUS and _is_within(line, first):
        words = words_of(pointer_as(advanced(line.x, first), uint128)[0])
    elif not line.WHOLE and first < line.n:
        low, high = uint64(0), uint64(0)
        if line.CONTIGUOUS:
            index = first
            while index < first + per_vector(line):
                low, high = _shifted_in(low, high, element_at(line, min(max(index, 0), line.n - 1)))
                index += 1
        else:
            for item in unrolled(per_vector(line)):
                low, high = _shifted_in(low, high, element_at(line, min(first + item, line.n - 1)))
        words = words_of(low) + words_of(high)
    return words


@routine
def copy_to_local(x: Pointer, n: Value, LOADS: int) -> Pointer:
    """A group's copy of n elements, which with their misalignment fill at most LOADS vectors for each work-item."""
    copy = local_array(uint128, LOADS * group_size())
    line = Line(x, (), n, misalignment(x), None, True, False)
    loaded = [load_vector(line, first_index(line, local_id() + load * group_size())) for load in unrolled(LOADS)]
    for load in unrolled(LOADS):
        copy[local_id() + load * group_size()] = from_words(loaded[load])
    barrier()
    return advanced(pointer_as(copy, x.type), line.head)


@routine
def inside(line: Line, first: Value) -> uint32:
    """A bit for each of a vector's places that lies in the row."""
    places = uint32((1 << per_vector(line)) - 1)
    if line.WHOLE:
        places = select(first < line.n, places, 0)
    elif not _is_within(line, first):
        places = (1 << uint32(min(max(line.n - first, 0), per_vector(line)))) - (1 << uint32(max(-first, 0)))
    return places
