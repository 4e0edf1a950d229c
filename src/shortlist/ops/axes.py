"""Axes given as numbers, letters, tuples or arrays, and the merging of strided dimensions."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.exceptions import AxisError

from ..arrays import to_host
from .checks import integer

Axis = int | str | tuple[int | str, ...] | None
Dim = tuple[Any, int, int]  # A size, and the strides in two arrays.


def plain_axis(op: str, axis: Any) -> Axis:
    """`axis` as a value that can be part of a cache key."""
    if axis is None or isinstance(axis, str):
        return axis
    if isinstance(axis, tuple | list):
        return tuple(part if isinstance(part, str) else integer(op, "axis", part) for part in axis)
    if hasattr(axis, "shape") and not isinstance(axis, np.generic):
        values = to_host(axis, op, "axis")
        if values.dtype.kind not in "iu":
            raise TypeError(f"{op}: an axis given as an array must have an integer dtype, got {values.dtype}")
        if values.size != 1:
            raise ValueError(f"{op}: an axis given as an array must have one element, got shape {values.shape}")
        return values.item()
    return integer(op, "axis", axis)


def resolve_axes(op: str, axis: Axis, layout: Any, rank: int) -> tuple[int, ...]:
    """The positions of the axes, in the order given. None is all of them."""
    if layout is not None:
        if not isinstance(layout, str):
            raise TypeError(f"{op}: layout must be a string such as 'bfyx' or 'NHWC', got {layout!r}")
        if len(layout) != rank or len(set(layout)) != rank or not all(map(str.isalpha, layout)):
            raise ValueError(f"{op}: layout must have {rank} different letters, one for each axis, got {layout!r}")
    if axis is None:
        return tuple(range(rank))
    positions = []
    for part in axis if isinstance(axis, tuple) else (axis,):
        if isinstance(part, int):
            if rank == 0:
                raise AxisError(f"{op}: axis must be None for an array of no dimensions, got {part}")
            if not -rank <= part < rank:
                raise AxisError(f"{op}: axis must be from {-rank} to {rank - 1} for {rank} dimensions, got {part}")
            positions.append(part % rank)
        elif layout is None:
            raise ValueError(f"{op}: axis {part!r} is given by letter, so pass a layout, such as layout='bfyx'")
        elif not part or not set(part) <= set(layout):
            raise ValueError(f"{op}: axis must be letters of the layout {layout!r}, got {part!r}")
        else:
            positions += map(layout.index, part)
    if len(set(positions)) != len(positions):
        raise ValueError(f"{op}: axis must name each axis at most once, got {axis!r}")
    return tuple(positions)


def merged(dims: Iterable[Dim]) -> tuple[Dim, ...]:
    """The fewest dims, innermost first as given, that walk the same offsets. A size that is no int stays apart."""
    result: list[Dim] = []
    for size, stride, other_stride in dims:
        if size == 1:
            continue
        if result and isinstance(size, int) and isinstance(result[-1][0], int):
            inner, inner_stride, inner_other = result[-1]
            if stride == inner * inner_stride and other_stride == inner * inner_other:
                result[-1] = (inner * size, inner_stride, inner_other)
                continue
        result.append((size, stride, other_stride))
    return tuple(result) or ((1, 1, 0),)
