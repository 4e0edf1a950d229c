"""One group finds the best k ranks of a long list. Top-k and detection both use this."""

from typing import NamedTuple

from ...language import Const, Pointer, Value, boolean, int32, int64, maximum, routine, rule, select, uint32, unrolled
from ...planning.devices import Device
from ..primitives import atomic_add, barrier, group_size, local_array, local_id
from .teams import sort_ranks

LOADS = 4


class Collector(NamedTuple):
    ranks: Pointer  # Local memory for ITEMS ranks for each work-item.
    counter: Pointer
    ITEMS: Const


def items_that_fit(device: Device, group: int, bytes_each: int, most: int) -> int:
    """A power of two: the ranks for each work-item that local memory has room for."""
    return min(most, 1 << ((device.local_bytes - 1024) // (bytes_each * group)).bit_length() - 1)


@rule
def _bit_length(COUNT: int) -> int:
    return COUNT.bit_length()


@routine
def make_collector(RANK: Value, ITEMS: int) -> Collector:
    return Collector(local_array(RANK, ITEMS * group_size()), local_array(int32, 1), ITEMS)


@routine
def collect(
    collector: Collector,
    fetch: Value,
    ranks_in: Value,
    source: Value,
    steps: int64,
    k: int32,
    floor: Value,
    surveys: Value,
    unsorted: int32,
) -> tuple[int32, Value]:
    """Leave every rank that reaches some bound in the collector, at least k unless fewer reach `floor`.

    Returns their number and the bound. They are sorted if there are more than `unsorted`. k is at most half the room.
    `fetch(source, step)` loads, and `ranks_in(source, loaded)` gives a few ranks, for each step under `steps`.

    A survey keeps the highest ranks that each work-item sees, and their k-th is a bound that few more than k reach,
    in whatever order they come. If the list overflows all the same, the k-th of what fitted is a tighter one.
    """
    GROUP, ITEMS = group_size(), collector.ITEMS
    ranks, lane = collector.ranks, local_id()
    bound, count = floor, int32(0)
    surveying, surveyed, done = boolean(surveys), boolean(False), boolean(False)
    while not done:
        barrier()
        if lane == 0:
            collector.counter[0] = 0
        barrier()
        delegates = [ranks.type(0) for _ in unrolled(ITEMS)]
        for step in range(int64(lane), steps, max(LOADS, ITEMS) * GROUP):
            loaded = [fetch(source, min(step + load * GROUP, steps - 1)) for load in unrolled(max(LOADS, ITEMS))]
            for load in unrolled(len(loaded)):
                if step + load * GROUP < steps:
                    seen = ranks_in(source, loaded[load])
                    if surveying:
                        for item in unrolled(len(seen)):
                            slot = (load * len(seen) + item) % ITEMS
                            delegates[slot] = maximum(delegates[slot], seen[item])
                    else:
                        _append(collector, seen, bound)
        if surveying:
            # Four delegates for each of k are plenty, and fewer are quicker to sort.
            count = int32(ITEMS * GROUP)
            for fold in unrolled(1, _bit_length(ITEMS)):
                if count >= 8 * k or (count >= 4 * k and count > 1024):
                    count //= 2
                    for slot in unrolled(ITEMS >> fold):
                        delegates[slot] = maximum(delegates[slot], delegates[slot + (ITEMS >> fold)])
            for slot in unrolled(ITEMS):
                ranks[lane + slot * GROUP] = delegates[slot]
        barrier()
        if not surveying:
            count = collector.counter[0]
        done = ~surveying & (count <= select(surveyed, ITEMS * GROUP, min(ITEMS * GROUP, 4 * k + GROUP)))
        needs_survey = ~surveying & ~surveyed & ~done
        sort_ranks(ranks, select(needs_survey | (done & (count <= unsorted)), 0, min(count, ITEMS * GROUP)), ITEMS)
        if not done and not needs_survey:
            bound = maximum(bound, ranks[k - 1])
        surveyed, surveying = surveyed | surveying, needs_survey
    return count, bound


@routine
def _append(collector: Collector, seen: tuple[Value, ...], bound: Value) -> None:
    passes = [(rank >= bound) & (rank != 0) for rank in seen]
    count = int32(0)
    for passing in passes:
        count += int32(passing)
    if count > 0:
        at = atomic_add(collector.counter, 0, count)
        for item in unrolled(len(seen)):
            if passes[item] & (uint32(at) < collector.ITEMS * group_size()):
                collector.ranks[at] = seen[item]
            at += int32(passes[item])
