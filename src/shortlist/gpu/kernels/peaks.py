"""The peaks of chunks. The best k elements of a row lie in its best k chunks, so only those need a second look."""

from typing import NamedTuple

from ...language import Const, Pointer, int32, int64, kernel, like, maximum, select, uint32, unrolled
from ...planning.devices import Device
from ...planning.schedule import Launch, Ref, ceil_div, round_up
from ...rules.indices import divide
from ...spec import WIDEST_LOAD
from ..primitives import global_id, group_id, group_size, local_id
from .lines import element_at, first_index, line_of, load_vector
from .ranks import Rows, element_for, highest, key_of, key_type, peak_in, signed_key, unsigned_key
from .teams import team_max

_LOADS = 4
COLUMN_LOADS = 16
_GROUP = 128


class Levels(NamedTuple):
    """Level 0 has the peaks of the row, and each further level those of the one below.

    They are elements, padded to whole vectors with the lowest, so that one piece of code reads the levels and the row.
    """

    peaks: Pointer
    count: int32
    pitch: int32  # A row's peaks at level 0. Rows are this far apart at every level, and levels a batch apart.
    shift: int32  # A chunk is 2^shift vectors of the level below, at every level.


@kernel
def store_chunk_peaks(
    rows: Rows, groups_per_row: int64, chunks: int64, peaks: Pointer, pitch: int64, TEAM: Const, LOADS: Const
) -> None:
    """TEAM work-items find the best element of TEAM * LOADS vectors. This is the only pass over all of a long row."""
    ELEMENT, member = rows.x.type, local_id() % TEAM
    row = int64(uint32(group_id()) // uint32(groups_per_row))
    line = line_of(rows, row)
    chunk = like(line.n, group_id() - row * groups_per_row) * (group_size() // TEAM) + like(line.n, local_id() // TEAM)
    firsts = [first_index(line, (chunk * LOADS + load) * TEAM + like(chunk, member)) for load in unrolled(LOADS)]
    loaded = [load_vector(line, first) for first in firsts]
    keys = [
        select(firsts[load] < line.n, peak_in(loaded[load], ELEMENT, rows.order), key_type(ELEMENT).min)
        for load in unrolled(LOADS)
    ]
    peak = signed_key(team_max(unsigned_key(highest(keys)), TEAM))
    if member == 0 and int64(chunk) < chunks:
        peaks[row * pitch + int64(chunk)] = element_for(peak, ELEMENT, rows.order)


@kernel
def store_column_peaks(rows: Rows, chunk_size: int32, chunks: int64, peaks: Pointer, pitch: int64) -> None:
    """For rows that interleave: a work-item walks down a whole chunk, and its neighbours do so in the next rows."""
    chunk, row = divide(global_id(), rows.count)
    if chunk >= chunks:
        return
    ELEMENT, line = rows.x.type, line_of(rows, row)
    first, peak = like(line.n, chunk) * like(line.n, chunk_size), key_type(ELEMENT)(key_type(ELEMENT).min)
    stop = min(first + like(first, chunk_size), line.n)
    for start in range(first, stop, COLUMN_LOADS):
        loaded = [element_at(line, min(start + load, stop - 1)) for load in unrolled(COLUMN_LOADS)]
        peak = maximum(peak, highest([key_of(element, rows.order) for element in loaded]))
    peaks[row * pitch + chunk] = element_for(peak, ELEMENT, rows.order)


def largest_shift(device: Device) -> int:
    return (_LOADS * min(_GROUP, device.max_group_size)).bit_length() - 1


def peak_count(rows: Rows, vectors: int, shift: int) -> int:
    """With the padding."""
    return round_up(ceil_div(vectors, 1 << shift), WIDEST_LOAD // rows.x.element.bytes)


def _suits_columns(rows: Rows, chunk_size: int, chunks: int, device: Device) -> bool:
    """A walk down a long chunk is slow, unless there are enough of them to keep the device busy."""
    interleave = rows.count > 1 and abs(rows.dims[1]) < min(map(abs, rows.along[1::3]))
    return interleave and (chunk_size <= 2 * COLUMN_LOADS or rows.count * chunks >= _GROUP * device.units)


def peaks_launch(rows: Rows, vectors: int, shift: int, target: Ref, pitch: int, device: Device) -> tuple[Launch, Rows]:
    """The launch that fills `target` from rows of so many vectors, and the rows of peaks that it leaves."""
    group, count, loads = min(_GROUP, device.max_group_size), peak_count(rows, vectors, shift), min(_LOADS, 1 << shift)
    peaks = rows._replace(
        x=target, dims=(rows.count, pitch, 0), along=(count, 1, 0), n=count, CONTIGUOUS=True, WHOLE=True
    )
    chunk_size = WIDEST_LOAD // rows.x.element.bytes << shift
    if _suits_columns(rows, chunk_size, count, device):
        groups = ceil_div(rows.count * count, group)
        return Launch(store_column_peaks, (rows, chunk_size, count, target, pitch), groups, group), peaks
    parts = ceil_div(count << shift, loads * group)
    arguments = rows, parts, count, target, pitch, (1 << shift) // loads, loads
    return Launch(store_chunk_peaks, arguments, rows.count * parts, group), peaks
