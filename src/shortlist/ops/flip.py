"""flip."""

from typing import Any

from ..integrations.tracing import is_traced, traced
from ..language import int8
from ..planning.dispatch import call_on_one
from ..planning.operator import Description, Operator, plannable
from ..planning.schedule import Ref
from ..rules.indices import CLIP
from ..spec import Spec
from .axes import Axis, plain_axis, resolve_axes
from .gather import Gather, make_step


def _describe(x: Spec, axis: Axis, layout: Any) -> Description:
    axes = resolve_axes("flip", axis, layout, len(x.shape))
    steps = x.steps
    dims = [(size, -steps[axis] if axis in axes else steps[axis], 0) for axis, size in enumerate(x.shape)]
    last = sum((x.shape[axis] - 1) * steps[axis] for axis in axes)
    step = make_step(dims, x.element.itemsize, x.size, offset=last)
    problem = Gather(Ref(0, int8), x.alignment, x.span, None, CLIP, [step], Ref(1, int8)) if x.size else None
    return Description(problem, (Spec(x.shape, x.dtype, x.device),))


FLIP = Operator("flip", ("x",), _describe)


@plannable
def flip(x: Any, axis: Any, *, layout: str | None = None, out: Any = None) -> Any:
    """Return a contiguous copy of `x`, reversed along one axis, several, or all if `axis` is None.

    >>> import numpy as np
    >>> flip(np.array([[1, 2, 3]]), "x", layout="yx")
    array([[3, 2, 1]])
    """
    if is_traced(x):
        return traced("flip", x, axis, layout, out=out)
    if type(axis) is not int:
        axis = plain_axis("flip", axis)
    return call_on_one(FLIP, x, (axis, layout), out)
