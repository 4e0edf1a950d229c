"""A work-item for each row, with its best K in registers: for axes that are not innermost, and for tiny rows."""

from ...language import (
    Const,
    Pointer,
    Value,
    int32,
    int64,
    integer_type,
    kernel,
    maximum,
    minimum,
    routine,
    rule,
    select,
    uint128,
    unrolled,
)
from ...routines.addressing import Winners, locate, pointer_as
from ...rules.indices import divide
from ...spec import WIDEST_LOAD
from ..primitives import (
    advanced,
    barrier,
    from_words,
    global_id,
    group_id,
    group_size,
    local_array,
    local_id,
    misalignment,
    words_of,
)
from .lines import Line, first_index, load_vector
from .ranks import Rows, key_of, keys_in, make_rank, store_winner, tie_place

TILE_BYTES = 16 << 10


@routine
def _insert(best: tuple[Value, ...], rank: Value) -> None:
    for slot in unrolled(len(best)):
        best[slot], rank = maximum(best[slot], rank), minimum(best[slot], rank)


@rule
def _load_columns(rows: Rows, at: int64, COLUMNS: int) -> Value:
    return pointer_as(advanced(rows.x, at), integer_type(COLUMNS * rows.x.type.bytes, signed=False))[0]


@rule
def _column_keys(rows: Rows, loaded: Value, COLUMNS: int) -> tuple[Value, ...]:
    if COLUMNS == 1:
        return (key_of(rows.x.type(loaded), rows.order),)
    return keys_in(words_of(loaded), rows.x.type, rows.order)[:COLUMNS]


@kernel
def insert_down_columns(
    rows: Rows, winners: Winners, k: int32, pieces: int64, partial: Pointer, K: Const, COLUMNS: Const
) -> None:
    """Each work-item walks down COLUMNS neighbouring rows, or every `pieces`-th position of them."""
    LOADS = 8 if COLUMNS * K <= 8 else 4
    piece, team = divide(global_id(), rows.count // COLUMNS)
    if piece >= pieces:
        return
    row = team * COLUMNS
    base = locate(row, rows.dims)[0]
    best = [[rows.RANK(0) for _ in unrolled(K)] for _ in unrolled(COLUMNS)]
    for start in range(piece, rows.n, LOADS * pieces):
        indices = [start + load * pieces for load in unrolled(LOADS)]
        loaded = [
            _load_columns(rows, base + locate(min(index, rows.n - 1), rows.along)[0], COLUMNS) for index in indices
        ]
        for load in unrolled(LOADS):
            if indices[load] < rows.n:
                place = tie_place(rows, indices[load])
                keys = _column_keys(rows, loaded[load], COLUMNS)
                for column in unrolled(COLUMNS):
                    _insert(best[column], make_rank(keys[column], place, rows.RANK))
    for slot in unrolled(K):
        if slot < k:
            for column in unrolled(COLUMNS):
                if pieces == 1:
                    store_winner(rows, winners, row + column, int64(slot), best[column][slot])
                else:
                    partial[((row + column) * pieces + piece) * int64(k) + slot] = best[column][slot]


@kernel
def insert_from_tile(rows: Rows, winners: Winners, k: int32, tile_rows: int32, K: Const) -> None:
    """Rows lie end to end: a group copies a tile of them to local memory in whole vectors, then takes a row each."""
    GROUP, VECTORS = group_size(), TILE_BYTES // WIDEST_LOAD
    tile = local_array(uint128, VECTORS)
    first_row, n = group_id() * int64(tile_rows), int32(rows.n)
    count = int32(min(int64(tile_rows), rows.count - first_row))
    x = advanced(rows.x, first_row * rows.n)
    line = Line(x, rows.along, int64(count * n), int64(misalignment(x)), rows.order, True)
    loaded = [load_vector(line, first_index(line, int64(local_id() + at))) for at in unrolled(0, VECTORS, GROUP)]
    for load in unrolled(len(loaded)):
        tile[local_id() + load * GROUP] = from_words(loaded[load])
    barrier()
    for row in range(local_id(), count, GROUP):
        elements = advanced(pointer_as(tile, rows.x.type), int32(line.head) + row * n)
        best = [rows.RANK(0) for _ in unrolled(K)]
        # With rows of even length, neighbours start at different places, or they would all hit one memory bank.
        turn = select(n & 1 == 0, local_id() % n, 0)
        for step in range(turn, turn + n):
            index = select(step >= n, step - n, step)
            _insert(best, make_rank(key_of(elements[index], rows.order), tie_place(rows, index), rows.RANK))
        for slot in unrolled(K):
            if slot < k:
                store_winner(rows, winners, first_row + int64(row), int64(slot), best[slot])
