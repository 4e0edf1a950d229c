"""argmax and argmin."""

import functools
import math
from typing import Any

from ..integrations.tracing import is_traced, traced
from ..planning.dispatch import call_on_one
from ..planning.operator import Description, Operator, plannable
from ..spec import Spec
from .axes import Axis, plain_axis, resolve_axes
from .checks import flag, one_of
from .selection import BestIndex, checked_index_dtype, selection_fields

_INDEX_DTYPES = ("int64", "int32", "uint32", "uint16", "uint8")


def _describe(op: str, x: Spec, axis: Axis, keepdims: Any, ties: Any, index_dtype: Any, layout: Any) -> Description:
    if axis == ():
        raise ValueError(f"{op}: axis must name at least one axis, or be None for all, got ()")
    axes = resolve_axes(op, axis, layout, len(x.shape))
    n = math.prod(x.shape[axis] for axis in axes)
    if n == 0:
        raise ValueError(f"{op}: axis {axis!r} of shape {x.shape} is empty; it needs at least one element")
    keepdims = flag(op, "keepdims", keepdims)
    last_tie = one_of(op, "ties", ties, ("first", "last")) == "last"
    index = checked_index_dtype(op, index_dtype, _INDEX_DTYPES, n)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes)
    fields = selection_fields(x, axes, 1, index, has_values=False)
    problem = BestIndex(**fields, largest=op == "argmax", nan_wins=True, last_tie=last_tie) if x.size else None
    return Description(problem, (Spec(shape, index.name, x.device),))


ARGMAX = Operator("argmax", ("x",), functools.partial(_describe, "argmax"))
ARGMIN = Operator("argmin", ("x",), functools.partial(_describe, "argmin"))


@plannable
def argmax(
    x: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
    ties: str = "first",
    index_dtype: Any = "int64",
    layout: str | None = None,
    out: Any = None,
) -> Any:
    """Return the index of the largest element along `axis`. Several axes are flattened in the order given.

    NaN beats every number. Among equals the first wins, or the last with `ties="last"`, on every device.

    >>> import numpy as np
    >>> argmax(np.array([[1, 3, 3], [5, 0, 2]]), axis=1)
    array([1, 0])
    """
    if is_traced(x):
        return traced("argmax", x, axis, keepdims, ties, index_dtype, layout, out=out)
    if axis is not None and type(axis) is not int:
        axis = plain_axis("argmax", axis)
    return call_on_one(ARGMAX, x, (axis, keepdims, ties, index_dtype, layout), out)


@plannable
def argmin(
    x: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
    ties: str = "first",
    index_dtype: Any = "int64",
    layout: str | None = None,
    out: Any = None,
) -> Any:
    """Return the index of the smallest element along `axis`. As in `argmax`, NaN beats every number.

    >>> import numpy as np
    >>> argmin(np.array([[1, 3, 1], [5, 0, 2]]), axis=1, ties="last")
    array([2, 1])
    """
    if is_traced(x):
        return traced("argmin", x, axis, keepdims, ties, index_dtype, layout, out=out)
    if axis is not None and type(axis) is not int:
        axis = plain_axis("argmin", axis)
    return call_on_one(ARGMIN, x, (axis, keepdims, ties, index_dtype, layout), out)
