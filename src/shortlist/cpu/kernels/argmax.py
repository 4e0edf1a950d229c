"""argmax and argmin on the CPU."""

from ...language import Pointer, Value, inlined, int64, kernel, like, maximum, routine, rule, select
from ...ops.selection import BestIndex
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import Schedule
from ...routines.addressing import Winners, locate
from ...rules.order import Order, order_key
from ..vectors import (
    VECTOR_BYTES,
    advanced,
    bits_of,
    first_bit,
    first_lanes,
    lane_max,
    lane_min,
    lanes_of,
    last_bit,
    load,
    low_bits,
    lowest,
    pointer_like,
    prefetch_stream,
    spread,
)
from .rows import (
    CHUNK,
    Rows,
    cycles_along_rows,
    has_short_rows,
    next_run,
    piece_of,
    schedule_selection,
    store_winner,
)
from .work import share_of

_BLOCK_VECTORS = 32


@rule
def _keys_of_first(run: Pointer, at: int64, count: int64, order: Order) -> Value:
    keys = order_key(load(run, at), order)
    return select(first_lanes(keys, count), keys, lowest(keys))


@routine
def _peak(run: Pointer, count: int64, order: Order) -> Value:
    lanes = lanes_of(run)
    tail = (count - 1) & -lanes
    prefetch_stream(run, tail)
    best = _keys_of_first(run, tail, count - tail, order)
    for at in range(0, tail, lanes):
        prefetch_stream(run, at)
        best = maximum(best, order_key(load(run, at), order))
    return lane_max(best)


@routine
def _find(run: Pointer, count: int64, key: Value, order: Order, last_tie: int64) -> int64:
    lanes = lanes_of(run)
    at = (count - 1) & -lanes if last_tie != 0 else 0
    while 0 <= at < count:
        hits = bits_of(order_key(load(run, at), order) == key) & low_bits(count - at)
        if hits != 0:
            return at + (last_bit(hits) if last_tie != 0 else first_bit(hits))
        at += -lanes if last_tie != 0 else lanes
    return 0  # Another thread changed the array under us; the index is at least in range.


@inlined
def _best_in_one_read(row: Pointer, n: int64, order: Order, last_tie: int64) -> int64:
    """Each lane notes the step at which it met its peak, because a search afterwards would be mispredicted.

    The steps start from the end that wins ties. The last one overlaps the one before, so as to stay within the row.
    """
    lanes = lanes_of(row)
    start, onward, end = (n - lanes, -lanes, 0) if last_tie != 0 else (0, lanes, n - lanes)
    steps = (n - 1) // lanes
    best = order_key(load(row, start), order)
    step = best_steps = spread(like(best, 0), best)
    for done in range(1, steps + 1):
        at = end if done == steps else start + done * onward
        prefetch_stream(row, at)
        keys, step = order_key(load(row, at), order), step + 1
        best, best_steps = maximum(best, keys), select(keys > best, step, best_steps)
    peak_steps = select(best == lane_max(best), best_steps, step + 1)
    earliest = lane_min(peak_steps)
    hits = bits_of(peak_steps == earliest)
    at = end if int64(earliest) == steps else start + int64(earliest) * onward
    return at + (last_bit(hits) if last_tie != 0 else first_bit(hits))


@routine
def _best_of_short_rows(rows: Rows, winners: Winners, last_tie: int64, first: int64, stop: int64) -> int64:
    """No branch depends on the data. Returns the first row too near the array's end."""
    lanes, n, order = lanes_of(rows.x), rows.n, rows.order
    for row in range(first, stop):
        base, at = locate(row, rows.dims)
        if base + n + lanes > rows.end:
            return row
        prefetch_stream(rows.x, base)
        head = _keys_of_first(rows.x, base, n, order)
        if n <= lanes:
            hits = bits_of(head == lane_max(head)) & low_bits(n)
            index = last_bit(hits) if last_tie != 0 else first_bit(hits)
        elif n > 2 * lanes:
            index = _best_in_one_read(advanced(rows.x, base), n, order, last_tie)
        else:
            tail = order_key(load(rows.x, base + n - lanes), order)
            best = lane_max(maximum(head, tail))
            early, late = bits_of(head == best), bits_of(tail == best)
            if last_tie != 0:
                index = select(late != 0, n - lanes + last_bit(late), last_bit(early))
            else:
                index = select(early != 0, first_bit(early), n - lanes + first_bit(late))
        store_winner(rows, winners, at, base, index)
    return stop


@inlined
def _best_by_blocks(
    workspace: Pointer, rows: Rows, winners: Winners, last_tie: int64, first: int64, last: int64
) -> None:
    """Keeps only the peak of each block, then searches the best block alone: one read, whatever the data."""
    staging = pointer_like(workspace, rows.x)
    block = _BLOCK_VECTORS * lanes_of(rows.x)
    for unit in range(first, last):
        row, start, stop, piece_at = piece_of(rows, unit)
        base, at = locate(row, rows.dims)
        best, best_start, best_count = lowest(rows.x), start, 0
        while start < stop:
            run, count = next_run(rows, base, start, min(block, stop - start), staging)
            peak = _peak(run, count, rows.order)
            if peak > best or (peak == best and last_tie != 0) or best_count == 0:
                best, best_start, best_count = peak, start, count
            start += count
        run, count = next_run(rows, base, best_start, best_count, staging)
        store_winner(rows, winners, at + piece_at, base, best_start + _find(run, count, best, rows.order, last_tie))


@kernel
def best_in_rows(task: int64, workspace: Pointer, rows: Rows, winners: Winners, last_tie: int64) -> None:
    """Without the code for short rows, which is slow to compile."""
    first, last = share_of(task, rows.tasks, rows.count * rows.pieces)
    _best_by_blocks(workspace, rows, winners, last_tie, first, last)


@kernel
def best_in_short_rows(task: int64, workspace: Pointer, rows: Rows, winners: Winners, last_tie: int64) -> None:
    """The rows are contiguous, and not cut into pieces."""
    first, last = share_of(task, rows.tasks, rows.count)
    first_near_the_end = _best_of_short_rows(rows, winners, last_tie, first, last)
    _best_by_blocks(workspace, rows, winners, last_tie, first_near_the_end, last)


@register(BestIndex, "cpu")
def rows(problem: BestIndex, device: Device) -> Schedule:
    workspace = _BLOCK_VECTORS * VECTOR_BYTES + 8 * CHUNK
    cycles, is_short = cycles_along_rows(problem), has_short_rows(problem)
    best = best_in_short_rows if is_short else best_in_rows
    return schedule_selection(
        problem, device, best, problem.row_count, workspace, problem.last_tie, cycles=cycles, may_cut=not is_short
    )
