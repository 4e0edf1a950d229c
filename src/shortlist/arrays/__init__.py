"""One adapter for each array library.

An adapter module has `signature(array)`, which is on the path of every call. It returns a hashable tuple: a function
`inspect`, the shape (or None), and whatever else decides a plan. `inspect(*the rest)` returns an Operand or a Detour.
If subclasses need different functions, the module also has `signature_for(type)`.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .base import Detour, Library, Operand, UnsupportedError

__all__ = ["SIGNATURES", "Detour", "Library", "Operand", "described", "operand_of", "signature", "to_host"]

# (module, class, adapter). A library is considered only if the user has imported it.
_ADAPTERS = (
    ("numpy.ma", "MaskedArray", "masked"),
    ("numpy", "ndarray", "numpy"),
    ("torch", "Tensor", "torch"),
    ("cupy", "ndarray", "cupy"),
    ("pyopencl.array", "Array", "pyopencl"),
    ("jax", "Array", "jax"),
    ("jax.core", "Tracer", "jax"),
    ("dask.array", "Array", "dask"),
    (f"{__name__}.capsule", "View", "views"),
)


class _Signatures(dict[type, Callable[[Any], Any]]):
    def __missing__(self, array_type: type) -> Callable[[Any], Any]:
        adapter = "dlpack" if hasattr(array_type, "__dlpack__") else "sequences"
        for module, name, candidate in _ADAPTERS:
            if issubclass(array_type, getattr(sys.modules.get(module), name, ())):
                adapter = candidate
                break
        found = importlib.import_module(f"{__name__}.{adapter}")
        self[array_type] = found.signature_for(array_type) if hasattr(found, "signature_for") else found.signature
        return self[array_type]


SIGNATURES = _Signatures({type(None): lambda absent: None})


def signature(array: Any) -> Any:
    return SIGNATURES[type(array)](array)


def operand_of(key: Any, operator: str, argument: str) -> Operand | Detour | None:
    """What a signature stands for."""
    try:
        return key and key[0](*key[1:])
    except UnsupportedError as error:
        raise error.naming(operator, argument) from None


def _in_memory(array: Any, operator: str, argument: str) -> tuple[Any, Operand | Detour | None]:
    """The array once any conversion is made, and what it then stands for."""
    operand = operand_of(signature(array), operator, argument)
    if isinstance(operand, Detour) and operand.convert:
        try:
            return _in_memory(operand.convert(array, None), operator, argument)
        except UnsupportedError as error:
            raise error.naming(operator, argument) from None
    return array, operand


def described(array: Any, operator: str, argument: str) -> Any:
    """Something with the array's `shape` and `dtype`, which a list or a bare DLPack producer lacks."""
    array, operand = _in_memory(array, operator, argument)
    return operand.spec if isinstance(operand, Operand) else array


def to_host(array: Any, operator: str, argument: str) -> np.ndarray:
    """A small array of settings as a NumPy array. On a GPU this waits for the device."""
    array, operand = _in_memory(array, operator, argument)
    return operand.library.to_host(array) if isinstance(operand, Operand) and operand.library else np.asarray(array)
