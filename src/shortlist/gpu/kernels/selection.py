"""The kernels for argmax and top-k, and the launch shapes of each. `estimates` decides between them."""

import itertools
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
from .counting import ITEMS, top_by_counting
from .estimates import cost_of
from .insertion import insert_down_columns, insert_from_tile
from .lines import vectors_per_row
from .local_sort import items_that_fit, sorter_bytes
from .peaks import Levels, largest_shift, peak_count, peaks_launch
from .ranks import Rows, rank_type, rows_of
from .sorting import Entries, sort_launches, whole_rows
from .topk import top_by_group, top_in_registers

_GROUP = 256
_ITEMS_PER_UNIT = 1024  # Work-items that keep a multiprocessor's memory pipeline full.
_MAX_INSERTED = 16
_CACHED_ROW_BYTES = 64  # A work-item that walks a row this short alone finds most of it in the cache.
_STRETCH_BYTES = 128
_WALK = 64  # A piece of so many elements for each winner repays its merging.
_MOST_MERGED = 8192  # Ranks that one team may read, over all its rounds.
_TILE_BYTES = 16 << 10
_LEVEL_COST = 40_000  # A further level of peaks costs a group as much as reading this many elements.


def _group(device: Device, wanted: int = _GROUP) -> int:
    return min(wanted, device.max_group_size)


def _costed(launches: list[Launch], device: Device, scratch: Scratch | None = None) -> Schedule:
    return Schedule(launches, scratch.bytes if scratch else 0, cost=cost_of(launches, device))


def _register_count(k: int) -> int:
    return k if k <= 4 else round_up(k, 2 if k <= 8 else 4)


def _lists_for(pieces: int, k: int) -> int:
    """Into how many lists a first merge cuts a row's pieces, which must be a multiple of it."""
    return math.isqrt(pieces) if pieces * k**2 > _MOST_MERGED and pieces > 64 else 1


def _merging(
    problem: Selection, device: Device, rows: Rows, pieces: int, lists: int, scratch: Scratch
) -> tuple[Ref, list[Launch]]:
    """Where a row's pieces leave their ranks, and the launches that merge those: into `lists`, and then into one."""
    k, group, launches = problem.k, _group(device), []
    counts = sorted({pieces, lists, 1}, reverse=True)
    places = [scratch.take(rows.RANK, rows.count * count * k) for count in counts[:-1]] + [no_array(rows.RANK)]
    for (before, source), (after, target) in itertools.pairwise(zip(counts, places, strict=True)):
        length = before // after * k
        team = 4 if length <= 32 else 32 if length <= 512 else group
        arguments = rows, problem.winners, k, source, length, rows.count * after, target, team, after == 1
        launches.append(Launch(merge_pieces, arguments, ceil_div(rows.count * after * team, group), group))
    return places[0], launches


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
    return _costed([launch], device)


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


def _pieces(problem: Selection, device: Device, teams: int, load_bytes: int) -> int:
    """Pieces fill the device, and give the rows of a narrow run a whole stretch of memory to read at once."""
    n, k = problem.n, problem.k
    step_bytes = abs(problem.along[0][1]) * problem.dtype.itemsize or _STRETCH_BYTES
    pieces = max(device.units * _ITEMS_PER_UNIT // 2 // teams, min(_STRETCH_BYTES // step_bytes, n // (_WALK * k)))
    # Narrow loads need more work-items to keep as many bytes in flight, which pays while their walks stay long.
    for items in (_ITEMS_PER_UNIT, 2 * _ITEMS_PER_UNIT):
        more = device.units * items // teams
        if items * load_bytes <= 8 * _ITEMS_PER_UNIT and n >= _WALK / 2 * math.sqrt(k) * more:
            pieces = max(pieces, more)
    return max(1, min(pieces, n // (8 * k))) if n > _WALK else 1


@register(BestIndex, "gpu", loads=(4, 8), width=(2, 8))
@register(BestK, "gpu", loads=(4, 8), width=(2, 8))
def columns(problem: Selection, device: Device, loads: int = 0, width: int = 0) -> Schedule | Refusal:
    """Neighbouring work-items take neighbouring rows. Too few rows are cut into pieces, and merged afterwards."""
    n, k, itemsize = problem.n, problem.k, problem.dtype.itemsize
    if k > _MAX_INSERTED:
        return Refusal(f"insertion is for k up to {_MAX_INSERTED}, not {k}")
    rows, group, scratch = rows_of(problem), _group(device, 128), Scratch()
    loads = loads or (4 if n <= 4 else 8)
    width = width or (2 if k > 1 and itemsize > 1 else 8)  # Two indices fill a vector, so stores stay coalesced.
    width, spacing = _columns_per_item(problem, device, _register_count(k) * rows.RANK.bytes // 4, width)
    run_teams = ceil_div(problem.rows[0][0], width * spacing) * spacing
    teams = problem.row_count // problem.rows[0][0] * run_teams
    pieces = _pieces(problem, device, teams, width * itemsize)
    lists = _lists_for(pieces, k)
    pieces -= pieces % lists
    partial, merges = _merging(problem, device, rows, pieces, lists, scratch)
    turns = ceil_div(n, pieces)
    constants = _register_count(k), width, spacing, loads, rank_type(itemsize, turns + loads)
    arguments = rows, problem.winners, k, run_teams, pieces, turns, partial, *constants
    launch = Launch(insert_down_columns, arguments, ceil_div(teams * pieces, group), group)
    schedule = _costed([launch, *merges], device, scratch)
    if not problem.rows_interleave and n * abs(problem.along[0][1]) * itemsize > _CACHED_ROW_BYTES:
        return schedule._replace(drawback="its loads would be scattered")
    return schedule


@register(BestIndex, "gpu", team=(4, 8, 32, 256), items_per_unit=(1024, 2048))
def team_per_row(problem: BestIndex, device: Device, team: int = 0, items_per_unit: int = 0) -> Schedule:
    """argmax of any rows. The longer they are, the larger the team; a few long ones are cut into pieces."""
    vectors, group, scratch = vectors_per_row(problem), _group(device), Scratch()
    # A big array streams best with the device full; a smaller one gains from fewer pieces.
    items_per_unit = items_per_unit or (2048 if problem.row_count * vectors > 2**23 else 1024)
    is_crowded = problem.row_count * 32 >= device.units * _ITEMS_PER_UNIT
    longest = {4: 32, 8: 128, 32: 1024} if is_crowded else {4: 32, 32: 128}
    if not problem.rows_are_contiguous and problem.row_count <= device.units:
        longest = {4: 4}  # Scattered loads are slow, so each of a few rows gets a multiprocessor of its own.
    team = min(group, team or next((size for size, most in longest.items() if vectors <= most), group))
    # A job too small to fill the device is done soonest with the least work for each work-item.
    loads = 1 if problem.row_count * vectors <= 2 * device.units * _GROUP and not team < vectors <= 16 * team else 4
    batches = ceil_div(vectors, loads * team)
    pieces = max(1, min(device.units * items_per_unit // (problem.row_count * team), batches)) if batches > 4 else 1
    pieces = ceil_div(batches, ceil_div(batches, pieces))
    rows = rows_of(problem, narrow=False)
    partial, merges = _merging(problem, device, rows, pieces, 1, scratch)
    groups = ceil_div(problem.row_count * pieces * team, group)
    launch = Launch(best_by_team, (rows, problem.winners, vectors, pieces, partial, team, loads), groups, group)
    return _costed([launch, *merges], device, scratch)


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
    return _costed([launch], device)


@register(BestK, "gpu")
def counting(problem: BestK, device: Device) -> Schedule | Refusal:
    """Short rows and any k, by comparing all pairs."""
    group, team = _group(device, 128), ceil_div(problem.n, ITEMS)
    if team > group:
        return Refusal(f"it takes rows of up to {group * ITEMS} elements")
    arguments = rows_of(problem), problem.winners, problem.k, team, group // team, problem.rows_interleave
    return _costed([Launch(top_by_counting, arguments, ceil_div(problem.row_count, group // team), group)], device)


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


def _chunk_levels(problem: BestK, device: Device, vectors: int) -> tuple[int, int]:
    """The number of levels and the chunk shift that cost least, counted in elements that one group reads."""
    per_vector, waves = WIDEST_LOAD // problem.dtype.itemsize, max(1, problem.row_count / (2 * device.units))
    options = []
    for levels in (1, 2, 3):
        for shift in range(1, largest_shift(device) + 1):
            fan = per_vector << shift
            top = (vectors >> shift) / fan ** (levels - 1)
            reread = (3 if problem.k <= 128 else 2) * problem.k * levels * fan
            written = problem.row_count * (vectors >> shift) / 100  # All groups share the bandwidth for these.
            options.append((2 * top + reread + written / waves + (levels - 1) * _LEVEL_COST, levels, shift))
    return min(options)[1:]


@register(BestK, "gpu", group=(128, 256, 512, 1024), shift_by=(-1, 0, 1))
def chunk_peaks(problem: BestK, device: Device, group: int = 0, shift_by: int = 0) -> Schedule | Refusal:
    """Long rows: a launch for each level of peaks, then a group for each row reads the best chunks again."""
    rows, vectors, k = rows_of(problem, narrow=False), vectors_per_row(problem), problem.k
    group, items, room = _collector_shape(problem, device, rows, group)
    if 2 * k > group * items:
        return Refusal(f"local memory has room for k up to {group * items // 2}, not {k}")
    count, shift = _chunk_levels(problem, device, vectors)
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
    return _costed(launches, device, scratch)


@register(BestK, "gpu", group=(128, 256, 512, 1024))
def group_per_row(problem: BestK, device: Device, group: int = 0) -> Schedule | Refusal:
    """Rows of middling length: one group reads all of a row, in a single launch."""
    rows, k = rows_of(problem, narrow=False), problem.k
    group, items, room = _collector_shape(problem, device, rows, group)
    if 2 * k > group * items:
        return Refusal(f"local memory has room for k up to {group * items // 2}, not {k}")
    arguments = rows, problem.winners, k, Levels(no_array(problem.x.element), 0, 0, 0), items, room
    return _costed([Launch(top_by_group, arguments, problem.row_count, group)], device)


@register(BestK, "gpu")
def sorted_chunks(problem: BestK, device: Device) -> Schedule | Refusal:
    """For rows far longer than k: sort the chunks' peaks, then the best k chunks."""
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
    return _costed(launches, device, scratch)


@register(BestK, "gpu")
def merge_sort(problem: BestK, device: Device) -> Schedule | Refusal:
    """Sorts whole rows, keeping the best k of each run."""
    if problem.k > int32.max:
        return Refusal(f"k is limited to {int32.max}")
    rows, scratch = rows_of(problem, narrow=False), Scratch()
    launches = sort_launches(rows, whole_rows(rows), problem.winners, problem.n, problem.k, device, scratch)
    return _costed(launches, device, scratch)
