"""Order keys: signed integers that compare as the elements should rank, whatever their dtype or direction."""

from typing import NamedTuple

from ..dtypes import DType
from ..language import Const, Value, bitcast, float32, int32, int64, like, rule, select

_FLOAT32_INFINITY = 0x7F80_0000


class Order(NamedTuple):
    """How bits become keys. Direction and dtype are run-time values, so one kernel serves an item size."""

    flip: int64
    infinity: int64
    nan_key: int64
    FLOATING: Const


def order_for(dtype: DType, *, largest: bool, nan_wins: bool, key_bytes: int = 0) -> Order:
    """The order of `dtype`. With `key_bytes`, elements sit in the top bits of a wider key, with zeros below."""
    padding = 8 * max(0, key_bytes - dtype.itemsize)
    flip = (0 if largest else -1) ^ (dtype.bits.min if dtype.kind in "bu" else 0)
    nan_key = dtype.bits.max if nan_wins else dtype.bits.min
    return Order(flip << padding, dtype.infinity << padding, nan_key << padding, dtype.kind == "f")


KEYS_AS_THEY_ARE = Order(0, 0, 0, False)


@rule
def number_key(bits: Value, order: Order) -> Value:
    """The key of an element that is not NaN."""
    flipped = bits ^ like(bits, order.flip)
    if not order.FLOATING:
        return flipped
    magnitude = bits & bits.type.max
    return select(flipped < 0, -magnitude, magnitude)


@rule
def order_key(bits: Value, order: Order) -> Value:
    """The key of an element: the greater key ranks first. Both zeros share a key, and so do all NaNs."""
    if not order.FLOATING:
        return number_key(bits, order)
    is_nan = bits & bits.type.max > like(bits, order.infinity)
    return select(is_nan, like(bits, order.nan_key), number_key(bits, order))


@rule
def element_of(key: Value, order: Order) -> tuple[Value, Value]:
    """The bits behind a key, and whether it tells them: it does not keep the sign of a zero or the bits of a NaN."""
    if not order.FLOATING:
        return key ^ like(key, order.flip), True
    magnitude = select(key < 0, -key, key)
    sign = (key ^ like(key, order.flip)) & key.type.min
    return magnitude | sign, (key != 0) & (key != like(key, order.nan_key))


@rule
def score_key(score: Value) -> Value:
    """The key of a float32 detection score. NaN is below every threshold."""
    return order_key(bitcast(score, int32), Order(0, _FLOAT32_INFINITY, int32.min, True))


@rule
def score_of(key: Value) -> Value:
    return bitcast(select(key < 0, -key | int32.min, key), float32)
