"""`Spec`: all that planning needs to know about an array."""

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .dtypes import DTYPES, DType, dtype_name

WIDEST_LOAD = 16


def c_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


@dataclass(frozen=True)
class Spec:
    """An array without its data. `strides` count elements, and None is C order.

    >>> Spec((64, 151936), "bfloat16", device="cuda:0")
    Spec(shape=(64, 151936), dtype='bfloat16', device='cuda:0', strides=None)
    """

    shape: tuple[int, ...]
    dtype: str
    device: str = "cpu"
    strides: tuple[int, ...] | None = None
    # The power of two, up to WIDEST_LOAD, that divides the address. Plans accept arrays of any alignment.
    alignment: int = field(default=WIDEST_LOAD, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        shape = _integers("shape", self.shape)
        if min(shape, default=0) < 0:
            raise ValueError(f"Spec: shape must hold no negative size, got {shape}")
        dtype = dtype_name(self.dtype)
        if dtype not in DTYPES:
            raise TypeError(f"Spec: dtype must be one of {', '.join(DTYPES)}, got {self.dtype!r}")
        device = {"cpu:0": "cpu", "cuda": "cuda:0", "opencl": "opencl:0"}.get(str(self.device), str(self.device))
        if device != "cpu" and not re.fullmatch(r"(cuda|opencl):(0|[1-9][0-9]*)", device):
            raise ValueError(f"Spec: device must be 'cpu', 'cuda:N' or 'opencl:N', got {self.device!r}")
        strides = self.strides
        if strides is not None:
            strides = _integers("strides", strides)
            if len(strides) != len(shape):
                raise ValueError(f"Spec: strides must have one entry for each axis of shape {shape}, got {strides}")
            # An axis of one element has no real stride, and libraries report different ones for it.
            strides = tuple(s if size > 1 else c for size, s, c in zip(shape, strides, c_strides(shape), strict=True))
            if 0 in shape or strides == c_strides(shape):
                strides = None
        vars(self).update(shape=shape, dtype=dtype, device=device, strides=strides)

    @property
    def element(self) -> DType:
        return DTYPES[self.dtype]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def steps(self) -> tuple[int, ...]:
        """The strides, written out for C order too."""
        return self.strides or c_strides(self.shape)

    @property
    def extent(self) -> tuple[int, int]:
        """The element offsets, from the first element, at which the array's memory starts and ends."""
        if self.strides is None:
            return 0, self.size
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + 1

    @property
    def byte_extent(self) -> tuple[int, int]:
        start, end = self.extent
        return start * self.element.itemsize, end * self.element.itemsize

    @property
    def span(self) -> int:
        """The bytes from the array's lowest address to its highest, gaps included."""
        start, end = self.byte_extent
        return end - start


def _integers(name: str, values: Any) -> tuple[int, ...]:
    try:
        entries = tuple(values)
        if bool not in map(type, entries):
            return tuple(map(operator.index, entries))
    except TypeError:
        pass
    raise TypeError(f"Spec: {name} must be a sequence of integers, got {values!r}")
