"""The problem behind argmax and top-k: the k best of each row, where a row is any strided walk."""

import math
from dataclasses import dataclass
from typing import Any

from ..dtypes import DTYPES, DType, dtype_name
from ..language import int8
from ..planning.schedule import Ref
from ..routines.addressing import Winners
from ..spec import Spec, c_strides
from .axes import Dim, merged


@dataclass
class Selection:
    x: Ref
    dtype: DType
    alignment: int
    end: int  # The element offset at which x's memory ends; loads may run on to there.
    rows: tuple[Dim, ...]  # (size, stride in x, stride in the outputs), the smallest stride first.
    along: tuple[Dim, ...]  # The walk through a row, innermost first.
    row_count: int
    n: int
    k: int
    winners: Winners
    largest: bool
    nan_wins: bool
    last_tie: bool = False

    @property
    def rows_are_contiguous(self) -> bool:
        return len(self.along) == 1 and self.along[0][1] == 1

    @property
    def rows_interleave(self) -> bool:
        """Whether the next row is nearer in memory than a row's own next element."""
        return self.row_count > 1 and abs(self.rows[0][1]) < min(abs(stride) for _, stride, _ in self.along)

    @property
    def columns(self) -> int:
        """How many rows lie side by side in memory, element by element."""
        return self.rows[0][0] if self.rows[0][1] == 1 else 1

    def tuning_class(self) -> tuple[Any, ...]:
        sizes = (self.row_count, self.n, self.k, self.columns)
        return self.dtype.itemsize, self.dtype.kind == "f", self.rows_are_contiguous, *map(int.bit_length, sizes)


class BestIndex(Selection):
    """argmax and argmin: k is 1, and no values are written."""


class BestK(Selection):
    """Top-k."""


def checked_index_dtype(op: str, index_dtype: Any, choices: tuple[str, ...], n: int) -> DType:
    name = dtype_name(index_dtype)
    if name not in choices:
        raise TypeError(f"{op}: index_dtype must be one of {', '.join(choices)}, got {index_dtype!r}")
    if n - 1 > DTYPES[name].integer.max:
        raise ValueError(f"{op}: index_dtype {name} cannot hold the indices of {n} elements; use int64")
    return DTYPES[name]


def selection_fields(x: Spec, axes: tuple[int, ...], k: int, index_dtype: DType, has_values: bool) -> dict[str, Any]:
    """The geometry of selecting along `axes`. The k results sit at the smallest of their positions."""
    steps = x.steps
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    slot = min(axes, default=0)
    output_shape = [x.shape[axis] for axis in kept]
    output_shape.insert(slot, k)
    output_steps = list(c_strides(output_shape))
    slot_stride = output_steps.pop(slot)
    rows = [(x.shape[axis], steps[axis], step) for axis, step in zip(kept, output_steps, strict=True)]
    rows.sort(key=lambda dim: abs(dim[1]) or math.inf)
    values, indices = Ref(1, x.element.bits), Ref(1 + has_values, int8)
    return {
        "x": Ref(0, x.element.bits),
        "dtype": x.element,
        "alignment": x.alignment,
        "end": x.extent[1],
        "rows": merged(rows),
        "along": merged((x.shape[axis], steps[axis], 0) for axis in reversed(axes)),
        "row_count": math.prod(x.shape[axis] for axis in kept),
        "n": math.prod(x.shape[axis] for axis in axes),
        "k": k,
        "winners": Winners(indices, index_dtype.itemsize, values, has_values, slot_stride),
    }
