"""A plan's quickest call: NumPy arrays in, `out=` given, and every check made natively on the arrays' headers."""

import array
import ctypes
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from ..cpu import pool
from ..cpu.checked_run import NOT_INDIRECT, Check, check_and_run, table_of
from ..cpu.loader import kernel_address
from ..cpu.runtime import native_function, program_of
from ..planning.schedule import Schedule
from . import Operand, operand_of, signature

# Words of a PyArrayObject, as NumPy's ABI fixes them for its own macros. The rank and the flags are 32 bits.
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(object.__basicsize__ // 8, object.__basicsize__ // 8 + 7)
_TYPE = _DATA - 1
_WRITEABLE, _ALL, _INT = 0x400, -1, 2**32 - 1


def _checks(position: int, model: np.ndarray, is_output: bool) -> list[Check]:
    checks = [
        Check(position, _TYPE, NOT_INDIRECT, _ALL, id(np.ndarray)),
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
    program = program_of(schedule, len(models), threads=1)
    words = array.array(
        "q", table_of(kernel_address(pool.run_program), program.buffer_info()[0], _DATA, checks, extents)
    )
    table: Any = (ctypes.c_int64 * len(words)).from_buffer(words)
    table.refers_to = program, [model.dtype for model in models]
    run, pack, count = native_function(check_and_run), struct.Struct("Q" * len(models)).pack, len(inputs)

    def into_one(inputs: Any, out: Any) -> Any:
        return None if len(inputs) != count or run(table, pack(*map(id, inputs), id(out))) else out

    def into_pair(inputs: Any, out: Any) -> Any:
        if len(inputs) != 1 or not isinstance(out, tuple) or len(out) != 2:
            return None
        if run(table, pack(id(inputs[0]), id(out[0]), id(out[1]))):
            return None
        return out if type(out) is result_type else tuple.__new__(result_type, out)

    return into_pair if result_type else into_one
