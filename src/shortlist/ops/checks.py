"""Checks of plain arguments. Every error names the operator, the argument, what it got and what would work."""

import functools
import math
import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ..spec import Spec

_FLOAT32_MAX = float(np.finfo(np.float32).max)
PLAIN = frozenset({type(None), bool, int, float, str})


def remembered[Checked](check: Callable[..., Checked]) -> Callable[..., Checked]:
    """Remember what `check` makes of plain values, which cannot change. Checking takes as long as a small call."""
    cached = functools.lru_cache(maxsize=64, typed=True)(check)
    return lambda *values: (cached if PLAIN.issuperset(map(type, values)) else check)(*values)


def integer(op: str, name: str, value: Any) -> int:
    if type(value) is int:
        return value
    if not isinstance(value, bool | np.bool_):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise TypeError(f"{op}: {name} must be an integer, got {value!r}")


def limit(op: str, name: str, value: Any) -> int | None:
    if value is not None and (value := integer(op, name, value)) < 0:
        raise ValueError(f"{op}: {name} must be 0 or more, or None for no limit, got {value}")
    return value


def flag(op: str, name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{op}: {name} must be True or False, got {value!r}")
    return bool(value)


def one_of(op: str, name: str, value: Any, choices: Collection[str | None]) -> Any:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{op}: {name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def number(op: str, name: str, value: Any) -> float:
    if type(value) is not float:
        if isinstance(value, bool | np.bool_) or not hasattr(value, "__float__") or getattr(value, "ndim", None):
            raise TypeError(f"{op}: {name} must be a number, got {value!r}")
        value = float(value)
    if value != value:
        raise ValueError(f"{op}: {name} must be a number, got NaN")
    return value


def float32_number(op: str, name: str, value: Any) -> float:
    """A number that `struct` can round to float32."""
    value = number(op, name, value)
    return value if abs(value) <= _FLOAT32_MAX else math.copysign(math.inf, value)


def positive(op: str, name: str, value: Any) -> float:
    value = number(op, name, value)
    if not 1e-37 < value <= _FLOAT32_MAX:
        raise ValueError(f"{op}: {name} must be above 0 and finite, got {value}")
    return value


def fraction(op: str, name: str, value: Any) -> float:
    value = number(op, name, value)
    if not 0 <= value <= 1:
        raise ValueError(f"{op}: {name} must be from 0 to 1, got {value}")
    return value


def eta_factor(op: str, value: Any) -> float:
    value = number(op, "eta", value)
    if not 0 < value <= 1:
        raise ValueError(f"{op}: eta must be above 0 and at most 1, got {value}")
    return value


def height_and_width(op: str, name: str, value: Any) -> tuple[int, int]:
    """A size in whole pixels or cells; one number stands for a square."""
    sizes = list(value) if isinstance(value, tuple) or np.ndim(value) else [value] * 2
    if len(sizes) != 2 or min(sizes := [integer(op, name, size) for size in sizes]) < 1:
        raise ValueError(f"{op}: {name} must be (height, width), both 1 or more, got {value!r}")
    return sizes[0], sizes[1]


def required(op: str, name: str, spec: Spec | None) -> Spec:
    if spec is None:
        raise TypeError(f"{op}: {name} must be an array, got None")
    return spec


def integer_array(op: str, name: str, spec: Spec | None) -> Spec:
    spec = required(op, name, spec)
    if spec.element.kind not in "iu":
        raise TypeError(f"{op}: {name} must have an integer dtype, got {spec.dtype}")
    return spec
