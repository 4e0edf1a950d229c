"""One group finds the best k ranks of a long list. Top-k and detection both use this."""

from typing import NamedTuple

from ...language import (
    Pointer,
    Value,
    Values,
    boolean,
    int32,
    like,
    maximum,
    routine,
    rule,
    select,
    uint32,
    uint64,
    unrolled,
)
from ..primitives import (
    atomic_add,
    await_earlier_launches,
    barrier,
    count_bits,
    group_size,
    last_bit,
    local_array,
    local_id,
)
from .local_sort import Sorter, sort_ranks

_LEAST_DELEGATES = 128
_LOADS = 4


class Reader(NamedTuple):
    """The routines that read a list, a step of a few ranks at a time. Each takes the list's description first."""

    width: Value  # (): how many ranks a step has, a constant.
    fetch: Value  # (step): what was loaded.
    blank: Value  # (): zeros in the form of that.
    ranks_in: Value  # (fetched): its ranks, with zeros where there is none.
    hits_in: Value  # (fetched, bound): a bit for each rank that reaches the bound; a few more do no harm.
    rank_at: Value  # (step, the number of such a bit): that rank, read again.


@rule
def _halvings(COUNT: int) -> tuple[int, ...]:
    return tuple(COUNT >> shift for shift in range(1, COUNT.bit_length()))


@routine
def _fetch_some(reader: Reader, source: Value, step: Value, steps: Value) -> Values:
    """All of a work-item's next loads start before any is used."""
    fetched = [reader.blank(source) for _ in unrolled(_LOADS)]
    for load in unrolled(_LOADS):
        if step + load * group_size() < steps:
            fetched[load] = reader.fetch(source, step + load * group_size())
    return fetched


@routine
def _survey(sorter: Sorter, reader: Reader, source: Value, steps: Value, k: int32) -> int32:
    """Fill the sorter with delegates, each the highest rank of an interleaved share of the list. Returns how many."""
    GROUP, ITEMS, lane = group_size(), sorter.ITEMS, local_id()
    delegates = [sorter.ranks.type(0) for _ in unrolled(ITEMS)]
    step = like(steps, lane)
    while step < steps:
        fetched = _fetch_some(reader, source, step, steps)
        for load in unrolled(_LOADS):
            if step + load * GROUP < steps:
                seen = reader.ranks_in(source, fetched[load])
                for item in unrolled(len(seen)):
                    slot = (load * len(seen) + item) % ITEMS
                    delegates[slot] = maximum(delegates[slot], seen[item])
        step += _LOADS * GROUP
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
    sorter: Sorter, reader: Reader, source: Value, steps: Value, bound: Value, counter: Pointer, room: int32
) -> None:
    """Count the ranks that reach `bound`, to a little above `room`, and put them in the sorter."""
    GROUP, WIDTH = group_size(), reader.width(source)
    MASK = uint64 if _LOADS * WIDTH > 32 else uint32
    step = like(steps, local_id())
    while step < steps:
        fetched = _fetch_some(reader, source, step, steps)
        # One mask and one loop serve all the loads, since a sub-group makes as many turns as its busiest member.
        hits, first = MASK(0), step
        for load in unrolled(_LOADS):
            if step + load * GROUP < steps:
                hits |= MASK(reader.hits_in(source, fetched[load], bound)) << load * WIDTH
        step += _LOADS * GROUP
        if hits != 0:
            at = atomic_add(counter, 0, count_bits(hits))
            stop = at + count_bits(hits)
            step = select(stop > room, steps, step)
            while at < min(stop, room):
                bit = last_bit(hits)
                sorter.ranks[at] = reader.rank_at(source, first + like(first, bit // WIDTH * GROUP), bit % WIDTH)
                hits, at = hits ^ 1 << MASK(bit), at + 1


@routine
def collect(
    sorter: Sorter,
    reader: Reader,
    source: Value,
    steps: Value,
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
        await_earlier_launches()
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
        if done & (count <= unsorted):
            break
        to_sort = select(needs_survey, 0, min(count, room))
        reached = sort_ranks(sorter, to_sort, select(done, ordered, k), surveying)
        bound = select(done | needs_survey, bound, maximum(bound, reached))
        surveyed, surveying = surveyed | surveying, needs_survey
    barrier()
    return count, bound
