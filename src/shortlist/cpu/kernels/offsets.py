"""From a gather's positions and indices to offsets in x, a vector at a time.

A row is a gather's innermost few dimensions. All but the last of them are short, so its offsets repeat with a constant
added, and one period of them serves as a pattern.
"""

from typing import NamedTuple

from ...language import Pointer, Table, int64, routine
from ...routines.addressing import Walk, shift_for
from ...rules.indices import CLIP, clipped, divide
from ..vectors import advanced, load, load_beside, store

LONGEST_PERIOD = 128
_LANES = 8
_ENTRIES = LONGEST_PERIOD + _LANES  # A pattern runs on into the next period, so that a vector can start at any phase.
PATTERN_WORDS = 3 * _ENTRIES


class Pattern(NamedTuple):
    in_x: Pointer
    in_indices: Pointer
    shifted: Pointer  # Room for `in_x` with the indices applied, if every period has the same.
    period: int64
    stride: int64  # From one period to the next, in x.
    index_stride: int64
    is_dense: bool  # Whether the row's indices lie one after another.


@routine
def lay_pattern(dims: Table, row_rank: int64, memory: Pointer) -> Pattern:
    in_x, in_indices, period, is_dense = memory, advanced(memory, _ENTRIES), int64(1), True
    in_x[0], in_indices[0], last = 0, 0, 3 * (row_rank - 1)
    for dim in range(0, last + 1, 3):
        for at in range(period, period + _LANES if dim == last else period * dims[dim]):
            in_x[at], in_indices[at] = in_x[at - period] + dims[dim + 1], in_indices[at - period] + dims[dim + 2]
            is_dense &= in_indices[at] == at
        period *= 1 if dim == last else dims[dim]
    return Pattern(in_x, in_indices, advanced(memory, 2 * _ENTRIES), period, dims[last + 1], dims[last + 2], is_dense)


@routine
def resolve(walk: Walk, pattern: Pattern, first: int64, count: int64, index_base: int64, offsets: Pointer) -> None:
    """The offsets of `count` positions of a row, whose indices start at `index_base`."""
    table, period, is_indexed = pattern.in_x, pattern.period, walk.has_indices != 0
    if is_indexed and pattern.index_stride == 0:
        for at in range(period + _LANES):
            pattern.shifted[at] = table[at] + shift_for(walk, index_base + pattern.in_indices[at])
        table, is_indexed = pattern.shifted, False
    repeat, phase = divide(first, period)
    repeats_per_vector, phase_per_vector = divide(int64(_LANES), period)
    in_vectors = count & -_LANES if is_indexed and pattern.is_dense and walk.mode == CLIP else 0
    start, advance = repeat * pattern.stride, repeats_per_vector * pattern.stride
    for at in range(0, count, _LANES):
        places = load(table, phase) + start
        if at < in_vectors:
            indices = load_beside(walk.indices, index_base + first + at, places)
            places += clipped(indices, walk.bound) * walk.axis_stride
        store(offsets, at, places)
        phase, start = phase + phase_per_vector, start + advance
        if phase >= period:
            phase, start = phase - period, start + pattern.stride
    repeat, phase = divide(first + in_vectors, period)
    for at in range(in_vectors, count if is_indexed else 0):
        offsets[at] += shift_for(walk, index_base + pattern.in_indices[phase] + repeat * pattern.index_stride)
        repeat, phase = (repeat + 1, 0) if phase + 1 == period else (repeat, phase + 1)
