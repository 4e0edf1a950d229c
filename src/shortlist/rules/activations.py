"""exp, sigmoid and softmax in float32, from operations that round alike on every device."""

import math

from ..language import Value, bitcast, float32, int32, int64, maximum, minimum, rule, select

_ROUNDER = 1.5 * 2**23  # Adding it pushes the fraction out of a float32, and leaves the integer in its low bits.
_LN2_HIGH = 355 / 512  # Short enough that its product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_SOFTMAX_UNIT = 2.0**40
MAX_SOFTMAX_CLASSES = 2**22  # Their terms must fit an int64.


def _power_of_two(exponent: Value) -> Value:
    return bitcast(exponent + 127 << 23, float32)


@rule
def exp(x: Value) -> Value:
    """e to the x, within 1.5 ulp: a power of two times a Taylor series of the remainder."""
    x = minimum(89.0, maximum(-104.0, x))
    rounded = x * math.log2(math.e) + _ROUNDER
    whole = rounded - _ROUNDER
    rest = x - whole * _LN2_HIGH - whole * _LN2_LOW
    series = float32(1 / math.factorial(7))
    for power in range(6, 1, -1):
        series = series * rest + 1 / math.factorial(power)
    exponent = bitcast(rounded, int32) - bitcast(float32(_ROUNDER), int32)
    half = exponent >> 1  # Two factors, because the whole power may not be a normal float32.
    return (series * (rest * rest) + rest + 1.0) * _power_of_two(half) * _power_of_two(exponent - half)


@rule
def sigmoid(x: Value) -> Value:
    return 1.0 / (1.0 + exp(-x))


@rule
def softmax_term(logit: Value, top: Value) -> Value:
    """A class's part of the softmax sum, in fixed point: integers add up alike however the work is split."""
    return int64(maximum(exp(logit - top), 0.0) * _SOFTMAX_UNIT)


@rule
def softmax_total(sum_of_terms: Value) -> Value:
    return float32(sum_of_terms) * (1 / _SOFTMAX_UNIT)


@rule
def higher_logit(logit: Value, best: Value, ACTIVATION: str | None) -> Value:
    """A step of a running maximum. A NaN is passed over, unless softmax spreads it to the whole anchor."""
    if ACTIVATION == "softmax":
        return select((logit > best) | (logit != logit), logit, best)
    return maximum(logit, best)


@rule
def activate(logit: Value, top: Value, total: Value, ACTIVATION: str | None) -> Value:
    """A class score. Only softmax uses `top` and `total`, the anchor's highest logit and its sum."""
    if ACTIVATION == "softmax":
        return exp(logit - top) / total
    return sigmoid(logit) if ACTIVATION == "sigmoid" else logit
