"""Reading any dtype as a real number, with integer operations where devices lack the format."""

from ..dtypes import DTYPES
from ..language import Value, bitcast, convert, float32, float64, int32, like, rule, select


def _from_float16(bits: Value) -> Value:
    widened = int32(bits)
    magnitude = widened & 0x7FFF
    rebiased = (magnitude << 13) + select(magnitude >= 0x7C00, int32(224 << 23), 112 << 23)
    subnormal = bitcast(float32(magnitude) * 2.0**-24, int32)
    return bitcast(select(magnitude < 0x400, subnormal, rebiased) | (widened & int32.min), float32)


@rule
def real_value(bits: Value, DTYPE: str, scale: Value, zero_point: Value) -> Value:
    """The number that `bits` stand for: float64 for that dtype, else float32. Integers are dequantised."""
    if DTYPES[DTYPE].kind != "f":
        return (float32(convert(bits, DTYPES[DTYPE].integer)) - zero_point) * scale
    if DTYPE == "float16":
        return _from_float16(bits)
    if DTYPE == "bfloat16":
        return bitcast(int32(bits) << 16, float32)
    return bitcast(bits, float64 if DTYPE == "float64" else float32)


@rule
def canonical(number: Value) -> Value:
    """`number` with any NaN replaced by the usual one, since devices make NaNs with different bits."""
    return select(number == number, number, like(number, float("nan")))
