"""Selecting among and sorting integer keys, stably. Top-k and detection both use these.

Every array of keys must have a vector's worth of readable room after its last entry.
"""

from typing import NamedTuple

from ...language import (
    Pointer,
    Value,
    inlined,
    int32,
    int64,
    integer_type,
    like,
    maximum,
    minimum,
    routine,
    rule,
    select,
    uint64,
)
from ..vectors import (
    advanced,
    bits_of,
    bytes_of,
    count_bits,
    distance,
    first_bit,
    first_lanes,
    lane,
    lane_max,
    lane_min,
    lane_numbers,
    lanes_of,
    last_bit,
    load,
    low_bits,
    lowest,
    running_sums,
    spread,
    store,
    store_chosen,
)
from .network import sort_words
from .strided import LANES

MOST_TO_COUNT = 96  # Comparing all pairs is quickest for up to three vectors, but counts must fit an int8.
_MOST_FOR_NETWORK = 3072  # Longer lists leave too few bits of a word for the key.
_LAST_WORD = int32.max
HISTOGRAM_BYTES = 4 * 256


class Ranked(NamedTuple):
    """Keys, and the int32 index that goes with each."""

    keys: Pointer
    indices: Pointer


@rule
def append_all(items: Ranked, count: int64, keys: Value, indices: Value) -> int64:
    store(items.keys, count, keys)
    store(items.indices, count, indices)
    return count + keys.lanes


@rule
def append_chosen(items: Ranked, count: int64, keys: Value, indices: Value, chosen: int64) -> int64:
    """Add the lanes that `chosen` has bits for, and return the new count. It writes whole vectors."""
    store_chosen(items.keys, count, keys, chosen)
    store_chosen(items.indices, count, indices, chosen)
    return count + count_bits(chosen)


@rule
def _halfway_up(low: Value, high: Value) -> Value:
    return (low | high) - ((low ^ high) >> 1)


@routine
def key_range(keys: Pointer, count: int64) -> tuple[Value, Value]:
    lanes = lanes_of(keys)
    tail = (count - 1) & -lanes
    last = load(keys, tail)
    low = high = select(first_lanes(last, count - tail), last, keys[0])
    for at in range(0, tail, lanes):
        low, high = minimum(low, load(keys, at)), maximum(high, load(keys, at))
    return lane_min(low), lane_max(high)


@routine
def bar_for(keys: Pointer, count: int64, wanted: int64, slack: int64) -> Value:
    """A key that at least `wanted` keys reach: either the `wanted`-th, or one that at most `slack` more reach.

    It bisects the range, and moves each end to a key that exists, so ties end the search early.
    """
    lanes = lanes_of(keys)
    low, high = key_range(keys, count)
    reached = count
    while low < high and reached > wanted + slack:
        middle = _halfway_up(low, high)
        least_above, most_below = spread(high, keys), spread(low, keys)
        above = 0
        for at in range(0, count, lanes):
            vector = load(keys, at)
            if at + lanes > count:
                vector = select(first_lanes(vector, count - at), vector, low)
            reaches = vector >= middle
            above += count_bits(bits_of(reaches))
            least_above = select(reaches, minimum(vector, least_above), least_above)
            most_below = select(reaches, most_below, maximum(vector, most_below))
        if above >= wanted:
            low, reached = lane_min(least_above), above
        else:
            high = lane_max(most_below)
    return low


@routine
def kth_in_vectors(keys: Pointer, count: int64, k: int64) -> Value:
    """The k-th highest of a few whole vectors, by comparing all pairs: no branch depends on the data."""
    best = spread(lowest(keys), keys)
    for at in range(0, count, lanes_of(keys)):
        vector = load(keys, at)
        reached = spread(like(keys, 0), keys)
        for other in range(count):
            reached = select(keys[other] >= vector, reached + 1, reached)
        best = select(reached >= like(keys, k), maximum(best, vector), best)
    return lane_max(best)


@inlined
def reaching(keys: Value, count: int64, bar: Value, ties: int64) -> tuple[int64, int64]:
    """Bits for those of `count` keys that are above the bar, and for the first `ties` on it; and the ties left."""
    equal = bits_of(keys == bar) & low_bits(count)
    if count_bits(equal) > ties:
        surplus = equal
        for _ in range(ties):
            surplus &= surplus - 1
        equal ^= surplus
    return bits_of(keys > bar) & low_bits(count) | equal, ties - count_bits(equal)


@routine
def keep_best(items: Ranked, count: int64, wanted: int64, slack: int64) -> tuple[int64, Value]:
    """Drop all but the best `wanted` items and up to `slack` more, in order. Returns how many stay, and their bar."""
    bar = bar_for(items.keys, count, wanted, slack)
    ties = wanted + slack
    for at in range(0, count, lanes_of(items.keys)):
        ties -= count_bits(bits_of(load(items.keys, at) > bar) & low_bits(count - at))
    kept = 0
    for at in range(0, count, 16):
        keys = load(items.keys, at, 16)
        chosen, ties = reaching(keys, count - at, bar, ties)
        kept = append_chosen(items, kept, keys, load(items.indices, at, 16), chosen)
    return kept, bar


@routine
def sort_by_counting(items: Ranked, count: int64, into: Ranked) -> None:
    lanes, keys = lanes_of(items.keys), items.keys
    places = advanced(into.keys, count)
    for at in range(0, count, lanes):
        vector, stop = load(keys, at), min(at + lanes, count)
        ahead, numbers = spread(like(keys, 0), keys), lane_numbers(vector)
        for other in range(at):
            ahead = select(keys[other] >= vector, ahead + 1, ahead)
        for other in range(at, stop):
            is_earlier = like(keys, other - at) < numbers
            ahead = select((keys[other] > vector) | ((keys[other] == vector) & is_earlier), ahead + 1, ahead)
        for other in range(stop, count):
            ahead = select(keys[other] > vector, ahead + 1, ahead)
        store(places, 0, ahead)
        for item in range(at, stop):
            place = places[item - at]
            into.keys[place], into.indices[place] = keys[item], items.indices[item]


@rule
def _digit(key: Value, high: Value, shift: int64) -> Value:
    return int64(distance(key, high) >> uint64(shift)) & 255


@routine
def _sort_by_digit(items: Ranked, count: int64, high: Value, shift: int64, into: Ranked, histogram: Pointer) -> bool:
    """False, with nothing moved, if all have the same digit."""
    for digit in range(256):
        histogram[digit] = 0
    for at in range(count):
        histogram[_digit(items.keys[at], high, shift)] += 1
    if histogram[_digit(items.keys[0], high, shift)] == count:
        return False
    before = int32(0)
    for digit in range(0, 256, lanes_of(histogram)):
        sizes = load(histogram, digit)
        ends = running_sums(sizes) + before
        store(histogram, digit, ends - sizes)
        before = lane(ends, lanes_of(histogram) - 1)
    for at in range(count):
        key = items.keys[at]
        digit = _digit(key, high, shift)
        place = int64(histogram[digit])
        histogram[digit] = int32(place + 1)
        into.keys[place], into.indices[place] = key, items.indices[at]
    return True


@routine
def _finish_by_insertion(items: Ranked, count: int64) -> bool:
    """False if the list is so far from sorted that this would take long."""
    keys, indices, moves, at = items.keys, items.indices, 2 * count, int64(1)
    while at < count:
        rises = bits_of(load(keys, at) > load(keys, at - 1)) & low_bits(count - at)
        if rises == 0:
            at += lanes_of(keys)
            continue
        at += first_bit(rises)
        while at < count and keys[at] > keys[at - 1]:
            key, index, place = keys[at], indices[at], at
            while place > 0 and key > keys[place - 1]:
                keys[place], indices[place] = keys[place - 1], indices[place - 1]
                place -= 1
            keys[place], indices[place] = key, index
            moves -= at - place
            if moves < 0:
                return False
            at += 1
    return True


@rule
def _word_for(keys: Value, high: Value, skipped: int64, place_bits: int64, first: int64) -> Value:
    unsigned = integer_type(keys.type.bytes, signed=False)
    top = int32(unsigned(high - keys) >> unsigned(skipped))
    return top << int32(place_bits) | lane_numbers(top) + int32(first)


@routine
def _sort_by_network(items: Ranked, count: int64, high: Value, bits: int64, into: Ranked) -> bool:
    """Sorts words that hold the top of a key above its place. Returns whether whole keys fitted."""
    words, place_bits = into.indices, last_bit(count - 1) + 1
    skipped = max(0, bits + place_bits - 31)
    for at in range(0, count, LANES):
        word = _word_for(load(items.keys, at, LANES), high, skipped, place_bits, at)
        store(words, at, select(first_lanes(word, count - at), word, _LAST_WORD))
    sort_words(words, count)
    for at in range(count):
        place = int64(words[at]) & (1 << place_bits) - 1
        into.keys[at], into.indices[at] = items.keys[place], items.indices[place]
    return skipped == 0


@routine
def _sort_top_bits_first(items: Ranked, count: int64, spare: Ranked, histogram: Pointer) -> Ranked:
    """The top bits go by a network or, in a long list, by radix, and usually leave little for insertion to finish.

    If they leave much, the radix sort goes through all the bits, a byte at a time.
    """
    low, high = key_range(items.keys, count)
    bits = last_bit(int64(distance(low, high))) + 1
    # A float's exponent takes up bits that tell few keys apart, the more so in 64 bits.
    skipped = max(0, bits - (last_bit(count) + (16 if bytes_of(items.keys) == 8 else 13) & -8))
    if count <= _MOST_FOR_NETWORK and bits > 8:
        if _sort_by_network(items, count, high, bits, spare) or _finish_by_insertion(spare, count):
            return spare
        skipped = 0
    while True:
        for shift in range(skipped, bits, 8):
            if _sort_by_digit(items, count, high, shift, spare, histogram):
                items, spare = spare, items
        if skipped == 0 or _finish_by_insertion(items, count):
            return items
        skipped = 0


@inlined
def sort_best_first(items: Ranked, count: int64, spare: Ranked, histogram: Pointer) -> Ranked:
    """Returns whichever of `items` and `spare` ends up sorted."""
    if count > min(3 * lanes_of(items.keys), MOST_TO_COUNT):
        return _sort_top_bits_first(items, count, spare, histogram)
    sort_by_counting(items, count, spare)
    return spare
