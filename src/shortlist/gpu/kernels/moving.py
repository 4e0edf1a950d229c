"""The kernels of gathers and flips. They move words of 1 to 16 bytes, so each serves every dtype."""

from typing import NamedTuple

from ...language import (
    Const,
    Pointer,
    ScalarType,
    Table,
    Value,
    Values,
    int32,
    int64,
    integer_type,
    kernel,
    like,
    routine,
    rule,
    select,
    uint64,
    unrolled,
)
from ...routines.addressing import NOWHERE, Walk, count_positions, locate, pointer_as, shift_of
from ...rules.indices import divide
from ..primitives import advanced, barrier, group_id, group_size, joined, local_array, local_id, packed
from .lines import copy_to_local

_PICKS_AT_ONCE = 4


class _Place(NamedTuple):
    """Where a word of the output comes from."""

    offset: Value
    index_at: Value
    exists: Value


@routine
def _places_from(dims: Values, position: Value, total: Value, ITEMS: int, IN_ONE_RUN: bool) -> Values:
    """ITEMS positions in a row. Only the first is located by division; the rest step like an odometer."""
    RANK = len(dims) // 3
    counters = [position for _ in unrolled(RANK)]
    offset, index_at = like(position, 0), like(position, 0)
    for dim in unrolled(RANK):
        if dim < RANK - 1:
            counters[dim + 1], counters[dim] = divide(counters[dim], dims[3 * dim])
        offset, index_at = offset + counters[dim] * dims[3 * dim + 1], index_at + counters[dim] * dims[3 * dim + 2]
    places = [_Place(offset, index_at, position < total) for _ in unrolled(ITEMS)]
    for item in unrolled(1, ITEMS):
        counters[0], offset, index_at = counters[0] + 1, offset + dims[1], index_at + dims[2]
        if RANK > 1 and not IN_ONE_RUN:
            for inner in unrolled(RANK - 1):
                at = 3 * inner
                if counters[inner] == dims[at]:
                    counters[inner], counters[inner + 1] = 0, counters[inner + 1] + 1
                    offset += dims[at + 4] - dims[at] * dims[at + 1]
                    index_at += dims[at + 5] - dims[at] * dims[at + 2]
        places[item] = _Place(offset, index_at, (position if IN_ONE_RUN else position + item) < total)
    return places


@routine
def _shifted(walk: Walk, place: _Place, index: Value) -> _Place:
    """The place that an index leads to. Only one that is negative or out of range needs the mode's rules."""
    offset, exists = place.offset + like(place.offset, index) * like(place.offset, walk.axis_stride), place.exists
    if uint64(index) >= uint64(walk.bound):
        shift = shift_of(walk, index)
        offset, exists = place.offset + like(offset, shift), exists & (shift != NOWHERE)
    return _Place(offset, place.index_at, exists)


@routine
def _read_words(walk: Walk, places: Values, INDEXED: bool) -> Values:
    """All the indices are loaded before one is used, and then all the words."""
    if INDEXED:
        indices = [walk.indices[select(place.exists, place.index_at, 0)] for place in places]
        places = [_shifted(walk, places[at], indices[at]) for at in unrolled(len(places))]
    words = [walk.x.type(0) for _ in places]
    for at in unrolled(len(places)):
        if places[at].exists:
            words[at] = walk.x[places[at].offset]
    return words


@rule
def _vector_type(WORD: ScalarType, ITEMS: int) -> ScalarType:
    return integer_type(WORD.bytes * ITEMS, signed=False)


@kernel
def gather_words(
    walk: Walk,
    out: Pointer,
    report: Pointer,
    is_checked: int32,
    INDEXED: Const,
    OFFSET: Const,
    ITEMS: Const,
    VECTORS: Const,
    IN_ONE_RUN: Const,
) -> None:
    """Each work-item fills VECTORS vectors of ITEMS words, so that writes are always whole and coalesced.

    IN_ONE_RUN says that no vector reaches past the end of the innermost dimension.
    """
    if is_checked != 0 and report[0] != 0:
        return
    VECTOR, total = _vector_type(walk.x.type, ITEMS), OFFSET(count_positions(walk.dims))
    dims = [OFFSET(entry) for entry in walk.dims]
    vectors = [(OFFSET(group_id()) * VECTORS + at) * group_size() + OFFSET(local_id()) for at in unrolled(VECTORS)]
    if vectors[0] * ITEMS >= total:
        return
    places = joined([_places_from(dims, vector * ITEMS, total, ITEMS, IN_ONE_RUN) for vector in vectors])
    words = _read_words(walk, places, INDEXED)
    for at in unrolled(VECTORS):
        loaded = [words[at * ITEMS + item] for item in unrolled(ITEMS)]
        if (vectors[at] + 1) * ITEMS <= total:
            pointer_as(out, VECTOR)[vectors[at]] = packed(loaded)
        elif not IN_ONE_RUN:
            for item in unrolled(ITEMS - 1):
                if vectors[at] * ITEMS + item < total:
                    out[vectors[at] * ITEMS + item] = loaded[item]


@kernel
def gather_in_rows(
    walk: Walk, out: Pointer, report: Pointer, is_checked: int32, picks: int32, index_stride: int64, LOADS: Const
) -> None:
    """A group copies a row to local memory, where scattered reads cost far less. The walk holds the rows."""
    GROUP, row = group_size(), group_id()
    is_wanted = is_checked == 0 or report[0] == 0
    offset, index_at = locate(row, walk.dims)
    copy = copy_to_local(advanced(walk.x, offset), int32(walk.bound), LOADS)
    in_copy = Walk(copy, walk.dims, advanced(walk.indices, index_at), walk.has_indices, int64(1), walk.bound, walk.mode)
    target = advanced(out, row * int64(picks))
    for first in range(local_id(), select(is_wanted, picks, 0), _PICKS_AT_ONCE * GROUP):
        slots = [first + at * GROUP for at in unrolled(_PICKS_AT_ONCE)]
        places = [_Place(int32(0), int64(slot) * index_stride, slot < picks) for slot in slots]
        words = _read_words(in_copy, places, True)
        for at in unrolled(_PICKS_AT_ONCE):
            if places[at].exists:
                target[slots[at]] = words[at]


class Side(NamedTuple):
    """A dimension that is cut into tiles."""

    size: int64
    stride: int64
    index_stride: int64
    out_stride: int64
    tiles: int64
    shift: int32  # A tile has 2^shift places along it.


@routine
def _in_tile(place: _Place, side: Side, tile: int64, step: int32) -> _Place:
    """`place`, moved along a side to the given step of a tile."""
    position = like(place.offset, tile << int64(side.shift)) + like(place.offset, step)
    offset = place.offset + position * like(position, side.stride)
    index_at = place.index_at + position * like(position, side.index_stride)
    return _Place(offset, index_at, place.exists & (position < like(position, side.size)))


@kernel
def gather_tiles(
    walk: Walk,
    out: Pointer,
    report: Pointer,
    is_checked: int32,
    INDEXED: Const,
    OFFSET: Const,
    read: Side,
    written: Side,
    out_dims: Table,
    LOADS: Const,
) -> None:
    """Where x and the output are contiguous along different dimensions, a group turns a tile in local memory.

    It goes along `read` to load and along `written` to store. The walk and `out_dims` hold the other dimensions.
    """
    GROUP = group_size()
    staged = local_array(walk.x.type, LOADS * GROUP * 3 // 2)  # Each line is a word longer, to spread over the banks.
    others, read_tile = divide(group_id(), read.tiles)
    others, written_tile = divide(others, written.tiles)
    offset, index_at = locate(others, walk.dims)
    is_wanted = others < count_positions(walk.dims) and (is_checked == 0 or report[0] == 0)
    origin = _Place(OFFSET(offset), OFFSET(index_at), is_wanted)
    slots = [local_id() + load * GROUP for load in unrolled(LOADS)]
    lines = [_in_tile(origin, written, written_tile, slot >> read.shift) for slot in slots]
    places = [_in_tile(lines[at], read, read_tile, slots[at] & (1 << read.shift) - 1) for at in unrolled(LOADS)]
    words = _read_words(walk, places, INDEXED)
    for load in unrolled(LOADS):
        staged[slots[load] + (slots[load] >> read.shift)] = words[load]
    barrier()
    start = OFFSET(locate(others, out_dims)[0])
    for slot in slots:
        line, step = slot & (1 << written.shift) - 1, slot >> written.shift
        column = OFFSET(written_tile << int64(written.shift)) + OFFSET(line)
        row = OFFSET(read_tile << int64(read.shift)) + OFFSET(step)
        if is_wanted & (column < OFFSET(written.size)) & (row < OFFSET(read.size)):
            out[start + row * OFFSET(read.out_stride) + column] = staged[(line << read.shift) + line + step]
