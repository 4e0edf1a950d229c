"""One group finds the best k ranks of a long list. Top-k and detection both use this."""

from typing import NamedTuple

from ...language import Pointer, Value, boolean, int32, int64, maximum, routine, rule, select, uint32, unrolled
from ..primitives import atomic_add, barrier, group_size, last_bit, local_array, local_id
from .local_sort import Sorter, sort_ranks

_LEAST_DELEGATES = 128


class Reader(NamedTuple):
    """The routines that read a list, a step of a few ranks at a time. Each takes the list's description first."""

    fetch: Value  # (step): loads.
    ranks_in: Value  # (fetched): its ranks, with zeros where there is none.
    hits_in: Value  # (fetched, bound): a bit for each rank that may reach the bound.
    rank_at: Value  # (fetched, bit)


@rule
def _halvings(COUNT: int) -> tuple[int, ...]:
    return tuple(COUNT >> shift for shift in range(1, COUNT.bit_length()))


@routine
def _survey(sorter: Sorter, reader: Reader, source: Value, steps: int64, k: int32) -> int32:
    """Fill the sorter with delegates, each the highest rank of an interleaved share of the list. Returns how many."""
    GROUP, ITEMS, lane = group_size(), sorter.ITEMS, local_id()
    delegates = [sorter.ranks.type(0) for _ in unrolled(ITEMS)]
    step = int64(lane)
    while step < steps:
        fetched = [reader.fetch(source, min(step + load * GROUP, steps - 1)) for load in unrolled(4)]
        for load in unrolled(4):
            if step + load * GROUP < steps:
                seen = reader.ranks_in(source, fetched[load])
                for item in unrolled(len(seen)):
                    slot = (load * len(seen) + item) % ITEMS
                    delegates[slot] = maximum(delegates[slot], seen[item])
        step += 4 * GROUP
    # Two to four for each of k are plenty, and fewer are quicker to sort.
    count = min(max(2 << last_bit(uint32(2 * k + k // 2)), _LEAST_DELEGATES), ITEMS * GROUP)
    for half in _halvings(ITEMS):
        if count <= half * GROUP:
            for kept in unrolled(half):
                delegates[kept] = maximum(delegates[kept], delegates[kept + half])
    for stored in unrolled(ITEMS):
        if stored * GROUP < count:
            sorter.ranks[lane + stored * GROUP] = delegates[stored]
    return count


@routine
def _fold(sorter: Sorter, count: int32) -> None:
    """Merge a delegate for each work-item into `count`, if that is fewer."""
    lane = local_id()
    if lane < count < group_size():
        best = sorter.ranks[lane]
        for other in range(lane + count, group_size(), count):
            best = maximum(best, sorter.ranks[other])
        sorter.ranks[lane] = best


@routine
def _list(
    sorter: Sorter, reader: Reader, source: Value, steps: int64, bound: Value, counter: Pointer, room: int32
) -> None:
    """Put the ranks that reach `bound` in the sorter, and count them. The count stops a little above `room`."""
    GROUP = group_size()
    step = int64(local_id())
    while step < steps:
        fetched = [reader.fetch(source, min(step + load * GROUP, steps - 1)) for load in unrolled(4)]
        for load in unrolled(4):
            if step + load * GROUP < steps:
                hits = reader.hits_in(source, fetched[load], bound)
                while hits != 0:
                    rank = reader.rank_at(source, fetched[load], last_bit(hits))
                    hits ^= 1 << uint32(last_bit(hits))
                    if rank >= bound:
                        at = atomic_add(counter, 0, 1)
                        if at < room:
                            sorter.ranks[at] = rank
                        else:
                            hits, step = uint32(0), steps
        step += 4 * GROUP


@routine
def collect(
    sorter: Sorter,
    reader: Reader,
    source: Value,
    steps: int64,
    k: int32,
    floor: Value,
    surveys: Value,
    unsorted: int32,
    ordered: int32,
) -> tuple[int32, Value]:
    """Leave in the sorter every rank that reaches some bound: at least k, unless fewer reach `floor`.

    Returns their number and the bound. If there are more than `unsorted`, the best `ordered` come first, in order.
    k is at most half the sorter's room. With `surveys`, or if too many reach the floor, the bound is the k-th best
    delegate, which few more than k reach in whatever order they come. If the list overflows all the same, the k-th of
    what fitted is a tighter one.
    """
    ROOM, counter = sorter.ITEMS * group_size(), local_array(int32, 1)
    bound, count = floor, int32(0)
    surveying, surveyed, done = boolean(surveys), boolean(False), boolean(False)
    while not done:
        if local_id() == 0:
            counter[0] = 0
        barrier()
        room = select(surveyed | surveying, ROOM, min(ROOM, 4 * k + 256))
        if surveying:
            count = _survey(sorter, reader, source, steps, k)
        else:
            _list(sorter, reader, source, steps, bound, counter, room)
        barrier()
        if surveying:
            _fold(sorter, count)
        else:
            count = counter[0]
        done = ~surveying & (count <= room)
        needs_survey = ~surveying & ~surveyed & ~done
        to_sort = select(needs_survey | (done & (count <= unsorted)), 0, min(count, room))
        reached = sort_ranks(sorter, to_sort, select(done, ordered, k), surveying)
        bound = select(done | needs_survey, bound, maximum(bound, reached))
        surveyed, surveying = surveyed | surveying, needs_survey
    return count, bound
