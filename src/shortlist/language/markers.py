"""Decorators and annotations that tell the compilers what a function or a parameter is."""

import enum
from collections.abc import Callable
from typing import Any

Value = Any  # A scalar or a vector, of whatever type the caller passes.
Values = Any  # A list or tuple of them, of fixed length: on a GPU, registers.


class _Passing(enum.IntEnum):
    POINTER, CONST, TABLE = range(3)


Pointer: Any = _Passing.POINTER  # Memory; the launch gives the element type.
Const: Any = _Passing.CONST  # A Python value that is compiled in.
Table: Any = _Passing.TABLE  # A short list of int64 passed by value, such as sizes and strides.

RULES: list[Callable[..., Any]] = []
ROUTINES: list[Callable[..., Any]] = []
INLINED: list[Callable[..., Any]] = []


def rule[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a branch-free function. A compiler runs it on traced values, so `if` sees only compile-time constants."""
    RULES.append(function)
    return function


def routine[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a helper with loops or branches, which is compiled from its source."""
    ROUTINES.append(function)
    return function


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a routine on a hot path, which the CPU's compiler must inline. A GPU inlines every routine."""
    INLINED.append(function)
    return routine(function)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark an entry point. Its annotations say how a launch passes each argument."""
    return routine(function)


def unrolled(*bounds: int) -> range:
    """A `range` that a GPU unrolls, which makes the loop variable a compile-time constant."""
    return range(*bounds)


@rule
def length(table: Table) -> Value:
    """The number of entries in a table: a compile-time constant on a GPU."""
    return len(table) if isinstance(table, tuple) else table[-1]
