"""Orders a list of candidates a batch at a time, since suppression often needs only the first few."""

from ...language import Pointer, Value, int32, int64, maximum, routine
from ..system import pointer_to, reallocate
from ..vectors import (
    advanced,
    bits_of,
    bytes_of,
    count_bits,
    first_bit,
    lane_numbers,
    lanes_of,
    load,
    low_bits,
    pointer_like,
    store,
)
from .ranking import HISTOGRAM_BYTES, Ranked, bar_for, sort_best_first

_SLACK = 128  # Entries of room after a list, for vector loads and for the sort.


@routine
def next_batch(
    keys: Pointer, count: int64, floor: Value, ceiling: Value, wanted: int64
) -> tuple[Ranked, int64, Value, int64]:
    """Sort the keys from `ceiling` down to where about `wanted` of all are taken, and never under `floor`.

    Returns them with their positions, their number, the lowest key allowed in, and the memory to free (0 if none
    could be had).
    """
    if count > 2 * wanted:
        floor = maximum(floor, bar_for(keys, count, wanted, wanted >> 1))
    size = 0
    for at in range(0, count, lanes_of(keys)):
        vector = load(keys, at)
        size += count_bits(bits_of((vector >= floor) & (vector <= ceiling)) & low_bits(count - at))
    room = (size + _SLACK) & -16
    memory = reallocate(0, HISTOGRAM_BYTES + 2 * room * (4 + bytes_of(keys)))
    positions = pointer_to(memory + HISTOGRAM_BYTES, int32)
    batch = Ranked(pointer_like(advanced(positions, 2 * room), keys), positions)
    if memory == 0:
        return batch, 0, floor, memory
    size = 0
    for at in range(0, count, lanes_of(keys)):
        vector = load(keys, at)
        hits = bits_of((vector >= floor) & (vector <= ceiling)) & low_bits(count - at)
        if hits == low_bits(lanes_of(keys)):
            store(batch.keys, size, vector)
            store(batch.indices, size, lane_numbers(int32(vector)) + int32(at))
            size, hits = size + lanes_of(keys), 0
        while hits != 0:
            batch.keys[size], batch.indices[size] = keys[at + first_bit(hits)], int32(at + first_bit(hits))
            size += 1
            hits &= hits - 1
    spare = Ranked(advanced(batch.keys, room), advanced(positions, room))
    return sort_best_first(batch, size, spare, pointer_to(memory, int32)), size, floor, memory
