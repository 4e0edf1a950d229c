"""A tile is some neighbouring rows, which become columns: how its elements are staged, and its winners written.

Rows follow each other at a constant spacing for one run, the innermost of their dimensions. A tile is a part of a run
or, where runs are short, several whole ones.
"""

from typing import NamedTuple

from ...language import Pointer, Value, inlined, int16, int32, int64, length, like, routine, rule
from ...routines.addressing import Winners, locate, pointer_as
from ...rules.indices import divide
from ...rules.order import element_of
from ..system import address_of
from ..vectors import (
    PAST_CACHE_ALIGNMENT,
    advanced,
    bits_of,
    bytes_of,
    first_bit,
    lanes_of,
    load,
    low_bits,
    prefetch,
    store,
    store_past_cache,
)
from .insertion import Band
from .rows import Rows
from .strided import LANES, copy_strided, transpose_square

_AHEAD_VECTORS = 128
_LONG_RUN = 256  # A shorter one shares too many of its cache lines with plain stores.


class Tile(NamedTuple):
    base: int64  # In x.
    at: int64  # In the winners.
    columns: int64
    run: int64  # Its length.
    run_stride: int64  # From one run to the next, in x.
    run_step: int64  # The same in the winners.


@inlined
def locate_tile(rows: Rows, number: int64, width: int64, extent: int64) -> Tile:
    """Each `extent` rows are cut into tiles of `width`."""
    outer, across = divide(number, (extent + width - 1) // width)
    base, at = locate(outer * extent + across * width, rows.dims)
    columns = min(width, extent - across * width)
    if columns <= rows.dims[0]:
        return Tile(base, at, columns, columns, int64(0), int64(0))
    return Tile(base, at, columns, rows.dims[0], rows.dims[4], rows.dims[5])


@inlined
def _pack_runs(rows: Rows, tile: Tile, band: Band, staging: Pointer, pitch: int64, is_safe: bool) -> None:
    """`is_safe` says that a whole vector may be read from any element. What spills is overwritten by the next run."""
    spacing, lanes, source = rows.dims[1], lanes_of(rows.x), rows.x
    for first in range(0, tile.columns, tile.run):
        if spacing == 1 and is_safe:
            for at in range(0, tile.run, lanes):
                for step in range(band.depth):
                    prefetch(source, band.offsets[step] + at + band.onward)
                    store(staging, step * pitch + first + at, load(source, band.offsets[step] + at))
        else:
            for at in range(tile.run):
                for step in range(band.depth):
                    staging[step * pitch + first + at] = source[band.offsets[step] + at * spacing]
        source = advanced(source, tile.run_stride)


@inlined
def _copy_run(rows: Rows, band: Band, first: int64, staging: Pointer, pitch: int64) -> None:
    spacing, column, x, depth = rows.dims[1], first, rows.x, band.depth
    if length(rows.along) == 3 and rows.along[1] == 1 and spacing > 4 and depth > 4:
        reach = band.offsets[0] + (LANES - 1) * spacing + (depth + LANES - 1 & -LANES)
        ahead = max(2 * LANES * spacing, _AHEAD_VECTORS * lanes_of(x))
        while column < band.columns and reach + column * spacing <= rows.end:
            for step in range(0, depth, LANES):
                source, target = advanced(x, band.offsets[step] + column * spacing), step * pitch + column - first
                transpose_square(advanced(staging, target), pitch, source, spacing, ahead)
            column += LANES
    for step in range(depth if column < band.columns else 0):
        source, target = advanced(x, band.offsets[step] + column * spacing), step * pitch + column - first
        copy_strided(advanced(staging, target), source, spacing, band.columns - column)


@routine
def stage_band(
    rows: Rows, tile: Tile, band: Band, first: int64, furthest: int64, staging: Pointer, pitch: int64
) -> Band:
    """A copy of the band's columns from `first` on, side by side. It takes over the band's offsets."""
    if tile.run < tile.columns:
        reach = furthest + max(0, (tile.columns // tile.run - 1) * tile.run_stride) + tile.run + lanes_of(staging)
        _pack_runs(rows, tile, band, staging, pitch, reach <= rows.end)
    else:
        _copy_run(rows, band, first, staging, pitch)
    for step in range(band.depth):
        band.offsets[step] = step * pitch
    return Band(staging, band.offsets, band.seen, band.depth, band.columns - first, int64(0), band.order)


@inlined
def _write_out(target: Pointer, tile: Tile, step: int64, source: Pointer, addend: Value, past_cache: bool) -> None:
    """Each column's number, plus `addend`, to its place among the winners. Those of a run are `step` apart."""
    run = tile.columns if tile.run_step == tile.run * step else tile.run
    for first in range(0, tile.columns, run):
        if step == 1 and run >= LANES:
            head, done = (-address_of(target) & PAST_CACHE_ALIGNMENT - 1) // bytes_of(target), 0
            if past_cache and run >= _LONG_RUN and address_of(target) % bytes_of(target) == 0:
                store(target, 0, like(addend, load(source, first, LANES)) + addend)
                done = head + (run - head & -LANES)
                for at in range(head, done, LANES):
                    store_past_cache(target, at, like(addend, load(source, first + at, LANES)) + addend)
            for column in range(done, run, LANES):
                at = min(column, run - LANES)  # The last vector steps back to stay inside.
                store(target, at, like(addend, load(source, first + at, LANES)) + addend)
        else:
            for at in range(run):
                target[at * step] = like(target, like(addend, source[first + at]) + addend)
        target = advanced(target, tile.run_step)


@rule
def _known_elements(keys: Value, rows: Rows) -> tuple[Value, int64]:
    """The elements behind keys, and a bit for each lane whose key does not tell."""
    elements, is_known = element_of(keys, rows.order)
    return elements, int64(0) if is_known is True else bits_of(~is_known)


@routine
def store_slot(
    rows: Rows, winners: Winners, tile: Tile, at: int64, start: int64, keys: Pointer, indices: Pointer, past_cache: bool
) -> None:
    """One winner for each column, from `at` on. `indices` count from `start`. The keys are used up."""
    step = rows.dims[2]
    if winners.index_bytes == 8:
        _write_out(advanced(pointer_as(winners.indices, int64), at), tile, step, indices, start, past_cache)
    elif winners.index_bytes == 4:
        _write_out(advanced(pointer_as(winners.indices, int32), at), tile, step, indices, start, past_cache)
    elif winners.index_bytes == 2:
        _write_out(advanced(pointer_as(winners.indices, int16), at), tile, step, indices, start, past_cache)
    else:
        _write_out(advanced(winners.indices, at), tile, step, indices, start, past_cache)
    if winners.has_values == 0:
        return
    for first in range(0, tile.columns, lanes_of(keys)):
        elements, unknown = _known_elements(load(keys, first), rows)
        store(keys, first, elements)
        unknown &= low_bits(tile.columns - first)
        while unknown != 0:
            column = first + first_bit(unknown)
            run, within = divide(column, tile.run)
            along = locate(start + int64(indices[column]), rows.along)[0]
            keys[column] = rows.x[tile.base + run * tile.run_stride + within * rows.dims[1] + along]
            unknown &= unknown - 1
    _write_out(advanced(winners.values, at), tile, step, keys, like(keys, 0), past_cache)
