"""Greedy suppression on the CPU, for every entrance: each candidate, best first, against the boxes kept so far.

Kept boxes are chained in blocks, one array for each coordinate, so that a vector tests a block at once. Each is in its
class's chain and, once that is long, in a hashed grid by its centre. An IoU above t puts the other box's centre within
(1 - t) / 2t of a box's own size from its centre, so only a few cells need a look.
"""

from typing import NamedTuple

from ...language import (
    Pointer,
    Value,
    bitcast,
    float64,
    inlined,
    int32,
    int64,
    like,
    maximum,
    minimum,
    routine,
    rule,
    select,
)
from ...routines.addressing import pointer_as
from ...rules.boxes import Box, adapted, area, iou, still_adapting
from ..system import address_of, pointer_to, reallocate
from ..vectors import (
    advanced,
    bits_of,
    bytes_of,
    count_bits,
    from_bits,
    load,
    low_bits,
    pointer_like,
    prefetch,
    spread,
    store,
)

_LANES = 16
_CLASS_CHAINS = 128
_GRID_FROM = 128  # Kept boxes of a class; fewer are quicker to scan.
_CELL_IN_BOXES = 5.0
_CACHED_BLOCKS = 4096  # About what a core's own cache holds.
_CELL_LIMIT = 2.0**30
_NO_BLOCK = 0  # This block holds empty boxes, so an empty chain needs no test of its own.
# The words at the start of a Kept's memory.
_COUNT, _BLOCKS, _HAS_GRID, _REACH, _CELLS_PER_UNIT_X, _CELLS_PER_UNIT_Y, _WIDEST, _TALLEST, _STATE_WORDS = range(9)


class Kept(NamedTuple):
    state: Pointer
    corners: Pointer  # For each block, LANES of x1, then of y1, x2 and y2.
    labels: Pointer
    links: Pointer  # For each block, the one before it in its chain.
    chains: Pointer  # For each chain, its newest block and its length: first the classes', then the grid's.
    cell_mask: int64


@routine
def make_kept(capacity: int64, threshold: Value) -> Kept:
    """Room for `capacity` boxes of the threshold's type. `state` is null if there is no memory."""
    cells = 1
    while capacity >= _GRID_FROM and 8 * cells < capacity:
        cells *= 2
    blocks = 2 * (capacity // _LANES) + min(capacity, _CLASS_CHAINS) + cells + 1
    size = blocks * (_LANES * (4 * bytes_of(threshold) + 8) + 4) + 8 * (_CLASS_CHAINS + cells)
    state = pointer_to(reallocate(0, 8 * _STATE_WORDS + 64 + size))
    labels = pointer_to((address_of(state) + 8 * _STATE_WORDS + 63) & -64)
    corners = pointer_like(advanced(labels, blocks * _LANES), threshold)
    chains = pointer_as(advanced(corners, 4 * blocks * _LANES), int32)
    kept = Kept(state, corners, labels, advanced(chains, 2 * (_CLASS_CHAINS + cells)), chains, cells - 1)
    if address_of(state) != 0:
        state[_COUNT], state[_BLOCKS], state[_HAS_GRID] = 0, 1, 0
        state[_WIDEST], state[_TALLEST] = 0, 0
        _clear_block(kept, int64(_NO_BLOCK), int64(_NO_BLOCK))
        _empty_chains(kept, int64(0), int64(_CLASS_CHAINS))
    return kept


@rule
def _clear_block(kept: Kept, block: int64, link: int64) -> None:
    """Boxes of no size overlap nothing, so slots that are not filled yet need no mask."""
    for coordinate in range(4):
        store(kept.corners, (4 * block + coordinate) * _LANES, spread(like(kept.corners, 0.0), _LANES))
    kept.links[block] = int32(link)


@routine
def _empty_chains(kept: Kept, first: int64, count: int64) -> None:
    for chain in range(first, first + count):
        kept.chains[2 * chain], kept.chains[2 * chain + 1] = _NO_BLOCK, 0


@rule
def kept_count(kept: Kept) -> int64:
    return kept.state[_COUNT]


@rule
def _newest(kept: Kept, chain: int64) -> tuple[int64, int64]:
    """A chain's newest block, and how many boxes that holds; the others are full."""
    return int64(kept.chains[2 * chain]), (int64(kept.chains[2 * chain + 1]) - 1) % _LANES + 1


@rule
def _block(kept: Kept, block: int64) -> Box:
    return Box(*(load(kept.corners, (4 * block + coordinate) * _LANES, _LANES) for coordinate in range(4)))


@rule
def _write(kept: Kept, block: int64, slot: int64, box: Box, label: int64) -> None:
    """As whole vectors, because a vector load stalls on a narrower store that is still in flight."""
    for coordinate, (edges, edge) in enumerate(zip(_block(kept, block), box, strict=True)):
        store(kept.corners, (4 * block + coordinate) * _LANES, select(from_bits(1 << slot, edges), edge, edges))
    kept.labels[block * _LANES + slot] = label


@rule
def _box_at(kept: Kept, block: int64, slot: int64) -> Box:
    return Box(*(kept.corners[(4 * block + coordinate) * _LANES + slot] for coordinate in range(4)))


@rule
def _of_class(kept: Kept, block: int64, label: int64) -> int64:
    return bits_of(load(kept.labels, block * _LANES, _LANES) == label)


@rule
def _class_chain(label: int64) -> int64:
    return (label + (label >> 16) + (label >> 45)) % _CLASS_CHAINS  # Float labels differ in their high bits.


def _cell(position: Value, kept: Kept, axis: int, if_nan: float = 0.0) -> Value:
    """Never decreases with `position`, which is all that exactness needs."""
    cell = position * bitcast(kept.state[_CELLS_PER_UNIT_X + axis], float64) + _CELL_LIMIT
    return int64(select(cell == cell, minimum(maximum(cell, 0.0), 2 * _CELL_LIMIT), if_nan))


def _centre(low: Value, high: Value) -> Value:
    return float64(low) * 0.5 + float64(high) * 0.5


@rule
def _cell_chain(kept: Kept, column: int64, row: int64, label: int64) -> int64:
    return _CLASS_CHAINS + (column + (row * 0x1E3779B97F4A7C15 + label * 0x2545F4914F6CDD1D >> 32) & kept.cell_mask)


@rule
def _home_chain(kept: Kept, box: Box, label: int64) -> int64:
    return _cell_chain(kept, _cell(_centre(box.x1, box.x2), kept, 0), _cell(_centre(box.y1, box.y2), kept, 1), label)


@rule
def _reach_for(threshold: Value, eta: Value) -> int64:
    """How far to look, in a box's own sizes, at the lowest that the threshold can fall to. As bits."""
    lowest = float64(select(still_adapting(threshold, eta), 0.5 * eta, threshold))
    return bitcast(minimum((1.0 - lowest) / (2.0 * lowest) * 1.001 + 0.001, 1e30), int64)


@rule
def _cells_in_reach(kept: Kept, box: Box) -> tuple[Value, ...]:
    """The first and last column and row to look in."""
    # The bound from the threshold needs an IoU that is rounded well. That the boxes must touch always holds.
    ratio = select((area(box) > 1e-25) & (area(box) < 1e37), bitcast(kept.state[_REACH], float64), 1e30)
    ends: list[Value] = []
    for axis, (low, high) in enumerate(((box.x1, box.x2), (box.y1, box.y2))):
        centre, size = _centre(low, high), maximum(float64(high) - float64(low), 0.0)
        touching = (size + bitcast(kept.state[_WIDEST + axis], float64)) * 0.501
        reach = minimum(select(ratio < 500.0, size * ratio, touching), touching) + maximum(centre, -centre) * 1e-15
        ends += _cell(centre - reach, kept, axis, 0.0), _cell(centre + reach, kept, axis, 2 * _CELL_LIMIT)
    return tuple(ends)


@rule
def _note_size(kept: Kept, box: Box) -> None:
    for axis, size in enumerate((float64(box.x2) - float64(box.x1), float64(box.y2) - float64(box.y1))):
        kept.state[_WIDEST + axis] = bitcast(maximum(size, bitcast(kept.state[_WIDEST + axis], float64)), int64)


@inlined
def _add_to_grid(kept: Kept, box: Box, label: int64) -> None:
    _note_size(kept, box)
    _append(kept, _home_chain(kept, box, label), box, label)


@rule
def _log_size(low: Value, high: Value) -> Value:
    """A share of the mean: the bits of a positive float are close to linear in its logarithm."""
    return bitcast(minimum(maximum(float64(high) - float64(low), 1e-12), 1e12), int64) // _GRID_FROM


@rule
def _cells_per_unit(mean_log_size: int64) -> Value:
    return bitcast(1.0 / (_CELL_IN_BOXES * bitcast(mean_log_size, float64)), int64)


@inlined
def _append(kept: Kept, chain: int64, box: Box, label: int64) -> None:
    block, length = int64(kept.chains[2 * chain]), int64(kept.chains[2 * chain + 1])
    if length & _LANES - 1 == 0:
        _clear_block(kept, kept.state[_BLOCKS], block)
        block = kept.state[_BLOCKS]
        kept.chains[2 * chain], kept.state[_BLOCKS] = block, block + 1
    _write(kept, block, length & _LANES - 1, box, label)
    kept.chains[2 * chain + 1] = length + 1


@routine
def _add_class_to_grid(kept: Kept, chain: int64, threshold: Value, eta: Value) -> None:
    """The chain has just reached _GRID_FROM boxes. The first to do so sets the size of a cell."""
    for is_adding in range(kept.state[_HAS_GRID], 2):
        block, widths, heights = int64(kept.chains[2 * chain]), 0, 0
        while block != _NO_BLOCK:
            for slot in range(_LANES):
                box, label = _box_at(kept, block, slot), kept.labels[block * _LANES + slot]
                widths, heights = widths + _log_size(box.x1, box.x2), heights + _log_size(box.y1, box.y2)
                if is_adding != 0:
                    _add_to_grid(kept, box, label)
            block = int64(kept.links[block])
        if is_adding == 0:
            kept.state[_CELLS_PER_UNIT_X], kept.state[_CELLS_PER_UNIT_Y] = (
                _cells_per_unit(widths),
                _cells_per_unit(heights),
            )
            kept.state[_HAS_GRID], kept.state[_REACH] = 1, _reach_for(threshold, eta)
            _empty_chains(kept, int64(_CLASS_CHAINS), kept.cell_mask + 1)


@inlined
def _suppressors_in(kept: Kept, chain: int64, box: Box, label: int64, threshold: Value) -> int64:
    """Nonzero if a box of the chain suppresses this one. A mispredicted branch costs more than a block, so it looks
    at the outcome only now and then."""
    block, found, visited = int64(kept.chains[2 * chain]), 0, 0
    while True:
        found |= bits_of(iou(box, _block(kept, block)) > threshold) & _of_class(kept, block, label)
        block, visited = int64(kept.links[block]), visited + 1
        if block == _NO_BLOCK or (visited & 3 == 0 and found != 0):
            return found


@routine
def _adapted_for(kept: Kept, label: int64, threshold: Value, eta: Value) -> Value:
    """Each box kept in a class has tightened its threshold once."""
    block, fill = _newest(kept, _class_chain(label))
    while block != _NO_BLOCK and still_adapting(threshold, eta):
        for _ in range(count_bits(_of_class(kept, block, label) & low_bits(fill))):
            threshold = adapted(threshold, eta)
        block, fill = int64(kept.links[block]), _LANES
    return threshold


@inlined
def admit(kept: Kept, box: Box, label: int64, initial: Value, eta: Value) -> bool:
    """Keep a box unless one of its class suppresses it. `initial` is the IoU threshold before `eta` acts."""
    threshold = _adapted_for(kept, label, initial, eta) if still_adapting(initial, eta) else initial
    chain = _class_chain(label)
    length, is_local, found = int64(kept.chains[2 * chain + 1]), False, 0
    if length > _GRID_FROM:
        left, right, top, bottom = _cells_in_reach(kept, box)
        columns, rows = min(right - left + 1, length), min(bottom - top + 1, length)
        is_local = columns * rows < length // (2 * _LANES)
        column, row = left, top
        for _ in range(columns * rows if is_local else 0):
            found |= _suppressors_in(kept, _cell_chain(kept, column, row, label), box, label, threshold)
            column, row = select(column == right, left, column + 1), row + int64(column == right)
    if found != 0 or (not is_local and _suppressors_in(kept, chain, box, label, threshold) != 0):
        return False
    _append(kept, chain, box, label)
    kept.state[_COUNT] += 1
    if length + 1 == _GRID_FROM:
        _add_class_to_grid(kept, chain, initial, eta)
    elif length >= _GRID_FROM:
        _add_to_grid(kept, box, label)
    return True


@inlined
def anticipate(kept: Kept, box: Box, label: int64, is_next: bool) -> None:
    """Start to fetch what `admit` will read for a box: first its cell's entry and, once that is here, its block."""
    chain = _home_chain(kept, box, label)
    if not is_next:
        prefetch(kept.chains, 2 * chain)
        return
    block = int64(kept.chains[2 * chain])
    for coordinate in range(4):
        prefetch(kept.corners, (4 * block + coordinate) * _LANES)
    prefetch(kept.labels, block * _LANES)
    prefetch(kept.labels, (block + 1) * _LANES - 1)
    prefetch(kept.links, block)


@rule
def outgrows_cache(kept: Kept) -> bool:
    return (kept.state[_BLOCKS] > _CACHED_BLOCKS) & (kept.state[_HAS_GRID] != 0)
