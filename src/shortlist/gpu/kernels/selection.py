"""Which kernel serves which argmax or top-k, and with what launch shape."""

import math

from ...language import int8, int32, uint128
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
from ...routines.addressing import Winners
from ...spec import WIDEST_LOAD
from ..primitives import SUBGROUP
from .argmax import best_by_team, merge_pieces
from .insertion import insert_down_columns, insert_from_tile
from .lines import vectors_per_row
from .local_sort import items_that_fit, sorter_bytes
from .peaks import Levels, largest_shift, peak_count, peaks_launch
from .ranks import Rows, rows_of
from .sorting import Entries, sort_launches, whole_rows
from .topk import top_by_group, top_in_registers

_GROUP = 256
_ITEMS_PER_UNIT = 1024  # Work-items that keep a multiprocessor's memory pipeline full.
_MAX_INSERTED = 16
_FEW_STEPS = 8  # A work-item can have so many loads in flight.
_LONG_ROW = 8192  # Teams would take several turns of scattered loads over a longer one.
_STRETCH_BYTES = 128
_WALK = 64  # A piece of so many elements for each winner repays its merging.
_TILE_BYTES = 16 << 10
_LEVEL_COST = 40_000  # A further level of peaks costs a group as much as reading this many elements.
_LAUNCH_COST = 40_000  # Likewise for the launch that finds the first level.
_LEAST_SAVED = 100_000  # Sorting this many fewer elements repays the launches of a second sort.


def _group(device: Device, wanted: int = _GROUP) -> int:
    return min(wanted, device.max_group_size)


def _register_count(k: int) -> int:
    return k if k <= 4 else round_up(k, 2 if k <= 8 else 4)


def _merge_launch(problem: Selection, device: Device, rows: Rows, partial: Ref, pieces: int) -> list[Launch]:
    if pieces == 1:
        return []
    count, group = pieces * problem.k, _group(device)
    team = 4 if count <= 32 else 32 if count <= 512 else group
    arguments = rows, problem.winners, problem.k, partial, count, team
    return [Launch(merge_pieces, arguments, ceil_div(problem.row_count * team, group), group)]


@register(BestIndex, "gpu", rows_each=(1, 2, 4))
@register(BestK, "gpu", rows_each=(1, 2, 4))
def tiny_rows(problem: Selection, device: Device, rows_each: int = 0) -> Schedule | Refusal:
    """A work-item for each row, fed through local memory so that reads stay coalesced."""
    group, row_bytes = _group(device, 128), problem.n * problem.dtype.itemsize
    fitting = (_TILE_BYTES - WIDEST_LOAD) // row_bytes
    if not problem.rows_are_contiguous or len(problem.rows) > 1 or problem.rows[0][1] != problem.n:
        return Refusal("the rows do not lie end to end in memory")
    if fitting < group // 2 or problem.k > _MAX_INSERTED:
        return Refusal(f"it takes rows of under {2 * _TILE_BYTES // group} bytes, and k up to {_MAX_INSERTED}")
    rows_each = rows_each or min(ceil_div(40, row_bytes), ceil_div(problem.row_count, 16 * device.units * group))
    tile_rows = min(rows_each * group, fitting - fitting % group or fitting)
    loads = power_of_two_from(ceil_div(tile_rows * row_bytes + WIDEST_LOAD, WIDEST_LOAD * group))
    constants = _register_count(problem.k), loads, row_bytes % 8 == 0
    arguments = rows_of(problem), problem.winners, problem.k, tile_rows, *constants
    launch = Launch(insert_from_tile, arguments, ceil_div(problem.row_count, tile_rows), group)
    drawback = ""
    if row_bytes <= WIDEST_LOAD and problem.n <= _FEW_STEPS:
        drawback = "rows this short are read well enough in place"
    elif problem.n * problem.k > 16 + problem.row_count // (2 * device.units):
        drawback = "too few rows to give each a single work-item"
    elif problem.k == 1 and row_bytes >= 128 and rows_of(problem).WHOLE:
        drawback = "a team reads whole vectors with less work"
    return Schedule([launch], drawback=drawback)


def _columns_per_item(problem: Selection, device: Device, registers: int, most: int) -> tuple[int, int]:
    """How many rows a work-item takes, and how far apart: as neighbours if one aligned load can serve them."""
    itemsize = problem.dtype.itemsize
    while most > 1 and (most * registers > 32 or problem.row_count * problem.n < 8 * most * device.units * _GROUP):
        most //= 2
    strides = [stride for _, stride, _ in (*problem.rows[1:], *problem.along)]
    aligned = math.gcd(problem.columns, problem.alignment // itemsize, most, *strides)
    if aligned > 1 and aligned * itemsize >= 8:
        return aligned, 1
    spaced = min(most, 4 if itemsize == 1 else 2)
    return (spaced, SUBGROUP) if spaced > 1 and problem.columns >= 2 * spaced * SUBGROUP else (1, 1)


def _drawback_of_columns(problem: Selection, device: Device, teams: int, pieces: int) -> str:
    """The limits are fitted to timings of all the kernels on random shapes and views."""
    n, k, count = problem.n, problem.k, problem.row_count
    if n * k <= 3 * _FEW_STEPS or (n <= 2 * _FEW_STEPS and count >= 64 * device.units):
        return ""
    if not problem.rows_interleave or teams * pieces < min(count * n // 64, 4096):
        return "its loads would be scattered, or too few at once"
    if n > _LONG_ROW or (n >= _WALK * k * pieces and count >= 64 * device.units):
        return ""
    if pieces > 1 and (k > 2 or problem.rows[0][0] < 4):
        return "the rows are too short to repay merging their pieces"
    is_small = count < 60 * device.units and count * n < 4096 * device.units
    return "in so small a job, scattered loads cost less than a long walk" if is_small else ""


@register(BestIndex, "gpu", loads=(4, 8), width=(2, 8))
@register(BestK, "gpu", loads=(4, 8), width=(2, 8))
def columns(problem: Selection, device: Device, loads: int = _FEW_STEPS, width: int = 8) -> Schedule | Refusal:
    """Neighbouring work-items take neighbouring rows. Too few rows are cut into pieces, and merged afterwards."""
    n, k = problem.n, problem.k
    if k > _MAX_INSERTED:
        return Refusal(f"insertion is for k up to {_MAX_INSERTED}, not {k}")
    rows, group, scratch = rows_of(problem), _group(device, 128), Scratch()
    width, spacing = _columns_per_item(problem, device, _register_count(k) * rows.RANK.bytes // 4, width)
    run_teams = ceil_div(problem.rows[0][0], width * spacing) * spacing
    teams = problem.row_count // problem.rows[0][0] * run_teams
    # Pieces fill the device, and give the rows of a narrow run a whole stretch of memory to read at once.
    step_bytes = abs(problem.along[0][1]) * problem.dtype.itemsize or _STRETCH_BYTES
    wanted = max(device.units * _ITEMS_PER_UNIT // 2 // teams, min(_STRETCH_BYTES // step_bytes, n // (_WALK * k)))
    pieces = max(1, min(wanted, n // (8 * k), 8192 // k**2 if n > 64 else 1))
    partial = scratch.take(rows.RANK, problem.row_count * pieces * k) if pieces > 1 else no_array(rows.RANK)
    arguments = rows, problem.winners, k, run_teams, pieces, partial, _register_count(k), width, spacing, loads
    launch = Launch(insert_down_columns, arguments, ceil_div(teams * pieces, group), group)
    drawback = _drawback_of_columns(problem, device, teams, pieces)
    return Schedule([launch, *_merge_launch(problem, device, rows, partial, pieces)], scratch.bytes, drawback=drawback)


@register(BestIndex, "gpu", team=(4, 8, 32, 256), items_per_unit=(1024, 2048))
def team_per_row(problem: BestIndex, device: Device, team: int = 0, items_per_unit: int = 0) -> Schedule:
    """argmax of any rows. The longer they are, the larger the team; a few long ones are cut into pieces."""
    vectors, group, scratch = vectors_per_row(problem), _group(device), Scratch()
    # A big array streams best with the device full; a smaller one gains from fewer pieces.
    items_per_unit = items_per_unit or (2048 if problem.row_count * vectors > 2**23 else 1024)
    is_crowded = problem.row_count * 32 >= device.units * _ITEMS_PER_UNIT
    longest = {4: 32, 8: 128, 32: 1024} if is_crowded else {4: 32, 32: 128}
    team = min(group, team or next((size for size, most in longest.items() if vectors <= most), group))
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


@register(BestK, "gpu", team=(8, 32, 128, 256))
def registers(problem: BestK, device: Device, team: int = 0) -> Schedule | Refusal:
    """A small k of rows so short that a team can hold one in its registers."""
    vectors, group, k = vectors_per_row(problem), _group(device), problem.k
    rows = rows_of(problem)
    most = max(1, min(8, 64 * 4 * problem.dtype.itemsize // (WIDEST_LOAD * rows.RANK.bytes)))
    is_crowded = problem.row_count * 32 >= device.units * _GROUP
    if not team and k <= 8 and vectors <= (4 * most if is_crowded else 16):
        team = 8
    elif not team:
        each = most if is_crowded else 2
        team = 32 if vectors <= 32 * each else 128 if vectors <= 128 * each else group
    team = min(team, group)
    if vectors > team * most or k > min(team, 32):
        return Refusal(f"it takes rows of up to {team * most * WIDEST_LOAD} bytes, and k up to {min(team, 32)}")
    arguments = rows, problem.winners, k, team, power_of_two_from(ceil_div(vectors, team))
    launch = Launch(top_in_registers, arguments, ceil_div(problem.row_count * team, group), group)
    if team > 32:
        is_slow = k * max(vectors, 2 * team) > (24 if problem.n > 1024 else 16) * team
    else:
        is_slow = k > 8 and problem.row_count <= 8 * device.units and problem.n <= 256
    return Schedule([launch], drawback="k rounds take longer than a sort" if is_slow else "")


def _collector_shape(problem: BestK, device: Device, rows: Rows, group: int) -> tuple[int, int, int]:
    """The group size, the ranks for each work-item, and the room for chunk numbers: at least half as many."""
    waves = problem.row_count / device.units
    # Launched early, smaller groups share the first multiprocessors that fall free, and leave the others idle.
    fills_one = problem.k > 512 or (waves > 1 / 4 and problem.n > 8192)
    usual = 1024 if waves <= 1 and fills_one else 512 if waves <= 2 else 256 if waves <= 4 else 128
    group = _group(device, group or max(usual, power_of_two_from(ceil_div(problem.k, 4))))
    while rows.RANK is uint128 and group > 512:
        group //= 2
    items = items_that_fit(device, group, rows.RANK, 2, 4 if 2 * problem.k <= 4 * group else 8)
    spare = device.local_bytes - sorter_bytes(group, rows.RANK, items)
    return group, items, min(3 * group * items // 4, spare // 4)


def _chunk_levels(problem: BestK, device: Device, vectors: int) -> tuple[float, int, int]:
    """The cost, in elements that one group reads, the number of levels and the chunk shift that make it least."""
    per_vector = WIDEST_LOAD // problem.dtype.itemsize
    options = []
    for levels in (1, 2, 3):
        for shift in range(1, largest_shift(device) + 1):
            fan = per_vector << shift
            top = (vectors >> shift) / fan ** (levels - 1)
            reread = (3 if problem.k <= 128 else 2) * problem.k * levels * fan
            written = problem.row_count * (vectors >> shift) / 100  # All groups share the bandwidth for these.
            options.append((2 * top + reread + written + (levels - 1) * _LEVEL_COST, levels, shift))
    return min(options)


@register(BestK, "gpu", group=(128, 256, 512, 1024), shift_by=(-1, 0, 1))
def chunk_peaks(problem: BestK, device: Device, group: int = 0, shift_by: int = 0) -> Schedule | Refusal:
    """Long rows: a launch for each level of peaks, then a group for each row reads the best chunks again."""
    rows, vectors, k = rows_of(problem, narrow=False), vectors_per_row(problem), problem.k
    group, items, room = _collector_shape(problem, device, rows, group)
    if 2 * k > group * items:
        return Refusal(f"local memory has room for k up to {group * items // 2}, not {k}")
    cost, count, shift = _chunk_levels(problem, device, vectors)
    shift, scratch = min(max(shift + shift_by, 1), largest_shift(device)), Scratch()
    pitch = peak_count(rows, vectors, shift)
    peaks = scratch.take(problem.x.element, count * problem.row_count * pitch)
    launches, below = [], rows
    for level in range(count):
        launch, below = peaks_launch(below, vectors, shift, peaks.advanced(level * rows.count * pitch), pitch, device)
        launches.append(launch)
        vectors = below.n * problem.dtype.itemsize // WIDEST_LOAD
    arguments = rows, problem.winners, k, Levels(peaks, count, pitch, shift), items, room
    launches.append(Launch(top_by_group, arguments, problem.row_count, group))
    drawback = "the rows are too short to repay a second launch" if 4 * problem.n < cost + _LAUNCH_COST else ""
    return Schedule(launches, scratch.bytes, drawback=drawback)


@register(BestK, "gpu", group=(128, 256, 512, 1024))
def group_per_row(problem: BestK, device: Device, group: int = 0) -> Schedule | Refusal:
    """Rows of middling length: one group reads all of a row, in a single launch."""
    rows, k = rows_of(problem, narrow=False), problem.k
    group, items, room = _collector_shape(problem, device, rows, group)
    if 2 * k > group * items:
        return Refusal(f"local memory has room for k up to {group * items // 2}, not {k}")
    arguments = rows, problem.winners, k, Levels(no_array(problem.x.element), 0, 0, 0), items, room
    drawback = "so short a row is sorted whole sooner" if problem.n <= min(1024, 4 * k + 256) else ""
    return Schedule([Launch(top_by_group, arguments, problem.row_count, group)], drawback=drawback)


@register(BestK, "gpu")
def sorted_chunks(problem: BestK, device: Device) -> Schedule | Refusal:
    """A k that local memory has no room for, of far longer rows: sort the chunks' peaks, then the best k chunks."""
    rows, vectors, k, scratch = rows_of(problem, narrow=False), vectors_per_row(problem), problem.k, Scratch()
    per_vector = WIDEST_LOAD // problem.dtype.itemsize
    shift = min(max(round(math.log2(problem.n / k) / 2 - math.log2(per_vector)), 0), largest_shift(device))
    chunk, pitch = per_vector << shift, peak_count(rows, vectors, shift)
    if k * chunk > problem.n or pitch > int32.max:
        return Refusal(f"k chunks of {chunk} elements would hold the whole row")
    launch, peaks = peaks_launch(
        rows, vectors, shift, scratch.take(problem.x.element, rows.count * pitch), pitch, device
    )
    chunks, peaks = scratch.take(int32, rows.count * k), peaks._replace(dims=(rows.count, pitch, k))
    best = Winners(chunks.cast(int8), int32.bytes, peaks.x, False, 1)
    entries = Entries(k * chunk, chunks, chunk.bit_length() - 1, True)
    launches = [
        launch,
        *sort_launches(peaks, whole_rows(peaks), best, pitch, k, device, scratch),
        *sort_launches(rows, entries, problem.winners, k * chunk, k, device, scratch),
    ]
    is_slow = 2 * (pitch + k * chunk) + _LEAST_SAVED // rows.count > problem.n
    return Schedule(launches, scratch.bytes, drawback="it would save too little of the sort" if is_slow else "")


@register(BestK, "gpu")
def merge_sort(problem: BestK, device: Device) -> Schedule | Refusal:
    """Sorts whole rows, keeping the best k of each run."""
    if problem.k > int32.max:
        return Refusal(f"k is limited to {int32.max}")
    rows, scratch = rows_of(problem, narrow=False), Scratch()
    launches = sort_launches(rows, whole_rows(rows), problem.winners, problem.n, problem.k, device, scratch)
    return Schedule(launches, scratch.bytes)
