"""NumPy's masked arrays are refused: kernels would read what the mask hides."""

from typing import Any

from .base import refused


def signature(array: Any) -> tuple[Any, ...]:
    return refused("must not be a masked array; pass its .filled(value)")
