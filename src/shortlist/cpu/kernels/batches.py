"""Orders a list of candidates a batch at a time, since suppression often needs only the first few."""

from ...language import Pointer, Value, int32, int64, maximum, routine
from ..system import allocate, free, pointer_to
from ..vectors import advanced, bits_of, bytes_of, count_bits, lanes_of, load, low_bits, lowest, pointer_like, store
from .ranking import HISTOGRAM_BYTES, Ranked, append_all, append_chosen, bar_for, sort_best_first
from .strided import LANES

SLACK = 128  # Entries of room after a list, for vector loads and stores and for the sort.


@routine
def _count_from(keys: Pointer, count: int64, bar: Value) -> int64:
    size = 0
    for at in range(0, count, lanes_of(keys)):
        size += count_bits(bits_of(load(keys, at) >= bar) & low_bits(count - at))
    return size


@routine
def _bar_from_peaks(keys: Pointer, count: int64, wanted: int64) -> Value:
    """A key that at least `wanted` reach, from one read: each of a few peaks stands for a different key."""
    lanes = lanes_of(keys)
    size = min(4 * wanted + lanes & -lanes, count)
    memory = allocate(size * bytes_of(keys)) if count > 4 * size else 0
    if memory == 0:
        return bar_for(keys, count, wanted, wanted >> 1)
    peaks = pointer_like(pointer_to(memory), keys)
    for at in range(0, size, lanes):
        peak = load(keys, at)
        for other in range(at + size, count - lanes + 1, size):
            peak = maximum(peak, load(keys, other))
        store(peaks, at, peak)
    bar = bar_for(peaks, size, wanted, wanted >> 2)
    free(memory)
    return bar


@routine
def take_batch(items: Ranked, count: int64, wanted: int64) -> tuple[Ranked, int64, int64]:
    """Take the best `wanted` items, or somewhat more, out of a list. The others stay, in order, at its front.

    Returns those taken, sorted, then their number and the memory to free (0 if none could be had).
    """
    bar, size = lowest(items.keys), count
    if count > 2 * wanted:
        bar = _bar_from_peaks(items.keys, count, wanted)
        size = _count_from(items.keys, count, bar)
    room = (size + SLACK) & -LANES
    memory = allocate(64 + HISTOGRAM_BYTES + (2 if size < count else 1) * room * (4 + bytes_of(items.keys)))
    indices = pointer_to(memory + HISTOGRAM_BYTES + 63 & -64, int32)
    spare = batch = Ranked(pointer_like(advanced(indices, room), items.keys), indices)
    if memory == 0:
        return batch, 0, memory
    if size == count:
        batch = items
    else:
        indices = pointer_like(advanced(spare.keys, room), indices)
        batch, taken, left = Ranked(pointer_like(advanced(indices, room), items.keys), indices), 0, 0
        is_dense = int64(4 * LANES * size > count)  # Then a branch on each vector would often be mispredicted.
        for at in range(0, count, LANES):
            keys, places, real = load(items.keys, at, LANES), load(items.indices, at, LANES), low_bits(count - at)
            chosen = bits_of(keys >= bar) & real
            if chosen | is_dense == 0:
                left = append_all(items, left, keys, places)
            else:
                taken = append_chosen(batch, taken, keys, places, chosen)
                left = append_chosen(items, left, keys, places, bits_of(keys < bar) & real)
    return sort_best_first(batch, size, spare, pointer_to(memory, int32)), size, memory
