"""Top-k over rows that are read along their length."""

from typing import NamedTuple

from ...language import (
    Const,
    Pointer,
    Value,
    Values,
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
from ..primitives import advanced, barrier, global_id, group_id, group_size, joined, local_array, local_id
from .collecting import Reader, collect
from .lines import Line, element_at, first_index, inside, line_of, load_vector, per_vector
from .local_sort import make_sorter
from .ranks import (
    Rows,
    element_for,
    highest,
    index_of,
    key_in,
    key_of,
    key_type,
    keys_in,
    make_rank,
    peak_in,
    store_winner,
    with_last_index,
)
from .teams import team_max

PEAK_LOADS = 4


@routine
def _ranks_of_vector(line: Line, first: Value, words: Values, RANK: Value) -> Values:
    keys, places = keys_in(words, line.x.type, line.order), inside(line, first)
    ranks = [make_rank(keys[item], first + item, RANK) for item in unrolled(len(keys))]
    if line.WHOLE:
        ranks = [select(first < line.n, rank, 0) for rank in ranks]
    elif places != (1 << len(keys)) - 1:
        ranks = [select(places & 1 << item != 0, ranks[item], 0) for item in unrolled(len(keys))]
    return ranks


@rule
def _best_below(ranks: Values, ceiling: Value) -> Value:
    """The highest rank below `ceiling`, or zero."""
    if ceiling.type is uint32:
        # Subtraction wraps what is below the ceiling above all the rest, which saves a comparison for each.
        return select(ceiling != 0, highest(tuple(rank - ceiling for rank in (*ranks, uint32(0)))) + ceiling, 0)
    return highest(tuple(select(rank < ceiling, rank, 0) for rank in ranks))


@kernel
def top_in_registers(rows: Rows, winners: Winners, k: int32, TEAM: Const, VECTORS: Const) -> None:
    """TEAM work-items hold a short row in registers, and take its maximum k times."""
    row, member = global_id() // TEAM, local_id() % TEAM
    line = line_of(rows, min(row, rows.count - 1))
    firsts = [first_index(line, member + load * TEAM) for load in unrolled(VECTORS)]
    loaded = [load_vector(line, first) for first in firsts]
    ranks = joined([_ranks_of_vector(line, firsts[load], loaded[load], rows.RANK) for load in unrolled(VECTORS)])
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
    """The best element of each chunk of 2^shift vectors. This is the only pass over all of a long row."""
    GROUP, lane, KEY = group_size(), local_id(), key_type(rows.x.type)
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
            peaks[row * pitch + part * int64(here) + int64(chunk)] = element_for(peak, rows.x.type, rows.order)


class Levels(NamedTuple):
    """Chunk peaks. Level 0 has those of the row, and each further level those of the one below.

    They are elements, padded to whole vectors with the lowest, so that one piece of code reads the levels and the row.
    """

    peaks: Pointer
    count: int32
    chunks: int32  # At level 0.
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


@rule
def _level_or_row(row_line: Line, levels: Levels, level: int32) -> tuple[Value, Values]:
    """The length of a level and the walk along it; the row's own for level -1."""
    PER_VECTOR = per_vector(row_line)
    fan_shift = levels.shift + PER_VECTOR.bit_length() - 1
    length = like(row_line.n, ((levels.chunks - 1 >> maximum(level, 0) * fan_shift) | PER_VECTOR - 1) + 1)
    walk = (int64(length), 1, *(1,) * (len(row_line.along) - 2))
    along = tuple(select(level < 0, *pair) for pair in zip(row_line.along, walk, strict=True))
    return select(level < 0, row_line.n, length), along


@kernel
def top_by_group(rows: Rows, winners: Winners, k: int32, levels: Levels, ITEMS: Const) -> None:
    """One group for each row. The best k elements lie in the best k chunks, so only those are read again.

    It goes down the levels of peaks, each time keeping about k chunks and the lowest peak among them as a floor.
    """
    GROUP, row = group_size(), group_id()
    LIST = ITEMS * GROUP // 2
    sorter, chunks, row_line = make_sorter(rows.RANK, ITEMS), local_array(int32, LIST), line_of(rows, row)
    floor, listed, level = rows.RANK(0), int32(0), levels.count - 1
    while level >= -1:
        x, head = row_line.x, row_line.head
        if level >= 0:
            x, head = advanced(levels.peaks, (int64(level) * rows.count + row) * levels.pitch), like(head, 0)
        n, along = _level_or_row(row_line, levels, level)
        line = Line(x, along, n, head, rows.order, rows.CONTIGUOUS, rows.WHOLE)
        source = _Chosen(line, chunks, level < levels.count - 1, levels.shift, rows.RANK)
        steps = select(
            source.is_listed, like(n, listed) << like(n, levels.shift), (n + head - 1) // per_vector(line) + 1
        )
        surveys = ~source.is_listed & (n > like(n, min(2 * k + 64, ITEMS * GROUP)))
        unsorted = select(level < 0, 0, min(LIST, k + k // 2 + 16))
        listed, floor = collect(sorter, _READER, source, steps, k, floor, surveys, unsorted, k)
        if listed > unsorted:
            listed, floor = k, sorter.ranks[k - 1]
        floor = with_last_index(floor)
        for at in range(local_id(), select(level < 0, 0, listed), GROUP):
            chunks[at] = int32(index_of(sorter.ranks[at]))
        level -= 1
    for slot in range(local_id(), k, GROUP):
        store_winner(rows, winners, row, int64(slot), sorter.ranks[slot])
