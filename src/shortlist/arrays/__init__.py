"""One adapter for each array library.

An adapter module has `signature(array)`, which is on the path of every call. It returns a hashable tuple: a function
`inspect`, the shape (or None), and whatever else decides a plan. `inspect(*the rest)` returns an Operand or a Detour.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .base import Detour, Library, Operand, UnsupportedError

__all__ = ["SIGNATURES", "Detour", "Library", "Operand", "operand_of", "signature", "to_host"]

# (module, class, adapter). A library is considered only if the user has imported it.
_ADAPTERS = (
    ("numpy.ma", "MaskedArray", "masked"),
    ("numpy", "ndarray", "numpy"),
    ("torch", "Tensor", "torch"),
    ("cupy", "ndarray", "cupy"),
    ("pyopencl.array", "Array", "pyopencl"),
)


class _Signatures(dict[type, Callable[[Any], Any]]):
    def __missing__(self, array_type: type) -> Callable[[Any], Any]:
        adapter = "sequences"
        for module, name, candidate in _ADAPTERS:
            if issubclass(array_type, getattr(sys.modules.get(module), name, ())):
                adapter = candidate
                break
        self[array_type] = importlib.import_module(f"{__name__}.{adapter}").signature
        return self[array_type]


SIGNATURES = _Signatures({type(None): lambda absent: None})


def signature(array: Any) -> Any:
    return SIGNATURES[type(array)](array)


def operand_of(key: Any, operator: str, argument: str) -> Operand | Detour | None:
    """What a signature stands for."""
    try:
        return key and key[0](*key[1:])
    except UnsupportedError as error:
        raise TypeError(f"{operator}: {argument} {error}") from None


def to_host(array: Any, operator: str, argument: str) -> np.ndarray:
    """A small array of settings as a NumPy array. On a GPU this waits for the device."""
    operand = operand_of(signature(array), operator, argument)
    return operand.library.to_host(array) if isinstance(operand, Operand) and operand.library else np.asarray(array)
