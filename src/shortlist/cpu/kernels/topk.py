"""Top-k on the CPU."""

from typing import NamedTuple

from ...language import Pointer, Value, inlined, int32, int64, kernel, maximum, routine, rule, select
from ...ops.selection import BestK
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import Refusal, Schedule, power_of_two_from, round_up
from ...routines.addressing import Winners, locate, pointer_as
from ...rules.order import Order, order_key
from ..vectors import (
    advanced,
    first_bit,
    first_lanes,
    lane_max,
    lane_numbers,
    lanes_of,
    load,
    lowest,
    pointer_like,
    prefetch_stream,
    spread,
    store,
)
from .ranking import (
    HISTOGRAM_BYTES,
    MOST_TO_COUNT,
    Ranked,
    bar_for,
    keep_best,
    kth_in_vectors,
    reaching,
    sort_best_first,
    sort_by_counting,
)
from .rows import (
    CHUNK,
    MAX_PIECE,
    Rows,
    cycles_along_rows,
    next_run,
    piece_of,
    schedule_selection,
    store_winner,
)
from .work import share_of

_FEW = 64  # So many winners and an eighth more can be sorted by counting.
_BLOCK = 4 * CHUNK


class Sizes(NamedTuple):
    k: int64
    span: int64  # Elements that are bounded and then filtered together, while the cache still holds them.
    delegates: int64  # A power of two; 0 if every element is a candidate.
    capacity: int64  # Of the list of candidates.


@rule
def _survey_chunk(chunk: Pointer, order: Order, delegates: Pointer, peak: Value, count: Value = None) -> Value:
    """A vector at a time, since a whole chunk would overflow narrow registers. With `count`, only so many elements."""
    for at in range(0, CHUNK, peak.lanes):
        keys = order_key(load(chunk, at), order)
        if count is not None:
            keys = select(first_lanes(keys, maximum(count - at, 0)), keys, lowest(keys))
        store(delegates, at, maximum(keys, load(delegates, at)))
        peak = maximum(peak, keys)
    return peak


@routine
def _survey(run: Pointer, count: int64, order: Order, delegates: Pointer, spacing: int64, peaks: Pointer) -> None:
    """Raise delegate i to the best key at positions i, i + spacing..., and note the peak of each block."""
    for block in range(0, count, _BLOCK):
        peak = spread(lowest(run), run)
        for at in range(block, min(block + _BLOCK, count), CHUNK):
            prefetch_stream(run, at, CHUNK)
            chunk, raised = advanced(run, at), advanced(delegates, at & spacing - 1)
            if at + CHUNK > count:
                peak = _survey_chunk(chunk, order, raised, peak, count - at)
            else:
                peak = _survey_chunk(chunk, order, raised, peak)
        peaks[block // _BLOCK] = lane_max(peak)


@routine
def _bar_from(delegates: Pointer, count: int64, k: int64) -> Value:
    """The delegates stand for different elements, so the k-th best element is at least their k-th best."""
    lanes = lanes_of(delegates)
    while count > lanes and count >= 4 * k and count <= CHUNK:
        count >>= 1
        for at in range(0, count, lanes):
            store(delegates, at, maximum(load(delegates, at), load(delegates, at + count)))
            store(delegates, at + count, spread(lowest(delegates), delegates))
    if count <= 2 * lanes:
        return kth_in_vectors(delegates, count, k)
    return bar_for(delegates, count, k, k >> 2)


@routine
def _gather_candidates(
    rows: Rows, base: int64, start: int64, stop: int64, sizes: Sizes, found: Ranked, delegates: Pointer
) -> int64:
    """List, in index order, elements that include the best k, and seldom many more."""
    k, order, origin = sizes.k, rows.order, start
    peaks = advanced(delegates, sizes.delegates)
    staging = advanced(peaks, sizes.span // _BLOCK + CHUNK)
    for at in range(0, sizes.delegates, CHUNK):
        store(delegates, at, spread(lowest(delegates), CHUNK))
    # What equals the bar is needed only until k such are listed: later ones lose on their index.
    count, bar, ties = 0, lowest(rows.x), k
    while start < stop:
        run, size = next_run(rows, base, start, min(sizes.span, stop - start), staging)
        _survey(run, size, order, delegates, sizes.delegates, peaks)
        if size >= CHUNK:
            bound = _bar_from(delegates, sizes.delegates, k)
            if bound > bar:
                bar, ties = bound, k
        for block in range(0, size, _BLOCK):
            peak = peaks[block // _BLOCK]
            if peak < bar or (peak == bar and ties == 0):
                continue
            if count + _BLOCK > sizes.capacity:
                count, bound = keep_best(found, count, k, k >> 2)
                if bound >= bar:
                    bar, ties = bound, 0
            for at in range(block, min(block + _BLOCK, size), CHUNK):
                keys = order_key(load(run, at, CHUNK), order)
                hits, ties = reaching(keys, size - at, bar, ties)
                while hits != 0:
                    hit = at + first_bit(hits)
                    found.keys[count], found.indices[count] = order_key(run[hit], order), int32(start - origin + hit)
                    count += 1
                    hits &= hits - 1
        start += size
    return count


@routine
def _list_all(
    rows: Rows, base: int64, start: int64, stop: int64, span: int64, found: Ranked, staging: Pointer
) -> int64:
    count = 0
    while start + count < stop:
        run, size = next_run(rows, base, start + count, min(span, stop - start - count), staging)
        for at in range(0, size, lanes_of(run)):
            keys = order_key(load(run, at), rows.order)
            store(found.keys, count + at, keys)
            store(found.indices, count + at, lane_numbers(int32(keys)) + int32(count + at))
        count += size
    return count


@inlined
def _sort_few(items: Ranked, count: int64, spare: Ranked, histogram: Pointer) -> Ranked:
    sort_by_counting(items, count, spare)
    return spare


@inlined
def _top(task: int64, workspace: Pointer, rows: Rows, winners: Winners, sizes: Sizes, most: int64, sort: Value) -> None:
    """Bound, filter, finish: one read finds a bar that about k elements reach, and only their blocks are read again.

    The cost does not depend on the order of the data, or on its ties.
    """
    k, room = sizes.k, sizes.capacity + 2 * CHUNK
    histogram = pointer_as(workspace, int32)
    indices = advanced(histogram, HISTOGRAM_BYTES // 4)
    keys = pointer_like(advanced(indices, 2 * room), rows.x)
    found, spare = Ranked(keys, indices), Ranked(advanced(keys, room), advanced(indices, room))
    first, last = share_of(task, rows.tasks, rows.count * rows.pieces)
    for unit in range(first, last):
        row, start, stop, piece_at = piece_of(rows, unit)
        base, at = locate(row, rows.dims)
        if sizes.delegates == 0:
            count = _list_all(rows, base, start, stop, sizes.span, found, advanced(keys, 2 * room))
        else:
            count = _gather_candidates(rows, base, start, stop, sizes, found, advanced(keys, 2 * room))
        if count > min(k + (k >> 1) + 32, most):
            count = keep_best(found, count, k, k >> 3)[0]
        best = sort(found, count, spare, histogram)
        for slot in range(k):
            # `count` is under k only if another thread changed the array meanwhile.
            index = start + best.indices[slot] if slot < count else start
            store_winner(rows, winners, at + piece_at + slot * winners.slot_stride, base, index)


@kernel
def top_few_in_rows(task: int64, workspace: Pointer, rows: Rows, winners: Winners, sizes: Sizes) -> None:
    """Without the sorts for long lists, which are slow to compile."""
    _top(task, workspace, rows, winners, sizes, int64(MOST_TO_COUNT), _sort_few)


@kernel
def top_in_rows(task: int64, workspace: Pointer, rows: Rows, winners: Winners, sizes: Sizes) -> None:
    _top(task, workspace, rows, winners, sizes, sizes.capacity, sort_best_first)


@register(BestK, "cpu", delegates_per_k=(2, 8))
def rows(problem: BestK, device: Device, delegates_per_k: int = 0) -> Schedule | Refusal:
    n, k, itemsize = problem.n, problem.k, problem.dtype.itemsize
    if k > MAX_PIECE // 8:
        return Refusal(f"k is limited to {MAX_PIECE // 8}")
    delegates = max(CHUNK, power_of_two_from(k * (delegates_per_k or (2 if k <= 32 or n < 32 * k else 4))))
    capacity = round_up(min(n, 4 * k + 1024) + _BLOCK, CHUNK)
    if n <= 32 or n < 2 * k or (delegates > CHUNK and n < delegates):
        delegates, capacity = 0, round_up(n, CHUNK)
    span = round_up(
        min(n, max((512 << 10 if problem.rows_are_contiguous else 64 << 10) // itemsize, 4 * delegates)), _BLOCK
    )
    staged = CHUNK if problem.rows_are_contiguous else span
    room = capacity + 2 * CHUNK
    workspace = HISTOGRAM_BYTES + 8 * room + itemsize * (2 * room + delegates + span // _BLOCK + staged + 2 * CHUNK)
    sizes = Sizes(k, span, delegates, capacity)
    cycles = cycles_along_rows(problem)
    if problem.winners.slot_stride != 1 and 1 < problem.row_count < 32 and cycles < 200 * k:
        device = device._replace(units=1)  # Threads would fight over the cache lines that their winners share.
    top = top_few_in_rows if k <= _FEW else top_in_rows
    return schedule_selection(problem, device, top, problem.row_count, workspace, sizes, cycles=cycles)
