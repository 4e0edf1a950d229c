"""Score thresholds as the lowest key that passes, so that kernels compare integers."""

import math
import struct

import numpy as np

from ..dtypes import DType
from ..language import int32

NOTHING_PASSES = int32.max  # Above the key of float32 infinity.
_FORMATS = {4: (struct.Struct("f"), struct.Struct("i")), 8: (struct.Struct("d"), struct.Struct("q"))}


def _key_of_bits(bits: int, itemsize: int) -> int:
    return bits if bits >= 0 else -(bits + (1 << 8 * itemsize - 1))


def float_key(value: float, itemsize: int = 4) -> int:
    """The key of `value` after rounding to a float of that size."""
    as_float, as_integer = _FORMATS[itemsize]
    return _key_of_bits(as_integer.unpack(as_float.pack(value))[0], itemsize)


def lowest_key_above(threshold: float, dtype: DType) -> int:
    """The lowest key in `dtype` whose value exceeds `threshold`, itself rounded to float32 for the narrower floats."""
    if dtype.kind != "f":
        lowest = math.floor(min(max(threshold, -(2.0**65)), 2.0**65)) + 1
        return max(lowest + (0 if dtype.kind == "i" else dtype.bits.min), dtype.bits.min)
    if dtype.name == "bfloat16":
        return (float_key(threshold) >> 16) + 1
    if dtype.name == "float16":
        with np.errstate(over="ignore"):
            nearest = np.float16(np.float32(threshold))
        return _key_of_bits(int(nearest.view(np.int16)), 2) + int(nearest <= np.float32(threshold))
    return float_key(threshold, dtype.itemsize) + 1
