"""A plan's quickest call: NumPy arrays in, `out=` given, and every check made natively on the arrays' headers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..cpu.checked_run import NOT_INDIRECT, Check, checked_function
from ..cpu.interpreter import FIRST_FIELD, TYPE_FIELD
from ..cpu.runtime import program_of
from ..planning.schedule import Schedule
from . import Operand, operand_of, signature

# Words of a PyArrayObject, as NumPy's ABI fixes them for its own macros. The rank and the flags are 32 bits.
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(FIRST_FIELD, FIRST_FIELD + 7)
_WRITEABLE, _ALL, _INT = 0x400, -1, 2**32 - 1


def _checks(position: int, model: np.ndarray, is_output: bool) -> list[Check]:
    checks = [
        Check(position, TYPE_FIELD, NOT_INDIRECT, _ALL, id(np.ndarray)),
        Check(position, _DTYPE, NOT_INDIRECT, _ALL, id(model.dtype)),
        Check(position, _RANK, NOT_INDIRECT, _INT, model.ndim),
        Check(position, _FLAGS, NOT_INDIRECT, _WRITEABLE * is_output, _WRITEABLE * is_output),
    ]
    for field, values in ((_SHAPE, model.shape), (_STRIDES, model.strides)):
        checks += [Check(position, field, axis, _ALL, value) for axis, value in enumerate(values)]
    return checks


def shortcut_for(schedule: Schedule, inputs: Any, out: Any, result_type: Any) -> Callable[..., Any] | None:
    """A function of (inputs, out) for arrays just like these, which a plan has accepted.

    It returns None, having written nothing, for any others, and whenever the kernels have something to report.
    """
    models = [*inputs, *(out if result_type else (out,))]
    if any(type(model) is not np.ndarray for model in models) or any(step.groups > 1 for step in schedule.launches):
        return None
    checks, extents = [], []
    for position, model in enumerate(models):
        operand, is_output = operand_of(signature(model), "plan", "out"), position >= len(inputs)
        if not isinstance(operand, Operand) or (is_output and operand.spec.strides):
            return None
        checks += _checks(position, model, is_output)
        extents.append((*operand.spec.byte_extent, is_output))
    program = program_of(schedule, len(models), scalar_format="", threads=1)
    run, count = checked_function(program, checks, extents, [model.dtype for model in models]), len(inputs)

    def into_one(inputs: Any, out: Any) -> Any:
        return None if len(inputs) != count or run(*inputs, out) else out

    def into_pair(inputs: Any, out: Any) -> Any:
        if len(inputs) != 1 or not isinstance(out, tuple) or len(out) != 2:
            return None
        if run(inputs[0], out[0], out[1]):
            return None
        return out if type(out) is result_type else tuple.__new__(result_type, out)

    return into_pair if result_type else into_one
