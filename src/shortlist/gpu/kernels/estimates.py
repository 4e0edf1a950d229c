"""What the launches of argmax and top-k cost, so that the selector can compare their kernels.

For each kernel, a function of the same name takes the launch's arguments by name, and says how much it does. The cost
is a weighted sum of those amounts. `python -m benchmarks estimates` times every kernel on random jobs, and prints the
weights that fit best. Those below are an H100's.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ...language import ScalarType
from ...planning.devices import Device
from ...planning.schedule import Launch, ceil_div
from ...routines.addressing import Winners
from ...spec import WIDEST_LOAD
from ..primitives import SUBGROUP
from .argmax import MERGE_LOADS
from .peaks import COLUMN_LOADS, Levels
from .ranks import Rows
from .sorting import WAYS, Entries

_LINE_BYTES = 128
SECTOR_BYTES = 32
_INDEX_BYTES = 8

# For each of `amounts`, in its order. They are fitted to rank kernels, so a cost is only roughly in microseconds.
WEIGHTS = {
    "insert_from_tile": (1.7, 0.01, 0.0013, 0.83, 0.0064, 0, 0, 2.8, 1.4),
    "insert_down_columns": (1.3, 0.27, 0.0015, 0.71, 0.02, 0, 0.0019, 0.78, 0.81),
    "merge_pieces": (0.81, 0.027, 0.0099, 0.021, 0.027, 0, 0, 0, 0),
    "best_by_team": (0.81, 0.55, 0.0012, 1.3, 0.0027, 0.058, 0.41, 0, 0.43),
    "top_in_registers": (1.4, 0.024, 0.0012, 0.43, 0.0084, 0.066, 0.46, 0.044, 0.61),
    "top_by_counting": (1.7, 0, 0.0036, 0.92, 0.029, 0.049, 0.86, 0.8, 0.68),
    "store_chunk_peaks": (1.3, 0, 0.047, 0.78, 0.065, 0.25, 0.31, 0, 0.41),
    "store_column_peaks": (1.3, 0.81, 0, 0, 0, 0, 0.12, 1.3, 1.3),
    "top_by_group": (2.1, 0.15, 0.0021, 2, 0.05, 0, 0.48, 2.2, 0.12),
    "sort_tiles": (1.7, 0, 0.026, 1.3, 0.024, 0, 0.48, 2, 0.82),
    "merge_runs": (0.57, 0.27, 0, 3.3, 0.11, 0, 0, 0, 0),
}


class _Effort(NamedTuple):
    waits: float  # A work-item's trips to memory, or through barriers, one after another.
    steps: float  # Its arithmetic, in about the work of comparing two words.
    lines: float = 0  # How many cache lines the loads of all sub-groups touch.
    sectors: float = 0  # How many sectors all groups fetch.
    stores: float = 0  # As `lines`.
    streamed: float = 0  # Sectors that no cache holds.


def _words(rank: ScalarType) -> int:
    return rank.bytes // 4


def _per_vector(rows: Rows) -> int:
    return WIDEST_LOAD // rows.x.element.bytes


def _along(rows: Rows) -> int:
    """The bytes from an element to the nearest one in its row."""
    return max(1, min(map(abs, rows.along[1::3]))) * rows.x.element.bytes


def _across(rows: Rows) -> int:
    """The bytes from an element to the same one in the next row."""
    return max(1, abs(rows.dims[1])) * rows.x.element.bytes if rows.count > 1 else _LINE_BYTES


def _share(stride: float, block: int) -> float:
    """The part of a block of memory that one access stands for, if they are `stride` bytes apart."""
    return min(stride / block, 1)


def _streamed(rows: Rows) -> float:
    return rows.count * rows.n * _share(min(_along(rows), _across(rows)), SECTOR_BYTES)


def _read_along(rows: Rows, each: float, rows_in_group: int, lane_elements: int) -> tuple[float, float]:
    """Lines and sectors for `each` elements of every row, where neighbours read on along it."""
    along, elements = _along(rows), rows.count * each
    lane_bytes = along * (1 if rows.CONTIGUOUS else lane_elements)
    shared = min(along, max(_across(rows), min(along, SECTOR_BYTES) / min(rows_in_group, rows.dims[0])))
    return elements * _share(lane_bytes, _LINE_BYTES), elements * _share(shared, SECTOR_BYTES)


def _read_across(rows: Rows, side_by_side: int, is_cut: bool) -> tuple[float, float]:
    """Likewise for all elements, where neighbours take the next rows or, if those are cut, the next piece too."""
    run, elements = min(rows.dims[0], side_by_side), rows.count * rows.n
    stride = min(_along(rows) / run, _LINE_BYTES) if is_cut else _LINE_BYTES / run
    stride = max(stride, _across(rows)) if run > 1 else stride
    return elements * _share(stride, _LINE_BYTES), elements * _share(stride, SECTOR_BYTES)


def _stores_along(rows: Rows, winners: Winners, k: int) -> float:
    return rows.count * k * _share(_INDEX_BYTES * winners.slot_stride, _LINE_BYTES)


def _stores_across(rows: Rows, k: int, lane_rows: int = 1) -> float:
    return rows.count * k * _share(_INDEX_BYTES * rows.dims[2] * lane_rows, _LINE_BYTES)


def insert_from_tile(rows: Rows, k: int, tile_rows: int, K: int, LOADS: int, group: int, **_: Any) -> _Effort:
    steps = ceil_div(tile_rows, group) * rows.n * (K * _words(rows.RANK) + 2)
    return _Effort(LOADS, steps, stores=_stores_across(rows, k), streamed=_streamed(rows))


def insert_down_columns(
    rows: Rows, k: int, pieces: int, turns: int, K: int, COLUMNS: int, LOADS: int, RANK: ScalarType, **_: Any
) -> _Effort:
    stores = rows.count * k * pieces if pieces > 1 else _stores_across(rows, k, COLUMNS)
    reads = _read_across(rows, SUBGROUP * COLUMNS, pieces > 1)
    return _Effort(ceil_div(turns, LOADS), turns * COLUMNS * (K * _words(RANK) + 2), *reads, stores, _streamed(rows))


def merge_pieces(rows: Rows, k: int, count: int, TEAM: int, **_: Any) -> _Effort:
    batches = ceil_div(count, MERGE_LOADS * TEAM)
    return _Effort(k * batches, k * _words(rows.RANK) * (MERGE_LOADS * batches + math.log2(TEAM)))


def best_by_team(rows: Rows, vectors: int, pieces: int, TEAM: int, LOADS: int, group: int, **_: Any) -> _Effort:
    batches, per_vector = ceil_div(vectors, pieces * TEAM * LOADS), _per_vector(rows)
    steps = batches * LOADS * (1 if rows.WHOLE else 1.5 if rows.CONTIGUOUS else 3) * (per_vector + rows.RANK.bytes)
    reads = _read_along(rows, rows.n, ceil_div(group // TEAM, pieces), per_vector)
    return _Effort(batches, steps, *reads, streamed=_streamed(rows))


def top_in_registers(
    rows: Rows, winners: Winners, k: int, TEAM: int, VECTORS: int, group: int, device: Device, **_: Any
) -> _Effort:
    words, held = _words(rows.RANK), VECTORS * _per_vector(rows)
    has_subgroups = device.name.startswith("cuda")  # Without them a team finds each maximum through local memory.
    steps = words * (held * (k / min(words, 2) + (3 if rows.WHOLE else 6)) + k * (4 if has_subgroups else 16))
    reads = _read_along(rows, rows.n, group // TEAM, _per_vector(rows))
    waits = k * (1 if has_subgroups and TEAM <= SUBGROUP else 3)
    return _Effort(waits, steps, *reads, _stores_along(rows, winners, k), _streamed(rows))


def top_by_counting(rows: Rows, winners: Winners, k: int, tile_rows: int, **_: Any) -> _Effort:
    reads = _read_along(rows, rows.n, tile_rows, 1)
    return _Effort(0, rows.n * _words(rows.RANK), *reads, _stores_along(rows, winners, k), _streamed(rows))


def store_chunk_peaks(rows: Rows, LOADS: int, **_: Any) -> _Effort:
    steps = LOADS * (1 if rows.CONTIGUOUS else _per_vector(rows))
    return _Effort(0, steps, *_read_along(rows, rows.n, 1, _per_vector(rows)), streamed=_streamed(rows))


def store_column_peaks(rows: Rows, chunk_size: int, chunks: int, **_: Any) -> _Effort:
    batches, reads = ceil_div(chunk_size, COLUMN_LOADS), _read_across(rows, SUBGROUP, False)
    return _Effort(batches, batches * rows.RANK.bytes, *reads, rows.count * chunks, _streamed(rows))


def top_by_group(rows: Rows, winners: Winners, k: int, levels: Levels, group: int, **_: Any) -> _Effort:
    words, passes, chunk = _words(rows.RANK), levels.count + 1, _per_vector(rows) << levels.shift
    read = seen = 2 * rows.n
    streamed = _streamed(rows)
    if levels.count:
        read = min(k * chunk * 4 // 3, rows.n)
        seen = 2 * levels.pitch // chunk ** (levels.count - 1) + read * levels.count
        streamed = rows.count * read * _share(_along(rows), SECTOR_BYTES)
    waits = passes * words * math.log2(2 + k / 16)
    steps = (seen * (words + 2) / (4 if rows.CONTIGUOUS else 2) + 8 * passes * k * words) / group + 4 * waits
    reads = _read_along(rows, read, 1, _per_vector(rows))
    return _Effort(waits, steps, *reads, _stores_along(rows, winners, k), streamed)


def sort_tiles(
    rows: Rows, entries: Entries, winners: Winners, k: int, tiles: int, ITEMS: int, group: int, **_: Any
) -> _Effort:
    tile = min(entries.count, ITEMS * group)
    depth, reads = math.log2(tile) * _words(rows.RANK), _read_along(rows, entries.count, 1, 1)
    stores = _stores_along(rows, winners, k) if tiles == 1 else 0
    streamed = reads[1] if entries.IS_LISTED else _streamed(rows)
    return _Effort(depth, depth * tile / group * (1 + min(k / tile, 1)), *reads, stores, streamed)


def merge_runs(rows: Rows, winners: Winners, k: int, span: int, count: int, **_: Any) -> _Effort:
    depth = math.log2(min(k, span) + 1) * _words(rows.RANK)
    searching = min(1, 4 / 3 * k / (min(k, span) * min(count, WAYS)))
    return _Effort(depth, depth * searching, stores=_stores_along(rows, winners, k) if count <= WAYS else 0)


_EFFORTS: dict[str, Callable[..., _Effort]] = {
    effort.__name__: effort
    for effort in (
        insert_from_tile, insert_down_columns, merge_pieces, best_by_team, top_in_registers, top_by_counting,
        store_chunk_peaks, store_column_peaks, top_by_group, sort_tiles, merge_runs,
    )
}  # fmt: skip


def amounts(launch: Launch, device: Device) -> tuple[float, ...]:
    """The launch itself; a work-item's waits and steps; and, in thousands, what the busiest multiprocessor gets."""
    arguments = dict(zip(launch.kernel.__annotations__, launch.arguments, strict=False))
    waits, steps, *traffic, streamed = _EFFORTS[launch.kernel.__name__](
        **arguments, group=launch.group_size, device=device
    )
    groups = ceil_div(launch.groups, device.units) / 1000
    items, busiest = groups * launch.group_size, groups / launch.groups
    return (
        1,
        waits,
        steps,
        items,
        items * steps,
        *(busiest * amount for amount in traffic),
        streamed / device.units / 1000,
    )


def cost_of(launches: list[Launch], device: Device) -> float:
    return sum(math.sumprod(WEIGHTS[launch.kernel.__name__], amounts(launch, device)) for launch in launches)
