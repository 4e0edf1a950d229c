"""argmax over rows that are read along their length, and the second stage for rows that were cut into pieces."""

from ...language import Const, Pointer, int32, int64, kernel, like, maximum, select, uint32, unrolled
from ...routines.addressing import Winners
from ...rules.indices import divide
from ..primitives import global_id, last_bit, local_id
from .lines import first_index, inside, line_of, load_vector
from .ranks import Rows, key_type, keys_in, make_rank, peak_in, store_winner
from .teams import team_max

MERGE_LOADS = 4


@kernel
def best_by_team(
    rows: Rows, winners: Winners, vectors: int64, pieces: int64, partial: Pointer, TEAM: Const, LOADS: Const
) -> None:
    """TEAM work-items take a row, or one of its interleaved pieces. One coalesced read, whatever the data.

    Only each vector's peak is compared; the winning vector alone is searched for the index. A work-item has LOADS
    vectors in flight.
    """
    ELEMENT = rows.x.type
    row, piece = global_id() // TEAM, int64(0)
    if pieces > 1:
        row, piece = divide(row, pieces)
    line = line_of(rows, min(row, rows.count - 1))
    best, best_first = key_type(ELEMENT)(key_type(ELEMENT).min), line.n
    best_words = [uint32(0) for _ in unrolled(4)]
    start = like(line.n, piece) * (LOADS * TEAM) + like(line.n, local_id() % TEAM)
    for vector in range(start, like(line.n, vectors), like(line.n, pieces) * (LOADS * TEAM)):
        firsts = [first_index(line, vector + load * TEAM) for load in unrolled(LOADS)]
        loaded = [load_vector(line, first) for first in firsts]
        for load in unrolled(LOADS):
            peak = peak_in(loaded[load], ELEMENT, rows.order)
            wins = (peak > best) | ((peak == best) & ((rows.last_tie != 0) | (best_first == line.n)))
            if wins & (firsts[load] < line.n):
                best, best_first, best_words = peak, firsts[load], loaded[load]
    last_tie = rows.last_tie != 0
    # Any number that grows with the vector will do as its index; this one keeps the rank above zero.
    found = select(
        best_first < line.n, make_rank(best, max(best_first, 0) + like(line.n, last_tie), rows.RANK, last_tie), 0
    )
    winner = team_max(found, TEAM)
    if row < rows.count and found == winner and (found != 0 or local_id() % TEAM == 0):
        keys, matches = keys_in(best_words, ELEMENT, rows.order), uint32(0)
        for item in unrolled(len(keys)):
            matches |= uint32(keys[item] == best) << item
        matches &= inside(line, best_first)
        place = last_bit(select(last_tie, matches, matches & -matches))
        rank = select(found != 0, make_rank(best, best_first + like(line.n, place), rows.RANK, last_tie), 0)
        if pieces == 1:
            store_winner(rows, winners, row, int64(0), rank)
        else:
            partial[row * pieces + piece] = rank


@kernel
def merge_pieces(
    rows: Rows,
    winners: Winners,
    k: int32,
    partial: Pointer,
    count: int32,
    lists: int64,
    merged: Pointer,
    TEAM: Const,
    IS_LAST: Const,
) -> None:
    """TEAM work-items take the best k of a list of `count` ranks that pieces left, one at a time.

    In the last launch a row has one list. Before it, the winners of each of its lists go to `merged`.
    """
    own, member = global_id() // TEAM, local_id() % TEAM
    lists = rows.count if IS_LAST else lists  # The same number, but this spares a load from the far arguments.
    first = min(own, lists - 1) * int64(count)
    previous = rows.RANK(0)
    for slot in range(k):
        best = rows.RANK(0)
        for at in range(member, count, MERGE_LOADS * TEAM):
            for rank in [partial[first + int64(min(at + load * TEAM, count - 1))] for load in unrolled(MERGE_LOADS)]:
                best = maximum(best, select((rank < previous) | (slot == 0), rank, 0))
        previous = team_max(best, TEAM)
        if own < lists and member == 0:
            if IS_LAST:
                store_winner(rows, winners, own, int64(slot), previous)
            else:
                merged[own * int64(k) + int64(slot)] = previous
