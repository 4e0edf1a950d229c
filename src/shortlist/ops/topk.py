"""Top-k."""

import math
from typing import Any, NamedTuple

from ..integrations.tracing import is_traced, traced
from ..planning.dispatch import call_on_one
from ..planning.operator import Description, Operator, plannable
from ..spec import Spec
from .axes import Axis, plain_axis, resolve_axes
from .checks import flag, integer
from .selection import BestK, checked_index_dtype, selection_fields


class TopK(NamedTuple):
    values: Any
    indices: Any


def _describe(x: Spec, k: int, axis: Axis, largest: Any, is_sorted: Any, index_dtype: Any, layout: Any) -> Description:
    if axis == ():
        raise ValueError("topk: axis must name at least one axis, or be None for all, got ()")
    axes = resolve_axes("topk", axis, layout, len(x.shape))
    n = math.prod(x.shape[axis] for axis in axes)
    if not 0 <= k <= n:
        raise ValueError(f"topk: k must be from 0 to {n} for axis {axis!r} of shape {x.shape}, got {k}")
    largest = flag("topk", "largest", largest)
    flag("topk", "sorted", is_sorted)  # Ordering the winners costs little beside finding them, so kernels always do.
    index = checked_index_dtype("topk", index_dtype, ("int64", "int32", "uint32"), n)
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    shape.insert(min(axes, default=0), k)
    fields = selection_fields(x, axes, k, index, has_values=True)
    problem = BestK(**fields, largest=largest, nan_wins=largest) if x.size and k else None
    return Description(problem, (Spec(tuple(shape), x.dtype, x.device), Spec(tuple(shape), index.name, x.device)), TopK)


TOPK = Operator("topk", ("x",), _describe)


@plannable
def topk(
    x: Any,
    k: int,
    axis: Any = -1,
    *,
    largest: bool = True,
    sorted: bool = True,
    index_dtype: Any = "int64",
    layout: str | None = None,
    out: Any = None,
) -> TopK:
    """Return the `k` largest (or smallest) values along `axis` and their indices, best first.

    Equal values keep index order and NaN ranks above infinity, on every device. Several axes are flattened in the
    order given, and replaced by one of length `k` at the smallest of their positions. `out` is a pair.

    >>> import numpy as np
    >>> topk(np.array([3.0, 9.0, 1.0, 9.0]), 2)
    TopK(values=array([9., 9.]), indices=array([1, 3]))
    """
    if is_traced(x):
        return traced("topk", x, k, axis, largest, sorted, index_dtype, layout, out=out)
    if type(k) is not int:
        k = integer("topk", "k", k)
    if type(axis) is not int:
        axis = plain_axis("topk", axis)
    return call_on_one(TOPK, x, (k, axis, largest, sorted, index_dtype, layout), out)
