"""take_along_axis."""

import math
from typing import Any

from ..integrations.tracing import is_traced, traced
from ..planning.dispatch import call
from ..planning.operator import Description, Operator, plannable
from ..spec import Spec
from .axes import Axis, Dim, plain_axis, resolve_axes
from .checks import integer_array
from .gather import checked_mode, index_check, indexed_gather, make_step, raising_out_of_range, refuse_empty_axis

_OP = "take_along_axis"


def _describe(x: Spec, indices: Spec | None, axis: Axis, mode: Any) -> Description:
    indices = integer_array(_OP, "indices", indices)
    if not isinstance(axis, int):
        raise TypeError(f"{_OP}: axis must be one integer, got {axis!r}")
    (along,) = resolve_axes(_OP, axis, None, len(x.shape))
    if len(indices.shape) != len(x.shape):
        raise ValueError(f"{_OP}: indices must have {len(x.shape)} dimensions like x, got shape {indices.shape}")
    dims: list[Dim] = []
    for position, (size, stride, picks, pick_stride) in enumerate(
        zip(x.shape, x.steps, indices.shape, indices.steps, strict=True)
    ):
        if position == along or size == 1:
            dims.append((picks, 0, pick_stride))
        elif picks in (1, size):
            dims.append((size, stride, pick_stride * (picks != 1)))
        else:
            raise ValueError(
                f"{_OP}: indices must broadcast with x's shape {x.shape} off axis {axis}, got shape {indices.shape}"
            )
    behaviour, bound = checked_mode(_OP, mode), x.shape[along]
    shape = tuple(size for size, _, _ in dims)
    size = math.prod(shape)
    refuse_empty_axis(_OP, bound, size)
    checks = mode == "raise" and size > 0
    step = make_step(dims, x.element.itemsize, size, x.steps[along], bound)
    return Description(
        indexed_gather(x, indices, behaviour, [step], index_check(indices, bound) if checks else None)
        if size
        else None,
        (Spec(shape, x.dtype, x.device),),
        finish=raising_out_of_range(_OP, bound) if checks else None,
        instead_of_waiting="mode='clip'",
    )


TAKE_ALONG_AXIS = Operator(_OP, ("x", "indices"), _describe)


@plannable
def take_along_axis(x: Any, indices: Any, axis: Any = -1, *, mode: str = "raise", out: Any = None) -> Any:
    """Pick elements of `x` along `axis`, row by row, broadcasting as `numpy.take_along_axis` does.

    `mode` is as in `index_select`.

    >>> import numpy as np
    >>> take_along_axis(np.array([[10, 20, 30], [40, 50, 60]]), np.array([[2], [0]]))
    array([[30],
           [40]])
    """
    if is_traced(x):
        return traced(_OP, x, indices, axis, mode, out=out)
    if type(axis) is not int:
        axis = plain_axis(_OP, axis)
    return call(TAKE_ALONG_AXIS, (x, indices), (axis, mode), (), out)
