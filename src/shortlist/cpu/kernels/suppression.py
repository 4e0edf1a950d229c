"""Greedy suppression on the CPU, for every entrance: each candidate, best first, against the boxes kept so far.

Kept boxes are chained in blocks, one array for each coordinate, so that a vector tests a block at once. Each is in its
class's chain and, once that is long, in each cell of a hashed grid that it touches. A box too big for four cells goes
to a coarser level of the grid. An IoU above t needs an overlap of more than t of the candidate's width and height, so
the candidate looks only where its core lies, which is what remains without such a margin. From t = 0.5 that is a point.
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
from ...rules.boxes import Box, adapted, iou, still_adapting
from ..system import address_of, allocate, pointer_to
from ..vectors import (
    advanced,
    bits_of,
    bytes_of,
    count_bits,
    first_bit,
    lane_sum,
    last_bit,
    load,
    low_bits,
    pointer_like,
    prefetch,
    spread,
    store,
    store_in_lane,
)
from .overlap import area_as_rival, doubt_about, raised_excess, rounds_well, share_at

_LANES = 16
ROUND = 64  # Candidates whose boxes are read, and whose cells are found, before the first of them is admitted.
_AREA, _FIELDS = 4, 5  # A box's fields are its four edges and its area.
_CLASS_CHAINS = 128
_GRID_FROM = 128  # Kept boxes of a class; fewer are quicker to scan.
_CELL_IN_BOXES = 5.0
_MOST_CELLS = 4  # That one kept box is in.
_CACHED_BLOCKS = 4096  # About what a core's own cache holds.
_LOOKAHEAD = 4
_CELL_LIMIT = 2.0**30
_NO_BLOCK = 0  # This block holds empty boxes, so an empty chain needs no test of its own.
# The words at the start of a Kept's memory. A level is how far cell numbers are shifted; LEVELS has a bit for each.
_COUNT, _BLOCKS, _LEVELS, _STATE_WORDS = range(4)


class Kept(NamedTuple):
    state: Pointer
    scales: Pointer  # Cells for each unit of x and of y.
    corners: Pointer  # For each block, LANES of x1, then of y1, x2, y2 and the area as a rival.
    labels: Pointer
    links: Pointer  # For each block, the one before it in its chain.
    chains: Pointer  # For each chain, its newest block and its length: first the classes', then the grid's.
    cell_mask: int64
    waiting: Pointer  # The candidates of a round: ROUND of each of those five, and of the doubt about it.
    waiting_labels: Pointer
    waiting_cells: Pointer  # Likewise the cells under their cores' edges, and then under their own.
    threshold: Value  # Before `eta` acts.
    eta: Value


@routine
def make_kept(capacity: int64, threshold: Value, eta: Value, label: Value) -> Kept:
    """Room for `capacity` boxes of the threshold's type, with labels of this type. `state` is null without memory."""
    cells, entries = 1, capacity * (1 + _MOST_CELLS if capacity >= _GRID_FROM else 1)
    while capacity >= _GRID_FROM and 8 * cells < capacity:
        cells *= 2
    blocks = entries // _LANES + min(capacity, _CLASS_CHAINS) + cells + 1
    slots, chain_count = blocks * _LANES + ROUND, _CLASS_CHAINS + cells
    numbers = _FIELDS * slots + ROUND
    size = numbers * bytes_of(threshold) + slots * bytes_of(label) + 4 * (8 * ROUND + 2 * chain_count + blocks)
    state = pointer_to(allocate(8 * (_STATE_WORDS + 2) + 64 + size))
    scales = pointer_like(advanced(state, _STATE_WORDS), threshold)
    waiting = pointer_like(pointer_to((address_of(advanced(scales, 2)) + 63) & -64), threshold)
    waiting_labels = pointer_like(advanced(waiting, numbers), label)
    waiting_cells = pointer_as(advanced(waiting_labels, slots), int32)
    corners, labels = advanced(waiting, (_FIELDS + 1) * ROUND), advanced(waiting_labels, ROUND)
    chains = advanced(waiting_cells, 8 * ROUND)
    links = advanced(chains, 2 * chain_count)
    kept = Kept(
        state, scales, corners, labels, links, chains, cells - 1, waiting, waiting_labels, waiting_cells, threshold, eta
    )
    if address_of(state) != 0:
        state[_COUNT], state[_BLOCKS], state[_LEVELS] = 0, 1, 0
        _clear_block(kept, int64(_NO_BLOCK), int64(_NO_BLOCK))
        _empty_chains(kept, int64(0), int64(_CLASS_CHAINS))
    return kept


@rule
def _clear_block(kept: Kept, block: int64, link: int64) -> None:
    """Boxes of no size overlap nothing, so slots that are not filled yet need no mask."""
    for field in range(_FIELDS):
        store(kept.corners, (_FIELDS * block + field) * _LANES, spread(like(kept.corners, 0.0), _LANES))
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
    return Box(*(load(kept.corners, (_FIELDS * block + coordinate) * _LANES, _LANES) for coordinate in range(4)))


@rule
def _write(kept: Kept, block: int64, slot: int64, box: Box, label: Value) -> None:
    for field, value in enumerate((*box, area_as_rival(box))):
        store_in_lane(kept.corners, (_FIELDS * block + field) * _LANES, slot, value, _LANES)
    store_in_lane(kept.labels, block * _LANES, slot, label, _LANES)


@rule
def _box_at(kept: Kept, block: int64, slot: int64) -> Box:
    return Box(*(kept.corners[(_FIELDS * block + coordinate) * _LANES + slot] for coordinate in range(4)))


@rule
def _of_class(kept: Kept, block: int64, label: Value) -> Value:
    return load(kept.labels, block * _LANES, _LANES) == label


@rule
def class_hash(label: Value) -> int64:
    label = int64(label)
    return label + (label >> 16) + (label >> 45)  # Float labels differ in their high bits.


@rule
def _class_chain(label: Value) -> int64:
    return class_hash(label) % _CLASS_CHAINS


@rule
def _cells_under(kept: Kept, box: Box) -> Box:
    """The cell of each edge. It never decreases with the edge, which is all that exactness needs."""
    scaled = (edge * kept.scales[at % 2] for at, edge in enumerate(box))
    return Box(*(int32(minimum(maximum(edge, -_CELL_LIMIT), _CELL_LIMIT)) for edge in scaled))


@rule
def _at_level(cells: Box, level: int64) -> Box:
    return Box(*(int64(cell) >> level for cell in cells))


@rule
def _cell_chain(kept: Kept, column: int64, row: int64, level: int64, label: Value) -> int64:
    mixed = row * 0x1E3779B97F4A7C15 + (int64(label) + (level << 16)) * 0x2545F4914F6CDD1D
    return _CLASS_CHAINS + (column + (mixed >> 32) & kept.cell_mask)


@rule
def _core_of(box: Box, threshold: Value) -> Box:
    """Every box whose IoU with this one exceeds the threshold touches its core. NaN edges overlap nothing anyway."""
    share = select(rounds_well(box, threshold), minimum(threshold, 0.5) * 0.99, 0.0)
    across, down = (box.x2 - box.x1) * share, (box.y2 - box.y1) * share
    return Box(box.x1 + across, box.y1 + down, box.x2 - across, box.y2 - down)


@rule
def _box_in(edges: Pointer, at: int64) -> Box:
    return Box(*(edges[at + coordinate * ROUND] for coordinate in range(4)))


@rule
def waiting_box(kept: Kept, at: int64) -> Box:
    return _box_in(kept.waiting, at)


@rule
def put_forward(kept: Kept, at: int64, box: Box, label: Value) -> None:
    """Place a candidate in the round, or a vector of them."""
    for coordinate, edge in enumerate(box):
        store(kept.waiting, at + coordinate * ROUND, edge)
    store(kept.waiting_labels, at, label)


@rule
def _waiting_boxes(kept: Kept, at: int64) -> tuple[Box, Value]:
    """LANES of them, and the lowest that their threshold can fall to."""
    boxes = Box(*(load(kept.waiting, at + coordinate * ROUND, _LANES) for coordinate in range(4)))
    return boxes, select(still_adapting(kept.threshold, kept.eta), 0.5 * kept.eta, kept.threshold)


@rule
def _find_cells(kept: Kept, at: int64, boxes: Box, threshold: Value) -> None:
    for row, cells in enumerate((*_cells_under(kept, _core_of(boxes, threshold)), *_cells_under(kept, boxes))):
        store(kept.waiting_cells, at + row * ROUND, cells)


@routine
def begin_round(kept: Kept, count: int64) -> None:
    """Call between putting `count` candidates forward and admitting them."""
    for at in range(0, count, _LANES):
        boxes, threshold = _waiting_boxes(kept, at)
        store(kept.waiting, at + _AREA * ROUND, area_as_rival(boxes))
        store(kept.waiting, at + _FIELDS * ROUND, doubt_about(boxes, threshold))
        if kept.state[_LEVELS] != 0:
            _find_cells(kept, at, boxes, threshold)


@inlined
def _append(kept: Kept, chain: int64, box: Box, label: Value) -> None:
    block, length = int64(kept.chains[2 * chain]), int64(kept.chains[2 * chain + 1])
    if length & _LANES - 1 == 0:
        _clear_block(kept, kept.state[_BLOCKS], block)
        block = kept.state[_BLOCKS]
        kept.chains[2 * chain], kept.state[_BLOCKS] = block, block + 1
    _write(kept, block, length & _LANES - 1, box, label)
    kept.chains[2 * chain + 1] = length + 1


@inlined
def _add_to_grid(kept: Kept, box: Box, label: Value, finest: Box) -> None:
    cells, level = _at_level(finest, int64(0)), 0
    span = max(cells.x2 - cells.x1, cells.y2 - cells.y1)
    if span > 1:
        level = (last_bit(span - 1) + 2) & -2  # Every other power of two, since each level in use costs a look.
        cells = _at_level(cells, level)
        kept.state[_LEVELS] |= 1 << level
    column, row = cells.x1, cells.y1
    while True:
        _append(kept, _cell_chain(kept, column, row, level, label), box, label)
        if column >= cells.x2 and row >= cells.y2:
            return
        column, row = select(column >= cells.x2, cells.x1, column + 1), row + int64(column >= cells.x2)


@rule
def _log_size(low: Value, high: Value) -> Value:
    """A share of the mean: the bits of a positive float are close to linear in its logarithm."""
    return bitcast(minimum(maximum(float64(high) - float64(low), 1e-12), 1e12), int64) // _GRID_FROM


@rule
def _log_sizes(kept: Kept, block: int64) -> tuple[int64, int64]:
    boxes = _block(kept, block)
    return lane_sum(_log_size(boxes.x1, boxes.x2)), lane_sum(_log_size(boxes.y1, boxes.y2))


@routine
def _start_grid(kept: Kept, chain: int64) -> None:
    """Size the cells by the first chain that reaches _GRID_FROM boxes."""
    block, widths, heights = int64(kept.chains[2 * chain]), 0, 0
    while block != _NO_BLOCK:
        width, height = _log_sizes(kept, block)
        block, widths, heights = int64(kept.links[block]), widths + width, heights + height
    kept.scales[0] = 1.0 / (_CELL_IN_BOXES * bitcast(widths, float64))
    kept.scales[1] = 1.0 / (_CELL_IN_BOXES * bitcast(heights, float64))
    kept.state[_LEVELS] = 1
    begin_round(kept, int64(ROUND))
    _empty_chains(kept, int64(_CLASS_CHAINS), kept.cell_mask + 1)


@routine
def _add_class_to_grid(kept: Kept, chain: int64) -> None:
    if kept.state[_LEVELS] == 0:
        _start_grid(kept, chain)
    block = int64(kept.chains[2 * chain])
    while block != _NO_BLOCK:
        for slot in range(_LANES):
            box = _box_at(kept, block, slot)
            _add_to_grid(kept, box, kept.labels[block * _LANES + slot], _cells_under(kept, box))
        block = int64(kept.links[block])


@routine
def _suppressed_by_iou(kept: Kept, chain: int64, at: int64, threshold: Value) -> bool:
    block, box, label = int64(kept.chains[2 * chain]), waiting_box(kept, at), kept.waiting_labels[at]
    while block != _NO_BLOCK:
        if bits_of((iou(box, _block(kept, block)) > threshold) & _of_class(kept, block, label)) != 0:
            return True
        block = int64(kept.links[block])
    return False


@inlined
def _suppressed_in(kept: Kept, chain: int64, at: int64, threshold: Value, share: Value) -> bool:
    """A mispredicted branch costs more than a block, so it looks at the outcome only now and then."""
    block, box, label = int64(kept.chains[2 * chain]), waiting_box(kept, at), kept.waiting_labels[at]
    own_share, doubt = kept.waiting[at + _AREA * ROUND] * share, kept.waiting[at + _FIELDS * ROUND]
    excess, visited = spread(like(share, 0.0), _LANES), 0
    while True:
        shares = load(kept.corners, (_FIELDS * block + _AREA) * _LANES, _LANES) * share
        excess = raised_excess(excess, box, _block(kept, block), shares, _of_class(kept, block, label))
        block, visited = int64(kept.links[block]), visited + 1
        if block == _NO_BLOCK or visited & 3 == 0:
            if bits_of(excess > own_share + doubt) != 0:
                return True
            if block == _NO_BLOCK:
                return bits_of(~(excess < own_share - doubt)) != 0 and _suppressed_by_iou(kept, chain, at, threshold)


@routine
def _suppressed_in_cells(kept: Kept, at: int64, threshold: Value, share: Value) -> bool:
    levels = kept.state[_LEVELS]
    while levels != 0:
        level = first_bit(levels)
        cells = _at_level(_box_in(kept.waiting_cells, at), level)
        for row in range(cells.y1, cells.y2 + 1):
            for column in range(cells.x1, cells.x2 + 1):
                chain = _cell_chain(kept, column, row, level, kept.waiting_labels[at])
                if _suppressed_in(kept, chain, at, threshold, share):
                    return True
        levels &= levels - 1
    return False


@inlined
def _is_suppressed(kept: Kept, chain: int64, at: int64, threshold: Value, share: Value) -> bool:
    length = int64(kept.chains[2 * chain + 1])
    if length > _GRID_FROM:
        core = _at_level(_box_in(kept.waiting_cells, at), int64(0))
        if (kept.state[_LEVELS] == 1) & (core.x1 == core.x2) & (core.y1 == core.y2):
            chain = _cell_chain(kept, core.x1, core.y1, 0, kept.waiting_labels[at])
        elif (abs(core.x2 - core.x1) + 1) * (abs(core.y2 - core.y1) + 1) < length // (2 * _LANES):
            return _suppressed_in_cells(kept, at, threshold, share)
    return _suppressed_in(kept, chain, at, threshold, share)


@routine
def _adapted_for(kept: Kept, label: Value, threshold: Value, eta: Value) -> Value:
    """Each box kept in a class has tightened its threshold once."""
    block, fill = _newest(kept, _class_chain(label))
    while block != _NO_BLOCK and still_adapting(threshold, eta):
        for _ in range(count_bits(bits_of(_of_class(kept, block, label)) & low_bits(fill))):
            threshold = adapted(threshold, eta)
        block, fill = int64(kept.links[block]), _LANES
    return threshold


@inlined
def _anticipate(kept: Kept, at: int64, is_next: bool) -> None:
    """Start to fetch what a candidate will need: first its cell's entry and, once that is here, its block."""
    core = _at_level(_box_in(kept.waiting_cells, at), int64(0))
    chain = _cell_chain(kept, core.x1, core.y1, 0, kept.waiting_labels[at])
    if not is_next:
        prefetch(kept.chains, 2 * chain)
        return
    block = int64(kept.chains[2 * chain])
    for field in range(_FIELDS):
        prefetch(kept.corners, (_FIELDS * block + field) * _LANES)
    prefetch(kept.labels, block * _LANES)
    prefetch(kept.labels, (block + 1) * _LANES - 1)
    prefetch(kept.links, block)


@inlined
def survives(kept: Kept, at: int64) -> bool:
    """Whether a candidate of the round escapes every kept box of its class."""
    label, threshold, share = kept.waiting_labels[at], kept.threshold, share_at(kept.threshold)
    if still_adapting(threshold, kept.eta):
        threshold = _adapted_for(kept, label, threshold, kept.eta)
        share = share_at(threshold)
    if kept.state[_BLOCKS] > _CACHED_BLOCKS:
        _anticipate(kept, min(at + 2 * _LOOKAHEAD, ROUND - 1), False)
        _anticipate(kept, min(at + _LOOKAHEAD, ROUND - 1), True)
    return not _is_suppressed(kept, _class_chain(label), at, threshold, share)


@inlined
def keep(kept: Kept, at: int64) -> None:
    box, label = waiting_box(kept, at), kept.waiting_labels[at]
    chain = _class_chain(label)
    _append(kept, chain, box, label)
    kept.state[_COUNT] += 1
    length = kept.chains[2 * chain + 1]
    if length == _GRID_FROM:
        _add_class_to_grid(kept, chain)
    elif length > _GRID_FROM:
        _add_to_grid(kept, box, label, _box_in(advanced(kept.waiting_cells, 4 * ROUND), at))


@inlined
def admit(kept: Kept, at: int64) -> bool:
    """Keep a candidate of the round, unless a kept box of its class suppresses it."""
    if not survives(kept, at):
        return False
    keep(kept, at)
    return True
