"""Top-k of short rows, for any k: an element's place is the number of higher ranks in its row."""

from ...language import float32, int32, int64, kernel, like, select, unrolled
from ...routines.addressing import Winners
from ...rules.indices import divide
from ..primitives import barrier, group_id, group_size, local_array, local_id
from .lines import element_at, line_of
from .ranks import Rows, key_of, make_rank, store_winner

ITEMS = 4


@kernel
def top_by_counting(rows: Rows, winners: Winners, k: int32, team: int32, tile_rows: int32, interleave: int32) -> None:
    """A group takes `tile_rows` rows. `team` work-items share each, and count the ranks above their ITEMS elements.

    A work-item's seat is its row in the tile. Neighbours take the next seats if rows `interleave`, else the same one.
    """
    ranks = local_array(rows.RANK, ITEMS * group_size())
    outer, inner = divide(local_id(), select(interleave != 0, tile_rows, team))
    seat, member = select(interleave != 0, inner, outer), select(interleave != 0, outer, inner)
    row = group_id() * int64(tile_rows) + int64(seat)
    has_work = (seat < tile_rows) & (member < team) & (row < rows.count)
    own = [rows.RANK(0) for _ in unrolled(ITEMS)]
    if has_work:
        line = line_of(rows, row)
        indices = [like(line.n, member + item * team) for item in unrolled(ITEMS)]
        loaded = [element_at(line, min(index, line.n - 1)) for index in indices]
        for item in unrolled(ITEMS):
            rank = make_rank(key_of(loaded[item], rows.order), indices[item], rows.RANK)
            own[item] = ranks[local_id() * ITEMS + item] = select(indices[item] < line.n, rank, 0)
    barrier()
    if not has_work:
        return
    places = [float32(0.0) for _ in unrolled(ITEMS)]  # The float units are idle, and the integer ones are the limit.
    step = select(interleave != 0, tile_rows, 1)
    first = local_id() - member * step
    for mate in range(first, first + team * step, step):
        for other in [ranks[mate * ITEMS + item] for item in unrolled(ITEMS)]:
            for item in unrolled(ITEMS):
                if other > own[item]:
                    places[item] += 1.0
    for item in unrolled(ITEMS):
        if int32(places[item]) < k:  # Padding is below all n ranks of the row.
            store_winner(rows, winners, row, int64(int32(places[item])), own[item])
