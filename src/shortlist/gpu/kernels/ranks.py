"""Ranks: a key and an index in one unsigned word, so that a single comparison settles order and ties.

An element narrower than 32 bits sits in the top of its key. A rank of zero stands for nothing.
"""

import math
from typing import NamedTuple

from ...language import (
    Const,
    Pointer,
    ScalarType,
    Table,
    Value,
    Values,
    int32,
    int64,
    integer_type,
    like,
    maximum,
    minimum,
    routine,
    rule,
    select,
    uint32,
    uint64,
    uint128,
)
from ...ops.selection import Selection
from ...planning.schedule import flat_table
from ...routines.addressing import Winners, locate, store_index
from ...rules.order import Order, element_of, number_key, order_for, order_key
from ...spec import WIDEST_LOAD
from ..primitives import from_words, words_of

_LAST_INDEX = {uint32: 2**16 - 1, uint64: 2**32 - 1, uint128: 2**63 - 1}
_LONGEST_FOR_INT32 = 2**31 - 2**24  # Loops may step a little past the end of a row.


class Rows(NamedTuple):
    """`count` rows of `n` elements, to be ranked."""

    x: Pointer
    dims: Table  # From a row's number to where it starts, and where its winners go.
    along: Table  # From an index to its offset in the row.
    count: int64
    n: int64
    order: Order
    last_tie: int32
    RANK: Const
    CONTIGUOUS: Const
    WHOLE: Const  # Whether every row is whole, aligned vectors, which spares the code for its edges.


def rank_type(itemsize: int, n: int, narrow: bool = True) -> ScalarType:
    if narrow and itemsize <= 2 and n < _LAST_INDEX[uint32]:
        return uint32
    return uint64 if itemsize <= 4 and n < _LONGEST_FOR_INT32 else uint128


def rows_are_aligned(problem: Selection) -> bool:
    """Whether each row is contiguous from a 16-byte boundary."""
    strides = [stride * problem.dtype.itemsize for size, stride, _ in problem.rows if size > 1]
    return problem.rows_are_contiguous and math.gcd(problem.alignment, *strides) == WIDEST_LOAD


def rows_of(problem: Selection, narrow: bool = True) -> Rows:
    """With `narrow`, short rows of small elements get 32-bit ranks, which are twice as quick but one more variant."""
    order = order_for(problem.dtype, largest=problem.largest, nan_wins=problem.nan_wins, key_bytes=4)
    tables = flat_table(problem.rows), flat_table(problem.along)
    rank = rank_type(problem.dtype.itemsize, problem.n, narrow)
    is_whole = rows_are_aligned(problem) and problem.n * problem.dtype.itemsize % WIDEST_LOAD == 0
    counts = problem.row_count, problem.n
    return Rows(problem.x, *tables, *counts, order, problem.last_tie, rank, problem.rows_are_contiguous, is_whole)


@rule
def position_type(rows: Rows) -> ScalarType:
    return int64 if rows.RANK is uint128 else int32


@rule
def key_type(ELEMENT: Value) -> ScalarType:
    return int64 if ELEMENT.bytes == 8 else int32


@rule
def key_of(element: Value, order: Order) -> Value:
    KEY = key_type(element.type)
    return order_key(KEY(element) << KEY.bits - element.type.bits, order)


@rule
def elements_in(words: Values, ELEMENT: Value, exact: bool = True) -> Values:
    """The elements packed in uint32 words, each in the top of a key. Unless `exact`, the bits below are left dirty."""
    if ELEMENT.bytes == 8:
        return tuple(int64(from_words(words[at : at + 2])) for at in range(0, len(words), 2))
    raised = [int32(word) << shift for word in words for shift in range(32 - ELEMENT.bits, -1, -ELEMENT.bits)]
    return tuple(element & -1 << 32 - ELEMENT.bits for element in raised) if exact else tuple(raised)


@rule
def keys_in(words: Values, ELEMENT: Value, order: Order) -> Values:
    return tuple(order_key(element, order) for element in elements_in(words, ELEMENT))


@rule
def highest(values: Values) -> Value:
    half = len(values) // 2
    return maximum(highest(values[:half]), highest(values[half:])) if half else values[0]


@rule
def _least(values: Values) -> Value:
    half = len(values) // 2
    return minimum(_least(values[:half]), _least(values[half:])) if half else values[0]


@routine
def peak_in(words: Values, ELEMENT: Value, order: Order) -> Value:
    """The best key in a vector. Narrow elements come too fast to key each one, so their raw bits are compared."""
    if ELEMENT.bytes >= 4:
        return highest(keys_in(words, ELEMENT, order))
    raw = elements_in(words, ELEMENT, exact=False)
    top = -1 << 32 - ELEMENT.bits
    if not order.FLOATING:
        return highest([element ^ int32(order.flip) for element in raw]) & top
    # In sign and magnitude, the extremes of either sign, and any NaN, are among these three.
    most_positive, nearest_zero = highest(raw), _least(raw)
    most_negative = int32(highest([uint32(element) for element in raw]))
    wanted = select(order.flip == 0, most_positive, most_negative)
    peak = number_key(select(wanted ^ int32(order.flip) >= 0, wanted, nearest_zero) & top, order)
    if max(most_positive, most_negative & int32.max) > int32(order.infinity) | ~top:
        peak = highest(keys_in(words, ELEMENT, order))
    return peak


@rule
def unsigned_key(key: Value) -> Value:
    return integer_type(key.type.bytes, signed=False)(key ^ key.type.min)


@rule
def signed_key(unsigned: Value) -> Value:
    KEY = integer_type(unsigned.type.bytes)
    return KEY(unsigned) ^ KEY.min


@rule
def make_rank(key: Value, index: Value, RANK: Value, last_tie: Value = False) -> Value:
    """The index is stored inverted, so that the lower one ranks higher, unless the last tie is to win."""
    unsigned, PLACE = unsigned_key(key), uint64 if RANK is uint128 else uint32
    place = PLACE(index) ^ select(last_tie, PLACE(0), _LAST_INDEX[RANK])
    if RANK is uint128:
        return from_words(words_of(place) + words_of(uint64(unsigned)))
    return unsigned | place if RANK is uint32 else from_words((place, unsigned))


@rule
def index_of(rank: Value, last_tie: Value = False) -> int64:
    words = words_of(rank)
    place = from_words(words[:2]) if rank.type is uint128 else words[0] & _LAST_INDEX[rank.type]
    return int64(place ^ select(last_tie, place.type(0), _LAST_INDEX[rank.type]))


@rule
def key_in(rank: Value, ELEMENT: Value) -> Value:
    KEY, words = key_type(ELEMENT), words_of(rank)
    unsigned = rank & 0xFFFF0000 if rank.type is uint32 else from_words(words[len(words) // 2 :][: KEY.bytes // 4])
    return signed_key(unsigned)


@rule
def with_last_index(rank: Value) -> Value:
    """The lowest rank of the same key, for ranks of 64 bits or more."""
    words = words_of(rank)
    return from_words((uint32(0),) * (len(words) // 2) + words[len(words) // 2 :])


@rule
def element_for(key: Value, ELEMENT: Value, order: Order) -> Value:
    """An element with this key, or the lowest element if the key is below them all."""
    raised = element_of(maximum(key, -like(key, order.infinity)) if order.FLOATING else key, order)[0]
    if order.FLOATING:
        raised = select(key == like(key, order.nan_key), key.type.max, raised)
    return ELEMENT(raised >> raised.type.bits - ELEMENT.bits)


@routine
def winner_of(rows: Rows, base: int64, rank: Value, needs_value: Value) -> tuple[int64, Value]:
    """The index and the element behind a rank of the row at `base`."""
    ELEMENT = rows.x.type
    # The clamp matters only if the caller changes the array while kernels read it.
    index = int64(min(uint64(index_of(rank, rows.last_tie != 0)), uint64(rows.n - 1)))
    raised, is_known = element_of(key_in(rank, ELEMENT), rows.order)
    element = ELEMENT(raised >> raised.type.bits - ELEMENT.bits)
    if needs_value and not is_known:
        element = rows.x[base + locate(index, rows.along)[0]]
    return index, element


@routine
def store_winner(rows: Rows, winners: Winners, row: int64, slot: int64, rank: Value) -> None:
    base, at = locate(row, rows.dims)
    index, element = winner_of(rows, base, rank, winners.has_values != 0)
    store_index(winners, at + slot * winners.slot_stride, index)
    if winners.has_values != 0:
        winners.values[at + slot * winners.slot_stride] = element
