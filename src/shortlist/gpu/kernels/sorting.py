"""Top-k for any k, by a merge sort in global memory that keeps only the best k of each run. `nms` sorts with it too."""

from ...language import Const, Pointer, boolean, int32, int64, kernel, select, uint32, unrolled
from ...planning.devices import Device
from ...planning.schedule import Launch, Scratch, ceil_div
from ...routines.addressing import Winners, locate
from ...rules.indices import divide
from ..primitives import advanced, global_id, group_id, group_size, last_bit, local_id
from .local_sort import items_that_fit, make_sorter, sort_ranks
from .ranks import Rows, key_of, make_rank, store_winner

_WAYS = 8
_TILE = 2048
_MERGE_GROUP = 128


@kernel
def sort_tiles(rows: Rows, winners: Winners, k: int64, tiles: int64, runs: Pointer, ITEMS: Const) -> None:
    """Each group sorts a tile of a row. If that is the whole row, it writes the winners."""
    TILE = ITEMS * group_size()
    sorter = make_sorter(rows.RANK, ITEMS)
    ranks = sorter.ranks
    row, tile = divide(group_id(), tiles)
    base, first = locate(row, rows.dims)[0], tile * TILE
    count = int32(min(max(rows.n - first, 0), TILE))
    for at in range(local_id(), count, group_size()):
        index = first + int64(at)
        ranks[at] = make_rank(key_of(rows.x[base + locate(index, rows.along)[0]], rows.order), index, rows.RANK)
    sort_ranks(sorter, count, int32(min(int64(count), k)), boolean(False))
    for at in range(local_id(), int32(min(int64(count), k)), group_size()):
        if tiles == 1:
            store_winner(rows, winners, row, int64(at), ranks[at])
        else:
            runs[group_id() * min(k, TILE) + int64(at)] = ranks[at]


@kernel
def merge_runs(
    rows: Rows, winners: Winners, k: int64, span: int64, count: int64, runs: Pointer, merged: Pointer
) -> None:
    """A row has `count` sorted runs, each the best k of `span` elements. A rank finds its place among WAYS runs."""
    pitch = min(k, span)
    run_of_all, at = divide(global_id(), pitch)
    row, run = divide(run_of_all, count)
    if row >= rows.count or at >= rows.n - run * span:
        return
    rank, first = runs[global_id()], run & -_WAYS
    siblings = advanced(runs, (row * count + first) * pitch)
    sizes = [int32(min(max(rows.n - (first + way) * span, 0), pitch)) for way in unrolled(_WAYS)]
    starts = [advanced(siblings, select(sizes[way] > 0, way * pitch, 0)) for way in unrolled(_WAYS)]
    ahead = [int32(0) for _ in unrolled(_WAYS)]
    step = int32(1 << last_bit(uint32(pitch)))
    while step > 0:  # The searches advance together, so that their loads overlap.
        fits = [step <= sizes[way] - ahead[way] for way in unrolled(_WAYS)]
        others = [starts[way][select(fits[way], ahead[way] + step - 1, 0)] for way in unrolled(_WAYS)]
        for way in unrolled(_WAYS):
            ahead[way] += select(fits[way] & (others[way] > rank), step, 0)
        step >>= 1
    place = int64(0)
    for way in unrolled(_WAYS):
        place += int64(ahead[way])
    if place < k:
        if count <= _WAYS:
            store_winner(rows, winners, row, place, rank)
        else:
            merged[(row * ((count + _WAYS - 1) // _WAYS) + run // _WAYS) * min(k, _WAYS * span) + place] = rank


def sort_launches(
    rows: Rows, winners: Winners, n: int, k: int, device: Device, scratch: Scratch, tile: int = _TILE
) -> list[Launch]:
    """`n` is the most that `rows.n` can be."""
    group = min(device.max_group_size, 256 if n <= 512 else min(tile, 1024))
    items = items_that_fit(device, group, rows.RANK, 0, 2 if n <= 512 else tile // group)
    span = group * items
    count = ceil_div(n, span)
    # Rounding the last run up can make a later pass hold more than the first.
    room = max(
        ceil_div(n, size) * min(k, size)
        for size in (span * _WAYS**level for level in range(12))
        if size < n or size == span
    )
    runs, merged = (scratch.take(rows.RANK, rows.count * room * (count > used)) for used in (1, _WAYS))
    launches = [Launch(sort_tiles, (rows, winners, k, count, runs, items), rows.count * count, group)]
    while count > 1:
        size = min(_MERGE_GROUP, device.max_group_size)
        groups = ceil_div(rows.count * count * min(k, span), size)
        launches.append(Launch(merge_runs, (rows, winners, k, span, count, runs, merged), groups, size))
        runs, merged, span, count = merged, runs, span * _WAYS, ceil_div(count, _WAYS)
    return launches
