"""NumPy's masked arrays are refused: kernels would read what the mask hides."""

from typing import Any

from .base import UnsupportedError


def _refuse(shape: None) -> None:
    raise UnsupportedError("must not be a masked array; pass its .filled(value)")


def signature(array: Any) -> tuple[Any, ...]:
    return _refuse, None
