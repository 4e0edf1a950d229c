"""index_select."""

import math
from typing import Any

from ..integrations.tracing import is_traced, traced
from ..planning.dispatch import call, roomy_runner
from ..planning.operator import Description, Operator, plannable
from ..planning.schedule import Scalar
from ..spec import Spec, c_strides
from .axes import Axis, Dim, plain_axis, resolve_axes
from .checks import integer_array
from .gather import Step, checked_mode, index_check, indexed_gather, make_step, raising_out_of_range, refuse_empty_axis

_OP = "index_select"
_LENGTH, _BOUND = Scalar(0), Scalar(1)


def _steps(x: Spec, indices: Spec, axes: tuple[int, ...], resizable: bool) -> tuple[list[Step], tuple[int, ...]]:
    """One step for each axis, the outermost first since it moves the longest runs, and the shape that results."""
    picks: list[Dim] = [(size, 0, stride) for size, stride in zip(indices.shape, indices.steps, strict=True)]
    if resizable:
        picks = [(_LENGTH, 0, indices.steps[0])]
    shape, strides, steps = x.shape, x.steps, []
    for axis in sorted(axes):
        dims: list[Dim] = [(size, stride, 0) for size, stride in zip(shape, strides, strict=True)]
        dims[axis : axis + 1] = picks
        bound, axis_stride = _BOUND if resizable else shape[axis], strides[axis]
        shape = (*shape[:axis], *indices.shape, *shape[axis + 1 :])
        strides = c_strides(shape)
        steps.append(make_step(dims, x.element.itemsize, math.prod(shape), axis_stride, bound))
    return steps, shape


def _describe(x: Spec, indices: Spec | None, axis: Axis, mode: Any, layout: Any, resizable: bool) -> Description:
    """If `resizable`, the lengths of x and of the indices are upper bounds, and the true ones come as scalars."""
    if indices is None or not indices.shape:
        raise TypeError(
            f"{_OP}: indices must be an array of rank 1 or more, got a scalar or None; "
            "the argument order is index_select(x, indices, axis), not torch's (x, dim, index)"
        )
    integer_array(_OP, "indices", indices)
    if axis is None or axis == ():
        raise ValueError(f"{_OP}: axis must name at least one axis, got {axis}")
    axes = resolve_axes(_OP, axis, layout, len(x.shape))
    if len(axes) > 1 and len(indices.shape) != 1:
        raise ValueError(f"{_OP}: indices must be 1-D to select along several axes, got shape {indices.shape}")
    behaviour = checked_mode(_OP, mode)
    shortest = min(x.shape[axis] for axis in axes)
    refuse_empty_axis(_OP, shortest, indices.size)
    steps, shape = _steps(x, indices, axes, resizable)
    bound = _BOUND if resizable else shortest
    checks = mode == "raise" and indices.size > 0
    check = index_check(indices, bound, _LENGTH if resizable else None) if checks else None
    return Description(
        indexed_gather(x, indices, behaviour, steps, check) if checks or math.prod(shape) else None,
        (Spec(shape, x.dtype, x.device),),
        scalar_format="qq" * resizable,
        finish=raising_out_of_range(_OP, bound) if checks else None,
        instead_of_waiting="mode='clip'",
    )


INDEX_SELECT = Operator(_OP, ("x", "indices"), _describe)


@plannable
def index_select(
    x: Any, indices: Any, axis: Any = 0, *, mode: str = "raise", layout: str | None = None, out: Any = None
) -> Any:
    """Return the slices of `x` at `indices` along `axis`, as `numpy.take` does.

    With several axes, the same 1-D indices apply to each. Indices from -n to n - 1 are valid. Others raise
    IndexError, or are brought into range by `mode="clip"` or `"wrap"`, which need no wait for a GPU.

    >>> import numpy as np
    >>> index_select(np.array([10, 20, 30]), np.array([2, 0, -1]))
    array([30, 10, 30])
    """
    if is_traced(x):
        return traced(_OP, x, indices, axis, mode, layout, out=out)
    if isinstance(indices, int) or (type(axis) is not int and getattr(indices, "ndim", 1) == 0):
        indices = None  # torch's argument order; say so before its index tensor is taken for an axis.
        axis = 0
    elif type(axis) is not int:
        axis = plain_axis(_OP, axis)
    # Picking rows, such as the boxes that NMS kept: both lengths change from call to call.
    if axis == 0 and out is None and getattr(indices, "ndim", 0) == 1 and getattr(x, "ndim", 0):
        if runner := roomy_runner(INDEX_SELECT, (x, indices), (0, mode, layout, True)):
            length = indices.shape[0]
            return runner((x, indices), (length, x.shape[0]), None, length)
    return call(INDEX_SELECT, (x, indices), (axis, mode, layout, False), (), out)
