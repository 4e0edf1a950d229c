"""A work-item for each row, with its best K in registers: for axes that are not innermost, and for tiny rows."""

from ...language import (
    Const,
    Pointer,
    Value,
    Values,
    int32,
    int64,
    integer_type,
    kernel,
    like,
    maximum,
    minimum,
    routine,
    rule,
    select,
    uint32,
    uint128,
    unrolled,
)
from ...routines.addressing import Winners, locate, pointer_as, store_index
from ...rules.indices import divide
from ..primitives import (
    advanced,
    global_id,
    group_id,
    group_size,
    local_id,
    packed,
    words_of,
)
from .lines import copy_to_local
from .ranks import Rows, index_of, key_in, key_of, keys_in, make_rank, position_type, store_winner, winner_of


@routine
def _insert(best: Values, rank: Value) -> None:
    """`best` stays in falling order, and its lowest drops out."""
    for slot in unrolled(len(best)):
        best[slot], rank = maximum(best[slot], rank), minimum(best[slot], rank)


@routine
def _drop_first(best: Values) -> None:
    for slot in unrolled(len(best) - 1):
        best[slot] = best[slot + 1]


@rule
def _is_one_load(COLUMNS: int, SPACING: int) -> bool:
    """Whether a work-item's rows are neighbours that come packed in one aligned word."""
    return SPACING == 1 and COLUMNS > 1


@rule
def _load_columns(source: Pointer, COLUMNS: int, SPACING: int) -> Values:
    if _is_one_load(COLUMNS, SPACING):
        return words_of(pointer_as(source, integer_type(COLUMNS * source.type.bytes, signed=False))[0])
    return tuple(source[column * SPACING] for column in range(COLUMNS))


@rule
def _no_columns(source: Pointer, COLUMNS: int, SPACING: int) -> Values:
    if _is_one_load(COLUMNS, SPACING):
        return (uint32(0),) * (COLUMNS * source.type.bytes // 4)
    return (like(source, 0),) * COLUMNS


@rule
def _column_keys(rows: Rows, loaded: Values, COLUMNS: int, SPACING: int) -> Values:
    if _is_one_load(COLUMNS, SPACING):
        return keys_in(loaded, rows.x.type, rows.order)
    return tuple(key_of(element, rows.order) for element in loaded)


@rule
def _in_whole_row(rows: Rows, rank: Value, piece: int64, pieces: int64) -> Value:
    """A piece's rank with its turn made a position in the row. It cannot be zero: a piece has k elements or more."""
    last_tie = rows.last_tie != 0
    return make_rank(key_in(rank, rows.x.type), piece + index_of(rank, last_tie) * pieces, rows.RANK, last_tie)


@routine
def _first_row(rows: Rows, team: int64, COLUMNS: int, SPACING: int) -> int64:
    if SPACING == 1:
        return team * COLUMNS
    # A run's last stretch moves back to fit. It repeats some of its neighbour's work, with the same results.
    STRETCH, columns = COLUMNS * SPACING, rows.dims[0]
    run, stretch = divide(team // SPACING, (columns + STRETCH - 1) // STRETCH)
    return run * columns + min(stretch * STRETCH, columns - STRETCH) + team % SPACING


@routine
def _store_columns(rows: Rows, winners: Winners, base: int64, at: int64, ranks: Values, SPACING: int) -> None:
    """The winners of neighbouring rows, in whole vectors where the outputs allow it."""
    COLUMNS, step, has_values = len(ranks), rows.dims[2] * SPACING, winners.has_values != 0
    found = [winner_of(rows, base + column * SPACING, ranks[column], has_values) for column in unrolled(COLUMNS)]
    is_aligned = _is_one_load(COLUMNS, SPACING) and step == 1 and at % COLUMNS == 0
    if is_aligned and winners.index_bytes == 8:
        for pair in unrolled(0, COLUMNS, 2):
            pointer_as(winners.indices, uint128)[(at + pair) // 2] = packed((found[pair][0], found[pair + 1][0]))
    else:
        for column in unrolled(COLUMNS):
            store_index(winners, at + column * step, found[column][0])
    if is_aligned and winners.has_values != 0:
        elements = packed([winner[1] for winner in found])
        pointer_as(advanced(winners.values, at), elements.type)[0] = elements
    elif winners.has_values != 0:
        for column in unrolled(COLUMNS):
            winners.values[at + column * step] = found[column][1]


@kernel
def insert_down_columns(
    rows: Rows,
    winners: Winners,
    k: int32,
    run_teams: int64,
    pieces: int64,
    turns: int64,
    partial: Pointer,
    K: Const,
    COLUMNS: Const,
    SPACING: Const,
    LOADS: Const,
    RANK: Const,
) -> None:
    """Each work-item walks down COLUMNS rows, or every `pieces`-th position of them.

    They are neighbours that one aligned load serves, or else SPACING apart, so that each load is still coalesced.
    A run of neighbouring rows takes `run_teams` work-items, and its next piece follows, since that is next in memory.
    A piece takes an element at each of up to `turns` turns. Its ranks hold those turns, not the row's positions, so in
    a long row they may be of a narrower RANK.
    """
    piece, team = int64(0), global_id()
    if pieces > 1:
        run, team = divide(team, run_teams)
        run, piece = divide(run, pieces)
        team += run * run_teams
    row = _first_row(rows, team, COLUMNS, SPACING)
    if row >= rows.count:
        return
    base, at = locate(row, rows.dims)
    best = [[RANK(0) for _ in unrolled(K)] for _ in unrolled(COLUMNS)]
    POSITION, x = position_type(rows), advanced(rows.x, base)
    source, hop = advanced(x, piece * rows.along[1]), pieces * rows.along[1]
    own_turns = POSITION(turns) - POSITION(piece + (turns - 1) * pieces >= rows.n)
    # If the loop's own test showed that a batch has a first load, the compiler would await it before making the others.
    for turn in range(POSITION(0), POSITION(turns), LOADS):
        loaded, left = [_no_columns(x, COLUMNS, SPACING) for _ in unrolled(LOADS)], own_turns - turn
        for load in unrolled(LOADS):
            if len(rows.along) > 3:  # Only a row over several axes needs this; stepping takes far less work.
                source = advanced(x, locate(piece + int64(turn + load) * pieces, rows.along)[0])
            if load < left:
                loaded[load] = _load_columns(source, COLUMNS, SPACING)
            source = advanced(source, hop)
        for load in unrolled(LOADS):
            if load < left:
                keys = _column_keys(rows, loaded[load], COLUMNS, SPACING)
                for column in unrolled(COLUMNS):
                    rank = make_rank(keys[column], turn + load, RANK, rows.last_tie != 0)
                    _insert(best[column], rank)
    for slot in range(k):
        # The lists move up as they are written, because registers cannot be indexed at run time.
        heads = [ranks[0] for ranks in best]
        if pieces == 1:
            _store_columns(rows, winners, base, at + int64(slot) * winners.slot_stride, heads, SPACING)
        else:
            for column in unrolled(COLUMNS):
                widened = _in_whole_row(rows, heads[column], piece, pieces)
                partial[((row + column * SPACING) * pieces + piece) * int64(k) + int64(slot)] = widened
        for column in unrolled(COLUMNS):
            _drop_first(best[column])


@kernel
def insert_from_tile(
    rows: Rows, winners: Winners, k: int32, tile_rows: int32, K: Const, LOADS: Const, ROTATES: Const
) -> None:
    """Rows lie end to end: a group copies a tile of them to local memory in whole vectors, then takes a row each."""
    first_row, n = group_id() * int64(tile_rows), int32(rows.n)
    count = int32(min(int64(tile_rows), rows.count - first_row))
    tile = copy_to_local(advanced(rows.x, first_row * rows.n), count * n, LOADS)
    for row in range(local_id(), count, group_size()):
        elements = advanced(tile, row * n)
        best = [rows.RANK(0) for _ in unrolled(K)]
        # If rows are whole pairs of banks apart, neighbours start at different places, or they would share banks.
        turn = local_id() % n if ROTATES else 0
        for step in range(turn, turn + n):
            index = select(step >= n, step - n, step) if ROTATES else step
            _insert(best, make_rank(key_of(elements[index], rows.order), index, rows.RANK, rows.last_tie != 0))
        for slot in range(k):
            store_winner(rows, winners, first_row + int64(row), int64(slot), best[0])
            _drop_first(best)
