"""Top-k for any k, by a merge sort in global memory that keeps only the best k of each run. `nms` sorts with it too."""

from typing import NamedTuple

from ...language import (
    Const,
    Pointer,
    Value,
    Values,
    boolean,
    int32,
    int64,
    kernel,
    minimum,
    routine,
    select,
    uint32,
    uint64,
    unrolled,
)
from ...planning.devices import Device
from ...planning.schedule import Launch, Scratch, ceil_div, no_array, power_of_two_from
from ...routines.addressing import Winners
from ...rules.indices import divide
from ..primitives import advanced, global_id, group_id, group_size, last_bit, local_id
from .lines import element_at, line_of
from .local_sort import items_that_fit, make_sorter, sort_ranks
from .ranks import Rows, key_of, key_type, make_rank, store_winner

WAYS = 8
_TILE = 2048
_LEAST_GROUP = 64
_MERGE_GROUP = 128


class Entries(NamedTuple):
    """What is sorted of each row: its first `count` elements or, with a list of chunks, that many places in those."""

    count: int64
    chunks: Pointer  # k for each row.
    shift: int32  # A chunk has 2^shift places.
    IS_LISTED: Const


@routine
def _entry(rows: Rows, entries: Entries, row: int64, k: int64, position: int64) -> Value:
    line, index = line_of(rows, row), position
    if entries.IS_LISTED:
        shift = int64(entries.shift)
        index = (int64(entries.chunks[row * k + (position >> shift)]) << shift) + (position & (1 << shift) - 1)
        index -= int64(line.head)
    # Places outside the row get distinct ranks below all of its own.
    rank = make_rank(key_type(rows.x.type)(key_type(rows.x.type).min), rows.n + position, rows.RANK)
    if not entries.IS_LISTED or uint64(index) < uint64(rows.n):
        rank = make_rank(key_of(element_at(line, index), rows.order), index, rows.RANK)
    return rank


@kernel
def sort_tiles(
    rows: Rows, entries: Entries, winners: Winners, k: int64, tiles: int64, runs: Pointer, ITEMS: Const
) -> None:
    """Each group sorts a tile of a row. If that is the whole row, it writes the winners."""
    TILE = ITEMS * group_size()
    sorter = make_sorter(rows.RANK, ITEMS)
    ranks = sorter.ranks
    row, tile = divide(group_id(), tiles)
    count = int32(min(max(entries.count - tile * TILE, 0), TILE))
    for at in [local_id() + item * group_size() for item in unrolled(ITEMS)]:
        if at < count:
            ranks[at] = _entry(rows, entries, row, k, tile * TILE + int64(at))
    sort_ranks(sorter, count, int32(min(int64(count), k)), boolean(False))
    for at in range(local_id(), int32(min(int64(count), k)), group_size()):
        if tiles == 1:
            store_winner(rows, winners, row, int64(at), ranks[at])
        else:
            runs[group_id() * min(k, TILE) + int64(at)] = ranks[at]


@routine
def _lowest_needed(runs: Pointer, sizes: Values, pitch: int32, k: int32) -> Value:
    """A rank that at least k reach, since each full run has its share of them; or zero. Most are below it."""
    full = int32(0)
    for size in sizes:
        full += int32(size == pitch)
    last = divide(k - 1, max(full, 1))[0]
    lowest = runs.type(0)
    if full > 0 and last < pitch:  # The full runs come first.
        lowest = runs[last]
        for way in unrolled(1, WAYS):
            lowest = minimum(lowest, runs[int64(min(way, full - 1)) * int64(pitch) + int64(last)])
    return lowest


@kernel
def merge_runs(
    rows: Rows, n: int64, winners: Winners, k: int64, span: int64, count: int64, runs: Pointer, merged: Pointer
) -> None:
    """A row has `count` sorted runs, each the best k of `span` elements. A rank finds its place among WAYS runs."""
    pitch = min(k, span)
    run_of_all, at = divide(global_id(), pitch)
    row, run = divide(run_of_all, count)
    if row >= rows.count or at >= n - run * span:
        return
    rank, first = runs[global_id()], run & -WAYS
    siblings = advanced(runs, (row * count + first) * pitch)
    sizes = [int32(min(max(n - (first + way) * span, 0), pitch)) for way in unrolled(WAYS)]
    starts = [advanced(siblings, select(sizes[way] > 0, way * pitch, 0)) for way in unrolled(WAYS)]
    if rank < _lowest_needed(siblings, sizes, int32(pitch), int32(k)):
        return
    ahead = [int32(0) for _ in unrolled(WAYS)]
    step = int32(1 << last_bit(uint32(pitch)))
    while step > 0:  # The searches advance together, so that their loads overlap.
        fits = [step <= sizes[way] - ahead[way] for way in unrolled(WAYS)]
        others = [starts[way][select(fits[way], ahead[way] + step - 1, 0)] for way in unrolled(WAYS)]
        for way in unrolled(WAYS):
            ahead[way] += select(fits[way] & (others[way] > rank), step, 0)
        step >>= 1
    place = int64(0)
    for way in unrolled(WAYS):
        place += int64(ahead[way])
    if place < k:
        if count <= WAYS:
            store_winner(rows, winners, row, place, rank)
        else:
            merged[(row * ((count + WAYS - 1) // WAYS) + run // WAYS) * min(k, WAYS * span) + place] = rank


def whole_rows(rows: Rows) -> Entries:
    return Entries(rows.n, no_array(int32), 0, False)


def sort_launches(
    rows: Rows, entries: Entries, winners: Winners, n: int, k: int, device: Device, scratch: Scratch
) -> list[Launch]:
    """`n` is the most that `entries.count` can be."""
    # Where the rows fill the device, small groups waste the least; otherwise large ones end soonest.
    items = 4 if rows.count * n > _TILE * device.units else 2 if n > _TILE // 2 else 1
    group = min(device.max_group_size, _TILE // items, max(_LEAST_GROUP, power_of_two_from(ceil_div(n, items))))
    items = items_that_fit(device, group, rows.RANK, 0, min(power_of_two_from(ceil_div(n, group)), _TILE // group, 8))
    span = group * items
    count = ceil_div(n, span)
    # Rounding the last run up can make a later pass hold more than the first.
    room = max(
        ceil_div(n, size) * min(k, size)
        for size in (span * WAYS**level for level in range(12))
        if size < n or size == span
    )
    runs, merged = (scratch.take(rows.RANK, rows.count * room * (count > used)) for used in (1, WAYS))
    launches = [Launch(sort_tiles, (rows, entries, winners, k, count, runs, items), rows.count * count, group)]
    while count > 1:
        size = min(_MERGE_GROUP, device.max_group_size)
        groups = ceil_div(rows.count * count * min(k, span), size)
        launches.append(Launch(merge_runs, (rows, entries.count, winners, k, span, count, runs, merged), groups, size))
        runs, merged, span, count = merged, runs, span * WAYS, ceil_div(count, WAYS)
    return launches
