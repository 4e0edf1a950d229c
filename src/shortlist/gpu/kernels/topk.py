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
    minimum,
    routine,
    rule,
    select,
    uint32,
    unrolled,
)
from ...routines.addressing import Winners
from ..primitives import advanced, global_id, group_id, group_size, joined, local_array, local_id, start_early
from .collecting import Reader, collect
from .lines import Line, element_at, first_index, inside, line_of, load_vector, per_vector
from .local_sort import make_sorter
from .peaks import Levels
from .ranks import (
    Rows,
    highest,
    index_of,
    key_in,
    key_of,
    keys_in,
    make_rank,
    store_winner,
    with_last_index,
)
from .teams import team_max

_PILE = 4
_PILE_NETWORK = (0, 1), (2, 3), (0, 2), (1, 3), (1, 2)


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
def _piles(ranks: Values) -> Values:
    """Wide ranks are costly to compare, so they are sorted in small piles, of which only the tops compete."""
    if ranks[0].type is uint32:
        return (ranks,)
    piles = [list(ranks[first : first + _PILE]) for first in range(0, len(ranks), _PILE)]
    for pile in piles:
        for upper, lower in _PILE_NETWORK:
            if lower < len(pile):
                pile[upper], pile[lower] = maximum(pile[upper], pile[lower]), minimum(pile[lower], pile[upper])
    return tuple(map(tuple, piles))


@rule
def _without(piles: Values, winner: Value) -> tuple[Values, Value]:
    """The piles once the team's `winner` is taken, and the highest rank left in them, or zero."""
    if winner.type is uint32:
        # Subtraction wraps what is below the winner above all the rest, which saves a comparison for each.
        below = highest(tuple(rank - winner for rank in (*piles[0], uint32(0)))) + winner
        return piles, select(winner != 0, below, 0)
    left = []
    for pile in piles:
        is_taken = pile[0] == winner
        left.append(tuple(select(is_taken, *pair) for pair in zip((*pile[1:], winner.type(0)), pile, strict=True)))
    return tuple(left), highest(tuple(pile[0] for pile in left))


@kernel
def top_in_registers(rows: Rows, winners: Winners, k: int32, TEAM: Const, VECTORS: Const) -> None:
    """TEAM work-items hold a short row in registers, and take its maximum k times."""
    row, member = global_id() // TEAM, local_id() % TEAM
    line = line_of(rows, min(row, rows.count - 1))
    firsts = [first_index(line, member + load * TEAM) for load in unrolled(VECTORS)]
    loaded = [load_vector(line, first) for first in firsts]
    ranks = joined([_ranks_of_vector(line, firsts[load], loaded[load], rows.RANK) for load in unrolled(VECTORS)])
    piles, best, mine = _piles(ranks), highest(ranks), rows.RANK(0)
    for slot in range(k):
        winner = team_max(best, TEAM)
        mine = select(slot == member, winner, mine)
        piles, best = _without(piles, winner)
    if row < rows.count and member < k:
        store_winner(rows, winners, row, int64(member), mine)


class _Chosen(NamedTuple):
    """The vectors of a line that lie in the listed chunks, of 2^shift each."""

    line: Line
    chunks: Pointer
    shift: int32
    RANK: Const


@rule
def _width(source: _Chosen) -> int:
    return per_vector(source.line)


@rule
def _first_at(source: _Chosen, step: Value) -> Value:
    shift = like(step, source.shift)
    return first_index(source.line, like(step, source.chunks[step >> shift]) << shift | step & (1 << shift) - 1)


@routine
def _fetch(source: _Chosen, step: Value) -> tuple[Value, Value]:
    first = _first_at(source, step)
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
    ties_lose, hits = first > like(first, min(index_of(bound), int64(line.n))), uint32(0)
    lowest = select(ties_lose, bar + 1, bar)
    for item in unrolled(len(keys)):
        hits |= select(keys[item] >= lowest, uint32(1 << item), 0)
    return select(lowest < bar, 0, hits & inside(line, first))


@routine
def _rank_at(source: _Chosen, step: Value, item: int32) -> Value:
    index = _first_at(source, step) + like(step, item)
    return make_rank(key_of(element_at(source.line, index), source.line.order), index, source.RANK)


_READER = Reader(_width, _fetch, _blank, _ranks_in, _hits_in, _rank_at)


@rule
def _level_or_row(row_line: Line, levels: Levels, level: int32) -> tuple[Value, Values]:
    """The length of a level and the walk along it; the row's own for level -1."""
    PER_VECTOR = per_vector(row_line)
    fan_shift = levels.shift + PER_VECTOR.bit_length() - 1
    length = like(row_line.n, ((levels.pitch - 1 >> maximum(level, 0) * fan_shift) | PER_VECTOR - 1) + 1)
    walk = (int64(length), 1, *(1,) * (len(row_line.along) - 2))
    along = tuple(select(level < 0, *pair) for pair in zip(row_line.along, walk, strict=True))
    return select(level < 0, row_line.n, length), along


@kernel
def top_by_group(rows: Rows, winners: Winners, k: int32, levels: Levels, ITEMS: Const, LIST: Const) -> None:
    """One group for each row. The best k elements lie in the best k chunks, so only those are read again.

    It goes down the levels of peaks, each time keeping about k chunks and the lowest peak among them as a floor.
    It has room for the numbers of LIST chunks.
    """
    start_early()
    GROUP, row = group_size(), group_id()
    sorter, chunks, row_line = make_sorter(rows.RANK, ITEMS), local_array(int32, LIST), line_of(rows, row)
    floor, listed, level = rows.RANK(0), int32(0), levels.count - 1
    if local_id() == 0:
        chunks[0] = 0
    while level >= -1:
        x, head = row_line.x, row_line.head
        if level >= 0:
            x, head = advanced(levels.peaks, (int64(level) * rows.count + row) * int64(levels.pitch)), like(head, 0)
        n, along = _level_or_row(row_line, levels, level)
        line = Line(x, along, n, head, rows.order, rows.CONTIGUOUS, rows.WHOLE)
        is_top = level == levels.count - 1  # It is read whole, as one vast chunk.
        source = _Chosen(line, chunks, select(is_top, n.type.bits - 2, levels.shift), rows.RANK)
        steps = select(is_top, (n + head - 1) // per_vector(line) + 1, like(n, listed) << like(n, levels.shift))
        surveys = is_top & (n > like(n, min(2 * k + 64, ITEMS * GROUP)))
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
