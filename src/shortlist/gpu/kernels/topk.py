"""Top-k over rows that are read along their length."""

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
    like,
    maximum,
    routine,
    rule,
    select,
    uint32,
    unrolled,
)
from ...routines.addressing import Winners
from ...rules.order import KEYS_AS_THEY_ARE
from ..primitives import advanced, barrier, global_id, group_id, group_size, local_array, local_id
from .collecting import Reader, collect
from .lines import Line, element_at, first_index, inside, line_of, load_vector, per_vector
from .local_sort import Sorter, make_sorter
from .ranks import Rows, highest, index_of, key_in, key_of, keys_in, make_rank, peak_in, store_winner, with_last_index
from .teams import team_max

PEAK_LOADS = 4


@routine
def _ranks_of_vector(line: Line, first: Value, words: Values, RANK: Value) -> Values:
    keys, places = keys_in(words, line.x.type, line.order), inside(line, first)
    ranks = [make_rank(keys[item], first + item, RANK) for item in unrolled(len(keys))]
    if places != (1 << len(keys)) - 1:
        ranks = [select(places & 1 << item != 0, ranks[item], 0) for item in unrolled(len(keys))]
    return ranks


@rule
def _best_below(ranks: Values, ceiling: Value) -> Value:
    """The highest rank below `ceiling`, or zero."""
    if ceiling.type is uint32:
        # Subtraction wraps what is below the ceiling above all the rest, which saves a comparison for each.
        return select(ceiling != 0, highest(tuple(rank - ceiling for rank in (*ranks, uint32(0)))) + ceiling, 0)
    return highest(tuple(select(rank < ceiling, rank, 0) for rank in ranks))


@rule
def _joined(vectors: Values) -> Values:
    return sum(vectors, ())


@kernel
def top_in_registers(rows: Rows, winners: Winners, k: int32, TEAM: Const, VECTORS: Const) -> None:
    """TEAM work-items hold a short row in registers, and take its maximum k times."""
    row, member = global_id() // TEAM, local_id() % TEAM
    line = line_of(rows, min(row, rows.count - 1))
    firsts = [first_index(line, member + load * TEAM) for load in unrolled(VECTORS)]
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
    row = int64(uint32(group_id()) // uint32(groups_per_row))
    part = group_id() - row * groups_per_row
    line = line_of(rows, row)
    firsts = [
        first_index(line, like(line.n, part) * (PEAK_LOADS * GROUP) + like(line.n, lane + load * GROUP))
        for load in unrolled(PEAK_LOADS)
    ]
    loaded = [load_vector(line, first) for first in firsts]
    for load in unrolled(PEAK_LOADS):
        staged[lane + load * GROUP] = select(
            firsts[load] < line.n, peak_in(loaded[load], rows.x.type, rows.order), KEY.min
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
def _fetch(source: _Chosen, step: Value) -> tuple[Value, Value]:
    vector, shift = step, like(step, source.shift)
    if source.is_listed:
        vector = like(step, source.chunks[step >> shift]) << shift | step & (1 << shift) - 1
    first = first_index(source.line, vector)
    return first, load_vector(source.line, first)


@rule
def _blank(source: _Chosen) -> tuple[Value, Value]:
    return like(source.line.n, 0), (uint32(0),) * 4


@routine
def _ranks_in(source: _Chosen, fetched: tuple[Value, Value]) -> Values:
    return _ranks_of_vector(source.line, fetched[0], fetched[1], source.RANK)


@routine
def _hits_in(source: _Chosen, fetched: tuple[Value, Value], bound: Value) -> uint32:
    line, (first, words) = source.line, fetched
    keys, bar = keys_in(words, line.x.type, line.order), key_in(bound, line.x.type)
    ties_lose, hits = int64(first) > index_of(bound), uint32(0)
    lowest = select(ties_lose, bar + 1, bar)
    for item in unrolled(len(keys)):
        hits |= select(keys[item] >= lowest, uint32(1 << item), 0)
    return select(lowest < bar, 0, hits & inside(line, first))


@routine
def _rank_at(source: _Chosen, index: Value) -> Value:
    return make_rank(key_of(element_at(source.line, index), source.line.order), index, source.RANK)


_READER = Reader(_fetch, _blank, _ranks_in, _hits_in, _rank_at)


@routine
def _collect_from(sorter: Sorter, source: _Chosen, listed: int32, k: int32, floor: Value, unsorted: int32) -> Value:
    line = source.line
    steps = (line.n + line.head - 1) // per_vector(line) + 1
    steps = select(source.is_listed, like(steps, listed) << like(steps, source.shift), steps)
    surveys = ~source.is_listed & (line.n > like(steps, min(2 * k + 64, sorter.ITEMS * group_size())))
    return collect(sorter, _READER, source, steps, k, floor, surveys, unsorted, k)


@kernel
def top_by_group(rows: Rows, winners: Winners, k: int32, levels: Levels, ITEMS: Const, HAS_LEVELS: Const) -> None:
    """One group for each row. The best k elements lie in the best k chunks, so only those are read again.

    It goes down the levels of peaks, each time keeping about k chunks and the lowest peak among them as a floor.
    """
    GROUP, row = group_size(), group_id()
    LIST = ITEMS * GROUP // 2
    sorter = make_sorter(rows.RANK, ITEMS)
    chunks = local_array(int32, LIST if HAS_LEVELS else 1)
    floor, listed = rows.RANK(0), int32(0)
    if HAS_LEVELS:
        for climbed in range(levels.count):
            level = int64(levels.count - 1 - climbed)
            peaks = advanced(levels.peaks, (level * rows.count + row) * levels.pitch)
            fan_shift = int64(levels.shift) + (1 if peaks.type.bytes == 8 else 2)
            line = Line(
                peaks, (), int32((levels.chunks - 1 >> level * fan_shift) + 1), int32(0), KEYS_AS_THEY_ARE, True
            )
            unsorted = min(LIST, k + k // 2 + 16)
            listed, floor = _collect_from(
                sorter, _Chosen(line, chunks, climbed > 0, levels.shift, rows.RANK), listed, k, floor, unsorted
            )
            if listed > unsorted:
                listed, floor = k, sorter.ranks[k - 1]
            floor = with_last_index(floor)
            for at in range(local_id(), listed, GROUP):
                chunks[at] = int32(index_of(sorter.ranks[at]))
    source = _Chosen(line_of(rows, row), chunks, boolean(HAS_LEVELS), levels.shift, rows.RANK)
    _collect_from(sorter, source, listed, k, floor, int32(0))
    for slot in range(local_id(), k, GROUP):
        store_winner(rows, winners, row, int64(slot), sorter.ranks[slot])
