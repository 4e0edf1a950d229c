"""Lists, tuples, numbers and whatever else `numpy.asarray` takes."""

import sys
from typing import Any

import numpy as np

from .base import Detour, Library, UnsupportedError, converting


def _holds(kind: type, values: Any) -> bool:
    if not isinstance(values, list | tuple):
        return False
    kinds = set(map(type, values))
    if any(issubclass(found, kind) for found in kinds):
        return True
    return any(issubclass(found, list | tuple) for found in kinds) and any(_holds(kind, value) for value in values)


def _convert(values: Any, home: Library | None) -> Any:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:  # The last two come from tensors in a list.
        raise UnsupportedError(f"must be an array, or a list that makes one, but: {error}") from None
    if "numpy.ma" in sys.modules and _holds(np.ma.MaskedArray, values):  # Their masks have just been dropped.
        raise UnsupportedError("must not hold a masked array; pass its .filled(value)")
    if array.size == 0 and home is not None:
        array = array.astype(np.int64)  # NumPy makes [] a float array, yet takes it as indices.
    # A list is on no device, so it goes where the first input is.
    return home.from_host(array) if home and home.device != "cpu" and array.dtype.kind in "biuf" else array


_AS_ARRAY = converting(_convert, stage=3, follows_first=True)


def _inspect(shape: None) -> Detour:
    return _AS_ARRAY


def signature(values: Any) -> tuple[Any, ...]:
    return _inspect, None
