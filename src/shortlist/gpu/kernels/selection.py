"""Which kernel serves which argmax or top-k, and with what launch shape."""

import math

from ...language import int32, uint128
from ...ops.selection import BestIndex, BestK, Selection
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import (
    Launch,
    Ref,
    Refusal,
    Schedule,
    Scratch,
    ceil_div,
    no_array,
    power_of_two_from,
    round_up,
)
from ...spec import WIDEST_LOAD
from .argmax import best_by_team, merge_pieces
from .insertion import insert_down_columns, insert_from_tile
from .lines import vectors_per_row
from .local_sort import items_that_fit
from .ranks import Rows, rows_of
from .sorting import sort_launches
from .topk import PEAK_LOADS, Levels, store_chunk_peaks, top_by_group, top_in_registers

_GROUP = 256
_ITEMS_PER_UNIT = 1024  # Work-items that keep a multiprocessor's memory pipeline full.
_MAX_INSERTED = 16
_TILE_BYTES = 16 << 10
_LEVEL_COST = 40_000  # A further level of peaks costs a group as much as reading this many elements.
_LAUNCH_COST = 40_000  # Likewise for the launch that finds the first level.


def _group(device: Device, wanted: int = _GROUP) -> int:
    return min(wanted, device.max_group_size)


def _register_count(k: int) -> int:
    return k if k <= 4 else power_of_two_from(k)


def _merge_launch(problem: Selection, device: Device, rows: Rows, partial: Ref, pieces: int) -> list[Launch]:
    if pieces == 1:
        return []
    count, group = pieces * problem.k, _group(device)
    team = 4 if count <= 32 else 32 if count <= 512 else group
    arguments = rows, problem.winners, problem.k, partial, count, team
    return [Launch(merge_pieces, arguments, ceil_div(problem.row_count * team, group), group)]


@register(BestIndex, "gpu", rows_each=(1, 2, 4, 8))
@register(BestK, "gpu", rows_each=(1, 2, 4, 8))
def tiny_rows(problem: Selection, device: Device, rows_each: int = 0) -> Schedule | Refusal:
    """A work-item for each row, fed through local memory so that reads stay coalesced."""
    group, row_bytes = _group(device, 128), problem.n * problem.dtype.itemsize
    fitting = (_TILE_BYTES - WIDEST_LOAD) // row_bytes
    if not problem.rows_are_contiguous or len(problem.rows) > 1 or problem.rows[0][1] != problem.n:
        return Refusal("the rows do not lie end to end in memory")
    if fitting < group // 2 or problem.k > _MAX_INSERTED:
        return Refusal(f"it takes rows of under {2 * _TILE_BYTES // group} bytes, and k up to {_MAX_INSERTED}")
    rows_each = rows_each or min(ceil_div(48, row_bytes), ceil_div(problem.row_count, 16 * device.units * group))
    tile_rows = min(rows_each * group, fitting - fitting % group or fitting)
    loads = power_of_two_from(ceil_div(tile_rows * row_bytes + WIDEST_LOAD, WIDEST_LOAD * group))
    constants = _register_count(problem.k), loads, row_bytes % 8 == 0
    arguments = rows_of(problem), problem.winners, problem.k, tile_rows, *constants
    launch = Launch(insert_from_tile, arguments, ceil_div(problem.row_count, tile_rows), group)
    drawback = "too few rows to give each a single work-item" if problem.n > 32 and problem.row_count < 4096 else ""
    return Schedule([launch], drawback=drawback)


def _columns_per_item(problem: Selection, device: Device, registers: int) -> int:
    """How many neighbouring rows one aligned load can serve."""
    itemsize = problem.dtype.itemsize
    strides = [stride for _, stride, _ in (*problem.rows[1:], *problem.along)]
    width = math.gcd(problem.columns, problem.alignment // itemsize, 8, *strides)
    while width > 1 and (width * registers > 32 or problem.row_count * problem.n < 8 * width * device.units * _GROUP):
        width //= 2
    return width if width * itemsize >= 8 else 1


@register(BestIndex, "gpu", items_per_unit=(512, 1024), loads=(4, 8, 12, 24))
@register(BestK, "gpu", items_per_unit=(512, 1024), loads=(4, 8, 12, 24))
def columns(problem: Selection, device: Device, items_per_unit: int = 512, loads: int = 0) -> Schedule | Refusal:
    """Neighbouring work-items take neighbouring rows. Too few rows are cut into pieces, and merged afterwards."""
    n, k = problem.n, problem.k
    if k > _MAX_INSERTED:
        return Refusal(f"insertion is for k up to {_MAX_INSERTED}, not {k}")
    rows, group, scratch = rows_of(problem), _group(device, 128), Scratch()
    width = _columns_per_item(problem, device, _register_count(k) * rows.RANK.bytes // 4)
    teams = problem.row_count // width
    pieces = max(1, min(device.units * items_per_unit // teams, n // (8 * k), 8192 // k**2 if n > 64 else 1))
    partial = scratch.take(rows.RANK, problem.row_count * pieces * k) if pieces > 1 else no_array(rows.RANK)
    loads = loads or (8 if width * k <= 8 else 4)
    arguments = rows, problem.winners, k, pieces, partial, _register_count(k), width, loads
    launch = Launch(insert_down_columns, arguments, ceil_div(teams * pieces, group), group)
    is_busy = teams * pieces >= min(problem.row_count * n // 64, 4096)
    is_suited = n <= 8 or (problem.rows_interleave and is_busy)
    drawback = "" if is_suited else "its loads would be scattered, or too few at once"
    return Schedule([launch, *_merge_launch(problem, device, rows, partial, pieces)], scratch.bytes, drawback=drawback)


@register(BestIndex, "gpu", team=(4, 32, 256), items_per_unit=(1024, 2048, 4096))
def team_per_row(problem: BestIndex, device: Device, team: int = 0, items_per_unit: int = 0) -> Schedule:
    """argmax of any rows. The longer they are, the larger the team; a few long ones are cut into pieces."""
    vectors, group, scratch = vectors_per_row(problem), _group(device), Scratch()
    # One wave of groups streams a big array best; a smaller one gains from starting all its loads at once.
    items_per_unit = items_per_unit or (1024 if problem.row_count * vectors > 2**23 else 2048)
    is_crowded = problem.row_count * 32 >= device.units * _ITEMS_PER_UNIT
    team = min(group, team or (4 if vectors <= 32 else 32 if vectors <= (1024 if is_crowded else 128) else group))
    # A job too small to fill the device is done soonest with the least work for each work-item.
    loads = 1 if problem.row_count * vectors <= 2 * device.units * _GROUP and not team < vectors <= 16 * team else 4
    batches = ceil_div(vectors, loads * team)
    pieces = max(1, min(device.units * items_per_unit // (problem.row_count * team), batches)) if batches > 4 else 1
    pieces = ceil_div(batches, ceil_div(batches, pieces))
    rows = rows_of(problem, narrow=False)
    partial = scratch.take(rows.RANK, problem.row_count * pieces) if pieces > 1 else no_array(rows.RANK)
    groups = ceil_div(problem.row_count * pieces * team, group)
    launch = Launch(best_by_team, (rows, problem.winners, vectors, pieces, partial, team, loads), groups, group)
    return Schedule([launch, *_merge_launch(problem, device, rows, partial, pieces)], scratch.bytes)


@register(BestK, "gpu", team=(8, 16, 32, 64, 128, 256))
def registers(problem: BestK, device: Device, team: int = 0) -> Schedule | Refusal:
    """A small k of rows so short that a team can hold one in its registers."""
    vectors, group, k = vectors_per_row(problem), _group(device), problem.k
    rows = rows_of(problem)
    most = max(1, min(8, 64 * 4 * problem.dtype.itemsize // (WIDEST_LOAD * rows.RANK.bytes)))
    is_crowded = problem.row_count * 32 >= device.units * _GROUP
    if not team and k <= 8 and vectors <= (4 * most if is_crowded else 16):
        team = 8
    elif not team:
        team = 32 if vectors <= 32 * (most if is_crowded else 2) else group
    team = min(team, group)
    if vectors > team * most or k > min(team, 32):
        return Refusal(f"it takes rows of up to {team * most * WIDEST_LOAD} bytes, and k up to {min(team, 32)}")
    arguments = rows, problem.winners, k, team, power_of_two_from(ceil_div(vectors, team))
    launch = Launch(top_in_registers, arguments, ceil_div(problem.row_count * team, group), group)
    is_slow = team > 32 and k * max(vectors, 2 * team) > 24 * team
    return Schedule([launch], drawback="k rounds across a whole group take longer than a sort" if is_slow else "")


def _collector_shape(problem: BestK, device: Device, rows: Rows, group: int) -> tuple[int, int]:
    """The group size and the ranks for each work-item. A rank shares local memory with half a chunk number."""
    is_crowded = problem.row_count > 4 * device.units
    group = _group(device, group or (1024 if problem.k > 512 else _GROUP if is_crowded or problem.k <= 32 else 512))
    while rows.RANK is uint128 and group > 512:
        group //= 2
    return group, items_that_fit(device, group, rows.RANK, 2, 4 if 2 * problem.k <= 4 * group else 8)


def _chunk_levels(problem: BestK, vectors: int, group: int) -> tuple[float, int, int]:
    """The cost, in elements that one group reads, the number of levels and the chunk shift that make it least."""
    per_vector = WIDEST_LOAD // problem.dtype.itemsize
    options = []
    for levels in (1, 2, 3):
        for shift in range(1, (PEAK_LOADS * group).bit_length()):
            fan = per_vector << shift
            top = (vectors >> shift) / fan ** (levels - 1)
            reread = 2 * problem.k * levels * fan
            written = problem.row_count * (vectors >> shift) / 100  # All groups share the bandwidth for these.
            options.append((2 * top + reread + written + (levels - 1) * _LEVEL_COST, levels, shift))
    return min(options)


@register(BestK, "gpu", group=(128, 256, 512, 1024), shift_by=(-1, 0, 1))
def chunk_peaks(problem: BestK, device: Device, group: int = 0, shift_by: int = 0) -> Schedule | Refusal:
    """Long rows: a launch for each level of peaks, then a group for each row reads the best chunks again."""
    rows, vectors, k = rows_of(problem, narrow=False), vectors_per_row(problem), problem.k
    group, items = _collector_shape(problem, device, rows, group)
    if 2 * k > group * items:
        return Refusal(f"local memory has room for k up to {group * items // 2}, not {k}")
    size, scratch = _group(device), Scratch()
    cost, count, shift = _chunk_levels(problem, vectors, size)
    shift = min(max(shift + shift_by, 1), (PEAK_LOADS * size).bit_length() - 1)
    per_vector = WIDEST_LOAD // problem.dtype.itemsize
    chunks = ceil_div(vectors, 1 << shift)
    pitch = round_up(chunks, per_vector)
    peaks = scratch.take(problem.x.element, count * problem.row_count * pitch)
    launches, below = [], rows
    for level in range(count):
        target = peaks.advanced(level * problem.row_count * pitch)
        here = round_up(ceil_div(vectors, 1 << shift), per_vector)
        parts = ceil_div(here << shift, PEAK_LOADS * size)
        launches.append(
            Launch(store_chunk_peaks, (below, parts, shift, here, target, pitch), problem.row_count * parts, size)
        )
        dims, along, vectors = (problem.row_count, pitch, 0), (here, 1, 0), here // per_vector
        below = rows._replace(x=target, dims=dims, along=along, n=here, CONTIGUOUS=True, WHOLE=True)
    arguments = rows, problem.winners, k, Levels(peaks, count, chunks, pitch, shift), items
    launches.append(Launch(top_by_group, arguments, problem.row_count, group))
    drawback = "the rows are too short to repay a second launch" if 4 * problem.n < cost + _LAUNCH_COST else ""
    return Schedule(launches, scratch.bytes, drawback=drawback)


@register(BestK, "gpu", group=(128, 256, 512, 1024))
def group_per_row(problem: BestK, device: Device, group: int = 0) -> Schedule | Refusal:
    """Rows of middling length: one group reads all of a row, in a single launch."""
    rows, k = rows_of(problem, narrow=False), problem.k
    group, items = _collector_shape(problem, device, rows, group)
    if 2 * k > group * items:
        return Refusal(f"local memory has room for k up to {group * items // 2}, not {k}")
    arguments = rows, problem.winners, k, Levels(no_array(problem.x.element), 0, 0, 0, 0), items
    return Schedule([Launch(top_by_group, arguments, problem.row_count, group)])


@register(BestK, "gpu", tile=(256, 512, 1024, 2048))
def merge_sort(problem: BestK, device: Device, tile: int = 2048) -> Schedule | Refusal:
    """The last resort, for a k that local memory has no room for."""
    if problem.k > int32.max:
        return Refusal(f"k is limited to {int32.max}")
    scratch = Scratch()
    launches = sort_launches(
        rows_of(problem, narrow=False), problem.winners, problem.n, problem.k, device, scratch, tile
    )
    return Schedule(launches, scratch.bytes)
