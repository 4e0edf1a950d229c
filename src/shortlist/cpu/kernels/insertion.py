"""Sorted lists of the best k, one for each lane, and two ways to insert a band of positions into them."""

from typing import NamedTuple

from ...language import Pointer, Value, int64, like, minimum, routine, rule, select
from ...rules.order import Order, order_key
from ..vectors import REGISTER_BYTES, advanced, bits_of, bytes_of, lanes_of, load, low_bits, prefetch, spread, store

_AHEAD_VECTORS = 32
Entry = tuple[Value, Value]  # A key and an index, in each lane.


class Lists(NamedTuple):
    """The entries of one slot lie side by side, a column each."""

    keys: Pointer
    indices: Pointer
    pitch: int64  # From one slot to the next.
    k: int64
    K: Value  # The same as a constant, for lists that stay in registers.
    LAST_TIE: Value


class Band(NamedTuple):
    """Some successive positions of many rows. To be inserted, the rows must lie side by side, and safe to load whole
    vectors of."""

    x: Pointer
    offsets: Pointer  # Of each position's first column.
    seen: int64  # Positions before these.
    depth: int64  # At least k in the first band, if the lists are to stay in registers.
    columns: int64
    onward: int64  # From a position's first column to what will be read after its last.
    order: Order


@rule
def _lanes(lists: Lists) -> int:
    """Longer lists of whole vectors would not fit in narrow registers."""
    return REGISTER_BYTES // bytes_of(lists.keys) if lists.K > 2 else lanes_of(lists.keys)


@rule
def _read(lists: Lists, column: int64, slot: int64) -> Entry:
    at = column + slot * lists.pitch
    lanes = _lanes(lists)
    return load(lists.keys, at, lanes), load(lists.indices, at, lanes)


@rule
def _write(lists: Lists, column: int64, slot: int64, entry: Entry) -> None:
    store(lists.keys, column + slot * lists.pitch, entry[0])
    store(lists.indices, column + slot * lists.pitch, entry[1])


@rule
def _lead(band: Band, column: int64) -> int64:
    """How far ahead to fetch: along the same position, and from its end on to the next band."""
    lead = minimum(band.columns, _AHEAD_VECTORS * lanes_of(band.x))
    return select(column + lead < band.columns, lead, lead - band.columns + band.onward)


@rule
def _newcomer(lists: Lists, band: Band, step: int64, column: int64) -> Entry:
    source = advanced(band.x, column)
    prefetch(advanced(source, _lead(band, column)), band.offsets[step])
    found = load(source, band.offsets[step], _lanes(lists))
    return order_key(found, band.order), spread(like(lists.indices, band.seen + step), found)


@rule
def _displaces(lists: Lists, newcomer: Entry, held: Entry) -> Value:
    return newcomer[0] >= held[0] if lists.LAST_TIE else newcomer[0] > held[0]


@rule
def _either(condition: Value, if_true: Entry, if_false: Entry) -> Entry:
    return select(condition, if_true[0], if_false[0]), select(condition, if_true[1], if_false[1])


@rule
def _read_all(lists: Lists, column: int64) -> tuple[Entry, ...]:
    return tuple(_read(lists, column, slot) for slot in range(lists.K))


@rule
def _write_all(lists: Lists, column: int64, entries: tuple[Entry, ...]) -> None:
    for slot, entry in enumerate(entries):
        _write(lists, column, slot, entry)


@rule
def _passed_down(lists: Lists, held: Entry, incoming: Entry, newcomer: Entry) -> tuple[Entry, Entry]:
    """What a slot holds after an insertion, and what it offers the next: the entry it lost, or else the newcomer."""
    displaces = _displaces(lists, newcomer, held)
    return _either(displaces, incoming, held), _either(displaces, held, newcomer)


@rule
def _inserted(lists: Lists, entries: tuple[Entry, ...], newcomer: Entry) -> tuple[Entry, ...]:
    """A list that is one longer."""
    result, incoming = [], newcomer
    for held in entries:
        kept, incoming = _passed_down(lists, held, incoming, newcomer)
        result.append(kept)
    return (*result, incoming)


@rule
def _first_lists(lists: Lists, band: Band, column: int64) -> tuple[Entry, ...]:
    entries: tuple[Entry, ...] = ()
    for step in range(lists.K):
        entries = _inserted(lists, entries, _newcomer(lists, band, step, column))
    return entries


@rule
def _is_far_down(lists: Lists, band: Band) -> Value:
    """There a newcomer seldom enters a long list in any lane, so it pays to look first."""
    return band.seen > 2 * lists.k * _lanes(lists) if lists.K not in (1, 2) else False


@rule
def _enters(lists: Lists, band: Band, column: int64, newcomer: Entry, last: Entry) -> Value:
    return bits_of(_displaces(lists, newcomer, last)) & low_bits(band.columns - column) != 0


@routine
def insert_in_registers(lists: Lists, band: Band) -> None:
    for column in range(0, band.columns, _lanes(lists)):
        if band.seen == 0:
            entries, step = _first_lists(lists, band, column), int64(lists.K)
        else:
            entries, step = _read_all(lists, column), int64(0)
        while step < band.depth:
            newcomer = _newcomer(lists, band, step, column)
            if not _is_far_down(lists, band) or _enters(lists, band, column, newcomer, entries[-1]):
                entries = _inserted(lists, entries, newcomer)[:-1]
            step += 1
        _write_all(lists, column, entries)


@routine
def insert_in_memory(lists: Lists, band: Band) -> None:
    for column in range(0, band.columns, _lanes(lists)):
        for step in range(band.depth):
            newcomer = incoming = _newcomer(lists, band, step, column)
            if _is_far_down(lists, band) and not _enters(
                lists, band, column, newcomer, _read(lists, column, lists.k - 1)
            ):
                continue
            filled = min(band.seen + step, lists.k)
            for slot in range(filled):
                kept, incoming = _passed_down(lists, _read(lists, column, slot), incoming, newcomer)
                _write(lists, column, slot, kept)
            if filled < lists.k:
                _write(lists, column, filled, incoming)
