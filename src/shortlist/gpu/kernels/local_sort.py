"""A sample sort in local memory. It only compares, so its cost depends on neither the values nor their ties.

A sample of the ranks is sorted by comparing all pairs. It splits the rest into small buckets, and a rank's place is
then its bucket's start plus the number of higher ranks in there. Ranks are distinct, but for zeros, which come last.
"""

from typing import NamedTuple

from ...language import Const, Pointer, ScalarType, Value, float32, int32, routine, rule, select, uint32, unrolled
from ...planning.devices import Device
from ..primitives import atomic_add, barrier, group_size, last_bit, local_array, local_id, worth_doing

_LEAST_SPLITTERS = 64
_MOST_SPLITTERS = 256
_ALL_PAIRS = 128  # Up to so many ranks, the sample is all of them.
_ALL_PAIRS_IN_SMALL_GROUP = 64  # Its work-items would each have too many pairs.
_BLOCK = 16
_STEP = 4


class Sorter(NamedTuple):
    ranks: Pointer  # ITEMS for each work-item.
    splitters: Pointer
    tallies: Pointer
    ends: Pointer  # Of the buckets.
    totals: Pointer  # Of each block of buckets; then the number of zeros, and the bucket that `wanted` falls in.
    ITEMS: Const


def sorter_bytes(group: int, rank: ScalarType, items: int) -> int:
    """The local memory of a sorter, with some to spare for its user's counters."""
    return group * items * rank.bytes + min(group, _MOST_SPLITTERS) * (rank.bytes + 8) + 256


def items_that_fit(device: Device, group: int, rank: ScalarType, other_bytes_each: int, most: int) -> int:
    """A power of two: the ranks for each work-item that local memory has room for."""
    room = device.local_bytes - sorter_bytes(group, rank, 0)
    return min(most, 1 << (room // ((rank.bytes + other_bytes_each) * group)).bit_length() - 1)


@rule
def _splitter_room() -> int:
    return min(_MOST_SPLITTERS, group_size())


@rule
def _least_depth() -> int:
    """The levels that every tree of splitters has, which a search can therefore take without a loop."""
    return min(_LEAST_SPLITTERS, group_size()).bit_length() - 1


@rule
def _node_of(place: int32, shift: int32) -> int32:
    """Where a sorted splitter lies: in a tree, level by level from 1, so that a search meets few bank conflicts.

    The last of 2^shift is not searched, and lies at 0.
    """
    number = place + 1
    return (number | 1 << shift) >> last_bit(uint32(number & -number)) + 1


@routine
def _higher_among(ranks: Pointer, start: int32, stop: int32, own: Value, STEP: int) -> int32:
    """How many ranks are above `own`, from a multiple of STEP to the first that reaches `stop`."""
    count = float32(0.0)  # The float units are idle here, and the integer ones are the limit.
    for first in range(start, stop, STEP):
        for step in unrolled(STEP):
            if ranks[(first & -STEP) + step] > own:  # The mask shows the compiler that it may load whole vectors.
                count += 1.0
    return int32(count)


@routine
def make_sorter(RANK: Value, ITEMS: int) -> Sorter:
    ROOM = _splitter_room()
    ranks, splitters = local_array(RANK, ITEMS * group_size()), local_array(RANK, ROOM)
    return Sorter(
        ranks, splitters, local_array(int32, ROOM), local_array(int32, ROOM), local_array(int32, _BLOCK + 2), ITEMS
    )


@routine
def _sort_sample(sorter: Sorter, count: int32, shift: int32, is_whole: Value) -> None:
    """Fill 2^shift splitters, highest first, and the room after them with zeros."""
    lane, size, splitters = local_id(), 1 << shift, sorter.splitters
    if lane < _splitter_room():
        # A partial sample ends in a zero, so that every rank has a bucket.
        sample = splitters.type(0)
        if lane < select(is_whole, count, size - 1):
            # The jitter keeps a list with a period of its own from giving a lopsided sample.
            jitter = (lane * 157 & 255) * (count >> shift) >> 8
            sample = sorter.ranks[select(is_whole, lane, (lane * count >> shift) + jitter)]
        splitters[lane], sorter.tallies[lane] = sample, 0
        if lane < _BLOCK + 2:
            sorter.totals[lane] = 0
    barrier()
    share = max((size << shift) // group_size(), 8)
    first, own = (lane >> shift) * share, splitters[lane & size - 1]
    if first < min(size, count):
        atomic_add(sorter.tallies, lane & size - 1, _higher_among(splitters, first, first + share, own, 8))
    barrier()
    if lane < size and count > 0:
        place = sorter.tallies[lane]
        if own == 0:
            place += atomic_add(sorter.totals, _BLOCK, 1)
        splitters[_node_of(place, shift)], sorter.tallies[lane] = own, 0
        if is_whole:
            sorter.ranks[place] = own
    barrier()


@routine
def _bucket_of(sorter: Sorter, rank: Value, buckets: int32) -> int32:
    """Walk down the tree of splitters. Node n has the children 2n and 2n + 1, and the buckets are its leaves."""
    node = int32(1)
    for _ in unrolled(_least_depth()):
        node += node + int32(sorter.splitters[node] > rank)
    while node < buckets:
        node += node + int32(sorter.splitters[node] > rank)
    return node - buckets


@routine
def _add_up_buckets(sorter: Sorter, size: int32, wanted: int32) -> None:
    """Turn the tallies of `size` buckets into their ends, and note the bucket of the `wanted`-th rank."""
    lane, end = local_id(), int32(0)
    if lane < size:
        for step in unrolled(_BLOCK):
            end += select(step <= lane % _BLOCK, sorter.tallies[(lane & -_BLOCK) + step], 0)
        if lane % _BLOCK == _BLOCK - 1:
            sorter.totals[lane // _BLOCK] = end
    barrier()
    if lane < size:
        for block in unrolled(_splitter_room() // _BLOCK - 1):
            end += select(block < lane // _BLOCK, sorter.totals[block], 0)
        sorter.ends[lane] = end
        if end - sorter.tallies[lane] < wanted <= end:
            sorter.totals[_BLOCK + 1] = lane
    barrier()


@routine
def _finish_buckets(sorter: Sorter, stop: int32, buckets: int32) -> None:
    """Work-items take the ranks by position now, so that neighbours share a bucket and read the same words."""
    held = [sorter.ranks.type(0) for _ in unrolled(sorter.ITEMS)]
    places = [int32(0) for _ in unrolled(sorter.ITEMS)]
    for item in unrolled(sorter.ITEMS):
        if local_id() + item * group_size() < stop:
            held[item] = sorter.ranks[local_id() + item * group_size()]
            bucket = _bucket_of(sorter, held[item], buckets)
            end = sorter.ends[bucket]
            start = end - sorter.tallies[bucket] & -_STEP  # Ranks in other buckets are counted rightly too.
            places[item] = start + _higher_among(sorter.ranks, start, end, held[item], _STEP)
    barrier()
    for item in unrolled(sorter.ITEMS):
        if local_id() + item * group_size() < stop:
            sorter.ranks[places[item]] = held[item]
    barrier()


@routine
def _sort_by_buckets(sorter: Sorter, count: int32, buckets: int32, wanted: int32, only_bound: Value) -> Value:
    """Count each bucket's ranks. Unless `only_bound`, move them there, and order the buckets that are wanted."""
    GROUP = group_size()
    held = [sorter.ranks.type(0) for _ in unrolled(sorter.ITEMS)]
    tickets = [int32(0) for _ in unrolled(sorter.ITEMS)]  # The bucket in the low byte, and above it the turn there.
    for item in unrolled(sorter.ITEMS):
        if local_id() + item * GROUP < count:
            held[item] = sorter.ranks[local_id() + item * GROUP]
            bucket = _bucket_of(sorter, held[item], buckets)
            tickets[item] = atomic_add(sorter.tallies, bucket, 1) << 8 | bucket
    barrier()
    _add_up_buckets(sorter, select(count > 0, buckets, 0), wanted)
    last, moved = sorter.totals[_BLOCK + 1], select(only_bound, 0, count)
    bound = sorter.splitters[_node_of(last, last_bit(uint32(buckets)))]
    if worth_doing(moved > 0):
        for item in unrolled(sorter.ITEMS):
            if local_id() + item * GROUP < moved:
                sorter.ranks[sorter.ends[tickets[item] & 255] - 1 - (tickets[item] >> 8)] = held[item]
        if local_id() < (-moved & _STEP - 1):
            sorter.ranks[moved + local_id()] = 0
        barrier()
        _finish_buckets(sorter, select(moved > 0, sorter.ends[last], 0), buckets)
        bound = select(moved > 0, sorter.ranks[wanted - 1], bound)
    return bound


@routine
def sort_ranks(sorter: Sorter, count: int32, wanted: int32, only_bound: Value) -> Value:
    """Put the highest `wanted` of `count` ranks first, in order, and return the last of those.

    With `only_bound`, just return a rank that at least `wanted` reach, and few more; only then may there be zeros.
    The caller needs no barrier before or after.
    """
    ROOM = _splitter_room()
    wanted = max(min(wanted, count), 1)
    is_whole = count <= min(_ALL_PAIRS if group_size() > 128 else _ALL_PAIRS_IN_SMALL_GROUP, ROOM)
    size = select(
        is_whole,
        max(2 * count - 1, _BLOCK),
        min(select(count <= 512, int32(_LEAST_SPLITTERS), select(only_bound | (count <= 1536), int32(128), 256)), ROOM),
    )
    shift = last_bit(uint32(size))
    barrier()
    _sort_sample(sorter, count, shift, is_whole)
    bound = sorter.splitters[_node_of(min(wanted, 1 << shift) - 1, shift)]
    if worth_doing(~is_whole):
        reached = _sort_by_buckets(sorter, select(is_whole, 0, count), 1 << shift, wanted, only_bound)
        bound = select(is_whole, bound, reached)
    return bound
