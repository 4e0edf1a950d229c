"""Top-k over rows that are read along their length."""

from typing import NamedTuple

from ...language import (
    Const,
    Pointer,
    Value,
    boolean,
    int32,
    int64,
    kernel,
    maximum,
    routine,
    rule,
    select,
    uint32,
    unrolled,
)
from ...routines.addressing import Winners
from ...rules.indices import divide
from ...rules.order import KEYS_AS_THEY_ARE
from ..primitives import advanced, barrier, global_id, group_id, group_size, local_array, local_id
from .collecting import collect, make_collector
from .lines import Line, first_index, inside, line_of, load_vector, per_vector
from .ranks import Rows, highest, index_of, keys_in, make_rank, peak_in, store_winner, with_last_index
from .teams import team_max

PEAK_LOADS = 4


@rule
def _ranks_of_vector(line: Line, first: int64, words: tuple[Value, ...], RANK: Value) -> tuple[Value, ...]:
    start, stop = inside(line, first)
    keys = keys_in(words, line.x.type, line.order)
    return tuple(
        select((item >= start) & (item < stop), make_rank(key, first + item, RANK), 0) for item, key in enumerate(keys)
    )


@rule
def _best_below(ranks: tuple[Value, ...], ceiling: Value) -> Value:
    if ceiling.type is uint32:
        # Subtraction wraps what is below the ceiling above all the rest, which saves a comparison for each.
        return select(ceiling != 0, highest(tuple(rank - ceiling for rank in ranks + (uint32(0),))) + ceiling, 0)
    return highest(tuple(select(rank < ceiling, rank, 0) for rank in ranks))


@rule
def _joined(vectors: tuple[tuple[Value, ...], ...]) -> tuple[Value, ...]:
    return sum(vectors, ())


@kernel
def top_in_registers(rows: Rows, winners: Winners, k: int32, TEAM: Const, VECTORS: Const) -> None:
    """TEAM work-items hold a short row in registers, and take its maximum k times."""
    row, member = global_id() // TEAM, local_id() % TEAM
    line = line_of(rows, min(row, rows.count - 1))
    firsts = [first_index(line, int64(member + load * TEAM)) for load in unrolled(VECTORS)]
    loaded = [load_vector(line, first) for first in firsts]
    ranks = _joined([_ranks_of_vector(line, firsts[load], loaded[load], rows.RANK) for load in unrolled(VECTORS)])
    best, mine = highest(ranks), rows.RANK(0)
    for slot in range(k):
        winner = team_max(best, TEAM)
        mine = select(slot == member, winner, mine)
        best = _best_below(ranks, winner)
    if row < rows.count and member < k:
        store_winner(rows, winners, row, int64(member), mine)


@kernel
def store_chunk_peaks(
    rows: Rows, groups_per_row: int64, shift: int32, chunks: int64, peaks: Pointer, pitch: int64
) -> None:
    """The best key of each chunk of 2^shift vectors. This is the only pass over all of a long row."""
    GROUP, lane = group_size(), local_id()
    KEY = peaks.type
    staged = local_array(KEY, PEAK_LOADS * GROUP)
    row, part = divide(group_id(), groups_per_row)
    line = line_of(rows, row)
    firsts = [first_index(line, (part * PEAK_LOADS + load) * GROUP + int64(lane)) for load in unrolled(PEAK_LOADS)]
    loaded = [load_vector(line, first) for first in firsts]
    for load in unrolled(PEAK_LOADS):
        staged[lane + load * GROUP] = select(
            firsts[load] < rows.n, peak_in(loaded[load], rows.x.type, rows.order), KEY.min
        )
    barrier()
    here, last = PEAK_LOADS * GROUP >> shift, (1 << shift) - 1
    for chunk in range(lane, here, GROUP):
        peak = KEY(KEY.min)
        for step in range(chunk, chunk + last + 1):  # Neighbours start at different places, in different banks.
            peak = maximum(peak, staged[(chunk << shift) + (step & last)])
        if part * int64(here) + int64(chunk) < chunks:
            peaks[row * pitch + part * int64(here) + int64(chunk)] = peak


class Levels(NamedTuple):
    """Chunk peaks. Level 0 has those of the row, and each further level those of the one below."""

    peaks: Pointer
    count: int32
    chunks: int64  # At level 0.
    pitch: int64  # From row to row; the levels are whole batches apart.
    shift: int32  # A chunk is 2^shift vectors of the level below, at every level.


class _Chosen(NamedTuple):
    """The vectors of a line that lie in the listed chunks, or all of them."""

    line: Line
    chunks: Pointer
    is_listed: Value
    shift: int32
    RANK: Const


@routine
def _fetch(source: _Chosen, step: int64) -> tuple[int64, Value]:
    vector, shift = step, int64(source.shift)
    if source.is_listed:
        vector = int64(source.chunks[step >> shift]) << shift | step & (1 << shift) - 1
    first = first_index(source.line, vector)
    return first, load_vector(source.line, first)


@rule
def _ranks_in(source: _Chosen, fetched: tuple[int64, Value]) -> tuple[Value, ...]:
    return _ranks_of_vector(source.line, *fetched, source.RANK)


@routine
def _collect_from(collector: Value, source: _Chosen, listed: int32, k: int32, floor: Value, unsorted: int32) -> Value:
    line = source.line
    steps = select(
        source.is_listed, int64(listed) << int64(source.shift), (line.n + line.head - 1) // per_vector(line) + 1
    )
    surveys = ~source.is_listed & (line.n > int64(min(2 * k + group_size() // 2, collector.ITEMS * group_size())))
    return collect(collector, _fetch, _ranks_in, source, steps, k, floor, surveys, unsorted)


@kernel
def top_by_group(rows: Rows, winners: Winners, k: int32, levels: Levels, ITEMS: Const, HAS_LEVELS: Const) -> None:
    """One group for each row. The best k elements lie in the best k chunks, so only those are read again.

    It goes down the levels of peaks, each time keeping about k chunks and the lowest peak among them as a floor.
    """
    GROUP, row = group_size(), group_id()
    LIST = ITEMS * GROUP // 2
    collector = make_collector(rows.RANK, ITEMS)
    chunks = local_array(int32, LIST if HAS_LEVELS else 1)
    floor, listed = rows.RANK(0), int32(0)
    if HAS_LEVELS:
        for climbed in range(levels.count):
            level = int64(levels.count - 1 - climbed)
            peaks = advanced(levels.peaks, (level * rows.count + row) * levels.pitch)
            fan_shift = int64(levels.shift) + (1 if peaks.type.bytes == 8 else 2)
            line = Line(peaks, (), (levels.chunks - 1 >> level * fan_shift) + 1, int64(0), KEYS_AS_THEY_ARE, True)
            unsorted = min(LIST, k + k // 2 + 16)
            listed, floor = _collect_from(
                collector, _Chosen(line, chunks, climbed > 0, levels.shift, rows.RANK), listed, k, floor, unsorted
            )
            if listed > unsorted:
                listed, floor = k, collector.ranks[k - 1]
            floor = with_last_index(floor)
            for at in range(local_id(), listed, GROUP):
                chunks[at] = int32(index_of(collector.ranks[at]))
    source = _Chosen(line_of(rows, row), chunks, boolean(HAS_LEVELS), levels.shift, rows.RANK)
    _collect_from(collector, source, listed, k, floor, int32(0))
    for slot in range(local_id(), k, GROUP):
        store_winner(rows, winners, row, int64(slot), collector.ranks[slot])
